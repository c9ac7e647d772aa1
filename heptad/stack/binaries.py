"""Finding Redis and PostgreSQL: on PATH, or else from conda-forge, kept in the user's cache."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from heptad.errors import StackError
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
    installed = _installed_postgres(major)
    # Data that a fetched server made may hold vectors, so an installed one without them comes second even then.
    fetched = user_cache() / f"postgresql-{major}" / ".finished"
    if installed and (_has_pgvector(installed) or (major and not fetched.exists())):
        return installed
    major = major or FETCHED_POSTGRES
    try:
        return await _fetch(service, f"postgresql-{major}", [f"postgresql={major}", "pgvector"]) / "bin"
    except StackError:
        if not installed:
            raise
        service.announce(f"Using {installed}, which lacks pgvector, so vector search is off")
        return installed


def _installed_postgres(major: int | None) -> Path | None:
    if found := shutil.which("postgres"):
        folder, version = Path(found).resolve().parent, _major_version(found)
        if (folder / "initdb").exists() and (version == major if major else version >= OLDEST_POSTGRES):
            return folder
    return None


def _has_pgvector(folder: Path) -> bool:
    shared = _ask(folder / "pg_config", "--sharedir").strip()
    return bool(shared) and Path(shared, "extension", "vector.control").exists()


def _ask(program: str | Path, option: str) -> str:
    try:
        return subprocess.run([program, option], capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _major_version(program: str) -> int:
    version = re.search(r"(?:v=|\(PostgreSQL\) )(\d+)", _ask(program, "--version"))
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
