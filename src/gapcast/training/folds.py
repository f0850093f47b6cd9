"""Which rows each left-out run trains on, and which it is scored on."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gapcast.arrays import Floats, Indices
from gapcast.errors import InputError
from gapcast.training.rows import TrainingRows
from gapcast.training.targets import Targets, balance

# Later rows are forecast from the last half of the rows, in three stretches that are each predicted from all
# the rows before them. Each stretch has a few periods, whose differences show how much the score drifts.
_EARLY_SHARE, _STRETCHES, _PERIODS_EACH = 0.5, 3, 4
# With groups as well, each stretch is predicted in so many parts, without the part's own groups.
_GROUP_PARTS = 3


@dataclass(frozen=True)
class Folds:
    of_row: Indices
    """Each row's fold, from 0. Left-out run f is scored on fold f, and does not train on it."""
    scored: Targets
    """The rows' weights in the forecast. A synthetic row, or one too early to predict, has none."""
    draws: Indices
    """Codes of the sets of rows that count as one independent draw in the intervals."""
    barred: NDArray[np.bool_] | None = None
    """(folds, n): further rows that a run must not train on."""
    periods: Indices | None = None
    """Each row's period, where later rows are predicted from earlier ones."""
    balanced: bool = False
    """Whether each run weights the classes that it sees equally."""

    def __len__(self) -> int:
        return int(self.of_row.max()) + 1

    @property
    def leave_one_out(self) -> bool:
        return len(self) == len(self.of_row) and self.barred is None

    def with_main_run(self, weights: Floats) -> Floats:
        """The main run's row weights, and then each left-out run's, (1 + folds, n)."""
        return np.concatenate([weights[None], self.run_weights(weights)])

    def run_weights(self, weights: Floats) -> Floats:
        """The row weights of each left-out run, (folds, n)."""
        kept: Floats = weights * (self.of_row != np.arange(len(self))[:, None])
        if self.barred is not None:
            kept[self.barred] = 0
        if self.balanced:
            kept = np.stack([balance(self.scored.labels, each) for each in kept])
        # Leave-one-out keeps the divisor n, as the paper does. A fold that did so would train a tenth
        # slower, and so forecast an earlier step.
        return kept if self.leave_one_out else kept / kept.mean(1, keepdims=True).clip(1e-300)


def deal(targets: Targets, groups: Indices, count: int) -> Indices:
    """Each row's fold, with groups whole and classes in proportion. Groups are numbered in random order.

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
    return folds[groups]


def make_folds(
    targets: Targets, rows: TrainingRows, of_row: Indices, draws: Indices, beside: Indices | None = None
) -> Folds:
    """The folds `of_row`. `beside`, (n, any), names further folds whose runs must not train on a row.

    A synthetic row is never scored, nor trained on without both its parents.
    """
    names, numbered = np.unique(of_row, return_inverse=True)
    barred = None if beside is None else (beside == names[:, None, None]).any(2)
    if rows.parents is None:
        return Folds(numbered, targets, draws, barred)
    unseen = of_row == names[:, None]
    barred = (unseen if barred is None else unseen | barred)[:, rows.parents].any(2)
    weights = targets.weights * (rows.parents[:, 0] == np.arange(len(of_row)))
    # The real rows of a class stand for all of it, so that the class shares stay the file's.
    given, real = (np.bincount(targets.labels, each, targets.classes) for each in (targets.weights, weights))
    weights *= given[targets.labels] / real[targets.labels]
    return Folds(numbered, replace(targets, weights=weights), draws, barred)


def forward_folds(
    targets: Targets, rows: TrainingRows, times: Floats, grouped: bool, balanced: bool
) -> Folds:
    """Folds that predict later rows from earlier ones; if `grouped`, from other groups' earlier ones.

    The earliest rows are predicted from the rest, only so that they have left-out probabilities too. The
    class shares may change with time, so classes that are `balanced` are balanced again in each part.
    """
    periods = _periods(times)
    stretches = np.unique(-(-periods // _PERIODS_EACH), return_inverse=True)[1]
    if not stretches.any():
        raise InputError("Forecasting later rows needs rows from at least two different times.")
    parts = deal(targets, rows.groups, _GROUP_PARTS) if grouped else np.zeros_like(stretches)
    folds = make_folds(targets, rows, stretches * _GROUP_PARTS + parts, rows.groups)
    barred = np.zeros((len(folds), len(times)), dtype=bool) if folds.barred is None else folds.barred
    for fold, unseen in enumerate(barred):
        own = folds.of_row == fold
        unseen |= stretches >= stretches[own][0] if stretches[own][0] else stretches == 0
        if grouped:
            unseen |= np.isin(rows.groups, rows.groups[own])
        if rows.parents is not None:
            unseen |= unseen[rows.parents].any(1)
    weights = folds.scored.weights * (stretches > 0)
    weights = balance(targets.labels, weights) if balanced else weights
    scored = replace(targets, weights=weights / weights.mean())
    return replace(folds, scored=scored, barred=barred, periods=periods, balanced=balanced)


def _periods(times: Floats) -> Indices:
    """0 for the early rows, and then periods of about equal size. Rows of one time stay together."""
    share_before = np.sort(times).searchsorted(times) / len(times)
    cuts = share_before[share_before > 0]
    early = min(np.unique(cuts).tolist(), key=lambda cut: abs(cut - _EARLY_SHARE), default=1.0)
    periods = 1 + np.floor((share_before - early) / max(1e-9, 1 - early) * _STRETCHES * _PERIODS_EACH)
    return np.asarray(periods.clip(0), dtype=np.intp)
