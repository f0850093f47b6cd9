"""The table on one sheet of an xlsx, xls or ods workbook."""

import io
import zipfile
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from xml.parsers.expat import ExpatError

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from gapcast.errors import InputError, listing
from gapcast.io.formats import footprint
from gapcast.io.formats.footprint import Footprint
from gapcast.io.formats.layout import HEAD_ROWS, Layout, Row, find_start
from gapcast.io.formats.merged import Grid, MergedRanges
from gapcast.io.formats.source import ZIP_ERRORS, ReadOptions, Table, check_shape
from gapcast.io.spelling import match_names

# A sheet this many times as large as every other one is the table, and they are its notes.
_DOMINANCE = 10
# Up to here a float holds every whole number exactly.
_MAX_EXACT_INTEGER = 2**53
# In a table no longer than this, a column with one value is nothing unusual.
_FEW_ROWS = 3
_DAMAGE = (CalamineError, ExpatError, LookupError, OverflowError, *ZIP_ERRORS)


@dataclass(frozen=True)
class _Sheet:
    name: str
    grid: Grid
    """The cells from the sheet's first row and its first used column, down to the last row written."""
    first_row: int
    """The first row that was written, even if only with gaps."""
    first_column: int
    merged: MergedRanges

    def head(self) -> list[Row]:
        """The rows by which the layout is judged, as text."""
        last = np.flatnonzero(self.merged.values_in_row)[:HEAD_ROWS].max(initial=-1)
        unused: list[Row] = [[]] * self.first_row
        return unused + [list(map(_as_text, row)) for row in self.grid[self.first_row : last + 1]]


def read_workbook(path: Path, content: bytes, options: ReadOptions) -> Table:
    """A column whose cells are all numbers, all dates or all booleans has that type. Any other is text."""
    try:
        book = _Book(path, content)
        sheet = book.read(book.choose_sheet(options.sheet))
    except InputError:
        raise
    except BaseException as error:
        # A panic in the library's Rust code has no class to import, and is no Exception.
        if not isinstance(error, _DAMAGE) and type(error).__name__ != "PanicException":
            raise
        raise InputError(f"{path} is not a readable workbook: {error}") from error
    notes = [f"Read sheet {sheet.name!r} of {path.name}."] if len(book.workbook.sheet_names) > 1 else []
    if remarks := _clear_remarks(sheet):
        notes.append(f"Skipped what stands beside the table in {path.name}: {listing(remarks)}.")
    sheet.merged.fill_down()
    head = sheet.head()
    start = sheet.merged.skip_group_names(head, find_start(head, options.target))
    sheet.merged.fill_across(start)
    layout = Layout.find(path, sheet.head(), options, start=start)
    body = sheet.grid[layout.first_data_row :]
    if remarks:
        # The rows between the table and a remark below it were never written.
        body = body[: np.flatnonzero((body != "").any(axis=1)).max(initial=-1) + 1]
    for row, column in np.argwhere(body[:, layout.width :] != ""):
        if _as_text(body[row, layout.width + column]).strip():
            cell = (layout.first_data_row + row, sheet.first_column + layout.width + column)
            raise footprint.stray_cell_error(path, sheet.name, cell)
    cells = pd.DataFrame(dict(enumerate(map(_as_column, body[:, : layout.width].T))))
    cells.index += layout.first_data_row + 1
    cells = cells[~sheet.merged.spacer_rows()[cells.index - 1]]
    return layout.table(path, cells, "row", notes)


def _clear_remarks(sheet: _Sheet) -> list[str]:
    """Empty the lone cells to the right of the table and past an empty column, and return their names."""
    has_value = sheet.grid != ""
    counts = has_value.sum(axis=0)
    if counts.max(initial=0) <= _FEW_ROWS:
        return []
    last_of_table = np.flatnonzero(counts > 1)[-1]
    empty = np.flatnonzero(counts[last_of_table:] == 0) + last_of_table
    first = empty.min(initial=len(counts))
    sheet.grid[:, first:] = ""
    return [
        footprint.cell_name(row, sheet.first_column + first + column)
        for row, column in np.argwhere(has_value[:, first:])
    ]


class _Book:
    """A workbook whose sheets are loaded only once their size is known to be safe."""

    def __init__(self, path: Path, content: bytes) -> None:
        self.path = path
        self.archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
        members = [name.lower() for name in self.archive.namelist()] if self.archive else []
        self.is_xlsx = "xl/workbook.xml" in members
        self.is_ods = "content.xml" in members
        self.footprints = footprint.of_ods_sheets(self.archive) if self.archive and self.is_ods else {}
        for name, each in self.footprints.items():
            each.check(path, name)
        self.workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))

    def choose_sheet(self, wanted: str | None) -> CalamineSheet:
        names = self.workbook.sheet_names
        if wanted is not None:
            (position,) = match_names([wanted], names)
            if position is None:
                raise InputError(f"{self.path} has no sheet {wanted!r}. Its sheets are {listing(names)}.")
            return self._load(names[position])
        sheets = [
            self._load(each.name)
            for each in self.workbook.sheets_metadata
            if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
        ]
        tables = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1] or sheets
        if not tables:
            raise InputError(f"{self.path} has no visible sheet.")
        largest, *others = sorted(tables, key=_area, reverse=True)
        if others and _area(largest) < _DOMINANCE * _area(others[0]):
            listed = listing([sheet.name for sheet in tables])
            raise InputError(f"{self.path} has tables on several sheets: {listed}. Choose one with --sheet.")
        return largest

    def read(self, sheet: CalamineSheet) -> _Sheet:
        top, left = sheet.start or (0, 0)
        scanned = self.footprints.get(sheet.name, Footprint())
        # The library drops rows of gaps at either end, and each of them is owed a prediction.
        written = [top, top + sheet.height - 1, *scanned.text_rows]
        check_shape(self.path, max(written) + 1, sheet.width, footprint.CELL_BYTES)
        grid = np.full((max(written) + 1, sheet.width), "", dtype=object)
        if _area(sheet):
            grid[top : top + sheet.height] = sheet.to_python()
        ranges = scanned.merged if self.is_ods else sheet.merged_cell_ranges
        shifted = [((first[0], first[1] - left), (last[0], last[1] - left)) for first, last in ranges]
        return _Sheet(sheet.name, grid, max(0, min(written)), left, MergedRanges(grid, shifted))

    def _load(self, name: str) -> CalamineSheet:
        if self.archive and self.is_xlsx:
            self.footprints[name] = footprint.of_xlsx_sheet(self.archive, name)
            self.footprints[name].check(self.path, name)
        sheet = self.workbook.get_sheet_by_name(name, load_merged_cells=not self.is_ods)
        if name not in self.footprints and sheet.start and _area(sheet) > footprint.SMALL_SHEET_CELLS:
            footprint.of_rows(sheet.iter_rows(), sheet.start[1]).check(self.path, name)
        return sheet


def _area(sheet: CalamineSheet) -> int:
    return sheet.height * sheet.width


def _as_column(cells: Grid) -> pd.Series:
    values = [None if cell == "" else cell for cell in cells]
    types = set(map(type, values)) - {type(None)}
    if types == {bool}:
        return pd.Series(values, dtype="boolean")
    if types and types <= {int, float}:
        numbers = pd.Series(values, dtype="float64")
        # Spreadsheets store every number as a float, and the class 1 should not become 1.0.
        whole = (numbers.dropna() % 1 == 0).all() and numbers.abs().max() <= _MAX_EXACT_INTEGER
        return numbers.astype("Int64") if whole else numbers
    if types and types <= {date, datetime}:
        return pd.Series(np.array(values, dtype="datetime64[us]"))
    return pd.Series([_as_text(cell) or None for cell in cells], dtype=pd.ArrowDtype(pa.string()))


def _as_text(cell: object) -> str:
    """A spelling that can be read in only one way: dates are ISO, and durations are in days."""
    if isinstance(cell, timedelta):
        cell = cell / timedelta(days=1)
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    # A fourth decimal keeps a true 1.234 from looking like grouped thousands.
    return text + "0" if text[-4:-3] == "." and "e" not in text else text
