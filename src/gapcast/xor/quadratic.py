"""Theorem 2.4's network Φ = Σ_i a_i (x·w_i)² / 2m, with fixed balanced signs, on the linear loss.

A step is w_i ← w_i + (η a_i / m) · mean(y (x·w_i) x).
"""

import math

import numpy as np
import torch
from torch import Tensor

from gapcast.arrays import Floats
from gapcast.xor.learner import Learner, Options
from gapcast.xor.products import products_on
from gapcast.xor.samples import Stream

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
        return products_on(like).bytes_needed(options, like)

    def __init__(self, options: Options, like: Tensor) -> None:
        super().__init__(options, like)
        self._initial: Floats = self._normal(options.dim, options.width).cpu().numpy() / math.sqrt(
            options.dim
        )
        self._rates = np.repeat([1.0, -1.0], options.width // 2) * options.step_size / options.width
        self._columns, self._exponent, self._steps = self._initial.copy(), 0, 0
        self._products = products_on(like)(options, like)
        self._products.load(self._columns)

    @property
    def weights(self) -> Tensor:
        return torch.from_numpy(self._columns.T)

    def margins(self, stream: Stream, rows: range) -> Tensor:
        products, labels = self._products.project(stream, rows)
        positive, negative = products.double().square().chunk(2, dim=1)
        return labels * (positive - negative).sum(1)

    def advance(self, steps: int) -> None:
        for _ in range(steps):
            sums = self._products.correlate(self._stream, self._fresh(self.options.batch))
            self._columns += sums * (self._rates / self.options.batch)
            self._steps += 1
            _, exponent = math.frexp(abs(self._columns).max())
            if abs(exponent) > _RANGE:
                self._columns, self._exponent = np.ldexp(self._columns, -exponent), self._exponent + exponent
            self._products.load(self._columns)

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
        return self._products.chunk_rows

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
