"""Running PostgreSQL, which refuses root, as `nobody`. For any other user, nothing here does anything.

Its data and programs may lie under folders that only root can enter, so it keeps one capability that gets it through.
"""

import os
import pwd
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from heptad.errors import StackError
from heptad.stack import prctl

CAP_DAC_OVERRIDE = 1
CAP_DAC_READ_SEARCH = 2


def hand_over(folder: Path) -> None:
    if os.geteuid() == 0:
        with _explained():
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)


@contextmanager
def switch() -> Iterator[Callable[[], None] | None]:
    """Gives what a child that is spawned inside the block must call between fork and exec."""
    if os.geteuid() != 0:
        yield None
        return
    with _explained():
        nobody = pwd.getpwnam("nobody")
        yield lambda: _become(nobody)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (KeyError, OSError, subprocess.SubprocessError) as error:
        raise StackError(
            f"PostgreSQL refuses to run as root, and could not be started as the user `nobody` ({error}). "
            "Run Heptad as an ordinary user, or set HEPTAD_POSTGRES_URL to a server of your own."
        ) from error


def _become(user: pwd.struct_passwd) -> None:
    prctl.keep_capabilities_across_setuid()
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    try:
        prctl.keep_only_capability(CAP_DAC_READ_SEARCH)
    except PermissionError:  # Docker grants only the wider one
        prctl.keep_only_capability(CAP_DAC_OVERRIDE)
