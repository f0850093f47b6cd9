"""Supervised bin edges: ramps on each feature's ranks, closest together where a forest's cuts gained most.

A ramp rises from 0 to 1 across one bin (Gorishniy et al., 2022). The squared distance between two rows' ramps
counts the bins between them, so a Gaussian kernel on ramps changes quickly at a threshold that matters.
"""

import numpy as np

from gapcast.arrays import Floats, Singles
from gapcast.inference.views import FeatureMap
from gapcast.kernels.forest import Forest

# The ramps are shared out among the features by their importance. A kernel's time grows with their number.
_RAMPS, _MOST_FOR_ONE = 100, 24
# This share of a feature's edges is spread evenly over its ranks.
_EVEN_SHARE = 0.5
# Gains are gathered in so many cells of the ranks.
_CELLS = 512
# A feature that earns less than this share of a ramp gets none.
_LEAST_CLAIM = 0.05


def ramp_features(forest: Forest, ranks: Singles, distinct_values: Floats) -> FeatureMap:
    """`distinct_values` counts each feature's. A feature with two needs only one ramp."""
    cuts = forest.gain > 0
    features, thresholds, gains = forest.trees.feature[cuts], forest.trees.threshold[cuts], forest.gain[cuts]
    importance = forest.importance(ranks.shape[1])
    claims = _RAMPS * importance / importance.sum().clip(1e-300)
    counts = np.minimum(np.ceil(claims - _LEAST_CLAIM), np.minimum(distinct_values - 1, _MOST_FOR_ONE))
    used = np.flatnonzero(counts > 0)
    counts = counts[used].astype(np.intp)

    low, high = ranks[:, used].min(0), ranks[:, used].max(0)
    of_used = np.isin(features, used)
    line, thresholds = used.searchsorted(features[of_used]), thresholds[of_used]
    cell = (_CELLS * (thresholds - low[line]) / (high - low)[line]).astype(np.intp).clip(0, _CELLS - 1)
    density = np.bincount(line * _CELLS + cell, gains[of_used], len(used) * _CELLS).reshape(-1, _CELLS)
    density = (1 - _EVEN_SHARE) * density / density.sum(1, keepdims=True) + _EVEN_SHARE / _CELLS

    # Each feature's density adds up to 1, so one interpolation inverts all their distributions at once.
    cumulative = np.append(0, density.cumsum())
    owner = np.repeat(np.arange(len(used)), counts)
    position = np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
    starts, ends = (
        np.interp(owner + (position + side) / counts[owner], cumulative, np.arange(len(cumulative))) / _CELLS
        for side in (0, 1)
    )
    starts, ends = (low[owner] + (high - low)[owner] * (each - owner) for each in (starts, ends))
    scale = np.sqrt(importance[used] / counts)[owner] / (ends - starts)
    starts, ends, scale = (each.astype(np.float32) for each in (starts, ends, scale))
    return FeatureMap("ranks", used[owner], starts, ends, starts, scale)
