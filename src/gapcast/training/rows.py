"""The rows that training sees: in an order of their own, with copies merged.

A fit therefore does not depend on the order of the input, and a copied row does not give its label away to
the fold that left the original out.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gapcast.arrays import Floats, Indices

# A repeated row is a copy if chance would give fewer such rows than this.
_CHANCE = 0.2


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
    repeats: int
    """How many input rows have the features of an earlier one, copies or not."""

    @property
    def copies(self) -> int:
        """How many input rows were merged into others."""
        return int((self.position >= 0).sum()) - len(self.source)

    @property
    def independent(self) -> bool:
        """Whether each input row stands alone, with no copy and no group."""
        return not self.copies and bool(self.groups.max() + 1 == len(self.groups))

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
        _, first, pattern, counts = np.unique(
            pattern, return_index=True, return_inverse=True, return_counts=True
        )
        copied = _find_copied(features, active, active[first], counts)
        order = np.lexsort((weights[active], labels[active], pattern))
        active, pattern = active[order], pattern[order]
        starts_group = np.append(True, np.diff(pattern) != 0) | ~copied[pattern]
        is_new = starts_group | np.append(True, np.diff(labels[active]) != 0)
        shuffle = rng.permutation(int(is_new.sum()))
        merged = shuffle[is_new.cumsum() - 1]
        source, position = np.empty_like(shuffle), np.full(len(labels), -1)
        source[merged], position[active] = active, merged
        summed = np.bincount(merged, weights[active] / _power_of_two(weights.max()))
        ties = ([starts_group.cumsum()] if copied.any() else []) + (
            [] if groups is None else [groups[active]]
        )
        return cls(source, position, summed / summed.mean(), _link(merged, ties), len(active) - len(counts))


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


def _find_copied(features: Floats, active: Indices, examples: Indices, counts: Indices) -> NDArray[np.bool_]:
    """For each distinct row, whether it repeats though it is too unusual to have been observed twice.

    In a table of a few categories equal rows are separate observations, and new rows will equal them too.
    A row's chance is the product of its values' shares. A column's usual value is not counted: zeros of
    one-hot or sparse columns, and filled-in gaps, come together far more often than their shares suggest.
    """
    copied: NDArray[np.bool_] = counts > 1
    repeated = examples[copied]
    expected = np.full(len(repeated), float(len(active)))
    for column in features.T:
        if not (expected >= _CHANCE).any():
            break
        values, tally = np.unique(column[active], return_counts=True)
        shares = tally / len(active)
        if tally.max() >= max(10, 0.1 * len(active)):
            shares[tally.argmax()] = 1
        expected *= shares[values.searchsorted(column[repeated])]
    copied[counts > 1] = expected < _CHANCE
    return copied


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
