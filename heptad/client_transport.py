"""How the client's requests travel: retried for as long as that is safe, and failing with Heptad's own errors."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from typing import Any

import aiohttp
import httpx
import msgspec
from httpx_aiohttp import AiohttpTransport

from heptad.core.values import Json
from heptad.errors import DefinitionError, HeptadError, Overloaded, QuotaSpent, Unavailable

_SILENCE_S = 60  # a feed speaks every 15 s, and a long wait is simply asked for again
_END = b": end"
_LOST = (httpx.TransportError, aiohttp.ClientError)


class Transport:
    def __init__(self, url: str, key: str, patience_s: float) -> None:
        if not (key.isascii() and key.isprintable()):
            raise DefinitionError("The API key holds characters that no key has. Copy it again.")
        try:
            self._http = httpx.AsyncClient(
                base_url=url,
                headers={"authorization": f"Bearer {key}", "content-type": "application/json"},
                timeout=httpx.Timeout(_SILENCE_S, connect=5),
                transport=AiohttpTransport(limits=httpx.Limits(max_connections=None, keepalive_expiry=30)),
            )
        except httpx.InvalidURL as error:
            raise DefinitionError(f"Heptad's URL is not valid: {error}.") from None
        if self._http.base_url.scheme not in ("http", "https"):
            raise DefinitionError("Heptad's URL begins with http:// or https://, as in http://127.0.0.1:8000.")
        self._patience_s = patience_s

    def request(
        self, method: str, path: str, tenant: str | None, body: object = None, query: Mapping[str, Any] = {}
    ) -> httpx.Request:
        return self._http.build_request(
            method,
            path,
            content=None if body is None else msgspec.json.encode(body),
            params={name: value for name, value in query.items() if value is not None},
            headers={"heptad-tenant": tenant} if tenant else None,
        )

    async def send(self, request: httpx.Request, *, repeatable: bool = True, stream: bool = False) -> httpx.Response:
        """Tries again until it has failed for `patience_s` on end. With `stream`, the caller closes the reply."""
        pause_s, give_up_at = 0.05, None
        if not repeatable:  # it cannot be asked for again, so it is waited for
            request.extensions["timeout"]["read"] = None
        while True:
            try:
                reply = await self._http.send(request, stream=stream)
                if reply.is_success:
                    return reply
                await reply.aread()
                error, untouched = _error_of(reply), reply.status_code == 429
            except _LOST as lost:
                if isinstance(lost, httpx.ReadTimeout) and repeatable:
                    continue
                error = Unavailable(f"Heptad does not answer at {request.url.netloc.decode()}: {lost!s:.200}")
                untouched = isinstance(lost.__cause__, aiohttp.ClientConnectorError)
            passes = isinstance(error, Overloaded | Unavailable) and not isinstance(error, QuotaSpent)
            give_up_at = give_up_at or time.monotonic() + self._patience_s
            if not (passes and (repeatable or untouched)) or time.monotonic() >= give_up_at:
                raise error
            await asyncio.sleep(pause_s * random.uniform(1, 1.5))
            pause_s = min(2 * pause_s, 1.0)

    async def follow(self, request: httpx.Request) -> AsyncGenerator[Json, None]:
        """A feed's events, each once, however often the connection is lost."""
        while True:
            reply, unfinished = await self.send(request, stream=True), bytearray()
            try:
                async for piece in reply.aiter_bytes():
                    for frame in _frames(unfinished, piece):
                        if frame == _END:
                            return
                        if frame.startswith(b"id: "):
                            name, _, data = (line.partition(b": ")[2] for line in frame.split(b"\n"))
                            request.headers["last-event-id"] = name.decode()
                            yield msgspec.json.decode(data)
            except _LOST:
                pass
            finally:
                await reply.aclose()
            await asyncio.sleep(0.05)

    async def close(self) -> None:
        await self._http.aclose()


def _frames(unfinished: bytearray, piece: bytes) -> Iterator[bytes]:
    searched = max(0, len(unfinished) - 1)
    unfinished += piece
    if (end := unfinished.rfind(b"\n\n", searched)) >= 0:
        whole = bytes(unfinished[:end])
        del unfinished[: end + 2]
        yield from whole.split(b"\n\n")


def _error_of(reply: httpx.Response) -> HeptadError:
    try:
        said = msgspec.json.decode(reply.content)["error"]
        return next(kind for kind in _kinds(HeptadError) if kind.code == said["code"])(said["message"])
    except (msgspec.DecodeError, KeyError, TypeError, StopIteration):  # from a proxy, say
        kind = Unavailable if reply.status_code in (429, 502, 503, 504) else HeptadError
        return kind(f"{reply.url.netloc.decode()} answered {reply.status_code}, and not as Heptad would.")


def _kinds(kind: type[HeptadError]) -> Iterator[type[HeptadError]]:
    yield kind
    for below in kind.__subclasses__():
        yield from _kinds(below)
