"""A CSV file of numbers and one label column."""

import csv
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from gapcast.arrays import Floats
from gapcast.data.dataset import Dataset, label_key, listing
from gapcast.errors import InputError

_SEPARATORS = "\t;|,"
_HEAD_LINES = 50
_NO_LABEL = {"", "?", "na", "n/a", "#n/a", "nan", "null"}


@dataclass(frozen=True)
class Table:
    """A file's cells under its column names (or positions from 1), indexed by line number."""

    path: Path
    cells: pd.DataFrame
    target: str
    has_header: bool

    def training_set(
        self, drop: Sequence[str] = (), keep: Sequence[str] = (), group: str | None = None
    ) -> Dataset:
        grouping = None if group is None else self._name(group)
        unused, kept = {self.target, grouping, *map(self._name, drop)}, set(map(self._name, keep))
        columns = [
            name for name in self.cells.columns if name not in unused and self.cells[name].notna().any()
        ]
        # In a file sorted by class, the row number would give the label away.
        counters = [name for name in columns if name not in kept and _counts_rows(self.cells[name])]
        notes = [f"Left out column {name!r}: it numbers the rows (--keep overrules)." for name in counters]
        dataset = self._dataset([name for name in columns if name not in counters], notes)
        if grouping is None:
            return dataset
        groups = self.cells[grouping].loc[pd.Index(np.asarray(dataset.lines))]
        if groups.isna().any():
            raise InputError(
                f"{self.path}, line {groups.isna().idxmax()}: the group column {grouping!r} is empty."
            )
        return replace(
            dataset, groups=groups.map({name: label_key(name) for name in groups.unique()}).to_numpy()
        )

    def read_companion(self, path: Path) -> "Table":
        """Another file of the same columns, matched by name where there are names."""
        table = read_table(path, self.target, self.has_header)
        widths = [each.cells.shape[1] for each in (self, table)]
        if not self.has_header and len(set(widths)) > 1:
            raise InputError(f"{path} has {widths[1]} columns and {self.path} has {widths[0]}.")
        return table

    def _name(self, typed: str) -> str:
        return str(self.cells.columns[_find_column(list(self.cells.columns), typed, self.has_header)])

    def test_set(self, training: Dataset) -> Dataset:
        missing = [name for name in training.columns if name not in self.cells.columns]
        if missing:
            raise InputError(f"{self.path} lacks the training file's columns {listing(missing)}.")
        return self._dataset(training.columns, [])

    def _dataset(self, columns: Sequence[str], notes: list[str]) -> Dataset:
        if not columns:
            raise InputError(" ".join([f"{self.path} has no column to learn from.", *notes]))
        labels = _clean_labels(self.cells[self.target])
        if labels.empty:
            raise InputError(f"{self.path}: the target column {self.target!r} holds no labels.")
        if unlabelled := len(self.cells) - len(labels):
            notes.append(f"Left out {unlabelled:,} of the rows of {self.path.name}: they have no label.")
        # Unlabelled rows are checked too: one that lacks a cell has its label in the wrong column.
        features = self._numbers(self.cells[list(columns)])[self.cells.index.isin(labels.index)]
        return Dataset(
            features,
            labels.to_numpy(),
            tuple(columns),
            self.target,
            tuple(notes),
            lines=labels.index.to_numpy(),
        )

    def _numbers(self, cells: pd.DataFrame) -> Floats:
        text = cells.select_dtypes(exclude=["number", "bool"])
        parsed = cells.assign(**{name: pd.to_numeric(text[name], errors="coerce") for name in text.columns})
        numbers = parsed.to_numpy(np.float64)
        bad = ~np.isfinite(numbers)
        if bad.any():
            row, column = divmod(int(bad.argmax()), bad.shape[1])
            cell = cells.iat[row, column]
            found = "is empty" if pd.isna(cell) else f"holds {str(cell)[:40]!r}"
            raise InputError(
                f"{self.path}, line {cells.index[row]}: column {cells.columns[column]!r} {found}, "
                "where a finite number such as 1234.5 is needed. Correct it, or "
                "name the column in --drop or --target."
            )
        return numbers


def read_table(path: Path, target: str | None = None, header: bool | None = None) -> Table:
    """Read UTF-8 text. `target` is a name or a position from 1, by default the last column."""
    try:
        separator, skipped, head = _read_head(path)
        # The first row is read apart, so that a header does not turn the columns into text.
        first, width = _first_row(path, skipped, head), max(map(len, head))
        has_header = _is_header(first, target) if header is None else header
        label = len(first) - 1 if target is None else _find_column(first, target, named=has_header)
        cells = pd.read_csv(
            path,
            sep=separator,
            names=range(width),
            skiprows=skipped + has_header,
            dtype={label: str},
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            encoding="utf-8-sig",
            low_memory=False,
        )
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV with the UTF-8 encoding.") from error
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{path} is not a well-formed CSV file: {str(error).strip()}") from error
    cells.index += skipped + has_header + 1
    cells = cells.dropna(how="all")
    if cells.empty:
        raise InputError(f"{path} has a header and no rows.")
    if (overflow := cells.iloc[:, len(first) :].notna().any(axis=1)).any():
        raise InputError(f"{path}: line {overflow.idxmax()} has more cells than line {skipped + 1}.")
    cells = cells.iloc[:, : len(first)]
    if header is None and not has_header:
        _refuse_lone_first_label(path, cells[label])
    names = [cell if has_header and cell else str(column + 1) for column, cell in enumerate(first)]
    if repeated := pd.Index(names)[pd.Index(names).duplicated()].tolist():
        raise InputError(f"{path} has more than one column named {repeated[0]!r}.")
    cells.columns = pd.Index(names)
    return Table(path, cells, names[label], has_header)


def _read_head(path: Path) -> tuple[str, int, list[list[str]]]:
    """The separator, the number of title rows, and the first rows after them."""
    with path.open(encoding="utf-8-sig", newline="") as stream:
        lines = list(itertools.islice(stream, _HEAD_LINES))
    # The comma is tried last because it is also a decimal mark.
    for separator in _SEPARATORS:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
        wide = [index for index, count in enumerate(counts) if count > 1]
        if 2 * len(wide) > np.count_nonzero(counts):
            return separator, wide[0], rows[wide[0] :]
    if not "".join(lines).strip():
        raise InputError(f"{path} is empty.")
    raise InputError(f"{path} needs two or more columns, separated by commas, semicolons, tabs or bars.")


def _first_row(path: Path, skipped: int, head: list[list[str]]) -> list[str]:
    """Its cells, without those that only trailing separators add."""
    width = len(head[0])
    for line, row in enumerate(head, skipped + 1):
        if "".join(row[width:]).strip():
            raise InputError(f"{path}: line {line} has {len(row)} cells, and line {skipped + 1} has {width}.")
    used = max(column for row in head for column, cell in enumerate(row) if cell.strip())
    return [cell.strip() for cell in head[0][: used + 1]]


def _is_position(typed: str, columns: int) -> bool:
    return typed.isdecimal() and 1 <= int(typed) <= columns


def _find_column(names: Sequence[str], typed: str, named: bool) -> int:
    """Where there are names, a name wins over a position."""
    for fold in (str.strip, lambda text: text.strip().casefold()):
        folded = [fold(name) for name in names]
        if named and fold(typed) in folded:
            return folded.index(fold(typed))
    if _is_position(typed, len(names)):
        return int(typed) - 1
    known = f", or one of: {listing(names)}" if named else ""
    raise InputError(f"There is no column {typed!r}. Give a position from 1 to {len(names)}{known}.")


def _is_header(first: list[str], target: str | None) -> bool:
    if target is not None and not _is_position(target, len(first)):
        if not target.isdecimal():
            return True
        target = None
    # pandas names unnamed columns 0, 1, 2, ...
    if len(first) > 3 and first[:-1] == [str(column) for column in range(len(first) - 1)]:
        return True
    label = len(first) if target is None else int(target)
    features = [
        cell for column, cell in enumerate(first, 1) if column != label and cell.casefold() not in _NO_LABEL
    ]
    return not pd.to_numeric(pd.Series(features), errors="coerce").notna().mean() >= 0.5


def _refuse_lone_first_label(path: Path, labels: "pd.Series[str]") -> None:
    counts = labels.dropna().value_counts(sort=False)
    counts = counts.groupby(counts.index.map(label_key), sort=False).sum()
    if counts.size and counts.iloc[0] == 1 and counts.median() > 1:
        raise InputError(
            f"{path}: line {labels.index[0]} may be a header or a row of data, as no other row has its "
            f"label {labels.iloc[0]!r}. Pass --header or --no-header."
        )


def _counts_rows(column: "pd.Series[float]") -> bool:
    """Whole numbers that rise or fall down the file, or that are 1..n in any order."""
    if len(column) < 10 or not pd.api.types.is_numeric_dtype(column) or not column.is_unique:
        return False
    ordered = column.is_monotonic_increasing or column.is_monotonic_decreasing
    return bool((column % 1 == 0).all() and (ordered or column.max() - column.min() == len(column) - 1))


def _clean_labels(column: "pd.Series[str]") -> pd.Series:
    """The rows that have a label, with one spelling per class; integers if all labels are."""
    commonest: dict[str, str] = {}
    keys = {typed: label_key(typed) for typed in column.value_counts().index}
    for typed, key in keys.items():
        commonest.setdefault(key, typed.strip())
    keys = {typed: key for typed, key in keys.items() if key not in _NO_LABEL}
    labelled = column[column.isin(keys)]
    if all(key.removeprefix("-").isdecimal() for key in keys.values()):
        return labelled.map({typed: int(key) for typed, key in keys.items()})
    return labelled.map({typed: commonest[key] for typed, key in keys.items()})
