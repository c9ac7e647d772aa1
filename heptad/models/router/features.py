"""The router's features: a shortlist of tools for a situation, with a row for each. Training and serving share it."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from heptad.core.situation import Situation
from heptad.models.arrays import Flags, Floats, Ints
from heptad.models.router.catalogue import MATCHES, Catalogue
from heptad.models.router.postings import flatten
from heptad.models.router.terms import term, terms_of
from heptad.models.router.usage import Cues

_VIEWS = ("unserved_requests", "earlier_requests", "reply", "result", "words_left")
_LEARNED = ("asked_by_words", "like_past_requests", "follows_history")
# Each feature, and the way in which it may move a score: 1 up, -1 down, 0 either.
FEATURES = {
    "prior": 1,
    **dict.fromkeys((*MATCHES, *(f"{name}_of_best" for name in MATCHES)), 1),
    **dict.fromkeys((f"{name}_of_best" for name in _VIEWS), 0),
    "sentence_of_best": 1,
    "sentence": 1,
    "sentence_position": 0,
    **dict.fromkeys(("called_now", "called_last", "called_earlier", "same_domain", "same_action"), 0),
    **dict.fromkeys(("name_length", "description_length", "parameters_length"), 0),
    **dict.fromkeys(("request_length", "sentences", "calls", "earlier_calls", "unserved_length"), 0),
    **dict.fromkeys((*_LEARNED, *(f"{name}_below_best" for name in _LEARNED)), 1),
    "times_used": 0,
    **dict.fromkeys(("meaning", "meaning_of_past", "meaning_below_best", "meaning_of_past_below_best"), 1),
}
# How an untrained router weighs each match and each view, both as a share of the best tool's.
_MATCH_WEIGHTS = np.array([1.0, 0.25, 0.15, 0.0, 0.05, 0.2, 0.5, 0.1])
_VIEW_WEIGHTS = np.array([1.0, 0.15, 0.15, 0.1, 0.0])
_SENTENCE_WEIGHT, _CALLED_WEIGHT, _MEANING_WEIGHT = 0.6, -1.0, 3.0
_BY_PRIOR, _BY_USAGE = 20, 8
_MAX_SENTENCES = 8
_SENTENCE_END = re.compile(r"[.?!;]\s+|[。？！；\n]|,? (?:and )?then ")


class Query(NamedTuple):
    """A situation with its text read."""

    situation: Situation
    terms: set[int]  # the request's words, pairs and pieces
    words: set[int]
    sentences: list[set[int]]
    asides: list[set[int]]
    cues: Cues


class Shortlist(NamedTuple):
    tools: Ints
    rows: Floats  # the first feature is the prior, which is all that an untrained router has


def read_query(situation: Situation) -> Query:
    words, phrases, terms, sentences = _read_request(situation.request)
    texts = (situation.unserved, situation.earlier, situation.reply, situation.result)
    asides = [set(terms_of(text).words) if text else set() for text in texts]
    calls, past = situation.calls, situation.earlier_calls + situation.calls
    history = [f"now {tool}" for tool in calls] + [f"before {tool}" for tool in situation.earlier_calls]
    history += [f"last {bool(calls)} {past[-depth:]}" for depth in (1, 2) if len(past) >= depth]
    return Query(situation, terms, words, sentences, asides, Cues(phrases | asides[0], set(map(term, history))))


@lru_cache(maxsize=1024)  # a run's tools are ranked again after most steps
def _read_request(request: str) -> tuple[set[int], set[int], set[int], list[set[int]]]:
    """Its words; those and their pairs; those and their pieces; and the words of each sentence."""
    parts = [terms for part in _SENTENCE_END.split(request) if (terms := terms_of(part)).words]
    words = {word for part in parts for word in part.words}
    phrases = words.union(*(part.pairs for part in parts))
    sentences = [set(part.words) for part in parts[:_MAX_SENTENCES]] or [words]
    return words, phrases, phrases.union(*(part.pieces for part in parts)), sentences


def shortlists(
    catalogue: Catalogue,
    queries: Sequence[Query],
    permitted: Flags,
    learned: Floats | None = None,
    meanings: Floats | None = None,
    at_least: int = 0,
) -> list[Shortlist]:
    """Many at once, since NumPy's cost is mostly per call. Arrays go by query, then by kind of score, then by tool.

    `learned` is the usage scores and counts, and `meanings` the cosines. Both are NaN for a tool not seen.
    """
    now = [catalogue.positions(query.situation.calls) for query in queries]
    earlier = [catalogue.positions(query.situation.earlier_calls) for query in queries]
    scores = _scores(catalogue, queries, now)
    if not permitted.all():
        scores *= permitted[:, None]
    shares = scores / (scores.max(axis=2, keepdims=True) + 1e-9)
    first_sentence = len(MATCHES) + len(_VIEWS)
    by_sentence = shares[:, first_sentence:].max(axis=1)
    prior = _MATCH_WEIGHTS @ shares[:, : len(MATCHES)] + _VIEW_WEIGHTS @ shares[:, len(MATCHES) : first_sentence]
    prior += _SENTENCE_WEIGHT * by_sentence
    if meanings is not None:
        prior += _MEANING_WEIGHT * meanings[:, 0]
    called_now, called_earlier = _counts(now, catalogue.size), _counts(earlier, catalogue.size)
    prior += _CALLED_WEIGHT * (called_now > 0)

    called = [before + since for before, since in zip(earlier, now, strict=True)]
    chosen = _counts([each[-3:] for each in called], catalogue.size) > 0
    _choose_best(chosen, prior, permitted, max(_BY_PRIOR, at_least))
    if learned is not None:
        _choose_best(chosen, np.fmax(learned[:, 0] + learned[:, 2] / 2, -1e9), permitted, _BY_USAGE)
    chosen &= permitted
    asker, tools = chosen.nonzero()

    about = np.array(
        [
            (len(query.words), len(query.sentences), len(query.situation.calls), len(before), len(query.asides[0]))
            for query, before in zip(queries, earlier, strict=True)
        ]
    )[asker]
    last = np.array([each[-1] if each else -1 for each in called])[asker]
    theirs = scores[asker, :, tools].T
    sentences = theirs[first_sentence:]
    rows = np.concatenate(
        (
            [prior[chosen]],
            theirs[: len(MATCHES)],
            shares[asker, :first_sentence, tools].T,
            [by_sentence[chosen], sentences.max(axis=0), sentences.argmax(axis=0) / about[:, 1]],
            [called_now[chosen], tools == last, called_earlier[chosen]],
            (catalogue.branches[:, tools] == catalogue.branches[:, last]) & (last >= 0),
            catalogue.lengths[:, tools],
            about.T,
            _beside_best(learned, chosen, len(_LEARNED)),
            np.full((1, len(tools)), np.nan) if learned is None else [learned[:, -1][chosen]],
            _beside_best(meanings, chosen, 2),
        ),
        dtype=np.float32,
    ).T
    ends = [0, *chosen.sum(axis=1).cumsum().tolist()]
    return [Shortlist(tools[start:end], rows[start:end]) for start, end in pairwise(ends)]


def _scores(catalogue: Catalogue, queries: Sequence[Query], now: Sequence[list[int]]) -> Floats:
    """The matches, the views and the sentences. Queries with fewer sentences than others get empty ones."""
    sentences, texts = max(len(query.sentences) for query in queries), list[Collection[int]]()
    for query, called in zip(queries, now, strict=True):
        words_left = query.words.difference(*(catalogue.words[tool] for tool in called)) if called else ()
        texts += [*query.asides, words_left, *query.sentences, *[()] * (sentences - len(query.sentences))]
    matches = catalogue.by_field.sum([query.terms for query in queries], len(MATCHES) * catalogue.size)
    shape = len(queries), -1, catalogue.size
    return np.concatenate((matches.reshape(shape), catalogue.by_text.sum(texts, catalogue.size).reshape(shape)), axis=1)


def _counts(tools: Sequence[list[int]], size: int) -> Ints:
    columns, rows = flatten(tools)
    return np.bincount(rows * size + columns, minlength=len(tools) * size).reshape(-1, size)


def _choose_best(chosen: Flags, scores: Floats, permitted: Flags, count: int) -> None:
    best = np.where(permitted, -scores, np.inf).argpartition(min(count, scores.shape[1]) - 1)[:, :count]
    chosen[np.arange(len(chosen))[:, None], best] = True


def _beside_best(scores: Floats | None, chosen: Flags, count: int) -> Floats:
    asker, tools = chosen.nonzero()
    if scores is None:
        return np.full((2 * count, len(tools)), np.nan)
    theirs = scores[asker, :count, tools]
    best = np.fmax.reduce(np.where(chosen[:, None], scores[:, :count], np.nan), axis=2)
    return np.concatenate((theirs, theirs - best[asker]), axis=1).T
