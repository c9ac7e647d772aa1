"""A sparse table of weights, by term and column, for summing over the terms of a text."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from heptad.models.arrays import Floats, Ints


class Postings(NamedTuple):
    terms: Ints  # sorted, with a last one that matches nothing
    starts: Ints  # of each term's entries
    columns: Ints
    weights: Floats

    def entries(self, terms: Ints) -> tuple[Ints, Ints]:
        """The positions of these terms' entries, and how many each term has."""
        at = self.terms.searchsorted(terms)
        starts = self.starts[at]
        counts = (self.starts[at + 1] - starts) * (self.terms[at] == terms)
        positions = (starts + counts - counts.cumsum()).repeat(counts)
        return positions + np.arange(len(positions)), counts

    def sum(self, texts: Sequence[Collection[int]], width: int) -> Floats:
        """A row for each text."""
        terms, rows = flatten(texts)
        positions, counts = self.entries(terms)
        cells = self.columns[positions] + (rows * width).repeat(counts)
        return totals(cells, self.weights[positions], len(texts) * width).reshape(len(texts), width)


def postings(terms: Ints, columns: Ints, weights: Floats) -> Postings:
    """Entries with the same term and column are added up."""
    order = np.lexsort((columns, terms))
    terms, columns = terms[order], columns[order]
    first = (np.diff(terms, prepend=-1) != 0) | (np.diff(columns, prepend=-1) != 0)
    summed = totals(first.cumsum() - 1, weights[order], 0)
    distinct, starts = np.unique(terms[first], return_index=True)
    end = np.iinfo(np.int64).max
    return Postings(np.append(distinct, end), np.append(starts, [len(summed)] * 2), columns[first], summed)


def flatten(texts: Sequence[Collection[int]]) -> tuple[Ints, Ints]:
    """Every term, and the number of the text that it is from."""
    sizes = list(map(len, texts))
    return np.fromiter(chain.from_iterable(texts), np.int64, sum(sizes)), np.arange(len(texts)).repeat(sizes)


def totals(cells: Ints, weights: Floats, size: int) -> Floats:
    return np.asarray(np.bincount(cells, weights, size), np.float64)
