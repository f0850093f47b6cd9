"""From a file's table to labelled rows, and from a later file to the same columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gapcast.data.dataset import Dataset
from gapcast.errors import InputError, listing
from gapcast.io.cells import as_text, cell_error, distinct
from gapcast.io.formats import Table
from gapcast.io.formats.layout import UNNAMED_INDEX, is_value
from gapcast.io.formats.libsvm import align_libsvm
from gapcast.io.spelling import MISSING, label_key, match_names

_TOTALS = {"total", "totals", "total:", "grand total", "sum"}


@dataclass(frozen=True)
class Schema:
    """The training file's columns, which later files must match."""

    names: tuple[str, ...]
    target: str | None
    has_header: bool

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
    if table.cells.shape[1] < 2:
        raise InputError(f"{table.path} needs two or more columns: the label, and something to learn from.")
    target = find_column(table, typed) if typed is not None else table.label or table.cells.columns[-1]
    name = re.sub(r" \(\d+\)$", "", target)
    if {name, f"{name} (2)"} <= set(table.cells.columns) and not (typed or "").isdecimal():
        raise InputError(f"{table.path} has more than one column named {name!r}. Give --target a position.")
    return target


def labelled_rows(table: Table, target: str, drop: Sequence[str] = (), group: str | None = None) -> Dataset:
    cells = table.cells
    if target not in cells.columns:
        raise InputError(f"{table.path} lacks the label column {target!r}.")
    labels, spellings = _clean_labels(cells[target])
    if not spellings:
        raise InputError(f"{table.path}: the target column {target!r} holds no labels.")
    has_label = labels.notna().to_numpy()
    unlabelled = int(cells[~has_label].notna().any(axis=1).sum()) if not has_label.all() else 0
    if not has_label.all():
        cells, labels = cells[has_label], labels[has_label]
    _refuse_rows_that_are_no_data(cells, target)
    notes = [
        f"Left out {unlabelled:,} of the rows of {table.path.name}: their label is empty, ?, NA or null."
    ]
    dataset = Dataset(
        cells.drop(columns=list({target, *drop, *([group] if group else [])})),
        np.array(labels.tolist(), dtype=None if isinstance(labels.iloc[0], int) else object),
        target,
        (*table.notes, *(notes if unlabelled else ())),
        lines=cells.index.to_numpy(),
        spellings=spellings,
        unlabelled=unlabelled,
    )
    if not dataset.features.shape[1]:
        raise InputError(f"{table.path} has no column to learn from.")
    if group is None:
        return dataset
    groups, _ = _clean_labels(cells[group])
    if groups.isna().any():
        raise InputError(f"{cells.index.name} {groups.isna().idxmax()}: the group column {group!r} is empty.")
    return replace(dataset, groups=groups.to_numpy())


def _clean_labels(column: pd.Series) -> tuple[pd.Series, dict[str, str]]:
    """One spelling per class, or integers if all labels are; and each class's commonest spelling."""
    texts, codes = distinct(as_text(column))
    typed = [text.strip() for text in texts.to_pylist()]
    keys = list(map(label_key, typed))
    counts = np.bincount(codes[codes >= 0], minlength=len(typed))
    spellings: dict[str, str] = {}
    for index in np.argsort(-counts, kind="stable"):
        if keys[index] not in MISSING:
            spellings.setdefault(keys[index], typed[index])
    whole = all(re.fullmatch(r"-?\d{1,18}", key) for key in spellings)
    classes = [(int(key) if whole else spellings[key]) if key in spellings else None for key in keys]
    return pd.Series(np.array([*classes, None], dtype=object)[codes], column.index, dtype=object), spellings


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
