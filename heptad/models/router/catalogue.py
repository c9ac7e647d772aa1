"""A set of tools, indexed by what their contracts say."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from heptad.core.routing_tools import tree_of
from heptad.core.rules import Rules
from heptad.core.values import Json, Record
from heptad.models.arrays import Flags, Floats, Ints
from heptad.models.router.postings import Postings, flatten, postings, totals
from heptad.models.router.terms import terms_of

MATCHES = ("text", "name", "description", "parameters", "choices", "phrases", "spelling", "path")
_MAX_SCHEMA_DEPTH = 12
Entries = tuple[Ints, Ints, Floats]  # terms, tools, weights


class ToolText(Record, frozen=True):
    name: str
    description: str = ""
    parameters: Json = {}
    route: tuple[str, ...] = ()


def tool_texts(rules: Rules) -> list[ToolText]:
    return [
        ToolText(name, rules.contracts[name].description, rules.contracts[name].input_schema, route)
        for name, route in tree_of(rules.definition).items()
    ]


class Catalogue:
    def __init__(self, tools: Sequence[ToolText]) -> None:
        self.tools, self.size = tools, len(tools)
        self.names = [tool.name for tool in tools]
        self.index = {name: at for at, name in enumerate(self.names)}
        names = [terms_of(tool.name) for tool in tools]
        descriptions = [terms_of(tool.description) for tool in tools]
        parameters = [terms_of(" ".join(_schema_texts(tool.parameters, 0))) for tool in tools]
        choices = [terms_of(" ".join(_schema_texts(tool.parameters, 0, choices=True))) for tool in tools]
        paths = [terms_of(" ".join(tool.route)).words for tool in tools]
        fields = list(zip(names, descriptions, parameters, paths, strict=True))
        text = bm25([n.words * 3 + d.words * 2 + p.words + path for n, d, p, path in fields], saturation=2.0)
        matches = (
            text,
            _shares([each.words for each in names]),
            _shares([each.words for each in descriptions]),
            bm25([each.words for each in parameters]),
            bm25([each.words for each in choices]),
            bm25([n.pairs + d.pairs + p.pairs for n, d, p, _ in fields]),
            bm25([n.pieces + d.pieces for n, d, _, _ in fields]),
            _shares(paths),
        )
        self.by_field = _side_by_side(matches, self.size)
        self.by_text = postings(*text)
        self.words = [{*n.words, *d.words} for n, d, _, _ in fields]
        self.lengths = np.array([(len(n.words), len(d.words), len(p.words)) for n, d, p, _ in fields], float).T
        self.meanings: dict[str, Floats] = {}  # by embedding model
        self.branches = np.array([_numbered(tool.route[:depth] for tool in tools) for depth in (1, 2)])

    def positions(self, names: Iterable[str]) -> list[int]:
        return [self.index[name] for name in names if name in self.index]

    def flags(self, names: Iterable[str]) -> Flags:
        flags = np.zeros(self.size, bool)
        flags[self.positions(names)] = True
        return flags


def bm25(texts: Sequence[Sequence[int]], saturation: float = 1.2) -> Entries:
    terms, tools, counts, rarity = _counted(texts)
    lengths = np.array([len(text) for text in texts], float)
    damping = saturation * (0.25 + 0.75 * lengths / (lengths.mean() or 1))
    return terms, tools, rarity * counts * (saturation + 1) / (counts + damping[tools])


def _shares(texts: Sequence[Sequence[int]]) -> Entries:
    """Weights that add up to 1 for each tool, so that a sum tells how much of its text was found."""
    terms, tools, _, rarity = _counted(texts)
    return terms, tools, rarity / totals(tools, rarity, len(texts))[tools]


def _counted(texts: Sequence[Sequence[int]]) -> tuple[Ints, Ints, Floats, Floats]:
    terms, tools = flatten(texts)
    table = postings(terms, tools, np.ones(len(terms)))
    spread = np.diff(table.starts)
    rarity = np.log1p((len(texts) - spread + 0.5) / (spread + 0.5))
    return table.terms.repeat(spread), table.columns, table.weights, rarity.repeat(spread)


def _side_by_side(tables: Sequence[Entries], width: int) -> Postings:
    return postings(
        np.concatenate([terms for terms, _, _ in tables]),
        np.concatenate([tools + at * width for at, (_, tools, _) in enumerate(tables)]),
        np.concatenate([weights for _, _, weights in tables]),
    )


def _numbered(branches: Iterable[tuple[str, ...]]) -> list[float]:
    """A tool outside the tree is in nobody's branch."""
    numbers: dict[tuple[str, ...], int] = {}
    return [numbers.setdefault(branch, len(numbers)) if branch else np.nan for branch in branches]


def _schema_texts(schema: Any, depth: int, choices: bool = False) -> Iterator[str]:
    if depth > _MAX_SCHEMA_DEPTH or not isinstance(schema, dict | list):
        return
    for key, value in schema.items() if isinstance(schema, dict) else enumerate(schema):
        if key == "enum" and isinstance(value, list):
            yield from map(str, value)
        elif key == "description" and isinstance(value, str) and not choices:
            yield value
        else:
            if key == "properties" and isinstance(value, dict) and not choices:
                yield from value
            yield from _schema_texts(value, depth + 1, choices)
