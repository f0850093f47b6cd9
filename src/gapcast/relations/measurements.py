"""The columns in which closeness means something, and each row's nearest neighbours in them."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from gapcast.arrays import Floats, Indices
from gapcast.threads import SINGLE_THREADED_BLAS

# A column is a measurement if so many rows, and this share of them, have different values.
_FEWEST_VALUES, _DISTINCT_SHARE = 12, 0.1
_JUDGED_ROWS = 400
# A random projection to this many dimensions keeps distances to about a tenth, and lines exactly.
_DIMENSIONS = 48
# Up to so many distances, one matrix is quicker than scikit-learn's search is to start.
_FEW_DISTANCES = 2**19


def measured_columns(features: Floats, rows: Indices) -> Indices:
    """Those with many different values. Among categories and counts, rows are close by nature.

    `rows` are in random order.
    """
    ordered = np.sort(features[rows[:_JUDGED_ROWS]], axis=0)
    distinct = 1 + np.count_nonzero(np.diff(ordered, axis=0), axis=0)
    return np.flatnonzero(distinct >= max(_FEWEST_VALUES, _DISTINCT_SHARE * len(ordered)))


def condensed(points: Floats, standardise: bool) -> Floats:
    """The points, centred and in few dimensions. The map is linear."""
    points = points - points.mean(0)
    # The first division keeps the squares from overflowing.
    points /= abs(points).max(0 if standardise else None)
    if standardise:
        points /= points.std(0)
    if points.shape[1] <= _DIMENSIONS:
        return np.asarray(points)
    with SINGLE_THREADED_BLAS:
        return np.asarray(points @ np.random.default_rng(0).standard_normal((points.shape[1], _DIMENSIONS)))


def nearest(queries: Floats, points: Floats, count: int) -> tuple[Floats, Indices]:
    """The distances to the nearest `points`, nearest first, and their positions. Queries may be points."""
    count = min(count, len(points))
    if len(queries) * len(points) > _FEW_DISTANCES:
        distances, positions = NearestNeighbors(n_neighbors=count).fit(points).kneighbors(queries)
        return distances, positions
    with SINGLE_THREADED_BLAS:
        squares = queries @ (-2 * points.T) + np.einsum("ij,ij->i", points, points)
    positions = squares.argpartition(count - 1, axis=1)[:, :count]
    squares = np.take_along_axis(squares, positions, 1) + np.einsum("ij,ij->i", queries, queries)[:, None]
    order = squares.argsort(axis=1)
    return np.sqrt(np.take_along_axis(squares, order, 1).clip(0)), np.take_along_axis(positions, order, 1)
