"""Trust or refresh: a read's result is reused for as long as its tool allows, by the same tenant and user only."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable

import msgspec

from heptad.core.calls import Call
from heptad.core.values import Outcome, digest
from heptad.mailbox import spawn
from heptad.store import codec
from heptad.store.partition import Partition

Fetch = Callable[[], Awaitable[Outcome]]
_MOST_LOCAL_BYTES = 64_000_000
_POLL_S = 0.05


class Cache:
    def __init__(self, partition: Partition, app: str, deployment: str) -> None:
        self._partition, self._app, self._deployment = partition, app, deployment
        self._fetches: dict[str, asyncio.Task[Outcome]] = {}
        self._local: dict[str, tuple[float, str]] = {}
        self._local_bytes = 0

    async def invalidate(self, tenant: str, tools: Iterable[str]) -> None:
        await self._partition.call({"op": "invalidate", "names": [self._scope(tenant, tool) for tool in tools]}, None)

    async def read(self, call: Call, ttl_s: float, shared: bool, timeout_s: float, fetch: Fetch) -> Outcome:
        """Simultaneous misses share one fetch, which no one of them can cancel."""
        generation = await self._partition.call({"op": "generation", "name": self._scope(call.tenant, call.tool)}, None)
        whose = (call.user, None if call.user else call.conversation, call.context)
        key = f"{call.tenant}:{digest((self._deployment, call.tool, generation, whose, call.arguments))}"
        if call.fresh:
            return await self._refill(key, ttl_s, shared, fetch)
        if key not in self._fetches:
            look = self._in_redis(key, ttl_s, timeout_s, fetch) if shared else self._in_memory(key, ttl_s, fetch)
            self._fetches[key] = spawn(look)
            self._fetches[key].add_done_callback(lambda _: self._fetches.pop(key))
        return await asyncio.shield(self._fetches[key])

    def _scope(self, tenant: str, tool: str) -> str:
        return f"{tenant}:{self._app}:{tool}"

    async def _in_redis(self, key: str, ttl_s: float, timeout_s: float, fetch: Fetch) -> Outcome:
        times = {"ttl_ms": int(1000 * ttl_s), "fetch_ms": max(1, int(1000 * timeout_s))}
        op = {"op": "cached", "key": key, "fetcher": uuid.uuid4().hex} | times
        while True:
            entry, age_ms_or_my_turn = await self._partition.call(op, None)
            if entry:
                return _aged(entry, age_ms_or_my_turn / 1000)
            if age_ms_or_my_turn:
                return await self._refill(key, ttl_s, True, fetch)
            await asyncio.sleep(_POLL_S)  # another replica is fetching it

    async def _in_memory(self, key: str, ttl_s: float, fetch: Fetch) -> Outcome:
        if key in self._local and (age_s := time.monotonic() - self._local[key][0]) <= ttl_s:
            return _aged(self._local[key][1], age_s)
        return await self._refill(key, ttl_s, False, fetch)

    async def _refill(self, key: str, ttl_s: float, shared: bool, fetch: Fetch) -> Outcome:
        entry = None
        try:
            outcome = await fetch()
            entry = None if outcome.error else codec.encode(outcome)
            return outcome
        finally:
            if shared:
                self._partition.post(
                    {"op": "fill_cache", "key": key, "entry": entry, "ttl_ms": max(1, int(1000 * ttl_s))}
                )
            elif entry:
                self._keep(key, entry)

    def _keep(self, key: str, entry: str) -> None:
        self._local_bytes += len(entry) - len(self._local.pop(key, (0, ""))[1])
        self._local[key] = (time.monotonic(), entry)
        while self._local_bytes > _MOST_LOCAL_BYTES:
            self._local_bytes -= len(self._local.pop(next(iter(self._local)))[1])


def _aged(entry: str, age_s: float) -> Outcome:
    return msgspec.structs.replace(msgspec.json.decode(entry, type=Outcome), age_s=float(int(age_s)))
