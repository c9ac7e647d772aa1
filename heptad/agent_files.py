"""Agents, roles and playbooks written in YAML. An agent's fields are `Agent`'s own arguments."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections import abc
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, get_args, get_origin, get_type_hints

import msgspec

from heptad.agent import Agent
from heptad.core.config import Config
from heptad.core.plans import Playbook
from heptad.core.roles import Role
from heptad.core.values import Json, digest
from heptad.errors import DefinitionError
from heptad.llm.model import Model
from heptad.tools import Tool, Toolset, homes
from heptad.tools.failures import describe
from heptad.tools.sources.contract_file import load_tools
from heptad.tools.sources.folder import scan_tools
from heptad.yaml_files import Node, document, documents, read_yaml

File = str | os.PathLike[str]
_MODELS = ("model", "reflection_model")
_CODE = {"tools": list[str], "validators": list[str], "cleanup": list[str], "context_type": str, "output_type": str}
_INCLUDED = {"role": Role | str | None, "playbooks": list[Playbook | str]}  # text names a file


def load_agents(path: File) -> list[Agent]:
    """One for each document of the file. Paths in it are relative to its folder."""
    agents: dict[str, Agent] = {}
    for node in documents(path):
        agent = _agent(node, Path(path).parent, agents)
        if agent.name in agents:
            raise node.find(".name").mistake(f"two agents are named {agent.name}.")
        agent.origin, agents[agent.name] = Path(path).resolve(), agent
    if not agents:
        raise DefinitionError(f"{path} is empty. An agent needs at least a name and a model.")
    return list(agents.values())


def load_role(path: File) -> Role:
    return read_yaml(path, Role)


def load_playbook(path: File) -> Playbook:
    return read_yaml(path, Playbook)


def schemas() -> dict[str, Json]:
    """The JSON Schema of each kind of file."""
    kinds = {"agent": _agent_entry(), "role": Role, "playbook": Playbook, "config": Config}
    return {
        name: {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(kind)}
        for name, kind in kinds.items()
    }


@cache
def _agent_entry() -> Any:
    model = _entry("Model", _arguments(Model, {}) | {"api_key_env": (str, None)}, without="api_key")
    named = model | str
    models = {"model": named | list[named], "reflection_model": named | None}  # type: ignore[valid-type]
    return _entry("Agent", _arguments(Agent, models | _CODE | _INCLUDED))


def _arguments(made: type, written_as: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Each argument's type and default. One that is code, not data, is written as a reference to it."""
    hints = get_type_hints(_only_hints(made, without=written_as), include_extras=True)
    return {
        name: (written_as.get(name) or _as_data(hints[name]) or _Reference, parameter.default)
        for name, parameter in inspect.signature(made).parameters.items()
        if parameter.kind is not parameter.VAR_KEYWORD
    }


def _only_hints(made: type, without: abc.Collection[str]) -> ModuleType:
    """Some of the others name types that exist only for a type checker."""
    holder = ModuleType(made.__module__)
    vars(holder).update(vars(sys.modules[made.__module__]))
    holder.__annotations__ = {n: hint for n, hint in vars(made)["__init__"].__annotations__.items() if n not in without}
    return holder


_Reference: Any = str | list[str] | None


def _as_data(hint: Any) -> Any:
    if get_origin(hint) is abc.Iterable:
        hint = abc.Sequence[get_args(hint)[0]]  # type: ignore[misc]
    try:
        msgspec.json.schema(hint)
    except TypeError:
        return None
    return hint


def _entry(name: str, arguments: dict[str, tuple[Any, Any]], without: str = "") -> Any:
    """What is left out stays unset, so that the default is the constructor's own."""
    fields = [
        (field, kind) if default is inspect.Parameter.empty else (field, kind, msgspec.UNSET)
        for field, (kind, default) in arguments.items()
        if field != without
    ]
    return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)


def _given(entry: Any) -> Json:
    return {name: value for name, value in msgspec.structs.asdict(entry).items() if value is not msgspec.UNSET}


def _agent(node: Node, folder: Path, earlier: dict[str, Agent]) -> Agent:
    if isinstance(fields := node.value, dict):
        for name in fields.keys() & _INCLUDED:
            fields[name] = _included(fields[name], folder)
    given = _given(node.read(_agent_entry()))
    references = {field.name for field in msgspec.structs.fields(_agent_entry()) if field.type == _Reference}
    for name, value in given.items():
        at = node.find(f".{name}")
        if name in _MODELS:
            given[name] = _each(at, value, lambda entry: _model(entry, folder))
        elif name == "tools":
            given[name] = _each(at, value, lambda entry: earlier.get(entry) or _tools(entry, folder))
        elif name in _CODE or name in references:
            given[name] = _each(at, value, lambda entry: _referred(entry, folder))
    with node.located():
        return Agent(**given)


def _included(node: Node, folder: Path) -> Node:
    if isinstance(node.value, list):
        return Node(node.file, node.line, [_included(each, folder) for each in node.value])
    if not isinstance(node.value, str) or node.read(str | None) is None:  # type: ignore[arg-type]
        return node
    if not (folder / node.value).is_file():
        raise node.mistake(f"there is no file {folder / node.value}.")
    if not isinstance((found := document(folder / node.value)).value, dict):
        raise found.mistake("this file must hold a mapping, with a name.")
    return found


def _each(node: Node, value: Any, make: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [_each(node.find(f"[{index}]"), each, make) for index, each in enumerate(value)]
    with node.located():
        return None if value is None else make(value)


def _model(entry: Any, folder: Path) -> Model:
    if not isinstance(entry, str):
        given = _given(entry)
        if (variable := given.pop("api_key_env", None)) and not os.environ.get(variable):
            raise DefinitionError(f"set the environment variable {variable} - at `$.api_key_env`")
        return Model(**given, api_key=os.environ[variable] if variable else None)
    if ".py:" not in entry:
        return Model(entry)
    if not isinstance(model := _referred(entry, folder), Model):
        raise DefinitionError(f"{entry} is not a Model.")
    return model


def _tools(entry: str, folder: Path) -> Any:
    if entry.endswith((".yaml", ".yml")):
        return load_tools(folder / entry)
    if entry.endswith(".py"):
        if not (found := list(dict.fromkeys(_defined_in(_imported(entry, folder))))):
            raise DefinitionError(f"{entry} holds no tools. Decorate its functions with @tool(effect=...).")
        return found
    if ":" in entry:
        return _referred(entry, folder)
    if (folder / entry).is_dir():
        return scan_tools(folder / entry)
    raise DefinitionError(
        f"{entry} names no tools. Give module:attribute, FILE.py, FILE.yaml, a folder, or an agent above this one."
    )


def _defined_in(module: ModuleType) -> Iterator[Any]:
    for name, value in vars(module).items():
        if isinstance(value, Tool | Toolset) and not name.startswith("_"):
            yield from value if isinstance(value, Toolset) else [value]


def _referred(reference: str, folder: Path) -> Any:
    source, _, attribute = reference.rpartition(":")
    if not source:
        raise DefinitionError(f"write {reference} as module:attribute, or FILE.py:attribute.")
    if not hasattr(module := _imported(source, folder), attribute):
        raise DefinitionError(f"{source} has no {attribute}.")
    return getattr(module, attribute)


def _imported(source: str, folder: Path) -> ModuleType:
    """As for a script, the folder comes first on the path. A file whose name is taken is imported under another."""
    if str(folder.resolve()) not in sys.path:
        sys.path.insert(0, str(folder.resolve()))
    importlib.invalidate_caches()
    file, name = (folder / (source if source.endswith(".py") else f"{source}.py")).resolve(), source
    if file.is_file():
        name = file.stem
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
        if not (spec and spec.origin and Path(spec.origin).resolve() == file):
            package = f"heptad_scanned_{digest(str(file.parent))[:12]}"
            homes.mount(package, str(file.parent))
            name = f"{package}.{name}"
    elif source.endswith(".py"):
        raise DefinitionError(f"there is no file {file}.")
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise DefinitionError(f"{source} cannot be imported: {describe(error)}") from error
