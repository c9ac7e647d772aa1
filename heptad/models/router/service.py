"""The router actor's work. A run names the version that it wants, so a promotion needs no message to this actor."""

import asyncio
from functools import partial
from typing import Any, NamedTuple

import msgspec

from heptad.core.calls import Call
from heptad.core.routing import choice_of
from heptad.core.rules import Rules
from heptad.core.situation import Situation
from heptad.mailbox import Batches
from heptad.models.examples import Decision
from heptad.models.router.catalogue import Catalogue, tool_texts
from heptad.models.router.model import Router
from heptad.models.serving import Shelf, load_version, scored_together
from heptad.store.store import Store

_MODELS_KEPT, _AGENTS_KEPT = 32, 256


class _Agent(NamedTuple):
    rules: Rules
    catalogue: Catalogue


class RouterService:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._routers: Shelf[Batches[tuple[Decision, int], Any]] = Shelf(_MODELS_KEPT)
        self._agents: Shelf[_Agent] = Shelf(_AGENTS_KEPT)

    async def serve(self) -> None:
        """It has no work of its own."""

    async def answer(self, call: Call) -> list[str]:
        asked, version = call.arguments, call.arguments["model"]
        router = await self._routers.get(
            version and (call.tenant, version), partial(self._router, call.tenant, version)
        )
        rules, catalogue = await self._agents.get(call.definition, partial(self._agent, call.definition))
        permitted = choice_of(rules, asked["state"]).routed if rules.definition.role else None
        decision = Decision(call.run, "", "", msgspec.convert(asked["situation"], Situation), catalogue, (), permitted)
        ranked: list[str] = await router.ask((decision, rules.definition.routing.offer))
        return ranked

    async def _router(self, tenant: str, version: int | None) -> Batches[tuple[Decision, int], Any]:
        router = await load_version(self._store, tenant, "router", version, Router.load) if version else Router()
        return scored_together(partial(_rank, router))

    async def _agent(self, definition: str) -> _Agent:
        rules = Rules(await self._store.definition(definition))
        return _Agent(rules, await asyncio.to_thread(Catalogue, tool_texts(rules)))


async def _rank(router: Router, batch: list[tuple[Decision, int]]) -> list[list[str]]:
    decisions, counts = zip(*batch, strict=True)
    rank = partial(router.rank, decisions, max(counts))
    ranked = await asyncio.to_thread(rank) if router.embeddings else rank()  # embedding may take seconds
    return [tools[:count] for tools, count in zip(ranked, counts, strict=True)]
