"""What past decisions say of each tool: which words asked for it, and which calls came before it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from heptad.models.arrays import Floats, Ints
from heptad.models.router.postings import Postings, flatten, postings, totals

_BATCH = 128
_EPOCHS = 3
_STEP = 1.0


class Cues(NamedTuple):
    """The terms of a situation that usage is learned from."""

    words: Collection[int]
    history: Collection[int]


class Usage:
    """Columns are the tools that it was trained with."""

    def __init__(self, counts: Floats, words: Postings, history: Postings) -> None:
        self.counts = counts  # of each tool's decisions
        self.words = words  # two tables side by side: a softmax classifier, and the mean request of each tool
        self.history = history  # a softmax classifier
        self.unused = np.where(counts, 0, np.nan)

    def scores(self, cues: Sequence[Cues]) -> Floats:
        """For each: the log-probability by words, the likeness to past requests, the log-probability by history."""
        width = len(self.counts)
        words, history = zip(*cues, strict=True)
        both = (_scaled_sums(self.words, words, 2 * width), _scaled_sums(self.history, history, width))
        scores = np.concatenate(both, axis=1).reshape(-1, 3, width)
        scores[:, ::2] = _log_softmax(scores[:, ::2])
        return scores


def _scaled_sums(table: Postings, texts: Sequence[Collection[int]], width: int) -> Floats:
    sums = table.sum(texts, width)
    sums /= np.array([[(len(text) or 1) ** 0.5] for text in texts])
    return sums


def learn_usage(cues: Sequence[Cues], gold: Sequence[Sequence[int]], width: int) -> Usage:
    """Each decision is one example for each of its gold tools."""
    examples = [each for each, tools in zip(cues, gold, strict=True) for _ in tools]
    tools = np.array([tool for tools in gold for tool in tools], np.int64)
    texts = [each.words for each in examples]
    classifier, means = _classifier(texts, tools, width), _means(texts, tools, width)
    words = postings(
        np.tile(classifier.terms.repeat(np.diff(classifier.starts)), 2),
        np.concatenate([classifier.columns, means.columns + width]),
        np.concatenate([classifier.weights, means.weights]),
    )
    history = _classifier([each.history for each in examples], tools, width)
    return Usage(np.bincount(tools, minlength=width).astype(float), words, history)


def _met(texts: Sequence[Collection[int]], tools: Ints) -> Postings:
    """A weight exists only where a term has met a tool, which keeps a model as small as its data."""
    terms, rows = flatten(texts)
    return postings(terms, tools[rows], np.bincount(rows)[rows] ** -0.5)


def _means(texts: Sequence[Collection[int]], tools: Ints, width: int) -> Postings:
    table = _met(texts, tools)
    spread = np.diff(table.starts)
    rarity = np.log((width + 1) / spread.repeat(spread))
    weights = np.sqrt(table.weights) * rarity
    lengths = np.sqrt(totals(table.columns, weights**2, width))
    return table._replace(weights=rarity * weights / lengths[table.columns])


def _classifier(texts: Sequence[Collection[int]], tools: Ints, width: int) -> Postings:
    """Softmax regression by AdaGrad."""
    table = _met(texts, tools)
    weights, squares = np.zeros(len(table.weights)), np.full(len(table.weights), 0.01)
    order = np.random.default_rng(0).permutation([at for at, text in enumerate(texts) if text]).astype(np.int64)
    for start in list(range(0, len(order), _BATCH)) * _EPOCHS:
        batch = order[start : start + _BATCH]
        terms, rows = flatten([texts[at] for at in batch])
        positions, counts = table.entries(terms)
        cells = table.columns[positions] + (rows * width).repeat(counts)
        scale = np.bincount(rows)[:, None] ** -0.5
        error = np.exp(_log_softmax(totals(cells, weights[positions], len(batch) * width).reshape(-1, width) * scale))
        error[np.arange(len(batch)), tools[batch]] -= 1
        touched, _ = table.entries(np.unique(terms))
        gradient = totals(positions, (error * scale).ravel()[cells], len(weights))[touched]
        squares[touched] += gradient**2
        weights[touched] -= _STEP * gradient / np.sqrt(squares[touched])
    return table._replace(weights=weights)


def _log_softmax(scores: Floats) -> Floats:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))
