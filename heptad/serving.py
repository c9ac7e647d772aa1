"""Serving agents over HTTP: a gateway actor that lives for as long as this process holds it."""

import asyncio
import secrets
import socket
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress

import psutil

from heptad.agent import Agent
from heptad.errors import DefinitionError, StackError, Unavailable
from heptad.runtime.deployment import GatewayPlan, hash_key
from heptad.session import TENANT, Session
from heptad.settings import Settings
from heptad.stack.layout import write_private

_START_PATIENCE_S = 120
_PERSISTENCE = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}


class Service:
    def __init__(self, session: Session, host: str = "127.0.0.1", port: int = 0) -> None:
        """Port 0 means any free one."""
        self._session, self._host, self._name = session, host, f"gateway-{uuid.uuid4().hex[:8]}"
        self.port = free_port(host, port)
        self.key = api_key(session.settings)
        self._reach_at = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"http://[{self._reach_at}]:{self.port}" if ":" in host else f"http://{self._reach_at}:{self.port}"
        self._agents: Sequence[Agent] = ()

    async def offer(self, agents: Sequence[Agent]) -> None:
        """Returns once runs can be served. Offering again swaps the agents with no gap."""
        session = self._session
        if not session.settings.allow_lossy_redis:
            await self._check_redis()
        targets = {agent.name: await session.deployer.deploy(agent) for agent in agents}
        addresses = tuple(each.address for nic in psutil.net_if_addrs().values() for each in nic)
        plan = GatewayPlan(
            host=self._host,
            port=self.port,
            machine_addresses=addresses,
            key_hash=hash_key(self.key),
            tenant=TENANT,
            agents=targets,
        )
        await session.deployer.hold_gateway(self._name, plan)
        deadline = time.monotonic() + _START_PATIENCE_S
        while True:
            with suppress(Unavailable):
                await session.runs.check_served(targets.values())
                if await self._listening():
                    break
            if time.monotonic() > deadline:
                raise StackError(f"The gateway did not come up at {self.url}. Its log is in the Ray dashboard.")
            await asyncio.sleep(0.05)
        self._agents = agents

    async def drain(self) -> None:
        """Stop taking requests, then let those under way and their runs finish, for up to `drain_s`."""
        session = self._session
        with suppress(TimeoutError):
            async with asyncio.timeout(session.settings.drain_s):
                await session.deployer.release_gateway(self._name)
                targets = [await session.deployer.deploy(each) for agent in self._agents for each in agent.family()]
                op = {"op": "busy", "gateway": self._name, "targets": [(t.pool, t.deployment) for t in targets]}
                while any(await session.store.everywhere(op)):
                    await asyncio.sleep(0.05)

    async def _listening(self) -> bool:
        try:
            _, writer = await asyncio.open_connection(self._reach_at, self.port)
        except OSError:
            return False
        writer.close()
        return True

    async def _check_redis(self) -> None:
        from redis.exceptions import ResponseError

        for partition in self._session.store.partitions:
            await partition.call({"op": "keys", "table": "layout"})  # says so plainly if Redis cannot be reached
            try:
                actual = await partition.redis.config_get(*_PERSISTENCE)
                faults = [f"{name} is {actual[name]}" for name, safe in _PERSISTENCE.items() if actual[name] != safe]
            except (ResponseError, KeyError):
                faults = ["it does not allow CONFIG GET, so its settings are unknown"]
            if faults:
                wanted = ", ".join(f"{name} {value}" for name, value in _PERSISTENCE.items())
                raise StackError(
                    f"Redis server {partition.number + 1} could lose accepted runs and repeat writes: "
                    f"{'; '.join(faults)}. Set {wanted}; or accept the risk with HEPTAD_ALLOW_LOSSY_REDIS=true."
                )


def free_port(host: str, port: int) -> int:
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise DefinitionError(f"Cannot listen on {host}:{port}: {error}. Choose another --port or --host.") from None


def api_key(settings: Settings) -> str:
    """HEPTAD_API_KEY, or else one made once and kept in HEPTAD_HOME."""
    file = settings.home / "api_key"
    if not (settings.api_key or file.exists()):
        write_private(file, f"hk_{secrets.token_urlsafe(32)}")
    return (settings.api_key or file.read_text()).strip()
