"""ARFF files read as Weka reads them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from test_formats import read, rows_of

from gapcast.data.tables import labelled_rows
from gapcast.errors import InputError
from gapcast.features.encoding import Encoder

HEADER = "@relation r\n@attribute a numeric\n@attribute b integer\n@attribute label {hi,lo}\n@data\n"
DATA = "0,1,lo\n?,-2.5e1,hi\n"
CLEAN = HEADER + DATA


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff% It's a note\n\n" + CLEAN.replace("\n", "\r\n").rstrip(),
        CLEAN.replace("\n", " % it's {a} note\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n%\n,,\n  "),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", "\t").replace(" ", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("@relation r", "@RELATION Jo's data").replace("@data", "@Data"),
        CLEAN.replace("integer", "INTEGER [0,9]").replace("numeric", "real[0.5, 2]"),
        CLEAN.replace("label {hi,lo}", "'label'{\"hi\", 'lo'} {0.5}"),
        HEADER + "'0',\"+1\",'lo'\n'?',-25,\"hi\"\n",
        HEADER + "0,1,lo\n,-25,hi\n",
        HEADER + "0,1,lo\nNaN,-25,hi\n",
        HEADER + "{1 1, 2 lo}\n{0 ?,1 -25}\n",
        HEADER + "{2 'lo', 1 1} % unordered\n?,-25,hi\n",
    ],
)
def test_ordinary_spellings_read_alike(text):
    table = read(text)
    assert list(table.cells) == ["a", "b", "label"]
    assert rows_of(table.cells) == [[0, 1, "lo"], [None, -25, "hi"]]
    assert list(map(str, table.cells.dtypes)) == ["float64", "float64", "category"]
    assert (table.declared, table.weights) == (True, None)


def test_a_row_without_a_weight_weighs_one():
    table = read(HEADER + "0,1,lo,{2}\n\n0,1,hi\n{1 5}, {0.5}\n{} {0}\n{}\n")
    assert table.weights.tolist() == [2, 1, 0.5, 0, 1]
    assert rows_of(table.cells)[2:4] == [[0, 5, "hi"], [0, 0, "hi"]]
    assert table.cells.index.tolist() == [6, 8, 9, 10, 11]


def test_quotes_keep_what_they_enclose():
    spelt = ["'?'", r"'it\'s'", '"it\'s, 5% {so}"', r"'a\tb\\\101\u00e9'", "NA", "01", "1", "''"]
    values = ["?", "it's", "it's, 5% {so}", "a\tb\\Aé", "NA", "01", "1", ""]
    header = f"@attribute 'my name' string\n@attribute \"my name\" {{{','.join(spelt)}}}\n@data\n"
    cells = read(header + "".join(f"{each},{each}\n" for each in [*spelt, "?"])).cells
    assert cells["my name (2)"].cat.categories.tolist() == values
    assert rows_of(cells) == [[value, value] for value in [*values, None]]


def test_a_long_list_of_values_may_end_in_a_comment():
    levels = [f"v{index}" for index in range(500)]
    cells = read(f"@relation r\n@attribute c {{{','.join(levels)}}} % note\n@data\nv7\n").cells
    assert (cells["c"].cat.categories.tolist(), cells["c"].tolist()) == (levels, ["v7"])


@pytest.mark.parametrize(
    ("pattern", "cell", "expected"),
    [
        ("", "2024-02-01T10:30:00", "2024-02-01 10:30"),
        ('"dd/MM/yyyy"', "01/02/2024", "2024-02-01"),
        ("MM/dd/yyyy", "01/02/2024", "2024-01-02"),
        ("yyyy-MM-dd HH:mm", "'2024-02-01 10:30'", "2024-02-01 10:30"),
        ("'d MMM yyyy, h:mm a'", "'1 Feb 1964, 3:05 PM'", "1964-02-01 15:05"),
        ("HH:mm", "10:30", "1970-01-01 10:30"),
        ("\"yyyyMMdd'T'HHmmss.SSSZ\"", "20240201T103000.250+0100", "2024-02-01 09:30:00.25"),
    ],
)
def test_dates_follow_their_declared_format(pattern, cell, expected):
    cells = read(f"@relation r\n@attribute day date {pattern}\n@data\n{cell}\n?\n{{}}\n").cells
    assert rows_of(cells) == [[pd.Timestamp(expected)], [None], [pd.Timestamp(0)]]
    assert cells["day"].dtype.kind == "M"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("@attribute a", "@attribute '" + "\\a" * 500), "line 2 .* quote is left open"),
        (CLEAN + "1,2,'hi\\'\n", "line 8 .* quote is left open"),
        (CLEAN.replace("integer", "relational"), "line 3 .* relational"),
        (CLEAN.replace("b integer", "b c integer"), "line 3 .* Quote a name"),
        (CLEAN.replace("lo}", "lo"), "line 4 .* closing }"),
        (CLEAN.replace("integer", "date yyyy-ww"), "line 3 .* 'ww'"),
        (CLEAN.replace("integer", "date dd/MM/yyyy"), "line 6 .* 'b' holds '1', which is not a date"),
        (CLEAN.replace("@data\n", ""), "line 5 .* @data"),
        (HEADER.replace("@data", ""), "no @data line"),
        (HEADER, "no rows"),
        (CLEAN + "1,hi\n", "line 8 .* 2 values, and the header declares 3"),
        (CLEAN + "1,2,3,hi\n", "line 8 .* 4 values"),
        (CLEAN + "1,x,hi\n", "line 8 .* 'b' holds 'x', which is not a number"),
        (CLEAN + "1,2,HI\n", "line 8 .* 'HI', which is not one of its declared values"),
        (CLEAN + "1,2,hi,{-1}\n", "line 8 .* weight '-1'"),
        (CLEAN + "{3 1}\n", "line 8 .* from 0 to 2"),
        (CLEAN + "{1 1, 1 2}\n", "line 8 .* must differ"),
        (CLEAN + "{0 1, 2}\n", "line 8 .* pairs"),
        (CLEAN + "{0 1\n", "line 8 .* brace"),
    ],
    ids=lambda text: text[-30:],
)
def test_damage_is_named_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(("first", "last"), [(1935, 1999), (1995, 2060)])
def test_training_settles_the_century_of_two_digit_years(first, last):
    def table(moments):
        rows = "".join(f"{day:%y%m%d%H},{day.year % 2}\n" for day in moments)
        return read(f"@relation r\n@attribute day date yyMMddHH\n@attribute y {{0,1}}\n@data\n{rows}?,0\n")

    moments = pd.to_datetime([f"{year}-02-01 15:00" for year in range(first, last + 1)])
    expected = [*(moments - pd.Timestamp(0)) / pd.Timedelta(days=1), np.nan]
    encoder, values = Encoder.fit_frame(labelled_rows(table(moments), "y").features, (), False, {})
    assert_array_equal(values.matrix[:, 0], expected)
    assert_array_equal(encoder.read(table(moments[-1:]).cells, {}).matrix[:, 0], expected[-2:])
