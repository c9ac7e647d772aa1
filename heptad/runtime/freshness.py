"""Trust or refresh: a read's result is reused for as long as its tool allows, by the same tenant and user only."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

import msgspec

from heptad.core.calls import Call
from heptad.core.values import Outcome, digest
from heptad.mailbox import spawn
from heptad.store import codec
from heptad.store.partition import Partition
from heptad.store.store import Store

Fetch = Callable[[], Awaitable[Outcome]]
_MOST_LOCAL_BYTES = 64_000_000
_POLL_S = 0.05


class _Key(NamedTuple):
    name: str
    tenant: str
    erasures: int  # a result that was asked for before the tenant's latest erasure is not kept


async def erase_cached(store: Store, tenant: str, user: str | None, conversation: str | None) -> None:
    """Executors learn of it with the tenant's next cached call, and then drop what they hold themselves."""
    await store.everywhere({"op": "invalidate", "names": [tenant]})
    await store.scan({"op": "erase_cached", "owner": _owner(tenant, user, conversation)})


def _owner(tenant: str, user: str | None, conversation: str | None) -> str:
    return f"{tenant}:{digest((user, None if user else conversation))}"


class Cache:
    def __init__(self, partition: Partition, app: str, deployment: str) -> None:
        self._partition, self._app, self._deployment = partition, app, deployment
        self._fetches: dict[_Key, asyncio.Task[Outcome]] = {}
        self._local: dict[_Key, tuple[float, str]] = {}
        self._local_bytes = 0
        self._erasures: dict[str, int] = {}

    async def invalidate(self, tenant: str, tools: Iterable[str]) -> None:
        await self._partition.call({"op": "invalidate", "names": [self._scope(tenant, tool) for tool in tools]}, None)

    async def read(self, call: Call, ttl_s: float, shared: bool, timeout_s: float, fetch: Fetch) -> Outcome:
        """Simultaneous misses share one fetch, which no one of them can cancel."""
        op = {"op": "generations", "name": self._scope(call.tenant, call.tool), "tenant": call.tenant}
        generation, erasures = await self._partition.call(op, None)
        if self._erasures.get(call.tenant) != erasures:
            self._erasures[call.tenant] = erasures
            for old in [each for each in self._local if each.tenant == call.tenant]:
                self._drop(old)
        asked = digest((self._deployment, call.tool, generation, call.context, call.arguments))
        key = _Key(f"{_owner(call.tenant, call.user, call.conversation)}:{asked}", call.tenant, erasures)
        if call.fresh:
            return await self._refill(key, ttl_s, shared, fetch)
        if key not in self._fetches:
            look = self._in_redis(key, ttl_s, timeout_s, fetch) if shared else self._in_memory(key, ttl_s, fetch)
            self._fetches[key] = spawn(look)
            self._fetches[key].add_done_callback(lambda _: self._fetches.pop(key))
        return await asyncio.shield(self._fetches[key])

    def _scope(self, tenant: str, tool: str) -> str:
        return f"{tenant}:{self._app}:{tool}"

    async def _in_redis(self, key: _Key, ttl_s: float, timeout_s: float, fetch: Fetch) -> Outcome:
        times = {"ttl_ms": int(1000 * ttl_s), "fetch_ms": max(1, int(1000 * timeout_s))}
        op = {"op": "cached", "key": key.name, "fetcher": uuid.uuid4().hex} | times
        while True:
            entry, age_ms_or_my_turn = await self._partition.call(op, None)
            if entry:
                return _aged(entry, age_ms_or_my_turn / 1000)
            if age_ms_or_my_turn:
                return await self._refill(key, ttl_s, True, fetch)
            await asyncio.sleep(_POLL_S)  # another replica is fetching it

    async def _in_memory(self, key: _Key, ttl_s: float, fetch: Fetch) -> Outcome:
        if key in self._local and (age_s := time.monotonic() - self._local[key][0]) <= ttl_s:
            return _aged(self._local[key][1], age_s)
        return await self._refill(key, ttl_s, False, fetch)

    async def _refill(self, key: _Key, ttl_s: float, shared: bool, fetch: Fetch) -> Outcome:
        entry = None
        try:
            outcome = await fetch()
            entry = None if outcome.error else codec.encode(outcome)
            return outcome
        finally:
            if shared:
                op = {"op": "fill_cache", "key": key.name, "tenant": key.tenant, "erasures": key.erasures}
                self._partition.post(op | {"entry": entry, "ttl_ms": max(1, int(1000 * ttl_s))})
            elif entry and key.erasures == self._erasures[key.tenant]:
                self._keep(key, entry)

    def _keep(self, key: _Key, entry: str) -> None:
        self._drop(key)
        self._local_bytes += len(entry)
        self._local[key] = (time.monotonic(), entry)
        while self._local_bytes > _MOST_LOCAL_BYTES:
            self._drop(next(iter(self._local)))

    def _drop(self, key: _Key) -> None:
        self._local_bytes -= len(self._local.pop(key, (0, ""))[1])


def _aged(entry: str, age_s: float) -> Outcome:
    return msgspec.structs.replace(msgspec.json.decode(entry, type=Outcome), age_s=float(int(age_s)))
