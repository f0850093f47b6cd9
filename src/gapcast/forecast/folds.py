"""Stratified folds that keep groups whole."""

import numpy as np

from gapcast.arrays import Indices
from gapcast.errors import InputError
from gapcast.forecast.task import Task


def assign_folds(task: Task, groups: Indices, count: int) -> Indices:
    """Each row's fold, from 0. The groups must be numbered from 0 in random order.

    Groups are lined up by their main class, largest first, and dealt out like cards. Unlike scikit-learn's
    splitters this accepts classes smaller than `count`, and with a fold per group it is leave-one-out.
    """
    total = int(groups.max()) + 1
    if total < 2:
        raise InputError("The forecast needs at least two groups of rows, and all rows are in one.")
    tally = np.zeros((total, task.classes))
    np.add.at(tally, (groups, task.labels), 1)
    line = np.lexsort((-tally.sum(1), tally.argmax(1)))
    folds = np.empty(total, dtype=np.intp)
    folds[line] = np.arange(total) % count
    return folds[groups]
