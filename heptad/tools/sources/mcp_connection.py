"""A connection to an MCP server that mends itself between calls, and never sends a call that may have run again."""

import asyncio
import contextlib
import os
import shutil
import sys
from collections.abc import AsyncIterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

import anyio
import httpx2
import mcp
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError
from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND, CallToolResult

from heptad.core.values import Failure, Json
from heptad.tools.failures import Failed, describe, http_failure, never_sent
from heptad.tools.sources.mcp_server import Server, revealed

MAX_PAGES = 1_000
MAX_EVENT_BYTES = 32 << 20

# The SDK hides HTTP statuses. It does carry the caller's context into the request, so a hook can note them here.
_responses: ContextVar[list[httpx2.Response] | None] = ContextVar("responses", default=None)


class _Session:
    """One life of a connection. It has a task of its own, as the SDK must be entered and left in one."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.over = asyncio.Event()
        self.suspect = False  # a call went unanswered, and nothing has been answered since
        self.opened: asyncio.Future[mcp.Client | str] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._live())

    async def _live(self) -> None:
        _responses.set(None)
        reason = "it was closed"
        try:
            async with asyncio.timeout(self.server.connect_timeout_s) as deadline:
                transport = self._http(self.server.url) if self.server.url else self._stdio()
                async with mcp.Client(transport, validate_tool_results=False, cache=None) as client:
                    deadline.reschedule(None)
                    self.opened.set_result(client)
                    await self.over.wait()
        except TimeoutError:
            reason = f"it did not answer within {self.server.connect_timeout_s:g} s"
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            reason = describe(error)
        finally:
            self.over.set()
            if not self.opened.done():
                self.opened.set_result(reason)

    @contextlib.asynccontextmanager
    async def _http(self, url: str) -> AsyncIterator[Any]:
        async def note(response: httpx2.Response) -> None:
            if (responses := _responses.get()) is not None:
                responses.append(response)

        async with (
            httpx2.AsyncClient(
                headers=revealed(self.server.headers),
                timeout=httpx2.Timeout(None, connect=5),
                limits=httpx2.Limits(max_connections=None, keepalive_expiry=1.5),
                event_hooks={"response": [note]},
            ) as client,
            streamable_http_client(
                url, http_client=client, keep_open_on_network_error=True, max_sse_event_size=MAX_EVENT_BYTES
            ) as streams,
        ):
            yield streams

    @contextlib.asynccontextmanager
    async def _stdio(self) -> AsyncIterator[Any]:
        program, env = self.server.command[0], revealed(self.server.env)
        if "/" not in program and not shutil.which(program, path=env.get("PATH")):
            raise FileNotFoundError(f"{program} is not on PATH")
        keeper = ["-I", "-S", str(Path(__file__).with_name("mcp_keeper.py")), str(os.getpid())]
        parameters = mcp.StdioServerParameters(
            command=sys.executable, args=[*keeper, *self.server.command], env=env, cwd=self.server.folder()
        )
        relay, relayed = anyio.create_memory_object_stream[Any](0)

        async def pump(messages: Any) -> None:
            """Passes messages on, to learn of the server's exit before a call is sent to it."""
            with relay, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in messages:
                    await relay.send(message)
            self.over.set()

        async with stdio_client(parameters, sys.__stderr__ or sys.stderr) as (read, write):
            pumping = asyncio.create_task(pump(read))
            try:
                with relayed:
                    yield relayed, write
            finally:
                pumping.cancel()


class Connection:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._sessions: list[_Session] = []  # the last is in use; the others are closing

    async def __aenter__(self) -> Self:
        try:
            await self._connect(None)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        for session in self._sessions:
            if not session.opened.done():
                session.task.cancel()
            session.over.set()
        await asyncio.gather(*(session.task for session in self._sessions), return_exceptions=True)

    async def list_tools(self) -> list[mcp.Tool]:
        _, client = await self._connect(None)
        tools: list[mcp.Tool] = []
        cursor = None
        async with asyncio.timeout(self._server.connect_timeout_s):
            for _page in range(MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    return tools
        raise ValueError(f"its list of tools does not end within {MAX_PAGES} pages")

    async def call(self, name: str, arguments: Json, key: str, timeout_s: float) -> CallToolResult:
        meta: Any = {"heptad/idempotency-key": key}
        may_resend = True
        while True:
            session, client = await self._connect(timeout_s)
            responses: list[httpx2.Response] = []
            token = _responses.set(responses)
            try:
                result = await client.call_tool(name, arguments, read_timeout_seconds=timeout_s, meta=meta)
            except asyncio.CancelledError:
                session.suspect = True
                raise
            except MCPError as error:
                session.suspect |= isinstance(error, RequestTimeoutError)
                if not (may_resend and _session_was_unknown(responses)):
                    raise Failed(_failure(error, responses)) from None
                session.over.set()
                may_resend = False
            else:
                session.suspect = False
                return result
            finally:
                _responses.reset(token)

    async def _connect(self, timeout_s: float | None) -> tuple[_Session, mcp.Client]:
        """The session in use, or a new one. It gives up before the call's own timeout, while nothing is in doubt."""
        try:
            async with asyncio.timeout(timeout_s and timeout_s * 0.8):
                if timeout_s and self._sessions and self._sessions[-1].suspect:
                    await _retire_if_stuck(self._sessions[-1], timeout_s * 0.3)
                if not self._sessions or self._sessions[-1].over.is_set():
                    self._sessions = [*(old for old in self._sessions if not old.task.done()), _Session(self._server)]
                session = self._sessions[-1]
                client = await asyncio.shield(session.opened)
        except TimeoutError:
            client = "it is still starting"
        if isinstance(client, str):
            raise Failed(never_sent(f"the MCP server could not be reached: {client}"))
        return session, client


async def _retire_if_stuck(session: _Session, wait_s: float) -> None:
    """One slow call is no reason to restart a server that may hold state, so ask it something else first."""
    client = session.opened.result()
    if session.over.is_set() or isinstance(client, str):
        return
    try:
        async with asyncio.timeout(wait_s):
            await client.list_tools()
        session.suspect = False
    except (TimeoutError, MCPError):
        session.over.set()


def _session_was_unknown(responses: list[httpx2.Response]) -> bool:
    """A restarted server turns away a session that it does not know, before it looks at the call."""
    return len(responses) == 1 and (
        responses[0].status_code in (400, 404) and "mcp-session-id" in responses[0].request.headers
    )


def _failure(error: MCPError, responses: list[httpx2.Response]) -> Failure:
    if isinstance(error, RequestTimeoutError):
        return Failure("transient", "timeout", "the MCP server did not answer in time")
    if responses and (last := responses[-1]).status_code >= 400:
        return http_failure(last.status_code, error.message, last.headers, only_request=len(responses) == 1)
    if isinstance(error, ConnectionClosedError):
        if not responses and isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            return never_sent("the MCP server could not be reached")
        return Failure("transient", "network", "the connection to the MCP server closed during the call", ended=True)
    if error.code in (INVALID_PARAMS, METHOD_NOT_FOUND):
        return Failure("business", "rejected", error.message, unapplied=True, ended=True)
    return Failure("fault", "mcp_error", error.message, ended=True)
