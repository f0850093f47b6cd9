"""The rows that training sees: in an order of their own, with copies merged.

A fit therefore does not depend on the order of the input, a weight of 2 is the same as a copy, and a row's
copy can never give its label away to the fold that left it out.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_CHANCE_COLUMNS = 64


@dataclass(frozen=True)
class TrainingRows:
    source: Indices
    """For each training row, an input row that equals it."""
    position: Indices
    """For each input row, its training row, or −1 if its weight is zero."""
    weights: Floats
    """Scaled to a mean of 1."""
    groups: Indices
    """Sets of rows that must be left out together, numbered in random order."""

    @classmethod
    def arrange(
        cls,
        features: Floats,
        labels: Indices,
        weights: Floats,
        groups: Indices | None,
        rng: np.random.Generator,
    ) -> "TrainingRows":
        """`groups` are codes from 0. Rows of weight zero are dropped."""
        active = np.flatnonzero(weights > 0)
        pattern = _rank_rows(features)[active]
        _, examples, pattern = np.unique(pattern, return_index=True, return_inverse=True)
        copies = len(examples) < len(active) and _repeats_are_copies(features, active[examples])
        order = np.lexsort((weights[active], labels[active], pattern))
        active, pattern = active[order], pattern[order]
        is_new = np.ones(len(active), dtype=bool)
        if copies:
            is_new[1:] = (np.diff(pattern) != 0) | (np.diff(labels[active]) != 0)
        shuffle = rng.permutation(int(is_new.sum()))
        merged = shuffle[is_new.cumsum() - 1]
        source, position = np.empty_like(shuffle), np.full(len(labels), -1)
        source[merged], position[active] = active, merged
        summed = np.bincount(merged, weights[active] / _power_of_two(weights.max()))
        ties = ([pattern] if copies else []) + ([] if groups is None else [groups[active]])
        return cls(source, position, summed / summed.mean(), _link(merged, ties))


def _power_of_two(near: float) -> float:
    """Dividing by it prevents overflow and rounds nothing."""
    return float(np.ldexp(0.5, np.frexp(near)[1]))


def _rank_rows(features: Floats) -> Indices:
    """A rank for each row that depends only on its contents. Equal rows share it."""
    # Adding zero turns −0.0 into 0.0, and gives the contiguous copy that a view as bytes needs.
    as_bytes = np.add(features, 0.0, order="C").view(f"V{features.shape[1] * features.itemsize}").ravel()
    order = as_bytes.argsort()
    ranks = np.zeros(len(order), dtype=np.intp)
    for start in range(1, len(order), 4096):
        pairs = as_bytes[order[start - 1 : start + 4096]]
        ranks[order[start : start + 4096]] = ranks[order[start - 1]] + (pairs[1:] != pairs[:-1]).cumsum()
    return ranks


def _repeats_are_copies(features: Floats, distinct: Indices) -> bool:
    """Whether equal rows are too unlikely to be separate observations.

    In a table of a few categories they are the rule, and new rows will repeat old ones too. They count as
    copies only if some column is a fine measurement and independent columns would rarely give one match.
    """
    columns = np.unique(np.linspace(0, features.shape[1] - 1, _CHANCE_COLUMNS).astype(int))
    counts = [np.unique(features[distinct, column], return_counts=True)[1] for column in columns]
    match = np.prod([np.square(count / len(distinct)).sum() for count in counts])
    return bool(max(map(len, counts)) >= min(200, 0.25 * len(distinct)) and match * len(distinct) ** 2 < 0.1)


def _link(rows: Indices, ties: list[Indices]) -> Indices:
    """Group the rows that share a code in any of `ties`, directly or through others."""
    total = int(rows.max()) + 1
    if not ties:
        return np.arange(total)
    firsts = []
    for codes in ties:
        _, first, code = np.unique(codes, return_index=True, return_inverse=True)
        firsts.append(rows[first[code]])
    starts, ends = np.tile(rows, len(ties)), np.concatenate(firsts)
    links = sparse.coo_array((np.ones(len(starts)), (starts, ends)), shape=(total, total))
    groups: Indices = connected_components(links, directed=False)[1].astype(np.intp)
    return groups
