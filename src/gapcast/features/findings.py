"""What a user should be told of a table's columns: how each was taken, and which look suspicious."""

import numpy as np
import pandas as pd

from gapcast.arrays import Indices
from gapcast.features.blocks import LevelBlock
from gapcast.features.encoding import Encoder, Values
from gapcast.features.outliers import MIN_DISTANCE
from gapcast.io.columns import UNSTRUCTURED, USED

# Enough rows to judge a column by.
_SAMPLE_ROWS = 2000
# A column gives the label away if it leaves this share of the confusion that an unrelated one would.
_GIVEAWAY = 0.05


def describe_columns(encoder: Encoder, values: Values, labels: Indices | None) -> pd.DataFrame:
    """One row per training column. Without `labels`, none is tested for giving them away."""
    giveaways = set() if labels is None else _giveaways(encoder, values, labels)
    return pd.DataFrame(
        {
            "column": [column.name for column in encoder.columns],
            "kind": [column.kind for column in encoder.columns],
            "used": [column.kind in USED + UNSTRUCTURED for column in encoder.columns],
            "has_gaps": [column.has_gaps for column in encoder.columns],
            "gives_label_away": [column.name in giveaways for column in encoder.columns],
        }
    )


def _giveaways(encoder: Encoder, values: Values, labels: Indices) -> set[str]:
    """Sort the rows by a column: if it gives the label away, neighbours nearly always share theirs."""
    # Shuffled, or else a file sorted by class would make any column with ties look telling.
    rows = np.random.default_rng(0).permutation(len(labels))[:_SAMPLE_ROWS]
    labels = labels[rows]
    shares = np.bincount(labels) / len(rows)
    by_chance = (len(rows) - 1) * (1 - shares @ shares)
    if by_chance < 10:
        return set()
    matrix = np.nan_to_num(values.matrix[rows].T, nan=np.inf)
    order = matrix.argsort(axis=1, kind="stable")
    ordered, ordered_labels = np.take_along_axis(matrix, order, axis=1), labels[order]
    tied, changes = ordered[:, 1:] == ordered[:, :-1], ordered_labels[:, 1:] != ordered_labels[:, :-1]
    # Among few values, only rows of the same value are neighbours.
    few_values = tied.mean(1) >= 0.8
    confusion = np.where(few_values, (changes & tied).sum(1), changes.sum(1) - (len(shares) - 1))
    return {encoder.used[index].name for index in np.flatnonzero(confusion <= _GIVEAWAY * by_chance)}


def surprises(encoder: Encoder, values: Values) -> dict[str, list[str]]:
    """The columns of new rows that are unlike training's, under what is odd about them."""
    found: dict[str, list[str]] = {}
    for column, block, cells in zip(encoder.used, encoder.blocks, values.dense().T, strict=True):
        if isinstance(block, LevelBlock):
            if (block.slots(cells) < 0).any():
                found.setdefault("Rare, unseen or missing categories", []).append(column.name)
            continue
        if not column.has_gaps and np.isnan(cells.min()):
            found.setdefault("Gaps where training had none", []).append(column.name)
        if span := block.high - block.low:
            sample = cells[:: 1 + len(cells) // _SAMPLE_ROWS]
            if 2 * np.count_nonzero((sample < block.low - span) | (sample > block.high + span)) > len(sample):
                found.setdefault("Values mostly far outside the training range", []).append(column.name)
            elif (
                np.fmin.reduce(cells) < block.low - MIN_DISTANCE * span
                or np.fmax.reduce(cells) > block.high + MIN_DISTANCE * span
            ):
                found.setdefault("Some values far outside the training range", []).append(column.name)
    return found
