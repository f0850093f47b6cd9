"""The trained network and its tangent model, as functions from scaled rows to outputs, (rows, outputs).

Weights are [W_1, ..., W_L, v]. Where each class has its own, every layer has a leading axis of classes.
"""

from collections.abc import Sequence

import numpy as np

from gapcast.arrays import Floats
from gapcast.inference.activations import ACTIVATIONS


def _by_class(weights: Sequence[Floats]) -> list[list[Floats]]:
    """One list of layers for each separate set of weights."""
    return [list(layers) for layers in zip(*weights, strict=True)] if weights[0].ndim == 3 else [[*weights]]


def _as_factors(weights: Sequence[Floats]) -> list[Floats]:
    """Each layer as the (in, out) matrix that multiplies the activations below it, their 1/√m included."""
    first, *upper = weights
    return [first.T, *(np.atleast_2d(layer).T / np.sqrt(len(first)) for layer in upper)]


class NetworkFunction:
    """u_0 = x,  u_l = σ(W_l u_{l−1}) / √m,  Φ = v · u_L."""

    def __init__(self, activation: str, weights: Sequence[Floats]) -> None:
        self._activation = ACTIVATIONS[activation].value
        self._networks = [_as_factors(layers) for layers in _by_class(weights)]

    def __call__(self, rows: Floats) -> Floats:
        outputs = []
        for *hidden_layers, last in self._networks:
            hidden = rows
            for layer in hidden_layers:
                hidden = self._activation(hidden @ layer)
            outputs.append(hidden @ last)
        return np.concatenate(outputs, axis=1)


class TangentFunction:
    """⟨∇Φ(w_0, x), w − w_0⟩, and with `offset` Φ(w_0, x) too."""

    def __init__(
        self, activation: str, initial: Sequence[Floats], weights: Sequence[Floats], offset: bool
    ) -> None:
        self._activation = ACTIVATIONS[activation].value_and_slope
        self._initial = _as_factors(initial)
        changes = [after - before for after, before in zip(weights, initial, strict=True)]
        if offset:
            # Φ(w_0, x) is v_0 · u_L, so it joins the last layer's term.
            changes[-1] = weights[-1]
        self._changes = [_as_factors(layers) for layers in _by_class(changes)]

    def __call__(self, rows: Floats) -> Floats:
        below, slopes = [rows], []
        for layer in self._initial[:-1]:
            value, slope = self._activation(below[-1] @ layer)
            below.append(value)
            slopes.append(slope)
        # A row's gradient in a layer is the outer product of that layer's input and its δ = ∂Φ/∂z.
        deltas = [slopes[-1] * self._initial[-1].T]
        for layer, slope in zip(self._initial[-2:0:-1], slopes[-2::-1], strict=True):
            deltas.insert(0, (deltas[0] @ layer.T) * slope)
        outputs = np.empty((len(rows), len(self._changes)))
        for output, (*hidden_changes, last_change) in zip(outputs.T, self._changes, strict=True):
            output[:] = below[-1] @ last_change[:, 0]
            for inputs, change, delta in zip(below, hidden_changes, deltas, strict=False):
                output += np.einsum("ij,ij->i", inputs @ change, delta)
        return outputs
