"""Grow randomised classification trees on ranks, in compiled loops. They only give the leaves of a kernel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapcast.arrays import Indices, Singles
from gapcast.compiling import compiled

DEEPEST = 10
# Features are compared on so many bins of their range within a node. The best is then cut on finer ones.
_COARSE_BINS, _FINE_BINS = 24, 1024
# A feature that is constant within a node does not count as tried, up to so many times as many draws.
_DRAWS_PER_TRY = 4
# Among many features, one would split a few rows perfectly by chance. So a small node tries fewer.
_ROWS_PER_TRY, _FEWEST_TRIES = 2, 6


@compiled
def _best_cut(
    values: Singles, labels: Indices, weights: Singles, totals: Singles, emphasis: Singles, bins: Singles
) -> tuple[float, float]:
    """The purity after the best cut of one feature's `values`, and that cut.

    Purity is Gini's: over both sides, Σ_class emphasis · weight² / the side's weight. A constant gives −1.
    `bins` is room for a histogram: a weight for each class, and then a mark that the bin has rows.
    """
    low, high = values[0], values[0]
    for value in values:
        low, high = min(low, value), max(high, value)
    if low == high:
        return -1.0, 0.0
    classes, scale = len(totals), np.float32((len(bins) - 0.01) / (high - low))
    bins[:] = 0
    for row in range(len(values)):
        # An unsigned index spares the check for a negative one.
        place = min(np.uint32((values[row] - low) * scale), np.uint32(len(bins) - 1))
        bins[place, np.uint32(labels[row])] += weights[row]
        bins[place, classes] = 1
    best, cut, last, whole = 0.0, 0, -1, totals.sum()
    for at in range(len(bins) - 1):
        if not bins[at, classes]:
            continue
        left, right, left_weight = np.float32(0), np.float32(0), np.float32(0)
        for label in range(classes):
            if last >= 0:
                bins[at, label] += bins[last, label]
            weight = bins[at, label]
            left_weight += weight
            left += emphasis[label] * weight * weight
            right += emphasis[label] * (totals[label] - weight) ** 2
        last = at
        purity = left / left_weight + right / max(whole - left_weight, 1e-6 * whole)
        if purity > best:
            best, cut = purity, at
    return best, low + (cut + 1) / scale


@compiled
def _partition(rows: Indices, feature: Singles, cut: float) -> tuple[int, float, float]:
    """Move the rows below `cut` to the front. Returns their number, and the values on either side of it."""
    count, below, above = 0, -np.inf, np.inf
    for index in range(len(rows)):
        value = feature[rows[index]]
        if value < cut:
            rows[index], rows[count] = rows[count], rows[index]
            count, below = count + 1, max(below, value)
        else:
            above = min(above, value)
    return count, below, above


@compiled
def grow_tree(
    ranks: Singles,
    rows: Indices,
    labels: Indices,
    weights: Singles,
    emphasis: Singles,
    deck: Indices,
    tries: int,
    seed: int,
) -> tuple[NDArray[Any], ...]:
    """One tree on `rows`, which it reorders. `ranks` is (features, all rows).

    Each node tries about `tries` features, drawn from a `deck` of them. `emphasis` weighs the classes.
    Returns each node's feature, threshold, first child, parent, share of the rows and gain in purity.
    """
    # Numba's generator belongs to the thread, and is apart from NumPy's.
    np.random.seed(seed)  # noqa: NPY002
    size, classes = min(2 * len(rows), 2 ** (DEEPEST + 1)), len(emphasis)
    feature, first_child, parent = np.zeros(size, np.intp), np.arange(size), np.full(size, -1)
    threshold, gain = np.full(size, np.inf, np.float32), np.zeros(size, np.float32)
    start, end, depth = np.zeros(size, np.intp), np.full(size, len(rows)), np.zeros(size, np.intp)
    bins, last_tried = np.empty((_FINE_BINS, classes + 1), np.float32), np.full(len(ranks), -1)
    node, nodes = -1, 1
    while node + 1 < nodes:
        node += 1
        own = rows[start[node] : end[node]]
        own_labels, own_weights, totals = labels[own], weights[own], np.zeros(classes, np.float32)
        for row in range(len(own)):
            totals[own_labels[row]] += own_weights[row]
        if depth[node] == DEEPEST or np.count_nonzero(totals) < 2:
            continue
        before = (emphasis * totals * totals).sum() / totals.sum()
        best, chosen, tried, values = before * (1 + 1e-5), -1, 0, np.empty(len(own), np.float32)
        coarse = bins[: min(_COARSE_BINS, len(own) + 1)]
        own_tries = min(tries, max(_FEWEST_TRIES, len(own) // _ROWS_PER_TRY))
        for _ in range(_DRAWS_PER_TRY * own_tries):
            if tried == own_tries:
                break
            drawn = deck[int(np.random.random() * len(deck))]  # noqa: NPY002
            if last_tried[drawn] == node:
                tried += 1
                continue
            for row in range(len(own)):
                values[row] = ranks[drawn, np.uint64(own[row])]
            purity, _ = _best_cut(values, own_labels, own_weights, totals, emphasis, coarse)
            if purity >= 0:
                tried, last_tried[drawn] = tried + 1, node
            if purity > best:
                best, chosen = purity, drawn
        if chosen < 0:
            continue
        fine = bins[: min(_FINE_BINS, 4 * len(own))]
        best, cut = _best_cut(ranks[chosen][own], own_labels, own_weights, totals, emphasis, fine)
        count, below, above = _partition(own, ranks[chosen], cut)
        if not 0 < count < len(own):
            continue
        # The rows do not say where between them the boundary is, so each tree guesses anew.
        guess = np.float32(below + np.random.random() * (above - below))  # noqa: NPY002
        feature[node], threshold[node] = chosen, guess if guess < above else below
        first_child[node], gain[node] = nodes, max(0.0, best - before)
        start[nodes], end[nodes] = start[node], start[node] + count
        start[nodes + 1], end[nodes + 1] = end[nodes], end[node]
        parent[nodes : nodes + 2], depth[nodes : nodes + 2] = node, depth[node] + 1
        nodes += 2
    share = (end[:nodes] - start[:nodes]) / len(rows)
    return feature[:nodes], threshold[:nodes], first_child[:nodes], parent[:nodes], share, gain[:nodes]
