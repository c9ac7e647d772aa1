"""A process that can crash or be suspended between any two steps, and its unreliable connection to the store.

Its tasks are generators. One yields a number to sleep, an operation to get the store's reply, or a `Signal`.
"""

from functools import partial

LAPSE_MS = 3000
UNTIL_LAPSED_MS = 10**10  # a lease lasts until the world lapses it, which saves simulating heartbeats


class Signal:
    """Wakes one task with the first value that it is given."""

    def __init__(self):
        self.waiter = None

    def fire(self, value=None):
        waiter, self.waiter = self.waiter, None
        if waiter:
            waiter(value)


class Process:
    fragile = True

    def __init__(self, world, name):
        self.world, self.schedule, self.name = world, world.schedule, name
        self.alive = True
        self._suspended_until = 0
        self._outbox = []
        self._sending = False

    def spawn(self, task):
        self.schedule.after(0, self.handle, self._resume, task, None)
        return task

    def later(self, ms, action, *arguments):
        self.schedule.after(ms, self.handle, action, *arguments)

    def handle(self, action, *arguments):
        if not self.alive:
            return
        if self._suspended_until > self.schedule.now:
            self.later(self._suspended_until - self.schedule.now, action, *arguments)
        else:
            action(*arguments)

    def post(self, op, on_reply=lambda reply: None):
        """As in production, one batch is under way at a time, and is resent until it is answered."""
        self._outbox.append((op, on_reply))
        if not self._sending:
            self._send_next()

    def _resume(self, task, value):
        try:
            awaited = task.send(value)
        except StopIteration:
            return
        if type(awaited) is dict:
            self.post(awaited, partial(self.handle, self._resume, task))
        elif type(awaited) is Signal:
            awaited.waiter = partial(self.handle, self._resume, task)
        else:
            self.later(max(0, awaited), self._resume, task, None)
        self._tempt_fate()

    def _tempt_fate(self):
        schedule = self.schedule
        if not (self.fragile and self.alive):
            return
        if schedule.fault("crash", self.name):
            self.alive = False
            self.world.replace(self)
            schedule.after(LAPSE_MS, self.world.lapse, self)
        elif schedule.fault("suspension", self.name):
            pause_ms = schedule.a_while()
            self._suspended_until = schedule.now + pause_ms
            if pause_ms > LAPSE_MS:
                schedule.after(LAPSE_MS, self.world.lapse, self)
        elif schedule.fault("lapsed lease", self.name):
            schedule.after(schedule.between(0, 30), self.world.lapse, self)

    def _send_next(self):
        batch, self._outbox = self._outbox, []
        self._sending = bool(batch)
        if batch:
            self._send(batch)

    def _send(self, batch):
        schedule = self.schedule
        if schedule.fault("straggler", self.name):  # given up on, and yet delivered once the network heals
            schedule.after(schedule.a_while(), self._execute, batch)
        elif not schedule.fault("lost request", self.name):
            schedule.after(schedule.latency(self.name), self._arrive, batch)
            return
        self.later(schedule.a_while(), self._send, batch)

    def _execute(self, batch):
        if not self.alive:
            self.schedule.after(LAPSE_MS, self.world.lapse, self)  # its last words may renew its lease
        return self.world.execute(self.name, [op for op, _ in batch])

    def _arrive(self, batch):
        replies = self._execute(batch)
        if self.schedule.fault("lost reply", self.name):
            self.later(self.schedule.a_while(), self._send, batch)
        else:
            self.later(self.schedule.latency(self.name), self._answer, batch, replies)

    def _answer(self, batch, replies):
        for (_, on_reply), reply in zip(batch, replies, strict=True):
            self.handle(on_reply, reply)
        self.handle(self._send_next)
        self._tempt_fate()
