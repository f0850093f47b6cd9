"""Wild cells: a typo or a sentinel, such as an age of 99999, so far out that it would flatten its column."""

import numpy as np

from gapcast.arrays import Floats, Indices

# A wild cell lies beyond an empty stretch this many times as long as the range of the other cells.
# A long tail thins out gradually, and seldom leaves one.
MIN_DISTANCE = 4
# Fewer cells do not show what a column's range is.
_MIN_CELLS = 12
# Different far values in more of the rows than this are a second cluster. One repeated value, a sentinel,
# may fill up to half of the rows.
_MAX_SHARE = 0.1
# Far cells do harm if they multiply the standard deviation by this much,
_MIN_FLATTENING = 2
# and if the others have something to lose: so many of them, and this share, differ from the commonest.
_MIN_VARYING_CELLS, _MIN_VARYING_SHARE = 3, 0.01


def ordinary_cells(ordered: Floats) -> Floats:
    """A column's sorted values, with no gaps among them, less those that stand far from the rest."""
    values, counts = np.unique(ordered, return_counts=True)
    if len(values) < 3 or len(ordered) < _MIN_CELLS:
        return ordered
    with np.errstate(over="ignore"):
        first, last = _grow(values, *_densest_half(values, counts))
        # Many far cells are a second cluster, such as the zeros of a sparse column. A wild cell may lie
        # beyond both.
        while _are_too_many(counts[:first], counts[last + 1 :], len(ordered)):
            first, last = _grow(values, *_with_nearest(values, first, last))
    return ordered[counts[:first].sum() : counts[: last + 1].sum()]


def are_flattened(ordinary: Floats, everything: Floats) -> bool:
    """Whether standardising `everything` would hide the differences among its `ordinary` cells."""
    varying = len(ordinary) - np.unique(ordinary, return_counts=True)[1].max()
    if varying < max(_MIN_VARYING_CELLS, _MIN_VARYING_SHARE * len(ordinary)):
        return False
    # Dividing first keeps the squares from overflowing.
    size = abs(everything).max()
    return bool((everything / size).std() > _MIN_FLATTENING * (ordinary / size).std())


def _are_too_many(below: Indices, above: Indices, cells: int) -> bool:
    """Whether the far values, which have these counts, fill too many of a column's `cells` to be wild."""
    far, sentinels = below.sum() + above.sum(), below.max(initial=0) + above.max(initial=0)
    return bool(far - sentinels > _MAX_SHARE * cells or far >= cells / 2)


def _with_nearest(values: Floats, first: int, last: int) -> tuple[int, int]:
    """Add to a run of distinct values the nearest one outside it."""
    if first == 0:
        return first, last + 1
    if last + 1 == len(values) or values[first] - values[first - 1] <= values[last + 1] - values[last]:
        return first - 1, last
    return first, last + 1


def _densest_half(values: Floats, counts: Indices) -> tuple[int, int]:
    """The ends of the shortest run of two or more distinct values that holds half of their weight.

    A value weighs by the logarithm of its count. Then neither the zeros of a sparse column nor a sentinel
    make up half alone, and a few different typos do not outweigh a column's only two values.
    """
    weights = 1 + np.log(counts)
    totals, firsts = weights.cumsum(), np.arange(len(values))
    lasts = np.maximum(totals.searchsorted(totals - weights + totals[-1] / 2), firsts + 1)
    fits = lasts < len(values)
    first = int((values[lasts[fits]] - values[fits]).argmin())
    return first, int(lasts[first])


def _grow(values: Floats, first: int, last: int) -> tuple[int, int]:
    """Widen a run of distinct values on both sides, until only far values lie outside it."""
    steps = np.diff(values)
    while True:
        ends = steps[last:] > MIN_DISTANCE * (values[last:-1] - values[first])
        last += int(np.append(ends, True).argmax())
        starts = steps[:first] > MIN_DISTANCE * (values[last] - values[1 : first + 1])
        widened = int(np.append(starts[::-1], True).argmax())
        if not widened:
            return first, last
        first -= widened
