"""The bubblewrap command line, and the parcel of code and arguments that is sent in."""

import io
import os
import site
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped, unused-ignore]

from heptad.tools.sandbox.spec import Sandbox

_HEPTAD = Path(__file__).parents[2]
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/ld.so.cache", "/etc/alternatives")
_FOR_NETWORK = ("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/ssl/certs", "/etc/pki/tls/certs")
_PACKAGES = (*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else []))
# Parts of Python's folders, not the whole: a project's own folder can be its virtual environment.
_PYTHON = [
    f"{top}/{part}" for top in (sys.base_prefix, sys.prefix) for part in ("lib", "lib64", "bin", "ssl", "pyvenv.cfg")
]
_INSTALLED = tuple(dict.fromkeys((*_PYTHON, *_PACKAGES, str(_HEPTAD))))


def command(bwrap: str, sandbox: Sandbox, info_fd: int) -> list[str]:
    python = Path(sys.executable).resolve()
    words = [bwrap, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    words += ["--info-fd", str(info_fd), "--proc", "/proc", "--dev", "/dev"]
    words += ["--size", str(sandbox.memory_mb << 20), "--tmpfs", "/tmp", "--chdir", "/tmp"]
    if sandbox.network:
        words.append("--share-net")
    for path in (*_SYSTEM, *_INSTALLED, str(python.parents[1] / "lib"), str(python)):
        words += ["--ro-bind-try", path, path]
    for path in _FOR_NETWORK if sandbox.network else ():
        words += ["--ro-bind-try", path, path]
    grants = [(str(path), "--ro-bind") for path in sandbox.read] + [(str(path), "--bind") for path in sandbox.write]
    for path, bind in sorted(grants):  # a folder before what is in it, which it would otherwise cover
        words += [bind, path, path]
    for path in ("/proc", "/dev", "/"):
        words += ["--remount-ro", path]
    child = str(Path(__file__).with_name("child.py"))
    return [*words, "--", str(python), "-I", "-S", "-B", child, str(sandbox.memory_mb), *_PACKAGES]


def environment(sandbox: Sandbox) -> dict[str, str]:
    """Given to bubblewrap itself, since the sandbox can read the environment of its first process."""
    basics = {"PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8"}
    frugal = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
    return basics | frugal | {name: os.environ[name] for name in sandbox.env if name in os.environ}


def parcel(function: Callable[..., Any], keywords: dict[str, Any]) -> bytes:
    """The call, with the application's own code by value: its files are not in the sandbox."""
    buffer = io.BytesIO()
    pickler = _ByValue(buffer)
    try:
        pickler.dump((function, keywords))
    finally:
        for module in pickler.registered:
            cloudpickle.unregister_pickle_by_value(module)
    return buffer.getvalue()


class _ByValue(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.registered: list[ModuleType] = []

    def reducer_override(self, thing: Any) -> Any:
        module = sys.modules.get(thing.__module__) if isinstance(thing, type | FunctionType) else thing
        if isinstance(module, ModuleType) and (file := getattr(module, "__file__", None)):
            is_installed = file.startswith(tuple(f"{folder}/" for folder in _INSTALLED))
            if not is_installed and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                self.registered.append(module)
        return super().reducer_override(thing)
