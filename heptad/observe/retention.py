"""Letting go of what has been kept for long enough."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

from psycopg import sql

from heptad.core.monitoring import Monitoring
from heptad.observe.tallies import MINUTES_KEPT_S, tenants
from heptad.store.blob_users import MARKS, traces_of, unused
from heptad.store.blobs import blob_path
from heptad.store.recording import HOUR, MINUTE
from heptad.store.store import Store

_AT_A_TIME = 5000
_DAY_S = 86400
# A long journal with no blob of its own may still have left a turn that needed one.
_OLD_RUNS = """
    SELECT id, length(journal) > 64000 OR position(%s IN journal) > 0 OR position(%s IN journal) > 0 FROM heptad.runs
    WHERE tenant = %s AND greatest(created_at, ended_at) < to_timestamp(%s) AND created_at < to_timestamp(%s) LIMIT %s
"""
_DELETE_RUNS = """
    WITH told AS (DELETE FROM heptad.feedback WHERE tenant = %(tenant)s AND run = ANY(%(runs)s))
    DELETE FROM heptad.runs WHERE tenant = %(tenant)s AND id = ANY(%(runs)s)
"""


async def expire(store: Store, rules: Monitoring, now: float | None = None) -> None:
    now = now or time.time()
    runs_from = now - _DAY_S * rules.keep_runs_days
    for tenant in await tenants(store):
        while await _delete_runs(store, tenant, runs_from) == _AT_A_TIME:
            pass
        for span_s, kept_s in ((MINUTE, MINUTES_KEPT_S), (HOUR, _DAY_S * rules.keep_audit_days)):
            delete = "DELETE FROM heptad.tallies WHERE (span_s, tenant) = (%s, %s) AND at < %s"
            await store.archive.query(delete, [span_s, tenant, int(now - kept_s)])
    last_week = datetime.fromtimestamp(now, UTC) - timedelta(rules.keep_audit_days + 7)
    expired = "SELECT relname FROM pg_class, pg_partition_tree('heptad.audited_runs') WHERE oid = relid AND isleaf"
    for (name,) in await store.archive.query(expired):
        if name <= f"audited_runs_{last_week:%Y%m%d}":
            async with store.archive.connection() as connection:
                await connection.execute(sql.SQL("DROP TABLE IF EXISTS {}").format(sql.Identifier("heptad", name)))
    if now >= (await store.get("retention", "blobs", float) or 0) + _DAY_S:  # it reads every journal
        await store.put("retention", "blobs", now)
        for tenant in await store.partitions[0].call({"op": "keys", "table": "expired_blobs"}):
            await _delete_blobs(store, tenant, now - _DAY_S)


async def _delete_blobs(store: Store, tenant: str, before: float) -> None:
    """Only those that deleted runs had, so that a wrong archive or a shared folder cannot cost the others.

    One that was stored lately waits, since a blob is written before the event that names it.
    """
    waiting = []
    for name in await unused(store, tenant, await _expired_blobs(store, tenant)):
        written_at = await asyncio.to_thread(store.blobs.written_at, path := blob_path(tenant, name))
        if written_at >= before:
            waiting.append(name)
        elif written_at:
            await asyncio.to_thread(store.blobs.delete_file, path)
    await store.put("expired_blobs", tenant, waiting)


async def _expired_blobs(store: Store, tenant: str) -> set[str]:
    return set(await store.get("expired_blobs", tenant, list[str]) or ())


async def _delete_runs(store: Store, tenant: str, before: float) -> int:
    old = await store.archive.query(_OLD_RUNS, [*map(str.encode, MARKS), tenant, before, before, _AT_A_TIME])
    blobs, _ = await traces_of(store, tenant, [run for run, may_have_blobs in old if may_have_blobs])
    if blobs:
        await store.put("expired_blobs", tenant, sorted(blobs | await _expired_blobs(store, tenant)))
    if old:
        await store.archive.query(_DELETE_RUNS, {"tenant": tenant, "runs": [run for run, _ in old]})
    return len(old)
