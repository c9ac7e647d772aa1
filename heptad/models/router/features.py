"""The router's features: a shortlist of tools for a situation, with a row for each. Training and serving share it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heptad.core.situation import Situation
from heptad.models.arrays import Flags, Floats, Ints
from heptad.models.router.catalogue import MATCHES, Catalogue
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
    parts = [terms for part in _SENTENCE_END.split(situation.request) if (terms := terms_of(part)).words]
    words = {word for part in parts for word in part.words}
    phrases = words.union(*(part.pairs for part in parts))
    texts = (situation.unserved, situation.earlier, situation.reply, situation.result)
    asides = [set(terms_of(text).words) if text else set() for text in texts]
    calls, past = situation.calls, situation.earlier_calls + situation.calls
    history = [f"now {tool}" for tool in calls] + [f"before {tool}" for tool in situation.earlier_calls]
    history += [f"last {bool(calls)} {past[-depth:]}" for depth in (1, 2) if len(past) >= depth]
    return Query(
        situation,
        phrases.union(*(part.pieces for part in parts)),
        words,
        [set(part.words) for part in parts[:_MAX_SENTENCES]] or [words],
        asides,
        Cues(phrases | asides[0], {term(each) for each in history}),
    )


def shortlist(
    catalogue: Catalogue,
    query: Query,
    permitted: Flags | None = None,
    learned: Floats | None = None,
    meanings: Floats | None = None,
    at_least: int = 0,
) -> Shortlist:
    """`learned` is the usage scores and counts, and `meanings` the cosines. Both are NaN for a tool not seen."""
    size, situation = catalogue.size, query.situation
    now, earlier = catalogue.positions(situation.calls), catalogue.positions(situation.earlier_calls)
    words_left = query.words.difference(*(catalogue.words[tool] for tool in now)) if now else set()
    matches = catalogue.by_field.sum([query.terms], len(MATCHES) * size).reshape(-1, size)
    views = catalogue.by_text.sum([*query.asides, words_left, *query.sentences], size)
    scores = np.concatenate((matches, views))
    if permitted is not None:
        scores *= permitted
    shares = scores / (scores.max(axis=1, keepdims=True) + 1e-9)
    first_sentence = len(MATCHES) + len(_VIEWS)
    by_sentence = shares[first_sentence:].max(axis=0)
    prior = _MATCH_WEIGHTS @ shares[: len(MATCHES)] + _VIEW_WEIGHTS @ shares[len(MATCHES) : first_sentence]
    prior += _SENTENCE_WEIGHT * by_sentence
    if meanings is not None:
        prior += _MEANING_WEIGHT * meanings[0]
    history = _history(catalogue, now, earlier)
    prior += _CALLED_WEIGHT * (history[0] > 0)

    chosen = np.zeros(size, bool)
    chosen[_best(prior, permitted, max(_BY_PRIOR, at_least))] = True
    chosen[(earlier + now)[-3:]] = True
    if learned is not None:
        chosen[_best(np.fmax(learned[0] + learned[2] / 2, -1e9), permitted, _BY_USAGE)] = True
    tools = (chosen if permitted is None else chosen & permitted).nonzero()[0]

    sentences = scores[first_sentence:, tools]
    about = (len(query.words), len(sentences), len(situation.calls), len(earlier), len(query.asides[0]))
    rows = np.concatenate(
        (
            [prior[tools]],
            matches[:, tools],
            shares[:first_sentence, tools],
            [by_sentence[tools], sentences.max(axis=0), sentences.argmax(axis=0) / len(sentences)],
            history[:, tools],
            catalogue.lengths[:, tools],
            np.array(about)[:, None].repeat(len(tools), axis=1),
            _beside_best(learned, tools, len(_LEARNED)),
            np.full((1, len(tools)), np.nan) if learned is None else learned[-1:, tools],
            _beside_best(meanings, tools, 2),
        ),
        dtype=np.float32,
    )
    return Shortlist(tools, rows.T)


def _history(catalogue: Catalogue, now: Sequence[int], earlier: Sequence[int]) -> Floats:
    history = np.zeros((5, catalogue.size))
    for row, tools in ((0, now), (2, earlier)):
        for tool in tools:
            history[row, tool] += 1
    for last in (*earlier, *now)[-1:]:
        history[1, last] = 1
        history[3:] = catalogue.branches == catalogue.branches[:, last, None]
    return history


def _best(scores: Floats, permitted: Flags | None, count: int) -> Ints:
    if permitted is not None:
        scores = np.where(permitted, scores, -np.inf)
    return (-scores).argpartition(min(count, len(scores)) - 1)[:count]


def _beside_best(scores: Floats | None, tools: Ints, count: int) -> Floats:
    if scores is None or not len(tools):
        return np.full((2 * count, len(tools)), np.nan)
    chosen = scores[:count, tools]
    return np.concatenate((chosen, chosen - np.fmax.reduce(chosen, axis=1, keepdims=True)))
