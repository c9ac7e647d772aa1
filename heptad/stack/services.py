"""Which services a stack runs, given the servers that its settings name, and the order in which they stop."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from heptad.errors import StackError
from heptad.stack.bytecode import with_bytecode_cache
from heptad.stack.keeper import Keeper
from heptad.stack.layout import Layout
from heptad.stack.postgres_server import PostgresServer
from heptad.stack.protocol import Endpoints, Message
from heptad.stack.ray_head import RayHead
from heptad.stack.redis_server import RedisServer
from heptad.stack.service import Service


class Services:
    """The first hold chooses the stores. The first that asks for Ray chooses Ray, and lends it its environment."""

    def __init__(self, layout: Layout, announce: Callable[[str], None]) -> None:
        self._layout = layout
        self._announce = announce
        self._chosen: dict[str, str | None] = {}  # a setting's name, and its value if the server is external
        self._redis = RedisServer(layout, announce)
        self._postgres = PostgresServer(layout, announce)
        self._stores: list[Service] = []
        self._head: RayHead | None = None
        self._keeper: Keeper | None = None

    @property
    def running(self) -> list[Service]:
        return [service for service in (*self._stores, self._head, self._keeper) if service]

    def endpoints(self) -> Endpoints:
        return Endpoints(
            redis_urls=_split(self._chosen.get("redis_url") or self._redis.url),
            postgres_url=self._chosen.get("postgres_url") or self._postgres.url,
            ray_address=self._head.address if self._head else self._chosen.get("ray_address"),
            dashboard_url=self._head.dashboard_url if self._head else None,
        )

    async def provide(self, hold: Message) -> Endpoints:
        """Start what the hold needs and is not yet running, and wait until it is all up."""
        self._refuse_other_servers(hold)
        if not self._chosen:
            self._start_stores(hold)
        if hold["ray"] and not self._keeper:
            self._start_ray(hold)
        needed = self.running if hold["ray"] else self._stores
        while sum(service.is_up() for service in needed) < len(needed):  # asks them all, since any may raise
            await asyncio.sleep(0.01)
        return self.endpoints()

    async def stop(self) -> None:
        for group in ([self._keeper], [self._head], self._stores):
            await asyncio.gather(*(service.stop() for service in group if service))

    def _start_stores(self, hold: Message) -> None:
        for setting, store in (("redis_url", self._redis), ("postgres_url", self._postgres)):
            self._chosen[setting] = hold["settings"][setting]
            if not self._chosen[setting]:
                self._stores.append(store)
                store.start()

    def _start_ray(self, hold: Message) -> None:
        hold = hold | {"environment": with_bytecode_cache(hold["environment"])}
        self._chosen["ray_address"] = hold["settings"]["ray_address"]
        if not self._chosen["ray_address"]:
            self._head = RayHead(self._layout, self._announce, hold["environment"], Path(hold["cwd"]))
            self._head.start()
        self._keeper = Keeper(self._layout, self._announce, hold, self._head, self._stores, self.endpoints)
        self._keeper.start()

    def _refuse_other_servers(self, hold: Message) -> None:
        # Naming the stack's own server is no conflict: a Ray job, for one, inherits RAY_ADDRESS.
        endpoints = self.endpoints()
        in_use = {
            "redis_url": endpoints.redis_urls,
            "postgres_url": _split(endpoints.postgres_url),
            "ray_address": _split(endpoints.ray_address),
        }
        for setting, chosen in self._chosen.items():
            wanted = hold["settings"][setting]
            needed = hold["ray"] or setting != "ray_address"
            if needed and _split(wanted) not in (_split(chosen), in_use[setting]):
                raise StackError(
                    f"The stack of {self._layout.home} is already running with another {setting}. "
                    "Stop it with `heptad down`, or use the same setting, or choose another HEPTAD_HOME."
                )


def _split(urls: str | None) -> tuple[str, ...]:
    return tuple(url.strip() for url in (urls or "").split(",") if url.strip())
