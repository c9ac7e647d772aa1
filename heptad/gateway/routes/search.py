"""Searching runs, and going through one event by event."""

import time
from contextlib import suppress
from itertools import islice
from typing import Annotated

import msgspec
from msgspec import Meta

from heptad.core.explain import line_for
from heptad.core.fold import fold
from heptad.core.redaction import Redactor
from heptad.core.state import RunState
from heptad.core.state_diff import replay
from heptad.core.stops import Status
from heptad.core.values import Json
from heptad.core.view import RunView, shown_events
from heptad.errors import NotFound
from heptad.gateway.routing import Call, PageSize, Query, Route
from heptad.runtime.operations import Items
from heptad.runtime.requests import Label
from heptad.store.finding import NEVER_MS, Wanted, slices

_SEARCH_FOR_S = 0.1
_GOAL_SHOWN = 160


class SearchQuery(Query, frozen=True):
    q: Label | None = None
    status: Status | None = None
    agent: Label | None = None
    before: Annotated[int, Meta(ge=1, le=NEVER_MS)] = NEVER_MS
    limit: PageSize = 50


class RunSummary(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    agent: str
    status: Status
    reason: str | None
    goal: str
    user: str | None
    tokens: int
    created_at: float
    ended_at: float | None


class Found(Items[RunSummary], frozen=True):
    before: int | None  # for the next request, unless the search has reached the oldest run


class TimelineQuery(Query, frozen=True):
    after: Annotated[int, Meta(ge=-1, le=10**9)] = -1


class Moment(msgspec.Struct, frozen=True):
    event: Json
    text: str | None  # what was decided and why, unless the event is only bookkeeping
    changes: list[Json]


class Timeline(Items[Moment], frozen=True):
    run: RunView


async def search_runs(call: Call, query: SearchQuery) -> Found:
    """Runs whose id, user, reason for stopping or goal has every word of `q`, newest first.

    One request searches for about 100 ms, so it may find fewer than `limit`. Pass its `before` to go on.
    """
    text, deadline = (query.q or "").strip(), time.monotonic() + _SEARCH_FOR_S
    found: dict[str, RunState] = {}
    if text and query.before == NEVER_MS:
        with suppress(NotFound):  # a whole id is found at once, however old
            named = fold(await call.served.runs.journal(call.tenant, text))
            if query.status in (None, named.status) and query.agent in (None, named.request.agent):
                found[text] = named
    redactor = await call.served.runs.redactor()
    wanted = Wanted(call.tenant, query.limit, query.status, query.agent, text, redactor)
    async for each in slices(call.store, wanted, query.before):
        found |= {state.request.id: state for state in each.runs}
        if time.monotonic() > deadline:
            break
    return Found([_summary(state, redactor) for state in found.values()], each.before or None)


async def get_timeline(call: Call, query: TimelineQuery) -> Timeline:
    """A run as it stands, and its events past position `after`, each with its reason and what it changed."""
    run = await call.caller.get(call.path["id"])  # first, so that the events of one that has ended are all here
    journal, redactor = await call.served.runs.journal(call.tenant, run.id), await call.served.runs.redactor()
    events, moments = shown_events(journal, redactor), []
    for event, changes in islice(zip(events, replay(journal), strict=True), query.after + 1, None):
        line = line_for(event, events)
        moments.append(Moment(event, line.text if line else None, [redactor.value(each._asdict()) for each in changes]))
    return Timeline(moments, run)


def _summary(state: RunState, redactor: Redactor) -> RunSummary:
    request = state.request
    return RunSummary(
        id=request.id,
        agent=request.agent,
        status=state.status,
        reason=state.stop.reason if state.stop else None,
        goal=redactor.text(request.input[: 4 * _GOAL_SHOWN])[:_GOAL_SHOWN],
        user=request.user,
        tokens=state.usage.tokens,
        created_at=request.at / 1000,
        ended_at=state.ended_at / 1000 if state.ended_at else None,
    )


ROUTES = [
    Route("GET", "/v1/search", "run", search_runs, SearchQuery, Found),
    Route("GET", "/v1/runs/{id}/timeline", "run", get_timeline, TimelineQuery, Timeline),
]
