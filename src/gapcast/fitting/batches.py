"""Signs that the rows came in batches, and the folds that would show what a new batch costs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gapcast.arrays import Floats, Indices
from gapcast.features.scaling import Scaler
from gapcast.io.groupings import event_dates
from gapcast.relations.clustering import Residuals
from gapcast.relations.groupings import grouping_strength, label_residuals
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
            strength = grouping_strength(grouping, codes, self._vectors(grouping.column), self._labels)
            if strength and codes.any():
                found.append((strength, grouping, self._for_all_rows(codes)))
        for _, grouping, groups in sorted(found, key=lambda each: -each[0])[:_MOST_COLUMNS]:
            folds = make_folds(
                self._targets, self._rows, deal(self._targets, groups, self._fold_count), groups
            )
            yield Suspicion(
                "prefix" if grouping.by_prefix else "column", grouping.column, folds, is_proof=False
            )

    def _order(self) -> Iterator[Suspicion]:
        lines = self._rows.source[self._heads]
        in_file, used = lines.argsort(), self._problem.encoder.used
        order = FileOrder(
            self._vectors(None)[in_file],
            self._problem.values.matrix[lines[in_file]],
            np.array([column.kind == "category" for column in used]),
            self._labels[in_file],
        )
        if not order.neighbours_are_alike():
            return
        of_row, batches, beside = (
            self._for_all_rows(each[in_file.argsort()]) for each in order.batches(self._fold_count)
        )
        if of_row.any():
            yield Suspicion(
                "order", None, make_folds(self._targets, self._rows, of_row, batches, beside), is_proof=True
            )

    def _dates(self) -> Iterator[Suspicion]:
        found = []
        for name, days in event_dates(self._problem.encoder.schema, self._problem.values).items():
            # A row with no date can be trained on, but is not known to be later than any other.
            dates, others = (
                np.nan_to_num(days[self._rows.source[self._heads]], nan=-np.inf),
                self._vectors(name),
            )
            of_others = (
                drift_strength(dates, Residuals(others, self._labels), self._labels) if others.size else 0
            )
            of_labels = drift_strength(dates, label_residuals(self._labels), None)
            if (of_others or of_labels) and dates.min() < dates.max():
                found.append((of_others, of_labels, name, dates))
        if found:
            of_others, _, name, dates = max(found, key=lambda each: each[:2])
            grouped = self._problem.groups is not None
            folds = forward_folds(self._targets, self._rows, dates[self._rows.families], grouped)
            yield Suspicion("date", name, folds, is_proof=of_others > 0)

    def _for_all_rows(self, of_family: Indices) -> Indices:
        return of_family[self._rows.families]

    @cached_property
    def _labels(self) -> Indices:
        return self._targets.labels[self._heads]

    @cached_property
    def _standardised(self) -> Floats:
        encoder = self._problem.encoder
        features = encoder.expand(self._problem.values.take(self._rows.source[self._heads]))
        scaler = (
            self._scaler if self._scaler.kind == "auto" else Scaler.fit("auto", features, encoder.indicators)
        )
        return scaler.standardise(features)

    def _vectors(self, without: str | None) -> Floats:
        """The standardised features, less those of one column."""
        kept = np.array([name != without for name in self._problem.encoder.column_of_feature])
        if kept.sum() <= _DIMENSIONS:
            return np.ascontiguousarray(self._standardised[:, kept])
        projection = np.random.default_rng(0).standard_normal((len(kept), _DIMENSIONS)) * kept[:, None]
        with SINGLE_THREADED_BLAS:
            return np.asarray(self._standardised @ projection)
