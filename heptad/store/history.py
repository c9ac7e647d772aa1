"""A conversation's turns: from Redis while it is warm, and otherwise refolded from the archived journals.

A process keeps the turns that it has read, so the next run of a long conversation fetches only what is new.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from heptad.core.decisions.memory import as_turn
from heptad.core.fold import fold
from heptad.core.state import Turn
from heptad.store import codec
from heptad.store.store import Store

_MOST_KEPT_BYTES = 32_000_000
_FEWEST_WORTH_KEEPING = 3


class _Known(NamedTuple):
    most: int
    last: int
    line: str  # the last turn as Redis holds it; it has a time in it, so an erased conversation's never matches
    turns: list[Turn]
    sizes: list[int]


class _Shelf:
    def __init__(self) -> None:
        self._known: dict[str, _Known] = {}
        self._bytes = 0

    def take(self, conversation: str) -> _Known | None:
        if known := self._known.pop(conversation, None):
            self._bytes -= sum(known.sizes)
        return known

    def put(self, conversation: str, known: _Known) -> None:
        self.take(conversation)
        self._known[conversation] = known
        self._bytes += sum(known.sizes)
        while self._bytes > _MOST_KEPT_BYTES:
            self.take(next(iter(self._known)))


_shelves: WeakKeyDictionary[Store, _Shelf] = WeakKeyDictionary()


async def read_turns(store: Store, conversation: str, most: int, last: int | None = None) -> tuple[int, list[Turn]]:
    """Up to `most` turns before number `last`, or the latest ones; and the number after them."""
    if last is not None:
        known = await _read(store, conversation, most, last)
        return known.last, known.turns
    shelf = _shelves.get(store) or _shelves.setdefault(store, _Shelf())
    kept = shelf.take(conversation)
    extended = await _extend(store, conversation, kept) if kept and kept.most == most else None
    known = extended or await _read(store, conversation, most, None)
    if len(known.turns) >= _FEWEST_WORTH_KEEPING:
        shelf.put(conversation, known)
    return known.last, known.turns


async def archived_turns(store: Store, conversation: str, numbers: list[int]) -> dict[int, Turn]:
    tenant = conversation.partition(":")[0]
    sql = "SELECT turn, journal FROM heptad.runs WHERE conversation = %s AND turn = ANY(%s)"
    return {
        number: as_turn(fold(await codec.load_events(store.blobs, tenant, journal.decode())))
        for number, journal in await store.archive.query(sql, [conversation, numbers])
    }


async def _extend(store: Store, conversation: str, known: _Known) -> _Known | None:
    op = {"op": "turns_from", "conversation": conversation, "first": known.last - 1, "most": known.most + 1}
    lines = await store.partition_of(conversation).call(op)
    if not (lines and all(lines) and lines[0] == known.line):
        return None
    added = [await codec.load(store.blobs, conversation.partition(":")[0], line, Turn) for line in lines[1:]]
    turns, sizes = [*known.turns, *added], [*known.sizes, *map(_size, lines[1:], added)]
    return _Known(known.most, known.last + len(added), lines[-1], turns[-known.most :], sizes[-known.most :])


async def _read(store: Store, conversation: str, most: int, last: int | None) -> _Known:
    partition, tenant = store.partition_of(conversation), conversation.partition(":")[0]
    op = {"op": "turns", "conversation": conversation, "most": most, "last": last}
    if not (reply := await partition.call(op)):
        sql = "SELECT coalesce(max(turn) + 1, 0) FROM heptad.runs WHERE conversation = %s AND turn IS NOT NULL"
        [(count,)] = await store.archive.query(sql, [conversation])
        reply = await partition.call(op | {"seed": count}) or [count, [False] * min(most, count)]
    end, found = reply
    lines = dict(enumerate(found, end - len(found)))
    turns = {number: await codec.load(store.blobs, tenant, line, Turn) for number, line in lines.items() if line}
    if missing := [number for number in lines if number not in turns]:
        archived = await archived_turns(store, conversation, missing)
        warm = {number: await codec.spill(store.blobs, tenant, codec.encode(turn)) for number, turn in archived.items()}
        partition.post({"op": "warm_turns", "conversation": conversation, "turns": list(warm.items())})
        turns, lines = turns | archived, lines | warm
    first = end
    while first - 1 in turns:  # any before a gap have been deleted from the archive, for their age
        first -= 1
    numbers = range(first, end)
    sizes = [_size(lines[number], turns[number]) for number in numbers]
    return _Known(most, end, lines.get(end - 1, ""), [turns[number] for number in numbers], sizes)


def _size(line: str, turn: Turn) -> int:
    return len(codec.encode(turn) if line.startswith('{"spilled"') else line)
