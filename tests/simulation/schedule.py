"""The virtual clock, and the one source of chance."""

import heapq
import itertools
from random import Random

START_MS = 1_700_000_000_000
MOST_STEPS = 50_000

# How often, on average, each fault strikes where it could. A schedule has only some kinds, lest one mask another.
FAULT_RATES = {
    "crash": 0.03,
    "suspension": 0.03,
    "lapsed lease": 0.02,
    "drain": 0.02,
    "internal error": 0.005,
    "delay": 0.04,
    "lost request": 0.04,
    "lost reply": 0.04,
    "straggler": 0.04,
    "lost message": 0.15,
    "duplicate message": 0.3,
    "model failure": 0.1,
    "tool failure": 0.4,
    "slow tool": 0.3,
}


class Violation(Exception):
    """A promise was broken."""


class Schedule:
    def __init__(self, seed, tracing):
        self.random = Random(seed)
        self.now = START_MS
        self.trace = [] if tracing else None
        self._agenda = []
        self._order = itertools.count()
        self._rates = {kind: 2 * rate * self.random.random() for kind, rate in FAULT_RATES.items() if self.chance(0.5)}
        self._faults_left = self.between(1, 12)  # after these, everything has healed

    def after(self, ms, action, *arguments):
        heapq.heappush(self._agenda, (self.now + ms, next(self._order), action, arguments))

    def run(self):
        for _ in range(MOST_STEPS):
            if not self._agenda:
                return
            self.now, _, action, arguments = heapq.heappop(self._agenda)
            action(*arguments)
        raise Violation(f"every run ends: still busy after {MOST_STEPS} steps")

    def fault(self, kind, victim):
        if kind not in self._rates or not self._faults_left or self.random.random() >= self._rates[kind]:
            return False
        self._faults_left -= 1
        self.note(victim, f"FAULT: {kind}")
        return True

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, least, most):
        return least + int(self.random.random() * (most - least + 1))

    def pick(self, choices):
        return choices[int(self.random.random() * len(choices))]

    def a_while(self):
        """From a blink to longer than any timeout."""
        return int(10 * 3000 ** self.random.random())

    def latency(self, victim):
        return self.a_while() if self.fault("delay", victim) else 1 + int(10 * self.random.random())

    def note(self, who, what):
        if self.trace is not None:
            self.trace.append(f"{(self.now - START_MS) / 1000:10.3f}  {who:<11} {what}")
