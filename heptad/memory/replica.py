"""Reads that may go to a PostgreSQL replica, while it is known to be at most `replica_lag_ms` behind.

That is known only by seeing it replay a position that the primary had reached at a known time. Its own idea of its
lag would not do: a replica that is cut off thinks that it has everything.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg

from heptad.errors import Unavailable
from heptad.mailbox import spawn
from heptad.store.archive import Row
from heptad.store.store import Store

_MEASURE_EVERY_S = 0.1
_PATIENCE_S = 2.0


class Reader:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._positions: deque[tuple[float, int]] = deque()
        self._most_lag_s = 0.0  # until the first measurement
        self._current_at = -math.inf  # the replica has all that the primary had then
        self._measuring: asyncio.Task[None] | None = None

    async def query(self, sql: Any, parameters: Sequence[Any] = ()) -> list[Row]:
        if self._store.addresses.replica_url:
            if self._measuring is None or self._measuring.done():
                self._measuring = spawn(self._measure())
            if time.monotonic() - self._current_at <= self._most_lag_s:
                asking = spawn(self._ask_replica(sql, parameters))  # cancelling would wait for a server that hangs
                await asyncio.wait([asking], timeout=_PATIENCE_S)
                if asking.done() and (rows := asking.result()) is not None:
                    return rows
                self._current_at = -math.inf
        return await self._store.archive.query(sql, parameters)

    async def _ask_replica(self, sql: Any, parameters: Sequence[Any] = ()) -> list[Row] | None:
        with suppress(Unavailable, psycopg.Error):  # it may be down, or not yet have a new table
            return await self._store.replica.query(sql, parameters)
        return None

    async def _measure(self) -> None:
        with suppress(Unavailable):
            config = await self._store.config(await self._store.get("config", "current", int) or 0)
            now, self._most_lag_s = time.monotonic(), config.monitoring.replica_lag_ms / 1000
            while self._positions and self._positions[0][0] < now - self._most_lag_s:
                self._positions.popleft()
            [(position,)] = await self._store.archive.query("SELECT (pg_current_wal_flush_lsn() - '0/0')::int8")
            self._positions.append((now, position))
            for (replayed,) in await self._ask_replica("SELECT (pg_last_wal_replay_lsn() - '0/0')::int8") or ():
                reached = (at for at, position in self._positions if position <= (replayed or 0))
                self._current_at = max(reached, default=-math.inf)
        await asyncio.sleep(_MEASURE_EVERY_S)
