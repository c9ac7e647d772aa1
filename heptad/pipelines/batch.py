"""Running a file of goals. A batch keeps no state: its runs' ids say what has been done, so starting again resumes."""

import asyncio
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import msgspec

from heptad.core import events as e
from heptad.core.view import RunView, child_id
from heptad.errors import BadRequest, Conflict, NotFound, Overloaded, Unavailable
from heptad.pipelines.batch_goals import Line
from heptad.pipelines.batch_results import Result
from heptad.runtime.deployment import Target
from heptad.runtime.requests import RunRequest
from heptad.runtime.runs import Runs
from heptad.store.blobs import BlobsAway

T = TypeVar("T")
_AGAIN_AFTER_S = 1.0
_ALL = 2**31


@dataclass
class Tally:
    lines: int
    statuses: Counter[str] = field(default_factory=Counter)
    started: int = 0  # runs, as opposed to those that an earlier start had made
    found: int = 0
    cost: float = 0.0
    hindrance: str | None = None  # why it cannot go on just now


class Budget:
    """Lets a run start only if the cap would hold though it, and all under way, cost as much as the dearest so far."""

    def __init__(self, cap: float | None, costs: dict[str, float]) -> None:
        self._cap, self._costs, self.spent = cap, costs, sum(costs.values())
        self._dearest, self._under_way = max(costs.values(), default=0.0), 0
        self._changed = asyncio.Condition()

    def charge(self, run: str, cost: float) -> None:
        self.spent += cost - self._costs.get(run, 0.0)
        self._costs[run], self._dearest = cost, max(self._dearest, cost)

    @asynccontextmanager
    async def allowance(self, begun: bool) -> AsyncIterator[bool]:
        """A run that has begun cannot be held back, but it counts."""
        if self._cap is None:
            yield True
            return
        async with self._changed:
            await self._changed.wait_for(lambda: begun or not self._under_way or (self._dearest and self._fits()))
        if not (begun or self._fits()):
            yield False
            return
        self._under_way += 1
        try:
            yield True
        finally:
            self._under_way -= 1
            async with self._changed:
                self._changed.notify_all()

    def _fits(self) -> bool:
        assert self._cap is not None
        return self.spent < self._cap and self.spent + (self._under_way + 1) * self._dearest <= self._cap * (1 + 1e-9)


class Batch:
    def __init__(
        self, runs: Runs, tenant: str, target: Target, tally: Tally, retries: int, retry_effects: bool
    ) -> None:
        self._runs, self._tenant, self._target, self._tally = runs, tenant, target, tally
        self._retries, self._retry_effects = retries, retry_effects
        self._turns: weakref.WeakValueDictionary[object, asyncio.Lock] = weakref.WeakValueDictionary()

    async def run(
        self, prefix: str, lines: Iterable[Line], concurrency: int, cap: float | None, keep: Callable[[Result], None]
    ) -> None:
        """`keep` gets the results in the order of the lines."""
        costs = await self._earlier_costs(prefix)
        self._earlier, self._budget = frozenset(costs), Budget(cap, costs)
        ready: dict[int, Result] = {}
        kept = 0

        async def work(shared: Iterator[tuple[int, Line]]) -> None:
            nonlocal kept
            for index, line in shared:
                ready[index] = await self._result(line)
                self._tally.statuses[ready[index].status] += 1
                self._tally.cost = self._budget.spent
                while kept in ready:
                    keep(ready.pop(kept))
                    kept += 1
                await asyncio.sleep(0)  # bad lines await nothing, and would starve the loop

        shared = enumerate(lines)
        workers = [asyncio.create_task(work(shared)) for _ in range(concurrency)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()

    async def _earlier_costs(self, prefix: str) -> dict[str, float]:
        """Of every run that the batch has had. Redis is asked first, since runs move from there to the archive."""
        store, op = self._runs.store, {"op": "list_live", "tenant": self._tenant, "most": _ALL}
        live = [key.partition(":")[2] for keys in await store.everywhere(op) for key in keys]
        sql = "SELECT id, cost FROM heptad.runs WHERE tenant = %s AND id >= %s AND id < %s AND parent IS NULL"
        costs: dict[str, float] = dict(await store.archive.query(sql, [self._tenant, prefix, f"{prefix}\x7f"]))
        ours = (run for run in live if run.startswith(prefix) and "~" not in run and run not in costs)
        views = await asyncio.gather(*(self._runs.get(self._tenant, run) for run in ours))
        return costs | {view.id: view.usage.cost for view in views}

    async def _result(self, line: Line) -> Result:
        result = Result(line=line.number, id=line.id, status="invalid", message=line.fault, kept=line.kept)
        if request := line.request:
            conversation = request.user, request.conversation
            try:
                async with self._turns.setdefault(conversation, asyncio.Lock()) if conversation[1] else nullcontext():
                    await self._attempts(request, result)
            except (BadRequest, Conflict) as error:
                result.status, result.message = "invalid", str(error)
                if request.id in self._earlier and isinstance(error, Conflict):
                    result.message = "Its id has been run with other contents. Change the id, or the batch's --name."
        return result

    async def _attempts(self, first: RunRequest, result: Result) -> None:
        result.status, result.message = "skipped", "It would have passed --max-cost. Raise that, and start again."
        request = first
        while view := await self._attempt(request):
            result.attempts += 1
            result.run, result.status, result.output = view.id, view.status, view.output
            result.reason = view.stop.reason if view.stop else None
            result.message = None if view.status == "succeeded" else _why(view)
            result.tokens += view.usage.total_tokens
            result.cost += view.usage.cost
            request = msgspec.structs.replace(first, id=f"{first.id}+{result.attempts}")
            if request.id in self._earlier:
                continue
            if view.status != "failed" or result.attempts > self._retries:
                return
            if not self._retry_effects and (tool := await self._effect_of(view.id)):
                result.message = f"{result.message} It called {tool}, so only --retry-effects runs it again."
                return

    async def _attempt(self, request: RunRequest) -> RunView | None:
        begun = request.id in self._earlier
        async with self._budget.allowance(begun) as allowed:
            if not allowed:
                return None
            view = await self._patiently(lambda: self._runs.submit(self._tenant, self._target, request))
            stopped = view.stop and view.status != "succeeded"
            self._budget.charge(view.id, view.usage.cost + (await self._unreported(view.id) if stopped else 0))
        self._tally.found += begun
        self._tally.started += not begun
        return view

    async def _unreported(self, run: str) -> float:
        """The cost so far of children that were cancelled, which their parents' usage leaves out."""
        journal, cost = await self._patiently(lambda: self._runs.journal(self._tenant, run)), 0.0
        withdrawn = {event.call for event in journal if isinstance(event, e.Withdrawn)}
        for position, event in enumerate(journal):
            if isinstance(event, e.Spawned):
                with suppress(NotFound):  # the run stopped before the child began
                    child = await self._patiently(partial(self._runs.get, self._tenant, child_id(run, position)))
                    cost += await self._unreported(child.id) + (child.usage.cost if position in withdrawn else 0)
        return cost

    async def _effect_of(self, run: str) -> str | None:
        """A tool by which the run, or one below it, may have changed something."""
        for position, event in enumerate(await self._patiently(lambda: self._runs.journal(self._tenant, run))):
            if isinstance(event, e.Called) and event.effect != "read" and not event.tool.startswith("_cleanup"):
                return event.tool
            if isinstance(event, e.Spawned):
                with suppress(NotFound):  # the run stopped before the child began
                    if tool := await self._effect_of(child_id(run, position)):
                        return tool
        return None

    async def _patiently(self, ask: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                answer = await ask()
            except (Overloaded, Unavailable, BlobsAway) as error:
                self._tally.hindrance = str(error)
                await asyncio.sleep(_AGAIN_AFTER_S)
            else:
                self._tally.hindrance = None
                return answer


def _why(view: RunView) -> str:
    if view.stop:
        return view.stop.message
    if view.reviews:
        return f"{view.reviews[0].question} See `heptad reviews`, then start the batch again."
    return f"It is behind run {view.blocked_by}, which waits for a person."
