"""The supervisor."""

import asyncio
import math
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from heptad.actors.base import Actor, Site
from heptad.actors.fleet import Fleet, Node, still_shipped
from heptad.actors.submitter import Submitter
from heptad.errors import NotFound, Unavailable
from heptad.runtime import plan
from heptad.runtime.deployment import Deployment, GatewayPlan
from heptad.runtime.plan import SERVICES, Demand, Slot
from heptad.runtime.release_routing import hold_releases

_SURVEY_EVERY_S, _SURVEY_AT_REST_S = 0.5, 1.0
_FORGET_EVERY_S = 5
_HUNG_AFTER_S = 30
_SHRINK_AFTER_S = 30
_LINGERING_DEPLOYMENTS = 4  # kept warm though nothing holds them
_HOSTS = ("instance", "isolated", "alone")


class Supervisor(Actor):
    """Makes the actors match what Redis says is wanted. It holds nothing that a survey does not bring back."""

    def __init__(self, site: Site, name: str) -> None:
        super().__init__(site, name)
        self._fleet = Fleet(site)
        self._adopted = asyncio.Event()
        self._nudged = asyncio.Event()
        self._deployments: dict[str, Deployment] = {}
        self._needed_at: dict[str, float] = {}
        self._peaks: dict[str, tuple[int, float]] = {}
        self._asked_at: dict[Slot, float] = {}
        self._nodes: list[Node] = []
        self._nodes_at = self._forgot_at = -math.inf
        self._in_use: set[str] = set()
        self._stopping = False
        self.keep_running(self._serve())
        self.keep_running(Submitter(site, self.store).serve())

    async def describe(self) -> Site:
        return self.site

    async def executors(self, deployment: str, name: str) -> list[Any]:
        """The replicas that answer, of an executor or, with an @ before its name, of a service. Asking starts them."""
        await self._adopted.wait()
        if name.startswith("@"):
            wanted = [Slot.named(f"{name[1:]}#{number}") for number in range(self.site.service_replicas)]
        else:
            wanted = plan.executor_slots(await self._deployment(deployment), name)
        for slot in wanted:
            self._asked_at[slot] = time.monotonic()
            await self._start(slot)
        members = [member for slot in wanted if (member := self._fleet.members.get(slot)) and not member.retiring]
        answering = await asyncio.gather(*(member.answers_within(1) for member in members))
        return [member.handle for member, answers in zip(members, answering, strict=True) if answers]

    async def needed(self) -> bool:
        surveys = await self.store.everywhere({"op": "survey"})
        wanted = any(held or queued or unarchived for held, _, queued, unarchived in surveys)
        wanted = wanted or bool(await self.store.partitions[0].call({"op": "keys", "table": "jobs"}))
        return wanted or any(member.health.load for member in self._fleet.members.values())

    async def drain(self) -> None:
        """The stack is stopping. Whatever is not finished or archived in time stays in Redis for the next start."""
        self._stopping = True
        await self._fleet.drain(_HOSTS, 1)
        await self._fleet.drain(["executor"], 4)  # so that effects under way are recorded
        if any(unarchived for *_, unarchived in await self.store.everywhere({"op": "survey"})):
            await self._start(Slot("archiver"))
            await self._fleet.drain(["archiver"], 5)

    async def _serve(self) -> None:
        await self._fleet.adopt()
        self._adopted.set()
        self.store.partitions[0].channels.listen("deployed", lambda _: self._nudged.set())
        while not self._stopping:
            self._nudged.clear()
            busy = True
            with suppress(Unavailable):
                busy = await self._reconcile()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._nudged.wait(), _SURVEY_EVERY_S if busy else _SURVEY_AT_REST_S)

    async def _reconcile(self) -> bool:
        """Whether any run is queued or under way."""
        released = await hold_releases(self.store)
        surveys = await self.store.everywhere({"op": "survey"})
        held, latest = set(surveys[0][0]), set(surveys[0][1])
        queued: Counter[tuple[str, bool]] = Counter()
        for deployment, alone, count in (lane for survey in surveys for lane in survey[2]):
            queued[deployment, alone] += count
        if time.monotonic() - self._nodes_at > 5:
            self._nodes, self._nodes_at = (
                [n for n in await asyncio.to_thread(ray.nodes) if n["Alive"]],
                time.monotonic(),
            )

        wanted: list[Slot] = []
        for name in self._active(held, latest, queued):
            with suppress(NotFound):
                wanted += self._slots(await self._deployment(name), queued[name, False], queued[name, True])
        for name in held:
            if name.startswith("gateway-") and (gateway := await self.store.get("gateways", name, GatewayPlan)):
                wanted.append(Slot("gateway", str(gateway.port), name))
        for slot in (*wanted, Slot("archiver")):
            await self._start(slot)
        serving = {slot.owner for slot in self._fleet.members if slot.role in _HOSTS}
        for slot in self._fleet.members.keys() - {*wanted, Slot("archiver")}:
            on_call = slot.role in SERVICES or (slot.role == "executor" and slot.owner in serving)
            if not on_call or self._idle(slot):
                self._fleet.retire(slot)
                self._asked_at.pop(slot, None)
        in_use = held | latest | released | {slot.owner for slot in self._fleet.members}
        if in_use != self._in_use or time.monotonic() - self._forgot_at > _FORGET_EVERY_S:
            await self._forget(in_use)
            self._in_use, self._forgot_at = in_use, time.monotonic()
        return bool(queued) or any(member.health.load for member in self._fleet.members.values())

    def _active(self, held: set[str], latest: set[str], queued: Counter[tuple[str, bool]]) -> list[str]:
        """Those that some process holds, and the latest of each agent while it has work and for a while after."""
        now = time.monotonic()
        loaded = {slot.owner for slot, member in self._fleet.members.items() if member.health.load}
        needed = (
            {name for name in held if not name.startswith("gateway-")}
            | {name for name, _ in queued}
            | (loaded & latest)
        )
        for name in needed:
            self._needed_at[name] = now
        for slot in self._fleet.members:
            self._needed_at.setdefault(slot.owner, now)  # adopted
        warm = [name for name in latest - needed if now - self._needed_at.get(name, -math.inf) < self.site.idle_s]
        return [*needed, *sorted(warm, key=self._needed_at.__getitem__)[-_LINGERING_DEPLOYMENTS:]]

    def _slots(self, deployment: Deployment, queued: int, queued_alone: int) -> list[Slot]:
        name, now = deployment.target.deployment, time.monotonic()
        members = {slot: member for slot, member in self._fleet.members.items() if slot.owner == name}
        hosts = {s: m for s, m in members.items() if s.role in _HOSTS and not m.retiring and not m.health.spent}
        loads = {slot: member.health.load for slot, member in hosts.items()}
        in_use = {
            s.label.partition("/")[2]
            for s, m in members.items()
            if s.role == "executor" and not m.retiring and not self._idle(s)
        }
        cpus = int(sum(node["Resources"].get("CPU", 0) for node in self._nodes))
        instances = plan.instances_needed(deployment, queued + sum(loads.values()), cpus)
        peak, peak_at = self._peaks.get(name, (0, now))
        if instances >= peak or now - peak_at > min(_SHRINK_AFTER_S, self.site.idle_s):
            self._peaks[name] = (instances, now)
        first_free = 1 + max((slot.number for slot in members if slot.role in _HOSTS), default=-1)
        demand = Demand(queued_alone, loads, frozenset(in_use))
        return list(plan.slots(deployment, demand, self._peaks[name][0], first_free))

    def _idle(self, slot: Slot) -> bool:
        asked_at = self._asked_at.get(slot, -math.inf)
        return min(self._fleet.members[slot].health.idle_s, time.monotonic() - asked_at) > self.site.idle_s

    async def _start(self, slot: Slot) -> None:
        if slot in self._fleet.members:
            return
        options: dict[str, Any] = {"scheduling_strategy": "SPREAD"}
        hung_after_s: float = _HUNG_AFTER_S
        nodes = [] if slot.role == "gateway" else self._nodes
        if slot.role == "executor":
            deployment = await self._deployment(slot.owner)
            serving = deployment.executors[slot.label.partition("/")[2]]
            options |= {"num_cpus": serving.num_cpus, "num_gpus": serving.num_gpus, "resources": serving.ray_resources}
            if serving.num_cpus or serving.num_gpus or serving.ray_resources:
                nodes = []  # only Ray knows where those are free
            if serving.image:
                options["runtime_env"] = {"image_uri": serving.image}
            elif deployment.runtime_env:
                shipped = await asyncio.to_thread(still_shipped, deployment.runtime_env)
                options["runtime_env"] = deployment.runtime_env if shipped else None
            # A tool may hold the interpreter's lock for as long as it may run.
            contracts = (await self.store.definition(deployment.target.definition)).contracts
            hung_after_s += max((contract.timeout_s for contract in contracts), default=0)
        elif slot.role == "gateway" and (gateway := await self.store.get("gateways", slot.owner, GatewayPlan)):
            options["label_selector"] = None
            for node in await asyncio.to_thread(ray.nodes):  # its node may have joined a moment ago
                if node["Alive"] and node["NodeManagerAddress"] in gateway.machine_addresses:
                    options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        await self._fleet.start(slot, hung_after_s, nodes, **options)

    async def _deployment(self, name: str) -> Deployment:
        if name not in self._deployments:
            deployment = await self.store.get("deployments", name, Deployment)
            if deployment is None:
                raise NotFound(f"Deployment {name} is held, and not yet registered.")
            self._deployments[name] = deployment
        return self._deployments[name]

    async def _forget(self, in_use: set[str]) -> None:
        for table, tables in (("deployments", ["deployments", "code"]), ("gateways", ["gateways"])):
            for name in set(await self.store.partitions[0].call({"op": "keys", "table": table})) - in_use:
                deployment = await self.store.get("deployments", name, Deployment)
                forgotten = await self.store.everywhere({"op": "forget", "key": name, "tables": tables})
                if deployment and all(forgotten):
                    Path(deployment.environment).unlink(missing_ok=True)
                for known in (self._deployments, self._needed_at, self._peaks):
                    known.pop(name, None)
