"""The supervisor's hands: starting, watching and retiring named Ray actors."""

import asyncio
import importlib
import logging
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayError, RuntimeEnvSetupError
from ray.experimental.internal_kv import _internal_kv_exists

from heptad.actors.base import REFUSAL, SUPERVISOR, Health, Site
from heptad.mailbox import spawn
from heptad.runtime.plan import SERVICES, Slot, emptiest

log = logging.getLogger(__name__)

Node = dict[str, Any]  # as `ray.nodes` gives it
_CLASSES = {
    "archiver": ("archiver", "Archiver"),
    "gateway": ("gateway", "Gateway"),
    "executor": ("executor", "ToolExecutor"),
    "instance": ("instance", "Instance"),
    "isolated": ("instance", "Instance"),
    "alone": ("instance", "Instance"),
    **dict.fromkeys(SERVICES, ("service", "ServiceActor")),
}
_ASK_EVERY_S = 1.0
_REFUSE_FOR_S = 60
_ASK_RARELY_S = {"archiver": 5.0, "gateway": 5.0, "executor": 3.0}  # nothing scales by their load
_OFF_GATEWAY_NODES = {"heptad-role": "!gateway"}  # each deploy replaces those, which would cut off writes under way


def start_actor(kind: type, site: Site, name: str, **options: Any) -> Any:
    """Ray's own retries stay off, since only Heptad knows which calls may be repeated."""
    defaults = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": 0, "max_concurrency": 10_000}
    naming = {"name": name, "namespace": site.namespace, "lifetime": "detached", "get_if_exists": True}
    quiet_and_placed = {"enable_task_events": False, "label_selector": _OFF_GATEWAY_NODES}
    return ray.remote(kind).options(**defaults | naming | quiet_and_placed | options).remote(site, name)


def still_shipped(runtime_env: dict[str, Any]) -> bool:
    """A job's upload goes with the job or the head. Its tools can then still start, from their snapshot in Redis."""
    places = (runtime_env.get("working_dir", ""), *runtime_env.get("py_modules", ()))
    return all(_internal_kv_exists(place) for place in places if place.startswith("gcs://"))


class Member:
    def __init__(self, handle: Any, node: str | None) -> None:
        self.handle, self.node = handle, node  # where it was placed, if this supervisor chose
        self.health = Health()
        self.up = False
        self.retiring = False

    async def answers_within(self, seconds: float) -> bool:
        try:
            await asyncio.wait_for(self.handle.health.remote(), seconds)
        except (RayError, TimeoutError):
            return False
        return True


class Fleet:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.members: dict[Slot, Member] = {}
        self._changing = asyncio.Lock()

    async def adopt(self) -> None:
        """Actors outlive their supervisor."""
        for name in await asyncio.to_thread(ray.util.list_named_actors):
            if name != SUPERVISOR:
                with suppress(ValueError):
                    self._enrol(Slot.named(name), await asyncio.to_thread(ray.get_actor, name), hung_after_s=60)

    async def start(self, slot: Slot, hung_after_s: float, nodes: Sequence[Node] = (), **options: Any) -> None:
        """On the emptiest of `nodes`, while that lives. Ray's own spreading often leaves one of a few nodes out."""
        async with self._changing:
            if slot not in self.members:
                log.info("Starting %s", slot)
                workers = [each["NodeID"] for each in nodes if each["Labels"].get("heptad-role") != "gateway"]
                placed = {other: member.node for other, member in self.members.items() if not member.retiring}
                if node := emptiest(workers, slot, placed) if len(workers) > 1 else None:
                    options["label_selector"] = {"ray.io/node-id": node}
                    options["fallback_strategy"] = [{"label_selector": _OFF_GATEWAY_NODES}]
                self._enrol(slot, await asyncio.to_thread(self._create, slot, options), hung_after_s, node)

    def retire(self, slot: Slot) -> None:
        member = self.members[slot]
        if not member.retiring:
            member.retiring = True
            spawn(self._retire(slot, member))

    async def drain(self, roles: Collection[str], seconds: float) -> None:
        members = [member for slot, member in self.members.items() if slot.role in roles]
        await asyncio.gather(*(_drain(member, seconds) for member in members))

    def _create(self, slot: Slot, options: dict[str, Any]) -> Any:
        module, name = _CLASSES[slot.role]
        return start_actor(
            getattr(importlib.import_module(f"heptad.actors.{module}"), name), self._site, str(slot), **options
        )

    def _enrol(self, slot: Slot, handle: Any, hung_after_s: float, node: str | None = None) -> None:
        self.members[slot] = Member(handle, node)
        spawn(self._watch(slot, self.members[slot], hung_after_s))

    async def _watch(self, slot: Slot, member: Member, hung_after_s: float) -> None:
        """Ray restarts an actor that dies. This replaces one that hangs, or that Ray has given up on."""
        while self.members.get(slot) is member:
            began = time.monotonic()
            try:
                member.health = await asyncio.wait_for(
                    member.handle.health.remote(), hung_after_s if member.up else None
                )
            except (ActorDiedError, TimeoutError) as error:
                if not member.retiring:
                    log.warning("Replacing %s: %s", slot, type(error).__name__)
                    await self._remove(slot, member)
                return
            except RayError as error:
                if isinstance(error, RuntimeEnvSetupError) and not member.retiring:
                    await self._refuse(slot, member, str(error).strip().rpartition("\n")[2][-500:])
                    return
                member.up = False
                member.health = Health()
                await asyncio.sleep(0.1)
            else:
                member.up = True
                await asyncio.sleep(began + _ASK_RARELY_S.get(slot.role, _ASK_EVERY_S) - time.monotonic())

    async def _refuse(self, slot: Slot, member: Member, reason: str) -> None:
        """Calls would wait for ever for an executor that cannot start, so for a while a stand-in refuses them."""
        log.error("%s cannot start: %s", slot, reason)
        await self._remove(slot, member)
        await self.start(slot, hung_after_s=60, runtime_env={"env_vars": {REFUSAL: reason}})
        stand_in = self.members[slot]
        await asyncio.sleep(_REFUSE_FOR_S)
        if self.members.get(slot) is stand_in:
            self.retire(slot)

    async def _retire(self, slot: Slot, member: Member) -> None:
        log.info("Retiring %s", slot)
        await _drain(member, self._site.drain_s)
        await self._remove(slot, member)

    async def _remove(self, slot: Slot, member: Member) -> None:
        async with self._changing:
            await asyncio.to_thread(ray.kill, member.handle)
            if self.members.get(slot) is member:
                del self.members[slot]


async def _drain(member: Member, seconds: float) -> None:
    with suppress(RayError, TimeoutError):
        await asyncio.wait_for(member.handle.drain.remote(), seconds)
