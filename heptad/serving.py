"""Serving agents over HTTP: a gateway actor that lives for as long as this process holds it."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import psutil

from heptad.agent import Agent
from heptad.errors import DefinitionError, StackError, Unavailable
from heptad.gateway.listener import bind, predecessors
from heptad.runtime.deployment import GatewayPlan
from heptad.runtime.keys import hash_key, new_secret
from heptad.session import Session
from heptad.settings import Settings
from heptad.stack.layout import write_private
from heptad.store.durability import check_durable

_START_PATIENCE_S = 120


class Service:
    def __init__(self, session: Session, host: str = "127.0.0.1", port: int = 0) -> None:
        """Port 0 means any free one. At the address of another service of the same agents, the two share requests."""
        self._session, self._host, self.name = session, host, f"gateway-{uuid.uuid4().hex[:8]}"
        self.port = port or free_port(host, 0)
        self.key = api_key(session.settings)
        reach_at = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"http://[{reach_at}]:{self.port}" if ":" in host else f"http://{reach_at}:{self.port}"
        self._agents: Sequence[Agent] = ()

    async def offer(self, agents: Sequence[Agent]) -> None:
        """Returns once runs can be served. Offering again swaps the agents with no gap."""
        session = self._session
        if not session.settings.allow_lossy_redis:
            for partition in session.store.partitions:
                await check_durable(partition)
        targets = {agent.name: await session.deployer.deploy(agent) for agent in agents}
        addresses = tuple(each.address for nic in psutil.net_if_addrs().values() for each in nic)
        plan = GatewayPlan(
            host=self._host,
            port=self.port,
            machine_addresses=addresses,
            key_hash=hash_key(self.key.encode()),
            handover=f"/tmp/heptad-{self.name}",  # short, and the same whatever TMPDIR each process has
            agents=targets,
            dashboard=session.settings.ray_dashboard_url or session.stack.endpoints.dashboard_url,
        )
        if not self._agents and await predecessors(session.store, plan):
            await self._until(lambda: session.runs.check_served(targets.values()))  # it is sent requests at once
        elif not self._agents:
            free_port(self._host, self.port)
        await session.deployer.hold_gateway(self.name, plan)
        await self._until(lambda: session.runs.check_served(targets.values()))
        await self._until(self._check_listening)
        self._agents = agents

    async def drain(self) -> None:
        """Stop taking requests, then let those under way and their runs finish, for up to `drain_s`."""
        session = self._session
        with suppress(TimeoutError):
            async with asyncio.timeout(session.settings.drain_s):
                await session.deployer.release_gateway(self.name)
                targets = [await session.deployer.deploy(each) for agent in self._agents for each in agent.family()]
                op = {"op": "busy", "gateway": self.name, "targets": [(t.pool, t.deployment) for t in targets]}
                while any(await session.store.everywhere(op)):
                    await asyncio.sleep(0.05)

    async def is_listening(self) -> bool:
        return bool(await self._session.store.partitions[0].call({"op": "busy", "gateway": self.name, "targets": []}))

    async def _until(self, check: Callable[[], Awaitable[None]]) -> None:
        deadline = time.monotonic() + _START_PATIENCE_S
        while True:
            try:
                return await check()
            except Unavailable as error:
                if time.monotonic() > deadline:
                    raise StackError(f"Nothing serves at {self.url}. {error} The Ray dashboard has the logs.") from None
            await asyncio.sleep(0.05)

    async def _check_listening(self) -> None:
        if not await self.is_listening():
            raise Unavailable("The gateway has not come up.")


def free_port(host: str, port: int) -> int:
    try:
        with bind(host, port) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise DefinitionError(f"Cannot listen on {host}:{port}: {error}. Choose another --port or --host.") from None


def api_key(settings: Settings) -> str:
    """HEPTAD_API_KEY, or else one made once and kept in HEPTAD_HOME."""
    file = settings.home / "api_key"
    if not (settings.api_key or file.exists()):
        write_private(file, new_secret())
    if key := (settings.api_key or file.read_text()).strip():
        return key
    cure = "HEPTAD_API_KEY is blank. Set or unset it" if settings.api_key else f"{file} is empty. Delete it"
    raise DefinitionError(f"{cure}: an empty admin key would let anyone in.")
