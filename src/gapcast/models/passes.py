"""Forward and backward passes above the first layer, a chunk of rows at a time, in reused buffers.

Buffers are (runs, width, rows): with rows last, every product has the layout that BLAS runs fastest.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from gapcast.models.activations import Activation
from gapcast.models.first_layer import Preactivations

# Numbers per buffer. On a CPU the buffers should stay in cache; a GPU wants few, large calls.
_CPU_BUFFER = 2**19
_GPU_BUFFER = 2**25
# Products slow down on few rows, so a batch of many runs may outgrow the cache.
_FEWEST_ROWS, _AMPLE_ROWS, _AMPLE_BUFFER = 256, 1024, 2**23


class Chunk:
    """Views of the buffers for a number of rows. Their contents last until the next chunk's pass."""

    def __init__(self, memory: Tensor, weights: list[Tensor], activation: Activation) -> None:
        self._scratch, *buffers = memory.unbind()
        self._weights = weights
        self._transposed = [layer.mT for layer in weights]
        self._activation = activation
        self.hidden = buffers[: len(weights)]
        """σ(z_l) for l = 1..L."""
        self._slopes = buffers[len(weights) :]

    def forward(self) -> Tensor:
        """Φ, (runs, outputs, rows), from z_1 in `hidden[0]`."""
        for layer, (hidden, slopes) in enumerate(zip(self.hidden, self._slopes, strict=True)):
            if layer:
                torch.bmm(self._weights[layer - 1], self.hidden[layer - 1], out=hidden)
            self._activation(hidden, slopes, self._scratch)
        return torch.bmm(self._weights[-1], self.hidden[-1])

    def backward(self, residuals: Tensor) -> list[Tensor]:
        """residual · ∂Φ/∂z_l for l = 1..L+1, where z_{L+1} = Φ. Call it once per forward pass."""
        if residuals.shape[1] == 1:
            # With one output the product is an outer one, which two scalings do faster.
            delta = self._slopes[-1].mul_(self._transposed[-1]).mul_(residuals)
        else:
            delta = self._slopes[-1].mul_(torch.bmm(self._transposed[-1], residuals, out=self._scratch))
        for layer in reversed(range(len(self._slopes) - 1)):
            delta = self._slopes[layer].mul_(torch.bmm(self._transposed[layer], delta, out=self._scratch))
        return [*self._slopes, residuals]

    def squared_gradient_norms(self, inputs: Tensor) -> Tensor:
        """‖∇Φ_k(x)‖² of the first run, (outputs, rows), in place of both passes. `inputs` are these rows."""
        self.forward()
        width = self.hidden[0].shape[1]
        below = [inputs.square().sum(1), *(hidden[0].square().sum(0) / width for hidden in self.hidden)]
        last, slopes = self._weights[-1][0], [each[0] for each in self._slopes]
        # A layer's gradient is an outer product. The top two layers' norms come for all outputs at once.
        squares = (last.square() @ slopes[-1].square()).mul_(below[-2]).add_(below[-1])
        for total, weights in zip(squares, last, strict=True) if len(slopes) > 1 else ():
            delta = slopes[-1] * weights[:, None]
            for layer in reversed(range(len(slopes) - 1)):
                delta = (self._transposed[layer][0] @ delta).mul_(slopes[layer])
                total.addcmul_(delta.square().sum(0), below[layer])
        return squares


class Passes:
    """Owns the buffers for a number of runs. `initial` is W_2, ..., W_L and then v, one row an output."""

    def __init__(
        self, initial: Sequence[Tensor], activation: Activation, runs: int, chunk_rows: int | None
    ) -> None:
        width = initial[-1].shape[1]
        # Each layer's weights absorb the 1/√m of its input, which saves a pass over the activations.
        self._scale = width**-0.5
        self._initial = [weights * self._scale for weights in initial]
        self._weights = [weights.new_empty(runs, *weights.shape) for weights in initial]
        self._activation = activation
        budget = _CPU_BUFFER if initial[0].is_cpu else _GPU_BUFFER
        ample = min(_AMPLE_ROWS, _AMPLE_BUFFER // (runs * width))
        self._chunk_rows = chunk_rows or max(_FEWEST_ROWS, ample, budget // (runs * width))
        self._shape = (2 * len(initial) + 1, runs, width)
        self._memory = initial[0].new_empty(0)
        self._chunks: dict[int, Chunk] = {}

    def over(
        self, total: int, first: Preactivations, changes: Sequence[Tensor]
    ) -> Iterator[tuple[slice, Chunk]]:
        """Go through `total` rows at the weights w_0 + `changes`. Each chunk comes with z_1 filled in."""
        for initial, change, weights in zip(self._initial, changes, self._weights, strict=True):
            torch.add(initial, change, alpha=self._scale, out=weights)
        for start in range(0, total, self._chunk_rows):
            rows = slice(start, min(start + self._chunk_rows, total))
            chunk = self._chunk(rows.stop - start)
            first(rows, chunk.hidden[0])
            yield rows, chunk

    def _chunk(self, rows: int) -> Chunk:
        if rows not in self._chunks:
            size = math.prod(self._shape) * rows
            if size > len(self._memory):
                self._memory, self._chunks = self._memory.new_empty(size), {}
            memory = self._memory[:size].view(*self._shape, rows)
            self._chunks[rows] = Chunk(memory, self._weights, self._activation)
        return self._chunks[rows]
