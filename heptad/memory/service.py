"""The work of the memory actor: recall before a run's first turn, and the model's memory tools.

The scope comes from the run's tenant, user and conversation. Nothing that the model or the user writes can name one.
"""

import logging
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from heptad.core.calls import Call
from heptad.core.memory_policy import FACT, PREFERENCE, Memory
from heptad.core.redaction import Redactor
from heptad.core.values import Json
from heptad.errors import BadRequest, HeptadError
from heptad.memory import history_jobs
from heptad.memory.facts import PARTS, USER, Entry, Wanted, is_shared, new_entry, own_scope, shared_scope, wanted_by
from heptad.memory.tiers import Hot, Tiers
from heptad.store.store import Store

if TYPE_CHECKING:
    from heptad.memory.knowledge import Knowledge

log = logging.getLogger(__name__)

SHARED = "shared fact"
_MOST_PREFERENCES = 20
_MOST_RECALLED = 30  # by the tool
_Sourced = tuple[str, Entry]


class MemoryService:
    def __init__(self, store: Store) -> None:
        self._store, self._tiers = store, Tiers(store)
        self._policies: dict[tuple[str, int], tuple[Memory, Redactor]] = {}

    @cached_property
    def _knowledge(self) -> "Knowledge":
        from heptad.memory.knowledge import Knowledge  # which brings NumPy

        return Knowledge(self._store)

    async def serve(self) -> None:
        """It has no rounds of its own: the archiver, which never retires, moves expired facts down."""

    async def answer(self, call: Call) -> Any:
        memory, redactor = self._policies.get((call.definition, call.config)) or await self._policy(call)
        given = call.arguments
        match call.tool:
            case "memory":
                return await self._advise(call, memory)
            case "recall":
                found = await self._find(await self._hots(call), [wanted_by(**given)], _MOST_RECALLED)
                return [_as_result(*each) for each in found]
            case "search_knowledge":
                return await self._passages(call, memory)
        scope = own_scope(call.tenant, call.user, call.conversation)
        if scope is None:
            raise BadRequest("This run has no user and no conversation, so it has no memory of its own.")
        if call.tool == "analyze_history":
            return await history_jobs.analysis(self._store, scope, wanted_by(**given))
        if call.tool == "forget":
            return {"forgotten": await self._tiers.forget(scope, pattern_to_forget(**given))}
        category = given["category"]
        entry = new_entry([given[part] for part in PARTS], category, lifetime_of(memory, category), redactor)
        await self._tiers.write(scope, entry, call.key, given.get("replace", False))
        return _as_result(category, entry)

    async def _policy(self, call: Call) -> tuple[Memory, Redactor]:
        definition, config = await self._store.definition(call.definition), await self._store.config(call.config)
        assert definition.memory is not None
        policy = config.memory_for(definition.name, definition.memory), Redactor(config.redaction)
        return self._policies.setdefault((call.definition, call.config), policy)

    async def _advise(self, call: Call, memory: Memory) -> Json:
        """Items go weightiest first. A store that is down costs its own items alone, and the model is told."""
        asked, advice = call.arguments, dict[str, Any]()
        preferences: list[_Sourced] = []
        matches: list[_Sourced] = []
        passages: list[Json] = []
        try:
            if memory.long_term:
                preferences, matches = await self._long_term(call, memory)
        except HeptadError as error:
            advice["unread"] = _noted(error)
        try:
            if memory.knowledge and asked["terms"]:
                passages = await self._passages(call, memory)
        except HeptadError as error:
            advice["unread"] = _noted(error)
        short, long = asked["in_conversation"], bool(matches)
        excerpts = [] if asked["first"] == "long" and long else asked["excerpts"]
        facts = _distinct([*matches, *preferences])
        advice["items"] = [
            *({"source": source, "text": entry.text} for source, entry in facts),
            *({"source": "this conversation", "text": text} for text in excerpts),
            *passages,
        ]
        advice["found_in"] = None if short == long else "short" if short else "long"
        if citable := [_as_result(*each) for each in facts if each[0] == FACT]:
            advice["facts"] = citable
        return advice

    async def _long_term(self, call: Call, memory: Memory) -> tuple[list[_Sourced], list[_Sourced]]:
        asked, hots = call.arguments, [hot for hot in await self._hots(call) if hot.entries or not hot.whole]
        preferences = [_sourced(hot, entry) for hot in hots for entry in hot.entries if entry.category == PREFERENCE]
        if not hots or (asked["first"] == "short" and asked["in_conversation"]):
            return preferences[:_MOST_PREFERENCES], []
        wanted = [Wanted(subject=each) for each in asked["ids"]]
        if words := [term for term in asked["terms"] if term != USER]:
            wanted.append(Wanted(terms=words))
        matches = await self._find(hots, wanted, memory.recalled)
        if not matches and asked["cues"] and not asked["in_conversation"]:  # "the same as last time" names nothing
            matches = await self._find([hot for hot in hots if not is_shared(hot.scope)], [Wanted()], memory.recalled)
        return preferences[:_MOST_PREFERENCES], matches

    async def _hots(self, call: Call) -> list[Hot]:
        scopes = filter(None, (own_scope(call.tenant, call.user, call.conversation), shared_scope(call.tenant)))
        return await self._tiers.hot(*scopes)

    async def _find(self, hots: list[Hot], wanted: list[Wanted], most: int) -> list[_Sourced]:
        found: list[_Sourced] = []
        for each in wanted:
            holders = {
                entry: hot
                for hot in reversed(hots)
                if not (each.subject == USER and is_shared(hot.scope))
                for entry in await self._tiers.candidates(hot, each, 2 * most)
            }
            found += [_sourced(holders[entry], entry) for entry in each.among(holders)]
        return _distinct(found)[:most]

    async def _passages(self, call: Call, memory: Memory) -> list[Json]:
        query = call.arguments["query"]
        found = await self._knowledge.search(call.tenant, memory.knowledge, query, memory.passages, memory.reranker)
        return [{"source": each.source, "text": each.text} for each in found]


def lifetime_of(memory: Memory, category: str) -> float | None:
    if category not in memory.lifetimes:
        raise BadRequest(f"There is no category {category[:100]!r}. There are: {', '.join(memory.lifetimes)}.")
    return memory.lifetimes[category]


def pattern_to_forget(subject: str, predicate: str | None = None, object: str | None = None) -> Wanted:
    if any(part is not None and not part.strip() for part in (subject, predicate)):
        raise BadRequest("An empty subject or predicate would match everything. Name what is to be forgotten.")
    return Wanted(subject, predicate, object)


def _sourced(hot: Hot, entry: Entry) -> _Sourced:
    return SHARED if is_shared(hot.scope) else entry.category, entry


def _distinct(found: Iterable[_Sourced]) -> list[_Sourced]:
    first: dict[str, _Sourced] = {}
    for each in found:
        first.setdefault(each[1].text, each)
    return list(first.values())


def _as_result(source: str, entry: Entry) -> Json:
    return {"source": source, "subject": entry.subject, "predicate": entry.predicate, "object": entry.object}


def _noted(error: HeptadError) -> str:
    log.warning("A run goes on without some of its memory: %s", error)
    return str(error)
