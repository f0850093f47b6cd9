"""A file that is merely sorted by a column has neighbours that are alike too. Take out what that explains."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gapcast.arrays import Floats, Indices
from gapcast.relations.clustering import centred_within, sums_by

# A column with more values is a quantity or a group's number, and not a kind of row.
_FEW_VALUES = 10
# The other columns' dependence on a quantity is taken as linear within bins of so many rows and values.
_BIN_ROWS, _BIN_VALUES = 40, 6
# A count has a few very common values. Groups' numbers are about equally common.
_UNEVEN = 8
# With fewer rows to a run of ties, any column is in order by chance.
_FEWEST_TIES = 3
_MOST_KEYS = 8
_LEAST_UNEXPLAINED = 0.25
# Most columns are out of order within so many rows, which spares a pass over the others.
_HEAD_ROWS = 128


def find_sort_keys(columns: Floats, is_category: NDArray[np.bool_], sequences: Indices) -> list[int]:
    """The columns that each sequence of rows is sorted by, the first key first."""
    keys: list[int] = []
    tied = np.diff(sequences) == 0
    while len(keys) < _MOST_KEYS and len(sequences) >= _FEWEST_TIES * (1 + np.count_nonzero(~tied)):
        found = [
            index
            for index in np.flatnonzero(_may_be_keys(columns[:_HEAD_ROWS], tied[: _HEAD_ROWS - 1])).tolist()
            if _is_key(columns[:, index], tied, is_category[index])
        ]
        if not found:
            break
        # Of two columns that are both in order, the coarser may be the first key and the finer the second.
        keys.append(min(found, key=lambda index: _changes(columns[:, index]).sum()))
        tied &= ~_changes(columns[:, keys[-1]])
    return keys


def _may_be_keys(head: Floats, tied: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A key only rises or only falls, or else none of its few values comes back within a run of ties."""
    filled = np.where(np.isnan(head), np.inf, head)
    ordered, runs = np.sort(filled, axis=0), 1 + np.count_nonzero(~tied)
    other_values = np.count_nonzero(ordered[1:] != ordered[:-1], axis=0)
    changes = np.count_nonzero((filled[1:] != filled[:-1])[tied], axis=0)
    steps = np.diff(head, axis=0)[tied]
    monotone = ~((steps > 0).any(0) & (steps < 0).any(0))
    return np.asarray(monotone | ((2 * changes < len(steps)) & (changes <= runs * other_values)))


def _changes(column: Floats) -> NDArray[np.bool_]:
    """Whether each row differs from the one before it. Two gaps do not."""
    return np.asarray(np.diff(pd.factorize(column)[0]) != 0)


def _is_key(column: Floats, tied: NDArray[np.bool_], is_category: bool) -> bool:
    # A sort puts the gaps at one end.
    for gap in (np.inf, -np.inf):
        filled = np.where(np.isnan(column), gap, column)
        rises, falls = (filled[1:] > filled[:-1])[tied].any(), (filled[1:] < filled[:-1])[tied].any()
        if not (rises and falls):
            return bool(rises or falls)
    # Levels may be sorted in any order, so it is enough that none comes back.
    codes, values = pd.factorize(column, use_na_sentinel=False)
    runs = np.append(0, np.cumsum(~tied))
    stretches = 1 + np.count_nonzero((np.diff(codes) != 0) | ~tied)
    return (is_category or len(values) <= _FEW_VALUES) and stretches == len(
        pd.unique(runs * len(values) + codes)
    )


def without_sort_keys(
    vectors: Floats, labels: Indices, keys: Floats, is_category: NDArray[np.bool_]
) -> tuple[Floats, Indices]:
    """The vectors less their trend in the keys, (rows, keys), and the cells within which it was fitted."""
    cells, quantities = labels, []
    for key, category in zip(keys.T, is_category, strict=True):
        values, ranks, counts = np.unique(key, return_inverse=True, return_counts=True)
        is_count = counts.max() > _UNEVEN * np.median(counts) and _BIN_VALUES * len(values) < len(key)
        if not (category or is_count or len(values) <= _FEW_VALUES):
            # Others may follow the key's value or its rank, which differ most in the tails.
            spread = np.nanmax(key) - np.nanmin(key)
            quantities += [
                np.nan_to_num((key - np.nanmin(key)) / spread),
                ~np.isnan(key) * ranks / len(values),
            ]
            bins = max(1, min(len(values) // _BIN_VALUES, len(key) // (_BIN_ROWS * (cells.max() + 1))))
            ranks = np.where(np.isnan(key), bins, ranks * bins // len(values))
        cells = np.unique(cells * (ranks.max() + 1) + ranks, return_inverse=True)[1]
    if not quantities:
        return vectors, cells
    both = centred_within(cells, np.column_stack([*quantities, vectors]))
    for _ in quantities:
        key, both = both[:, :1], both[:, 1:]
        slopes = sums_by(cells, key * both) / (sums_by(cells, key * key) + 1e-12)
        both = both - key * slopes[cells]
    # What is left of a column that nearly follows from the keys is the fit's own error, which is smooth.
    return both * (both.var(0) > _LEAST_UNEXPLAINED * vectors.var(0)), cells
