"""Expected gaps, from pairs of disjoint training sets that are each other's test set.

How hard a set happens to be cancels within its pair, which removes most of the noise and adds no bias.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gapcast.estimators.network import NetworkClassifier
from gapcast.studies.study import PAPER, Setting


def fit_pair(
    setting: Setting, rows: int, pair: int, **settings: Any
) -> Iterator[tuple[NetworkClassifier, pd.DataFrame]]:
    """Both fits and their histories, on FashionMNIST 0-4 against 5-9, from the same initial weights."""
    pool, _ = setting.image_sets["fashion-mnist"]
    halves = np.random.default_rng(pair).choice(len(pool.labels), (2, rows), replace=False)
    sets = [(pool.features[half] / 255, pool.labels[half] >= 5) for half in halves]
    for train, test in (sets, sets[::-1]):
        clf = NetworkClassifier(**PAPER | settings, forecast=None, device=setting.device)
        history = clf.fit(*train, eval_set=test).history_
        yield clf, history[["step", "train_loss", "gap", "gap_bound"]].assign(pair=pair)
