"""Test whether rows that share a code are more alike than rows that do not."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from gapcast.arrays import Floats, Indices

# Pairs of rows from which to estimate how alike two unrelated rows are.
_RANDOM_PAIRS = 2000
# Neighbours are tried in blocks of 3, 12, 48, ... rows.
_SMALLEST_BLOCK, _BLOCK_GROWTH = 3, 4


def sums_by(codes: Indices, vectors: Floats) -> Floats:
    """The sum of the vectors of each code."""
    members = sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))
    return np.asarray(members @ vectors)


def centred_within(codes: Indices, vectors: Floats) -> Floats:
    """Each vector less the mean of those with its code."""
    means: Floats = sums_by(codes, vectors) / np.bincount(codes).clip(1)[:, None]
    return np.subtract(vectors, means[codes], dtype=np.float64)


class Clustering(NamedTuple):
    p_value: float
    """The chance of so much likeness among independent rows."""
    variance: float
    """The variance that rows of one code have in common."""


class Residuals:
    """Rows less what their cell explains. A cell is a class, perhaps cut up further."""

    def __init__(self, vectors: Floats, cells: Indices) -> None:
        self._cells, self._cell_sizes = cells, np.bincount(cells)
        self.vectors = centred_within(cells, vectors)
        self._squares = np.einsum("ij,ij->i", self.vectors, self.vectors)
        self.variance = float(self._squares.mean())
        # The test sees only directions, so that a pair of outliers cannot decide it.
        floor = 1e-6 * self.variance + 1e-300
        self.directions = centred_within(cells, self.vectors / np.sqrt(self._squares + floor)[:, None])
        self._direction_squares = np.einsum("ij,ij->i", self.directions, self.directions)
        rng, rows = np.random.default_rng(0), len(vectors)
        left = rng.integers(rows, size=min(_RANDOM_PAIRS, 4 * rows))
        right = (left + rng.integers(1, max(2, rows), size=len(left))) % rows
        self._mean_square_product = np.mean(np.einsum("ij,ij->i", *self.directions[[left, right]]) ** 2)

    def clustering(self, codes: Indices) -> Clustering:
        """An analysis of variance, summed over all dimensions, with Satterthwaite's degrees of freedom."""
        sizes = np.bincount(codes).clip(1)
        groups = (1 - 1 / sizes).sum()
        if not groups * self._mean_square_product > 0:
            return Clustering(1.0, 0.0)
        # Centring makes the rows of a cell unlike each other: each row's products with the rest add up to
        # minus its own square. This is the share of the rest that are in its group.
        together = pd.factorize(codes * len(self._cell_sizes) + self._cells)[0]
        own_share = (np.bincount(together)[together] - 1) / (self._cell_sizes[self._cells] - 1).clip(1)

        def products_within(vectors: Floats, squares: Floats) -> float:
            sums = sums_by(codes, vectors)
            return float(
                (
                    (np.einsum("ij,ij->i", sums, sums) - np.bincount(codes, squares * (1 - own_share)))
                    / sizes
                ).sum()
            )

        freedom = groups * self._direction_squares.mean() ** 2 / self._mean_square_product
        excess = products_within(self.directions, self._direction_squares)
        statistic = freedom + excess * np.sqrt(freedom / (groups * self._mean_square_product))
        p_value = float(special.chdtrc(freedom, max(0, statistic)))
        if p_value > 0.5:
            return Clustering(p_value, 0.0)
        return Clustering(p_value, products_within(self.vectors, self._squares) / (sizes - 1).sum())

    def along(self, positions: Indices, sequences: Indices, labels: Indices | None) -> Clustering:
        """The clearest clustering of neighbours, at any scale. `positions` count from 0 in each sequence.

        With `labels`, the neighbours of one class are tried too.
        """
        found, size = [], _SMALLEST_BLOCK
        while size <= max(_SMALLEST_BLOCK, (positions.max() + 1) / 2):
            blocks = positions // size
            starts = np.zeros(sequences.max() + 1, dtype=np.intp)
            np.maximum.at(starts, sequences, blocks + 1)
            codes = (starts.cumsum() - starts)[sequences] + blocks
            found.append(self.clustering(codes))
            # Where the rule changes, the classes move in opposite ways, which cancel in a mixed block.
            if labels is not None and size >= _SMALLEST_BLOCK * (labels.max() + 1):
                found.append(self.clustering(codes * (labels.max() + 1) + labels))
            size *= _BLOCK_GROWTH
        # Bonferroni's correction, for having tried each scale.
        return Clustering(min(1.0, len(found) * min(found).p_value), max(each.variance for each in found))
