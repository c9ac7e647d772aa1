"""`python -m heptad.stack.fetch MARKER SPEC...` installs conda-forge packages into the folder of MARKER.

Packages have their folder written into them, so they cannot be moved into place. The marker, made last, is what
finishes an install; a folder without it is begun again.
"""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

import rattler


async def install(marker: Path, specs: list[str]) -> None:
    prefix = marker.parent
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if marker.exists():
            return
        shutil.rmtree(prefix, ignore_errors=True)
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)
        marker.touch()


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
