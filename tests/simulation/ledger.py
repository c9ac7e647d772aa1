"""The outside world's own record of effects, which owes nothing to Heptad's."""

from contextlib import contextmanager

from simulation.schedule import Violation
from simulation.workload import CONTRACTS, UNDO


def entry(key, tool):
    """An undo has the key of what it undoes. A fallback has the key of what it replaces, and is the same effect."""
    return key, tool == UNDO


class Ledger:
    def __init__(self, schedule):
        self._schedule = schedule
        self.applied = {}  # the tool, by entry
        self._attempts = []
        self._in_transit = []

    def has(self, key, tool=None):
        return entry(key, tool) in self.applied

    def may_yet_have(self, key, tool):
        wanted = entry(key, tool)
        return wanted in self._in_transit or any(each == wanted and by.alive for each, by in self._attempts)

    @contextmanager
    def attempt(self, call, executor):
        attempt = entry(call.key, call.tool), executor
        self._attempts.append(attempt)
        yield
        self._attempts.remove(attempt)

    def send(self, call, landing_ms):
        self._in_transit.append(entry(call.key, call.tool))
        self._schedule.after(landing_ms, self._land, call)

    def _land(self, call):
        self._schedule.note("ledger", f"APPLIES {call.tool} under {call.key}")
        landed = entry(call.key, call.tool)
        self._in_transit.remove(landed)
        earlier = self.applied.get(landed)
        if earlier and not (earlier == call.tool and CONTRACTS[earlier].effect == "idempotent"):
            raise Violation(f"no write twice: {earlier} and then {call.tool} under {call.key}")
        if call.tool == UNDO and not self.has(call.key):
            raise Violation(f"only what was done is undone: {call.key}")
        self.applied[landed] = call.tool
