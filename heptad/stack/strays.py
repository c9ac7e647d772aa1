"""Processes that outlive their parent, such as a daemon that a tool started. On Linux the launcher adopts them."""

import os
import sys
from contextlib import suppress

import psutil

from heptad.stack import prctl


def adopt_strays() -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # some sandboxes refuse, and then init adopts them as usual
            prctl.adopt_orphans()


def bury_strays(own_children: set[int | None]) -> None:
    """Collect those that have exited, leaving the exit codes of `own_children` for whoever spawned them."""
    if sys.platform == "linux":
        with suppress(ChildProcessError):
            while (dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and (
                dead.si_pid not in own_children
            ):
                os.waitpid(dead.si_pid, 0)


def kill_descendants() -> None:
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(descendants, timeout=5)
