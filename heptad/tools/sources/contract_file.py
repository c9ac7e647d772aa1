"""HTTP tools that are written in YAML."""

import os
from pathlib import Path
from typing import Any

from heptad.errors import DefinitionError
from heptad.tools.failures import ErrorRule
from heptad.tools.function import AnyTool
from heptad.tools.options import EFFECTS, valid_name
from heptad.tools.resources import secret
from heptad.tools.results import plain
from heptad.tools.sources.http import http_tool
from heptad.tools.toolset import Toolset


def load_tools(path: str | os.PathLike[str]) -> Toolset:
    """Load a file of contracts. Each entry under `tools` holds the arguments of `http_tool`."""
    document = read_mapping(path)
    entries = document.get("tools")
    if not isinstance(entries, list) or not entries:
        raise DefinitionError(f"{path} must have a list of entries under `tools`")
    if unknown := document.keys() - {"tools", "base_url", "serving"}:
        raise DefinitionError(f"{path} has {min(unknown)}, but only base_url, serving and tools belong at the top")
    try:
        toolset = Toolset(valid_name(Path(path).stem), **document.get("serving") or {})
    except (DefinitionError, TypeError) as error:
        raise DefinitionError(f"{path}: {error}") from None
    for number, entry in enumerate(entries, 1):
        name = entry.get("name") if isinstance(entry, dict) else None
        try:
            toolset.add(_tool(entry, document.get("base_url"), toolset))
        except (DefinitionError, TypeError, AttributeError) as error:  # the last two: a value of the wrong shape
            reason = str(error).removeprefix(f"tool {name}: ")
            raise DefinitionError(f"{path}, entry {number} ({name or 'no name'}): {reason}") from None
    return toolset


def read_mapping(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A YAML or JSON file as JSON data: dates and numeric keys become text."""
    import yaml

    try:
        document = plain(yaml.load(Path(path).read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    except (OSError, yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise DefinitionError(f"{path} could not be read: {error}") from None
    if not isinstance(document, dict):
        raise DefinitionError(f"{path} must hold a mapping")
    return document


def _tool(entry: Any, base_url: str | None, earlier: Toolset) -> AnyTool:
    if not isinstance(entry, dict):
        raise DefinitionError("an entry is a mapping, with name, description, effect and url")
    if not entry.get("effect"):
        raise DefinitionError(f"fill in its effect: {EFFECTS}")
    if missing := [field for field in ("name", "description", "url") if not entry.get(field)]:
        raise DefinitionError(f"fill in its {missing[0]}")
    options = {option: value for option, value in entry.items() if value is not None}
    if options["url"].startswith("/"):
        if not base_url:
            raise DefinitionError("its url is only a path: fill in base_url at the top of the file")
        options["url"] = base_url.rstrip("/") + options["url"]
    options["headers"] = {name: _header(value) for name, value in options.get("headers", {}).items()}
    if "error_rule" in options:
        options["error_rule"] = ErrorRule(**options["error_rule"])
    for option in options.keys() & {"verify", "fallback"}:
        try:
            options[option] = earlier[options[option]]
        except KeyError:
            raise DefinitionError(f"{option} must name an entry above this one") from None
    return http_tool(**options)


def _header(value: Any) -> Any:
    if isinstance(value, dict) and "secret" in value:
        return secret(value["secret"], prefix=value.get("prefix", ""))
    return value
