"""The rows that a fit saw, kept for the audit and the report."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from gapcast.arrays import Floats, Indices


@dataclass(frozen=True)
class TrainingRecord:
    inputs: NDArray[Any]
    """The scaled rows, in training's own order and precision, with copies merged."""
    labels: Indices
    weights: Floats
    position: Indices
    """For each input row, its row in `inputs`, or −1 if its weight was zero."""
    input_labels: Indices
    """Each input row's class."""
    grouped: bool
    coefficients: NDArray[Any] | None
    """For the tangent model, (heads, n): w − w_0 = Σ_i c_i ∇Φ(w_0, x_i)."""
