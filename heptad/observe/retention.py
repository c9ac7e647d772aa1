"""Letting go of what has been kept for long enough."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

from psycopg import sql

from heptad.core.monitoring import Monitoring
from heptad.observe.tallies import MINUTES_KEPT_S, tenants
from heptad.store.blob_users import unused
from heptad.store.blobs import blob_path
from heptad.store.recording import HOUR, MINUTE
from heptad.store.store import Store

_AT_A_TIME = 5000


async def expire(store: Store, rules: Monitoring, now: float | None = None) -> None:
    now = now or time.time()
    runs_from = now - 86400 * rules.keep_runs_days
    for tenant in await tenants(store):
        while await _delete_runs(store, tenant, runs_from) == _AT_A_TIME:
            pass
        for span_s, kept_s in ((MINUTE, MINUTES_KEPT_S), (HOUR, 86400 * rules.keep_audit_days)):
            delete = "DELETE FROM heptad.tallies WHERE (span_s, tenant) = (%s, %s) AND at < %s"
            await store.archive.query(delete, [span_s, tenant, int(now - kept_s)])
    last_week = datetime.fromtimestamp(now, UTC) - timedelta(rules.keep_audit_days + 7)
    expired = "SELECT relname FROM pg_class, pg_partition_tree('heptad.audited_runs') WHERE oid = relid AND isleaf"
    for (name,) in await store.archive.query(expired):
        if name <= f"audited_runs_{last_week:%Y%m%d}":
            async with store.archive.connection() as connection:
                await connection.execute(sql.SQL("DROP TABLE IF EXISTS {}").format(sql.Identifier("heptad", name)))
    if now >= (await store.get("retention", "blobs", float) or 0) + 86400:  # it reads every journal
        await store.put("retention", "blobs", now)
        for tenant in await tenants(store):
            await _delete_blobs(store, tenant, runs_from)


async def _delete_blobs(store: Store, tenant: str, before: float) -> None:
    """Only old ones, since a blob is written before the event that names it."""
    blobs = store.blobs
    for name in await unused(store, tenant, await asyncio.to_thread(blobs.written_before, tenant, before)):
        if await asyncio.to_thread(blobs.written_at, path := blob_path(tenant, name)) < before:  # nor stored since
            await asyncio.to_thread(blobs.delete_file, path)


async def _delete_runs(store: Store, tenant: str, before: float) -> int:
    delete = """
        WITH old AS (
            DELETE FROM heptad.runs WHERE tenant = %(tenant)s AND id IN (
                SELECT id FROM heptad.runs
                WHERE tenant = %(tenant)s AND greatest(created_at, ended_at) < to_timestamp(%(before)s)
                  AND created_at < to_timestamp(%(before)s)
                LIMIT %(most)s
            ) RETURNING id
        ), told AS (DELETE FROM heptad.feedback WHERE tenant = %(tenant)s AND run IN (SELECT id FROM old))
        SELECT count(*) FROM old
    """
    [(count,)] = await store.archive.query(delete, {"tenant": tenant, "before": before, "most": _AT_A_TIME})
    return int(count)
