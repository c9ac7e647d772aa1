"""Putting learned models into service and taking them out. Each change is a version of the central configuration."""

import asyncio
from collections.abc import Iterable
from typing import Any

import msgspec

from heptad.core.config import Config
from heptad.core.learned_policy import Kind, ModelInService, version_in_service
from heptad.errors import BadRequest, Conflict
from heptad.models.kinds import check_model
from heptad.models.registry import model_file, title, unknown
from heptad.runtime.configuration import change_config, current_config
from heptad.store.store import Store


class ModelVersion(msgspec.Struct, frozen=True):
    kind: Kind
    version: int
    agent: str  # * is every agent
    created_at: float
    author: str
    score: float  # recall@3, or the share of cost saved
    summary: str
    objection: str | None  # to promoting it
    compared_with: int | None  # the version that was in service when it was trained
    in_service: bool


async def list_versions(store: Store, tenant: str, kind: Kind | None = None) -> list[ModelVersion]:
    """Newest first."""
    sql = """
        SELECT kind, version, agent, extract(epoch FROM created_at)::float, author, score, summary, objection,
               nullif(compared_with, 0)
        FROM heptad.models WHERE tenant = %s AND kind = coalesce(%s, kind) ORDER BY created_at DESC, version DESC
    """
    _, config = await current_config(store)
    serving = {(each.kind, each.version) for each in config.models if each.tenant == tenant}
    rows: list[tuple[Any, ...]] = [(*row, row[:2] in serving) for row in await store.archive.query(sql, [tenant, kind])]
    return [ModelVersion(*row) for row in rows]


async def describe_version(store: Store, tenant: str, kind: Kind, version: int) -> ModelVersion:
    for each in await list_versions(store, tenant, kind):
        if each.version == version:
            return each
    raise unknown(kind, version)


async def rival_of(store: Store, tenant: str, kind: Kind, agent: str) -> tuple[int | None, bytes | None]:
    """The version that a new model must beat. One that can no longer be loaded serves nobody, and has no file."""
    _, config = await current_config(store)
    if not (version := version_in_service(config.models, kind, tenant, agent)):
        return None, None
    try:
        return version, await _servable(store, tenant, kind, version)
    except (BadRequest, Conflict):
        return version, None


async def promote(store: Store, tenant: str, kind: Kind, version: int, author: str) -> ModelVersion:
    """Runs that begin from now on use it."""
    model = await describe_version(store, tenant, kind, version)
    refusal = f"{title(kind, version)} is not promoted:"
    if model.objection:
        raise Conflict(f"{refusal} {model.objection}")
    await _servable(store, tenant, kind, version)

    def change(config: Config) -> Config:
        serving = version_in_service(config.models, kind, tenant, model.agent)
        if serving == version:
            return config
        if serving not in (None, model.compared_with):
            raise Conflict(f"{refusal} it was not compared with version {serving}, which is in service. Train again.")
        own, others = _split(config.models, tenant, kind, model.agent)
        replaced = (*own.replaced, own.version) if own else ()
        entry = ModelInService(kind=kind, version=version, tenant=tenant, agent=model.agent, replaced=replaced)
        return msgspec.structs.replace(config, models=(*others, entry))

    await change_config(store, change, author)
    return msgspec.structs.replace(model, in_service=True)


async def roll_back(store: Store, tenant: str, kind: Kind, agent: str, author: str) -> int | None:
    """Undoes the last promotion. Returns the version that serves now, if any does."""

    def change(config: Config) -> Config:
        own, others = _split(config.models, tenant, kind, agent)
        if own is None:
            agents = ", ".join(each.agent for each in others if (each.tenant, each.kind) == (tenant, kind))
            cure = f"Name one of these agents: {agents}." if agents else "There is nothing to roll back."
            raise Conflict(f"No {kind} model was promoted for agent {agent[:64]}. {cure}")
        if own.replaced:
            others.append(msgspec.structs.replace(own, version=own.replaced[-1], replaced=own.replaced[:-1]))
        return msgspec.structs.replace(config, models=tuple(others))

    config = await store.config(await change_config(store, change, author))
    return version_in_service(config.models, kind, tenant, agent)


async def was_rolled_back(store: Store, tenant: str, kind: Kind, agent: str) -> bool:
    """Whether the last change to what serves this agent was a rollback."""
    depth = None
    for (data,) in await store.archive.query("SELECT config FROM heptad.configs ORDER BY version DESC"):
        own, _ = _split(msgspec.json.decode(data, type=Config).models, tenant, kind, agent)
        later, depth = depth, len(own.replaced) + 1 if own else 0
        if later not in (None, depth):
            return depth > (later or 0)
    return False


async def _servable(store: Store, tenant: str, kind: Kind, version: int) -> bytes:
    data = await model_file(store, tenant, kind, version)
    await asyncio.to_thread(check_model, kind, data, title(kind, version))
    return data


def _split(
    models: Iterable[ModelInService], tenant: str, kind: Kind, agent: str
) -> tuple[ModelInService | None, list[ModelInService]]:
    by_place = {(each.tenant, each.kind, each.agent): each for each in models}
    return by_place.pop((tenant, kind, agent), None), list(by_place.values())
