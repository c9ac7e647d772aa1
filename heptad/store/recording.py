"""Writing a batch of ended runs: their rows, their audit and their tallies, all or none, and each run once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import LiteralString, NamedTuple

import psycopg
from psycopg import sql

from heptad.store.archive import Archive, Row
from heptad.store.run_rows import COLUMNS, Counts

MINUTE, HOUR, ALL_TIME = 60, 3600, 0
Connection = psycopg.AsyncConnection[Row]
_AUDIT_TYPES = ["text", "text", "text", "text", "text", "timestamptz", "timestamptz", "text"]


class Entry(NamedTuple):
    row: Row
    audit: Row
    counts: Counts


class Recorder:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._weeks: set[date] = set()

    async def record(self, entries: Sequence[Entry]) -> None:
        async with self._archive.connection() as connection:
            for week in {week_of(entry.audit[6].date()) for entry in entries} - self._weeks:
                await connection.execute(_partition(week))
                self._weeks.add(week)
            try:
                async with connection.transaction():
                    await _copy_runs(connection, "heptad.runs", entries)
                    await _audit_and_tally(connection, entries, entries)
            except psycopg.errors.UniqueViolation:  # copied before a crash, or changed by a review after its end
                async with connection.transaction():
                    await _record_again(connection, entries)
            except psycopg.errors.CheckViolation:  # retention has dropped a week since
                self._weeks.clear()
                raise


def week_of(day: date) -> date:
    return day - timedelta(day.weekday())


def _partition(week: date) -> sql.Composed:
    start = datetime(week.year, week.month, week.day, tzinfo=UTC)
    return sql.SQL(
        "CREATE TABLE IF NOT EXISTS {} PARTITION OF heptad.audited_runs FOR VALUES FROM ({}) TO ({})"
    ).format(sql.Identifier("heptad", f"audited_runs_{week:%Y%m%d}"), start, start + timedelta(7))


async def _record_again(connection: Connection, entries: Sequence[Entry]) -> None:
    await connection.execute("CREATE TEMP TABLE incoming (LIKE heptad.runs) ON COMMIT DROP")
    await _copy_runs(connection, "incoming", entries)
    cursor = await connection.execute("SELECT tenant, id FROM incoming JOIN heptad.runs USING (tenant, id)")
    counted = set(await cursor.fetchall())
    await connection.execute(
        "INSERT INTO heptad.runs SELECT * FROM incoming ON CONFLICT (tenant, id) DO UPDATE SET"
        " (version, journal, checked, has_lesson) ="
        " (excluded.version, excluded.journal, excluded.checked, excluded.has_lesson)"
        " WHERE runs.version < excluded.version"
    )
    await connection.execute(
        "DELETE FROM heptad.audited_runs old USING incoming new"
        " WHERE (old.tenant, old.run, old.ended_at) = (new.tenant, new.id, new.ended_at)"
    )
    await _audit_and_tally(connection, entries, [entry for entry in entries if entry.audit[:2] not in counted])


async def _copy_runs(connection: Connection, table: LiteralString, entries: Sequence[Entry]) -> None:
    await _copy(connection, f"{table} ({', '.join(COLUMNS)})", list(COLUMNS.values()), (each.row for each in entries))


async def _audit_and_tally(connection: Connection, entries: Sequence[Entry], new: Sequence[Entry]) -> None:
    await _copy(connection, "heptad.audited_runs", _AUDIT_TYPES, (entry.audit for entry in entries))
    sums: dict[tuple[str, int, str, str], Counts] = defaultdict(lambda: defaultdict(float))
    for _, (tenant, _, _, agent, version, _, ended_at, _), counts in new:
        totals = sums[tenant, int(ended_at.timestamp()) // MINUTE * MINUTE, agent, version]
        for key, value in counts.items():
            totals[key] += value
    await add_to_tallies(connection, sums)


async def add_to_tallies(connection: Connection, sums: Mapping[tuple[str, int, str, str], Counts]) -> None:
    """By tenant, time in seconds, agent and version."""
    if rows := [(*whose, *key, value) for whose, totals in sums.items() for key, value in totals.items()]:
        await connection.execute(
            """
            INSERT INTO heptad.tallies
            SELECT span_s, tenant, coalesce(at / nullif(span_s, 0) * span_s, 0), agent, version, name, label, sum(value)
            FROM unnest(%s::text[], %s::int8[], %s::text[], %s::text[], %s::text[], %s::text[], %s::float8[])
                 AS new (tenant, at, agent, version, name, label, value),
                 unnest(%s::int[]) AS span_s
            GROUP BY 1, 2, 3, 4, 5, 6, 7 ORDER BY 1, 2, 3, 4, 5, 6, 7
            ON CONFLICT ON CONSTRAINT tallies_pkey DO UPDATE SET value = tallies.value + excluded.value
            """,
            [*map(list, zip(*rows, strict=True)), [ALL_TIME, MINUTE, HOUR]],
        )


async def _copy(connection: Connection, table: LiteralString, types: list[str], rows: Iterable[Row]) -> None:
    async with connection.cursor().copy(f"COPY {table} FROM STDIN BINARY") as copy:
        copy.set_types(types)
        for row in rows:
            await copy.write_row(row)
