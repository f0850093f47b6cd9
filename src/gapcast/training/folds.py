"""Which rows each left-out run trains on, and which it is scored on."""

from dataclasses import dataclass

import numpy as np

from gapcast.arrays import Floats, Indices
from gapcast.errors import InputError
from gapcast.training.targets import Targets


@dataclass(frozen=True)
class Folds:
    of_row: Indices
    """Each row's fold, from 0. Left-out run f trains on the other folds, and is scored on fold f."""

    def __len__(self) -> int:
        return int(self.of_row.max()) + 1

    @property
    def leave_one_out(self) -> bool:
        return len(self) == len(self.of_row)

    def run_weights(self, weights: Floats) -> Floats:
        """The row weights of each left-out run, (folds, n)."""
        kept: Floats = weights * (self.of_row != np.arange(len(self))[:, None])
        # Leave-one-out keeps the divisor n, as the paper does. A fold that did so would train a tenth
        # slower, and so forecast an earlier step.
        return kept if self.leave_one_out else kept / kept.mean(1, keepdims=True)


def stratified_folds(targets: Targets, groups: Indices, count: int) -> Folds:
    """Folds that keep groups whole. The groups must be numbered from 0 in random order.

    Groups are lined up by their main class, largest first, and dealt out like cards. Unlike scikit-learn's
    splitters this accepts classes smaller than `count`, and with a fold per group it is leave-one-out.
    """
    total = int(groups.max()) + 1
    if total < 2:
        raise InputError("The forecast needs at least two groups of rows, and all rows are in one.")
    tally = np.zeros((total, targets.classes))
    np.add.at(tally, (groups, targets.labels), 1)
    line = np.lexsort((-tally.sum(1), tally.argmax(1)))
    folds = np.empty(total, dtype=np.intp)
    folds[line] = np.arange(total) % count
    return Folds(folds[groups])
