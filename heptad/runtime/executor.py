"""The work of a tool executor: guard each call, claim it if it is an effect, run it in time, and record it."""

import asyncio
import inspect
import itertools
import logging
import sys
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from heptad.core.calls import Call
from heptad.core.config import ToolPolicy
from heptad.core.preview import preview
from heptad.core.values import Failure, Outcome
from heptad.errors import StackError
from heptad.mailbox import spawn
from heptad.runtime import effects
from heptad.runtime.deployment import Target
from heptad.runtime.exchange import Answer, OnAnswer, Request
from heptad.runtime.freshness import Cache
from heptad.runtime.guards import Guards, Turned
from heptad.runtime.masking import hide
from heptad.runtime.process import new_owner
from heptad.runtime.user_loop import Job, UserLoop
from heptad.store import codec
from heptad.store.blobs import BlobsAway, outlasting
from heptad.store.partition import Partition
from heptad.store.store import Store, run_key
from heptad.tools import AnyTool, Toolbox

log = logging.getLogger(__name__)

_CANCEL_GRACE_S = 1.0  # an effect that is about to finish is better finished than left uncertain
_BLOCKED = "It never began: an `async def` tool is blocking its event loop. Make that one a plain `def`."
_BLOCKING = (
    "Tool {} blocks its event loop, which stalls every other call on its executor. "
    "Make it a plain `def`, which gets a thread, or await what it waits for. It was at:\n"
)


class _Served:
    def __init__(self, tool: AnyTool, guards: Guards) -> None:
        self.tool, self.contract, self.serving, self.guards = tool, tool.contract, tool.serving, guards
        self.policies: dict[int, ToolPolicy] = {}  # by version of the configuration
        self.prepared = False


class Executor:
    def __init__(
        self, store: Store, target: Target, tools: Sequence[AnyTool], context_type: type | None, lease_s: float
    ) -> None:
        self._store, self._agent, self._lease_ms = store, target.agent, int(1000 * lease_s)
        self._toolbox, self._user_loop = Toolbox(tools, context_type), UserLoop()
        hide(self._toolbox.secrets, shortest=1)
        self._tools = {
            each.name: _Served(each, Guards(store.partition_of(target.app), f"{target.app}:{each.name}", each.name))
            for tool in tools
            for each in (tool, *tool.hooks)
        }
        self._cache = Cache(store.partition_of(target.app), target.app, target.deployment)
        self._slots = asyncio.Semaphore(tools[0].serving.max_concurrency)
        self._name, self._serials = new_owner(), itertools.count()
        self._claimed: set[asyncio.Task[None] | None] = set()
        self.load = 0
        self.last_used = time.monotonic()

    async def keep_lease(self) -> None:
        spawn(self._point_out_blocking())
        while True:
            await asyncio.sleep(self._lease_ms / 4000)
            for partition in self._store.partitions if self._claimed else ():
                partition.post({"op": "renew", "owner": self._name, "lease_ms": self._lease_ms})

    async def _point_out_blocking(self) -> None:
        """Once for each of the user's `async def` tools. What is printed here reaches the developer."""
        functions = {name: inspect.unwrap(served.tool.function) for name, served in self._tools.items()}
        suspects = {
            function.__code__: name
            for name, function in functions.items()
            if inspect.isfunction(function) and inspect.iscoroutinefunction(function)
        }
        while suspects:
            frames = await self._user_loop.blockage()
            for depth, frame in enumerate(frames):
                if name := suspects.pop(frame.f_code, None):
                    lines = traceback.StackSummary.extract((each, each.f_lineno) for each in frames[depth::-1])
                    print(_BLOCKING.format(name), *lines.format(), sep="", end="", file=sys.stderr)

    async def drain(self) -> None:
        while self.load:
            await asyncio.sleep(0.05)
        await self._user_loop.start(self._toolbox.close).done

    def start(self, request: Request, answer: OnAnswer) -> Callable[[], object]:
        self.load += 1
        task = spawn(self._serve(request, answer))
        task.add_done_callback(partial(self._ended, request.id, answer))
        return task.cancel

    def _ended(self, request: int, answer: OnAnswer, task: asyncio.Task[None]) -> None:
        self.load -= 1
        self.last_used = time.monotonic()
        self._claimed.discard(task)
        if task.cancelled():
            answer(Answer(request))
        elif error := task.exception():
            log.error("A call met an internal error", exc_info=error)
            answer(Answer(request, refusal=Failure("fault", "internal_error", str(error)[:500], unapplied=True)))

    async def _serve(self, request: Request, answer: OnAnswer) -> None:
        call = request.call
        assert call is not None
        served = self._tools[call.tool]
        policy = served.policies.get(call.config) or await self._policy(served, call.config)
        try:
            if request.token:
                outcome = await self._guarded(served, policy, call, partial(self._effect, served, request))
            elif (freshness := served.serving.freshness) == "live":
                outcome = await self._guarded(served, policy, call, partial(self._read, served, call))
            else:
                fetch = partial(self._guarded, served, policy, call, partial(self._read, served, call))
                ttl_s = policy.minutes_ttl_s if freshness == "minutes" else policy.hours_ttl_s
                outcome = await self._cache.read(call, ttl_s, freshness == "minutes", served.contract.timeout_s, fetch)
            answer(Answer(request.id, outcome))
        except Turned as turned:
            answer(Answer(request.id, refusal=turned.failure))

    async def _policy(self, served: _Served, version: int) -> ToolPolicy:
        in_code = ToolPolicy(rate_per_s=served.serving.rate_per_s, quota_per_day=served.serving.quota_per_day)
        config = await self._store.config(version)
        offered = served.tool.owner is served.tool  # rules for a pattern must not ration an undo
        served.policies[version] = config.policy_for(self._agent, served.tool.name, in_code) if offered else in_code
        return served.policies[version]

    async def _guarded(
        self, served: _Served, policy: ToolPolicy, call: Call, attempt: Callable[[], Awaitable[Outcome]]
    ) -> Outcome:
        timeout_s = served.contract.timeout_s
        if served.guards.idle(policy) and served.prepared and not self._slots.locked():
            probe = False
            await self._slots.acquire()
        else:
            probe = await self._wait_for_turn(served, policy, run_key(call.tenant, call.run), timeout_s)
        try:
            outcome = await attempt()
        finally:
            self._slots.release()
        await served.guards.tell(policy, outcome.error, probe)
        return outcome

    async def _wait_for_turn(self, served: _Served, policy: ToolPolicy, run: str, timeout_s: float) -> bool:
        try:
            async with asyncio.timeout(timeout_s + 1):
                probe = await served.guards.admit(policy, run, timeout_s)
                if not served.prepared:
                    if failure := await self._user_loop.start(partial(self._toolbox.prepare, served.tool.name)).done:
                        raise Turned(failure)
                    served.prepared = True
                await self._slots.acquire()
        except TimeoutError:
            message = f"{served.tool.name} could not begin within {timeout_s:g} s. Raise replicas or max_concurrency."
            raise Turned(Failure("transient", "busy", message, unapplied=True)) from None
        return probe

    async def _read(self, served: _Served, call: Call) -> Outcome:
        job = self._user_loop.start(partial(self._toolbox.call, call))
        try:
            if await job.within(served.contract.timeout_s):
                return await self._storable(call, job.done.result())
            return _gave_up(job, "timeout", f"It took over {served.contract.timeout_s:g} s.")
        except BlobsAway as error:
            return Outcome(error=Failure("transient", "blob_error", str(error), ended=True))
        finally:
            job.cancel()

    async def _effect(self, served: _Served, request: Request) -> Outcome:
        call, partition = request.call, self._store.partitions[request.partition]
        assert call is not None
        if served.serving.invalidates:  # before as well as after, in case there is no after
            await self._cache.invalidate(call.tenant, served.serving.invalidates)
        self._claimed.add(asyncio.current_task())
        claim = partition.call(
            effects.claim(call, request.token, self._name, next(self._serials), self._lease_ms), None
        )
        if await _through_cancel(claim):
            if claim.result():
                stopped = Outcome(error=Failure("refused", "stopped", "It was withdrawn before it began.", True))
                partition.post(effects.record(call, stopped, final=True))
            raise asyncio.CancelledError
        if not claim.result():
            raise asyncio.CancelledError  # answered as lost, so that the owner looks in the store
        job = self._user_loop.start(partial(self._toolbox.call, call))
        try:
            why = "timeout", f"It took over {served.contract.timeout_s:g} s."
            finished = await job.within(served.contract.timeout_s)
        except asyncio.CancelledError:
            why = "cancelled", "It was interrupted because the run stopped."
            finished = await job.within(_CANCEL_GRACE_S)
        if not finished:
            outcome = _gave_up(job, *why)
            await _through_cancel(partition.call(effects.record(call, outcome, final=False), None))
            if served.tool.signature.is_async:
                job.cancel()
            spawn(self._record_late(served, call, partition, job))
        else:
            recording = spawn(self._record(served, call, partition, job.done.result()))
            await _through_cancel(recording)
            outcome = recording.result()
        return outcome

    async def _record_late(self, served: _Served, call: Call, partition: Partition, job: Job[Outcome]) -> None:
        """A plain function cannot be stopped, and what it returns in the end settles the doubt."""
        self.load += 1
        try:
            await self._record(served, call, partition, await job.done)
        finally:
            self.load -= 1

    async def _record(self, served: _Served, call: Call, partition: Partition, outcome: Outcome) -> Outcome:
        if served.serving.invalidates:
            await self._cache.invalidate(call.tenant, served.serving.invalidates)
        outcome = await outlasting(partial(self._storable, call, outcome))
        await partition.call(effects.record(call, outcome, final=True), None)
        return outcome

    async def _storable(self, call: Call, outcome: Outcome) -> Outcome:
        if not (outcome.shown and codec.too_large(codec.encode(outcome.value)) and (cut := preview(outcome.value))):
            return outcome
        try:
            return msgspec.structs.replace(
                outcome, value=cut[0], blob=await self._store.blobs.put(call.tenant, outcome.value)
            )
        except BlobsAway:
            raise
        except StackError as error:
            return Outcome(error=Failure("fault", "blob_error", str(error), ended=True))


def _gave_up(job: Job[Outcome], code: str, message: str) -> Outcome:
    if job.forestall():
        return Outcome(error=Failure("transient", code, f"{message} {_BLOCKED}", unapplied=True))
    return Outcome(error=Failure("transient", code, message))


async def _through_cancel(work: asyncio.Future[Any]) -> bool:
    """Wait for what must not be left half done. Returns whether the waiter was cancelled meanwhile."""
    cancelled = False
    while not work.done():
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            cancelled = True
    return cancelled
