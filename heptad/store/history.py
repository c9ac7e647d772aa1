"""A conversation's turns: from Redis while it is warm, and otherwise refolded from the archived journals."""

from heptad.core.decisions.memory import as_turn
from heptad.core.fold import fold
from heptad.core.state import Turn
from heptad.errors import StackError
from heptad.store import codec
from heptad.store.store import Store


async def read_turns(store: Store, conversation: str, most: int, last: int | None = None) -> tuple[int, list[Turn]]:
    """Up to `most` turns before number `last`, or the latest ones; and the number after them."""
    partition, tenant = store.partition_of(conversation), conversation.partition(":")[0]
    op = {"op": "turns", "conversation": conversation, "most": most, "last": last}
    if not (reply := await partition.call(op)):
        sql = "SELECT coalesce(max(turn) + 1, 0) FROM heptad.runs WHERE conversation = %s AND turn IS NOT NULL"
        [(count,)] = await store.archive.query(sql, [conversation])
        reply = await partition.call(op | {"seed": count}) or [count, [False] * min(most, count)]
    last, lines = reply
    assert last is not None
    first = last - len(lines)
    turns = {first + i: await codec.load(store.blobs, tenant, line, Turn) for i, line in enumerate(lines) if line}
    if missing := [number for number in range(first, last) if number not in turns]:
        sql = "SELECT turn, journal FROM heptad.runs WHERE conversation = %s AND turn = ANY(%s)"
        for number, journal in await store.archive.query(sql, [conversation, missing]):
            turns[number] = as_turn(fold(await codec.load_events(store.blobs, tenant, journal.decode())))
        if len(turns) < len(lines):
            raise StackError("The archive lacks turns of this conversation. Is HEPTAD_POSTGRES_URL the same database?")
        warm = [(number, await codec.spill(store.blobs, tenant, codec.encode(turns[number]))) for number in missing]
        partition.post({"op": "warm_turns", "conversation": conversation, "turns": warm})
    return last, [turns[number] for number in range(first, last)]
