"""Which rows and columns of a sheet hold values, found before the sheet is loaded.

The workbook library allocates the whole rectangle around a sheet's values, at 32 bytes a cell, and a failed
allocation ends the process. One stray cell far out would do that, so the XML is scanned first.
"""

import functools
import posixpath
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_uppercase, digits
from xml.parsers import expat

import numpy as np

from gapcast.errors import InputError
from gapcast.io.formats.source import check_shape

Cell = tuple[int, int]
"""A row and a column, from 0."""
Range = tuple[Cell, Cell]
"""The first and the last cell of a rectangle."""

# A cell in the library, as a Python object, and in its column.
CELL_BYTES = 80
SMALL_SHEET_CELLS = 2**20
"""A rectangle of this size is read in about a second, whatever it holds."""
# A larger one may be this many times the size that it would have without its empty rows and columns.
_MAX_PADDING = 10
# The size of a sheet in Excel and LibreOffice.
_SHEET_ROWS, _SHEET_COLUMNS = 2**20, 2**14


def cell_name(row: int, column: int) -> str:
    """(0, 0) is A1, and (9, 27) is AB10."""
    letters = ""
    while column >= 0:
        letters, column = ascii_uppercase[column % 26] + letters, column // 26 - 1
    return f"{letters}{row + 1}"


def stray_cell_error(path: Path, sheet: str, cell: Cell) -> InputError:
    return InputError(
        f"{path}: cell {cell_name(*cell)} of sheet {sheet!r} lies outside the table. Delete it, with any "
        "others there, or copy the table to a sheet of its own."
    )


@dataclass
class Footprint:
    """Where one sheet's values are."""

    rows: dict[int, int] = field(default_factory=dict)
    """For each row with a value, the column of its first."""
    columns: dict[int, int] = field(default_factory=dict)
    """For each column with a value, the row of its first."""
    text_rows: set[int] = field(default_factory=set)
    """The rows with a cell of text, even if that is empty, which is how pandas writes a gap."""
    merged: list[Range] = field(default_factory=list)
    """The merged ranges of an ods sheet, which the library does not give."""

    def add(self, row: int, column: int) -> None:
        self.rows.setdefault(row, column)
        self.columns.setdefault(column, row)

    def check(self, path: Path, sheet: str) -> None:
        """Refuse a sheet that is too large, or that a far cell makes large."""
        if not self.rows:
            return
        height, width = (max(used) - min(used) + 1 for used in (self.rows, self.columns))
        if height * width > max(SMALL_SHEET_CELLS, _MAX_PADDING * len(self.rows) * len(self.columns)):
            if height / len(self.rows) > width / len(self.columns):
                row = _beyond_widest_gap(self.rows)
                raise stray_cell_error(path, sheet, (row, self.rows[row]))
            column = _beyond_widest_gap(self.columns)
            raise stray_cell_error(path, sheet, (self.columns[column], column))
        check_shape(path, height, width, CELL_BYTES)


def _beyond_widest_gap(positions: Iterable[int]) -> int:
    """The position next to the widest gap, on the side that has fewer of them."""
    ordered = sorted(positions)
    before = int(np.diff(ordered).argmax()) + 1
    return ordered[before if 2 * before >= len(ordered) else before - 1]


def of_rows(rows: Iterable[Sequence[object]], first_column: int) -> Footprint:
    """The footprint of a loaded sheet, for the binary formats. `rows` start at the sheet's first row."""
    footprint = Footprint()
    for row, cells in enumerate(rows):
        if cells.count("") < len(cells):
            for column, cell in enumerate(cells, first_column):
                if cell != "":
                    footprint.add(row, column)
    return footprint


def of_xlsx_sheet(archive: zipfile.ZipFile, sheet: str) -> Footprint:
    """The footprint of the sheet with this name."""
    footprint = Footprint()
    row = column = -1

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column
        tag = _local(tag)
        # A row or cell without a reference follows the one before it.
        if tag == "c":
            if reference := attributes.get("r"):
                letters = reference.rstrip(digits)
                row, column = int(reference[len(letters) :]) - 1, _column_index(letters)
            else:
                column += 1
            if attributes.get("t") in ("s", "inlineStr"):
                _check_on_sheet(row, column)
                footprint.text_rows.add(row)
        elif tag in ("v", "is"):
            _check_on_sheet(row, column)
            footprint.add(row, column)
        elif tag == "row":
            row, column = int(attributes.get("r", row + 2)) - 1, -1

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    with archive.open(_xlsx_member(archive, sheet)) as stream:
        parser.ParseFile(stream)
    return footprint


def _xlsx_member(archive: zipfile.ZipFile, sheet: str) -> str:
    """The name in the archive of a sheet's XML. Writers differ in case, slashes and prefixes."""
    members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}

    def elements(member: str, wanted: str) -> list[dict[str, str]]:
        found: list[tuple[str, dict[str, str]]] = []
        parser = expat.ParserCreate()
        parser.StartElementHandler = lambda tag, attributes: found.append((tag, attributes))
        parser.Parse(archive.read(members[member]), True)
        return [{_local(key): each[key] for key in each} for tag, each in found if _local(tag) == wanted]

    links = {each["Id"]: each["Target"] for each in elements("xl/_rels/workbook.xml.rels", "Relationship")}
    target = links[{each["name"]: each["id"] for each in elements("xl/workbook.xml", "sheet")}[sheet]]
    return members[posixpath.join("/xl", target.removeprefix("xl/")).lstrip("/").lower()]


class _OdsScanner:
    """Handlers for the XML of an ods file, in which one element may stand for many equal rows or cells."""

    def __init__(self) -> None:
        self.sheets: dict[str, Footprint] = {}
        self.footprint = Footprint()
        self.rows = range(0)
        self.column = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "table:table":
            self.footprint = self.sheets.setdefault(attributes.get("table:name", ""), Footprint())
            self.rows = range(0)
        elif tag == "table:table-row":
            repeats = int(attributes.get("table:number-rows-repeated", 1))
            self.rows, self.column = range(self.rows.stop, self.rows.stop + repeats), 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            columns = range(
                self.column, self.column + int(attributes.get("table:number-columns-repeated", 1))
            )
            self.column = columns.stop
            if self.rows and columns and any(key.startswith("office:") for key in attributes):
                self._add(columns, attributes)

    def _add(self, columns: range, attributes: dict[str, str]) -> None:
        _check_on_sheet(self.rows[-1], columns[-1])
        if self.rows[-1] not in self.footprint.rows:
            self.footprint.rows.update(dict.fromkeys(self.rows, columns[0]))
        for column in columns:
            self.footprint.add(self.rows[0], column)
        height, width = (
            int(attributes.get(f"table:number-{axis}-spanned", 1)) for axis in ("rows", "columns")
        )
        if height * width > 1:
            # Only a range of one row can be repeated downwards, and only one of one column to the right.
            self.footprint.merged += [
                ((row, column), (row + height - 1, column + width - 1))
                for row in (self.rows if height == 1 else self.rows[:1])
                for column in (columns if width == 1 else columns[:1])
            ]


def of_ods_sheets(archive: zipfile.ZipFile) -> dict[str, Footprint]:
    """The footprint of every sheet by name, since the library loads them all at once."""
    scanner, parser = _OdsScanner(), expat.ParserCreate()
    parser.StartElementHandler = scanner.start
    with archive.open("content.xml") as stream:
        parser.ParseFile(stream)
    return scanner.sheets


def _check_on_sheet(row: int, column: int) -> None:
    if not (0 <= row < _SHEET_ROWS and 0 <= column < _SHEET_COLUMNS):
        raise ValueError(
            f"a value lies outside a sheet's {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns"
        )


@functools.lru_cache
def _local(name: str) -> str:
    """An XML name without its namespace prefix."""
    return name.rpartition(":")[2]


@functools.lru_cache(_SHEET_COLUMNS)
def _column_index(letters: str) -> int:
    """A is 0, and AB is 27."""
    if len(letters) > len("XFD"):
        raise ValueError(f"there is no column {letters[:10]}")
    return (
        functools.reduce(lambda n, letter: 26 * n + ascii_uppercase.index(letter) + 1, letters.upper(), 0) - 1
    )
