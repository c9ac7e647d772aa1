"""The agent instance."""

import asyncio
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from heptad.actors.base import SUPERVISOR, Actor, Health, Site
from heptad.observe.logs import call_log
from heptad.runtime.exchange import Remote
from heptad.runtime.host import Host
from heptad.runtime.plan import Slot
from heptad.runtime.shadow import Shadow


class Instance(Actor):
    """Holds only what it can fold again from journals. When it dies, its lease lapses and its runs are queued anew."""

    def __init__(self, site: Site, name: str) -> None:
        super().__init__(site, name)
        self._slot = Slot.named(name)
        self._host: Host | None = None
        self.keep_running(self._serve())
        ray_here = ray.get_runtime_context()
        logs = Path(ray_here.get_temp_dir(), ray_here.get_session_name(), "logs")
        self.keep_running(call_log.keep_writing(logs / f"heptad-calls-{name.partition(':')[2]}.log"))

    async def _serve(self) -> None:
        deployment, _ = await self.deployment(self._slot.owner)
        pool = deployment.target.pool + (".alone" if self._slot.role == "alone" else "")
        self._host = Host(self.store, deployment, self._locate, self.site.lease_s, pool, self._slot.role != "instance")
        if self._slot.role != "alone":
            self.keep_running(Shadow(self.store, deployment, self._locate).serve())
        await self._host.serve()

    async def _locate(self, executor: str) -> list[Remote]:
        while True:
            try:
                supervisor = await asyncio.to_thread(ray.get_actor, SUPERVISOR, self.site.namespace)
                if replicas := await supervisor.executors.remote(self._slot.owner, executor):
                    return [_remote(replica) for replica in replicas]
            except (RayError, ValueError):  # it is being restarted
                pass
            await asyncio.sleep(0.1)

    async def health(self) -> Health:
        return Health(self._host.load, spent=self._host.spent) if self._host else Health()

    async def drain(self) -> None:
        if self._host:
            await self._host.drain()
        call_log.flush()


def _remote(replica: Any) -> Remote:
    return replica.exchange.remote  # type: ignore[no-any-return]
