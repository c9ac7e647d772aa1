"""The local Redis: every write on disk before its reply, nothing evicted, reachable by this user alone."""

import os
import socket
from contextlib import suppress
from pathlib import Path

import psutil

from heptad.stack.binaries import find_redis
from heptad.stack.service import Service


class RedisServer(Service):
    name = "redis"
    cure = "Mend what the log names (a full disk, a damaged file), or set HEPTAD_REDIS_URL to a Redis of your own."

    @property
    def url(self) -> str:
        return f"unix://{self._socket}"

    @property
    def _socket(self) -> Path:
        return self.layout.runtime / "redis.sock"

    async def launch(self) -> None:
        program = await find_redis(self)
        data = self.layout.home / "redis"
        data.mkdir(mode=0o700, exist_ok=True)
        options = {
            "port": "0",
            "unixsocket": str(self._socket),
            "unixsocketperm": "600",
            "appendonly": "yes",
            "appendfsync": "always",
            "auto-aof-rewrite-percentage": "400",  # with a long queue, the default writes it all every few seconds
            "aof-load-truncated": "yes",
            "save": "",
            "maxmemory": str(_memory_bytes() // 4),
            "maxmemory-policy": "noeviction",
        }
        arguments = [word for option, value in options.items() for word in (f"--{option}", value)]
        # Redis refuses to start under a locale that is not installed.
        self.spawn([program, *arguments], cwd=data, environment=os.environ | {"LC_ALL": "C"})

    def has_started(self, pid: int) -> bool:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(0.1)
            probe.connect(str(self._socket))
            probe.sendall(b"PING\r\n")
            return probe.recv(64).startswith(b"+PONG")
        return False


def _memory_bytes() -> int:
    """The machine's memory, or the container's limit if that is lower."""
    with suppress(OSError, ValueError):
        return min(psutil.virtual_memory().total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return psutil.virtual_memory().total
