"""Keeping one program running: start it, see it ready, clear its remains when it dies, start it again."""

import asyncio
import logging
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import psutil

from heptad.errors import StackError
from heptad.stack.family import Family
from heptad.stack.layout import Layout
from heptad.stack.protocol import ServiceStatus

START_ATTEMPTS = 3
START_TIMEOUT_S = 600  # recovery can have gigabytes of log to replay
SETTLED_S = 10
WATCH_PERIOD_S = 0.5
CENSUS_PERIOD_S = 10
MAX_LOG_BYTES = 10_000_000

logger = logging.getLogger(__name__)


class Service(ABC):
    name: ClassVar[str]
    cure: ClassVar[str]
    stop_signal: ClassVar[signal.Signals] = signal.SIGTERM
    stop_timeout_s: ClassVar[float] = 30

    def __init__(self, layout: Layout, announce: Callable[[str], None]) -> None:
        self.layout = layout
        self.announce = announce
        self.ready = False
        self.restarts = 0
        self._failure: str | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._record = layout.census / f"{self.name}.json"
        self.family = Family(self._record, {})
        self._supervision: asyncio.Task[None] | None = None

    @abstractmethod
    async def launch(self) -> None:
        """Prepare whatever the program needs, then `spawn` it."""

    @abstractmethod
    def has_started(self, pid: int) -> bool: ...

    def is_whole(self) -> bool:
        """False if the service must be restarted although its first process lives."""
        return True

    def start(self) -> None:
        self._supervision = asyncio.create_task(self._supervise())

    def is_up(self) -> bool:
        """Raises if the service keeps failing to start."""
        if self.ready and self._is_running() and self.is_whole():
            return True
        if self._failure:
            raise StackError(self._failure)
        return False

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def status(self) -> ServiceStatus:
        return ServiceStatus(self.name, self.pid if self.ready else None, self.restarts)

    async def stop(self) -> None:
        if self._supervision:
            self._supervision.cancel()
        if self._process and self.ready:
            self.family.census()
            self._process.send_signal(self.stop_signal)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._exit(), self.stop_timeout_s)
        self._clear()

    def spawn(
        self,
        command: Sequence[str | Path],
        *,
        environment: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        before_exec: Callable[[], None] | None = None,
    ) -> None:
        path = self.layout.log(self.name)
        if path.exists() and path.stat().st_size > MAX_LOG_BYTES:
            path.replace(path.with_suffix(".log.1"))
        with path.open("ab") as log:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                cwd=cwd,
                preexec_fn=before_exec,
                start_new_session=True,
            )
        self.family = Family.of_leader(self._record, self._process.pid)

    async def finish(self, failure: str, cure: str) -> None:
        """Wait for a preparatory step that was spawned."""
        await self._exit()
        if self._clear() != 0:
            raise StackError(f"{failure}. {self.layout.log_tail(self.name)}\n{cure}")

    async def _supervise(self) -> None:
        failed_starts = 0
        while True:
            try:
                failed_starts = 0 if await self._live_once() else failed_starts + 1
                self._failure = None
                if failed_starts >= START_ATTEMPTS:
                    self._failure = f"{self.name} keeps dying at start. {self.layout.log_tail(self.name)}\n{self.cure}"
            except Exception as error:
                logger.exception("%s cannot be started", self.name)
                self._clear()
                failed_starts = max(failed_starts + 1, START_ATTEMPTS)
                explained = isinstance(error, StackError)
                self._failure = str(error) if explained else f"{self.name} cannot be started: {error}\n{self.cure}"
            self.restarts += 1
            await asyncio.sleep(min(0.2 * failed_starts**2, 5))

    async def _live_once(self) -> bool:
        """Run the program until it dies. False if it died of its own accord while starting or soon after."""
        await self.launch()
        assert self._process
        started = counted = time.monotonic()
        while self._is_running() and time.monotonic() < started + START_TIMEOUT_S:
            if self.has_started(self._process.pid):
                logger.info("%s is ready as pid %d", self.name, self._process.pid)
                self.ready, self._failure = True, None
                break
            await asyncio.sleep(0.02)

        pids: list[int] = []
        while self.ready and self._is_running() and self.is_whole():
            await asyncio.sleep(WATCH_PERIOD_S)
            if time.monotonic() > counted + CENSUS_PERIOD_S:
                counted = time.monotonic()
                if pids != (pids := psutil.pids()):  # a census reads every process on the machine
                    self.family.census()

        was_ready, code = self.ready, self._clear()
        logger.warning("%s ended with code %s", self.name, code)
        return was_ready and (code == -signal.SIGKILL or time.monotonic() > started + SETTLED_S)

    def _is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    async def _exit(self) -> None:
        while self._is_running():
            await asyncio.sleep(0.01)

    def _clear(self) -> int | None:
        """Kill what is left, and give the first process's exit code."""
        process, self._process, self.ready = self._process, None, False
        if process is None:
            return None
        self.family.kill(session=process.pid)
        return process.wait()
