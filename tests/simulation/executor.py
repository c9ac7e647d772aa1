"""A tool executor, the messages that reach it, and tools that fail in every way that a real one can."""

import itertools

from heptad.core.values import Failure, Outcome
from heptad.runtime import effects
from simulation import invariants
from simulation.process import UNTIL_LAPSED_MS, Process, Signal
from simulation.workload import TIMEOUT_MS

_CANCEL_GRACE_MS = 1000
_BREAKER_OPEN = Failure("transient", "breaker_open", "It keeps failing.", unapplied=True)
_GAVE_UP = Outcome(error=Failure("transient", "timeout", "It took too long."))
_BAD_GATEWAY = Failure("transient", "http_502", "Bad gateway.", ended=True)

# Each failure, and whether its request reaches the other side.
_FAILURES = (
    (Failure("transient", "unreachable", "No connection.", unapplied=True, ended=True), False),
    (Failure("business", "declined", "No funds.", unapplied=True, ended=True), False),
    (Failure("fault", "exception", "KeyError.", ended=True), True),
    (Failure("transient", "timeout", "No reply."), True),
    (_BAD_GATEWAY, True),
    (_BAD_GATEWAY, False),
)


class Message:
    """One request for an effect. Its answer is an outcome, a refusal, or None if either was lost."""

    def __init__(self, world, call, token, on_answer):
        self.call, self.token = call, token
        self.interrupt = Signal()
        self._schedule, self._on_answer = world.schedule, on_answer
        self._deliver(world)
        if self._schedule.fault("duplicate message", call.tool):
            self._schedule.after(self._schedule.a_while(), self._deliver, world)

    def answer(self, answer):
        lost = self._schedule.fault("lost message", self.call.tool)
        self._schedule.after(self._schedule.latency(self.call.tool), self._on_answer, None if lost else answer)

    def withdraw(self):
        self._schedule.after(_CANCEL_GRACE_MS, self.interrupt.fire)

    def _deliver(self, world):
        executor = self._schedule.pick(world.executors)
        if self._schedule.fault("lost message", self.call.tool):  # the sender hears so, but it may yet arrive
            self.answer(None)
            executor.later(self._schedule.a_while(), executor.take, self)
        else:
            executor.later(self._schedule.latency(self.call.tool), executor.take, self)


class Executor(Process):
    def __init__(self, world, name):
        super().__init__(world, name)
        self._serials = itertools.count()

    def take(self, message):
        if self.schedule.chance(0.2) and self.schedule.fault("tool failure", self.name):
            message.answer(_BREAKER_OPEN)
        else:
            self.spawn(self._serve(message))

    def _serve(self, message):
        call, finished = message.call, Signal()
        with self.world.ledger.attempt(call, self):
            if not (yield effects.claim(call, message.token, self.name, next(self._serials), UNTIL_LAPSED_MS)):
                message.answer(None)
                return
            invariants.effect_is_authorised(self.world, call)
            self.spawn(self._run_tool(call, finished))
            self.later(TIMEOUT_MS, finished.fire)
            message.interrupt.waiter = finished.fire
            outcome = yield finished
        yield effects.record(call, outcome or _GAVE_UP, final=outcome is not None)
        message.answer(outcome or _GAVE_UP)

    def _run_tool(self, call, finished):
        """It cannot be stopped. A request that it sends lands within the tool's timeout, whatever becomes of it."""
        schedule, ledger = self.schedule, self.world.ledger
        with ledger.attempt(call, self):
            yield schedule.between(0, 4 * TIMEOUT_MS) if schedule.fault("slow tool", call.tool) else 1
            failure, sent = schedule.pick(_FAILURES) if schedule.fault("tool failure", call.tool) else (None, True)
            landing_ms = schedule.between(1, TIMEOUT_MS - 1 if failure or schedule.chance(0.1) else 20)
            if sent:
                ledger.send(call, landing_ms)
        yield 1 if failure else landing_ms
        outcome = Outcome(error=failure) if failure else Outcome("done")
        if finished.waiter:
            finished.fire(outcome)
        else:
            yield effects.record(call, outcome, final=True)
