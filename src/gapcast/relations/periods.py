"""Whether rows change with their date."""

import numpy as np

from gapcast.arrays import Floats, Indices
from gapcast.relations.clustering import Residuals

# The share of tables without drift that each screen may pass on to the extra folds.
_SIGNIFICANCE = 0.003


def drift_strength(dates: Floats, residuals: Residuals, labels: Indices | None) -> float:
    """The share of the variance that rows of one period have in common, or 0 if chance explains it.

    Rows of one date must be in random order. With `labels`, each class may drift in its own way.
    """
    positions = dates.argsort(kind="stable").argsort()
    found = residuals.along(positions, np.zeros_like(positions), labels)
    return found.variance / residuals.variance if found.p_value < _SIGNIFICANCE else 0.0
