"""The forecast for a new batch, site or period, and how it widens the forecast for rows like these."""

from dataclasses import replace

import numpy as np

from gapcast.arrays import Floats, Indices
from gapcast.forecast.estimate import LeftOutScores
from gapcast.result.forecasts import Forecast, Split
from gapcast.training.folds import Folds

# One-sided, at 1%. A screen has already shown that the rows are not independent.
_SIGNIFICANT = 2.33
# A loss or an error that is higher by less than this share, or this much, is not worth a second forecast.
_LEAST_SHARE, _LEAST_AMOUNT = 0.03, 0.004


def batch_forecast(scores: Floats, folds: Folds, split: Split, column: str | None) -> Forecast:
    """From each row's loss and error in those folds, (2, n)."""
    statistics = LeftOutScores(scores[None], folds.scored, folds.draws, folds.periods)
    loss, error = statistics.means[0].tolist()
    loss_interval, error_interval = (
        (float(low[0]), float(high[0]))
        for low, high in (statistics.loss_intervals(), statistics.error_intervals())
    )
    return Forecast(
        loss,
        error,
        loss_interval,
        error_interval,
        "refit",
        len(folds),
        0.0,
        *folds.scored.baseline(),
        loss_interval,
        error_interval,
        split,
        column,
    )


def is_worse(scores: Floats, usual: Floats, folds: Folds, families: Indices) -> bool:
    """Whether the same rows score significantly worse in those folds than `usual`, in the random ones."""
    differences = LeftOutScores((scores - usual)[None], folds.scored, families)
    noise = np.sqrt(np.square(differences.deviations[0]).sum(1))
    least = np.maximum(_LEAST_AMOUNT, _LEAST_SHARE * folds.scored.mean(usual))
    return bool((differences.means[0] > np.maximum(least, _SIGNIFICANT * noise)).any())


def widened(forecast: Forecast, others: list[Forecast], batches: Forecast | None) -> Forecast:
    """The forecast with intervals that also cover those of the `others`."""

    def cover(intervals: list[tuple[float, float]]) -> tuple[float, float]:
        return min(low for low, _ in intervals), max(high for _, high in intervals)

    return replace(
        forecast,
        loss_interval=cover([each.loss_interval for each in (forecast, *others)]),
        error_interval=cover([each.error_interval for each in (forecast, *others)]),
        batches=batches,
    )
