"""Redis's publish and subscribe, on one connection however many listen.

Messages are hints and are lost while Redis is away, so every listener also looks for itself now and then.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import redis.asyncio as redis
from redis.exceptions import RedisError

from heptad.mailbox import Mailbox, spawn

Listener = Callable[[bytes], None]


def bare_connection(url: str) -> Any:
    """With no pool, which would cost more CPU than a command."""
    pool = redis.ConnectionPool.from_url(url, protocol=2, socket_timeout=None, socket_connect_timeout=2)
    return pool.make_connection()  # type: ignore[no-untyped-call]


class Channels:
    def __init__(self, url: str, prefix: str) -> None:
        self._connection = bare_connection(url)
        self._prefix = prefix
        self._listeners: dict[bytes, list[Listener]] = {}
        self._changes: Mailbox[bytes] = Mailbox(self._subscribe)
        self._reader: asyncio.Task[None] | None = None
        self._connected = False

    def listen(self, channel: str, listener: Listener) -> None:
        """The listener also gets an empty message each time that the subscription takes effect."""
        name = (self._prefix + channel).encode()
        self._listeners.setdefault(name, []).append(listener)
        self._changes.post(name)
        self._reader = self._reader or spawn(self._read())

    def unlisten(self, channel: str, listener: Listener) -> None:
        name = (self._prefix + channel).encode()
        self._listeners[name].remove(listener)
        if not self._listeners[name]:
            del self._listeners[name]
            self._changes.post(name)

    async def _subscribe(self, names: list[bytes]) -> None:
        if self._connected:
            commands = [("SUBSCRIBE" if name in self._listeners else "UNSUBSCRIBE", name) for name in names]
            with suppress(RedisError, OSError):  # the reader notices too, and starts afresh
                await self._connection.send_packed_command(self._connection.pack_commands(commands))

    async def _read(self) -> None:
        while True:
            with suppress(RedisError, OSError):
                await self._connection.connect()
                self._connected = True
                for name in self._listeners:
                    self._changes.post(name)
                while True:
                    kind, name, message = await self._connection.read_response()
                    for listener in tuple(self._listeners.get(name, ())):
                        listener(message if kind == b"message" else b"")
            self._connected = False
            await self._connection.disconnect(nowait=True)
            await asyncio.sleep(0.1)

    async def close(self) -> None:
        if self._reader:
            self._reader.cancel()
        await self._connection.disconnect(nowait=True)
