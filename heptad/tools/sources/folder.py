"""Every tool in a folder of Python files."""

import importlib
import os
import sys
from pathlib import Path

from heptad.core.values import digest
from heptad.errors import DefinitionError
from heptad.tools import homes
from heptad.tools.failures import describe
from heptad.tools.function import AnyTool, Tool
from heptad.tools.toolset import Toolset


def scan_tools(folder: str | os.PathLike[str]) -> list[AnyTool]:
    """Import a folder's files, at any depth, and give the tools they define. Tests and `_` names are passed over."""
    root = Path(folder).resolve()
    if not root.is_dir():
        raise DefinitionError(f"there is no folder {root} to scan for tools")
    package = _package(root)
    found: dict[str, tuple[AnyTool, Path]] = {}
    for file in sorted(root.rglob("*.py")):
        parts = file.relative_to(root).with_suffix("").parts
        if any(part.startswith(("_", "test_")) or "." in part or part in ("tests", "conftest") for part in parts):
            continue
        try:
            module = importlib.import_module(".".join([package, *parts]))
        except Exception as error:
            raise DefinitionError(f"{file} could not be imported: {describe(error)}") from error
        for value in vars(module).values():
            for each in value if isinstance(value, Toolset) else [value] if isinstance(value, Tool) else []:
                if not f"{each.home}.".startswith(f"{package}."):
                    continue  # only imported there
                other, other_file = found.setdefault(each.name, (each, file))
                if other is not each:
                    raise DefinitionError(f"{other_file} and {file} both define a tool {each.name}: rename one")
    if not found:
        raise DefinitionError(f"{root} holds no tools: decorate its functions with @tool(effect=...)")
    return [each for each, _ in found.values()]


def _package(root: Path) -> str:
    """Its real name if it has one, so that a file which is also imported in the usual way is not run twice."""
    from importlib.util import find_spec

    importlib.invalidate_caches()
    for entry in sorted((Path(entry).resolve() for entry in sys.path), key=lambda path: -len(path.parts)):
        parts = root.relative_to(entry).parts if root.is_relative_to(entry) else ()
        if parts and all(part.isidentifier() for part in parts):
            top = find_spec(parts[0]) if parts[0] != "__main__" else None
            if top and entry / parts[0] in (Path(path).resolve() for path in top.submodule_search_locations or ()):
                return ".".join(parts)
    package = f"heptad_scanned_{digest(str(root))[:12]}"
    homes.mount(package, str(root))
    return package
