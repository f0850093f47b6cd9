"""Files to cells: text as typed, declared types as declared, and damage as an InputError."""

import gzip
import io
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from gapcast.data.tables import Schema
from gapcast.errors import InputError
from gapcast.io.formats import ReadOptions, delimited, read_table


def read(content, **options):
    Path("table").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(Path("table"), ReadOptions(**options))


def rows_of(cells):
    return cells.astype(object).where(cells.notna(), None).to_numpy().tolist()


@pytest.fixture(params=["arrow", "python"])
def either_reader(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(delimited, "_read_with_arrow", lambda *_: None)
    else:
        monkeypatch.delattr(delimited, "_collect")


@pytest.mark.usefixtures("either_reader")
def test_only_an_empty_cell_is_null():
    words = ["NA", "N/A", "null", "NaN", "?", "007", "1.10"]
    table = read("x,label\n" + "".join(f"{word},{word}\n" for word in words) + ',""\n', header=True)
    assert rows_of(table.cells) == [[word, word] for word in words] + [[None, None]]
    assert (table.declared, table.weights) == (False, None)


def test_a_large_file_parses_measurements_and_keeps_codes(monkeypatch):
    monkeypatch.setattr(delimited, "_LARGE", 0)
    rows = [f"{row}.5,{row}.5,{row}.25,{['1.1', '1.10'][row % 2]},NA\n" for row in range(20)]
    cells = read(
        "a,b,c,section,region\n" + "".join(rows) + "1,1,NA,2.1,\n", header=True, labelled=False
    ).cells
    assert rows_of(cells.iloc[[0, 1, -1], 2:]) == [
        [0.25, "1.1", "NA"],
        [1.25, "1.10", "NA"],
        [None, "2.1", None],
    ]


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (",\n,\n1.5,2\n,\n3.5,4\n,\n", [1, 2, 3, 4, 5, 6]),
        ("\n,\n\n1.5,2\n3.5,4\n", [2, 4, 5]),
        (",\n" * 300 + "1.5,2\n" * 60, list(range(1, 361))),
        ('""\n1.5\n""\n\n2.5\n', [1, 2, 3, 5]),
        (",\na,b\n,\n1.5,2\n", [3, 4]),
        ("Survey,\n,\n1.5,2\n3.5,4\n", [3, 4]),
    ],
    ids=["leading", "blank lines", "many", "one column", "above a header", "below a title"],
)
def test_rows_of_gaps_are_rows_and_blank_lines_are_not(text, lines):
    assert read(text, labelled=False).cells.index.tolist() == lines


R_TABLE = '"a"\t"b"\t"label"\n"1"\t0.5\tNA\t"hi there"\n"2"\t1.5\t7\t"lo"\n"7"\t2.5\t8\t"lo"\n'


@pytest.mark.parametrize("options", [{}, {"target": "label"}, {"header": True, "labelled": False}])
@pytest.mark.parametrize(
    "text",
    [
        *(R_TABLE.replace("\t", separator) for separator in "\t ,;"),
        R_TABLE.replace('"', ""),
        R_TABLE.replace("\n", "\t\n"),
        "Exported\t2020-01-31\nBy me\n\n" + R_TABLE,
    ],
)
def test_row_names_from_r_are_an_unnamed_column(text, options):
    cells = read(text, **options).cells
    assert list(cells) == ["Unnamed: 0", "a", "b", "label"]
    assert rows_of(cells)[::2] == [["1", "0.5", "NA", "hi there"], ["7", "2.5", "8", "lo"]]


def test_one_name_above_two_columns_is_a_header_only_if_one_is_expected():
    assert list(read('"a"\n"1" 0.5\n"2" 1.5\n', header=True, labelled=False).cells) == ["Unnamed: 0", "a"]
    assert list(read("Survey\nid\ta\n1\t0.5\n2\t1.5\n", header=True, labelled=False).cells) == ["id", "a"]
    assert list(read("Survey\n1\tx\n2\tx\n").cells) == ["1", "2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,price,label\n1,12,50,x\n2,13,75,y\n", "line 2 has 4 cells.*col.names=NA"),
        ("a\tlabel\n1\t2\tx\n1\t3\ty\n", "line 2 has 3 cells"),
        ('"a"\t"label"\n"1"\t0.5\t\n"2"\t1.5\t\n', "may be shifted.*col.names=NA"),
        ("a\tlabel\n1\t0.5\t\n2\t1.5\t\n", "may be shifted"),
    ],
    ids=["decimal commas", "repeated names", "empty last column", "the same unquoted"],
)
def test_longer_rows_that_may_not_be_named_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    "text",
    ["1 1:0.5 2:1\n0\n", "# A note\n\n1\t1:.5\t2:1e0 # first\r\n0 \r\n", "\ufeff1 qid:3 1:0.5 2:1\n0 qid:3"],
)
def test_libsvm_is_told_from_a_table(text):
    assert rows_of(read(text).cells) == [["1", 0.5, 1], ["0", 0, 0]]
    assert rows_of(read("0\n" + text.lstrip("\ufeff")).cells)[0] == ["0", 0, 0]
    assert read("1 12:30:15\n0 13:30:15\n", header=False).label is None


def test_a_huge_libsvm_index_is_one_column():
    table = read("0 1:1 3:2\n1 999999:5\n")
    assert table.cells.to_dict("list") == {"label": ["0", "1"], "x1": [1, 0], "x3": [2, 0], "x999999": [0, 5]}
    schema = Schema(tuple(table.cells), "label", True)
    assert rows_of(schema.align(read("1 2:7 3:4 888888:9\n"))) == [["1", 0, 4, 0]]
    assert list(read("0 1:1 3:2\n").cells) == ["label", "x1", "x2", "x3"]


@pytest.mark.parametrize(
    ("names", "target", "later", "expected"),
    [
        ("x1 x2 x3", None, "1 0:5 1:6", [5, 6, 0]),
        ("x1 x2 x3", None, "1 2:6", [0, 6, 0]),
        ("label x0 x1 x2", "label", "1 1:6", [0, 6, 0]),
        ("label x1 x2 x3", "label", "1 0:5 2:7", [5, 0, 7]),
        ("label x1 x2 x3", "label", "1 0:5 3:7", [0, 0, 7]),
        ("a b c kind", "kind", "1 1:5 3:7", [5, 0, 7]),
        ("a b c kind", "kind", "1 0:5 2:7", [5, 0, 7]),
    ],
)
def test_a_later_libsvm_file_finds_its_columns(names, target, later, expected):
    cells = Schema(tuple(names.split()), target, True).align(read(later))
    assert rows_of(cells[[name for name in names.split() if name != target]]) == [expected]
    assert cells[target or "label"].tolist() == ["1"]


@pytest.mark.parametrize(
    ("names", "message"),
    [(("label", "x1", "x2", "x3"), "one apart"), (("label", "a", "b", "c"), "2 columns")],
)
def test_a_later_libsvm_file_that_may_be_shifted_is_refused(names, message):
    with pytest.raises(InputError, match=message):
        Schema(names, "label", True).align(read("1 0:5 1:6"))


def test_parquet_keeps_its_types_where_there_are_gaps():
    columns = {
        "code": pa.array(["007", "NA", None]),
        "count": pa.array([2**60 + 1, 1, None]),
        "member": pa.array([True, False, None]),
        "day": pa.array([0, 1, None], pa.date32()),
        "level": pa.array(["1", "01", None]).dictionary_encode(),
    }
    pyarrow.parquet.write_table(pa.table(columns), stream := io.BytesIO())
    table = read(stream.getvalue())
    assert table.declared
    assert rows_of(table.cells)[::2] == [["007", 2**60 + 1, True, pd.Timestamp(0), "1"], [None] * 5]
    assert [dtype.kind for dtype in table.cells.dtypes[1:4]] == ["i", "b", "M"]
    assert table.cells["level"].dtype == "category"


@pytest.mark.parametrize(
    ("labels", "expected"), [(np.array([3, 4], ">i2"), [3, 4]), ([b"a", b"07"], ["a", "07"])]
)
def test_arrays_keep_their_types(labels, expected):
    np.savez("plain.npz", X=np.eye(2, dtype=">f4"), y=labels)
    np.save("records.npy", np.rec.fromarrays([[1.0, 0.0], [0.0, 1.0], labels], names="x1,x2,y"))
    for name in ("plain.npz", "records.npy"):
        table = read(gzip.compress(Path(name).read_bytes()))
        assert table.declared
        assert table.cells.to_dict("list") == {"x1": [1, 0], "x2": [0, 1], "y": expected}


def test_a_csv_file_loads_no_other_reader():
    Path("table").write_text("a,b\n1,x\n2,x\n")
    code = (
        "import sys, pathlib; from gapcast.io.formats import *; "
        "read_table(pathlib.Path('table'), ReadOptions()); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"scipy", "sklearn", "torch", "python_calamine", "pyarrow.parquet"} & set(loaded.split())


def test_damaged_files_give_a_result_or_an_input_error():
    fuzzing = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "fuzzing.py"))
    long_lines = len(fuzzing["LONG_LINES"])
    numbers = [*range(0, long_lines, 43), *range(long_lines, long_lines + 250)]
    outcomes = Counter(fuzzing["feed"](Path("table"), *fuzzing["make_input"](each)[1:]) for each in numbers)
    assert set(outcomes) == {"refused", "read", "encoded"}
