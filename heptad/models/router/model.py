"""The router: a score from the tools' own words, plus what LightGBM has learned to add to it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import lightgbm
import msgspec
import numpy as np
from numpy.typing import NDArray

from heptad.core.situation import Situation
from heptad.llm.embeddings import embedder
from heptad.models.arrays import Flags, Floats, Ints
from heptad.models.bundle import Bundle, pack, unpack
from heptad.models.examples import Decision
from heptad.models.router.catalogue import Catalogue, ToolText
from heptad.models.router.features import FEATURES, Query, Shortlist, read_query, shortlists
from heptad.models.router.postings import Postings
from heptad.models.router.usage import Usage

PRIOR_WEIGHT = 2.0
_EMBEDDED_CHARACTERS = 600
_TOOLS_AT_ONCE = 8000  # summed over the cases of a group, so that its arrays stay in the cache


class Case(NamedTuple):
    """A decision, read once."""

    catalogue: Catalogue
    query: Query
    permitted: Flags
    meaning: Floats | None


Recall = Callable[[Sequence[Case]], Floats]


class Experience:
    """What past decisions say of tools, by name, so that it serves any catalogue."""

    def __init__(self, names: Sequence[str], usage: Usage, meanings: Floats | None) -> None:
        self.names, self.usage, self.meanings = names, usage, meanings
        self._columns: WeakKeyDictionary[Catalogue, Ints] = WeakKeyDictionary()

    def recall(self, cases: Sequence[Case]) -> Floats:
        """For each of one catalogue's cases: usage scores, counts, and the cosine to past requests. Unknown is NaN."""
        catalogue = cases[0].catalogue
        if (columns := self._columns.get(catalogue)) is None:
            index = {name: at for at, name in enumerate(self.names)}
            columns = self._columns[catalogue] = np.array([index.get(name, -1) for name in catalogue.names])
        known = np.full((len(cases), 5, len(self.names) + 1), np.nan)
        known[:, :3, :-1] = self.usage.scores([case.query.cues for case in cases])
        if self.meanings is not None and cases[0].meaning is not None:
            known[:, 4, :-1] = np.array([case.meaning for case in cases]) @ self.meanings.T
        known[:, :, :-1] += self.usage.unused
        known[:, 3, :-1] = self.usage.counts
        return known.take(columns, axis=2)


class Router:
    """With no arguments it is untrained, and works from descriptions."""

    def __init__(self, embeddings: str | None = None) -> None:
        self.embeddings = embeddings
        self.trees: lightgbm.Booster | None = None
        self.experience: Experience | None = None
        self.tools: Sequence[ToolText] = ()  # those it was trained with
        self.seen: NDArray[np.uint64] = np.zeros(0, np.uint64)

    @classmethod
    def load(cls, data: bytes, name: str) -> "Router":
        settings, trees, arrays = unpack("router", FEATURES, data, name)
        router = cls(settings["embeddings"])
        router.trees, router.seen = lightgbm.Booster(model_str=trees.decode()), arrays["seen"]
        router.tools = msgspec.convert(settings["tools"], list[ToolText])
        words, history = (Postings(*(arrays[f"{t}_{part}"] for part in Postings._fields)) for t in ("words", "history"))
        usage = Usage(arrays["counts"], words, history)
        router.experience = Experience([tool.name for tool in router.tools], usage, arrays.get("meanings"))
        return router

    def dump(self) -> bytes:
        assert self.trees and self.experience
        usage, meanings = self.experience.usage, self.experience.meanings
        arrays = {"seen": self.seen, "counts": usage.counts} | ({} if meanings is None else {"meanings": meanings})
        for name, table in (("words", usage.words), ("history", usage.history)):
            arrays |= {f"{name}_{part}": array for part, array in table._asdict().items()}
        settings = {"embeddings": self.embeddings, "tools": self.tools}
        return pack("router", FEATURES, Bundle(settings, self.trees.model_to_string().encode(), arrays))

    def rank(self, decisions: Sequence[Decision], count: int) -> list[list[str]]:
        """The best tools for each, best first."""
        cases = self.read(decisions)
        lists = self.shortlists(cases, self.experience.recall if self.experience else None, count)
        return [
            [case.catalogue.names[tool] for tool in tools[:count].tolist()]
            for case, tools in zip(cases, ordered(self.trees, lists), strict=True)
        ]

    def read(self, decisions: Sequence[Decision]) -> list[Case]:
        meanings = _embed(self.embeddings, [_asked(each.situation) for each in decisions]) if self.embeddings else None
        flags: dict[tuple[Catalogue, int], Flags] = {}  # runs in one state of a role share their collection
        cases = []
        for at, each in enumerate(decisions):
            catalogue, names = each.catalogue, each.permitted
            if (key := (catalogue, id(names))) not in flags:
                flags[key] = np.ones(catalogue.size, bool) if names is None else catalogue.flags(names)
            meaning = None if meanings is None else meanings[at]
            cases.append(Case(catalogue, read_query(each.situation), flags[key], meaning))
        return cases

    def shortlists(self, cases: Sequence[Case], recall: Recall | None, at_least: int = 0) -> list[Shortlist]:
        places: defaultdict[Catalogue, list[int]] = defaultdict(list)
        for at, case in enumerate(cases):
            places[case.catalogue].append(at)
        found: dict[int, Shortlist] = {}
        for catalogue, alike in places.items():
            step = 1 + _TOOLS_AT_ONCE // catalogue.size
            for group in (alike[start : start + step] for start in range(0, len(alike), step)):
                found.update(zip(group, self._together([cases[at] for at in group], recall, at_least), strict=True))
        return [found[at] for at in range(len(cases))]

    def _together(self, cases: Sequence[Case], recall: Recall | None, at_least: int) -> list[Shortlist]:
        catalogue, recalled, meanings = cases[0].catalogue, recall(cases) if recall else None, None
        if self.embeddings:
            cosines = np.array([case.meaning for case in cases]) @ _meanings_of(self.embeddings, catalogue).T
            past = np.full(cosines.shape, np.nan) if recalled is None else recalled[:, 4]
            meanings = np.stack((cosines, past), axis=1)
        queries, permitted = [case.query for case in cases], np.array([case.permitted for case in cases])
        learned = None if recalled is None else recalled[:, :4]
        return shortlists(catalogue, queries, permitted, learned, meanings, at_least)


def _embed(model: str, texts: Sequence[str]) -> Floats:
    return embedder(model).embed([text[:_EMBEDDED_CHARACTERS] for text in texts])


def _meanings_of(model: str, catalogue: Catalogue) -> Floats:
    """Slow the first time, so every version of a router shares them."""
    if model not in catalogue.meanings:
        catalogue.meanings[model] = _embed(model, [f"{tool.name}: {tool.description}" for tool in catalogue.tools])
    return catalogue.meanings[model]


def ordered(trees: lightgbm.Booster | None, lists: Sequence[Shortlist]) -> list[Ints]:
    """The trees score a whole batch in one call."""
    rows = np.concatenate([each.rows for each in lists])
    scores = PRIOR_WEIGHT * rows[:, 0]
    if trees and len(rows):
        scores = scores + trees.predict(rows, raw_score=True, num_threads=1)
    orders, start = [], 0
    for each in lists:
        orders.append(each.tools[np.argsort(-scores[start : start + len(each.tools)], kind="stable")])
        start += len(each.tools)
    return orders


def _asked(situation: Situation) -> str:
    return f"{situation.request} {situation.unserved}".strip()
