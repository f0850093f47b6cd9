"""The network of Theorem 2.1, with hand-written forward and backward passes.

u_0 = x,  u_l = σ(W_l u_{l−1}) / √m  for l = 1..L,  Φ = v · u_L.

With K outputs, v is a (K, m) matrix.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial

import numpy as np
import torch
from torch import Tensor

from gapcast.arrays import Floats
from gapcast.models.activations import ACTIVATIONS
from gapcast.models.base import Pairs
from gapcast.models.factors import Factors
from gapcast.models.first_layer import DirectLayer, GramLayer, Preactivations, gram_is_cheaper
from gapcast.models.passes import Chunk, Passes
from gapcast.models.runs import Runs


def draw_weights(
    features: int, width: int, depth: int, rng: np.random.Generator, outputs: int = 1
) -> list[Floats]:
    """[W_1, ..., W_L, v] from N(0, 1). Both precisions hold the values exactly, so they start alike."""
    shapes = [
        (width, features),
        *[(width, width)] * (depth - 1),
        (width,) if outputs == 1 else (outputs, width),
    ]
    return [rng.standard_normal(shape, dtype=np.float32).astype(np.float64) for shape in shapes]


def mirror(weights: list[Floats]) -> None:
    """Make the second half of each layer's units repeat the first, and cancel it in the output.

    Every weight is still N(0, 1), but the network starts as the zero function. Otherwise it starts as a
    random one, which training removes only near the training rows. The width must be even.
    """
    first, *middle, last = weights
    half = len(first) // 2
    first[half:] = first[:half]
    for layer in middle:
        # Swapping the halves keeps the gradients of the layers below from cancelling too.
        layer[half:] = np.roll(layer[:half], half, axis=1)
    last[..., half:] = -last[..., :half]


def count_parameters(features: int, width: int, depth: int, outputs: int = 1) -> int:
    return width * (features + width * (depth - 1) + outputs)


class Network:
    """The network on its training rows: a `Model`.

    Work goes through the rows in chunks, so the buffers do not grow with n. `chunk_rows` and `gram`
    change the cost and never the result; by default they are chosen from the shapes.
    """

    convex = False

    def __init__(
        self,
        initial: Sequence[Tensor],
        activation: str,
        inputs: Tensor,
        *,
        chunk_rows: int | None = None,
        gram: bool | None = None,
    ) -> None:
        self.initial = initial
        self.activation = activation
        self.inputs = inputs
        if gram is None:
            gram = gram_is_cheaper(*inputs.shape)
        self._first = (GramLayer if gram else DirectLayer)(initial[0], inputs)
        self._upper = [torch.atleast_2d(weights) for weights in initial[1:]]
        self._scale = len(initial[0]) ** -0.5
        self._passes = cache(
            partial(Passes, self._upper, ACTIVATIONS[activation].apply, chunk_rows=chunk_rows)
        )
        self._shapes = [self._first.shape, *(tuple(w.shape) for w in self._upper)]
        self._sizes = [rows * columns for rows, columns in self._shapes]
        self.size = sum(self._sizes)

    def gradient(self, state: Tensor, runs: Runs, out: Tensor) -> Tensor:
        first_gradient, *upper_gradients = self.blocks(out)
        outputs = []
        for rows, chunk in self._chunks(state, self._first.preactivations, len(self.inputs)):
            outputs.append(chunk.forward())
            first_delta, *deltas = chunk.backward(runs.residuals(outputs[-1], rows))
            self._first.accumulate(first_delta, rows, first_gradient)
            for gradient, delta, hidden in zip(upper_gradients, deltas, chunk.hidden, strict=True):
                # beta=0 overwrites the old gradient, even where it holds NaN.
                gradient.baddbmm_(delta, hidden.mT, beta=1 if rows.start else 0, alpha=self._scale)
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=2)

    def pair(self, left: Tensor, right: Tensor) -> Pairs:
        return self._first.pair(left, right)

    def evaluator(self, inputs: Tensor) -> Callable[[Tensor], Tensor]:
        first = self._first.on(inputs)
        return lambda state: torch.cat(
            [chunk.forward() for _, chunk in self._chunks(state, first, len(inputs))], 2
        )

    def changes(self, state: Tensor) -> list[Tensor]:
        """w − w_0 as [W_1, ..., W_L, v], each with a leading axis of runs."""
        first, *middle, last = self.blocks(state)
        return [self._first.change(first), *middle, last.view(-1, *self.initial[-1].shape)]

    def factors(self, state: Tensor | None = None, stop: int | None = None) -> Iterator[Factors]:
        """A one-output network's ∇Φ for the rows before `stop`, chunk by chunk, at one run's `state` or w_0.

        The tensors are views of buffers that the next chunk overwrites.
        """
        state = self.inputs.new_zeros(1, self.size) if state is None else state
        for rows, chunk in self._chunks(state, self._first.preactivations, len(self.inputs[:stop])):
            outputs = chunk.forward()
            deltas = [delta[0].T for delta in chunk.backward(torch.ones_like(outputs))]
            below = [self.inputs[rows], *(hidden[0].T.mul_(self._scale) for hidden in chunk.hidden)]
            yield Factors(rows, outputs[0, 0], deltas, below)

    @cached_property
    def lipschitz(self) -> float:
        if len(self._upper[-1]) == 1:
            squares = [factors.squared_norms() for factors in self.factors()]
        else:
            start = self.inputs.new_zeros(1, self.size)
            chunks = self._chunks(start, self._first.preactivations, len(self.inputs))
            squares = [chunk.squared_gradient_norms(self.inputs[rows]).amax(0) for rows, chunk in chunks]
        return float(torch.cat(squares).max().sqrt())

    def on(self, inputs: Tensor) -> "Network":
        """The same initial network on other rows, with a state that is the plain change of the weights."""
        return Network(self.initial, self.activation, inputs, gram=False)

    def _chunks(
        self, state: Tensor, first_layer: Callable[[Tensor], Preactivations], total: int
    ) -> Iterator[tuple[slice, Chunk]]:
        first, *upper = self.blocks(state)
        return self._passes(len(state)).over(total, first_layer(first), upper)

    def blocks(self, state: Tensor) -> list[Tensor]:
        """Views of a state, one (runs, out, in) block per layer."""
        pieces = state.split_with_sizes(self._sizes, dim=1)
        return [piece.view(-1, *shape) for piece, shape in zip(pieces, self._shapes, strict=True)]
