"""Running PostgreSQL, which refuses root, as `nobody`. For any other user, nothing here does anything.

Its data and programs may lie under folders that only root can enter, so it keeps one capability that gets it through.
"""

import ctypes
import os
import pwd
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from heptad.errors import StackError

CAP_DAC_OVERRIDE = 1
CAP_DAC_READ_SEARCH = 2
CAPABILITY_VERSION_3 = 0x20080522
PR_SET_SECUREBITS = 28
PR_SET_NO_NEW_PRIVS = 38
PR_CAP_AMBIENT = 47
PR_CAP_AMBIENT_RAISE = 2
SECBIT_NO_SETUID_FIXUP = 4

_libc = ctypes.CDLL(None, use_errno=True)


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
    # Keeps capabilities across the change of user, and makes access(2) honour them.
    _prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP)
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    try:
        _keep_only(CAP_DAC_READ_SEARCH)
    except PermissionError:  # Docker grants only the wider one
        _keep_only(CAP_DAC_OVERRIDE)
    _prctl(PR_SET_NO_NEW_PRIVS, 1)


def _keep_only(capability: int) -> None:
    header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0)
    effective_permitted_inheritable = (ctypes.c_uint32 * 6)(*[1 << capability] * 3)
    _check(_libc.capset(header, effective_permitted_inheritable))
    _prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability)


def _prctl(option: int, first: int, second: int = 0) -> None:
    _check(_libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
