"""Columns that may name a patient, a device or a site, whose rows are related."""

import numpy as np

from gapcast.arrays import Floats, Indices
from gapcast.io.groupings import Grouping
from gapcast.relations.clustering import Residuals

# The share of innocent columns that the screen may pass on to the extra folds.
_SIGNIFICANCE = 0.002
# Any category goes with some other columns. One that is not named or spelt as a group must explain this
# share of them, and one that is only spelt as one the smaller.
_LEAST_SHARED = {"name": 0.0, "spelling": 0.1, None: 0.35}
# Two unrelated groups have half of their likeness left when they are joined.
_SHARED_BY_NEIGHBOURS = 0.7


def grouping_strength(grouping: Grouping, codes: Indices, others: Floats, labels: Indices) -> float:
    """The share of the variance that a group's rows have in common, or 0 if that is too little to tell.

    `others` are the standardised features of all other columns.
    """
    kinds = [Residuals(others, labels)] if others.shape[1] else []
    if grouping.sign == "name":
        # A model can also learn each patient's label from the patient's number alone.
        kinds.append(label_residuals(labels))
    shares = [0.0]
    for residuals in kinds:
        found = residuals.clustering(codes)
        if (
            found.p_value < _SIGNIFICANCE
            and found.variance > _LEAST_SHARED[grouping.sign] * residuals.variance
        ):
            shares.append(found.variance / residuals.variance)
    return max(shares)


def is_quantity(codes: Indices, others: Floats, labels: Indices) -> bool:
    """Whether rows with neighbouring codes are alike too, as those of neighbouring ages are."""
    residuals = Residuals(others, labels)
    return (
        residuals.clustering(codes // 2).variance
        > _SHARED_BY_NEIGHBOURS * residuals.clustering(codes).variance
    )


def label_residuals(labels: Indices) -> Residuals:
    return Residuals(np.eye(labels.max() + 1)[labels], np.zeros_like(labels))
