"""Finding the agents of an app: a Python file, a module, or a YAML file."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType

from heptad import session
from heptad.agent import Agent
from heptad.core.values import digest
from heptad.errors import DefinitionError, HeptadError, NotFound
from heptad.runtime.code import is_installed

_RUNS_ON_IMPORT = 'It runs an agent while it is being imported. Put that under `if __name__ == "__main__":`.'


def load_app(spec: str | os.PathLike[str]) -> list[Agent]:
    """Every agent at the app's top level. What the app prints meanwhile goes to standard error."""
    path = Path(spec).expanduser()
    with _importing(str(spec)):
        if path.suffix.lower() in (".yaml", ".yml"):
            from heptad.agent_files import load_agents

            return load_agents(path)
        module = _import_file(path) if path.suffix == ".py" else _import_module(str(spec))
    agents: dict[str, Agent] = {}
    for value in vars(module).values():
        if isinstance(value, Agent) and agents.setdefault(value.name, value) is not value:
            raise DefinitionError(f"{spec} has two agents named {value.name}. Rename one.")
    if not agents:
        raise DefinitionError(f"{spec} has no agent. Give one a name at its top level: `support = Agent(...)`.")
    return list(agents.values())


def choose_agent(agents: Sequence[Agent], name: str | None = None) -> Agent:
    """The one of that name, or else the only one that no other has as a tool."""
    called = {child for agent in agents for child in agent.family()[:-1]}
    fitting = [agent for agent in dict.fromkeys(agents) if (agent.name == name if name else agent not in called)]
    if len(fitting) == 1:
        return fitting[0]
    fault = f"The app has no agent {name!r}" if name else "The app has several agents"
    raise NotFound(f"{fault}. Choose one with --agent: {', '.join(agent.name for agent in agents)}.")


def project_modules() -> dict[str, Path]:
    """The imported modules that are neither Heptad's nor installed, with their files."""
    files = {
        name: getattr(getattr(module, "__spec__", None), "origin", None) for name, module in [*sys.modules.items()]
    }
    return {
        name: Path(file)
        for name, file in files.items()
        if isinstance(file, str) and file.endswith(".py") and not is_installed(file)
        if name.partition(".")[0] not in ("heptad", "__main__")
    }


def reload_app(spec: str) -> list[Agent]:
    for name in project_modules():
        del sys.modules[name]
    importlib.invalidate_caches()
    return load_app(spec)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise NotFound(f"There is no file {path}.")
    path = path.resolve()
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").exists() and root.name.isidentifier():  # so that its relative imports work
        root, parts = root.parent, [root.name, *parts]
    name = ".".join(parts)
    taken = bool(parts) and parts[0] in sys.stdlib_module_names
    if not taken:
        _search(root)
    _search(path.parent, last=taken or len(parts) > 1)
    if parts and not taken and "." not in path.stem and _file_of(name) == path:
        return importlib.import_module(name)
    name = f"app_{digest(str(path))[:12]}"  # its own name means another module
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import_module(name: str) -> ModuleType:
    _search(Path.cwd())
    if not (all(part.isidentifier() for part in name.split(".")) and _file_of(name)):
        raise NotFound(f"There is no app {name[:200]!r}. Give a .py or .yaml file, or a module such as shop.agents.")
    return importlib.import_module(name)


def _file_of(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # its package needs something else
            raise
        return None
    return Path(spec.origin).resolve() if spec and spec.origin else None


def _search(folder: Path, last: bool = False) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(len(sys.path) if last else 0, str(folder))


@contextmanager
def _importing(app: str) -> Iterator[None]:
    before = session.refusal, sys.dont_write_bytecode
    # Bytecode is dated to the second, so a quick edit could seem to be no change.
    session.refusal, sys.dont_write_bytecode = _RUNS_ON_IMPORT, True
    try:
        with redirect_stdout(sys.stderr):
            yield
    except HeptadError as error:
        if frames := _own_frames(error):
            raise DefinitionError(f"{frames[-1].filename}:{frames[-1].lineno}: {error}") from error
        raise
    except (Exception, SystemExit) as error:
        lines = [*traceback.format_list(_own_frames(error)), *traceback.format_exception_only(error)]
        raise DefinitionError(f"{app} cannot be imported:\n{''.join(lines).rstrip()}") from error
    finally:
        session.refusal, sys.dont_write_bytecode = before


def _own_frames(error: BaseException) -> list[traceback.FrameSummary]:
    heptad = f"{Path(__file__).parent}{os.sep}"
    return [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not (frame.filename.startswith((heptad, "<")) or is_installed(frame.filename))
    ]
