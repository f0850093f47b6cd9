"""Tell copies from honest repeats.

In a table of a few categories equal rows are separate observations, and new rows will equal them too. Rows
are copies only where chance would not have repeated them: judged row by row, and then table by table.
"""

import numpy as np
from numpy.typing import NDArray

from gapcast.arrays import Floats, Indices
from gapcast.relations.chance import discrete_columns, distinct_rows, draw_like

# A repeated row is a copy if chance would give fewer such rows than this.
_CHANCE = 0.2
# A row that is this many times rarer than a whole table of such rows would explain is a copy in any case.
_RARELY = 20
# Where chance explains all but this share of the repeats, the rest are most likely chance too.
_STRAY_SHARE = 0.1
# Fewer repeats than this can hardly move a forecast, and show no pattern.
_FEWEST_REPEATS = 8
# How many standard deviations a count must lie from what chance gives.
_SIGNIFICANT = 4
# The model of chance misses some dependence between columns. So a class counts as copied only if it has
# this many times the repeats that the model gives, or else at most this share of its distinct rows.
_REPEATS_FACTOR, _DISTINCT_SHARE = 3, 0.75
# Copying a few rows many times leaves about as many distinct rows, but makes so many times the equal pairs.
_PAIRS_FACTOR = 1.5
# Repeated rows were each observed if this share of them differ in label, and if their counts vary as those
# of independent draws do. Such counts have a variance near their mean; a fixed number of ratings has none.
_MIXED_SHARE, _LEAST_DISPERSION = 0.1, 0.5


def find_copies(features: Floats, rows: Indices, pattern: Indices, labels: Indices) -> NDArray[np.bool_]:
    """For each distinct row, whether its repeats are copies.

    `rows` are the positions in `features` that count. `pattern` numbers their distinct rows from 0, in rising
    order, and `labels` are their classes.
    """
    _, first, counts = np.unique(pattern, return_index=True, return_counts=True)
    copied = _too_unusual(features, rows, rows[first], counts)
    if _are_drawn_anew(copied, counts, pattern, labels):
        return np.zeros_like(copied)
    # One of each known copy stays, so that it does not pass for evidence about the others.
    left = ~copied[pattern] | (np.arange(len(pattern)) == first[pattern])
    if left.sum() - len(counts) >= _FEWEST_REPEATS:
        suspect = np.isin(labels, _copied_classes(features[rows[left]], labels[left]))
        copied[np.bincount(pattern[suspect], minlength=len(counts)) > 1] = True
    return copied


def _are_drawn_anew(unusual: NDArray[np.bool_], counts: Indices, pattern: Indices, labels: Indices) -> bool:
    """Whether the `unusual` repeats are like orders from a catalogue, each with a label of its own."""
    mixed = np.count_nonzero(unusual & (_count_distinct(labels, pattern) > 1))
    varied = counts.var() > _LEAST_DISPERSION * counts.mean()
    return bool(varied and mixed >= max(_SIGNIFICANT, _MIXED_SHARE * unusual.sum()))


def _too_unusual(features: Floats, rows: Indices, examples: Indices, counts: Indices) -> NDArray[np.bool_]:
    """For each distinct row, whether it repeats though it is too unusual to have been observed twice.

    A row's chance is the product of its values' shares. A column's usual value is not counted: zeros of
    one-hot or sparse columns, and filled-in gaps, come together far more often than their shares suggest.
    """
    repeated: NDArray[np.bool_] = counts > 1
    expected, impossible = np.full(len(examples), float(len(rows))), _CHANCE / _RARELY / len(examples)
    for column in features.T:
        if not (expected[repeated] >= impossible).any():
            return repeated
        values, tally = np.unique(column[rows], return_counts=True)
        shares = tally / len(rows)
        if tally.max() >= max(10, 0.1 * len(rows)):
            shares[tally.argmax()] = 1
        expected *= shares[values.searchsorted(column[examples])]
    # Among many unusual rows, a few do repeat by chance.
    unusual = expected < _CHANCE
    by_chance = expected[unusual].sum()
    within_chance = (repeated & unusual).sum() <= by_chance + _SIGNIFICANT / 2 * np.sqrt(by_chance) + 1
    if within_chance or (counts - 1)[unusual].sum() < _STRAY_SHARE * (counts - 1).sum():
        unusual = expected < impossible
    return repeated & unusual


def _copied_classes(features: Floats, labels: Indices) -> list[int]:
    """The classes that repeat far more than tables drawn by chance from the same columns do."""
    codes, rng = discrete_columns(features), np.random.default_rng(0)
    pattern = distinct_rows(codes)
    # The labels play no part here. A rule that confines a class to a few rows would look like copying.
    if not _repeats_more(pattern, distinct_rows(draw_like(codes, rng))):
        return []
    drawn = np.empty_like(codes)
    for label in np.unique(labels):
        drawn[labels == label] = draw_like(codes[labels == label], rng)
    drawn_pattern = distinct_rows(drawn)
    if _labels_differ_among_equal_rows(pattern, drawn_pattern, labels):
        return []
    sizes, real, chance = (
        np.bincount(labels),
        _count_distinct(pattern, labels),
        _count_distinct(drawn_pattern, labels),
    )
    repeats_more = sizes - real >= _REPEATS_FACTOR * (sizes - chance) + _SIGNIFICANT
    return list(np.flatnonzero(repeats_more | (real < _DISTINCT_SHARE * chance)).tolist())


def _repeats_more(pattern: Indices, drawn_pattern: Indices) -> bool:
    """Whether the table has far fewer distinct rows than the drawn one, or far more pairs of equal rows."""
    real, drawn = np.bincount(pattern), np.bincount(drawn_pattern)
    noise = np.sqrt(1 + min(len(drawn), len(pattern) - len(drawn)))
    more_pairs = real @ real > _PAIRS_FACTOR * drawn @ drawn
    return bool(len(drawn) - len(real) >= _SIGNIFICANT * noise or more_pairs)


def _count_distinct(values: Indices, within: Indices) -> Indices:
    """How many distinct `values` each code of `within` has."""
    codes = within.max() + 1
    return np.bincount(np.unique(values * codes + within) % codes, minlength=codes)


def _labels_differ_among_equal_rows(pattern: Indices, drawn_pattern: Indices, labels: Indices) -> bool:
    """A copy keeps its label. Equal rows that disagree more than chance meetings do were each observed."""

    def mixed_share(pattern: Indices) -> float:
        return float(_count_distinct(pattern, labels).sum() / (pattern.max() + 1) - 1)

    distinct = pattern.max() + 1
    observed, expected = distinct * mixed_share(pattern), distinct * mixed_share(drawn_pattern)
    return bool(observed > expected + _SIGNIFICANT / 2 * np.sqrt(1 + expected))
