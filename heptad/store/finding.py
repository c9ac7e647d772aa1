"""Finding a tenant's runs, newest first, in Redis and the archive together.

Words are looked for by scanning an index a slice at a time. An inverted index would slow the archiver, and would need
a segmenter for Chinese.
"""

import re
from collections.abc import AsyncIterator
from typing import NamedTuple

from heptad.core.events import Admitted
from heptad.core.fold import fold
from heptad.core.redaction import ALWAYS, Redactor
from heptad.core.state import RunState
from heptad.core.stops import ENDED
from heptad.store import codec
from heptad.store.store import Store

NEVER_MS = 2**47
_GOAL_CHARACTERS = 200
_WORDS_BYTES = 1500  # PostgreSQL refuses an index entry of over 2,704
_LIVE_SLICE = 2000  # Redis serves nobody else meanwhile
_ARCHIVED_SLICE = 20_000
_ARCHIVED = """
    WITH slice AS (
        SELECT greatest(%(floor)s, (
            SELECT (extract(epoch FROM created_at) * 1000)::int8 FROM heptad.runs
            WHERE cardinality(%(words)s::text[]) > 0 AND tenant = %(tenant)s
              AND created_at < to_timestamp(%(before)s / 1000.0)
            ORDER BY created_at DESC OFFSET %(slice)s LIMIT 1
        )) AS floor
    ), page AS (
        SELECT id, created_at FROM heptad.runs
        WHERE tenant = %(tenant)s AND created_at < to_timestamp(%(before)s / 1000.0)
          AND created_at >= to_timestamp((SELECT floor FROM slice) / 1000.0)
          AND (%(status)s::text IS NULL OR status = %(status)s) AND (%(agent)s::text IS NULL OR agent = %(agent)s)
          AND (cardinality(%(words)s::text[]) = 0 OR words LIKE ALL(%(words)s::text[]))
        ORDER BY created_at DESC FETCH FIRST %(most)s ROWS WITH TIES
    )
    SELECT floor, (extract(epoch FROM created_at) * 1000)::int8,
           (SELECT journal FROM heptad.runs WHERE tenant = %(tenant)s AND id = page.id)
    FROM slice LEFT JOIN page ON true
"""


class Wanted(NamedTuple):
    tenant: str
    most: int
    status: str | None = None
    agent: str | None = None
    text: str = ""
    redactor: Redactor = ALWAYS  # what it hides cannot be searched for


class Slice(NamedTuple):
    runs: list[RunState]
    before: int  # where the next one begins, in milliseconds; 0 after the last


def words_of(request: Admitted, reason: str, redactor: Redactor = ALWAYS) -> str:
    """What a search looks in. The goal is redacted before it is cut, since half a card number would get through."""
    goal = redactor.text(request.input[: 2 * _GOAL_CHARACTERS])[:_GOAL_CHARACTERS]
    words = f"{request.id} {request.user or ''} {reason} {goal}".casefold().replace("\0", " ")
    return words.encode()[:_WORDS_BYTES].decode(errors="ignore")


async def slices(store: Store, wanted: Wanted, before: int = NEVER_MS) -> AsyncIterator[Slice]:
    """Until `most` runs are found. Those of one millisecond are never parted, so there may be a few more."""
    while before and wanted.most > 0:
        live, floor = await _live(store, wanted, before)  # first, so that a run on its way to the archive is seen
        archived, floor = await _archived(store, wanted, before, floor)
        found = {state.request.id: (at, state) for at, state in [*archived, *live] if at >= floor}
        ordered = sorted(found.values(), key=lambda each: (each[0], each[1].request.id), reverse=True)
        before = ordered[wanted.most - 1][0] if len(ordered) >= wanted.most else floor
        runs = [state for at, state in ordered if at >= before]
        wanted = wanted._replace(most=wanted.most - len(runs))
        yield Slice(runs, before)


async def _live(store: Store, wanted: Wanted, before: int) -> tuple[list[tuple[int, RunState]], int]:
    """The matches, and how far back they are complete."""
    op = {"op": "find_live", "before": before, "searched": _LIVE_SLICE, "most": 200 if wanted.text else wanted.most}
    replies = await store.everywhere(op | {"tenant": wanted.tenant, "status": wanted.status, "agent": wanted.agent})
    found = [(at, await _state(store, wanted.tenant, lines)) for runs, _ in replies for at, lines in runs]
    return _matching(wanted, found), max(floor for _, floor in replies)


async def _archived(store: Store, wanted: Wanted, before: int, floor: int) -> tuple[list[tuple[int, RunState]], int]:
    if wanted.status not in (None, *ENDED):
        return [], floor
    words = ["%" + re.sub(r"[\\%_]", r"\\\g<0>", word) + "%" for word in wanted.text.casefold().split()]
    values = wanted._asdict() | {"words": words, "before": before, "floor": floor, "slice": _ARCHIVED_SLICE}
    rows = await store.archive.query(_ARCHIVED, values, prepare=False)  # the best index depends on the values
    found = [(at, await _state(store, wanted.tenant, lines.decode())) for _, at, lines in rows if lines]
    return _matching(wanted, found), min(at for at, _ in found) if len(found) >= wanted.most else rows[0][0]


def _matching(wanted: Wanted, found: list[tuple[int, RunState]]) -> list[tuple[int, RunState]]:
    """The archive's index cannot settle it, since more may be hidden now than when a run was stored."""
    if not (words := wanted.text.casefold().split()):
        return found
    texts = (words_of(state.request, state.stop.reason if state.stop else "", wanted.redactor) for _, state in found)
    return [each for each, text in zip(found, texts, strict=True) if all(word in text for word in words)]


async def _state(store: Store, tenant: str, lines: str) -> RunState:
    return fold(await codec.load_events(store.blobs, tenant, lines))
