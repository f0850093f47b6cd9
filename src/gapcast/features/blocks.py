"""The features of one column: a fitted block for its values, or for its levels."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gapcast.arrays import Floats, Indices
from gapcast.features.outliers import MIN_DISTANCE, are_flattened, ordinary_cells
from gapcast.io.dates import DAYS_A_YEAR

# A day, a week and a year.
_PERIODS = (1.0, 7.0, DAYS_A_YEAR)
# Columns are sorted in batches of about so many cells.
_BATCH_CELLS = 2**20
# So many columns with the very same highest value show the top of a scale that they share, as pixels do.
_COLUMNS_OF_ONE_SCALE = 32

# A level that has two rows, and this share of all rows, always gets an indicator of its own.
_COMMON_SHARE = 1 / 2000
# Rarer levels that recur share one indicator only if together they have no more of the rows than this.
_POOLED_SHARE = 0.02
# Otherwise they may take so many cells of the dense feature matrix, which is about 1 GB in training,
_LEVEL_CELLS = 2**25
# and at least so many features. If they outnumber the features, each level sets a few of them.
_MIN_SHARED_FEATURES, _FEATURES_PER_LEVEL = 256, 8


@dataclass(frozen=True)
class ValueBlock:
    """A number, a boolean or a date: its value, the place of a date in its cycles, and a mark for a gap."""

    fill: float
    """What stands in for a gap: the median."""
    low: float
    high: float
    """With `low`, the range of the training values that were not wild."""
    floor: float = -math.inf
    ceiling: float = math.inf
    """With `floor`, where values are cut off. Each is finite only if training had wild cells beyond it."""
    periods: tuple[float, ...] = ()
    """A date's cycles, in days."""


def fit_value_blocks(matrix: Floats, positions: Sequence[int], clip: bool) -> list[ValueBlock]:
    """A block for each of these columns. With `clip`, wild cells are cut off."""
    pairs = list(_fit_each(matrix, positions, clip))
    # A bright pixel in a dark corner is not wild: many other columns show that the scale goes up to it.
    tops = Counter(whole.high for whole, clipped in pairs if clipped is whole)
    top = max((high for high, count in tops.items() if count >= _COLUMNS_OF_ONE_SCALE), default=-math.inf)
    return [whole if whole.low >= 0 and whole.high <= top else clipped for whole, clipped in pairs]


def _fit_each(
    matrix: Floats, positions: Sequence[int], clip: bool
) -> Iterator[tuple[ValueBlock, ValueBlock]]:
    """Each column's block with all its cells, and with the wild ones cut off: the same one if it has none."""
    step = max(8, _BATCH_CELLS // len(matrix))
    for start in range(0, len(positions), step):
        ordered = np.ascontiguousarray(matrix.T[positions[start : start + step]], dtype=np.float64)
        ordered.sort(axis=1)
        counts = np.count_nonzero(~np.isnan(ordered), axis=1)
        # The lowest value, the quartiles, the two middle values and the highest. Gaps sort last.
        last = np.maximum(counts - 1, 0)
        ranks = np.stack([0 * last, last // 4, last // 2, (last + 1) // 2, last - last // 4, last], axis=1)
        low, lower, left, right, upper, high = np.nan_to_num(np.take_along_axis(ordered, ranks, axis=1).T)
        suspect = np.zeros(len(ordered), dtype=bool)
        if clip:
            # The ordinary cells are more than half, so they reach from the middle to one of the quartiles.
            with np.errstate(over="ignore"):
                widest_step = np.fmax.reduce(np.diff(ordered), axis=1, initial=0)
                suspect = widest_step > MIN_DISTANCE * np.minimum(left - lower, upper - right)
        medians = left / 2 + right / 2
        for index, block in enumerate(map(ValueBlock, medians.tolist(), low.tolist(), high.tolist())):
            yield block, _with_limits(block, ordered[index, : counts[index]]) if suspect[index] else block


def _with_limits(block: ValueBlock, ordered: Floats) -> ValueBlock:
    ordinary = ordinary_cells(ordered)
    if len(ordinary) == len(ordered) or not are_flattened(ordinary, ordered):
        return block
    low, high = float(ordinary[0]), float(ordinary[-1])
    # Just outside the range a sentinel stays recognisable, and a true extreme stays the extreme.
    margin = (high - low) * float(((ordinary - low) / (high - low)).std())
    floor = low - margin if block.low < low else -math.inf
    ceiling = high + margin if block.high > high else math.inf
    return ValueBlock(float(np.median(ordinary)), low, high, floor, ceiling)


def with_periods(block: ValueBlock, moments: Floats) -> ValueBlock:
    """Add the cycles that the ordinary dates cover three times over, at more than one point of the cycle."""
    moments = ordinary_cells(np.sort(moments[~np.isnan(moments)]))
    covered = [period for period in _PERIODS if np.ptp(moments) >= 3 * period]
    periods = [period for period in covered if abs(np.exp(2j * np.pi * moments / period).mean()) < 0.999]
    return replace(block, periods=tuple(periods))


@dataclass(frozen=True, eq=False)
class LevelBlock:
    """A category: indicators for its levels, and shared features if there are too many for one each."""

    indicated: Indices
    """The levels that have an indicator of their own."""
    shares: Floats
    """Their shares of the rows. If other levels share one last indicator, then their share too."""
    coded: Indices
    """The levels that are told apart by a random code."""
    codes: NDArray[np.int32]
    """(coded levels, k): the shared features that each one sets, from 1, with the sign that it gives them."""
    shared_width: int = 0

    @classmethod
    def fit(cls, positions: Floats) -> "LevelBlock":
        """`positions` holds each training row's level."""
        counts, rows = np.bincount(positions.astype(np.intp)), len(positions)
        common = counts >= max(2, _COMMON_SHARE * rows)
        # If no level recurs the user has insisted on the column, and one indicator would erase it.
        rare = (counts >= min(2, counts.max())) & ~common
        width = max(_MIN_SHARED_FEATURES, _LEVEL_CELLS // rows)
        if counts[rare].sum() <= _POOLED_SHARE * rows:
            rare[:] = False
        elif rare.sum() <= width:
            common, rare = common | rare, np.zeros_like(rare)
        pooled = counts[~common & ~rare].sum()
        shares = np.append(counts[common], [pooled] if pooled else []) / rows
        width = width // _FEATURES_PER_LEVEL * _FEATURES_PER_LEVEL if rare.any() else 0
        return cls(
            np.flatnonzero(common), shares, np.flatnonzero(rare), _draw_codes(rare.sum(), width), width
        )

    @property
    def width(self) -> int:
        return len(self.shares) + self.shared_width

    def write(self, positions: Floats, features: Floats) -> None:
        """Set the rows' features in `features`, which is (width, rows) and all zero."""
        slots, rows = self.slots(positions), np.arange(len(positions))
        own, unknown = (slots >= 0) & (slots < len(self.indicated)), slots < 0
        features[slots[own], rows[own]] = 1
        # An unseen level counts among the rarest. If training had none, it is the average of all.
        if len(self.shares) > len(self.indicated):
            features[len(self.indicated)] = unknown
        else:
            features[: len(self.shares), unknown] = self.shares[:, None]
        if self.shared_width:
            coded = slots >= len(self.indicated)
            codes = self.codes[slots[coded] - len(self.indicated)]
            # A code has norm 1, as an indicator has.
            entries = np.sign(codes) / math.sqrt(codes.shape[1])
            features[len(self.shares) + abs(codes) - 1, rows[coded, None]] = entries

    def slots(self, positions: Floats) -> Indices:
        """Each level's place among the indicated and then the coded ones, or −1 if it is in neither."""
        # NaN, and any level past the table's end, look up its last entry.
        return self._slots[np.fmin(positions, len(self._slots) - 1).astype(np.intp)]

    @cached_property
    def _slots(self) -> Indices:
        levels = np.append(self.indicated, self.coded)
        slots = np.full(levels.max(initial=-1) + 2, -1)
        slots[levels] = np.arange(len(levels))
        return slots


def _draw_codes(levels: int, width: int) -> NDArray[np.int32]:
    """Nearly orthogonal codes: one signed feature in each of k equal bands."""
    rng, band = np.random.default_rng(0), max(1, width // _FEATURES_PER_LEVEL)
    shape = (levels, _FEATURES_PER_LEVEL)
    features = 1 + rng.integers(band, size=shape) + band * np.arange(_FEATURES_PER_LEVEL)
    return np.asarray(features * rng.choice([-1, 1], size=shape), np.int32)
