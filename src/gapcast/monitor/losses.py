"""A training loop's losses, added up without stalling it."""

import math

from torch import Tensor

# Losses wait this long to be read, so that a GPU is not stalled at every step.
_PENDING = 128


class LossSum:
    """Sums over the steps so far. The attributes are up to date after `settle`."""

    def __init__(self) -> None:
        self.summed = 0.0
        """The sum of the losses, Σ F̂."""
        self.weighted = 0.0
        """The same with each loss times its step size, Σ η·F̂."""
        self.largest_rate = 0.0
        self.latest = math.nan
        self.all_finite = True
        """False if a non-finite loss was skipped."""
        self._pending: list[tuple[Tensor | float, float]] = []

    def add(self, loss: Tensor | float, rate: float) -> None:
        self._pending.append((loss, rate))
        if len(self._pending) >= _PENDING:
            self.settle()

    def settle(self) -> None:
        for loss, rate in self._pending:
            self.latest = float(loss)
            if math.isfinite(self.latest):
                self.summed += self.latest
                self.weighted += rate * self.latest
                self.largest_rate = max(self.largest_rate, rate)
            else:
                self.all_finite = False
        self._pending.clear()
