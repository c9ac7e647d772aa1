"""The cold tier: expired facts in Parquet beside the blobs, in a folder for each scope and a file for each month."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from heptad.memory.facts import Entry, Wanted
from heptad.store.store import Store

COLD_FORMAT = 1
_AT_A_TIME = 1000
_LOCK = "SELECT pg_advisory_xact_lock(hashtext('heptad.cold'))"  # files are read, changed and written back
_EXPIRED = """
    DELETE FROM heptad.memories WHERE (scope, id) IN (
        SELECT scope, id FROM heptad.memories WHERE expires_at <= to_timestamp(%s) ORDER BY expires_at LIMIT %s
    ) RETURNING scope, fact::text
"""


def folder_of(scope: str) -> str:
    tenant, _, entity = scope.partition(":")
    return f"memory/v{COLD_FORMAT}/{tenant}/{entity[:2]}/{entity}"


def files_of(store: Store, scope: str) -> list[str]:
    return [path for path in store.blobs.files_in(folder_of(scope)) if path.endswith(".parquet")]


def read(store: Store, scope: str) -> list[Entry]:
    return [entry for path in files_of(store, scope) for entry in _load(store, path)]


async def move_down(store: Store, now: float | None = None) -> None:
    """Rows are let go only once their files are written. Writing one twice changes nothing."""
    while True:
        async with store.archive.connection() as connection, connection.transaction():
            await connection.execute(_LOCK)
            rows = await (await connection.execute(_EXPIRED, [now or time.time(), _AT_A_TIME])).fetchall()
            await asyncio.to_thread(_add, store, rows)
        if len(rows) < _AT_A_TIME:
            return


async def forget(store: Store, scope: str, wanted: Wanted) -> int:
    if not await asyncio.to_thread(store.blobs.files_in, folder_of(scope)):
        return 0
    async with store.archive.connection() as connection, connection.transaction():
        await connection.execute(_LOCK)
        return await asyncio.to_thread(_remove, store, scope, wanted)


def _add(store: Store, rows: Iterable[tuple[str, str]]) -> None:
    files: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for scope, text in rows:
        entry = msgspec.json.decode(text, type=Entry)
        files[scope, time.strftime("%Y-%m", time.gmtime(entry.created_at))].append(entry)
    for (scope, month), entries in files.items():
        path = f"{folder_of(scope)}/{month}.parquet"
        _save(store, path, [*(_load(store, path) if store.blobs.has_file(path) else ()), *entries])


def _remove(store: Store, scope: str, wanted: Wanted) -> int:
    count = 0
    for path in files_of(store, scope):
        entries = _load(store, path)
        if gone := set(wanted.among(entries)):
            _save(store, path, [entry for entry in entries if entry not in gone])
            count += len(gone)
    if not wanted.parts:
        for path in store.blobs.files_in(folder_of(scope)):
            store.blobs.delete_file(path)
    return count


def _load(store: Store, path: str) -> list[Entry]:
    import pyarrow as pa
    from pyarrow import parquet

    table = parquet.ParquetFile(pa.BufferReader(store.blobs.read_file(path))).read(use_threads=False)
    return msgspec.convert(table.to_pylist(), list[Entry])


def _save(store: Store, path: str, entries: list[Entry]) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    if not entries:
        return store.blobs.delete_file(path)
    data = pa.BufferOutputStream()
    rows = msgspec.to_builtins(list(dict.fromkeys(entries)))
    parquet.write_table(pa.Table.from_pylist(rows), data, compression="zstd")
    return store.blobs.write_file(path, data.getvalue().to_pybytes())
