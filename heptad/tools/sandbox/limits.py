"""Holds all the processes of a sandbox to one CPU share and one memory limit.

Control groups need privileges that a container or a laptop's user lacks. So this reads the sandbox's own /proc,
which lists exactly its processes, and stops them while they are over their share.
"""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Iterator

from heptad.tools.sandbox.spec import Sandbox

TICK_S = 0.025
BURST_S = 0.5  # of unused share that may be saved up
MAX_PROCESSES = 64


class Limiter:
    def __init__(self, first_pid: int, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._proc = os.open(f"/proc/{first_pid}/root/proc", os.O_RDONLY | os.O_DIRECTORY)
        self._ticks: dict[str, int] = {}

    def check(self) -> None:
        """Raise OSError if the processes cannot be measured or signalled."""
        if not self._measure()[2]:
            raise OSError("the sandbox's processes cannot be seen")
        for process in self._processes():
            signal.pidfd_send_signal(process, 0)

    async def enforce(self) -> tuple[str, str]:
        """Returns only when a limit is broken, with a code and what happened."""
        share, memory_mb = self._sandbox.cpu, self._sandbox.memory_mb
        credit_s, then, stopped = 0.0, time.monotonic(), False
        while True:
            await asyncio.sleep(TICK_S)
            used_s, resident, count = self._measure()
            if resident > memory_mb << 20:
                return "out_of_memory", f"it used more than its {memory_mb} MB"
            if count > MAX_PROCESSES:
                return "too_many_processes", f"it started more than {MAX_PROCESSES} processes"
            now = time.monotonic()
            credit_s, then = min(credit_s + (now - then) * share, BURST_S * share) - used_s, now
            if credit_s < 0 or stopped:
                stopped = credit_s < 0
                self._signal(signal.SIGSTOP if stopped else signal.SIGCONT)

    def kill(self) -> None:
        try:
            self._signal(signal.SIGKILL)
        finally:
            os.close(self._proc)

    def _measure(self) -> tuple[float, int, int]:
        """CPU seconds since the last look, resident bytes, and the number of processes."""
        ticks, pages = {}, 0
        for pid in filter(str.isdecimal, os.listdir(self._proc)):  # noqa: PTH208 - a descriptor
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                with os.fdopen(os.open(f"{pid}/stat", os.O_RDONLY, dir_fd=self._proc), "rb") as stat:
                    fields = stat.read().rpartition(b")")[2].split()
                ticks[pid] = sum(map(int, fields[11:15]))  # its own, and those of children that it has reaped
                pages += int(fields[21])
        used = max(0, sum(ticks.values()) - sum(self._ticks.values()))
        self._ticks = ticks
        return used / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE"), len(ticks)

    def _signal(self, number: int) -> None:
        for process in self._processes():
            with contextlib.suppress(OSError):
                signal.pidfd_send_signal(process, number)

    def _processes(self) -> Iterator[int]:
        """A descriptor of each process. Unlike a number, it can never come to mean another."""
        for pid in filter(str.isdecimal, os.listdir(self._proc)):  # noqa: PTH208
            try:
                process = os.open(pid, os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._proc)
            except (FileNotFoundError, ProcessLookupError):
                continue
            try:
                yield process
            finally:
                os.close(process)
