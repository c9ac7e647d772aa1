"""A scripted OpenAI-compatible server on loopback, for tests and load tests."""

import asyncio
import contextlib
import inspect
import logging
import re
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from typing import Self

import msgspec
from aiohttp import web

from heptad.core.values import Json, Message, Reply, Usage, as_text

Scripted = str | Message | Reply | web.StreamResponse

MAX_REQUEST_BYTES = 256 * 2**20
BACKLOG = 4096
PIECE = re.compile(r".{1,8}", re.DOTALL)

log = logging.getLogger(__name__)


class ModelServer:
    """Serves `respond(body)` as a model, from a background thread, for the length of a `with` block.

    `respond` may be async, and must be if it waits. It returns an answer, an assistant message, a `Reply` to set the
    finish reason or usage, or an aiohttp response. `requests` keeps each body unless `record` is off.
    """

    def __init__(
        self,
        respond: Callable[[Json], Scripted | Awaitable[Scripted]],
        *,
        latency_s: float = 0.0,
        port: int = 0,
        record: bool = True,
    ) -> None:
        self.requests: list[Json] = []
        self.open_requests = 0
        self._respond, self._latency_s, self._port, self._record = respond, latency_s, port, record

    @property
    def url(self) -> str:
        if not self._port:
            raise RuntimeError("The server has no port yet. Use it as `with ModelServer(respond) as server:`.")
        return f"http://127.0.0.1:{self._port}/v1"

    def __enter__(self) -> Self:
        # The socket listens from here on, so requests that come before the thread is ready simply wait.
        listener = socket.create_server(("127.0.0.1", self._port), backlog=BACKLOG)
        self._port = listener.getsockname()[1]
        self._stop: Future[None] = Future()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listener)], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set_result(None)
        self._thread.join()

    async def _serve(self, listener: socket.socket) -> None:
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_post("/v1/chat/completions", self._handle)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=BACKLOG).start()
        await asyncio.wrap_future(self._stop)
        await runner.cleanup()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        self.open_requests += 1
        try:
            response = await self._answer(await request.read())
            # Sent from here, so that a slow body still counts as open.
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                await response.write_eof()
            return response
        finally:
            self.open_requests -= 1

    async def _answer(self, data: bytes) -> web.StreamResponse:
        try:
            body = msgspec.json.decode(data)
            if self._record:
                self.requests.append(body)
            _check_history(body["messages"])
        except (msgspec.DecodeError, ValueError, KeyError, TypeError, AttributeError) as error:
            return error_response(400, f"Invalid request: {error!r}")
        if self._latency_s:
            await asyncio.sleep(self._latency_s)
        try:
            scripted = self._respond(body)
            if inspect.isawaitable(scripted):
                scripted = await scripted
            if isinstance(scripted, web.StreamResponse):
                return scripted
            return _render(_as_reply(scripted, body), body)
        except Exception as error:
            log.exception("The model's script failed")
            return error_response(500, f"The model's script failed: {error!r}")


def error_response(status: int, message: str, code: str | None = None, **headers: str) -> web.Response:
    """An error as OpenAI words it. Write a header like `retry_after="2"`."""
    return web.Response(
        status=status,
        body=msgspec.json.encode({"error": {"message": message, "code": code}}),
        content_type="application/json",
        headers={name.replace("_", "-"): value for name, value in headers.items()},
    )


def _check_history(messages: list[Message]) -> None:
    """Raises ValueError for what real servers refuse."""
    unanswered: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in unanswered:
                raise ValueError(f"the result for {message['tool_call_id']} follows no such tool call")
            unanswered.remove(message["tool_call_id"])
            continue
        if unanswered:
            break
        for call in message.get("tool_calls") or ():
            unanswered.append(call["id"])
            try:
                msgspec.json.decode(call["function"]["arguments"])
            except (msgspec.DecodeError, TypeError):
                raise ValueError(f"the arguments of tool call {call['id']} are not valid JSON text") from None
    if unanswered:
        raise ValueError(f"tool call {unanswered[0]} is not followed by its result")


def _as_reply(scripted: object, request: Json) -> Reply:
    if isinstance(scripted, str):
        scripted = {"content": scripted}
    if isinstance(scripted, dict):
        scripted = Reply(scripted, "tool_calls" if scripted.get("tool_calls") else "stop")
    if not isinstance(scripted, Reply):
        raise TypeError(f"respond returned {scripted!r}. Return text, a message, a Reply or an aiohttp response.")
    message = {"role": "assistant", "content": None, **scripted.message}
    if scripted.usage.tokens:
        return Reply(message, scripted.finish, scripted.usage)
    sent = as_text([request["messages"], request.get("tools")])
    return Reply(message, scripted.finish, Usage(len(sent) // 4, len(as_text(message)) // 4))


def _render(reply: Reply, request: Json) -> web.Response:
    envelope = {"id": "chatcmpl-scripted", "object": "chat.completion", "created": 0, "model": request.get("model")}
    usage = {
        "prompt_tokens": reply.usage.input_tokens,
        "completion_tokens": reply.usage.output_tokens,
        "total_tokens": reply.usage.tokens,
    }
    if not request.get("stream"):
        choice = {"index": 0, "message": reply.message, "finish_reason": reply.finish}
        whole = envelope | {"choices": [choice], "usage": usage}
        return web.Response(body=msgspec.json.encode(whole), content_type="application/json")
    envelope["object"] = "chat.completion.chunk"
    events: list[Json] = [{"choices": [{"index": 0, "delta": delta}]} for delta in _deltas(reply.message)]
    events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": reply.finish}]})
    if (request.get("stream_options") or {}).get("include_usage"):
        events.append({"choices": [], "usage": usage})
    lines = b"".join(b"data: %b\n\n" % msgspec.json.encode(envelope | event) for event in events)
    return web.Response(body=lines + b"data: [DONE]\n\n", content_type="text/event-stream")


def _deltas(message: Message) -> Iterator[Json]:
    for name, value in message.items():
        if name in ("content", "reasoning_content") and value and isinstance(value, str):
            yield from ({name: piece} for piece in PIECE.findall(value))
        elif name != "tool_calls":
            yield {name: value}
    for index, call in enumerate(message.get("tool_calls") or ()):
        function = call["function"]
        yield {"tool_calls": [call | {"index": index, "function": function | {"arguments": ""}}]}
        for piece in PIECE.findall(as_text(function.get("arguments", ""))):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
