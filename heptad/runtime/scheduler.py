"""Time slices: tenants take turns, and within a tenant the higher priority goes first."""

import asyncio
import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Generic, Protocol, TypeVar

SLICE_S = 0.1  # each one that a run has used up puts it behind those that have used fewer
_BREATH_S = 0.02  # how long the scheduler goes on before it lets the loop see to sockets and leases
_MOST_LAG_S = 0.04  # how late the loop's timers may fire, on average


class Capacity:
    """How many runs to take. With no CPU to spare more would only slow each other down, so they stay in the queue."""

    def __init__(self, least: int, most: int) -> None:
        self._least, self._most, self._lag_s = least, most, 0.0
        self.runs = most

    def fit(self, load: int, late_s: float) -> None:
        self._lag_s += (late_s - self._lag_s) / 4
        if self._lag_s > _MOST_LAG_S:
            self.runs = max(self._least, min(self.runs, load) * 9 // 10)
        else:
            self.runs = min(self._most, math.ceil(self.runs * 9 / 8))


class Schedulable(Protocol):
    tenant: str
    priority: int
    cpu_s: float
    scheduled: bool


T = TypeVar("T", bound=Schedulable)


class Scheduler(Generic[T]):
    def __init__(self, step: Callable[[T], None]) -> None:
        self._step = step
        self._ready: dict[str, list[tuple[int, int, int, T]]] = {}
        self._tenants: deque[str] = deque()
        self._arrivals = itertools.count()
        self._running = False

    def wake(self, run: T) -> None:
        if run.scheduled:
            return
        run.scheduled = True
        if run.tenant not in self._ready:
            self._ready[run.tenant] = []
            self._tenants.append(run.tenant)
        heapq.heappush(self._ready[run.tenant], (int(run.cpu_s / SLICE_S), -run.priority, next(self._arrivals), run))
        if not self._running:
            self._running = True
            asyncio.get_running_loop().call_soon(self._run)

    def _run(self) -> None:
        began = now = perf_counter()
        try:
            while self._tenants and now - began < _BREATH_S:
                tenant = self._tenants.popleft()
                run = heapq.heappop(self._ready[tenant])[-1]
                if self._ready[tenant]:
                    self._tenants.append(tenant)
                else:
                    del self._ready[tenant]
                run.scheduled = False
                self._step(run)
                before, now = now, perf_counter()
                run.cpu_s += now - before
        finally:
            self._running = bool(self._tenants)
            if self._running:
                asyncio.get_running_loop().call_soon(self._run)
