"""How things stand in Redis just now."""

from collections import Counter, defaultdict

import msgspec

from heptad.observe.tallies import Whose
from heptad.store.store import Store


class Load(msgspec.Struct):
    queued: int = 0
    live: int = 0  # not yet archived, the queued included
    reviews: int = 0


class ToolState(msgspec.Struct, frozen=True):
    app: str
    agent: str
    tool: str
    effect: str
    version: str
    description: str
    breaker_open: bool


class _Target(msgspec.Struct):
    app: str
    agent: str
    definition: str


class _Deployment(msgspec.Struct):
    target: _Target


async def loads(store: Store) -> tuple[dict[str, Load], int]:
    """By tenant; and how many ended runs wait for the archiver."""
    found: dict[str, Load] = defaultdict(Load)
    replies = await store.everywhere({"op": "gauges"})
    for tenant, queued, live, reviews in (each for tenants, _ in replies for each in tenants):
        load = found[tenant]
        load.queued, load.live, load.reviews = load.queued + queued, load.live + live, load.reviews + reviews
    return found, sum(unarchived for _, unarchived in replies)


async def long_queues(store: Store, tenant: str | None, before: float) -> Counter[Whose]:
    """How many runs are queued, for each agent that has had one waiting to begin since before then."""
    found = Counter[Whose]()
    for reply in await store.everywhere({"op": "long_queues", "before": int(1000 * before)}):
        for whose, agent, runs in reply:
            if tenant in (None, whose):
                found[Whose(whose, agent, "")] += runs
    return found


async def tool_states(store: Store) -> list[ToolState]:
    """Of each agent's latest deployment."""
    found = []
    for name in await store.partitions[0].call({"op": "values", "table": "latest"}):
        if deployment := await store.get("deployments", name, _Deployment):
            app, agent = deployment.target.app, deployment.target.agent
            contracts = (await store.definition(deployment.target.definition)).contracts
            tools = {f"{app}:{each.name}": each for each in contracts if each.offered and each.served_by == "code"}
            tripped = set(await store.partition_of(app).call({"op": "open_breakers", "names": list(tools)}))
            found += [
                ToolState(app, agent, each.name, each.effect, each.version, each.description, key in tripped)
                for key, each in tools.items()
            ]
    return sorted(found, key=lambda each: (each.agent, each.tool))
