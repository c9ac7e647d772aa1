"""From a file's rows to run requests. A run's id is all that a batch remembers, so its form must never change."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from heptad.core.definition import Definition
from heptad.core.values import Json, as_text, digest
from heptad.errors import BadRequest
from heptad.pipelines.batch_files import Row, RowFile, column_name
from heptad.runtime.deployment import Target
from heptad.runtime.process import now_ms
from heptad.runtime.requests import RunRequest, check_context, check_goal, from_python

_LABELS = ("id", "user", "conversation", "task", "timezone")
_GOAL = ("objective", "constraints", "preferences", "success", "inputs")
_FIELDS = ("input", *_LABELS, "context", "priority", "fresh", *_GOAL)
_JSON_CELLS = ("context", "priority", "fresh", *_GOAL[1:])
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_PLAIN_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,79}")


class Line(NamedTuple):
    number: int
    id: str | None  # its own
    kept: Json
    request: RunRequest | None
    fault: str | None = None


def id_part(text: str) -> str:
    return text if _PLAIN_ID.fullmatch(text) else f"_={digest(text)[:20]}"


def prefix_of(batch: str) -> str:
    return f"{id_part(batch)}:"


class Goals:
    """A line with no `id` is known by what it says, so that adding, moving or mending other lines repeats nothing."""

    def __init__(
        self,
        place: str,
        definition: Definition,
        batch: str,
        priority: int,
        input_column: str | None = None,
        keep: Sequence[str] = (),
    ) -> None:
        self._rows = RowFile(place, (input_column,) if input_column else ("input", "objective"))
        self._definition, self._prefix, self._priority = definition, prefix_of(batch), priority
        self._input = column_name(input_column or "input")
        self._keep = {column_name(name): name for name in keep}
        self._declared: dict[str, Json] = {
            "context": (definition.context_schema or {}).get("properties", {}),
            "inputs": {
                name: {"type": "string" if each.type in ("text", "date") else each.type}
                for name, each in definition.inputs.items()
            },
            "preferences": {name: {} for name in definition.preferences},
        }
        self._target = Target(
            app="",
            agent=definition.name,
            pool="",
            deployment="",
            definition="",
            context_schema=definition.context_schema,
        )

    def count(self) -> int:
        """Reads to the end, so that a broken file is found before anything runs."""
        return sum(1 for _ in self._rows)

    def __iter__(self) -> Iterator[Line]:
        first_at: dict[str, int] = {}
        alike: Counter[str] = Counter()
        for row in self._rows:
            given = {column_name(name): value for name, value in row.fields.items() if value not in (None, "")}
            own = _label(given["id"]) if "id" in given and not row.fault else None
            kept = {name: None if row.fault else given.get(column) for column, name in self._keep.items()}
            try:
                fields = self._fields(row, given)
                request = self._request(fields)
                if own is None:
                    alike[key := _content(fields)] += 1
                    key = f"={key}.{alike[key]}"
                elif first_at.setdefault(key := id_part(own), row.line) != row.line:
                    raise BadRequest(f"Line {first_at[key]} has the same id. Give each line its own, or none.")
            except BadRequest as error:
                yield Line(row.line, own, kept, None, str(error))
            else:
                yield Line(row.line, own, kept, msgspec.structs.replace(request, id=self._prefix + key))

    def _fields(self, row: Row, given: Json) -> Json:
        if row.fault:
            raise BadRequest(row.fault)
        fields: Json = {}
        for column, value in sorted(given.items()):
            name, dot, inner = ("input" if column == self._input else column).partition(".")
            if dot and name in self._declared:
                if not isinstance(holder := fields.get(name, {}), dict):
                    raise BadRequest(f"{name} must be a JSON object.")
                fields[name] = holder | self._entry(name, inner, value)
            elif name in _FIELDS and not dot:
                fields[name] = _label(value) if name in _LABELS else self._cell(column, value, name not in _JSON_CELLS)
            elif column not in self._keep:
                raise BadRequest(
                    f"{column[:80]!r} is not a field. Copy it to the results with --keep, take it as the goal with "
                    f"--input, or rename it to one of: {', '.join(_FIELDS)}, context.NAME, inputs.NAME."
                )
        if goal := {name: fields.pop(name) for name in _GOAL if name in fields}:
            if "input" in fields and ("objective" in goal or not isinstance(fields["input"], str)):
                raise BadRequest("It has a goal in `input` and another beside it. Keep one.")
            fields["input"] = {"objective": fields.get("input")} | goal
        if "input" not in fields:
            raise BadRequest(f"Its {self._input!r} is missing or empty.")
        fields.pop("id", None)
        return fields

    def _request(self, fields: Json) -> RunRequest:
        defaults = {"agent": self._definition.name, "priority": self._priority, "wait": True}
        request = from_python(RunRequest, **defaults | fields)
        check_context(self._target, request.context)
        check_goal(self._definition, request, now_ms())
        return request

    def _entry(self, holder: str, written: str, value: Any) -> Json:
        """A cell is text unless the agent says otherwise, so that 00123 keeps its zeros."""
        declared = self._declared[holder]
        name = written if written in declared else next((n for n in declared if n.lower() == written.lower()), written)
        choices = [declared.get(name, {}), *declared.get(name, {}).get("anyOf", ())]
        types = {str(choice["type"]) for choice in choices if "type" in choice} - {"null"}
        is_date = any(choice.get("format") in ("date", "date-time") for choice in choices)
        if is_date and not _ISO_DATE.match(str(value)):
            raise BadRequest(f"{holder}.{name} is {str(value)[:40]!r}. Write dates like 2024-03-15.")
        is_text = "string" in types or not (types or holder == "preferences")
        return {name: self._cell(f"{holder}.{name}", value, is_text)}

    def _cell(self, column: str, value: Any, is_text: bool) -> Any:
        if is_text or not isinstance(value, str):
            return _whole(value)
        text = value.strip()
        if column in ("constraints", "success") and not text.startswith('["'):
            return [] if text == "[]" else [text]
        try:
            return _whole(msgspec.json.decode(text.lower() if text.lower() in ("true", "false") else text))
        except (msgspec.DecodeError, RecursionError):
            raise BadRequest(
                f'{column} is {text[:40]!r}, which is not JSON. Write it like 1234.5, true, ["a"] or {{"a": 1}}.'
            ) from None


def _whole(value: object) -> object:
    """Tables turn whole numbers into floats, and back."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value


def _label(value: object) -> str:
    return as_text(value) if isinstance(value, dict | list) else str(_whole(value)).strip()


def _content(fields: Json) -> str:
    return digest({name: value for name, value in fields.items() if name not in ("priority", "fresh")})[:20]
