"""Examples from JSON Lines files, and tools from JSON files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from heptad.core.situation import situation_of
from heptad.core.values import Message
from heptad.errors import BadRequest
from heptad.json_lines import MAX_LINE_CHARS, read_lines
from heptad.models.examples import Decision, RecordedRun
from heptad.models.router.catalogue import Catalogue, ToolText
from heptad.tools.sources.function_list import read_function_tools


class _Function(msgspec.Struct):
    name: str


class _Call(msgspec.Struct):
    function: _Function
    id: str | None = None


class _Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None


class _Line(msgspec.Struct):
    messages: list[Message]
    id: str | int | None = None
    task_id: str | int | None = None
    set: str | None = None


class _RunLine(_Line):
    success: bool | None = None
    model: str | None = None


class _DecisionLine(_Line):
    gold: list[str] | None = None
    offered: list[str] | None = None


L = TypeVar("L", bound=_Line)


def read_runs(paths: Sequence[Path], labelled: bool = True) -> Iterator[RecordedRun]:
    for place, line in _records(paths, _RunLine):
        if labelled and line.success is None:
            raise BadRequest(f"{place} has no `success`. Each run must say true or false.")
        task = f"{line.set}:{line.task_id}"
        yield RecordedRun(line.id, task, line.set or "", line.model or "unknown", line.messages, bool(line.success))


def read_decisions(paths: Sequence[Path], catalogue: Catalogue, labelled: bool = True) -> Iterator[Decision]:
    for place, line in _records(paths, _DecisionLine):
        gold = tuple(dict.fromkeys(line.gold or ())) if labelled else ()
        if labelled and not gold:
            raise BadRequest(f"{place} has no `gold`. Each decision must name the tools that were right.")
        for name in set(gold).difference(catalogue.index):
            raise BadRequest(f"{place}: the gold tool {name[:100]!r} is not among the tools. Check --tools.")
        situation = situation_of(line.messages)
        yield Decision(line.id, str(line.task_id), line.set or "", situation, catalogue, gold, offered=line.offered)


def read_tools(paths: Sequence[Path]) -> Catalogue:
    """The first definition of a name wins."""
    tools: dict[str, ToolText] = {}
    for path in paths:
        if not (listed := read_function_tools(path)):
            raise BadRequest(f"{path} lists no tools.")
        for tool in listed:
            name, description, parameters = msgspec.structs.astuple(tool.function)
            tools.setdefault(name, ToolText(name, description or "", parameters or {}, tool.route))
    return Catalogue(list(tools.values()))


def _records(paths: Sequence[Path], kind: type[L]) -> Iterator[tuple[str, L]]:
    decoder = msgspec.json.Decoder(kind)
    for path in paths:
        folder = path.absolute().parent.name
        for number, text in read_lines(path):
            place = f"{path}, line {number},"
            if len(text) > MAX_LINE_CHARS:
                raise BadRequest(f"{place} is too long. A line may have {MAX_LINE_CHARS:,} characters.")
            try:
                line = decoder.decode(text)
                msgspec.convert(line.messages, list[_Message])
            except (msgspec.MsgspecError, RecursionError) as error:
                raise BadRequest(f"{place} is not one JSON object with chat `messages`: {error}") from None
            line.id = f"{path}:{number}" if line.id is None else line.id
            line.task_id = line.id if line.task_id is None else line.task_id
            line.set = line.set or folder
            yield place.rstrip(","), line
