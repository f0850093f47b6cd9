"""Bring rows into the unit ball, which the theorems assume."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gapcast.arrays import Floats
from gapcast.settings import Scaling

ScalerKind = Scaling | Literal["robust"]

# The quartiles of a normal distribution lie so many standard deviations apart.
_QUARTILE_DEVIATIONS = 1.35
# A spread between the quartiles counts as at least this share of the standard deviation.
_LEAST_SPREAD = 0.1
# Stands in for the first layer's biases, beside rows of typical norm 1.
_CONSTANT = 0.5
_MAX_ANCHORS = 200
# Rows are scaled in batches of about so many cells, whose passing values stay in a CPU's cache.
_BATCH_CELLS = 2**16
# The square of anything larger would overflow.
_LARGEST = 1e150


@dataclass(frozen=True)
class Scaler:
    """A fitted scaling.

    "unit" gives each row norm 1, and "none" changes nothing. "auto" standardises the columns, compresses them
    with asinh, which is linear near the mean and logarithmic far from it, centres them again, appends a
    constant feature, and then gives each row norm 1. "centred" subtracts the mean of a few anchor rows before
    it gives each row norm 1. The other rows then have no say in the features, which the certificates need.
    "robust" is the kernel model's: it compresses the columns about their medians, and rescales no row.

    Attributes
    ----------
    kind : {"auto", "centred", "unit", "none", "robust"}
    centre, factor : ndarray
        A column is standardised as (value − centre) × factor.
    compressed_centre : ndarray
        The mean of the compressed training rows.
    radius : float
        The root mean square norm of the compressed, centred training rows.
    indicators : int
        How many of the columns, at their end, mark levels and gaps. They are only centred.
    anchors : int
        How many of the first training rows gave the centre.

    Examples
    --------
    >>> rows = np.array([[1.0, 200.0], [2.0, 100.0], [6.0, 300.0]])
    >>> np.linalg.norm(Scaler.fit("auto", rows).transform(rows), axis=1).round(12).tolist()
    [1.0, 1.0, 1.0]
    """

    kind: ScalerKind
    centre: Floats
    factor: Floats
    compressed_centre: Floats
    radius: float
    indicators: int = 0
    anchors: int = 0

    @classmethod
    def fit(cls, kind: ScalerKind, rows: Floats, indicators: int = 0) -> "Scaler":
        """Fit to the training rows' features, which must be in random order."""
        if kind == "centred":
            anchors = max(1, min(_MAX_ANCHORS, len(rows) // 8))
            return cls(kind, rows[:anchors].mean(0), np.zeros(0), np.zeros(0), 1.0, anchors=anchors)
        if kind not in ("auto", "robust"):
            return cls(kind, np.zeros(0), np.zeros(0), np.zeros(0), 1.0)
        centre, spread = rows.mean(0), np.ptp(rows, axis=0)
        # A column that differs only by rounding is constant, and a constant column is ignored.
        varies = spread > 4 * np.spacing(abs(centre))
        # Dividing by the range first keeps the squares from overflowing or vanishing.
        factor = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
        _, variance = _moments((rows[batch] - centre) * factor for batch in _batches(rows))
        factor /= np.where(varies, np.sqrt(variance), 1)
        if kind == "robust":
            lower, centre, upper = np.sort(rows, axis=0)[(len(rows) * np.arange(1, 4)) // 4]
            deviations = (upper - lower) * factor / _QUARTILE_DEVIATIONS
            factor /= np.where(deviations > 0, deviations.clip(_LEAST_SPREAD), 1)
            centre[len(centre) - indicators :] = 0
        # Standardised, each level of a category would weigh as much as a whole numeric column.
        factor[len(factor) - indicators :] = 1
        mean, variance = _moments(
            _compress(rows[batch], centre, factor, indicators) for batch in _batches(rows)
        )
        return cls(kind, centre, factor, mean, math.sqrt(variance.sum()) or 1.0, indicators)

    def standardise(self, rows: Floats) -> Floats:
        """The first half of "auto": the columns standardised and compressed, with no row rescaled."""
        return _compress(rows, self.centre, self.factor, self.indicators)

    def transform(self, rows: Floats) -> Floats:
        """Scale features, (rows, width). "auto" adds one column, and "none" returns `rows` itself."""
        if self.kind == "none":
            return rows
        if self.kind == "robust":
            return self.standardise(rows)
        if self.kind != "auto":
            return _unit_rows(rows - self.centre if self.anchors else rows)
        scaled = np.empty((len(rows), rows.shape[1] + 1))
        for batch in _batches(rows):
            part = scaled[batch]
            compressed = _compress(rows[batch], self.centre, self.factor, self.indicators)
            compressed -= self.compressed_centre
            part[:, :-1] = compressed
            part[:, -1] = _CONSTANT * self.radius
            part *= 1 / np.sqrt(np.einsum("ij,ij->i", part, part))[:, None]
        return scaled


def _batches(rows: Floats) -> Iterator[slice]:
    step = max(16, _BATCH_CELLS // max(1, rows.shape[1]))
    return (slice(start, start + step) for start in range(0, len(rows), step))


def _moments(batches: Iterator[Floats]) -> tuple[Floats, Floats]:
    """Each column's mean and variance. The columns are nearly centred, so no digits cancel."""
    rows, sums, squares = 0, np.zeros(1), np.zeros(1)
    for batch in batches:
        rows, sums, squares = (
            rows + len(batch),
            sums + batch.sum(0),
            squares + np.einsum("ij,ij->j", batch, batch),
        )
    mean = sums / rows
    return mean, np.maximum(squares / rows - mean**2, 0)


def _compress(rows: Floats, centre: Floats, factor: Floats, indicators: int) -> Floats:
    """The standardised columns, with asinh of all but the indicators."""
    with np.errstate(over="ignore"):
        standard = rows - centre
        standard *= factor
    measured = standard[:, : len(factor) - indicators]
    # Spelt out, since NumPy's own asinh is not vectorised on most processors.
    size = np.abs(measured)
    if size.max(initial=0) > _LARGEST:
        np.minimum(size, _LARGEST, out=size)
    root = np.square(size)
    root += 1
    size += np.sqrt(root, out=root)
    np.copysign(np.log(size, out=size), measured, out=measured)
    return standard


def _unit_rows(rows: Floats) -> Floats:
    # Dividing by the largest entry first keeps the squares from overflowing or vanishing.
    largest = np.maximum(rows.max(1), -rows.min(1))[:, None]
    unit: Floats = rows / np.where(largest > 0, largest, 1)
    unit /= np.maximum(np.sqrt(np.einsum("ij,ij->i", unit, unit)), 1)[:, None]
    return unit
