"""From left-out scores to a forecast with 95% intervals."""

import numpy as np
from scipy import sparse, special

from gapcast.arrays import Floats, Indices
from gapcast.training.targets import Targets

# Folds share most of their training rows, so their scores are not independent, and the returned model is
# not the average one. Plain intervals cover too rarely; see docs/forecast.md.
_INFLATION = 1.35
# The stretch of time that a forecast of later rows is for, as a share of the scored one.
_HORIZON = 0.4
# Drift that is too small to tell from the noise is taken to be this share of the noise.
_UNSEEN_DRIFT = 0.55
# An untrained model's loss has no variance, but a mean of many equal numbers still has rounding.
_ROUNDING = 1e-12
# The loss of a row whose label was given a probability of 5%.
_CONFIDENT_MISTAKE = 3.0


def _drift(centred: Floats, targets: Targets, periods: Indices, noise: Floats) -> Floats:
    """The variance that the periods' differences add: to their mean, and to the stretch that is to come."""
    shares = sparse.csr_array((targets.weights / len(periods), (periods, np.arange(len(periods)))))
    count = max(2.0, 1 / np.square(shares.sum(1)).sum())
    between = np.square(shares @ centred.T).sum(0).reshape(noise.shape) * count / (count - 1)
    return np.asarray(np.maximum(_UNSEEN_DRIFT * noise, between - noise) * (1 + 1 / _HORIZON))


def learning_allowance(gaps: Floats, folds: int) -> Floats:
    """How much better a model of all rows may be than its left-out runs.

    `gaps` are their scores less its training score. About half of a gap is the price of having few rows, and
    that price falls as 1/n.
    """
    return np.maximum(0, gaps) / (2 * (folds - 1))


class LeftOutScores:
    """Statistics of each row's left-out loss and error at every checkpoint, (checkpoints, 2, n)."""

    def __init__(
        self, scores: Floats, targets: Targets, groups: Indices, periods: Indices | None = None
    ) -> None:
        """With `periods`, the intervals are for one further stretch of time, and not for the mean of all."""
        rows = len(groups)
        self.means = targets.mean(scores)
        # Groups are the independent draws, so noise is added up within each before it is squared.
        shares = sparse.csr_array((targets.weights / rows, (groups, np.arange(rows))))
        centred = (scores - self.means[:, :, None]).reshape(-1, rows)
        self.deviations = (shares @ centred.T).T.reshape(*self.means.shape, -1)
        self._draws = max(2.0, 1 / np.square(shares.sum(1)).sum())
        self._variances = np.square(self.deviations).sum(-1) * self._draws / (self._draws - 1)
        if periods is not None:
            self._variances += _drift(centred, targets, periods, self._variances)
        self._quantile = _INFLATION * float(special.stdtrit(self._draws - 1, 0.975))
        wrong = targets.mean(scores[:, 0] * scores[:, 1])
        # The loss of a typical mistake; where none was seen, of a confident one.
        self._mistake = np.where(
            self.means[:, 1] > 0, wrong / self.means[:, 1].clip(min=1e-300), _CONFIDENT_MISTAKE
        )
        # With two or three draws the upper arm would be hundreds, far above the loss of any one row.
        self._highest = np.maximum(scores[:, 0].max(-1), self.means[:, 0] + _CONFIDENT_MISTAKE)

    def loss_intervals(self) -> tuple[Floats, Floats]:
        """A score interval for a mean whose variance grows with it.

        A higher true loss means more mistakes than were seen, and so more noise: its variance is taken as
        the seen one plus that of the missing mistakes. This lengthens the upper arm, as skewed losses need.
        """
        loss, variance = self.means[:, 0], self._variances[:, 0]
        growth = (
            self._quantile**2 * np.maximum(variance / loss.clip(min=1e-300), self._mistake / self._draws) / 2
        )
        above = growth + np.sqrt(growth**2 + self._quantile**2 * variance)
        return np.maximum(0, loss - self._quantile * np.sqrt(variance) - _ROUNDING), np.minimum(
            loss + above, self._highest
        )

    def error_intervals(self) -> tuple[Floats, Floats]:
        """Wilson's interval, for as many independent rows as would give the measured variance."""
        error, variance = self.means[:, 1].clip(0, 1), self._variances[:, 1]
        binomial = error * (1 - error)
        measured = (variance > 1e-20) & (binomial > 0)
        draws = np.divide(binomial, variance, out=np.full_like(error, self._draws), where=measured)
        extra = self._quantile**2 / draws
        centre = (error + extra / 2) / (1 + extra)
        half = np.sqrt(extra * binomial + extra**2 / 4) / (1 + extra)
        return (centre - half).clip(0, error), (centre + half).clip(error, 1)
