"""Which actors should exist, given what is wanted and how busy they are. There is no I/O here."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from heptad.runtime.deployment import Deployment

EAGER_EXECUTORS = 4  # an agent with more starts each on first use, and retires it when idle
SERVICES = ("memory", "router", "terminator")  # shared by all agents, and likewise
MOST_ALONE = 4  # instances for runs that are suspected of killing their owners


class Slot(NamedTuple):
    """An actor's job. As text it is the actor's name in the Ray dashboard."""

    role: Literal["archiver", "gateway", "instance", "isolated", "alone", "executor", "memory", "router", "terminator"]
    label: str = ""
    owner: str = ""  # its deployment or gateway
    number: int = 0

    def __str__(self) -> str:
        job = f"{self.role}:{self.label}@{self.owner}" if self.owner else self.role
        return job if self.role == "archiver" else f"{job}#{self.number}"

    @classmethod
    def named(cls, name: str) -> "Slot":
        job, _, number = name.partition("#")
        role, _, rest = job.partition(":")
        label, _, owner = rest.rpartition("@")
        return cls(role, label, owner, int(number or 0))  # type: ignore[arg-type]


class Demand(NamedTuple):
    queued_alone: int
    loads: Mapping[Slot, int]  # of the deployment's instances that can still take or have runs
    executors_in_use: frozenset[str]


def instances_needed(deployment: Deployment, runs: int, cpus: int) -> int:
    scaling = deployment.scaling
    most = scaling.max_instances or max(scaling.min_instances, cpus)
    per_instance = 1 if scaling.isolation == "run" else scaling.runs_per_instance
    return max(scaling.min_instances, min(most, math.ceil(runs / per_instance)))


def executor_slots(deployment: Deployment, name: str) -> list[Slot]:
    target = deployment.target
    return [
        Slot("executor", f"{target.agent}/{name}", target.deployment, n)
        for n in range(deployment.executors[name].replicas)
    ]


def slots(deployment: Deployment, demand: Demand, instances: int, first_free: int) -> Iterator[Slot]:
    """Busier instances are kept before idle ones. One that runs a single run is never reused, and nor is its number."""
    target = deployment.target
    role = "isolated" if deployment.scaling.isolation == "run" else "instance"
    suspects = demand.queued_alone + sum(load > 0 for slot, load in demand.loads.items() if slot.role == "alone")
    for kind, count in ((role, instances), ("alone", min(suspects, MOST_ALONE))):
        existing = sorted((slot for slot in demand.loads if slot.role == kind), key=lambda slot: -demand.loads[slot])
        if kind != "instance":
            count = max(count, sum(demand.loads[slot] > 0 for slot in existing))
        yield from existing[:count]
        for number in range(first_free, first_free + count - len(existing)):
            yield Slot(kind, target.agent, target.deployment, number)  # type: ignore[arg-type]
    for name in deployment.executors:
        if len(deployment.executors) <= EAGER_EXECUTORS or name in demand.executors_in_use:
            yield from executor_slots(deployment, name)


def emptiest(nodes: Sequence[str], slot: Slot, placed: Mapping[Slot, str | None]) -> str:
    """The node with the fewest of this slot's replicas, and then with the fewest actors."""
    replicas = Counter(node for other, node in placed.items() if other._replace(number=slot.number) == slot)
    actors = Counter(placed.values())
    return min(nodes, key=lambda node: (replicas[node], actors[node]))
