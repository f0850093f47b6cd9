"""A training loop's losses, added up without stalling it."""

import math

from torch import Tensor

# Losses wait this long to be read, so that a GPU is not stalled at every step.
_PENDING = 128


class LossSum:
    """The attributes are up to date after `settle`."""

    def __init__(self) -> None:
        self.summed = self.weighted = self.largest_rate = 0.0
        """Σ F̂, Σ η·F̂ and the largest η."""
        self.all_finite = True
        """A loss that is not is missing from the sums."""
        self._pending: list[tuple[Tensor | float, float]] = []

    def add(self, loss: Tensor | float, rate: float) -> None:
        # The loop may write its next loss into the same tensor.
        self._pending.append(
            (loss.clone() if isinstance(loss, Tensor) and not loss.is_cpu else float(loss), rate)
        )
        if len(self._pending) >= _PENDING:
            self.settle()

    def settle(self) -> None:
        for loss, rate in self._pending:
            if math.isfinite(value := float(loss)):
                self.summed += value
                self.weighted += rate * value
                self.largest_rate = max(self.largest_rate, rate)
            else:
                self.all_finite = False
        self._pending.clear()
