"""The tools of an MCP server, as a toolset."""

import asyncio
import contextlib
import os
import re
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import msgspec

from heptad.core.definition import Effect
from heptad.core.values import Failure, as_text, digest
from heptad.errors import DefinitionError
from heptad.tools.context import RunContext
from heptad.tools.failures import Failed, describe
from heptad.tools.function import AnyTool, tool
from heptad.tools.options import ToolOptions, valid_name
from heptad.tools.redact import safe_message
from heptad.tools.resources import Secret
from heptad.tools.serving import ServingOptions
from heptad.tools.sources.mcp_server import Server
from heptad.tools.toolset import Toolset

if TYPE_CHECKING:
    import mcp_types


def mcp_tools(
    server: str | Sequence[str | os.PathLike[str]],
    *,
    name: str | None = None,
    prefix: str = "",
    only: Sequence[str] | None = None,
    effects: Mapping[str, Effect] | None = None,
    options: Mapping[str, ToolOptions] | None = None,
    headers: Mapping[str, str | Secret] | None = None,
    env: Mapping[str, str | Secret] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    timeout_s: float = 15.0,
    connect_timeout_s: float = 30.0,
    **serving: Unpack[ServingOptions],
) -> Toolset:
    """Ask a server, given as a URL or a command, for its tools. `only`, `effects` and `options` use its names."""
    url = server if isinstance(server, str) and re.match(r"https?://", server) else None
    command = () if url else tuple(shlex.split(server) if isinstance(server, str) else map(str, server))
    if not (url or command) or (url and (env or cwd)) or (command and headers):
        raise DefinitionError("an MCP server is a URL, which may have headers=, or a command, with env= and cwd=")
    folder = Path(cwd).absolute() if cwd else None
    where = Server(url, command, dict(headers or {}), dict(env or {}), folder, Path.cwd(), connect_timeout_s)
    label = f"MCP server {safe_message(url or command[0], (), 200)}"

    listed = {each.name: each for each in _list(where, label)}
    effects, options = effects or {}, options or {}
    if unknown := [each for each in (*(only or ()), *effects, *options) if each not in listed]:
        raise DefinitionError(f"{label} has no tool {unknown[0]!r}. It has: {', '.join(listed)}")

    toolset = Toolset(
        name or f"mcp-{digest([url, command, prefix, only])[:8]}",
        resources={**where.secrets(), "mcp connection": partial(_connection, where)},
        **serving,
    )
    toolset.home = None  # it travels by value, so that an executor serves the contracts that the agent saw
    for remote in listed.values():
        if only is None or remote.name in only:
            own: dict[str, Any] = {"timeout_s": timeout_s, **options.get(remote.name, {})}
            try:
                toolset.add(_tool(remote, _local_name(remote.name, prefix, listed), effects.get(remote.name), own))
            except DefinitionError as error:
                raise DefinitionError(f"{label}: {error}. To do without it, name the others in only=.") from None
    return toolset


def _list(server: Server, label: str) -> "list[mcp_types.Tool]":
    from heptad.tools.sources.mcp_connection import Connection

    async def ask() -> "list[mcp_types.Tool]":
        async with Connection(server) as connection:
            return await connection.list_tools()

    try:
        with ThreadPoolExecutor(1) as thread:  # the caller's own thread may be running a loop
            return thread.submit(lambda: asyncio.run(ask())).result()
    except Exception as error:
        reason = safe_message(describe(error), (), 500)
        raise DefinitionError(f"{label} did not list its tools ({reason}). Check that it runs by itself.") from None


async def _connection(server: Server) -> AsyncIterator[Any]:
    from heptad.tools.sources.mcp_connection import Connection

    async with Connection(server) as connection:
        yield connection


def _local_name(remote: str, prefix: str, taken: Mapping[str, object]) -> str:
    """The same whatever the order of the list: a name that had to change gives way when it might collide."""
    name = valid_name(prefix + remote)
    if name != prefix + remote and any(other != remote and valid_name(prefix + other) == name for other in taken):
        return f"{name[:57]}_{digest(remote)[:6]}"
    return name


def _tool(remote: "mcp_types.Tool", name: str, effect: Effect | None, options: dict[str, Any]) -> AnyTool:
    if options.get("sandbox"):
        raise DefinitionError(f"tool {name} runs in its server, so there is nothing here to sandbox")
    hints = remote.annotations
    if effect is None:
        effect = (
            "read" if hints and hints.read_only_hint else "idempotent" if hints and hints.idempotent_hint else "write"
        )
    given: dict[str, Any] = {
        "name": name,
        "description": (remote.description or "").strip() or remote.title or remote.name,
        "input_schema": remote.input_schema,
        "output_schema": remote.output_schema,
    }
    return tool(_Remote(remote.name, options["timeout_s"]), effect=effect, **given | options)


@dataclass
class _Remote:
    name: str
    timeout_s: float

    async def __call__(self, /, heptad_context: RunContext, **arguments: Any) -> Any:
        connection = heptad_context.resources["mcp connection"]
        result = await connection.call(self.name, arguments, heptad_context.key, self.timeout_s)
        parts = [_part(part) for part in result.content]
        if result.is_error:
            # A refusal and a crash half-way through look alike, so this proves nothing about the effect.
            message = "\n".join(map(as_text, parts)) or as_text(result.structured_content)
            raise Failed(Failure("business", "tool_error", message, ended=True))
        if result.structured_content is not None:
            return result.structured_content
        return parts[0] if len(parts) == 1 else parts or None


def _part(part: Any) -> Any:
    if part.type != "text":
        # Base64 is of no use to a model that reads results as text.
        return part.model_dump(mode="json", exclude_none=True, exclude={"data": True, "resource": {"blob"}})
    if part.text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(part.text)  # as data, it can be masked and paged
    return part.text
