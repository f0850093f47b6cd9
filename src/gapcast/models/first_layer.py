"""Two sets of coordinates for the first layer, the only one that touches the data.

Each takes its own block of the state, (runs, width, columns).
"""

from collections.abc import Callable

import torch
from torch import Tensor

Preactivations = Callable[[slice, Tensor], object]
"""Writes W_1 x for a slice of the rows to a (runs, width, rows) buffer."""


class DirectLayer:
    """Holds the change of W_1 itself. A gradient costs two products with the data."""

    def __init__(self, initial: Tensor, inputs: Tensor) -> None:
        self.initial = initial
        self.inputs = inputs
        self.columns = inputs.shape[1]
        self._weights = initial.new_empty(0)

    def preactivations(self, block: Tensor) -> Preactivations:
        weights = torch.add(self.initial, block, out=self._weights.resize_(block.shape)).flatten(0, 1)
        return lambda rows, out: torch.mm(weights, self.inputs[rows].T, out=out.flatten(0, 1))

    def on(self, inputs: Tensor) -> Callable[[Tensor], Preactivations]:
        return DirectLayer(self.initial, inputs).preactivations

    def accumulate(self, deltas: Tensor, rows: slice, gradient: Tensor) -> None:
        inputs = self.inputs[rows].expand(len(deltas), -1, -1)
        gradient.baddbmm_(deltas, inputs, beta=1 if rows.start else 0)

    def dual(self, states: Tensor) -> Tensor:
        return states

    def change(self, block: Tensor) -> Tensor:
        return block


class GramLayer:
    """Holds the change of W_1 as A·X, a combination of the n training rows X.

    The block is [A, A·X·Xᵀ]. Its second half is the change of the preactivations, so the forward pass
    and inner products need no product, and a gradient needs one with the n×n Gram matrix.
    """

    def __init__(self, initial: Tensor, inputs: Tensor) -> None:
        self.initial = initial
        self.inputs = inputs
        self.columns = 2 * len(inputs)
        self._gram = inputs @ inputs.T
        self._start = initial @ inputs.T

    def preactivations(self, block: Tensor) -> Preactivations:
        _, moved = block.chunk(2, dim=2)
        return lambda rows, out: torch.add(self._start[:, rows], moved[:, :, rows], out=out)

    def on(self, inputs: Tensor) -> Callable[[Tensor], Preactivations]:
        start, gram = self.initial @ inputs.T, self.inputs @ inputs.T

        def preactivations(block: Tensor) -> Preactivations:
            coefficients, _ = block.chunk(2, dim=2)
            return lambda rows, out: torch.add(start[:, rows], coefficients @ gram[:, rows], out=out)

        return preactivations

    def accumulate(self, deltas: Tensor, rows: slice, gradient: Tensor) -> None:
        coefficients, moved = gradient.chunk(2, dim=2)
        coefficients[:, :, rows] = deltas
        gram = self._gram[rows].expand(len(deltas), -1, -1)
        moved.baddbmm_(deltas, gram, beta=1 if rows.start else 0)

    def dual(self, states: Tensor) -> Tensor:
        """Apply the metric to whole states, which start with this block: ⟨A·X, B·X⟩ = ⟨A, B·X·Xᵀ⟩."""
        dual = states.clone()
        width = len(self.initial)
        coefficients, moved = dual[..., : width * self.columns].unflatten(-1, (width, -1)).chunk(2, dim=-1)
        coefficients.copy_(moved)
        moved.zero_()
        return dual

    def change(self, block: Tensor) -> Tensor:
        return block.chunk(2, dim=2)[0] @ self.inputs


def gram_is_cheaper(rows: int, features: int) -> bool:
    # The products break even at n = 2d; the larger state eats the gain a little earlier.
    return rows <= 1.5 * features
