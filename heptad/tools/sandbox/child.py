"""The script that runs inside the sandbox. It imports as little as it can.

It reads a pickled call, says "ready", waits for a line, runs the call and writes one line of JSON.
"""

import os
import pickle
import resource
import sys
from collections.abc import Awaitable
from types import ModuleType
from typing import Any


def _defer_package(name: str, folder: str) -> None:
    """Let a package's modules be imported, and run its `__init__` only if one of its own names is wanted."""
    package = sys.modules[name] = ModuleType(name)
    package.__path__ = [folder]

    def load(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        del vars(package)["__getattr__"]
        with open(f"{folder}/__init__.py", "rb") as source:  # noqa: PTH123
            exec(source.read(), vars(package))
        return getattr(package, attribute)

    vars(package)["__getattr__"] = load


def _run(function: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    from heptad.tools.results import plain

    try:
        returned = function(**keywords)
        if isinstance(returned, Awaitable):
            import asyncio

            returned = asyncio.new_event_loop().run_until_complete(returned)
    except MemoryError:
        return {"out_of_memory": True}
    except BaseException as error:
        from heptad.tools.failures import classify

        failure = classify(error)
        if failure.kind == "fault":
            sys.excepthook(type(error), error, error.__traceback__)
        return {"failure": plain(failure)}
    try:
        return {"value": plain(returned)}
    except Exception as error:
        from heptad.tools.failures import bad_result, describe

        return {"failure": plain(bad_result(f"has no JSON form: {describe(error)}"))}


def main(memory_mb: str, *package_folders: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the tool prints must not be taken for its reply
    resource.setrlimit(resource.RLIMIT_DATA, (int(memory_mb) << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path += package_folders
    root = __file__.rsplit("/", 3)[0]
    _defer_package("heptad", root)
    _defer_package("heptad.tools", f"{root}/tools")

    import msgspec

    import heptad.tools.results  # noqa: F401 - before the CPU limit begins

    function, keywords = pickle.load(sys.stdin.buffer)
    replies.write(b"ready\n")
    replies.flush()
    if sys.stdin.buffer.readline():
        reply = msgspec.json.encode(_run(function, keywords))
        sys.stdout.flush()
        sys.stderr.flush()
        replies.write(reply + b"\n")
        replies.flush()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
