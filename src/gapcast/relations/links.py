"""From links between rows to groups of rows."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gapcast.arrays import Indices


def link(rows: int, starts: Indices, ends: Indices) -> Indices:
    """A code for each row, shared by those that are linked directly or through others.

    Groups are numbered in the order of their first rows.
    """
    links = sparse.coo_array((np.ones(len(starts)), (starts, ends)), shape=(rows, rows))
    return np.asarray(connected_components(links, directed=False)[1], dtype=np.intp)


def first_of_each(codes: Indices) -> Indices:
    """For each row, the first one that has its code."""
    _, first, position = np.unique(codes, return_index=True, return_inverse=True)
    return first[position]
