"""Lets tools travel by name, so that the connections their modules hold need not be pickled."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import FrameType
from typing import Any

_folders: dict[str, str] = {}  # of the packages that `mount` made


def mount(package: str, folder: str) -> None:
    """Make a folder importable as a package, without putting its neighbours on the import path."""
    if package not in sys.modules:
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [folder]
        sys.modules[package] = module_from_spec(spec)
        _folders[package] = folder


def importing_module() -> str | None:
    """The module whose top level is running: importing it elsewhere will make the same things again."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    name = frame.f_globals.get("__name__") if frame else None
    return None if name == "__main__" else name


def address(thing: object, home: str | None) -> tuple[str, str, str | None] | None:
    """The arguments with which `imported` finds this very thing in another process."""
    import cloudpickle  # type: ignore[import-untyped, unused-ignore]

    if home is None or home not in sys.modules:
        return None
    if any(f"{home}.".startswith(f"{name}.") for name in cloudpickle.list_registry_pickle_by_value()):
        return None
    folder = _folders.get(home.partition(".")[0])
    return next(((home, name, folder) for name, value in vars(sys.modules[home]).items() if value is thing), None)


def imported(module: str, attribute: str, folder: str | None) -> Any:
    if folder:
        mount(module.partition(".")[0], folder)
    return getattr(importlib.import_module(module), attribute)
