"""A batch of runs: descents that share their rows, labels and initial weights, and differ in row weights."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gapcast.models.losses import Loss


@dataclass(frozen=True)
class Runs:
    """Run r descends (1/n) Σ_i weights[r, i] · loss_i. A left-out row has weight zero."""

    row_loss: Loss
    weights: Tensor
    """(runs, n), not negative."""

    def __len__(self) -> int:
        return len(self.weights)

    def loss(self, outputs: Tensor) -> Tensor:
        """Each run's loss, (runs,) in float64, from its outputs on all rows."""
        terms = self.row_loss.values(outputs).mul_(self.weights)
        return terms.sum(1, dtype=torch.float64).div_(self.weights.shape[1])

    def residuals(self, outputs: Tensor, rows: slice = slice(None)) -> Tensor:
        """The derivative of each run's loss in the `outputs` of `rows`, (runs, outputs, rows)."""
        return self.row_loss.derivatives(outputs, rows, self._shares[:, :, rows])

    @cached_property
    def _shares(self) -> Tensor:
        return self.weights.unsqueeze(1) / self.weights.shape[1]
