"""Draw a table like a given one, to see how often its rows would repeat by chance.

The model is Chow and Liu's tree: each column depends on the one other column that says most about it.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from gapcast.arrays import Floats, Indices

# Rows that are equal by chance in this many of the most varied columns are all but equal in the others.
_MOST_COLUMNS = 64
# The tree is chosen from so many rows, with each column's rarer values pooled beyond so many.
_TREE_ROWS, _TREE_VALUES = 2000, 16


def discrete_columns(features: Floats) -> Indices:
    """Each column's values as codes, the commonest first. One-hot columns become one."""
    columns: list[Floats] = []
    is_indicator = ((features == 0) | (features == 1)).all(0)
    for index, column in enumerate(features.T):
        if index and is_indicator[index - 1] and is_indicator[index] and not columns[-1] @ column:
            columns[-1] = columns[-1] + (index + 1) * column
        else:
            columns.append(column)
    codes = [_by_frequency(column) for column in columns]
    most_varied = np.argsort([-np.count_nonzero(each) for each in codes], kind="stable")[:_MOST_COLUMNS]
    return np.stack([codes[index] for index in most_varied], axis=1)


def _by_frequency(column: Floats) -> Indices:
    _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
    return np.argsort(np.argsort(-counts, kind="stable"))[codes]


def distinct_rows(codes: Indices) -> Indices:
    """Number the distinct rows from 0."""
    multipliers = np.random.default_rng(0).integers(1, 2**63, codes.shape[1], dtype=np.uint64)
    # Two different rows share such a hash about once in 10^18.
    return np.asarray(pd.factorize(codes.astype(np.uint64) @ multipliers)[0])


def draw_like(codes: Indices, rng: np.random.Generator) -> Indices:
    """As many new rows. Each cell is copied from a random real row that agrees in the parent column."""
    order, parents = _tree(codes[:: 1 + len(codes) // _TREE_ROWS])
    drawn = np.empty_like(codes)
    drawn[:, order[0]] = rng.choice(codes[:, order[0]], len(codes))
    for column in order[1:]:
        real, wanted = codes[:, parents[column]], drawn[:, parents[column]]
        counts = np.bincount(real)
        donors = (counts.cumsum() - counts)[wanted] + rng.integers(counts[wanted])
        drawn[:, column] = codes[real.argsort(kind="stable")[donors], column]
    return drawn


def _tree(codes: Indices) -> tuple[Indices, Indices]:
    """The columns, each after its parent, and each one's parent."""
    rows, columns = codes.shape
    pooled = np.minimum(codes, _TREE_VALUES - 1)
    sizes = pooled.max(0) + 1
    starts = sizes.cumsum() - sizes
    indicators = sparse.csr_array(
        (np.ones(codes.size), (pooled + starts).ravel(), np.arange(rows + 1) * columns)
    )
    joint = (indicators.T @ indicators).toarray() / rows
    independent = np.outer(joint.diagonal(), joint.diagonal())
    terms = joint * np.log(np.divide(joint, independent, out=np.ones_like(joint), where=joint > 0))
    information = np.add.reduceat(np.add.reduceat(terms, starts, axis=0), starts, axis=1)
    # Columns with many values seem informative by chance alone, by this much.
    information -= np.outer(sizes - 1, sizes - 1) / (2 * rows)
    order, parents = breadth_first_order(minimum_spanning_tree(information.max() + 1 - information), 0, False)
    return order, parents
