"""Where the table starts among rows of typed cells, and whether its first row holds names."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa

from gapcast.arrays import Indices
from gapcast.errors import InputError
from gapcast.io.formats.source import ReadOptions, Table, name_cells
from gapcast.io.spelling import MISSING, label_key, match_names

Row = Sequence[str]
HEAD_ROWS = 200
UNNAMED_INDEX = "Unnamed: 0"
"""pandas' name for a first column whose header is empty: the index that it wrote."""
_VALUE = re.compile(r"[-+\N{MINUS SIGN}$€£]?[.,]?\d[-\d.,/: ]*([eE][-+]?\d+|%|T[\d:.Z+-]+)?")
# Judging a header needs only some of a wide table's columns.
_JUDGED_COLUMNS = 200
_BATCH_CELLS = 2**20


def is_value(cell: str) -> bool:
    """Whether it looks like a number or a date."""
    return bool(_VALUE.fullmatch(cell.strip()))


@dataclass(frozen=True)
class Layout:
    start: int
    """How many rows stand above the table."""
    width: int
    names: list[str] | None
    titles: int
    """How many of the rows above it are not empty."""

    @property
    def first_data_row(self) -> int:
        return self.start + (self.names is not None)

    @classmethod
    def find(cls, path: Path, head: Sequence[Row], options: ReadOptions) -> "Layout":
        rows = {
            index: [cell.strip() for cell in row] for index, row in enumerate(head) if "".join(row).strip()
        }
        if not rows:
            raise InputError(f"{path} is empty.")
        start = _find_start(rows, options.target)
        first, *body = (row for index, row in rows.items() if index >= start)
        # Separators at the end of every row add no column.
        width = min(len(first), max(map(_extent, [first, *body])))
        body = [row for row in body if len(row) >= width]
        has_header = options.header
        if has_header is None:
            has_header = _is_header(first[:width], body, options.target, options.labelled)
        if has_header is None:
            raise InputError(
                f"{path}: line {start + 1} may be a header or a row of data, as no other row has its label. "
                "Pass --header or --no-header."
            )
        return cls(start, width, first[:width] if has_header else None, sum(index < start for index in rows))

    def collect(self, path: Path, rows: Iterable[tuple[int, Row]]) -> pd.DataFrame:
        """Columns of text from the data rows and their numbers."""
        fitting = (
            (number, self._fit(path, number, row)) for number, row in rows if len(row) > 1 or _extent(row)
        )
        numbers: list[int] = []
        chunks: list[list[pa.Array]] = [[] for _ in range(self.width)]
        while batch := list(itertools.islice(fitting, 1 + _BATCH_CELLS // self.width)):
            numbers += [number for number, _ in batch]
            for column, cells in zip(chunks, zip(*(row for _, row in batch), strict=True), strict=True):
                column.append(pa.array([cell or None for cell in cells], pa.string()))
        columns = {str(index): pa.chunked_array(column, pa.string()) for index, column in enumerate(chunks)}
        return as_frame(pa.table(columns), numbers)

    def table(self, path: Path, cells: pd.DataFrame, unit: str, notes: Sequence[str] = ()) -> Table:
        names = [name or str(position) for position, name in enumerate(self.names or [""] * self.width, 1)]
        if self.names and not self.names[0]:
            names[0] = UNNAMED_INDEX
        if self.titles:
            notes = [
                *notes,
                f"Skipped the title of {path.name}: its table starts at {unit} {self.start + 1}.",
            ]
        cells = name_cells(cells, names, path, unit, numbered=True)
        return Table(path, cells, self.names is not None, notes=tuple(notes))

    def _fit(self, path: Path, number: int, row: Row) -> Row:
        if len(row) == self.width:
            return row
        if not _extent(row):
            return [""] * self.width
        if len(row) < self.width or _extent(row) > self.width:
            raise InputError(
                f"{path}: line {number} has {len(row)} cells, and line {self.start + 1} has {self.width}."
            )
        return row[: self.width]


def as_frame(columns: pa.Table, numbers: list[int] | Indices) -> pd.DataFrame:
    cells: pd.DataFrame = columns.to_pandas(types_mapper=pd.ArrowDtype)
    cells.index = pd.Index(numbers, dtype="int64")
    return cells


def _extent(row: Row) -> int:
    return next((index for index in range(len(row), 0, -1) if row[index - 1].strip()), 0)


def _find_start(rows: dict[int, list[str]], target: str | None) -> int:
    filled = {index: len(row) - row.count("") for index, row in rows.items()}
    fullest = max(filled.values())
    first = next(
        index for index, row in rows.items() if filled[index] >= min(2, fullest) or any(map(is_value, row))
    )
    # Export details or group names may stand above the names. An index column may lack a name.
    extent = Counter(_extent(row) for index, row in rows.items() if filled[index] == fullest).most_common(1)[
        0
    ][0]
    full = next(index for index in rows if filled[index] >= fullest - 1 and _extent(rows[index]) >= extent)
    body = [row for index, row in rows.items() if index > full and len(row) >= extent]
    names, values = _votes(rows[full][:extent], body, None)
    return max(first, full) if names > values or _holds_name(rows[full], target) else first


def _holds_name(row: Row, target: str | None) -> bool:
    return target is not None and not target.isdecimal() and match_names([target], row) != [None]


def _votes(first: Row, body: Sequence[Row], label: int | None) -> tuple[int, int]:
    """Above columns of numbers or dates: how many of the first row's cells are words, and how many values."""
    names = values = 0
    for column, cell in enumerate(first[:_JUDGED_COLUMNS]):
        below = [row[column] for row in body if row[column].casefold() not in MISSING]
        if column != label and cell.casefold() not in MISSING and 2 * sum(map(is_value, below)) >= len(below):
            values += is_value(cell)
            names += bool(below) and not is_value(cell)
    return names, values


def _is_header(first: Row, body: Sequence[Row], target: str | None, labelled: bool) -> bool | None:
    """None where it cannot be told."""
    if target is not None and not target.isdecimal():
        return True
    # pandas names unnamed columns 0, 1, 2, ...
    numbered = list(first[not first[0] : -1])
    unlike_data = len(first) > 3 or (not labelled and all("." in row[-1] for row in body))
    if unlike_data and numbered and numbered == [str(column) for column in range(len(numbered))]:
        return True
    label = int(target) - 1 if target and 1 <= int(target) <= len(first) else len(first) - 1
    names, values = _votes(first, body, label)
    if names > values or not labelled:
        return names > values
    counts = Counter(label_key(row[label]) for row in body)
    if label_key(first[label]) in {*counts, *MISSING}:
        return False
    recurs = any(cell and any(row[column] == cell for row in body) for column, cell in enumerate(first))
    if names or not (values or recurs):
        return True
    # Where many labels occur once, one more says nothing.
    return None if 2 * sum(count > 1 for count in counts.values()) >= len(counts) > 0 else False
