"""Journals as JSON lines. A line that would be too large has its bulk moved to blobs, and says where they belong."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from heptad.core.events import AnyEvent, Event
from heptad.store.blobs import MAX_INLINE_BYTES, Blobs

T = TypeVar("T")
_SPILLED = '{"spilled":'
_encoder = msgspec.json.Encoder()
_events: msgspec.json.Decoder[Event] = msgspec.json.Decoder(AnyEvent)


def encode(value: object) -> str:
    return _encoder.encode(value).decode()


def encode_lines(records: Sequence[object]) -> str:
    return _encoder.encode_lines(records).decode()


def decode_event(line: str) -> Event:
    return _events.decode(line)


def decode_events(lines: str) -> list[Event] | None:
    """None if blobs are needed. JSON escapes line breaks, so the marker cannot come from a value."""
    return None if lines.startswith(_SPILLED) or f"\n{_SPILLED}" in lines else _events.decode_lines(lines)


def too_large(lines: str) -> bool:
    return len(lines) > MAX_INLINE_BYTES // 4 and _bytes_in(lines) > MAX_INLINE_BYTES


def _bytes_in(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


async def load_events(blobs: Blobs, tenant: str, lines: str) -> list[Event]:
    events = decode_events(lines)
    if events is not None:
        return events
    return [await load(blobs, tenant, line, AnyEvent) for line in lines.split("\n") if line]  # type: ignore[arg-type]


async def load(blobs: Blobs, tenant: str, line: str, kind: type[T]) -> T:
    if not line.startswith(_SPILLED):
        return msgspec.json.decode(line, type=kind)
    stub = msgspec.json.decode(line)
    for (*path, last), name in reversed(stub["spilled"]):
        holder = stub
        for key in path:
            holder = holder[key]
        holder[last] = await blobs.get(tenant, name)
    return msgspec.convert(stub["record"], kind)


async def spill(blobs: Blobs, tenant: str, lines: str) -> str:
    if not too_large(lines):
        return lines
    return "\n".join(
        [await _spill_line(blobs, tenant, line) if too_large(line) else line for line in lines.split("\n")]
    )


async def _spill_line(blobs: Blobs, tenant: str, line: str) -> str:
    spilled: list[tuple[list[str | int], str]] = []

    async def shrink(value: Any, path: list[str | int], size: Callable[[str], int]) -> Any:
        """The innermost large values go first, so that one text is one blob wherever it appears."""
        if size(encode(value)) <= MAX_INLINE_BYTES:
            return value
        if isinstance(value, dict | list):
            for key in value if isinstance(value, dict) else range(len(value)):
                value[key] = await shrink(value[key], [*path, key], size)
            if size(encode(value)) <= MAX_INLINE_BYTES:
                return value
        spilled.append((path, await blobs.put(tenant, value)))
        return None

    record = msgspec.json.decode(line)
    result = (record.get("outcome") or {}).get("blob")  # its name must stay in sight, or it would pass for unused
    # Erasure finds a turn's blobs by spilling it again, and some stored turns were measured in characters alone.
    for size in (len, _bytes_in):
        record = await shrink(record, ["record"], size)
    return encode({"spilled": spilled, "record": record} | ({"blob": result} if result else {}))
