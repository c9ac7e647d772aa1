"""Finding Redis and PostgreSQL: on PATH, or else from conda-forge, kept in the user's cache."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from heptad.stack.layout import user_cache
from heptad.stack.service import Service

OLDEST_REDIS = 7
OLDEST_POSTGRES = 15
FETCHED_POSTGRES = 17


async def find_redis(service: Service) -> Path:
    """The server program."""
    found = shutil.which("redis-server")
    if found and _major_version(found) >= OLDEST_REDIS:
        return Path(found).absolute()
    prefix = await _fetch(service, "redis", [f"redis-server>={OLDEST_REDIS}"])
    return prefix / "bin" / "redis-server"


async def find_postgres(service: Service, major: int | None) -> Path:
    """The folder of `postgres` and `initdb`. Data opens only with the `major` version that made it."""
    if found := shutil.which("postgres"):
        folder, version = Path(found).resolve().parent, _major_version(found)
        if (folder / "initdb").exists() and (version == major if major else version >= OLDEST_POSTGRES):
            return folder
    major = major or FETCHED_POSTGRES
    return await _fetch(service, f"postgresql-{major}", [f"postgresql={major}", "pgvector"]) / "bin"


def _major_version(program: str) -> int:
    try:
        banner = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return 0
    version = re.search(r"(?:v=|\(PostgreSQL\) )(\d+)", banner)
    return int(version[1]) if version else 0


async def _fetch(service: Service, name: str, specs: list[str]) -> Path:
    prefix = user_cache() / name
    finished = prefix / ".finished"
    if not finished.exists():
        service.announce(f"Downloading {name} from conda-forge into {prefix} (first time only)")
        # In a process of its own, which can be killed and which gives its memory back.
        service.spawn([sys.executable, "-P", "-m", "heptad.stack.fetch", finished, *specs])
        await service.finish(
            f"Could not install {name} from conda-forge",
            f"Check the network, or put {name} on PATH, or set HEPTAD_{service.name.upper()}_URL to a server of yours.",
        )
    return prefix
