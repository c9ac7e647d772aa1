"""How an entity's fact comes to be the whole tenant's: several runs cite it, and then a person approves."""

import msgspec

from heptad.core.decisions.memory import cited_facts
from heptad.core.definition import Definition
from heptad.core.events import Notice
from heptad.core.memory_policy import FACT
from heptad.core.state import RunState
from heptad.core.words import folded
from heptad.memory.facts import USER, Entry, Fact, own_scope, shared_scope
from heptad.memory.tiers import Tiers
from heptad.store.notices import raise_notice
from heptad.store.store import Store

_CITE = """
    WITH earlier AS (
        SELECT run, scope, notice FROM heptad.citations WHERE (tenant, id) = (%(tenant)s, %(id)s) AND run <> %(run)s
    ), added AS (
        INSERT INTO heptad.citations
        SELECT %(tenant)s, id, %(run)s, scope, fact FROM heptad.memories WHERE (scope, id) = (%(scope)s, %(id)s)
          AND NOT EXISTS (SELECT FROM earlier WHERE notice IS NOT NULL)
          AND NOT EXISTS (SELECT FROM heptad.memories WHERE (scope, id) = (%(shared)s, %(id)s))
        ON CONFLICT (tenant, id, run) DO UPDATE SET fact = excluded.fact RETURNING scope
    )
    SELECT count(*), count(DISTINCT scope) FROM (SELECT scope FROM earlier UNION ALL SELECT scope FROM added) cited
    HAVING EXISTS (SELECT FROM added)
"""


async def count_citations(store: Store, state: RunState, definition: Definition) -> None:
    request = state.request
    assert state.began and definition.memory
    needed = (await store.config(state.began.config)).memory_for(definition.name, definition.memory).share_after_runs
    scope = own_scope(request.tenant, request.user, state.conversation)
    for parts in cited_facts(state) if needed and scope else ():
        entry = Fact(*parts, FACT, 0, None)
        if folded(entry.subject) == USER:  # it would be untrue of everyone else
            continue
        which = {"tenant": request.tenant, "id": entry.statement}
        cited = which | {"run": request.id, "scope": scope, "shared": shared_scope(request.tenant)}
        for runs, entities in await store.archive.query(_CITE, cited):
            if runs >= needed:
                whose = "one user" if entities == 1 else f"{entities} users"
                question = f"{runs} runs of {whose} have cited this fact. Share it with all users? {entry.text}"
                notice = Notice("fact", question, {"fact": entry.statement})
                run = await raise_notice(store, request.tenant, request.app, request.agent, request.definition, notice)
                sql = "UPDATE heptad.citations SET notice = %(notice)s WHERE (tenant, id) = (%(tenant)s, %(id)s)"
                await store.archive.query(sql, which | {"notice": run})


async def share(store: Store, tenant: str, notice: Notice) -> None:
    """One that has been forgotten or erased meanwhile, by all who cited it, stays gone."""
    sql = "SELECT fact::text FROM heptad.citations WHERE (tenant, id) = (%s, %s) LIMIT 1"
    for (text,) in await store.archive.query(sql, [tenant, notice.subject["fact"]]):
        await Tiers(store).write(shared_scope(tenant), msgspec.json.decode(text, type=Entry), "")


async def notices_of(store: Store, scope: str) -> list[str]:
    """The runs that put a fact to a person which this scope alone has cited."""
    sql = """
        SELECT DISTINCT notice FROM heptad.citations own WHERE scope = %s AND notice IS NOT NULL AND NOT EXISTS (
            SELECT FROM heptad.citations other WHERE (tenant, id) = (own.tenant, own.id) AND scope <> own.scope
        )
    """
    return [run for (run,) in await store.archive.query(sql, [scope])]
