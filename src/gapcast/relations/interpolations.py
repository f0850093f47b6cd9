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
# The share of real rows that may pass for synthetic, and the widest bend in radians that rounding explains.
_CHANCE, _WIDEST_BEND = 0.002, 0.05
# A class is synthetic in part if this share of it lies on lines, and so many times the share of another.
_FEWEST_SHARE, _CONTRAST = 0.15, 5
# Fewer rows on lines than this, among those screened or in a class, are chance.
_FEWEST_SCREENED, _FEWEST_SYNTHETIC = 3, 12
# Oversampling stops at about the size of the largest class. Cleaning afterwards may shrink that one.
_MOST_SIZE = 1.5
_FEWEST_ORIGINALS = 3
_CHUNK_ROWS = 2048


class _Lines:
    """SMOTE finds neighbours in the columns' own units. A bend is seen best once they are standardised."""

    def __init__(self, measurements: Floats) -> None:
        self._as_given = condensed(measurements, standardise=False)
        self._standardised = condensed(measurements, standardise=True)
        self._measurements = measurements

    def ends(self, rows: Indices, among: Indices) -> tuple[Indices, Indices]:
        """For each row, the two of `among` that it most nearly lies between; and whether it does."""
        ends, cosines = [], []
        for chunk in np.array_split(rows, 1 + len(rows) // _CHUNK_ROWS):
            near = among[nearest(self._as_given[chunk], self._as_given[among], 1 + _NEIGHBOURS)[1]]
            directions = self._standardised[near] - self._standardised[chunk, None]
            directions /= np.sqrt(np.einsum("ijk,ijk->ij", directions, directions)).clip(1e-300)[:, :, None]
            with SINGLE_THREADED_BLAS:
                table = (directions @ directions.swapaxes(1, 2)).reshape(len(chunk), -1)
            pair = np.stack(np.divmod(table.argmin(1), near.shape[1]), axis=1)
            ends.append(np.take_along_axis(near, pair, 1))
            cosines.append(table.min(1))
        pairs = np.concatenate(ends)
        # Rows that differ in few columns, as sparse ones do, are easily in line by chance.
        varying = np.count_nonzero(np.subtract(*self._measurements[pairs.T]), axis=1)
        bend = np.minimum(_WIDEST_BEND, (_CHANCE / _PAIRS) ** (1 / (varying - 1).clip(1)))
        oblique = varying >= min(_FEWEST_VARYING, self._measurements.shape[1])
        return pairs, oblique & (np.concatenate(cosines) < -np.cos(bend))


def find_interpolations(measurements: Floats, labels: Indices) -> Indices | None:
    """(rows, 2): the two real rows that each row was made from. A real row has itself twice.

    None if no class has such rows.
    """
    # A column of whole numbers was rounded after the interpolation, which bends the line.
    fractional = (measurements[:_CHUNK_ROWS] % 1 != 0).any(0)
    measurements = measurements[:, fractional] if fractional.sum() > 2 else measurements
    if measurements.shape[1] < 2:
        return None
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
