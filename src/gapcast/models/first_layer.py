"""Two sets of coordinates for the first layer, the only one that touches the data.

Each takes its own block of the state, (runs, *shape).
"""

from collections.abc import Callable

import torch
from torch import Tensor

from gapcast.models.base import Pairs

Preactivations = Callable[[slice, Tensor], object]
"""Writes W_1 x for a slice of the rows to a (runs, width, rows) buffer."""


class DirectLayer:
    """Holds the change of W_1 itself. A gradient costs two products with the data."""

    def __init__(self, initial: Tensor, inputs: Tensor) -> None:
        self.initial = initial
        self.inputs = inputs
        self.shape = len(initial), inputs.shape[1]
        self._weights = initial.new_empty(0)

    def preactivations(self, block: Tensor) -> Preactivations:
        weights = torch.add(self.initial, block, out=self._weights.resize_(block.shape)).flatten(0, 1)
        return lambda rows, out: torch.mm(weights, self.inputs[rows].T, out=out.flatten(0, 1))

    def on(self, inputs: Tensor) -> Callable[[Tensor], Preactivations]:
        return DirectLayer(self.initial, inputs).preactivations

    def accumulate(self, deltas: Tensor, rows: slice, gradient: Tensor) -> None:
        inputs = self.inputs[rows].expand(len(deltas), -1, -1)
        gradient.baddbmm_(deltas, inputs, beta=1 if rows.start else 0)

    def pair(self, left: Tensor, right: Tensor) -> Pairs:
        return [(left, right)]

    def change(self, block: Tensor) -> Tensor:
        return block


class GramLayer:
    """Holds the change of W_1 as A·X, a combination of the n training rows X.

    The block is A above A·X·Xᵀ. Its second half is the change of the preactivations, so the forward pass
    and inner products need no product, and a gradient needs one with the n×n Gram matrix.
    """

    def __init__(self, initial: Tensor, inputs: Tensor) -> None:
        self.initial = initial
        self.inputs = inputs
        self.shape = 2 * len(initial), len(inputs)
        self._gram = inputs @ inputs.T
        self._start = initial @ inputs.T

    def preactivations(self, block: Tensor) -> Preactivations:
        _, moved = block.chunk(2, dim=1)
        return lambda rows, out: torch.add(self._start[:, rows], moved[:, :, rows], out=out)

    def on(self, inputs: Tensor) -> Callable[[Tensor], Preactivations]:
        start, gram = self.initial @ inputs.T, self.inputs @ inputs.T

        def preactivations(block: Tensor) -> Preactivations:
            coefficients, _ = block.chunk(2, dim=1)
            return lambda rows, out: torch.add(start[:, rows], coefficients @ gram[:, rows], out=out)

        return preactivations

    def accumulate(self, deltas: Tensor, rows: slice, gradient: Tensor) -> None:
        coefficients, moved = gradient.chunk(2, dim=1)
        coefficients[:, :, rows] = deltas
        gram = self._gram[rows].expand(len(deltas), -1, -1)
        moved.baddbmm_(deltas, gram, beta=1 if rows.start else 0)

    def pair(self, left: Tensor, right: Tensor) -> Pairs:
        """Of whole states, which start with this block: ⟨A·X, B·X⟩ = ⟨A, B·X·Xᵀ⟩."""
        half = self._start.numel()
        return [
            (left[..., :half], right[..., half : 2 * half]),
            (left[..., 2 * half :], right[..., 2 * half :]),
        ]

    def change(self, block: Tensor) -> Tensor:
        return block.chunk(2, dim=1)[0] @ self.inputs


def gram_is_cheaper(rows: int, features: int) -> bool:
    # The products break even at n = 2d, but the fast solver passes over the larger state many times.
    return rows <= features


def state_columns(rows: int, features: int) -> int:
    """The numbers that the state holds for each unit, in the cheaper coordinates."""
    return 2 * rows if gram_is_cheaper(rows, features) else features
