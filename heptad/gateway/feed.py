"""A run's events as server-sent events. An id is a journal position, and for a token also a count of characters."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress

import msgspec
from starlette.requests import Request
from starlette.responses import StreamingResponse

from heptad.core.values import Json
from heptad.errors import BadRequest, Unavailable
from heptad.mailbox import spawn
from heptad.runtime.runs import Runs

_EVENT_ID = re.compile(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?")
_KEEP_ALIVE_S = 15


async def event_feed(runs: Runs, tenant: str, request: Request, closing: asyncio.Event) -> StreamingResponse:
    last = request.headers.get("last-event-id") or request.query_params.get("after")
    if last and not (seen := _EVENT_ID.fullmatch(last)):
        raise BadRequest("Last-Event-ID, or `after`, is the id of an event that this feed sent, such as 7 or 7.120.")
    after, characters = (int(seen[1]), int(seen[2] or 0)) if last and seen else (-1, 0)
    run = await runs.get(tenant, request.path_params["id"])
    frames = _frames(runs.events(tenant, run.id, after, characters), closing)
    return StreamingResponse(
        frames, media_type="text/event-stream", headers={"cache-control": "no-store", "x-accel-buffering": "no"}
    )


async def _frames(events: AsyncGenerator[Json, None], closing: asyncio.Event) -> AsyncIterator[bytes]:
    """Ends early if the gateway is closing or the store is away. The client then reconnects and loses nothing."""
    closed, following = asyncio.ensure_future(closing.wait()), asyncio.ensure_future(anext(events, None))
    try:
        while not closed.done():
            await asyncio.wait([closed, following], timeout=_KEEP_ALIVE_S, return_when=asyncio.FIRST_COMPLETED)
            if not following.done():
                yield b":\n\n"
                continue
            with suppress(Unavailable):
                if event := following.result():
                    yield _frame(event)
                    following = asyncio.ensure_future(anext(events, None))
                    continue
            return
    finally:
        closed.cancel()
        if not following.cancel():
            spawn(events.aclose())


def _frame(event: Json) -> bytes:
    name = (
        f"{event['position']}.{event['offset'] + len(event['text'])}" if event["type"] == "token" else event["position"]
    )
    return f"id: {name}\nevent: {event['type']}\ndata: ".encode() + msgspec.json.encode(event) + b"\n\n"
