"""Clearing up after a launcher. Whoever calls this holds the home's lock."""

import shutil
import subprocess
import sys
from pathlib import Path

from heptad.stack.family import Family
from heptad.stack.layout import Layout


def kill_orphans(layout: Layout) -> bool:
    killed = [Family.load(record).kill() for record in list(layout.census.glob("*.json"))]
    return any(killed)


def sweep(layout: Layout) -> bool:
    """Leave no process and no runtime folder. False if no process was left."""
    if not layout.has_runtime():
        return False
    killed = kill_orphans(layout)
    layout.clear_ray_temp()
    shutil.rmtree(layout.runtime, ignore_errors=True)
    return killed


def start_sweeper(layout: Layout, lock_fd: int) -> subprocess.Popen[bytes]:
    """A shell that sweeps when this process dies, however it dies. It shares the lock, so the next launcher waits."""
    return subprocess.Popen(
        ["/bin/sh", "-c", 'read _; exec "$@"', "sweeper", sys.executable, "-P", "-m", __name__, layout.home],
        stdin=subprocess.PIPE,
        pass_fds=[lock_fd],
        start_new_session=True,
    )


if __name__ == "__main__":
    sweep(Layout(Path(sys.argv[1])))
