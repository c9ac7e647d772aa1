"""The hot and warm tiers. PostgreSQL has every fact that has not expired; Redis, a copy of a scope's newest.

All of it is read from the primary, since a run must see what the one before it wrote.
"""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from heptad.core.memory_policy import PREFERENCE
from heptad.core.values import Json, digest
from heptad.mailbox import spawn
from heptad.memory import cold
from heptad.memory.batches import Batches
from heptad.memory.facts import Entry, Wanted, key
from heptad.store import codec
from heptad.store.store import Store

HOT_FACTS = 100
_MOST_TERMS = 24
_SCANNED_PER_TERM = 300  # a term that more facts have says little about any
_entries = msgspec.json.Decoder(list[Entry])
_NEWEST = """
    SELECT (
        SELECT coalesce(json_agg(fact), '[]')::text FROM (
            SELECT fact FROM heptad.memories WHERE scope = wanted AND (expires_at IS NULL OR expires_at > now())
            ORDER BY pinned DESC, created_at DESC LIMIT %s
        ) newest
    ) FROM unnest(%s::text[]) AS wanted
"""
_WRITE = """
    WITH replaced AS (DELETE FROM heptad.memories WHERE keys @> %s::int8[] AND scope = %s AND id <> %s)
    INSERT INTO heptad.memories VALUES (%s, %s, %s, %s, %s, %s::int8[], %s::jsonb)
    ON CONFLICT (scope, id) DO UPDATE
    SET (pinned, created_at, fact) = (excluded.pinned, excluded.created_at, excluded.fact)
"""


class Hot(NamedTuple):
    scope: str
    entries: list[Entry]  # preferences, then the newest
    whole: bool


class Tiers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._newest, self._probes = Batches(self._read_newest), Batches(self._probe, most=256)

    async def hot(self, scope: str) -> Hot:
        partition = self._store.partition_of(scope)
        text = await partition.call({"op": "hot", "scope": scope})
        if isinstance(text, int):
            since, text = text, await self._newest.ask(scope)
            partition.post({"op": "heat", "scope": scope, "since": since, "entries": text})
        entries, now = _entries.decode(text), time.time()
        live = [entry for entry in entries if entry.expires_at is None or entry.expires_at > now]
        return Hot(scope, live, len(entries) < HOT_FACTS)

    async def find(self, hot: Hot, wanted: Wanted, most: int) -> list[Entry]:
        """The warm tier is asked only if the hot copy is not the whole scope."""
        if hot.whole:
            return wanted.among(hot.entries)[:most]
        if not wanted.parts and wanted.terms is None:
            return wanted.among(await self.warm(hot.scope, wanted.since, most))
        parts = wanted.part_keys(hot.scope)
        words = [key(hot.scope, "term", term) for term in list(dict.fromkeys(wanted.terms or ()))[:_MOST_TERMS]]
        probe = {"scope": hot.scope, "since": wanted.since, "most": most}
        probes = [probe | {"keys": parts + words}]
        if len(words) > 1:
            probes += [probe | {"keys": [*parts, word], "scan": _SCANNED_PER_TERM} for word in words]
        found = await asyncio.gather(*map(self._probes.ask, probes))
        return wanted.among({*hot.entries, *(entry for text in found for entry in _entries.decode(text))})[:most]

    async def warm(self, scope: str, since: float = 0, most: int | None = None, expired: bool = False) -> list[Entry]:
        """Newest first. What has `expired` is here only until it is moved down."""
        sql = (
            "SELECT fact::text FROM heptad.memories WHERE scope = %s AND created_at >= to_timestamp(%s)"
            " AND (%s OR expires_at IS NULL OR expires_at > now()) ORDER BY created_at DESC LIMIT %s"
        )
        rows = await self._store.archive.query(sql, [scope, since, expired, most])
        return [msgspec.json.decode(text, type=Entry) for (text,) in rows]

    async def write(self, scope: str, entry: Entry, occasion: str, replace: bool = False) -> None:
        """A lasting fact is kept once. One that expires is an event, so it is kept once for each `occasion`."""
        row = warm_row(scope, entry, occasion)
        outdated = Wanted(entry.subject, entry.predicate).part_keys(scope) if replace else None
        await self._change(scope, self._store.archive.query(_WRITE, [outdated, scope, row[1], *row]))

    async def forget(self, scope: str, wanted: Wanted) -> int:
        """From every tier. With no parts wanted, the whole scope goes."""

        async def delete() -> int:
            sql = """
                WITH gone AS (
                    DELETE FROM heptad.memories WHERE scope = %(scope)s AND keys @> %(keys)s::int8[] RETURNING id
                ), uncited AS (
                    DELETE FROM heptad.citations
                    WHERE scope = %(scope)s AND (id IN (SELECT id FROM gone) OR cardinality(%(keys)s::int8[]) = 0)
                )
                SELECT count(*) FROM gone
            """
            [(count,)] = await self._store.archive.query(sql, {"scope": scope, "keys": wanted.part_keys(scope)})
            return int(count)

        return int(await self._change(scope, delete())) + await cold.forget(self._store, scope, wanted)

    async def _change(self, scope: str, change: Coroutine[Any, Any, Any]) -> Any:
        """The hot copy goes even if the caller gives up, or the database's reply is lost."""

        async def change_and_chill() -> Any:
            try:
                return await change
            finally:
                await self._store.partition_of(scope).call({"op": "chill", "scope": scope})

        return await asyncio.shield(spawn(change_and_chill()))

    async def _read_newest(self, scopes: list[str]) -> Sequence[str]:
        return [text for (text,) in await self._store.archive.query(_NEWEST, [HOT_FACTS, scopes])]

    async def _probe(self, probes: list[Json]) -> Sequence[str]:
        rows = await self._store.archive.query("SELECT heptad.probe_memories(%s::jsonb)", [codec.encode(probes)])
        return [text for (text,) in rows]


def warm_row(scope: str, entry: Entry, occasion: str) -> tuple[Any, ...]:
    name = entry.statement if entry.expires_at is None else digest((entry.statement, occasion))
    created, expires = (at and datetime.fromtimestamp(at, UTC) for at in (entry.created_at, entry.expires_at))
    return scope, name, entry.category == PREFERENCE, created, expires, entry.keys(scope), codec.encode(entry)
