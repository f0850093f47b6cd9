"""Bring rows into the unit ball, which the theorems assume."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gapcast.arrays import Floats
from gapcast.settings import Scaling

# Stands in for the first layer's biases, beside rows of typical norm 1.
_CONSTANT = 0.5
_MAX_ANCHORS = 200


def _unit_rows(rows: Floats) -> Floats:
    # Dividing by the largest entry first keeps the squares from overflowing or vanishing.
    largest = np.maximum(rows.max(1), -rows.min(1))[:, None]
    unit: Floats = rows / np.where(largest > 0, largest, 1)
    unit /= np.maximum(np.sqrt(np.einsum("ij,ij->i", unit, unit)), 1)[:, None]
    return unit


def _compress(rows: Floats, centre: Floats, factor: Floats, indicators: int) -> Tensor:
    """asinh of the standardised columns: linear near the mean, logarithmic for outliers."""
    standard = torch.from_numpy(rows - centre).mul_(torch.tensor(factor))
    measured = standard[:, : len(factor) - indicators]
    # Spelt out, since the libraries' own asinh is not vectorised and takes seven times as long.
    size = measured.abs().clamp_(max=1e150)
    torch.copysign(size.square().add_(1).sqrt_().add_(size).log_(), measured, out=measured)
    return standard


@dataclass(frozen=True)
class Scaler:
    """A fitted scaling.

    "unit" gives each row norm 1, and "none" changes nothing. "auto" standardises and compresses the
    columns, centres them again, appends a constant feature, and then gives each row norm 1. "centred"
    subtracts the mean of a few anchor rows before it gives each row norm 1. The other rows then have no
    say in the features, which the certificates need.
    """

    kind: Scaling
    centre: Floats
    factor: Floats
    compressed_centre: Floats
    radius: float
    """The root mean square norm of the compressed, centred rows."""
    indicators: int = 0
    """How many of the columns, at their end, mark categories and gaps."""
    anchors: int = 0
    """How many of the first training rows gave the centre."""

    @classmethod
    def fit(cls, kind: Scaling, rows: Floats, indicators: int = 0) -> "Scaler":
        """The rows must be in random order."""
        if kind == "centred":
            anchors = max(1, min(_MAX_ANCHORS, len(rows) // 8))
            return cls(kind, rows[:anchors].mean(0), np.zeros(0), np.zeros(0), 1.0, anchors=anchors)
        if kind != "auto":
            return cls(kind, np.zeros(0), np.zeros(0), np.zeros(0), 1.0)
        centre, spread = rows.mean(0), np.ptp(rows, axis=0)
        # A column that differs only by rounding is constant, and a constant column is ignored.
        varies = spread > 4 * np.spacing(abs(centre))
        factor = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
        factor /= np.where(varies, ((rows - centre) * factor).std(0), 1)
        # Standardised, each level of a category would weigh as much as a whole numeric column.
        factor[len(factor) - indicators :] = 1
        compressed = _compress(rows, centre, factor, indicators).numpy()
        return cls(
            kind, centre, factor, compressed.mean(0), math.sqrt(compressed.var(0).sum()) or 1.0, indicators
        )

    def transform(self, rows: Floats) -> Floats:
        if self.kind == "none":
            return rows
        if self.kind != "auto":
            return _unit_rows(rows - self.centre if self.anchors else rows)
        compressed = _compress(rows, self.centre, self.factor, self.indicators)
        scaled = compressed.new_empty(len(rows), rows.shape[1] + 1)
        torch.sub(compressed, torch.tensor(self.compressed_centre), out=scaled[:, :-1])
        scaled[:, -1] = _CONSTANT * self.radius
        return scaled.div_(scaled.norm(dim=1, keepdim=True)).numpy()
