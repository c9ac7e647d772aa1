"""Sending server-sent events, for as long as the client listens and its key holds."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress

from starlette.types import Receive, Send

from heptad.errors import Unauthorized, Unavailable

EVENT_STREAM = "text/event-stream"
_HEADERS = [(b"content-type", EVENT_STREAM.encode()), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]
_CHECK_KEY_S = 2
_KEEP_ALIVE_S = 15


class Feed:
    def __init__(self, frames: AsyncGenerator[bytes, None], until: asyncio.Event | None = None) -> None:
        """`until` ends it early, for a client that can rejoin through another gateway."""
        self._frames, self._until = frames, until or asyncio.Event()

    async def send(self, receive: Receive, send: Send, check_key: Callable[[], Awaitable[object]]) -> None:
        async def write(frame: bytes) -> None:
            await send({"type": "http.response.body", "body": frame, "more_body": True})

        async def relay() -> None:
            with suppress(Unavailable):  # the client rejoins, and loses nothing
                async with aclosing(self._frames) as frames:
                    async for frame in frames:
                        await write(frame)

        async def hung_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        async def keep_alive() -> None:
            while True:
                await asyncio.sleep(_KEEP_ALIVE_S)
                await write(b":\n\n")

        async def revoked() -> None:
            with suppress(Unauthorized):
                while True:
                    await asyncio.sleep(_CHECK_KEY_S)
                    with suppress(Unavailable):
                        await check_key()

        await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        ends = [asyncio.ensure_future(end) for end in (relay(), hung_up(), keep_alive(), revoked(), self._until.wait())]
        try:
            done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for end in ends:
                end.cancel()
        done.pop().result()
        await send({"type": "http.response.body"})
