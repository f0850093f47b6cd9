"""Workbooks: typed cells, merged ranges and stray cells, in xlsx, xls and ods alike."""

import re
from datetime import date, datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from spreadsheets import ods, saved, unzipped, xls, xlsx, zipped
from test_formats import read, rows_of

from gapcast.errors import InputError
from gapcast.io.formats import workbook

every_format = pytest.mark.parametrize("write", [xlsx, xls, ods])
NAMES = ["site", "a", "b", "label"]
ROWS = [
    ["north", 1.5, 1, "oak"],
    ["north", 2.5, 2, "oak"],
    ["north", 3.5, 3.5, "elm"],
    ["south", 4.5, 4, "elm"],
]


@every_format
def test_typed_cells_keep_their_type(write):
    rows = [
        ["number", "whole", "day", "member", "code", "mixed"],
        [1.234, 1, date(2024, 2, 1), True, "007", 1.234],
        [950, None, datetime(2024, 1, 2, 12), None, "NA", "NA"],
    ]
    table = read(write(rows), header=True)
    assert rows_of(table.cells) == [
        [1.234, 1, pd.Timestamp("2024-02-01"), True, "007", "1.2340"],
        [950, None, pd.Timestamp("2024-01-02 12:00"), None, "NA", "NA"],
    ]
    assert [dtype.kind for dtype in table.cells.dtypes[:4]] == ["f", "i", "M", "b"]
    assert not table.declared


@every_format
@pytest.mark.parametrize("margin", [0, 2])
def test_each_cell_of_a_merged_range_has_its_value(write, margin):
    rows = [NAMES, ROWS[0], [None, 2.5, 2, None], [None, 3.5, None, "elm"], ["south", 4.5, 4, None]]
    rows = [[]] * margin + [[None] * margin + row for row in rows]
    ranges = [(1, 0, 3, 0), (1, 3, 2, 3), (3, 3, 4, 3), (3, 1, 3, 2)]
    assert rows_of(read(write(rows, [[index + margin for index in each] for each in ranges])).cells) == ROWS


@every_format
@pytest.mark.parametrize(
    ("top", "ranges"),
    [
        ([["Survey"], [], NAMES], [(0, 0, 1, 3)]),
        ([[None, "Measures"], NAMES], [(0, 1, 0, 2)]),
        ([["site", "Measures", None, "label"], [None, "a", "b"]], [(0, 0, 1, 0), (0, 1, 0, 2), (0, 3, 1, 3)]),
        ([["Survey"], ["Place", "Measures", None, "Tree"], NAMES], [(0, 0, 0, 3), (1, 1, 1, 2)]),
        ([NAMES, []], [(0, column, 1, column) for column in range(4)]),
    ],
    ids=["title", "one group", "names two rows tall", "title and groups", "tall header"],
)
@pytest.mark.parametrize("target", [None, "label"])
def test_merged_titles_and_groups_are_not_the_header(write, top, ranges, target):
    cells = read(write(top + ROWS, ranges), target=target).cells
    assert (list(cells), rows_of(cells)) == (NAMES, ROWS)


def test_merging_for_looks_copies_nothing():
    rows = [NAMES, *ROWS, [], ["Source: a survey"]]
    wide_labels = [(row, 3, row, 4) for row in range(5)]
    cells = read(xlsx(rows, [*wide_labels, (6, 0, 6, 6)])).cells
    assert rows_of(cells) == [*ROWS, [None] * 4, ["Source: a survey", None, None, None]]


@pytest.mark.parametrize("write", [xlsx, ods])
@pytest.mark.parametrize(
    ("place", "name"),
    [((4999, 16383), "XFD5000"), ((2**20 - 1, 16383), "XFD1048576"), ((999_999, 1), "B1000000")],
)
def test_a_far_cell_is_named_before_the_sheet_is_loaded(write, place, name, monkeypatch):
    class Unloadable:
        def __init__(self, stream):
            assert write is xlsx, "an ods file is loaded as it is opened"
            self.sheet_names = ["Sheet"]

        from_filelike = classmethod(lambda cls, stream: cls(stream))

    monkeypatch.setattr(workbook, "CalamineWorkbook", Unloadable)
    with pytest.raises(InputError, match=f"cell {name} of sheet 'Sheet' lies outside"):
        read(write([NAMES, *ROWS], extra={place: 1}), sheet="Sheet")


def test_a_far_cell_of_an_old_workbook_is_named():
    with pytest.raises(InputError, match="cell IV5000 "):
        read(xls([NAMES, *ROWS], extra={(4999, 255): 1}))


def test_a_far_cell_matters_only_with_a_value_and_on_the_chosen_sheet():
    book = openpyxl.Workbook()
    for row in [NAMES, *ROWS]:
        book.active.append(row)
    book.active["XFD5000"].number_format = "0.00"
    other = book.create_sheet("Other")
    other["A1"] = other["XFD5000"] = 1
    assert rows_of(read(saved(book), sheet="Sheet").cells) == ROWS


@every_format
def test_a_remark_beside_the_table_is_skipped_and_named(write):
    table = read(write([NAMES, *ROWS], extra={(0, 5): "Checked", (29, 25): 1}))
    assert (list(table.cells), rows_of(table.cells)) == (NAMES, ROWS)
    assert "F1, Z30" in table.notes[0]


def test_a_late_cell_past_the_last_column_is_named():
    with pytest.raises(InputError, match="cell F251 "):
        read(xlsx([[None, *row] for row in [NAMES, *ROWS * 70]], extra={(250, 5): 1}))


def test_cells_need_no_references():
    members = unzipped(xlsx([NAMES, *ROWS]))
    sheet = "xl/worksheets/sheet1.xml"
    members[sheet] = re.sub(rb' r="\w+"', b"", members[sheet])
    assert rows_of(read(zipped(members)).cells) == ROWS


@pytest.mark.parametrize("header", [True, False])
def test_written_rows_of_gaps_are_rows(header):
    frame = pd.DataFrame({"a": [None, 1.5, 2.5, None, None], "b": [None, 2.5, 3.5, None, None]})
    frame.to_excel("rows.xlsx", index=False, header=header, startrow=2, engine="openpyxl")
    cells = read(Path("rows.xlsx").read_bytes(), header=header, labelled=False).cells
    assert rows_of(cells) == rows_of(frame)
    assert cells.index[0] == 3 + header
