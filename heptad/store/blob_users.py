"""Which blobs runs refer to. A value is stored once for a tenant, so many runs may share it."""

import re
from collections.abc import Collection, Sequence

from heptad.core import events as e
from heptad.core.decisions.memory import as_turn
from heptad.core.fold import fold
from heptad.core.state import Turn
from heptad.errors import StackError
from heptad.store import codec
from heptad.store.blobs import BlobsAway
from heptad.store.store import Store

BLOB_NAME = re.compile(r'"([0-9a-f]{64})"')
_AT_A_TIME = 200
MARKS = ('"blob":"', '{"spilled":')  # a text with neither names no blob
_IN_ARCHIVE = """
    SELECT DISTINCT name[1] FROM heptad.runs, regexp_matches(convert_from(journal, 'UTF8'), %s, 'g') AS name
    WHERE tenant = %s AND id <> ALL(%s) AND name[1] = ANY(%s)
      AND (position(%s IN journal) > 0 OR position(%s IN journal) > 0)
"""


async def traces_of(store: Store, tenant: str, runs: list[str]) -> tuple[set[str], set[str]]:
    """The blobs that these runs and their turns may have, and their conversations."""
    blobs, conversations = set[str](), set[str]()
    sql = "SELECT journal, conversation FROM heptad.runs WHERE tenant = %s AND id = ANY(%s)"
    for start in range(0, len(runs), _AT_A_TIME):
        for data, conversation in await store.archive.query(sql, [tenant, runs[start : start + _AT_A_TIME]]):
            blobs.update(BLOB_NAME.findall(data.decode()))
            conversations.update(filter(None, [conversation]))
            try:
                journal = await codec.load_events(store.blobs, tenant, data.decode())
                blobs.update(
                    each.outcome.blob for each in journal if isinstance(each, e.Returned) and each.outcome.blob
                )
                for turn in filter(codec.too_large, _stored_forms(as_turn(fold(journal))) if conversation else ()):
                    blobs.update(BLOB_NAME.findall(await codec.spill(store.blobs, tenant, turn)))
            except BlobsAway:
                raise
            except StackError:  # an erasure that was cut short has taken its blobs
                pass
    return blobs, conversations


def _stored_forms(turn: Turn) -> set[str]:
    """A large turn is found by its hash, and earlier versions stored fewer of its fields."""
    return {codec.encode(turn), codec.encode(Turn(turn.messages, turn.guarded, turn.standing, turn.notes, turn.at))}


async def unused(store: Store, tenant: str, names: Collection[str], but_for_runs: Sequence[str] = ()) -> set[str]:
    """Redis is read first, so that a run on its way to the archive is seen."""
    left = set(names)
    if not left:
        return left
    for text in await store.scan({"op": "texts_with", "tenant": tenant, "marks": MARKS}):
        left.difference_update(BLOB_NAME.findall(text))
    values = [BLOB_NAME.pattern, tenant, list(but_for_runs), list(left), *map(str.encode, MARKS)]
    return left - {name for (name,) in await store.archive.query(_IN_ARCHIVE, values)}
