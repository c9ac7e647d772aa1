"""Removing all that Heptad holds of one user, or of one conversation that had no user.

Live runs are cancelled and left to reach the archive first, or the archiver could bring one back. The archive's rows
go last, since they say where the rest is, so an erasure that was cut short is finished by asking again.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence

import msgspec

from heptad.core import events as e
from heptad.core.stops import stop
from heptad.core.view import root_of
from heptad.errors import Unavailable
from heptad.memory.facts import Wanted, own_scope
from heptad.memory.sharing import notices_of
from heptad.memory.tiers import Tiers
from heptad.runtime.freshness import erase_cached
from heptad.store import codec
from heptad.store.blob_users import traces_of, unused
from heptad.store.blobs import blob_path
from heptad.store.store import Store, conversation_key, run_key

_PATIENCE_S = 120
_AT_A_TIME = 200
_OF_CONVERSATION = """
    WITH roots AS (
        SELECT id FROM heptad.runs WHERE tenant = %(tenant)s AND end_user IS NULL AND (
            conversation = %(key)s  -- or else a fork, which has the name in its first event but is not one of the turns
            OR conversation IS NULL AND position(%(named)s IN journal) BETWEEN 1 AND position('\\x0a'::bytea IN journal)
               AND position('"origin":{'::bytea IN journal) > 0
        )
    )
    SELECT id FROM heptad.runs WHERE tenant = %(tenant)s AND split_part(id, '~', 1) IN (SELECT id FROM roots)
"""
_DELETE = """
    WITH audit AS (DELETE FROM heptad.audited_runs WHERE tenant = %(tenant)s AND run = ANY(%(runs)s)),
    told AS (DELETE FROM heptad.feedback WHERE tenant = %(tenant)s AND run = ANY(%(runs)s)),
    gone AS (DELETE FROM heptad.runs WHERE tenant = %(tenant)s AND id = ANY(%(runs)s) RETURNING 1)
    SELECT count(*) FROM gone
"""


class Erased(msgspec.Struct, frozen=True):
    runs: int
    facts: int
    blobs: int


async def erase(store: Store, tenant: str, user: str | None, conversation: str | None) -> Erased:
    scope = own_scope(tenant, user, conversation)
    assert scope is not None
    live = []
    async for lines in _live_journals(store, tenant):
        request = await codec.load(store.blobs, tenant, lines.partition("\n")[0], e.Admitted)
        if request.user == user and (user or request.conversation == conversation):
            live.append(request.id)
    await _end(store, tenant, live)
    await _end(store, tenant, notices := await notices_of(store, scope))
    runs = [*notices, *await _archived_runs(store, tenant, user, conversation)]
    blobs, conversations = await traces_of(store, tenant, runs)
    await asyncio.gather(*(store.everywhere({"op": "erase_run", "run": run_key(tenant, run)}) for run in runs))
    await _erase_conversations(store, conversations)
    await erase_cached(store, tenant, user, conversation)
    stored = [name for name in blobs if await asyncio.to_thread(store.blobs.has_file, blob_path(tenant, name))]
    blobs = await unused(store, tenant, stored, but_for_runs=runs)
    for name in blobs:
        await asyncio.to_thread(store.blobs.delete_file, blob_path(tenant, name))
    [(count,)] = await store.archive.query(_DELETE, {"tenant": tenant, "runs": runs})
    await _erase_conversations(store, conversations)  # a reader may have warmed them from the archive meanwhile
    return Erased(count, await Tiers(store).forget(scope, Wanted()), len(blobs))


async def _live_journals(store: Store, tenant: str) -> AsyncIterator[str]:
    for partition in store.partitions:
        keys = await partition.call({"op": "live_runs", "tenant": tenant})
        for start in range(0, len(keys), _AT_A_TIME):
            reads = [
                partition.call({"op": "read", "run": key, "offset": 0}) for key in keys[start : start + _AT_A_TIME]
            ]
            for lines, *_ in filter(None, await asyncio.gather(*reads)):
                yield lines


async def _end(store: Store, tenant: str, runs: Sequence[str]) -> None:
    """Nothing is undone or cleaned up. Children are waited for too."""
    letter, roots = codec.encode(e.Stopping(0, stop("cancelled", "Its user is being erased."), True)), set(runs)
    deadline = time.monotonic() + _PATIENCE_S
    for run in runs:
        await store.find({"op": "post", "run": run_key(tenant, run), "event": letter, "urgent": True})
    while roots:
        replies = await store.everywhere({"op": "live_runs", "tenant": tenant})
        roots &= {root_of(key.partition(":")[2]) for keys in replies for key in keys}
        if roots and time.monotonic() > deadline:
            raise Unavailable(f"Run {min(roots)} was cancelled, but is not archived yet. Ask for the erasure again.")
        await asyncio.sleep(0.2 if roots else 0)


async def _archived_runs(store: Store, tenant: str, user: str | None, conversation: str | None) -> list[str]:
    if user or not conversation:
        rows = await store.archive.query(
            "SELECT id FROM heptad.runs WHERE (tenant, end_user) = (%s, %s)", [tenant, user]
        )
    else:
        key, named = (
            conversation_key(tenant, None, conversation),
            b'"conversation":' + msgspec.json.encode(conversation),
        )
        rows = await store.archive.query(_OF_CONVERSATION, {"tenant": tenant, "key": key, "named": named})
    return [run for (run,) in rows]


async def _erase_conversations(store: Store, keys: set[str]) -> None:
    await asyncio.gather(
        *(store.partition_of(key).call({"op": "erase_conversation", "conversation": key}) for key in keys)
    )
