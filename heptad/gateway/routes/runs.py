"""Starting, following and looking back at runs."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec

from heptad.core.explain import explain
from heptad.core.stops import Status
from heptad.core.values import Json
from heptad.core.view import RunView
from heptad.errors import BadRequest
from heptad.gateway.auth import check_own
from heptad.gateway.feed import EVENT_STREAM, Feed
from heptad.gateway.routing import Call, PageSize, Query, Route
from heptad.runtime import forks
from heptad.runtime.feedback import Feedback, Report
from heptad.runtime.operations import Items
from heptad.runtime.requests import TRACEPARENT, CancelRequest, ForkRequest, Label, RunRequest

_EVENT_ID = re.compile(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?")


class RunsQuery(Query, frozen=True):
    limit: PageSize = 50
    status: Status | None = None
    agent: Label | None = None


class RunQuery(Query, frozen=True):
    wait: bool = False


class EventsQuery(Query, frozen=True):
    after: str | None = None
    until_waiting: bool = False


class Explanation(msgspec.Struct, frozen=True):
    position: int
    seconds: float
    text: str


async def submit_run(call: Call, request: RunRequest) -> RunView:
    """Start a run.

    The reply comes once the run is durable; with `wait`, once it has ended or needs a person.
    """
    if request.tenant:
        check_own(call.caller, request.tenant)
    return await call.served.runs.submit(call.caller.tenant, call.served.target(request.agent), traced(call, request))


def traced(call: Call, request: RunRequest) -> RunRequest:
    """A header that is malformed is ignored, as the W3C asks. A later version may be longer."""
    header = call.header(b"traceparent")
    if header and not request.traceparent and re.match(TRACEPARENT, known := header[:55]):
        return msgspec.structs.replace(request, traceparent=known)
    return request


async def list_runs(call: Call, query: RunsQuery) -> Items[RunView]:
    """The latest runs, newest first."""
    return Items(await call.caller.latest(query.limit, query.status, query.agent))


async def get_run(call: Call, query: RunQuery) -> RunView:
    """A run as it stands; with `wait`, once it has ended or needs a person."""
    return await (call.caller.wait if query.wait else call.caller.get)(call.path["id"])


async def follow_run(call: Call, query: EventsQuery) -> Feed:
    """A run's events as they happen.

    To rejoin, send the last event's id as the header Last-Event-ID or as `after`.
    """
    last = call.header(b"last-event-id") or query.after
    if last and not (seen := _EVENT_ID.fullmatch(last)):
        raise BadRequest("Last-Event-ID, or `after`, is the id of an event that this feed sent, such as 7 or 7.120.")
    after, characters = (int(seen[1]), int(seen[2] or 0)) if last and seen else (-1, 0)
    run = await call.caller.get(call.path["id"])
    return Feed(_frames(call.caller.events(run.id, after, characters, query.until_waiting)), call.served.closing)


async def get_journal(call: Call, _: None) -> Items[Json]:
    """A run's events so far."""
    return Items(await call.caller.journal(call.path["id"]))


async def explain_run(call: Call, _: None) -> Items[Explanation]:
    """What a run did and why, in sentences."""
    return Items([Explanation(*line) for line in explain(await call.caller.journal(call.path["id"]))])


async def cancel_run(call: Call, request: CancelRequest) -> RunView:
    """Cancel a run. With `force`, nothing is undone or cleaned up."""
    return await call.caller.cancel(call.path["id"], request.force, request.wait)


async def fork_run(call: Call, request: ForkRequest) -> RunView:
    """Start a new run from one of this run's turns."""
    original = await call.caller.get(call.path["id"])
    target = call.served.target(request.agent or original.agent)
    return await forks.fork(call.served.runs, call.tenant, original.id, target, request)


async def give_feedback(call: Call, feedback: Feedback) -> Report:
    """Record a run's real outcome, even days later."""
    return await call.caller.feedback(call.path["id"], feedback)


async def get_report(call: Call, _: None) -> Report:
    """How a run went."""
    return await call.caller.report(call.path["id"])


async def _frames(events: AsyncGenerator[Json, None]) -> AsyncGenerator[bytes, None]:
    """An id is a journal position, and for a token also a count of characters."""
    async with aclosing(events):
        async for event in events:
            name = str(event["position"])
            if event["type"] == "token":
                name += f".{event['offset'] + len(event['text'])}"
            yield f"id: {name}\nevent: {event['type']}\ndata: ".encode() + msgspec.json.encode(event) + b"\n\n"
    yield b": end\n\n"


ROUTES = [
    Route("POST", "/v1/runs", "run", submit_run, RunRequest, RunView),
    Route("GET", "/v1/runs", "run", list_runs, RunsQuery, Items[RunView]),
    Route("GET", "/v1/runs/{id}", "run", get_run, RunQuery, RunView),
    Route("GET", "/v1/runs/{id}/events", "run", follow_run, EventsQuery, None, (EVENT_STREAM,)),
    Route("GET", "/v1/runs/{id}/journal", "run", get_journal, None, Items[Json]),
    Route("GET", "/v1/runs/{id}/explain", "run", explain_run, None, Items[Explanation]),
    Route("POST", "/v1/runs/{id}/cancel", "run", cancel_run, CancelRequest, RunView),
    Route("POST", "/v1/runs/{id}/fork", "admin", fork_run, ForkRequest, RunView),
    Route("POST", "/v1/runs/{id}/feedback", "run", give_feedback, Feedback, Report),
    Route("GET", "/v1/runs/{id}/report", "run", get_report, None, Report),
]
