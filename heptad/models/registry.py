"""The versions of each tenant's models. They are in PostgreSQL, which every node reaches, and never change."""

import msgspec
from blake3 import blake3

from heptad.core.learned_policy import Kind
from heptad.errors import Conflict, NotFound
from heptad.models.evaluation import Evaluation, Trained
from heptad.store.store import Store


async def add_version(store: Store, tenant: str, agent: str, trained: Trained, rival: int | None, author: str) -> int:
    """Adding the same model again gives the same version, so a job that is repeated adds one."""
    evaluation = trained.evaluation
    row = {
        "tenant": tenant,
        "kind": evaluation.kind,
        "agent": agent,
        "author": author,
        "score": evaluation.score,
        "summary": evaluation.summary,
        "objection": evaluation.objection,
        "rival": rival or 0,
        "checksum": blake3(trained.model).hexdigest(),
        "evaluation": msgspec.json.encode(evaluation),
        "model": trained.model,
    }
    find = """
        SELECT version FROM heptad.models
        WHERE (tenant, kind, agent) = (%(tenant)s, %(kind)s, %(agent)s)
          AND (checksum, compared_with) = (%(checksum)s, %(rival)s)
    """
    add = """
        INSERT INTO heptad.models (tenant, kind, version, agent, author, score, summary, objection, compared_with,
                                   checksum, evaluation, model)
        SELECT %(tenant)s, %(kind)s, coalesce(max(version), 0) + 1, %(agent)s, %(author)s, %(score)s, %(summary)s,
               %(objection)s, %(rival)s, %(checksum)s, %(evaluation)s, %(model)s
        FROM heptad.models WHERE (tenant, kind) = (%(tenant)s, %(kind)s)
        ON CONFLICT DO NOTHING
    """
    while not (found := await store.archive.query(find, row)):  # another training may take the number first
        await store.archive.query(add, row)
    return int(found[0][0])


async def model_file(store: Store, tenant: str, kind: Kind, version: int) -> bytes:
    sql = "SELECT model, checksum FROM heptad.models WHERE (tenant, kind, version) = (%s, %s, %s)"
    for data, checksum in await store.archive.query(sql, [tenant, kind, version]):
        if blake3(data).hexdigest() != checksum:
            raise Conflict(f"{title(kind, version)} is damaged in PostgreSQL. Train a new one.")
        return bytes(data)
    raise unknown(kind, version)


async def evaluation_of(store: Store, tenant: str, kind: Kind, version: int) -> Evaluation:
    sql = "SELECT evaluation FROM heptad.models WHERE (tenant, kind, version) = (%s, %s, %s)"
    for (data,) in await store.archive.query(sql, [tenant, kind, version]):
        return msgspec.json.decode(data, type=Evaluation)
    raise unknown(kind, version)


def title(kind: Kind, version: int) -> str:
    return f"Version {version} of the {kind} model"


def unknown(kind: Kind, version: int) -> NotFound:
    return NotFound(f"The {kind} model has no version {version}. See `heptad models list`.")
