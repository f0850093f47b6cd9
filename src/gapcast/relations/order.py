"""The order of a file betrays its hidden batches: rows that were collected together stand together."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapcast.arrays import Floats, Indices
from gapcast.relations.clustering import Residuals
from gapcast.relations.measurements import condensed
from gapcast.relations.sort_keys import find_sort_keys, without_sort_keys

# The share of independent tables that the screen may pass on to the extra folds.
_SIGNIFICANCE = 0.004
# The share of the variance that neighbours must have in common. A sort key leaves about the larger.
_LEAST_SHARED, _LEAST_SHARED_IF_SORTED = 0.002, 0.03
# Labels come in runs if this share of the neighbours that would differ by chance do not.
_RUNS_OF_LABELS = 0.35
_FEWEST_FOLDS = 3
# In batches of m rows, the covariance at distances h to 2h has faded to 15% when h is 0.58 m.
_FADED, _FADED_AT = 0.15, 0.58
_MOST_CENTRING = 1 / _FEWEST_FOLDS
# A cut may miss the end of a batch by a few rows. So a run does not train on the rows that are within this
# share of a batch's length from its fold.
_MARGIN = 0.2


class Stretches(NamedTuple):
    """Each array has an entry for each row, in the file's order."""

    folds: Indices
    batches: Indices
    """A guess at the batches, each within one fold."""
    beside: Indices
    """(rows, 2): the folds a margin before and after the row."""


class FileOrder:
    """The rows as one sequence, or as one for each class where the labels come in runs.

    `vectors` are standardised features and `columns` the typed columns, both in the file's order.
    """

    def __init__(
        self, vectors: Floats, columns: Floats, is_category: NDArray[np.bool_], labels: Indices
    ) -> None:
        shares = np.bincount(labels) / len(labels)
        in_runs = np.mean(np.diff(labels) != 0) < (1 - _RUNS_OF_LABELS) * (1 - shares @ shares)
        # A batch then has one class, or has the same place among the rows of each class.
        self._order = labels.argsort(kind="stable") if in_runs else np.arange(len(labels))
        if in_runs:
            vectors, columns, labels = vectors[self._order], columns[self._order], labels[self._order]
        self._sequences = labels if in_runs else np.zeros_like(labels)
        self._mixed_labels = None if in_runs else labels
        keys = find_sort_keys(columns, is_category, self._sequences)
        self._residuals = Residuals(*without_sort_keys(vectors, labels, columns[:, keys], is_category[keys]))
        least = _LEAST_SHARED_IF_SORTED * vectors.var(0).sum() if keys else 0.0
        self._least_shared = max(least, _LEAST_SHARED * self._residuals.variance)

    def neighbours_are_alike(self) -> bool:
        positions = np.arange(len(self._order)) - self._sequences.searchsorted(self._sequences)
        found = self._residuals.along(positions, self._sequences, self._mixed_labels)
        return found.p_value < _SIGNIFICANCE and found.variance > self._least_shared

    def batches(self, most_folds: int) -> Stretches:
        """Cut each sequence into stretches, at the places where one batch most likely ends."""
        vectors = condensed(self._residuals.vectors, standardise=False)
        sequences = np.split(vectors, np.flatnonzero(np.diff(self._sequences)) + 1)
        length = _batch_length(sequences)
        folds = int(np.clip(round(len(vectors) / length), min(_FEWEST_FOLDS, most_folds), most_folds))
        fold_of_row, batch_of_row, dealt, batches = [], [], 0, 0
        for sequence in sequences:
            changes = _changes(sequence, length)
            edges = _cut(changes, 0, len(sequence), min(folds, round(len(sequence) / length)), length)
            for start, stop in itertools.pairwise(edges):
                inner = _cut(changes, start, stop, round((stop - start) / length), length)
                # A class of few batches has fewer stretches than there are folds, so they are dealt out.
                fold_of_row.append(np.full(stop - start, dealt % folds))
                batch_of_row.append(batches + np.arange(len(inner) - 1).repeat(np.diff(inner)))
                dealt, batches = dealt + 1, batches + len(inner) - 1
            dealt += -dealt % folds if len(edges) > folds else 0
        back = self._order.argsort()
        in_sequence, places = np.concatenate(fold_of_row), np.arange(len(back))
        first, end = (self._sequences.searchsorted(self._sequences, side) for side in ("left", "right"))
        margin = round(_MARGIN * length)
        beside = in_sequence[(places + np.array([[-margin], [margin]])).clip(first, end - 1)].T
        return Stretches(in_sequence[back], np.concatenate(batch_of_row)[back], beside[back])


def _batch_length(sequences: list[Floats]) -> float:
    """Rows at a distance h in batches of m have 1 − h/m of the neighbours' covariance. Find m."""
    longest = max(map(len, sequences))
    covariances, pairs = np.zeros(longest), np.zeros(longest)
    for sequence in sequences:
        rows = len(sequence)
        power = np.square(abs(np.fft.rfft(sequence, 2 * rows, axis=0))).sum(1)
        covariances[:rows] += np.fft.irfft(power)[:rows]
        pairs[:rows] += rows - np.arange(rows)
    # The mean over the distances from h to 2h is less noisy, and sees past a likeness of closer range.
    total, count = covariances.cumsum(), pairs.cumsum()
    distances = np.arange(1, (longest + 1) // 2)
    beyond = (total[2 * distances] - total[distances]) / (count[2 * distances] - count[distances])
    nearest = ((total[1:4] - total[0]) / (count[1:4] - count[0])).max()
    lengths = distances / _FADED_AT
    # Centring has taken a batch's share of its sequence off every covariance.
    centring = np.minimum(_MOST_CENTRING, lengths * len(sequences) / sum(map(len, sequences)))
    share = centring + (1 - centring) * beyond / nearest
    # Where a batch goes through its classes in turn, the likeness dips and comes back.
    at_twice = share[np.minimum(2 * distances, len(share)) - 1]
    faded = (share < _FADED) & (at_twice < 2 * _FADED)
    return float(max(2, lengths[faded.argmax()] if faded.any() else longest / 2))


def _changes(sequence: Floats, length: float) -> Floats:
    """For each place before a row, how much the rows after it differ from those before it."""
    rows, window = len(sequence), max(1, round(length / 2))
    sums = np.concatenate([np.zeros_like(sequence[:1]), sequence.cumsum(0)])
    places = np.arange(1, rows)
    before, after = np.minimum(window, places), np.minimum(window, rows - places)
    difference = (sums[places] - sums[places - before]) / before[:, None]
    difference -= (sums[places + after] - sums[places]) / after[:, None]
    return np.append(0, np.einsum("ij,ij->i", difference, difference) * before * after / (before + after))


def _cut(changes: Floats, start: int, stop: int, pieces: int, length: float) -> list[int]:
    """The edges of about equal pieces, each moved to the clearest change nearby, to keep batches whole."""
    edges = [start]
    for target in np.linspace(start, stop, max(1, pieces) + 1)[1:-1]:
        low = max(edges[-1] + max(1, int(length / 2)), int(target - 0.6 * length))
        high = min(stop - max(1, int(length / 2)), int(target + 0.6 * length) + 1)
        if low <= high:
            edges.append(low + int(changes[low : high + 1].argmax()))
    return [*edges, stop]
