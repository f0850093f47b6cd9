"""Bring rows into the unit ball, which the theorems assume."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gapcast.settings import Scaling

Floats = NDArray[np.float64]

# The constant feature, which stands in for the first layer's biases.
_CONSTANT = 0.44
_INSIDE = 0.95


def _row_norms(rows: Floats) -> Floats:
    norms: Floats = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return norms[:, None]


def _unit_rows(rows: Floats) -> Floats:
    # Dividing by the largest entry first keeps the squares from overflowing or vanishing.
    largest = np.maximum(rows.max(1), -rows.min(1))[:, None]
    unit: Floats = rows / np.where(largest > 0, largest, 1)
    unit /= np.maximum(_row_norms(unit), 1)
    return unit


@dataclass(frozen=True)
class Scaler:
    """A fitted scaling.

    "auto" standardises the columns, shrinks the rows until 95% of them fit in the unit ball beside a
    constant feature, and pulls the others onto its surface. "unit" gives each row norm 1, and "none"
    changes nothing.
    """

    kind: Scaling
    centre: Floats
    factor: Floats

    @classmethod
    def fit(cls, kind: Scaling, rows: Floats) -> "Scaler":
        if kind != "auto":
            return cls(kind, np.zeros(0), np.zeros(0))
        centre, spread = rows.mean(0), np.ptp(rows, axis=0)
        factor = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        deviation = ((rows - centre) * factor).std(0)
        factor /= np.where(spread > 0, deviation, 1)
        radius = np.quantile(_row_norms((rows - centre) * factor), _INSIDE)
        return cls(kind, centre, factor / (radius or 1))

    def transform(self, rows: Floats) -> Floats:
        if self.kind == "none":
            return rows
        if self.kind == "unit":
            return _unit_rows(rows)
        scaled = np.empty((len(rows), rows.shape[1] + 1))
        features = np.subtract(rows, self.centre, out=scaled[:, :-1])
        features *= self.factor
        features *= math.sqrt(1 - _CONSTANT**2) / np.maximum(_row_norms(features), 1)
        scaled[:, -1] = _CONSTANT
        return scaled
