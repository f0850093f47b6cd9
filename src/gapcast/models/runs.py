"""A batch of runs, and the logistic loss that each of them descends."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


@dataclass(frozen=True)
class Runs:
    """Runs that share their rows and initial weights, and differ in labels and row weights.

    Run r descends (1/n) Σ_i weights[r, i] · log(1 + exp(−labels[r, i] · Φ(x_i))).
    A left-out row has weight zero, and the divisor stays n.
    """

    labels: Tensor
    """(runs, n), each −1 or +1."""
    weights: Tensor
    """(runs, n), not negative."""

    @classmethod
    def unweighted(cls, labels: Tensor) -> "Runs":
        return cls(labels, torch.ones_like(labels))

    def __len__(self) -> int:
        return len(self.labels)

    def loss(self, outputs: Tensor) -> Tensor:
        """Each run's loss, (runs,) in float64."""
        terms = logsigmoid(self.labels * outputs).mul_(self.weights)
        return terms.sum(1, dtype=torch.float64).div_(-outputs.shape[1])

    def residuals(self, outputs: Tensor, rows: slice = slice(None)) -> Tensor:
        """The derivative of each run's loss in the outputs of `rows`, (runs, rows)."""
        # Without the floor, well-fitted rows fill the backward pass with slow subnormal numbers.
        wrongness = (outputs * self._opposites[:, rows]).clamp_(min=-45.0).sigmoid_()
        return wrongness.mul_(self._pulls[:, rows])

    @cached_property
    def _opposites(self) -> Tensor:
        return -self.labels

    @cached_property
    def _pulls(self) -> Tensor:
        return self._opposites * self.weights / self.labels.shape[1]
