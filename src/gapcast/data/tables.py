"""From a file's table to labelled rows, and from a later file to the same columns."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from gapcast.data.dataset import Dataset
from gapcast.data.labels import Names, gap_words_among_codes
from gapcast.errors import InputError, listing
from gapcast.io.cells import cell_error, row_name
from gapcast.io.formats import Table
from gapcast.io.formats.layout import UNNAMED_INDEX, is_value
from gapcast.io.formats.libsvm import align_libsvm
from gapcast.io.spelling import label_key, match_names

_TOTALS = {"total", "totals", "total:", "grand total", "sum"}
# So many classes are spelt out in an example of --classes.
_EXAMPLE_CLASSES = 8


@dataclass(frozen=True)
class Schema:
    """The names and order of the training file's columns, which later files must match.

    What each column holds is the matter of `gapcast.io.schema.FrameSchema`.
    """

    names: tuple[str, ...]
    target: str | None
    has_header: bool

    @property
    def is_sparse(self) -> bool:
        """Whether the features were a sparse matrix, whose columns have no names."""
        return set(self.names) <= {self.target}

    def reading_of(self, table: Table) -> list[str]:
        """A note for a file whose width alone says that it lacks the label."""
        by_width = (
            not (self.has_header and table.has_header) and table.label is None and self.target is not None
        )
        if not (by_width and table.cells.shape[1] == len(self.names) - 1):
            return []
        return [
            f"Columns go by position: {table.path.name} is taken to have all of training's but the label."
        ]

    def align(self, table: Table) -> pd.DataFrame:
        """The table's cells under the training file's names."""
        cells = table.cells
        features = [name for name in self.names if name != self.target]
        if table.sparse is not None:
            return cells
        if table.omits_zeros:
            return align_libsvm(table, features, self.target)
        if not self.has_header and table.has_header and cells.columns[0] == UNNAMED_INDEX:
            cells = cells.iloc[:, 1:]
        if self.has_header and table.has_header:
            found = dict(zip(match_names(self.names, list(cells.columns)), self.names, strict=True))
            if table.label is None and set(found) == {None}:
                raise InputError(
                    f"{table.path} has none of the columns {listing(features)}. If it has no header, pass "
                    "--no-header to match its columns by position."
                )
            if table.label is None or set(features) <= set(found.values()):
                return cells.set_axis([found.get(*each) for each in enumerate(cells.columns)], axis=1)
        if table.label in cells.columns:
            if cells.shape[1] - 1 == len(features):
                return cells.set_axis([self.target or "label", *features], axis=1)
        elif cells.shape[1] in (len(self.names), len(features)):
            return cells.set_axis(features if cells.shape[1] == len(features) else list(self.names), axis=1)
        count = cells.shape[1] - (table.label in cells.columns)
        raise InputError(
            f"{table.path} has {count} columns, which are matched by "
            f"position, and training had {len(features)} besides the label."
        )


def find_columns(table: Table, typed: str) -> list[str]:
    """One column by name or position, or else several: "a,b" or "25-27"."""
    span = re.fullmatch(r"\s*(\d{1,7})-(\d{1,7})\s*", typed)
    if match_names([typed], list(table.cells.columns)) == [None]:
        if "," in typed:
            return [name for part in typed.split(",") for name in find_columns(table, part)]
        if span and int(span[1]) <= int(span[2]):
            return [find_column(table, str(position)) for position in range(int(span[1]), int(span[2]) + 1)]
    return [find_column(table, typed)]


def find_column(table: Table, typed: str) -> str:
    """A name wins over a position."""
    names = list(table.cells.columns)
    (position,) = match_names([typed.strip()], names)
    if position is not None:
        return names[position]
    if typed.strip().isdecimal() and 1 <= int(typed) <= len(names):
        return names[int(typed) - 1]
    known = f", or one of: {listing(names)}" if table.has_header else ""
    raise InputError(f"There is no column {typed!r}. Give a position from 1 to {len(names)}{known}.")


def find_target(table: Table, typed: str | None) -> str:
    if table.label is not None and table.label not in table.cells.columns:
        raise InputError(
            f"{table.path} has no labels. An npz file needs an array y, and an idx file of images needs its "
            "file of labels beside it."
        )
    if table.cells.shape[1] < 2 and table.sparse is None:
        raise InputError(f"{table.path} needs two or more columns: the label, and something to learn from.")
    target = find_column(table, typed) if typed is not None else table.label or table.cells.columns[-1]
    name = re.sub(r" \(\d+\)$", "", target)
    if {name, f"{name} (2)"} <= set(table.cells.columns) and not (typed or "").isdecimal():
        raise InputError(f"{table.path} has more than one column named {name!r}. Give --target a position.")
    return target


def labelled_rows(
    table: Table,
    target: str,
    drop: Sequence[str] = (),
    group: str | None = None,
    wanted: Collection[str] = (),
) -> Dataset:
    """The training rows that have a label. A word such as NA is one if it is a `wanted` class."""
    column = _label_column(table, target)
    codes = [] if _is_declared(table, column) else gap_words_among_codes(column)
    labels = _read_names(table, column, [*wanted, *codes])
    notes = labels.spellings.notes(target, "To merge them, join them with + in --classes.")
    if codes and not wanted:
        notes.append(
            f"The label {codes[0]!r} is taken as a class, since it is written like the others. If it means "
            "no label, list the other classes in --classes."
        )
    dataset = _dataset(table, target, labels, [*drop, *([group] if group else [])], notes)
    if group is None:
        return dataset
    column = table.cells[group][labels.codes >= 0]
    groups = _read_names(table, column, gap_words_among_codes(column))
    if (groups.codes < 0).any():
        place = row_name(column.index, int(groups.codes.argmin()))
        raise InputError(f"{place}: the group column {group!r} is empty.")
    notes = groups.spellings.notes(
        group, "If they are one group, spell them alike, or its rows may be split."
    )
    return replace(dataset, groups=groups.as_classes()[0][groups.codes], notes=(*dataset.notes, *notes))


def held_out_rows(
    table: Table,
    target: str,
    classes: Sequence[Any],
    merged: Mapping[str, Sequence[Any]],
    others: Sequence[Any] | None,
) -> Dataset:
    """A test file's rows under a run's `classes`. The other arguments are as in `Dataset.with_classes`."""
    members = [label for labels in merged.values() for label in labels]
    # What is rare in this file may be a class of its own in training, so nothing is merged here.
    labels = Names.read(_label_column(table, target), "none", list(map(str, [*classes, *members])))
    rows = _dataset(table, target, labels, (), (), is_training=False)
    return rows.with_classes(classes, merged, others)


def _label_column(table: Table, target: str) -> pd.Series:
    if target not in table.cells.columns:
        raise InputError(f"{table.path} lacks the label column {target!r}.")
    return table.cells[target]


def _is_declared(table: Table, column: pd.Series) -> bool:
    """Whether the file says that the column holds text or categories, which are then taken as they are."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.name in table.text_dates:
        return False
    return table.declared and not table.omits_zeros and types.infer_dtype(column) == "string"


def _read_names(table: Table, column: pd.Series, wanted: Collection[str]) -> Names:
    if _is_declared(table, column):
        return Names.read(column, "none", None)
    # LIBSVM's labels are numbers, however they are written.
    return Names.read(column, "all" if table.omits_zeros else "rare", wanted)


def _dataset(
    table: Table,
    target: str,
    labels: Names,
    drop: Sequence[str],
    notes: Sequence[str],
    is_training: bool = True,
) -> Dataset:
    if not labels.names:
        raise InputError(f"{table.path}: the target column {target!r} holds no labels.")
    cells, has_label, unlabelled = table.cells, labels.codes >= 0, 0
    if not has_label.all():
        unlabelled = int(cells[~has_label].notna().any(axis=1).sum())
        cells = cells[has_label]
    if table.sparse is None:
        _refuse_rows_that_are_no_data(cells, target)
    features = cells.drop(columns=list({target, *drop})) if table.sparse is None else table.sparse[has_label]
    if not features.shape[1]:
        raise InputError(f"{table.path} has no column to learn from.")
    if unlabelled:
        notes = [*notes, _unlabelled_note(table, labels, unlabelled, is_training)]
    classes, spellings = labels.as_classes() if is_training else (np.array(labels.names, dtype=object), {})
    if table.declared and is_training:
        # The estimators parse plain text, and take a Categorical as it is.
        features = features.astype(
            {name: "category" for name, each in features.items() if _is_declared(table, each)}
        )
    return Dataset(
        features,
        classes[labels.codes[has_label]],
        target,
        (*table.notes, *notes),
        lines=cells.index.to_numpy(),
        spellings=spellings,
        unlabelled=unlabelled,
        weights=None if table.weights is None else table.weights[has_label],
    )


def _unlabelled_note(table: Table, labels: Names, rows: int, is_training: bool) -> str:
    spellings = " or ".join(["empty", *labels.gap_words])
    note = f"Left out {rows:,} of the rows of {table.path.name}: their label is {spellings}."
    if not (labels.gap_words and is_training):
        return note
    word = labels.gap_words[-1]
    example = ",".join(
        [*labels.names[:_EXAMPLE_CLASSES], *["..."] * (len(labels.names) > _EXAMPLE_CLASSES), word]
    )
    return f"{note} To keep {word} as a class, name it with the others: --classes {shlex.quote(example)}"


def _refuse_rows_that_are_no_data(cells: pd.DataFrame, target: str) -> None:
    """Units below the header, totals at the end, or the header again where files were joined."""
    first, *later = (sum(is_value(str(cell)) for cell in row) for row in cells.iloc[:3, :50].to_numpy(object))
    if not first and min(later, default=0) > 1 and (cells[target] == cells[target].iloc[0]).sum() == 1:
        raise cell_error(
            cells[target], 0, "and the row has no number, so it looks like a row of units. Remove it."
        )
    for _, column in cells.iloc[:, :3].items():
        last = column.iloc[-1]
        if label_key(last) in _TOTALS and (column == last).sum() == 1:
            raise cell_error(column, len(column) - 1, "so this looks like a row of totals. Remove it.")
    other = cells.iloc[:, 0 if cells.columns[0] != target else 1]
    if not target.isdecimal():
        repeats = (cells[target].astype("string") == target) & (other.astype("string") == other.name)
        if repeats.any():
            raise cell_error(
                other, int(repeats.fillna(False).argmax()), "so this row repeats the header. Remove it."
            )
