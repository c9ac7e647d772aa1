"""The hot and warm tiers. PostgreSQL has every fact that has not expired; Redis, a copy of those of scopes in use.

All of it is read from the primary, since a run must see what the one before it wrote.
"""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from heptad.core.memory_policy import PREFERENCE
from heptad.core.values import Json, digest
from heptad.mailbox import Batches, spawn
from heptad.memory import cold
from heptad.memory.facts import Entry, Wanted, is_shared, key
from heptad.store import codec
from heptad.store.store import Store

HOT_FACTS = 100
_MOST_TERMS = 24
_MOST_KEPT_PROBES = 20_000
_SCANNED_PER_TERM = 64  # a term that more facts have says little about any
_entries = msgspec.json.Decoder(list[Entry])
_hot_copies = msgspec.json.Decoder(tuple[int, list[Entry], bool])
_HOT_COPIES = """
    SELECT (
        SELECT json_build_array(
            coalesce(json_agg(fact) FILTER (WHERE pinned OR whole), '[]'), count(*) < %(most)s
        )::text
        FROM (
            SELECT fact, pinned, count(*) OVER () < %(most)s AS whole FROM (
                SELECT fact, pinned FROM heptad.memories
                WHERE scope = wanted AND (expires_at IS NULL OR expires_at > now())
                ORDER BY pinned DESC, created_at DESC LIMIT %(most)s
            ) newest
        ) counted
    ) FROM unnest(%(scopes)s::text[]) AS wanted
"""
_WRITE = """
    WITH replaced AS (DELETE FROM heptad.memories WHERE keys @> %s::int8[] AND scope = %s AND id <> %s)
    INSERT INTO heptad.memories VALUES (%s, %s, %s, %s, %s, %s::int8[], %s::jsonb)
    ON CONFLICT (scope, id) DO UPDATE
    SET (pinned, created_at, expires_at, fact) =
        (excluded.pinned, excluded.created_at, excluded.expires_at, excluded.fact)
"""


class Hot(NamedTuple):
    scope: str
    entries: list[Entry]  # of a scope too large to be held whole, only the preferences
    whole: bool
    stamp: int  # when Redis's copy was made, so the scope is unchanged while it is the same; 0 if it had none


class Tiers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._copies, self._probes = Batches(self._read_copies), Batches(self._probe, most=256)
        self._writes = Batches(self._write, window=1)
        self._kept: dict[tuple[int, int, int], list[Entry]] = {}  # what single terms found among shared facts

    async def hot(self, *scopes: str) -> list[Hot]:
        asked = [self._store.partition_of(scope).call({"op": "hot", "scope": scope}) for scope in scopes]
        hots = []
        for scope, reply in zip(scopes, asked, strict=True):
            if isinstance(text := await reply, int):
                since, copy = text, (await self._copies.ask(scope)).removeprefix("[")
                heat = {"op": "heat", "scope": scope, "since": since, "entries": f"[{since},{copy}"}
                self._store.partition_of(scope).post(heat)
                text = f"[0,{copy}"
            (stamp, entries, whole), now = _hot_copies.decode(text), time.time()
            live = [each for each in entries if not each.expires_at or each.expires_at > now]
            hots.append(Hot(scope, live, whole, stamp))
        return hots

    async def candidates(self, hot: Hot, wanted: Wanted, most: int) -> list[Entry]:
        """For `wanted.among` to choose from. The warm tier is asked only if the hot copy is not the whole scope."""
        if hot.whole:
            return hot.entries
        if not wanted.parts and wanted.terms is None:
            return await self.warm(hot.scope, wanted.since, most)
        parts = wanted.part_keys(hot.scope)
        words = [key(hot.scope, "term", term) for term in list(dict.fromkeys(wanted.terms or ()))[:_MOST_TERMS]]
        probe = {"scope": hot.scope, "since": wanted.since, "most": most}
        of_all = self._probes.ask(probe | {"keys": parts + words})
        if len(words) < 2:
            return _entries.decode(await of_all)
        share = -(-most // len(words)) + 1
        stamp = hot.stamp if is_shared(hot.scope) and not (parts or wanted.since) else 0  # they never expire
        found = {word: self._kept.get((stamp, share, word)) for word in words}
        missing = [word for word, entries in found.items() if entries is None]
        probes = (probe | {"keys": [*parts, word], "most": share, "scan": _SCANNED_PER_TERM} for word in missing)
        with_all, *with_one = map(_entries.decode, await asyncio.gather(of_all, *map(self._probes.ask, probes)))
        found.update(zip(missing, with_one, strict=True))
        if len(self._kept) > _MOST_KEPT_PROBES:
            self._kept.clear()
        if stamp:
            self._kept.update(zip(((stamp, share, word) for word in missing), with_one, strict=True))
        return list(dict.fromkeys(entry for entries in (with_all, *found.values()) for entry in entries or ()))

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
        await self._change(scope, self._writes.ask((outdated, scope, row[1], *row)))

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

    async def _change(self, scope: str, change: Awaitable[Any]) -> Any:
        """The hot copy goes even if the caller gives up, or the database's reply is lost."""

        async def change_and_chill() -> Any:
            try:
                return await change
            finally:
                await self._store.partition_of(scope).call({"op": "chill", "scope": scope})

        return await asyncio.shield(spawn(change_and_chill()))

    async def _write(self, rows: list[tuple[Any, ...]]) -> Sequence[None]:
        """One commit serves them all. Taking scopes in order keeps two processes from deadlocking."""
        async with self._store.archive.connection() as connection, connection.transaction():
            await connection.cursor().executemany(_WRITE, sorted(rows, key=lambda row: row[1]))
        return [None] * len(rows)

    async def _read_copies(self, scopes: list[str]) -> Sequence[str]:
        return [text for (text,) in await self._store.archive.query(_HOT_COPIES, {"most": HOT_FACTS, "scopes": scopes})]

    async def _probe(self, probes: list[Json]) -> Sequence[str]:
        rows = await self._store.archive.query("SELECT heptad.probe_memories(%s::jsonb)", [codec.encode(probes)])
        return [text for (text,) in rows]


def warm_row(scope: str, entry: Entry, occasion: str) -> tuple[Any, ...]:
    name = entry.statement if entry.expires_at is None else digest((entry.statement, occasion))
    created, expires = (at and datetime.fromtimestamp(at, UTC) for at in (entry.created_at, entry.expires_at))
    return scope, name, entry.category == PREFERENCE, created, expires, entry.keys(scope), codec.encode(entry)
