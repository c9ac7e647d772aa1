"""The gateway."""

import asyncio

import uvicorn

from heptad.actors.base import Actor, Site
from heptad.gateway.app import Api
from heptad.runtime.deployment import GatewayPlan
from heptad.runtime.plan import Slot
from heptad.runtime.runs import Runs

_REREAD_S = 0.5
_GRACE_S = 2


class Gateway(Actor):
    """Holds nothing. A 2xx reply means that the run is durable; after no reply, resend with the same id."""

    def __init__(self, site: Site, name: str) -> None:
        super().__init__(site, name)
        self._server: uvicorn.Server | None = None
        self._stopped = asyncio.Event()
        self.keep_running(self._serve())

    async def _serve(self) -> None:
        api = Api(Runs(self.store, self.site.max_queued_runs), await self._plan())
        config = uvicorn.Config(
            api,
            host=api.plan.host,
            port=api.plan.port,
            lifespan="off",
            ws="none",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            log_config=None,
            backlog=4096,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=int(max(1, self.site.drain_s - _GRACE_S)),
        )
        self._api, self._server = api, uvicorn.Server(config)
        self.keep_running(self._follow_plan(api))
        try:
            await self._server.serve()
        except SystemExit:
            raise OSError(f"cannot listen on {api.plan.host}:{api.plan.port}") from None
        self._stopped.set()

    async def _plan(self) -> GatewayPlan:
        plan = await self.store.get("gateways", Slot.named(self.name).owner, GatewayPlan, patience_s=None)
        assert plan is not None
        return plan

    async def _follow_plan(self, api: Api) -> None:
        """Its lease tells `heptad serve` that requests may still be under way."""
        while not self._stopped.is_set():
            await self._lease(self.site.lease_s)
            api.plan = await self._plan()
            await asyncio.sleep(_REREAD_S)

    async def _lease(self, seconds: float) -> None:
        op = {"op": "renew", "owner": Slot.named(self.name).owner, "lease_ms": int(1000 * seconds)}
        await self.store.partitions[0].call(op, None)

    async def drain(self) -> None:
        if self._server:
            self._api.closing.set()
            self._server.should_exit = True
            await self._stopped.wait()
            await self._lease(0)
