"""What the left-out runs say of each row, in the order of the input."""

import numpy as np
import pandas as pd

from gapcast.arrays import Floats, Indices
from gapcast.estimators.inputs import Labels
from gapcast.forecast.stages import Stage
from gapcast.forecast.task import leaves_one_out
from gapcast.models.base import Model


def stability(stage: Stage, model: Model, folds: Indices, position: Indices) -> Floats | None:
    """‖w − w^{¬i}‖, where each row had a run of its own. A row of weight zero moves nothing."""
    distances = stage.fold_distances(model) if leaves_one_out(folds) else None
    if distances is None:
        return None
    return np.where(position < 0, 0.0, distances.cpu().numpy().astype(np.float64)[folds[position]])


def rank_suspects(log_probabilities: Floats, labels: Labels) -> pd.DataFrame:
    """All rows, those whose label the left-out runs believe least first."""
    own = log_probabilities[np.arange(len(log_probabilities)), labels.codes]
    ranked = own.argsort(kind="stable")
    return pd.DataFrame(
        {
            "row": ranked,
            "label": labels.classes[labels.codes[ranked]],
            "label_probability": np.exp(own[ranked]),
            "predicted": labels.classes[log_probabilities.argmax(1)[ranked]],
        }
    )
