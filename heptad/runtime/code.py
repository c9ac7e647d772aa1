"""How users' code reaches an executor: pickled tools, with the source of the project's own modules that they need.

Executors import those modules from this snapshot, never from disk, so a fingerprint always means the same code.
"""

import dis
import importlib.abc
import importlib.machinery
import importlib.util
import io
import linecache
import os
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from heptad.core.values import Record
from heptad.errors import DefinitionError

# These belong to a machine or a shell, and differ between two runs of the same command.
_NOT_THE_APPS = ("_", "OLDPWD", "PWD", "SHLVL", "PYTEST_CURRENT_TEST", "COLUMNS", "LINES")
_NOT_FOR_OTHER_MACHINES = ("HOME", "PATH", "USER", "TMPDIR", "PYTHONPATH", "LANG", "HOSTNAME")


class Source(Record, frozen=True):
    path: str
    text: str
    is_package: bool


class Bundle(Record, frozen=True):
    pickles: dict[str, bytes]  # by executor
    sources: dict[str, Source]  # by module
    variables: dict[str, str]  # those of the environment that the code names
    search_path: tuple[str, ...]
    folder: str


def app_environment() -> dict[str, str]:
    return {
        name: value for name, value in os.environ.items() if name not in _NOT_THE_APPS and not name.startswith("RAY_")
    }


def pack(contents: dict[str, object]) -> Bundle:
    needs = _Needs()
    pickles = {}
    for executor, content in contents.items():
        buffer = io.BytesIO()
        try:
            _Pickler(buffer, needs).dump(content)
        except (TypeError, pickle.PicklingError, RuntimeError, ValueError) as error:
            raise DefinitionError(
                f"{executor} cannot be sent to its executor, because of something that it refers to: {error}. "
                "Open connections and locks inside the tool or as resources=, or move the tool to a module you import."
            ) from None
        pickles[executor] = buffer.getvalue()
    named = {n: v for n, v in app_environment().items() if n in needs.strings and n not in _NOT_FOR_OTHER_MACHINES}
    search_path = tuple(str(Path(entry).absolute()) for entry in sys.path)
    return Bundle(pickles, dict(sorted(needs.sources.items())), named, search_path, str(Path.cwd()))


def unpack(bundle: Bundle, executor: str, same_machine: bool) -> Any:
    if same_machine:
        sys.path[:0] = bundle.search_path
        if Path(bundle.folder).is_dir():
            os.chdir(bundle.folder)
    sys.meta_path.insert(0, _Snapshot(bundle.sources))
    return pickle.loads(bundle.pickles[executor])


class _Needs:
    """The project's modules that some code can import, found by following its import statements."""

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.strings: set[str] = set()
        self._seen: set[str] = set()

    def module(self, name: str) -> None:
        if name in self._seen or name.partition(".")[0] in ("", "__main__", "heptad", *sys.stdlib_module_names):
            return
        self._seen.add(name)
        self.module(name.rpartition(".")[0])
        spec = _spec(name)
        if spec is None or (spec.origin is None and spec.submodule_search_locations is None):
            return
        path = spec.origin or f"{next(iter(spec.submodule_search_locations or ()), '')}/__init__.py"
        if not path.endswith(".py") or is_installed(path):
            return
        text = importlib.util.decode_source(Path(path).read_bytes()) if spec.origin else ""
        self.sources[name] = Source(path, text, spec.submodule_search_locations is not None)
        try:
            self.code(compile(text, path, "exec"), spec.parent or "")
        except SyntaxError as error:
            raise DefinitionError(f"{path} cannot be imported: {error}") from None

    def code(self, code: CodeType, package: str) -> None:
        self.strings.update(constant for constant in code.co_consts if isinstance(constant, str))
        for name in _imports(code, package):
            self.module(name)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self.code(constant, package)


def _imports(code: CodeType, package: str) -> Iterator[str]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and (package or not level.argval):
            module = importlib.util.resolve_name("." * level.argval + step.argval, package)
            yield module
            yield from (f"{module}.{name}" for name in names.argval or ())


def _spec(name: str) -> importlib.machinery.ModuleSpec | None:
    """Found without importing anything."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent = name.rpartition(".")[0]
    if not parent:
        return importlib.util.find_spec(name)
    within = getattr(_spec(parent), "submodule_search_locations", None)
    return importlib.machinery.PathFinder.find_spec(name, list(within)) if within else None


def is_installed(path: str) -> bool:
    return path.startswith(_installed())


@cache
def _installed() -> tuple[str, ...]:
    folders = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    return (*folders, sysconfig.get_path("stdlib"))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, needs: _Needs) -> None:
        super().__init__(file)
        self._needs = needs

    def persistent_id(self, thing: object) -> None:
        """The one hook that sees strings too, and a string may name a module or a variable."""
        if type(thing) is str:
            self._needs.strings.add(thing)
            if thing in sys.modules:
                self._needs.module(thing)
        elif isinstance(thing, CodeType):
            self._needs.code(thing, "")
        elif isinstance(thing, ModuleType):
            self._needs.module(thing.__name__)
        elif isinstance(thing, FunctionType | type):
            self._needs.module(thing.__module__ or "")


class _Snapshot(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, sources: dict[str, Source]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object, target: object = None) -> importlib.machinery.ModuleSpec | None:
        if (source := self._sources.get(name)) is None:
            return None
        folders = [str(Path(source.path).parent)] if source.is_package else None
        return importlib.util.spec_from_file_location(
            name, source.path, loader=self, submodule_search_locations=folders
        )

    def exec_module(self, module: ModuleType) -> None:
        source = self._sources[module.__name__]
        linecache.cache[source.path] = (len(source.text), None, source.text.splitlines(keepends=True), source.path)
        exec(compile(source.text, source.path, "exec"), vars(module))
