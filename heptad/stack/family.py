"""Knowing exactly which processes a service has started, so that they and no others can be ended."""

import json
import os
import signal
import sys
import time
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self

import psutil

from heptad.stack.layout import write_private

KILL_PATIENCE_S = 10


@cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _birth(pid: int) -> str | None:
    """Tells a process from any other that has had its pid. None once it has exited."""
    try:
        if sys.platform == "linux":  # psutil's start times move when the clock is set
            state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            return None if state == b"Z" else f"{_boot_id()}+{int(fields[18])}"
        else:  # noqa: RET505 (mypy needs the branch)
            process = psutil.Process(pid)
            return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
    except (OSError, psutil.Error):
        return None


class Family:
    """A session leader and all that descends from it, written to a file for whoever cleans up after a crash.

    Sessions alone would miss PostgreSQL's backends and Ray's jobs, which start their own; parentage alone would
    miss orphans. So members are remembered, and each census adds their children and the rest of their sessions.
    """

    def __init__(self, record: Path, births: dict[int, str]) -> None:
        self._record = record
        self._births = births

    @classmethod
    def of_leader(cls, record: Path, leader: int) -> Self:
        birth = _birth(leader)
        family = cls(record, {})
        family._remember({leader: birth} if birth else {})
        return family

    @classmethod
    def load(cls, record: Path) -> Self:
        try:
            return cls(record, {int(pid): birth for pid, birth in json.loads(record.read_text()).items()})
        except ValueError:  # only a power cut tears the file, and no process survives that
            return cls(record, {})

    def is_alive(self, pid: int) -> bool:
        return pid in self._births and _birth(pid) == self._births[pid]

    def census(self, session: int | None = None) -> list[int]:
        """The living members. Name the `session` if its leader has only just exited."""
        relatives: defaultdict[int, list[int]] = defaultdict(list)
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                relatives[psutil.Process(pid).ppid()].append(pid)
                relatives[os.getsid(pid)].append(pid)

        unvisited = [pid for pid in self._births if self.is_alive(pid)] + (relatives[session] if session else [])
        births: dict[int, str] = {}
        while unvisited:
            pid = unvisited.pop()
            if pid not in births and (birth := _birth(pid)):
                births[pid] = birth
                with suppress(OSError):
                    unvisited += relatives.pop(pid, []) + relatives.pop(os.getsid(pid), [])
        self._remember(births)
        return list(births)

    def kill(self, session: int | None = None) -> bool:
        """Kill every member and wait until they are gone. False if there were none."""
        members = first_members = self.census(session)
        deadline = time.monotonic() + KILL_PATIENCE_S
        while members and time.monotonic() < deadline:
            for pid in members:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.01)
            members = self.census(session)
        self._record.unlink(missing_ok=True)
        return bool(first_members)

    def _remember(self, births: dict[int, str]) -> None:
        if births != self._births:
            self._births = births
            with suppress(OSError):  # a full disk must not keep us from ending them
                write_private(self._record, json.dumps(births))
