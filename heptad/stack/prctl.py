"""The Linux process controls that the standard library lacks."""

import ctypes
import os

CAPABILITY_VERSION_3 = 0x20080522
PR_SET_SECUREBITS = 28
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
PR_CAP_AMBIENT = 47
PR_CAP_AMBIENT_RAISE = 2
SECBIT_NO_SETUID_FIXUP = 4

_libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    """Descendants that lose their parent become this process's children."""
    _prctl(PR_SET_CHILD_SUBREAPER, 1)


def keep_capabilities_across_setuid() -> None:
    """Also makes access(2) honour them."""
    _prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP)


def keep_only_capability(capability: int) -> None:
    """Drop the others for good, and pass this one on to every program run from here."""
    header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0)
    effective_permitted_inheritable = (ctypes.c_uint32 * 6)(*[1 << capability] * 3)
    _check(_libc.capset(header, effective_permitted_inheritable))
    _prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability)
    _prctl(PR_SET_NO_NEW_PRIVS, 1)


def _prctl(option: int, first: int, second: int = 0) -> None:
    _check(_libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
