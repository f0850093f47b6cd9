"""Where the table starts among a file's first rows, and whether its first row holds names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from gapcast.errors import InputError
from gapcast.io.formats.source import ReadOptions, Table, check_shape, name_cells
from gapcast.io.spelling import MISSING, label_key, match_names

Row = Sequence[str]
HEAD_ROWS = 200
"""How many rows that are not empty the layout is judged by."""
UNNAMED_INDEX = "Unnamed: 0"
"""The name of a first column that has none in the header: pandas' index, or R's row names."""
ROW_NAMES_ADVICE = "If the rows start with R's row names, write the file with col.names=NA."
_VALUE = re.compile(r"[-+\N{MINUS SIGN}$€£]?[.,]?\d[-\d.,/: ]*([eE][-+]?\d+|%|T[\d:.Z+-]+)?")
# Judging a header needs only some of a wide table's columns.
_JUDGED_COLUMNS = 200
# A shorter row such as 0,1,2 is as likely to be data as to be pandas' names for unnamed columns.
_MIN_NUMBERED_COLUMNS = 4


class _Votes(NamedTuple):
    """Of a row's cells that stand above columns of numbers or dates: how many are words, and how many not."""

    words: int
    values: int

    @property
    def for_header(self) -> bool:
        return self.words > self.values


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    return bool(_VALUE.fullmatch(cell.strip()))


@dataclass(frozen=True)
class Layout:
    """The place and the column names of a table within its file."""

    start: int
    """How many rows stand above the table."""
    width: int
    names: list[str] | None
    """None if there is no header."""
    has_title: bool
    """Whether anything is written above the table."""

    @property
    def first_data_row(self) -> int:
        return self.start + (self.names is not None)

    @classmethod
    def find(
        cls,
        path: Path,
        head: Sequence[Row],
        options: ReadOptions,
        start: int | None = None,
        may_have_row_names: bool = False,
    ) -> "Layout":
        """Judge the layout by `head`, the file's first rows. `start` is found unless it is given."""
        rows = _filled_rows(head)
        if not rows:
            raise InputError(f"{path} is empty.")
        start = find_start(head, options.target) if start is None else start
        if may_have_row_names and (header := _find_short_header(rows, start, options)) is not None:
            names = ["", *rows[header][: _extent(rows[header])]]
            return cls(header, len(names), names, has_title=min(rows) < header)
        first, *body = (row for index, row in rows.items() if index >= start)
        # Separators at the end of every row add no column.
        width = min(len(first), max(map(_extent, [first, *body])))
        check_shape(path, 0, width, 0)
        body = [row for row in body if len(row) >= width]
        has_header, has_title = options.header, min(rows) < start
        if has_header is None:
            has_header = _is_header(first[:width], body, options.target, options.labelled)
        if has_header is None:
            raise InputError(
                f"{path}: line {start + 1} may be a header or a row of data, as no other row has its label. "
                "Pass --header or --no-header."
            )
        if not (has_header or has_title):
            # Above the first values may be rows in which every cell is a gap.
            start = next(index for index, row in enumerate(head) if len(row) >= width)
        return cls(start, width, first[:width] if has_header else None, has_title)

    def fit(self, path: Path, line: int, row: Row) -> Row:
        """The row at the table's width. Only empty cells may be cut off, and only an empty row is padded."""
        if len(row) == self.width:
            return row
        if not _extent(row):
            return [""] * self.width
        if len(row) < self.width or _extent(row) > self.width:
            cure = " Quote any cell that holds the separator." if len(row) > self.width else ""
            if len(row) == self.width + 1 and line == self.first_data_row + 1:
                cure += f" {ROW_NAMES_ADVICE}"
            raise InputError(
                f"{path}: line {line} has {len(row)} cells, and the table from line {self.start + 1} has "
                f"{self.width} columns.{cure}"
            )
        return row[: self.width]

    def table(self, path: Path, cells: pd.DataFrame, unit: str, notes: Sequence[str] = ()) -> Table:
        """Name the data rows' cells. `unit` is what their index counts: "line" or "row"."""
        names = [name or str(position) for position, name in enumerate(self.names or [""] * self.width, 1)]
        if self.names and not self.names[0]:
            names[0] = UNNAMED_INDEX
        if self.has_title:
            note = f"Skipped the title of {path.name}: its table starts at {unit} {self.start + 1}."
            notes = [*notes, note]
        cells = name_cells(cells, names, path, unit, numbered=True)
        return Table(path, cells, self.names is not None, notes=tuple(notes))


def find_start(head: Sequence[Row], target: str | None) -> int:
    """The position of the table's first row, below any title, export details or names of column groups."""
    rows = _filled_rows(head)
    filled = {index: len(row) - row.count("") for index, row in rows.items()}
    if not rows:
        return 0
    fullest = max(filled.values())
    # A title is one cell of words.
    below_title = next(
        index for index, row in rows.items() if filled[index] >= min(2, fullest) or any(map(is_value, row))
    )
    extents = Counter(_extent(row) for index, row in rows.items() if filled[index] == fullest)
    ((width, _),) = extents.most_common(1)
    # A header reaches the last column, and names every column but perhaps an index.
    first_full = next(
        index for index in rows if filled[index] >= fullest - 1 and _extent(rows[index]) >= width
    )
    body = [row for index, row in rows.items() if index > first_full and len(row) >= width]
    if _vote(rows[first_full][:width], body, None).for_header or _holds_name(rows[first_full], target):
        return max(below_title, first_full)
    return below_title


def _filled_rows(head: Sequence[Row]) -> dict[int, list[str]]:
    """The rows that are not empty, by position, with their cells stripped."""
    return {index: [cell.strip() for cell in row] for index, row in enumerate(head) if "".join(row).strip()}


def _extent(row: Row) -> int:
    """The length of a row without the empty cells at its end."""
    return next((index for index in range(len(row), 0, -1) if row[index - 1].strip()), 0)


def _find_short_header(rows: dict[int, list[str]], start: int, options: ReadOptions) -> int | None:
    """The position of a header as R's write.table writes it: one cell short, above distinct row names."""
    width = len(rows[max(rows)])
    position = max((index for index, row in rows.items() if len(row) != width), default=None)
    if position is None or len(header := rows[position]) != width - 1:
        return None
    body = [row for index, row in rows.items() if index > position]
    if position != start:
        # It may be a title or an export's detail, above a table that has its own header or none.
        alone_like_a_title = len(header) == 1 and not options.header
        earlier_rows_of_table = any(len(row) >= width for index, row in rows.items() if index < position)
        if alone_like_a_title or earlier_rows_of_table or not any(map(is_value, body[0][1:])):
            return None
    if _vote(body[0][1:], [row[1:] for row in body[1:]], None).for_header:
        return None
    has_header = not any(map(is_value, header)) if options.header is None else options.header
    distinct_row_names = len({row[0] for row in body} - {""}) == len(body)
    last_name_has_cells = any(row[_extent(header)] for row in body)
    return position if has_header and distinct_row_names and last_name_has_cells else None


def _holds_name(row: Row, target: str | None) -> bool:
    return target is not None and not target.isdecimal() and match_names([target], row) != [None]


def _vote(first: Row, body: Sequence[Row], label_column: int | None) -> _Votes:
    words = values = 0
    for column, cell in enumerate(first[:_JUDGED_COLUMNS]):
        below = [row[column] for row in body if row[column].casefold() not in MISSING]
        mostly_values = 2 * sum(map(is_value, below)) >= len(below)
        if column != label_column and cell.casefold() not in MISSING and mostly_values:
            values += is_value(cell)
            words += bool(below) and not is_value(cell)
    return _Votes(words, values)


def _is_header(first: Row, body: Sequence[Row], target: str | None, labelled: bool) -> bool | None:
    """Whether `first` names the columns of `body`, or None where that cannot be told."""
    if target is not None and not target.isdecimal():
        return True
    if _is_numbered_header(first, body, labelled):
        return True
    label_column = int(target) - 1 if target and 1 <= int(target) <= len(first) else len(first) - 1
    votes = _vote(first, body, label_column)
    if votes.for_header or not labelled:
        return votes.for_header
    class_sizes = Counter(label_key(row[label_column]) for row in body)
    if label_key(first[label_column]) in {*class_sizes, *MISSING}:
        return False
    recurs = any(cell and any(row[column] == cell for row in body) for column, cell in enumerate(first))
    if votes.words or not (votes.values or recurs):
        return True
    # Where many labels occur once, one more says nothing.
    return None if 2 * sum(size > 1 for size in class_sizes.values()) >= len(class_sizes) > 0 else False


def _is_numbered_header(first: Row, body: Sequence[Row], labelled: bool) -> bool:
    """Whether it is pandas' 0, 1, 2, ..., perhaps after an unnamed index and before a named label."""
    numbers = list(first[0 if first[0] else 1 : -1])
    unlike_data = len(first) >= _MIN_NUMBERED_COLUMNS or (
        not labelled and all("." in row[-1] for row in body)
    )
    return unlike_data and bool(numbers) and numbers == [str(column) for column in range(len(numbers))]
