"""Whether a test set contradicts the forecast, and how its rows differ from training's."""

import numpy as np
from scipy import special

from gapcast.arrays import Floats, Indices
from gapcast.features.encoding import Encoder, Values
from gapcast.result.forecasts import Forecast
from gapcast.training.targets import Targets

# Standard errors of the test score by which it must miss the forecast's interval.
_SIGNIFICANT = 2.0
# The share of test sets from the training rows' own source in which some column may be named.
_SIGNIFICANCE = 0.01
_MOST_COLUMNS = 3
# Enough rows to compare two distributions, and the quantile bins that numbers are compared in.
_SAMPLE_ROWS, _BINS = 5000, 8


def contradicts(forecast: Forecast, test: Targets, outputs: Floats) -> bool:
    """Whether the test loss or error lies outside the forecast's interval by more than its own noise."""
    scores = test.score_rows(outputs)
    measured, draws = test.mean(scores), test.weights.sum() ** 2 / np.square(test.weights).sum()
    low, high = np.transpose([forecast.loss_interval, forecast.error_interval])
    nearest = measured.clip(low, high)
    # The variance is the one that the scores would have if the interval's nearer end were the truth. A loss
    # is ruled by its rare large terms, so its variance is at least about its mean.
    at_least = np.array([nearest[0], nearest[1] * (1 - nearest[1])])
    variance = np.maximum(test.mean(np.square(scores - measured[:, None])), at_least)
    return bool((abs(measured - nearest) > _SIGNIFICANT * np.sqrt(variance / draws) + 1 / draws).any())


def differing_columns(encoder: Encoder, training: Values, test: Values) -> list[str]:
    """The columns whose test values differ from training's beyond chance, the most different first."""
    rng, found = np.random.default_rng(0), []
    samples = [
        values.take(rng.permutation(len(values))[:_SAMPLE_ROWS]).dense() for values in (training, test)
    ]
    for column, *cells in zip(encoder.used, samples[0].T, samples[1].T, strict=True):
        both = np.concatenate(cells)
        values, codes = np.unique(both, return_inverse=True)
        if column.kind != "category" and len(values) > _BINS:
            codes = np.where(np.isnan(both), _BINS, np.sort(both).searchsorted(both) * _BINS // len(both))
        p_value, distance = compare_codes(codes[: len(cells[0])], codes[len(cells[0]) :])
        if p_value < _SIGNIFICANCE / len(encoder.used):
            found.append((distance, column.name))
    return [name for _, name in sorted(found, reverse=True)[:_MOST_COLUMNS]]


def shares_differ(training_labels: Indices, test_labels: Indices) -> bool:
    return compare_codes(training_labels, test_labels)[0] < _SIGNIFICANCE


def compare_codes(first: Indices, second: Indices) -> tuple[float, float]:
    """Pearson's test of two samples of codes, and Cramér's V² less what chance gives."""
    size = max(first.max(), second.max()) + 1
    counts = np.array([np.bincount(codes, minlength=size) for codes in (first, second)])
    counts = counts[:, counts.any(0)]
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    statistic, freedom = float((np.square(counts - expected) / expected).sum()), max(1, counts.shape[1] - 1)
    return float(special.chdtrc(freedom, statistic)), (statistic - freedom) / counts.sum()
