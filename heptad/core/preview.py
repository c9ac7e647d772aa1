"""What the model sees of a large result, how it reads the rest, and masks for sensitive fields."""

from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

from heptad.core.values import Cap, Json, as_text

CAP = Cap()
MASK = "***"

_NOTE_CHARS = 500
_MAX_PATH_CHARS = 200
_MANY = 10**9
# Items of a list, fields of an object, characters of a text: the first of these that fits is used. Cutting
# everywhere alike keeps a small field that follows a huge one.
_CUTS = (
    (_MANY, _MANY, _MANY),
    (_MANY, 500, 12_000),
    (_MANY, 200, 3_000),
    (50, 200, 3_000),
    (25, 100, 1_000),
    (12, 100, 500),
    (5, 50, 200),
    (2, 20, 100),
    (1, 5, 50),
)


def preview(value: Any, cap: Cap | None = None) -> tuple[Any, str] | None:
    """None if the model may see all of this JSON value; else its beginning, and the text to show instead."""
    text, cap = as_text(value), cap or CAP
    if len(text) <= cap.chars and (text.count(",") < cap.items or not _has_long_list(value, cap.items)):
        return None
    part, notes = _fit(value, "", cap)
    return part, (
        f"{as_text(part)}\n[This is only part of the result: {'; '.join(notes)}. "
        "To see more, call read_result with such a path and the offset to go on from. "
        "That works only until you have answered this request.]"
    )


def page(value: Any, path: str, offset: int, cap: Cap = CAP) -> Json:
    """The part from `offset` on of the list, object or text at a JSON pointer. `next_offset` is None at the end."""
    whole = _find(value, path)
    if not isinstance(whole, str | list | dict):
        return {"value": whole, "next_offset": None}
    if not 0 <= offset <= len(whole):
        raise ValueError(f"offset {offset} is out of range: use 0 to {len(whole)}")

    notes: list[str] = []
    part: str | list[Any] | Json
    if isinstance(whole, str):
        part = whole[offset : offset + _data_chars(cap)]
        while len(as_text([part])) > _data_chars(cap) * 18 // 17:  # escapes make text longer
            part = part[: len(part) * 3 // 4]
    elif isinstance(whole, list):
        part = list(_take(enumerate(whole[offset : offset + cap.items], offset), path, notes, cap).values())
    else:
        part = _take(islice(whole.items(), offset, None), path, notes, cap)
    end = offset + len(part)
    found = {"value": part, "offset": offset, "total": len(whole), "next_offset": end if end < len(whole) else None}
    return found | {"left_out": "; ".join(notes)} if notes else found


def masked(value: Any, names: Collection[str]) -> Any:
    """The value with every field of these names masked, at any depth."""
    if not names:
        return value
    if isinstance(value, dict):
        return {key: MASK if key in names else masked(inner, names) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [masked(inner, names) for inner in value]
    return value


def steps_of(path: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in path.removeprefix("/").split("/")]


def _most_notes(cap: Cap) -> int:
    return max(1, min(6, cap.chars // 3_000))


def _data_chars(cap: Cap) -> int:
    """The rest is room for saying what was left out."""
    return cap.chars - _NOTE_CHARS * _most_notes(cap)


def _has_long_list(value: Any, most: int) -> bool:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, list):
            if len(value) > most:
                return True
            waiting += value
    return False


class _TooLong(Exception):
    pass


class _Cut:
    """One try at cutting a value. It gives up as soon as the room is spent, so its cost is bounded."""

    def __init__(self, items: int, fields: int, chars: int, cap: Cap) -> None:
        self.room = _data_chars(cap)
        self.items, self.fields, self.chars = min(items, cap.items), min(fields, self.room), min(chars, self.room - 100)
        self.notes: list[str] = []

    def of(self, value: Any, path: str) -> Any:
        if isinstance(value, list):
            self._spend(2)
            self._note(path, self.items, len(value), "items")
            return [self.of(item, f"{path}/{index}") for index, item in enumerate(value[: self.items])]
        if isinstance(value, dict):
            self._note(path, self.fields, len(value), "fields")
            kept = list(islice(value.items(), self.fields))
            self._spend(2 + len(as_text([key for key, _ in kept])))
            return {key: self.of(inner, _child(path, key)) for key, inner in kept}
        if isinstance(value, str) and len(value) > self.chars:
            self._note(path, self.chars, len(value), "characters")
            value = value[: self.chars] + "…"
        self._spend(len(as_text([value])) - 1)
        return value

    def _spend(self, chars: int) -> None:
        self.room -= chars
        if self.room < 0:
            raise _TooLong

    def _note(self, path: str, kept: int, total: int, unit: str) -> None:
        if total > kept:
            self.notes.append(f'path "{path[:_MAX_PATH_CHARS]}" shows the first {kept} of {total} {unit}')


def _fit(value: Any, path: str, cap: Cap) -> tuple[Any, list[str]]:
    """As much of the value as fits, and notes on what was left out."""
    for limits in _CUTS:
        cut = _Cut(*limits, cap)
        try:
            part = cut.of(value, path)
        except (_TooLong, RecursionError):
            continue
        more = len(cut.notes) - _most_notes(cap)
        return part, cut.notes[: _most_notes(cap)] + ([f"{more} more places are cut"] if more > 0 else [])
    return None, [f'path "{path[:_MAX_PATH_CHARS]}" is too large to show']


def _take(entries: Iterable[tuple[Any, Any]], path: str, notes: list[str], cap: Cap) -> Json:
    """As many entries as fit in a page, and at least one."""
    taken: Json = {}
    room = _data_chars(cap)
    for key, entry in entries:
        name = str(key)
        if len(name) > _MAX_PATH_CHARS:
            if taken:
                break  # alone on its page, a shortened name cannot collide with another
            room = 0
        part, cuts = _fit(entry, _child(path, name), cap)
        room -= len(as_text([name, part, cuts]))
        if room < 0 and taken:
            break
        taken[name[:_MAX_PATH_CHARS]] = part
        notes += cuts
    return taken


def _child(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"


def _find(value: Any, path: str) -> Any:
    if path in ("", "/") and not (path and isinstance(value, dict) and "" in value):
        return value  # models often write "/" for the whole
    for step in steps_of(path):
        if isinstance(value, dict):
            if step not in value:
                fields = ", ".join(key[:40] for key in islice(value, 20))
                raise ValueError(f'there is no field "{step[:80]}" on that path; the fields there are: {fields}')
            value = value[step]
        elif isinstance(value, list):
            if not (step.isdecimal() and len(step) < 12 and int(step) < len(value)):
                raise ValueError(f'"{step[:80]}" is not an index of that list, which has {len(value)} items from 0')
            value = value[int(step)]
        else:
            raise ValueError(f'the path goes on to "{step[:80]}" past a plain value; end it one step sooner')
    return value
