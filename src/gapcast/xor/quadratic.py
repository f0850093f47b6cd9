"""Theorem 2.4's network Φ = Σ_i a_i (x·w_i)² / 2m, with fixed balanced signs, on the linear loss.

A step is w_i ← w_i + (η a_i / m) · mean(y (x·w_i) x).
"""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gapcast.arrays import Floats
from gapcast.xor.learner import Learner, Options
from gapcast.xor.lookup import LANES, correlate, project
from gapcast.xor.samples import TILE, Stream, chunks

# Enough rows to pay for building each table, and few enough for their products to stay in cache.
_CHUNK_ROWS = 2048
# Bits in a batch from which threads pay.
_THREADED_BITS = 2**22
# Bits in one call to the compiled code, which Ctrl-C has to wait for.
_TASK_BITS = 2**32
# Weights are brought back to about 1 when they leave this many powers of two either way.
_RANGE = 40


def log_steps(dim: int) -> int:
    """Theorem 2.4's T = ⌈log2 d⌉."""
    return (dim - 1).bit_length()


class Quadratic(Learner):
    """The step is linear in the weights, so they are held over a power of two and never overflow."""

    @staticmethod
    def defaults(dim: int, width: int | None) -> dict[str, float]:
        return {"width": 20, "batch": 6 * dim, "step_size": width or 20, "steps": log_steps(dim)}

    @staticmethod
    def bytes_needed(options: Options, like: Tensor) -> int:
        if not like.is_cpu:
            return Learner.bytes_needed(options, like)
        each_thread = options.dim * ((options.chunk_rows or _CHUNK_ROWS) // 8 + 8 * LANES)
        return 56 * options.dim * (options.width + LANES) + torch.get_num_threads() * each_thread

    def __init__(self, options: Options, like: Tensor) -> None:
        super().__init__(options, like)
        self._initial: Floats = self._normal(options.dim, options.width).cpu().numpy() / math.sqrt(
            options.dim
        )
        self._signs = np.repeat([1.0, -1.0], options.width // 2)
        self._rates = self._signs * options.step_size / options.width
        self._columns, self._exponent, self._steps = self._initial.copy(), 0, 0
        # The weights in the working precision, `LANES` neurons at a time, and padded with zeros.
        groups = -(-options.width // LANES)
        self._packed = torch.zeros(groups, self._stream.words * TILE, LANES, dtype=like.dtype).numpy()
        self._pack()

    @property
    def weights(self) -> Tensor:
        return torch.from_numpy(self._columns.T)

    def margins(self, stream: Stream, rows: range) -> Tensor:
        if self._on_device is not None:
            inputs, labels = stream.dense(rows, self.options.dim, self._like)
            positive, negative = (inputs @ self._on_device).double().square_().chunk(2, dim=1)
            return labels * (positive - negative).sum(1)
        taken = stream.take(rows)
        products = np.hstack(
            [project(taken.tiles, *group) for group in zip(self._packed, self._totals, strict=True)]
        )
        outputs = (np.square(products[:, : self.options.width], dtype=float) * self._signs).sum(1)
        return torch.from_numpy((taken.labels * outputs)[taken.labels != 0])

    def advance(self, steps: int) -> None:
        for _ in range(steps):
            self._columns += self._correlate() * (self._rates / self.options.batch)
            self._steps += 1
            _, exponent = math.frexp(abs(self._columns).max())
            if abs(exponent) > _RANGE:
                self._columns, self._exponent = np.ldexp(self._columns, -exponent), self._exponent + exponent
            self._pack()

    def measure(self) -> dict[str, float]:
        """Remark 2.5's norms, as the root mean square over the neurons, over 2 to the `log2_scale`."""

        def size(columns: Floats) -> float:
            return math.sqrt(np.square(columns).sum() / self.options.width)

        expected = self._population()
        return {
            "signal": size(self._columns[:2]),
            "noise": size(self._columns[2:]),
            "population_signal": size(expected[:2]),
            "population_noise": size(expected[2:]),
            "deviation": size(self._columns - expected),
            "log2_scale": self._exponent,
        }

    @property
    def _chunk_rows(self) -> int:
        return (self.options.chunk_rows or _CHUNK_ROWS) if self._like.is_cpu else super()._chunk_rows

    def _population(self) -> Floats:
        """Appendix E.3: the sum and difference of the first two coordinates grow by 1 ± γ a step."""
        first, second = self._initial[:2]
        factors = 1 + np.array([[1], [-1]]) * self._rates * (1 - 2 * self.options.label_noise)
        with np.errstate(divide="ignore"):
            powers = self._steps * np.log2(abs(factors)) if self._steps else 0
        total, difference = (
            np.sign(factors) ** self._steps
            * np.exp2(powers - self._exponent)
            * [first + second, first - second]
        )
        return np.vstack(
            [(total + difference) / 2, (total - difference) / 2, np.ldexp(self._initial[2:], -self._exponent)]
        )

    def _pack(self) -> None:
        self._on_device = None if self._like.is_cpu else torch.from_numpy(self._columns).to(self._like)
        if self._on_device is not None:
            return
        for group, packed in enumerate(self._packed):
            columns = self._columns[:, group * LANES : (group + 1) * LANES]
            packed[: len(columns), : columns.shape[1]] = columns
        self._totals = np.einsum("gdl->gl", self._packed)

    def _correlate(self) -> NDArray[Any]:
        """Σ y (x·w_i) x over a fresh batch, as (dim, width)."""
        dim, width, batch = self.options.dim, self.options.width, self.options.batch
        if self._on_device is not None:
            return self._correlate_densely(self._on_device)
        blocks, rows = -(-min(self._chunk_rows, batch) // TILE), self._fresh(batch)

        def over(part: range) -> NDArray[Any]:
            groups = zip(self._packed, self._totals, strict=True)
            sums = [correlate(self._stream, part.start, part.stop, blocks, *group) for group in groups]
            return (sums[0] if len(sums) == 1 else np.hstack(sums))[:dim, :width]

        if dim * batch < _THREADED_BITS:
            return over(rows)
        threads = torch.get_num_threads()
        with ThreadPoolExecutor(threads) as pool:
            return np.asarray(sum(pool.map(over, chunks(rows, min(-(-batch // threads), _TASK_BITS // dim)))))

    def _correlate_densely(self, columns: Tensor) -> NDArray[Any]:
        """A GPU multiplies unpacked rows faster than a CPU looks them up."""
        sums = torch.zeros_like(columns)
        for inputs, labels in self._draw(self.options.batch):
            sums.addmm_(inputs.T, (inputs @ columns).mul_(labels[:, None]))
        return sums.cpu().numpy()
