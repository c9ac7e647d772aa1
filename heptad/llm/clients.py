"""One attempt at a model's reply, whichever API it speaks. Retries and fallbacks belong to the core."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Protocol
from weakref import WeakValueDictionary

import aiohttp
import msgspec

from heptad.core.definition import ModelSpec
from heptad.core.values import Failure, Json, Prompt, Reply, Usage
from heptad.errors import Unavailable
from heptad.llm.chat import ChatFormat
from heptad.llm.concessions import Concession, concession_for
from heptad.llm.failures import Failed, ServerError, server_failure
from heptad.llm.messages import MessagesFormat
from heptad.llm.replies import Completion, Counts, to_reply, usage_of
from heptad.llm.responses import ResponsesFormat
from heptad.llm.sdk import SdkTransport
from heptad.llm.stream import OnText, Stream
from heptad.llm.transport import Body, HttpTransport, Transport, network_failure, read_at_most

MAX_REPLY_BYTES = 16 * 2**20
MAX_STREAM_BYTES = 64 * 2**20  # each token comes wrapped in some 250 bytes
MAX_MESSAGE_CHARS = 800
STREAM_CLOSE_WAIT_S = 0.25

Pace = Callable[[], Awaitable[None]]

_slots: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()


class Format(Protocol):
    """Translates between chat completions, in which everything is stored, and what one API sends and takes."""

    def request(self, prompt: Prompt, streamed: bool) -> Json: ...
    def read(self, data: bytearray) -> Completion: ...
    def stream(self, on_text: OnText) -> Stream: ...


class Meter:
    """What a call has used so far, for when it is cancelled or fails and no reply says so."""

    __slots__ = ("sent", "stream")

    def __init__(self) -> None:
        self.sent: tuple[ModelSpec, Prompt] | None = None
        self.stream: Stream | None = None

    def usage(self) -> Usage:
        if self.sent is None:
            return Usage()
        counts, written = (self.stream.counts, self.stream.written_bytes) if self.stream else (None, 0)
        return usage_of(counts or Counts(), *self.sent, written_bytes=written)


class Client:
    """Calls one model from one event loop. `pace` is awaited before each request."""

    def __init__(self, spec: ModelSpec, key: str | None, pace: Pace | None, form: Format, transport: Transport) -> None:
        self._spec, self._key, self._pace, self._format, self._transport = spec, key, pace, form, transport
        self._slots = _slots_for(spec) if spec.max_concurrency else None
        self._has_answered = False
        self._conceded: dict[bool, list[Concession]] = {False: [], True: []}  # some refusals are of streams alone

    async def complete(
        self, prompt: Prompt, on_text: OnText | None = None, meter: Meter | None = None, tenant: str = ""
    ) -> Reply | Failure:
        """Streams if `on_text` is given. Raises only when cancelled, which closes the request."""
        try:
            await self._transport.open()
            if self._slots is None:
                return await self._negotiate(prompt, on_text, meter or Meter())
            # A tenant queues behind its own calls first, so that its backlog is never ahead of another tenant.
            async with _slots_for(self._spec, tenant), self._slots:
                return await self._negotiate(prompt, on_text, meter or Meter())
        except Failed as error:
            failure = error.failure
        except ServerError as error:
            failure = server_failure(error, self._spec)
        except (aiohttp.ClientError, OSError) as error:
            failure = network_failure(error, self._spec)
        except Unavailable as error:
            failure = Failure("transient", error.code, f"was not called: {error}")
        except Exception as error:
            failure = Failure("fault", "internal_error", f"could not be used: {type(error).__name__}: {error}")
        return self._presentable(failure)

    async def close(self) -> None:
        await self._transport.close()

    async def _negotiate(self, prompt: Prompt, on_text: OnText | None, meter: Meter) -> Reply:
        """A refusal of something that Heptad chose to send is met at once. What worked is remembered."""
        streamed = on_text is not None
        request = self._format.request(prompt, streamed)
        known = self._conceded[streamed]
        tried: list[Concession] = []
        for earlier in known:
            request = earlier.change(request, self._spec)
        while True:
            if self._pace:
                await self._pace()
            try:
                async with asyncio.timeout(self._spec.timeout_s):
                    reply = to_reply(await self._exchange(request, prompt, on_text, meter), self._spec, prompt)
            except ServerError as error:
                if not (concession := concession_for(error, request, self._spec, tried)):
                    raise
                tried.append(concession)
                request = concession.change(request, self._spec)
            else:
                if tried:
                    known[:] = [each for each in known if each not in tried] + [each for each in tried if each.lasting]
                return reply

    async def _exchange(self, request: Json, prompt: Prompt, on_text: OnText | None, meter: Meter) -> Completion:
        meter.sent = self._spec, prompt
        try:
            body = await self._transport.post(request)
        except (ServerError, aiohttp.ClientError, ConnectionError) as error:
            meter.sent = None
            if self._has_answered and _hung_up(error):
                # Most likely the server dropped an idle connection just as it was reused: nothing to wait for.
                message = "closed the connection without replying."
                raise Failed(Failure("transient", "connection_lost", message, retry_after_s=0.0)) from None
            raise
        self._has_answered = True
        async with body.reading:
            if on_text and body.is_stream:
                meter.stream = self._format.stream(on_text)
                return await _read_stream(body, meter.stream)
            data = await read_at_most(body.chunks, MAX_REPLY_BYTES)
        if len(data) > MAX_REPLY_BYTES:
            raise _too_large(MAX_REPLY_BYTES)
        completion = self._format.read(data)
        if on_text and (text := completion.text()):
            on_text(text)  # the server does not stream
        return completion

    def _presentable(self, failure: Failure) -> Failure:
        """Names the model, and hides the key from servers that repeat it."""
        message = failure.message.replace(self._key, "***") if self._key else failure.message
        message = f"Model {self._spec.name!r} at {self._spec.base_url} {message}"
        return msgspec.structs.replace(failure, message=message[:MAX_MESSAGE_CHARS])


def client_for(spec: ModelSpec, key: str | None, pace: Pace | None = None) -> Client:
    """Call it on the event loop that will use the client."""
    if spec.provider == "chat":
        return Client(spec, key, pace, ChatFormat(spec), HttpTransport(spec, key))
    form = ResponsesFormat(spec) if spec.provider == "responses" else MessagesFormat(spec)
    return Client(spec, key, pace, form, SdkTransport(spec, key))


def _slots_for(spec: ModelSpec, tenant: str | None = None) -> asyncio.Semaphore:
    """Models that differ only in other settings, such as temperature, still load the same endpoint."""
    assert spec.max_concurrency
    endpoint = (asyncio.get_running_loop(), spec.base_url, spec.name, spec.max_concurrency, tenant)
    return _slots.setdefault(endpoint, asyncio.Semaphore(spec.max_concurrency))


def _hung_up(error: Exception) -> bool:
    broke = isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientOSError | ConnectionResetError)
    return broke and not isinstance(error, aiohttp.ClientConnectorError)


async def _read_stream(body: Body, stream: Stream) -> Completion:
    size = 0
    while not stream.done and (data := await anext(body.chunks, None)) is not None:
        if (size := size + len(data)) > MAX_STREAM_BYTES:
            raise _too_large(MAX_STREAM_BYTES)
        stream.feed(data)
    # The connection can be reused only if the end of the body, just behind the last event, has arrived.
    with contextlib.suppress(Exception):
        async with asyncio.timeout(STREAM_CLOSE_WAIT_S):
            await read_at_most(body.chunks, 1024)
    return stream.completion()


def _too_large(max_bytes: int) -> Failed:
    message = f"sent more than {max_bytes:,} bytes in one reply. Bound its output with max_tokens."
    return Failed(Failure("fault", "reply_too_large", message))
