"""Runs schedules by seed. A seed, at one commit, always gives the same schedule."""

import traceback
from typing import NamedTuple

from heptad.runtime.ownership import Ownership
from heptad.store import partition
from simulation import invariants
from simulation.schedule import Schedule, Violation
from simulation.store import Store
from simulation.world import World


class Finding(NamedTuple):
    seed: int
    broken: str
    trace: list[str]

    def __str__(self):
        again = f"scripts/simulate.py --first {self.seed} --seeds 1"
        return "\n".join([*self.trace, f"Seed {self.seed} broke the promise that {self.broken}", f"Again: {again}"])


class Simulator:
    def __init__(self, script=None, ownership=Ownership):
        self.store, self._ownership = Store(script or partition.script()), ownership

    def findings(self, seeds):
        """Tracing is slow, so a schedule that fails is run a second time for its trace."""
        for seed in seeds:
            if self.play(Schedule(seed, tracing=False)):
                schedule = Schedule(seed, tracing=True)
                yield Finding(seed, self.play(schedule), schedule.trace)

    def play(self, schedule):
        """The promise that was broken, if any."""
        try:
            world = World(schedule, self.store, self._ownership)
            schedule.run()
            invariants.at_the_end(world)
        except Violation as violation:
            return str(violation)
        except Exception:
            return f"nothing raises: {traceback.format_exc()}"
        return None
