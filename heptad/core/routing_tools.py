"""Which of an agent's tools are routed, and the search by which the model finds those that it was not shown.

The search needs no service, so it works when the router does not.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from heptad.core.definition import Contract, Definition
from heptad.core.values import Json
from heptad.core.words import best_matches, terms
from heptad.errors import DefinitionError

FIND = "find_tools"
Route = tuple[str, ...]
_FOUND = 5
_MOST_PATHS = 60
_MOST_NAMES = 300
_MAX_QUERY = 2000  # characters
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def tree_of(definition: Definition) -> dict[str, Route]:
    """The place in the tree of each tool that a ranking may choose. Heptad's own tools are always on offer."""
    routing = definition.routing
    return {
        each.name: next((_route(path) for path, tools in routing.tree.items() if _among(each.name, tools)), each.route)
        for each in definition.contracts
        if each.offered and each.served_by in ("code", "agent") and not _among(each.name, routing.always)
    }


def routes(definition: Definition) -> dict[str, Route]:
    """The same, but empty where all are offered: there are few, or a model refuses a change of tools."""
    above, tree = definition.routing.above, tree_of(definition)
    return tree if above and len(tree) > above and not any(each.append_only for each in definition.models) else {}


def routing_contracts(definition: Definition) -> tuple[Contract, ...]:
    _vet(definition)
    if not (routed := routes(definition)):
        return ()
    description = f"You have {len(routed)} tools, and see only some. Find the others here before you give up on a task."
    fields = {"query": {"type": "string", "description": "What the tool should do, or its name. Empty lists them."}}
    if paths := _paths(routed.values(), 0):
        fields["path"] = {"type": "string", "description": f"The branch to look in: {', '.join(paths)}"}
    schema = {"type": "object", "properties": fields, "additionalProperties": False}
    return (
        Contract(
            name=FIND, description=description, effect="read", input_schema=schema, served_by="search", offered=False
        ),
    )


def find(
    arguments: Json, permitted: Mapping[str, Contract], tree: Mapping[str, Route], shown: Collection[str], whole: int
) -> Json:
    """Tools on offer are passed over, so the same search again goes further. A small branch comes whole."""
    path = _route(arguments.get("path", ""))
    branch = [each for name, each in permitted.items() if tree[name][: len(path)] == path]
    if not branch:
        return {
            "now_offered": [],
            "note": "There is no such path.",
            "paths": _paths(map(tree.__getitem__, permitted), 0),
        }
    if path and len(branch) <= whole:
        return {"now_offered": [each.name for each in branch]}
    hidden = [each for each in branch if each.name not in shown]
    if found := matching(arguments.get("query", ""), hidden)[:_FOUND]:
        return {"now_offered": found, "note": "If none of these fits, search again."}
    if paths := _paths((tree[each.name] for each in hidden), len(path)):
        loose = [each.name for each in hidden if len(tree[each.name]) == len(path)]
        return {"now_offered": [], "paths": paths, "other_tools": loose[:_MOST_NAMES]}
    note = f"{len(hidden)} tools are not on offer. Search for one by name, or in other words."
    return {"now_offered": [], "note": note, "other_tools": [each.name for each in hidden[:_MOST_NAMES]]}


def matching(query: str, tools: Sequence[Contract]) -> list[str]:
    """Those that it names, and then the rest by BM25."""
    query = query[:_MAX_QUERY]
    words = set(re.findall(r"[\w-]+", query, re.ASCII))
    best = best_matches(terms(_HUMP.sub(" ", query)), [_terms_of(each.name, each.description) for each in tools])
    return list(dict.fromkeys([*(each.name for each in tools if each.name in words), *(tools[at].name for at in best)]))


@lru_cache(maxsize=20_000)
def _terms_of(name: str, description: str) -> Counter[str]:
    return Counter(terms(_HUMP.sub(" ", name).replace("_", " ")) * 2 + terms(description))


def _paths(tree: Iterable[Route], below: int) -> list[str]:
    """The deepest level that is short enough to show."""
    deeper = [route for route in tree if len(route) > below]
    levels = [sorted({".".join(route[:depth]) for route in deeper}) for depth in range(3, below, -1)]
    return next((level for level in levels if len(level) <= _MOST_PATHS), levels[-1] if levels else [])


def _route(path: str) -> Route:
    return tuple(filter(None, re.split(r"[./]", path.strip())))


def _among(tool: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)


def _vet(definition: Definition) -> None:
    routing = definition.routing
    for path in routing.tree:
        if not 1 <= len(_route(path)) <= 3:
            raise DefinitionError(
                f"{path!r} is no path like shop, shop.refund or shop.refund.order - at `$.routing.tree`"
            )
    for at, patterns in (("always", routing.always), *((f"tree.{path}", each) for path, each in routing.tree.items())):
        for pattern in patterns:
            if not any(fnmatchcase(each.name, pattern) for each in definition.contracts):
                raise DefinitionError(f"{pattern!r} matches none of the tools - at `$.routing.{at}`")
