"""The rows that a fit saw, kept for the audit and the report."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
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


def fingerprint(facts: object, *arrays: NDArray[Any] | None) -> str:
    digest = hashlib.sha256(ascii(facts).encode())
    for array in arrays:
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
