"""The listening socket. A gateway gives it to its successor, so that in a rolling deploy no connection is refused."""

import asyncio
import socket
from contextlib import suppress
from pathlib import Path

from heptad.runtime.deployment import GatewayPlan
from heptad.store.store import Store

BACKLOG = 4096


def bind(host: str, port: int) -> socket.socket:
    return socket.create_server(
        (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=BACKLOG
    )


async def predecessors(store: Store, plan: GatewayPlan) -> list[GatewayPlan]:
    """Gateways at the same address with some of the same agents. Another app must not get a share of their requests."""
    names = await store.partitions[0].call({"op": "keys", "table": "gateways"})
    return [
        other
        for other in [await store.get("gateways", name, GatewayPlan) for name in names]
        if other and other.handover != plan.handover and (other.host, other.port) == (plan.host, plan.port)
        if other.agents.keys() & plan.agents.keys() and Path(other.handover).exists()
    ]


async def listen(store: Store, plan: GatewayPlan) -> socket.socket:
    for other in await predecessors(store, plan):
        with suppress(OSError, IndexError):  # it has just gone
            return await asyncio.to_thread(_take_over, other.handover)
    return bind(plan.host, plan.port)


async def offer(listener: socket.socket, path: str) -> None:
    """To processes of the same user, until it is cancelled."""
    Path(path).unlink(missing_ok=True)
    try:
        with listener, socket.socket(socket.AF_UNIX) as door:
            door.bind(path)
            Path(path).chmod(0o600)
            door.listen()
            door.setblocking(False)
            while True:
                successor, _ = await asyncio.get_running_loop().sock_accept(door)
                with successor, suppress(OSError):
                    socket.send_fds(successor, [b"."], [listener.fileno()])
    finally:
        Path(path).unlink(missing_ok=True)


def _take_over(path: str) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as door:
        door.settimeout(10)
        door.connect(path)
        return socket.socket(fileno=socket.recv_fds(door, 1, 1)[1][0])
