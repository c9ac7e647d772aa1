"""YAML files as typed records, with the file and line of every mistake.

A bare word means what its field needs, so `no`, `on`, `1.10` and `2027-01-04` stay text where text is wanted.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import inspect as types

from heptad.errors import DefinitionError

T = TypeVar("T")
MAX_BYTES = 2_000_000
MAX_VALUES = 200_000  # with every alias written out
MAX_DEPTH = 50

_NULL = ("", "~", "null", "Null", "NULL")
_TRUTH = {"true": True, "false": False}
_SWITCH = {**_TRUTH, "yes": True, "no": False, "on": True, "off": False}
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9_]{0,99})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")
_PLACE = re.compile(r" - at (?:`key` in )?`\$([^`]*)`$")
_INDEX = re.compile(r"\[(\d+)\]")
_LOOKALIKE = re.compile(
    "```|[ -]*(?:\\w+:?)?([\xa0\u3000：])"
)  # as pasted from a page, or typed with a Chinese keyboard
_ANY = types.AnyType()


@dataclass
class Node:
    """A value as it was written. A mapping's entries have the line of their key."""

    file: str
    line: int
    value: "str | list[Node] | dict[str, Node]"
    bare: bool = False  # a scalar with no quotes
    size: int = 1
    depth: int = 0

    def mistake(self, message: str) -> DefinitionError:
        return DefinitionError(f"{self.file}:{self.line}: {message}")

    def find(self, path: str) -> "Node":
        """The node at a path such as `.steps[0].args`, or the nearest one above it that was written."""
        if isinstance(self.value, list) and (index := _INDEX.match(path)) and int(index[1]) < len(self.value):
            return self.value[int(index[1])].find(path[index.end() :])
        if isinstance(self.value, dict):
            keys = [key for key in self.value if f"{path}.".startswith((f".{key}.", f".{key}["))]
            if key := max(keys, key=len, default=None):
                return self.value[key].find(path[len(key) + 1 :])
        return self

    @contextmanager
    def located(self) -> Iterator[None]:
        """Gives file and line to an error from within, by the "- at `$.path`" at its end if it has one."""
        try:
            yield
        except (DefinitionError, msgspec.ValidationError) as error:
            message = str(error)
            if place := _PLACE.search(message):
                message = f"{message[: place.start()]} (at {place[1].lstrip('.')})"
            raise (self.find(place[1]) if place else self).mistake(message) from error.__cause__

    def read(self, kind: type[T]) -> T:
        data = _data(self, types.type_info(kind))
        with self.located():
            return msgspec.convert(data, kind)


def read_yaml(path: str | os.PathLike[str], kind: type[T]) -> T:
    """Raises DefinitionError, which begins with `FILE:LINE:`."""
    return document(path).read(kind)


@contextmanager
def located(path: str | os.PathLike[str]) -> Iterator[None]:
    """For checks made after `read_yaml`: an error that ends with "- at `$.path`" gets its line in this file."""
    try:
        yield
    except (DefinitionError, msgspec.ValidationError):
        with document(path).located():
            raise


def document(path: str | os.PathLike[str]) -> Node:
    first, *others = documents(path) or [Node(str(path), 1, {})]
    if others:
        raise others[0].mistake("a second document begins here. Remove the `---` above it.")
    return first


def documents(path: str | os.PathLike[str]) -> list[Node]:
    """Those that are not empty."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DefinitionError(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise DefinitionError(f"{path} is larger than {MAX_BYTES:,} bytes. Split it.")
    composer = _Composer(str(path), yaml.parse(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    try:
        return [node for node in composer.documents() if not _is_null(node)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        within = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        for number, text in list(enumerate(content.decode(errors="replace").split("\n"), 1))[max(0, line - 2) : line]:
            if odd := _LOOKALIKE.match(text):
                what = "a Markdown fence. Remove it" if odd[1] is None else f"{odd[1]!a}. Type a plain space or colon"
                raise DefinitionError(f"{path}:{number}: this line has {what}.") from None
        raise DefinitionError(
            f"{path}:{line}: {error.problem}{within}. Indent with spaces, and quote text that has `: `, "
            "begins with a quote or a symbol, or stands within [ ] or { }."
        ) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise DefinitionError(f"{path}:{line}: {error.reason}. Save the file as UTF-8 text.") from None


class _Composer:
    """PyYAML's own keeps the last of two equal keys, and has no limit on depth or aliases."""

    def __init__(self, file: str, events: Iterator[Any]) -> None:
        self._file, self._events = file, events
        self._anchors: dict[str, Node] = {}

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, 0)

    def _node(self, event: Any, depth: int) -> Node:
        node = Node(self._file, event.start_mark.line + 1, "")
        if isinstance(event, yaml.AliasEvent):
            if (anchored := self._anchors.get(event.anchor or "")) is None:
                raise node.mistake(f"no &{event.anchor} is complete above here. Quote text that begins with *.")
            return Node(node.file, node.line, anchored.value, anchored.bare, anchored.size, anchored.depth)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise node.mistake(f"tags such as {event.tag} are not read. Quote text that begins with !.")
        if isinstance(event, yaml.ScalarEvent):
            node.value, node.bare = event.value, not (event.style or event.tag)
        else:
            children = []
            while depth < MAX_DEPTH and not isinstance(child := next(self._events), yaml.CollectionEndEvent):
                children.append(self._node(child, depth + 1))
                node.size, node.depth = node.size + children[-1].size, max(node.depth, children[-1].depth + 1)
                if node.size > MAX_VALUES:
                    raise node.mistake(f"with its aliases written out, this has over {MAX_VALUES:,} values.")
            if depth + node.depth >= MAX_DEPTH:
                raise node.mistake(f"this is nested over {MAX_DEPTH} levels deep.")
            node.value = children if isinstance(event, yaml.SequenceStartEvent) else _mapping(children)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node


def _mapping(children: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, entry in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.mistake("a key must be text. Quote a value that begins with { or [.")
        if key.value in own:
            raise key.mistake(f"{key.value} is given twice, first on line {own[key.value].line}.")
        if key.bare and key.value == "<<":
            for source in entry.value if isinstance(entry.value, list) else [entry]:
                if not isinstance(source.value, dict):
                    raise key.mistake("<< takes a mapping, or a list of them.")
                merged = source.value | merged
        else:
            own[key.value], entry.line = entry, key.line
    return merged | own


def _is_null(node: Node) -> bool:
    return node.bare and node.value in _NULL


def _options(wanted: types.Type) -> list[types.Type]:
    if isinstance(wanted, types.Metadata):
        return _options(wanted.type)
    return [each for one in wanted.types for each in _options(one)] if isinstance(wanted, types.UnionType) else [wanted]


def _data(node: Node, wanted: types.Type) -> Any:
    options = _options(wanted)
    if isinstance(node.value, str):
        return _scalar(node, node.value, options) if node.bare else node.value
    if isinstance(node.value, list):
        item = next((each.item_type for each in options if isinstance(each, types.CollectionType)), _ANY)
        return [_data(each, item) for each in node.value]
    records = [each for each in options if isinstance(each, types.StructType)]
    if len(records) == 1:
        return _record(node, node.value, records[0])
    item = next((each.value_type for each in options if isinstance(each, types.DictType)), _ANY)
    return {key: _data(each, item) for key, each in node.value.items()}


def _record(node: Node, entries: dict[str, Node], record: types.StructType) -> Any:
    """Made here, not with the whole document, since msgspec's paths leave out a mapping's keys."""
    fields = {field.encode_name: field.type for field in record.fields}
    for key, entry in entries.items():
        if key not in fields and key != record.tag_field:
            close = get_close_matches(key, fields, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The fields are: {', '.join(fields)}."
            raise entry.mistake(f"there is no field {key}. {hint}")
    data = {key: _data(entry, fields.get(key, _ANY)) for key, entry in entries.items()}
    with node.located():
        return msgspec.convert(data, record.cls)


def _scalar(node: Node, text: str, options: list[types.Type]) -> Any:
    kinds = set(map(type, options))
    if _is_null(node):
        if text or kinds & {types.NoneType, types.AnyType}:
            return None
        if any(isinstance(each, types.CollectionType) for each in options):
            return []
        if record := next((each for each in options if isinstance(each, types.StructType)), None):
            return _record(node, {}, record)
        return {} if types.DictType in kinds else None
    words = [value for each in options if isinstance(each, types.LiteralType) for value in each.values]
    if text in words:
        return text
    truths = _SWITCH if types.BoolType in kinds else _TRUTH if types.AnyType in kinds else {}
    if text.lower() in truths:
        return truths[text.lower()]
    if _NUMBER.fullmatch(text) and kinds & {types.IntType, types.FloatType, types.AnyType, types.LiteralType}:
        digits = text.replace("_", "")
        return int(digits) if digits.lstrip("+-").isdigit() else float(digits)
    if words and kinds <= {types.LiteralType, types.NoneType}:
        raise node.mistake(f"{text} is none of {', '.join(map(str, words))}.")
    return text
