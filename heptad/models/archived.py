"""Examples from the archive: runs whose outcome is known, seen as the models saw them while they ran."""

from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from heptad.core import events as e
from heptad.core import futility, routing
from heptad.core.fold import apply, fold
from heptad.core.reading import text_of
from heptad.core.routing_tools import FIND
from heptad.core.rules import Rules
from heptad.core.situation import MAX_MESSAGES, situation_of
from heptad.core.state import RunState
from heptad.core.transcript import annotated
from heptad.core.values import Message, Record, digest
from heptad.models.examples import Decision, RecordedRun
from heptad.models.router.catalogue import Catalogue, tool_texts
from heptad.store import codec
from heptad.store.store import Store

_BATCH = 200
_TASKS_TO_SPLIT_BY = 25  # fewer are kinds of work, which are too coarse to hold back


class Selection(Record, frozen=True, kw_only=True):
    tenant: str
    agent: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    most: int = 50_000  # the latest runs


class _Labelled(NamedTuple):
    journal: list[e.Event]
    rules: Rules
    task: str
    good: bool
    history: list[Message]


async def archived_runs(store: Store, selection: Selection) -> list[RecordedRun]:
    """A run that the model stopped never showed how it would end, so those that it would have stopped stand in."""
    runs = []
    async for run in _labelled(store, selection, for_router=False):
        state, definition = fold(run.journal), run.rules.definition
        flagged = any(futility.is_futile(each, run.rules) for each in state.advice.get("terminator", ()))
        weight = 1 / definition.termination.exempt if flagged and futility.is_exempt(state, run.rules) else 1.0
        messages, model = futility.seen_by_model(state, run.rules), definition.models[0].name
        if text_of(messages[-1]).startswith(annotated("", "Stopped:")):  # no model was called for it
            messages.pop()
        runs.append(RecordedRun(state.request.id, run.task, definition.name, model, messages, run.good, weight))
    return runs


async def archived_decisions(store: Store, selection: Selection) -> list[Decision]:
    decisions: list[Decision] = []
    by_tools: dict[str, Catalogue] = {}
    by_rules: dict[Rules, Catalogue] = {}
    async for run in _labelled(store, selection, for_router=True):
        if run.rules not in by_rules:
            if not (tools := tool_texts(run.rules)):
                continue
            key = digest(tools)
            by_rules[run.rules] = by_tools[key] = by_tools.get(key) or Catalogue(tools)
        decisions += _decisions(run, by_rules[run.rules])
    return decisions


def _decisions(run: _Labelled, catalogue: Catalogue) -> Iterator[Decision]:
    """A tool that the model had to search for counts at the point before the search, where it should have been."""
    state, rules = fold(run.journal[:1]), run.rules
    before: list[Decision] = []
    for event in run.journal[1:]:
        if isinstance(event, e.Asked) and event.purpose == "step" and len(before) == len(state.turns):
            searched = state.turns and all(step.via == FIND for step in state.turns[-1])
            before.append(before[-1] if searched else _facing(state, run, catalogue))
        apply(state, event)
    for decision, turn in zip(before, state.turns, strict=False):
        gold = [step.plan.tool for step in turn if step.succeeded and step.plan.tool in catalogue.index]
        if gold:
            yield decision._replace(gold=tuple(dict.fromkeys(gold)), set=rules.definition.name)


def _facing(state: RunState, run: _Labelled, catalogue: Catalogue) -> Decision:
    rules, situation = run.rules, situation_of(run.history + state.messages)
    fixed, routed = routing.choice_of(rules, routing.role_state(state, rules))
    permitted = (routed or fixed) if rules.definition.role else None
    offered = routing.on_offer(state, rules) if routed else None
    return Decision(f"{state.request.id}:{state.version}", run.task, "", situation, catalogue, (), permitted, offered)


async def _labelled(store: Store, selection: Selection, for_router: bool) -> AsyncIterator[_Labelled]:
    """A router learns from good runs alone."""
    sql = """
        SELECT id, task, conversation, good FROM heptad.runs JOIN heptad.outcomes USING (tenant, id)
        WHERE tenant = %(tenant)s AND agent = coalesce(%(agent)s, agent) AND task <> 'loadtest' AND model_turns > 0
          AND created_at >= coalesce(%(since)s::timestamptz, '-infinity')
          AND created_at < coalesce(%(until)s::timestamptz, 'infinity')
          AND reason <> 'futile'
          AND CASE WHEN %(for_router)s THEN good AND calls > 0 ELSE good IS NOT NULL END
        ORDER BY created_at DESC, id LIMIT %(most)s
    """
    rows = await store.archive.query(sql, msgspec.structs.asdict(selection) | {"for_router": for_router})
    rows.sort(key=lambda row: (row[2] or "", row[0]))  # so that a conversation is read once
    by_task = len({task for _, task, _, _ in rows}) >= _TASKS_TO_SPLIT_BY
    rules: dict[str, Rules] = {}
    for start in range(0, len(rows), _BATCH):
        batch = rows[start : start + _BATCH]
        sql = "SELECT id, journal FROM heptad.runs WHERE tenant = %s AND id = ANY(%s)"
        found = await store.archive.query(sql, [selection.tenant, [row[0] for row in batch]])
        journals = {id: await codec.load_events(store.blobs, selection.tenant, data.decode()) for id, data in found}
        batch = [row for row in batch if row[0] in journals]  # it may have been erased meanwhile
        wanted = {id: _earlier(conversation, journals[id]) if for_router else [] for id, _, conversation, _ in batch}
        turns = await _turns(store, selection.tenant, {turn for each in wanted.values() for turn in each})
        for id, task, conversation, good in batch:
            request = journals[id][0]
            assert isinstance(request, e.Admitted)
            if request.definition not in rules:
                rules[request.definition] = Rules(await store.definition(request.definition))
            history = [*request.history, *(turns[turn] for turn in wanted[id] if turn in turns)]
            group = (by_task and task) or conversation or digest(request.input)
            yield _Labelled(journals[id], rules[request.definition], group, good, [m for turn in history for m in turn])


def _earlier(conversation: str | None, journal: Sequence[e.Event]) -> list[tuple[str, int]]:
    first, last = next((event.history for event in journal if isinstance(event, e.Began)), (0, 0))
    return [(conversation, turn) for turn in range(first, last)[-MAX_MESSAGES // 2 :]] if conversation else []


async def _turns(store: Store, tenant: str, wanted: set[tuple[str, int]]) -> dict[tuple[str, int], list[Message]]:
    sql = """
        SELECT conversation, turn, journal FROM heptad.runs
        JOIN unnest(%s::text[], %s::int[]) wanted (conversation, turn) USING (conversation, turn)
    """
    rows = await store.archive.query(sql, [list(column) for column in zip(*wanted, strict=True)]) if wanted else []
    return {
        (conversation, turn): fold(await codec.load_events(store.blobs, tenant, journal.decode())).messages
        for conversation, turn, journal in rows
    }
