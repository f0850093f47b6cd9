"""Signs that the rows came in batches, and the folds that would show what a new batch costs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gapcast.arrays import Floats, Indices
from gapcast.features.scaling import Scaler
from gapcast.features.sketch import with_sketch
from gapcast.io.groupings import event_dates, is_milestone
from gapcast.relations.clustering import Residuals
from gapcast.relations.groupings import grouping_strength, is_quantity, label_residuals
from gapcast.relations.links import first_of_each
from gapcast.relations.order import FileOrder
from gapcast.relations.periods import drift_strength
from gapcast.result.forecasts import Split
from gapcast.threads import SINGLE_THREADED_BLAS
from gapcast.training.folds import Folds, deal, forward_folds, make_folds
from gapcast.training.problem import Problem
from gapcast.training.rows import TrainingRows
from gapcast.training.targets import Targets

# With fewer observations the screens have no power, and the intervals are wide anyway.
_FEWEST_ROWS = 20
# Wider rows are projected to this many dimensions at random, which keeps their likeness.
_DIMENSIONS = 128
# Each column that is tried costs about as much as the fit.
_MOST_COLUMNS = 2
_MOST_FOLDS, _FEWEST_FOLDS = 10, 5


@dataclass(frozen=True)
class Suspicion:
    """A way in which the rows are not independent, and folds that respect it."""

    split: Split
    column: str | None
    folds: Folds
    is_proof: bool
    """Whether the screen alone shows it. A column or a date that merely predicts the label does not."""

    @property
    def evidence(self) -> str:
        """What the screen saw, to finish a sentence."""
        if self.split == "date":
            return f"these change with {self.column!r}"
        if self.split == "order":
            return "neighbours in the file are alike"
        return f"rows with the same {'prefix of ' if self.split == 'prefix' else ''}{self.column!r} are alike"


class BatchScreen:
    """Cheap tests on one row of each family of copies. Only what they find is worth training for."""

    def __init__(
        self, problem: Problem, rows: TrainingRows, targets: Targets, scaler: Scaler, fold_count: int
    ) -> None:
        self._problem, self._rows, self._targets, self._scaler = problem, rows, targets, scaler
        self._fold_count = min(_MOST_FOLDS, max(_FEWEST_FOLDS, fold_count))
        real = np.arange(len(rows.source))
        if rows.parents is not None:
            real = real[rows.parents[:, 0] == real]
        by_line = real[rows.source[real].argsort()]
        self._heads = by_line[np.unique(rows.families[by_line], return_index=True)[1]]
        """Each family's first real row in the file. The families are in random order."""

    def suspicions(self) -> list[Suspicion]:
        if len(self._heads) < _FEWEST_ROWS or self._problem.times is not None:
            return []
        # Given groups say how the rows are related, but not whether they change with time.
        hidden = [] if self._problem.groups is not None else [*self._columns(), *self._order()]
        return [*hidden, *self._dates()]

    def _columns(self) -> Iterator[Suspicion]:
        found, lines = [], self._rows.source[self._heads]
        for grouping in self._problem.groupings:
            # Numbered again in the random order of the families, so that the folds are random too.
            codes = np.unique(first_of_each(grouping.codes[lines]), return_inverse=True)[1]
            others = self._vectors(grouping.column)
            strength = grouping_strength(grouping, codes, others, self._labels) if codes.any() else 0
            if strength and not (
                grouping.is_number and is_quantity(grouping.codes[lines], others, self._labels)
            ):
                found.append((strength, grouping, self._for_all_rows(codes)))
        for _, grouping, groups in sorted(found, key=lambda each: -each[0])[:_MOST_COLUMNS]:
            folds = make_folds(
                self._targets, self._rows, deal(self._targets, groups, self._fold_count), groups
            )
            yield Suspicion(
                "prefix" if grouping.by_prefix else "column", grouping.column, folds, is_proof=False
            )

    def _order(self) -> Iterator[Suspicion]:
        first_lines = self._rows.source[self._heads]
        # Families with many rows begin early in any file, which would make its first rows look alike.
        screened = self._random_lines()
        order = self._file_order(screened)
        if not order.neighbours_are_alike():
            return
        if not np.array_equal(screened, first_lines):
            order = self._file_order(first_lines)
        places = first_lines.argsort().argsort()
        of_row, batches, beside = (
            self._for_all_rows(each[places]) for each in order.batches(self._fold_count)
        )
        if of_row.any():
            folds = make_folds(self._targets, self._rows, of_row, batches, beside)
            yield Suspicion("order", None, folds, is_proof=True)

    def _random_lines(self) -> Indices:
        """For each family, the place in the file of one of its rows."""
        lines = np.random.default_rng(0).permutation(np.flatnonzero(self._rows.position >= 0))
        return lines[np.unique(self._rows.families[self._rows.position[lines]], return_index=True)[1]]

    def _file_order(self, lines: Indices) -> FileOrder:
        """The families, as if each stood at the given place in the file."""
        in_file = lines.argsort()
        return FileOrder(
            self._vectors(None)[in_file],
            self._problem.values.matrix[lines[in_file]],
            np.array([column.kind == "category" for column in self._problem.encoder.used], bool),
            self._labels[in_file],
        )

    def _dates(self) -> Iterator[Suspicion]:
        found = []
        for name, days in event_dates(self._problem.encoder.schema, self._problem.values).items():
            dates = days[self._rows.source[self._heads]]
            dated = ~np.isnan(dates)
            if len(np.unique(dates[dated])) > 1 and any(strengths := self._drift(name, dates, dated)):
                found.append((strengths, name, dates))
        if found:
            (of_others, _), name, dates = max(found, key=lambda each: each[0])
            # A row with no date can be trained on, but is not known to be later than any other.
            times = np.nan_to_num(dates, nan=-np.inf)[self._rows.families]
            grouped, balanced = self._problem.groups is not None, self._problem.labels.balanced
            folds = forward_folds(self._targets, self._rows, times, grouped, balanced)
            yield Suspicion("date", name, folds, is_proof=of_others > 0 and not is_milestone(name))

    def _drift(self, name: str, dates: Floats, dated: NDArray[np.bool_]) -> tuple[float, float]:
        """How strongly the other columns change with this date, and how strongly the labels do."""
        others, labels, dates = self._vectors(name)[dated], self._labels[dated], dates[dated]
        of_others = drift_strength(dates, Residuals(others, labels), labels) if others.size else 0.0
        return of_others, drift_strength(dates, label_residuals(labels), None)

    def _for_all_rows(self, of_family: Indices) -> Indices:
        return of_family[self._rows.families]

    @cached_property
    def _labels(self) -> Indices:
        return self._targets.labels[self._heads]

    @cached_property
    def _standardised(self) -> Floats:
        encoder = self._problem.encoder
        values = self._problem.values.take(self._rows.source[self._heads])
        features = encoder.expand(values)
        scaler = (
            self._scaler if self._scaler.kind == "auto" else Scaler.fit("auto", features, encoder.indicators)
        )
        return with_sketch(scaler.standardise(features), encoder.vectors(values))

    def _vectors(self, without: str | None) -> Floats:
        """The standardised features, less those of one column."""
        kept, columns = np.ones(self._standardised.shape[1], bool), self._problem.encoder.column_of_feature
        kept[: len(columns)] = [name != without for name in columns]
        if kept.sum() <= _DIMENSIONS:
            return np.ascontiguousarray(self._standardised[:, kept])
        projection = np.random.default_rng(0).standard_normal((len(kept), _DIMENSIONS)) * kept[:, None]
        with SINGLE_THREADED_BLAS:
            return np.asarray(self._standardised @ projection)
