"""Whether rows change with their date."""

import numpy as np
from scipy import special

from gapcast.arrays import Floats, Indices
from gapcast.relations.clustering import Clustering, Residuals, centred_within
from gapcast.threads import SINGLE_THREADED_BLAS

# The share of tables without drift that each test may pass on to the extra folds.
_SIGNIFICANCE = 0.005


def drift_strength(dates: Floats, residuals: Residuals, labels: Indices | None) -> float:
    """The share of the variance that rows of one period have in common, or 0 if chance explains it.

    Rows of one date must be in random order. With `labels`, each class may drift in its own way.
    """
    positions = dates.argsort(kind="stable").argsort()
    tests = [residuals.along(positions, np.zeros_like(positions), labels)]
    if labels is not None:
        tests.append(_turning_rule(positions, residuals, labels))
    variance = max((each.variance for each in tests if each.p_value < _SIGNIFICANCE), default=0.0)
    return variance / residuals.variance if variance else 0.0


def _turning_rule(positions: Indices, residuals: Residuals, labels: Indices) -> Clustering:
    """A score test of whether the largest class moves steadily against the rest. Periods hide a slow move."""
    in_largest = labels == np.bincount(labels).argmax()
    contrast = (
        centred_within(labels, positions.astype(np.float64)[:, None])
        * (in_largest - in_largest.mean())[:, None]
    )
    scores = residuals.directions * contrast
    with SINGLE_THREADED_BLAS:
        slopes, _, rank, _ = np.linalg.lstsq(scores, np.ones(len(scores)))
    explained = float(scores.sum(0) @ slopes)
    if not rank:
        return Clustering(1.0, 0.0)
    share = max(0.0, explained - rank) / len(scores) / rank
    return Clustering(float(special.chdtrc(rank, explained)), share * residuals.variance)
