"""The clock, and names for processes from which it can be told that one has ended."""

import os
import socket
import time
import uuid
from functools import cache
from pathlib import Path

EXECUTOR_MARK = "HEPTAD_INSIDE_EXECUTOR"  # an environment variable


def now_ms() -> int:
    return time.time_ns() // 1_000_000


@cache
def machine() -> str:
    """The same for two processes only if they see the same process ids."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    if not boot.exists():
        return socket.gethostname()
    return f"{boot.read_text()[:13]}-{Path('/proc/self/ns/pid').stat().st_ino}"


def new_owner() -> str:
    return f"{machine()}/{os.getpid()}/{uuid.uuid4().hex[:8]}"


def has_ended(owner: str) -> bool:
    """True only when it is certain. A process on another machine may merely be cut off."""
    where, pid, _ = owner.split("/")
    if where != machine():
        return False
    import psutil

    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
