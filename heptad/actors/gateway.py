"""The gateway."""

import asyncio
import logging
import os
import sys
from contextlib import suppress

from heptad.actors.base import Actor, Site
from heptad.errors import Unavailable
from heptad.gateway import listener
from heptad.gateway.app import Api
from heptad.gateway.routing import Served
from heptad.gateway.server import Server
from heptad.mailbox import spawn
from heptad.runtime.deployment import GatewayPlan
from heptad.runtime.keys import reconcile_keys
from heptad.runtime.plan import Slot
from heptad.runtime.runs import Runs

log = logging.getLogger(__name__)

_REREAD_S = 0.5
_RECONCILE_S = 30
_GRACE_S = 2


class Gateway(Actor):
    """Holds nothing. A 2xx reply means that the run is durable; after no reply, resend with the same id."""

    def __init__(self, site: Site, name: str) -> None:
        super().__init__(site, name)
        self._server: Server | None = None
        self._stopped = asyncio.Event()
        _interrupt_nobody()
        self.keep_running(self._serve())

    async def _serve(self) -> None:
        served = Served(Runs(self.store, self.site.max_queued_runs), await self._plan())
        server = Server(Api(served), self.site.drain_s - _GRACE_S)
        socket = await listener.listen(self.store, served.plan)
        self._server, self._offering = server, spawn(listener.offer(socket.dup(), served.plan.handover))
        self.keep_running(self._follow_plan(served))
        self.keep_running(self._keep_keys())
        log.info("Serving %s at %s:%d", ", ".join(served.plan.agents), served.plan.host, served.plan.port)
        await server.serve([socket])
        self._stopped.set()

    async def _plan(self) -> GatewayPlan:
        plan = await self.store.get("gateways", Slot.named(self.name).owner, GatewayPlan, patience_s=None)
        assert plan is not None
        return plan

    async def _follow_plan(self, served: Served) -> None:
        """Its lease tells `heptad serve` that it listens, and that requests may still be under way."""
        while not self._stopped.is_set():
            await self._lease(self.site.lease_s)
            served.plan = await self._plan()
            await asyncio.sleep(_REREAD_S)

    async def _keep_keys(self) -> None:
        while True:
            with suppress(Unavailable):
                await reconcile_keys(self.store)
            await asyncio.sleep(_RECONCILE_S)

    async def _lease(self, seconds: float) -> None:
        op = {"op": "renew", "owner": Slot.named(self.name).owner, "lease_ms": int(1000 * seconds)}
        await self.store.partitions[0].call(op, None)

    async def drain(self) -> None:
        if self._server:
            self._offering.cancel()
            self._server.should_exit = True
            await self._stopped.wait()
            await self._lease(0)


def _interrupt_nobody() -> None:
    """With no core free, requests then wait for this thread's turn, and do not each interrupt the accepted runs."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
