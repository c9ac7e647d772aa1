"""Lets tools travel by name, so that the connections their modules hold need not be pickled."""

import importlib
import sys
from types import FrameType
from typing import Any


def importing_module() -> str | None:
    """The module whose top level is running: importing it elsewhere will make the same things again."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    name = frame.f_globals.get("__name__") if frame else None
    return None if name == "__main__" else name


def address(thing: object, home: str | None) -> tuple[str, str] | None:
    """The module and attribute by which another process can find this very thing."""
    import cloudpickle  # type: ignore[import-untyped, unused-ignore]

    if home is None or home not in sys.modules:
        return None
    if any(f"{home}.".startswith(f"{name}.") for name in cloudpickle.list_registry_pickle_by_value()):
        return None
    return next(((home, name) for name, value in vars(sys.modules[home]).items() if value is thing), None)


def imported(module: str, attribute: str) -> Any:
    return getattr(importlib.import_module(module), attribute)
