"""The archiver, which may die between copying runs and letting Redis forget them."""

from simulation.process import Process


class Archiver(Process):
    def __init__(self, world, name):
        super().__init__(world, name)
        self._due = False

    def wake(self):
        if not self._due:
            self._due = True
            self.spawn(self._copy())

    def _copy(self):
        yield self.schedule.between(0, 250)
        self._due = False
        ended = yield {"op": "take_ended", "most": 100, "most_bytes": 10**6}
        archive = self.world.archive
        for run, journal, *_ in ended:
            archive[run] = max(journal, archive.get(run, ""), key=len)
        if ended:
            yield self.schedule.latency(self.name)
            yield {"op": "archived", "runs": [(run, journal.count("\n")) for run, journal, *_ in ended]}
