"""One schedule's cast, and the supervisor's part: replacing what dies, and noticing leases and timers."""

import itertools

from heptad.core.stops import ENDED
from heptad.store import codec
from simulation import invariants, tracing
from simulation.archiver import Archiver
from simulation.executor import Executor
from simulation.instance import Instance
from simulation.ledger import Ledger
from simulation.people import Caller, Reviewers
from simulation.workload import DEPLOYMENT, POOL, Model, choose_agent

_ALONE = f"{POOL}.alone"


class World:
    def __init__(self, schedule, store, ownership):
        self.schedule, self.store, self.ownership = schedule, store, ownership
        self.agent, self.model, self.ledger = choose_agent(schedule), Model(schedule), Ledger(schedule)
        self.accepted = {}  # each run's conversation, in the order of admission
        self.archive = {}
        self.claims = set()
        self._numbers = itertools.count(1)
        self._dead = set()
        self._one_machine = schedule.chance(0.5)
        store.flush()
        store.peek("HSETNX", "registry:latest", POOL, DEPLOYMENT)
        self.instances = [Instance(self, self._name("instance"), POOL) for _ in range(schedule.pick((1, 1, 2)))]
        self.executors = [Executor(self, self._name("executor")) for _ in range(schedule.pick((1, 2)))]
        self.archiver = Archiver(self, "archiver")
        self.reviewers = Reviewers(self)
        in_conversation = schedule.chance(0.4)
        for run in "abc"[: schedule.pick((1, 2, 2, 3) if in_conversation else (1, 1, 1, 1, 2))]:
            Caller(self, run, in_conversation)

    def execute(self, sender, ops):
        replies, woken = self.store.execute(self.schedule.now, ops)
        for op, reply in zip(ops, replies, strict=True):
            if self.schedule.trace is not None:
                self.schedule.note(sender, tracing.exchange(op, reply))
            if reply:
                self._observe(op, reply)
        if woken:
            self.schedule.after(self.schedule.latency("wake-up"), self._wake_instances)
        return replies

    def journal(self, run):
        return codec.decode_events(self.store.peek("GET", f"journal:{run}") or self.archive.get(run, ""))

    def has_ended(self, name):
        return self._one_machine and name in self._dead

    def replace(self, process):
        if not process.alive:
            self._dead.add(process.name)
        if process is self.archiver:
            self.archiver = Archiver(self, "archiver")
            self.archiver.wake()
        elif process in self.executors:
            self.executors[self.executors.index(process)] = Executor(self, self._name("executor"))
        else:
            self.instances.append(Instance(self, self._name("instance"), process.pool))

    def lapse(self, process):
        self.execute("time", [{"op": "renew", "owner": process.name, "lease_ms": 0}, {"op": "survey"}])

    def _name(self, role):
        return f"{role}-{next(self._numbers)}"

    def _observe(self, op, reply):
        """Those who would poll are woken when there is something to find."""
        if op["op"] == "admit" and reply[0] == "admitted":
            self.accepted[op["run"]] = op.get("conversation")
        if op["op"] == "claim_effect":
            invariants.claim_is_the_owner_s(self, op)
        if op["op"] == "answer":
            self.reviewers.taken(op)
        if "wake_in_ms" in op:
            self.schedule.after(op["wake_in_ms"] + 1, self._ring, op["run"])
        if op.get("opened"):
            self.reviewers.spawn(self.reviewers.read_inbox())
        if op.get("release") and op["status"] in ENDED:
            self.archiver.wake()

    def _ring(self, run):
        if self.store.peek("ZSCORE", "timers", run):
            self.execute("time", [{"op": "survey"}])

    def _wake_instances(self):
        if self.store.peek("EXISTS", f"lanes:{_ALONE}") and all(each.pool != _ALONE for each in self.instances):
            self.instances.append(Instance(self, self._name("instance"), _ALONE))
        for instance in self.instances:
            instance.wake()
