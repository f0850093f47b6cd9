"""From mixed columns to numeric features: fitted once, and the same for all later rows."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from gapcast.arrays import Floats
from gapcast.errors import InputError, listing
from gapcast.io.cells import Reading
from gapcast.io.columns import USED, Column, interpret
from gapcast.io.conventions import settle, shown_conventions
from gapcast.io.spelling import distinct_names, match_names
from gapcast.memory import require_memory

Result = TypeVar("Result")
TOO_LARGE = "Use fewer rows (--rows) or fewer columns (--drop)."
_THREADED_ROWS = 20_000


@dataclass(frozen=True)
class Values:
    """Rows as read: one number for each used column, with NaN for a gap. Dense or sparse."""

    matrix: Any

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def take(self, rows: Any) -> "Values":
        return Values(self.matrix[rows])


@dataclass(frozen=True)
class Encoder:
    """The features are the plain values in their columns' order, the cycles of dates, and indicators."""

    columns: tuple[Column, ...]
    named: bool
    """Whether later tables are matched by column name, and not by position."""
    conventions: dict[str, str]
    """The decimal mark and date order that the training rows showed."""

    @classmethod
    def fit_matrix(cls, matrix: Floats) -> "Encoder":
        """Every column is used as a number."""
        lows, highs, means = (reduce(matrix, axis=0).tolist() for reduce in (np.min, np.max, np.mean))
        columns = []
        for index, (low, high, mean) in enumerate(zip(lows, highs, means, strict=True)):
            column = Column(f"x{index + 1}", "number", mean, low=low, high=high)
            if not math.isfinite(mean):
                column = Column.of_values(column.name, "number", matrix[:, index], True, True)
            columns.append(replace(column, kind="number", has_gaps=True) if math.isnan(low) else column)
        return cls(tuple(columns), False, {})

    @classmethod
    def fit_frame(
        cls, frame: pd.DataFrame, keep: Collection[Any], keep_constants: bool, given: Mapping[str, str]
    ) -> tuple["Encoder", Values]:
        names = distinct_names([str(name) for name in frame.columns])
        kept = match_names([str(name) for name in keep], names)
        if None in kept:
            raise InputError(f"keep names {list(keep)[kept.index(None)]!r}, which is not a column of X.")
        cells = [column.rename(name) for name, (_, column) in zip(names, frame.items(), strict=True)]
        found = _each(lambda index: interpret(cells[index], index in kept), len(cells), len(frame))
        shown = shown_conventions([each[1] for each in found if each])
        columns, values = [], []
        for index, (name, each) in enumerate(zip(names, found, strict=True)):
            if each:
                numbers = settle(cells[index], each[1], {**shown, **given})
                column = Column.of_values(name, each[0], numbers, index in kept, keep_constants)
                column = replace(column, unit=each[1].unit)
            elif (column := Column.of_text(cells[index], index in kept)).kind == "category":
                numbers = column.read(cells[index]).first
            columns.append(column)
            if column.kind in USED:
                values.append(numbers)
        if not values:
            reasons = listing([f"{column.name!r} ({column.kind})" for column in columns])
            raise InputError(f"There is no column to learn from. Left out: {reasons}. --keep overrules.")
        return cls(tuple(columns), _has_names(frame), shown), Values(np.stack(values).T)

    @cached_property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.kind in USED]

    @cached_property
    def indicators(self) -> int:
        """How many of the features, at their end, mark a category or a gap."""
        return sum(len(column.shares) or column.has_gaps for column in self.used)

    @cached_property
    def width(self) -> int:
        return len(self._plain) + self.indicators + 2 * sum(len(column.cycles) for column in self.used)

    def read(self, X: Any, given: Mapping[str, str]) -> Values:
        """`X` is a DataFrame, or a matrix with all the training columns."""
        if isinstance(X, Values):
            return X
        if not isinstance(X, pd.DataFrame):
            if all(column.kind == "number" for column in self.columns):
                return Values(X)
            X = pd.DataFrame(X.toarray() if sparse.issparse(X) else X)
        require_memory(10 * len(X) * len(self.used), "Split the rows into several parts.")
        cells = self._find(X)
        matrix = np.empty((len(cells), len(X)))

        def read_column(index: int) -> Reading:
            # Each reading gives up its own copy at once, so that the next column reuses the memory.
            reading = self.used[index].read(cells[index])
            matrix[index] = reading.first
            return Reading(reading.values | {next(iter(reading.values)): matrix[index]})

        readings = _each(read_column, len(cells), len(X))
        conventions = {**self.conventions, **shown_conventions(readings), **given}
        for index, reading in enumerate(readings):
            matrix[index] = settle(cells[index], reading, conventions)
        return Values(matrix.T)

    def expand(self, values: Values) -> Floats:
        """The features, (rows, width)."""
        matrix = values.matrix.toarray() if sparse.issparse(values.matrix) else values.matrix
        plain = np.asarray(matrix if len(self._plain) == len(self.used) else matrix[:, self._plain], float)
        if len(gapped := np.flatnonzero(np.isnan(plain.sum(0)))):
            plain = plain.copy("K") if np.may_share_memory(plain, matrix) else plain
            for index in gapped:
                plain[np.isnan(plain[:, index]), index] = self.used[self._plain[index]].fill
        if self.width == len(self._plain):
            return plain
        cycles, indicators = [], []
        for column, cells in zip(self.used, matrix.T, strict=True):
            for period in column.cycles:
                angles = 2 * np.pi * (cells % period) / period
                cycles.append(np.nan_to_num(np.stack([np.cos(angles), np.sin(angles)])))
            if column.shares:
                indicators.append(_indicate(column, cells))
            elif column.has_gaps:
                indicators.append(np.isnan(cells)[None])
        return np.concatenate([plain.T, *cycles, *indicators]).T

    @cached_property
    def _plain(self) -> list[int]:
        return [index for index, column in enumerate(self.used) if column.kind != "category"]

    def _find(self, frame: pd.DataFrame) -> list[pd.Series]:
        cells = [column for _, column in frame.items()]
        names, given = (
            [column.name for column in self.used],
            distinct_names([str(name) for name in frame.columns]),
        )
        # A headerless file's names count from 1 and pandas' own from 0, so those two must never be matched.
        has_text_names = any(isinstance(name, str) for name in frame.columns)
        if not (has_text_names if self.named else set(names) <= set(given)):
            if len(cells) != len(self.columns):
                raise InputError(f"X has {len(cells)} features, but {len(self.columns)} are expected.")
            return [cells[index] for index, column in enumerate(self.columns) if column.kind in USED]
        positions = match_names(names, given)
        absent = [repr(name) for name, position in zip(names, positions, strict=True) if position is None]
        if absent:
            raise InputError(f"The new rows lack columns that training used: {listing(absent)}.")
        return [cells[position] for position in positions if position is not None]


def _indicate(column: Column, codes: Floats) -> Floats:
    """An unseen value counts among the rare ones. If there were none, it is the average of all levels."""
    indicators: Floats = (np.arange(len(column.shares))[:, None] == codes).astype(np.float64)
    if len(column.shares) > len(column.levels):
        indicators[-1] = np.isnan(codes)
    else:
        indicators[:, np.isnan(codes)] = np.array(column.shares)[:, None]
    return indicators


def _has_names(frame: pd.DataFrame) -> bool:
    return all(isinstance(name, str) for name in frame.columns)


def _each(work: Callable[[int], Result], columns: int, rows: int) -> Sequence[Result]:
    """Arrow works outside the interpreter's lock, so long columns gain from threads."""
    if rows < _THREADED_ROWS:
        return [work(index) for index in range(columns)]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(work, range(columns)))
