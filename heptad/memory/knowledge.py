"""Searching collections: the nearest vectors and the best by BM25, scored together, then a cross-encoder if asked."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from heptad.core.words import K1, B, rarity, terms
from heptad.errors import NotFound, Unavailable
from heptad.llm.cross_encoder import reranker
from heptad.llm.embeddings import Floats, embedder
from heptad.mailbox import Batches
from heptad.memory.index import COLLECTION, POSTING, Collection
from heptad.memory.replica import Reader
from heptad.memory.reports import Found
from heptad.store.store import Store

log = logging.getLogger(__name__)

_CANDIDATES = 20  # from each index
_RERANKED = 12
_LEAST_COSINE = 0.2
_MOST_TERMS = 64
_MOST_CACHED_BYTES = 128_000_000
_NEAREST = """
    SELECT array_agg(number), array_agg(-distance)
    FROM unnest(%s::text::halfvec[]) WITH ORDINALITY AS wanted (query, n)
    LEFT JOIN LATERAL (SELECT number, embedding <#> query AS distance FROM {} ORDER BY 2 LIMIT %s) near ON true
    GROUP BY n ORDER BY n
"""
_POSTINGS = """
    SELECT version, term, postings FROM heptad.collections
    LEFT JOIN heptad.postings ON collection = id AND term = ANY(%s) WHERE id = %s
"""


class _Search(NamedTuple):
    query: str
    most: int


class _Term(NamedTuple):
    numbers: NDArray[np.int32]
    weights: Floats
    rarity: float


class Knowledge:
    def __init__(self, store: Store) -> None:
        self._reader = Reader(store)
        self._batches: dict[tuple[str, str], Batches[_Search, list[Found]]] = {}
        self._terms: dict[tuple[int, int, str], _Term] = {}  # by collection and version, least lately used first
        self._cached_bytes = 0

    async def search(
        self, tenant: str, collections: Sequence[str], query: str, most: int, rerank: str | None = None
    ) -> list[Found]:
        search = _Search(query, max(most, _RERANKED) if rerank else most)
        replies = await asyncio.gather(*(self._batches_of(tenant, name).ask(search) for name in collections))
        found = sorted((each for reply in replies for each in reply), key=lambda each: -each.score)[: search.most]
        return (await asyncio.to_thread(_reranked, rerank, query, found) if rerank and found else found)[:most]

    def _batches_of(self, tenant: str, name: str) -> Batches[_Search, list[Found]]:
        if (tenant, name) not in self._batches:
            self._batches[tenant, name] = Batches(partial(self._search, tenant, name), most=32)
        return self._batches[tenant, name]

    async def _search(self, tenant: str, name: str, searches: list[_Search]) -> list[list[Found]]:
        rows = await self._reader.query(f"{COLLECTION} WHERE (tenant, name) = (%s, %s)", [tenant, name])
        if not rows:
            self._batches.pop((tenant, name), None)
            raise NotFound(f"There is no collection {name}. `heptad memory ingest {name} FILE...` makes it.")
        held = Collection(*rows[0])
        words = [list(dict.fromkeys(terms(search.query)))[:_MOST_TERMS] for search in searches]
        known, near = await asyncio.gather(
            self._postings(held, {word for each in words for word in each}),
            self._nearest(held, [search.query for search in searches]),
        )
        ranked = [
            _ranked([known[word] for word in each], cosines, search.most)
            for search, each, cosines in zip(searches, words, near, strict=True)
        ]
        sql = "SELECT number, source, place, text FROM heptad.passages WHERE collection = %s AND number = ANY(%s)"
        rows = await self._reader.query(sql, [held.id, [number for each in ranked for number, _ in each]])
        passages = {n: (f"{source}#{place}" if place else source, text) for n, source, place, text in rows}
        return [[Found(*passages[n], round(score, 4)) for n, score in each if n in passages] for each in ranked]

    async def _postings(self, held: Collection, words: set[str]) -> dict[str, _Term]:
        known: dict[str, _Term] = {}
        for word in words:
            if term := self._terms.pop((held.id, held.version, word), None):
                known[word] = self._terms[held.id, held.version, word] = term
        if missing := list(words - known.keys()):
            rows = await self._reader.query(_POSTINGS, [missing, held.id])
            stored = {word: data for _, word, data in rows}
            for word in missing:
                known[word] = _weighed(held, stored.get(word, b""))
                if rows and rows[0][0] == held.version:
                    self._keep((held.id, held.version, word), known[word])
        return known

    def _keep(self, key: tuple[int, int, str], term: _Term) -> None:
        if self._terms.setdefault(key, term) is term:
            self._cached_bytes += _size(term)
        while self._cached_bytes > _MOST_CACHED_BYTES:
            self._cached_bytes -= _size(self._terms.pop(next(iter(self._terms))))

    async def _nearest(self, held: Collection, queries: list[str]) -> list[dict[int, float]]:
        if not (held.model and held.passages):
            return [{} for _ in queries]
        try:
            vectors = await asyncio.to_thread(lambda model: embedder(model, held.base_url).embed(queries), held.model)
        except Unavailable as error:
            log.warning("Searching by BM25 alone: %s", error)
            return [{} for _ in queries]
        texts = [msgspec.json.encode(row).decode() for row in vectors.astype(float).round(5).tolist()]
        literal = '{"' + '","'.join(texts) + '"}'
        rows = await self._reader.query(held.on_vectors(_NEAREST), [literal, _CANDIDATES])
        return [{n: cosine for n, cosine in zip(*row, strict=True) if n is not None} for row in rows]


def _weighed(held: Collection, data: bytes) -> _Term:
    postings = np.frombuffer(data, POSTING)
    weight = rarity(max(held.passages, len(postings)), len(postings))
    damping = K1 * (1 - B + postings["length"] * np.float32(B * held.passages / max(1, held.terms)))
    weights = (weight * postings["count"] / (postings["count"] + damping)).astype(np.float32)
    return _Term(postings["number"].copy(), weights, weight)


def _size(term: _Term) -> int:
    return 500 + 8 * len(term.numbers)


def _ranked(query: list[_Term], cosines: dict[int, float], most: int) -> list[tuple[int, float]]:
    """The cosine, plus BM25 as a share of the most that it could be. Outside the nearest, the cosine is their least."""
    present = [term for term in query if len(term.numbers)]
    bm25 = np.zeros(max([0, *cosines, *(term.numbers[-1] for term in present)]) + 1, np.float32)
    for term in present:
        np.add.at(bm25, term.numbers, term.weights)
    candidates = {number for number, cosine in cosines.items() if cosine >= _LEAST_COSINE}
    if present:
        candidates.update(_best(bm25, present, max(most, _CANDIDATES if cosines else 0)))
    ideal, least = sum(term.rarity for term in query) or 1.0, min(cosines.values(), default=0.0)
    scores = {number: cosines.get(number, least) + float(bm25[number]) / ideal for number in sorted(candidates)}
    return sorted(scores.items(), key=lambda each: -each[1])[:most]


def _best(scores: Floats, present: list[_Term], most: int) -> list[int]:
    """Any `most` passages set a floor for the best. Those with the rarest term set a high one, which saves sorting."""
    sample = min((term.numbers for term in present if len(term.numbers) >= most), key=len, default=None)
    floor = 1e-9 if sample is None else np.partition(scores[sample], -most)[-most]
    above = np.flatnonzero(scores >= floor)
    return list(above[np.argsort(-scores[above], kind="stable")[:most]].tolist())


def _reranked(model: str, query: str, found: list[Found]) -> list[Found]:
    scores = reranker(model).score(query, [f"{each.source.partition('#')[2]}\n{each.text}" for each in found])
    rescored = [Found(each.source, each.text, round(score, 4)) for each, score in zip(found, scores, strict=True)]
    return sorted(rescored, key=lambda each: -each.score)
