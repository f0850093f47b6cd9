"""Write rows of cells as a workbook. A merged range is (top, left, bottom, right), counted from 0."""

import io
import zipfile
from datetime import date
from xml.sax.saxutils import escape

import openpyxl
import xlwt

ODS_TYPE = "application/vnd.oasis.opendocument.spreadsheet"
ODS_NAMESPACES = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
)


def cells_of(rows, extra):
    """The cells that are not None, and those of `extra`, by (row, column)."""
    cells = {(row, column): cell for row, each in enumerate(rows) for column, cell in enumerate(each)}
    return {place: cell for place, cell in sorted((cells | dict(extra)).items()) if cell is not None}


def saved(book):
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def zipped(members):
    """An archive whose bytes do not depend on the time."""
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def xlsx(rows, merged=(), extra=()):
    book = openpyxl.Workbook()
    for (row, column), cell in cells_of(rows, extra).items():
        book.active.cell(row + 1, column + 1, cell)
    for corners in merged:
        book.active.merge_cells(None, *(index + 1 for index in corners))
    # These properties hold the time of writing.
    return zipped(unzipped(saved(book)) | {"docProps/core.xml": b"<coreProperties/>"})


def xls(rows, merged=(), extra=()):
    book = xlwt.Workbook()
    sheet, as_date = book.add_sheet("Sheet"), xlwt.easyxf(num_format_str="yyyy-mm-dd")
    for (row, column), cell in cells_of(rows, extra).items():
        sheet.write(row, column, cell, *([as_date] if isinstance(cell, date) else []))
    for top, left, bottom, right in merged:
        sheet.merge(top, bottom, left, right)
    return saved(book)


def ods_cell(cell, spans):
    if isinstance(cell, bool):
        kind = f'"boolean" office:boolean-value="{str(cell).lower()}"'
    elif isinstance(cell, date):
        kind = f'"date" office:date-value="{cell.isoformat()}"'
    else:
        kind = '"string"' if isinstance(cell, str) else f'"float" office:value="{cell}"'
    text = f"<text:p>{escape(str(cell))}</text:p>"
    return f"<table:table-cell office:value-type={kind}{spans}>{text}</table:table-cell>"


def ods(rows, merged=(), extra=()):
    spans = {
        (top, left): f' table:number-rows-spanned="{bottom - top + 1}"'
        f' table:number-columns-spanned="{right - left + 1}"'
        for top, left, bottom, right in merged
    }
    by_row = {}
    for (row, column), cell in cells_of(rows, extra).items():
        by_row.setdefault(row, {})[column] = ods_cell(cell, spans.get((row, column), ""))
    xml, next_row = "", 0
    for row, cells in by_row.items():
        if row > next_row:
            xml += f'<table:table-row table:number-rows-repeated="{row - next_row}">'
            xml += "<table:table-cell/></table:table-row>"
        xml, next_row, next_column = xml + "<table:table-row>", row + 1, 0
        for column, cell in cells.items():
            if column > next_column:
                xml += f'<table:table-cell table:number-columns-repeated="{column - next_column}"/>'
            xml, next_column = xml + cell, column + 1
        xml += "</table:table-row>"
    content = (
        f"<office:document-content {ODS_NAMESPACES}><office:body><office:spreadsheet>"
        f'<table:table table:name="Sheet">{xml}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    return zipped({"mimetype": ODS_TYPE, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})
