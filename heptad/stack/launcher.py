"""The launcher: one process a home, outside Ray, that runs the services for as long as anyone holds them.

It stores nothing that matters. If it is killed, its sweeper ends the services; if both are, the next launcher does.
"""

import asyncio
import fcntl
import logging
import os
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from heptad.errors import StackError
from heptad.stack.layout import Layout
from heptad.stack.protocol import Message, StackStatus, decode, encode
from heptad.stack.services import Services
from heptad.stack.strays import adopt_strays, bury_strays, kill_descendants
from heptad.stack.sweep import kill_orphans, start_sweeper, sweep

MAX_REQUEST_BYTES = 16_000_000

logger = logging.getLogger(__name__)


class Launcher:
    def __init__(self, layout: Layout, lock_fd: int) -> None:
        self._layout = layout
        self._lock_fd = lock_fd
        self._services = Services(layout, self._announce)
        self._holds: set[asyncio.StreamWriter] = set()
        self._waiting: dict[asyncio.StreamWriter, asyncio.Task[None]] = {}
        self._pinned = False
        self._stopping = asyncio.Event()
        self._told_by_exit: list[asyncio.StreamWriter] = []

    async def run(self, listener: socket.socket) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        await asyncio.start_unix_server(self._serve, sock=listener, limit=MAX_REQUEST_BYTES)
        while not self._stopping.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), 1)
            self._stop_if_homeless()
            bury_strays(own_children={service.pid for service in self._services.running})
        logger.info("stopping")
        for writer, answering in self._waiting.items():
            if writer in self._holds and answering.cancel():
                writer.write(encode({"error": "The stack was stopped while it was starting. Start it again."}))
        await self._services.stop()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        request = await _receive(reader)
        self._stop_if_homeless()
        match None if self._stopping.is_set() else request.get("do"):
            case "status":
                writer.write(encode(asdict(self._status())))
            case "down":
                self._stopping.set()
            case "hold":
                await self._hold(request, reader, writer)
        if request.get("do") != "status" and not self._holds and not self._pinned:
            self._stopping.set()
        if self._stopping.is_set():
            self._told_by_exit.append(writer)
        else:
            writer.close()

    async def _hold(self, request: Message, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._holds.add(writer)
        answering = self._waiting[writer] = asyncio.create_task(self._answer(request, writer))
        answering.add_done_callback(lambda _: self._waiting.pop(writer))
        await _receive(reader)  # a release, or the client's end
        answering.cancel()
        self._holds.remove(writer)

    async def _answer(self, request: Message, writer: asyncio.StreamWriter) -> None:
        try:
            endpoints = await self._services.provide(request)
            writer.write(encode({"endpoints": asdict(endpoints)}))
            self._pinned |= request["pin"]
        except StackError as error:
            writer.write(encode({"error": str(error)}))

    def _announce(self, progress: str) -> None:
        logger.info(progress)
        for writer in self._waiting:
            writer.write(encode({"progress": progress}))

    def _status(self) -> StackStatus:
        services = tuple(service.status() for service in self._services.running)
        return StackStatus(self._services.endpoints(), self._pinned, os.getpid(), services)

    def _stop_if_homeless(self) -> None:
        """With its home or its socket deleted, the stack could serve no one and no one could stop it."""
        if os.fstat(self._lock_fd).st_nlink == 0 or not self._layout.socket.exists():
            self._stopping.set()


async def _receive(reader: asyncio.StreamReader) -> Message:
    try:
        return decode(await reader.readline())
    except (ConnectionError, ValueError):
        return {}


async def _main(layout: Layout, lock_fd: int, listener: socket.socket) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    logger.info("launcher is pid %d", os.getpid())
    fcntl.flock(os.open(layout.runtime, os.O_RDONLY), fcntl.LOCK_SH)  # keeps systemd's cleaner of /tmp away
    _sweeper = start_sweeper(layout, lock_fd)  # kept, since dropping it would close the pipe that it waits on
    adopt_strays()
    kill_orphans(layout)
    layout.census.mkdir(exist_ok=True)
    launcher = Launcher(layout, lock_fd)
    await launcher.run(listener)
    sweep(layout)
    kill_descendants()  # the sweeper among them
    logger.info("stopped")
    os._exit(0)  # clients take their connection's end to mean that nothing is left, so none may close sooner


if __name__ == "__main__":
    if os.fork():  # leave the client's process tree: the stack may outlive it
        os._exit(0)
    home, lock, listening = sys.argv[1:]
    asyncio.run(_main(Layout(Path(home)), int(lock), socket.socket(fileno=int(listening))))
