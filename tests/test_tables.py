import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from gapcast import InputError
from gapcast.data.dataset import Dataset
from gapcast.data.scaling import Scaler
from gapcast.data.tables import read_table

CLEAN = "a,b,label\n1.5,2,yes\n3,-4,no\n5,6e1,yes\n7,8,no\n"


@pytest.fixture
def read(tmp_path):
    def reader(text, target=None, header=None, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, target, header).training_set(**options)

    return reader


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("6e1,yes", '"60", YES '),
        CLEAN.split("\n", 1)[1],
        "Survey of 2020\n\n" + CLEAN,
        CLEAN + ",,\n9,9,?\n",
    ],
)
def test_ordinary_spellings_read_alike(read, text):
    table = read(text)
    assert table.features.tolist() == [[1.5, 2], [3, -4], [5, 60], [7, 8]]
    assert table.labels.tolist() == ["yes", "no", "yes", "no"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b,label\n", "no rows"),
        ("a\n1\n2\n", "two or more columns"),
        (CLEAN.replace("-4", ""), "line 3: column 'b' is empty"),
        (CLEAN.replace("-4", "inf"), "line 3: column 'b' holds 'inf'"),
        (CLEAN.replace(",", ";").replace("1.5", "1,5"), "line 2: column 'a' holds '1,5'"),
        (CLEAN.replace("1.5", "1,5"), "line 2 has 4 cells"),
        (CLEAN.replace("3,-4", "3"), "line 3"),
        (CLEAN.replace("a,b", "a,a"), "more than one column named 'a'"),
        (CLEAN.replace("a,b", "2019,2020"), "--header"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_files_name_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("target", ["kind", "KIND", "1"])
def test_the_target_is_a_name_or_a_position(read, target):
    table = read("kind,x\n+1,0.1\n1.0,0.2\n-1,0.3\n", target)
    assert (table.labels.tolist(), table.columns) == ([1, 1, -1], ("x",))


def test_labels_that_look_alike_are_one_class(read):
    table = read("x,y\n1,red fox\n2,red fox\n3,red\xa0 fox\n4,caf\xe9\n5,caf\xe9\n6,cafe\u0301\n")
    assert table.classes == ["caf\xe9", "red fox"]


def test_a_numbered_header_is_read_as_names(read):
    table = read("0,1,2,3\n.1,.2,.3,1\n.4,.5,.6,0\n", "3")
    assert (table.target, table.labels.tolist()) == ("3", [1, 0])


def test_a_row_number_is_left_out_unless_kept(read):
    text = "id,x,label\n" + "".join(f"{row},{row % 3},{row // 10}\n" for row in range(20))
    assert read(text).columns == ("x",)
    assert read(text, keep=["id"]).columns == ("id", "x")


def test_public_files(data_dir):
    sonar, glass = (
        read_table(data_dir / "tables" / name).training_set() for name in ("sonar.csv", "glass.data")
    )
    assert (sonar.features.shape, sonar.classes) == ((208, 60), ["M", "R"])
    assert (glass.features.shape, glass.classes) == ((214, 9), [1, 2, 3, 5, 6, 7])


def test_a_sample_of_a_sorted_file_keeps_every_class():
    sample = Dataset(np.zeros((101, 1)), np.repeat([0, 1, 2], [80, 20, 1])).sample(11, seed=0)
    assert np.bincount(sample.labels).tolist() == [8, 2, 1]


@given(
    arrays(
        float,
        (12, 3),
        elements=st.floats(-1e100, 1e100, allow_subnormal=False, width=64).map(lambda x: round(x, 50)),
    )
)
def test_scaled_rows_have_norm_one(rows):
    assert_allclose(np.linalg.norm(Scaler.fit("auto", rows[:8]).transform(rows), axis=1), 1)
    assert_allclose(np.linalg.norm(Scaler.fit("unit", rows).transform(rows), axis=1), rows.any(1))
