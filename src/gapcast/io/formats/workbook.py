"""A spreadsheet's cells, laid out like those of a CSV file."""

import io
import itertools
from datetime import timedelta
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from gapcast.errors import InputError, listing
from gapcast.io.formats.layout import HEAD_ROWS, Layout
from gapcast.io.formats.source import ReadOptions, Table, check_shape
from gapcast.io.spelling import match_names

# A sheet this many times as large as every other one is the table, and they are its notes.
_DOMINANCE = 10


def read_workbook(path: Path, content: bytes, options: ReadOptions) -> Table:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet = _choose_sheet(path, book, options.sheet)
    except CalamineError as error:
        raise InputError(f"{path} is not a readable workbook: {error}") from error
    check_shape(path, sheet.height, sheet.width, 60)
    above = sheet.start[0] if sheet.start else 0
    rows = itertools.chain([[]] * above, ([_typed(cell) for cell in row] for row in sheet.to_python()))
    head = list(itertools.islice(rows, above + HEAD_ROWS))
    layout = Layout.find(path, head, options)
    body = itertools.islice(enumerate(itertools.chain(head, rows), 1), layout.first_data_row, None)
    notes = [f"Read sheet {sheet.name!r} of {path.name}."] if len(book.sheet_names) > 1 else []
    return layout.table(path, layout.collect(path, body), "row", notes)


def _choose_sheet(path: Path, book: CalamineWorkbook, wanted: str | None) -> CalamineSheet:
    if wanted is not None:
        (position,) = match_names([wanted], book.sheet_names)
        if position is None:
            raise InputError(f"{path} has no sheet {wanted!r}. Its sheets are {listing(book.sheet_names)}.")
        return book.get_sheet_by_index(position, load_merged_cells=False)
    sheets = [
        book.get_sheet_by_name(each.name, load_merged_cells=False)
        for each in book.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
    ]
    tables = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1] or sheets
    if not tables:
        raise InputError(f"{path} has no visible sheet.")
    largest, *others = sorted(tables, key=lambda sheet: -sheet.height * sheet.width)
    if others and largest.height * largest.width < _DOMINANCE * others[0].height * others[0].width:
        names = listing([sheet.name for sheet in tables])
        raise InputError(f"{path} has tables on several sheets: {names}. Choose one with --sheet.")
    return largest


def _typed(cell: object) -> str:
    if isinstance(cell, timedelta):
        cell = cell / timedelta(days=1)
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    # A fourth decimal keeps a true 1.234 from looking like grouped thousands.
    return text + "0" if text[-4:-3] == "." and "e" not in text else text
