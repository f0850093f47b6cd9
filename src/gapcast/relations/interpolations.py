"""Find synthetic rows that lie on the line between two rows of their class, as SMOTE makes them."""

import numpy as np

from gapcast.arrays import Floats, Indices
from gapcast.relations.measurements import condensed, nearest
from gapcast.threads import SINGLE_THREADED_BLAS

# SMOTE joins a row to one of its five nearest. Other synthetic rows crowd in between.
_NEIGHBOURS = 20
_PAIRS = _NEIGHBOURS * (_NEIGHBOURS - 1) / 2
# A line along fewer columns than this is one of the table's own, such as a total that equals its one part.
_FEWEST_VARYING = 3
# The first rows, which are in random order, show whether a search of all would find anything.
_SCREENED_ROWS = 96
# The share of real rows that may pass for synthetic.
_CHANCE = 0.002
# A row may be off its line by this share of the line's length, beside what rounding explains.
_SLACK = 0.005
# Rounding to less than this share of a column's standard deviation hardly bends a line.
_FINE_STEP = 1e-3
# A class is synthetic in part if this share of it lies on lines, and so many times the share of another.
_FEWEST_SHARE, _CONTRAST = 0.15, 5
# Fewer rows on lines than this, among those screened or in a class, are chance.
_FEWEST_SCREENED, _FEWEST_SYNTHETIC = 3, 12
# Oversampling stops at about the size of the largest class. Cleaning afterwards may shrink that one.
_MOST_SIZE = 1.5
_FEWEST_ORIGINALS = 3
_CHUNK_ROWS = 2048


class _Lines:
    """SMOTE finds neighbours in the columns' own units. A line is seen best once they are standardised."""

    def __init__(self, measurements: Floats) -> None:
        self._as_given = condensed(measurements, standardise=False)
        self._standardised = condensed(measurements, standardise=True)
        self._measurements = measurements
        # One step in every column, on the scale of the standardised rows.
        self._rounding = np.sqrt(np.square(_steps(measurements)).mean() * self._standardised.var(0).sum())

    def ends(self, rows: Indices, among: Indices) -> tuple[Indices, Indices]:
        """For each row, the two of `among` that it most nearly lies between; and whether it does."""
        chunks = np.array_split(rows, 1 + len(rows) // _CHUNK_ROWS)
        pairs, offsets, lengths = map(
            np.concatenate, zip(*(self._straightest(chunk, among) for chunk in chunks), strict=True)
        )
        # Rows that differ in few columns, as sparse ones do, are easily in line by chance.
        varying = np.count_nonzero(np.subtract(*self._measurements[pairs.T]), axis=1)
        by_chance = lengths * (_CHANCE / _PAIRS) ** (1 / (varying - 1).clip(1))
        oblique = varying >= min(_FEWEST_VARYING, self._measurements.shape[1])
        return pairs, oblique & (offsets < np.minimum(by_chance, self._rounding + _SLACK * lengths))

    def _straightest(self, rows: Indices, among: Indices) -> tuple[Indices, Floats, Floats]:
        """Each row's pair of neighbours, its distance from the line between them, and that line's length."""
        near = among[nearest(self._as_given[rows], self._as_given[among], 1 + _NEIGHBOURS)[1]]
        arms = self._standardised[near] - self._standardised[rows, None]
        left, right = np.triu_indices(near.shape[1], 1)
        with SINGLE_THREADED_BLAS:
            gram = arms @ arms.swapaxes(1, 2)
        squares, products = gram.diagonal(0, 1, 2), gram[:, left, right]
        squared_lengths = (squares[:, left] + squares[:, right] - 2 * products).clip(1e-100)
        # Twice a triangle's area is its base times its height. The row must lie between the two ends.
        areas = np.where(products < 0, (squares[:, left] * squares[:, right] - products**2).clip(0), np.inf)
        best, each = (areas / squared_lengths**2).argmin(1), np.arange(len(rows))
        lengths = np.sqrt(squared_lengths[each, best])
        pairs = np.column_stack([near[each, left[best]], near[each, right[best]]])
        return pairs, np.sqrt(areas[each, best]) / lengths, lengths


def _steps(measurements: Floats) -> Floats:
    """What each column was rounded to, as a share of its standard deviation."""
    head = measurements[:_CHUNK_ROWS] / abs(measurements).max(0)
    differences = np.diff(np.sort(head, axis=0), axis=0)
    return np.asarray(np.where(differences > 0, differences, 1).min(0) / head.std(0).clip(1e-9))


def find_interpolations(measurements: Floats, labels: Indices) -> Indices | None:
    """(rows, 2): the two real rows that each row was made from. A real row has itself twice.

    None if no class has such rows.
    """
    if measurements.shape[1] < 2:
        return None
    # Rounding after the interpolation bends the line, so columns without it are best.
    fine = _steps(measurements) < _FINE_STEP
    measurements = measurements[:, fine] if fine.sum() > _FEWEST_VARYING else measurements
    lines, everyone = _Lines(measurements), np.arange(len(labels))
    if lines.ends(everyone[:_SCREENED_ROWS], everyone)[1].sum() < _FEWEST_SCREENED:
        return None
    members = [
        rows for label in np.unique(labels) if len(rows := everyone[labels == label]) > _FEWEST_SYNTHETIC
    ]
    shares = [lines.ends(rows[: 2 * _SCREENED_ROWS], rows)[1].mean() for rows in members]
    parents = np.stack([everyone, everyone], axis=1)
    for rows, share in zip(members, shares, strict=True):
        # Oversampling leaves the largest class alone. Rounded or curve-like data has lines in every class.
        plain = [
            each for other, each in zip(members, shares, strict=True) if _MOST_SIZE * len(other) >= len(rows)
        ]
        if share < max(_FEWEST_SHARE, _CONTRAST * min(plain)):
            continue
        originals = _peel(lines, rows)
        if _FEWEST_ORIGINALS <= len(originals) <= len(rows) - _FEWEST_SYNTHETIC:
            synthetic = np.setdiff1d(rows, originals)
            parents[synthetic] = lines.ends(synthetic, originals)[0]
    return parents if (parents[:, 0] != everyone).any() else None


def _peel(lines: _Lines, rows: Indices) -> Indices:
    """Remove rows that lie between others until none does. Each round brings farther ends into reach."""
    while (between := lines.ends(rows, rows)[1]).any() and not between.all():
        rows = rows[~between]
    return rows
