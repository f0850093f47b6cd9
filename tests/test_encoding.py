"""Mixed columns in the estimators."""

import json
import subprocess
import sys
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, mixed_table
from scipy import sparse

from gapcast import InputError, TangentClassifier, load
from gapcast.features.encoding import Encoder
from gapcast.features.findings import surprises
from gapcast.features.scaling import Scaler
from gapcast.features.transformation import Transformation
from gapcast.store.transformation import describe_transformation, read_transformation

FORMAT_1 = Path(__file__).parent / "fixtures" / "format-1"


def encode(keep=(), **columns):
    encoder, values = Encoder.fit_frame(pd.DataFrame(columns), keep, False, {})
    return encoder, encoder.expand(values)


def later(encoder, **columns):
    return encoder.expand(encoder.read(pd.DataFrame(columns), {}))


def learnt(cells, keep=()):
    """One training column's values."""
    return Encoder.fit_frame(pd.DataFrame({"x": cells}), keep, True, {})[1].matrix[:, 0].tolist()


def days(*dates):
    return (np.array(dates, "datetime64[s]").astype(int) / 86_400).tolist()


def kind_of(name, values, **options):
    encoder, _ = encode(**options, **{name: values, "other": np.arange(len(values)) % 3 / 2})
    return encoder.columns[0].kind


def test_features_by_hand():
    encoder, features = encode(x=["1", "?", "2", "6"], on=["yes", "No", "NO", "no"], c=["a", "b", "A ", "b"])
    assert features.tolist() == [[1, 1, 0, 1, 0], [2, 0, 1, 0, 1], [2, 0, 0, 1, 0], [6, 0, 0, 0, 1]]
    assert later(encoder, c=["new"], on=[True], x=[np.nan]).tolist() == [[2, 1, 1, 0.5, 0.5]]


def test_an_unseen_category_counts_among_the_rare_ones():
    encoder, features = encode(c=["a", "a", "b", "b", "rare", None, None])
    assert_array_equal(later(encoder, c=["new", "NA"]), features[4:6])
    assert features[4].tolist() == [0, 0, 0, 1]


def test_a_date_shows_its_place_in_the_week():
    days = pd.Series(pd.date_range("2024-01-01", periods=70))
    encoder, features = encode(day=days)
    assert encoder.blocks[0].periods == (7,)
    assert_allclose(features[7:, 1:], features[:-7, 1:], atol=1e-9)


def test_ambiguous_later_cells_follow_training_or_the_option():
    encoder, _ = encode(x=["0,5", "1,5"], day=["31/01/2024", "01/02/2024"])
    rows = pd.DataFrame({"x": ["1,250"], "day": ["03/02/2024"]})
    assert encoder.read(rows, {}).matrix.tolist() == [[1.25, *days("2024-02-03")]]
    given = {"decimal": ".", "date_order": "mdy"}
    assert encoder.read(rows, given).matrix.tolist() == [[1250, *days("2024-03-02")]]


@pytest.mark.parametrize(
    ("training", "cells", "option"),
    [
        ({"x": ["0,5", "1,5"]}, {"x": ["1,250", "0.5"]}, "--decimal"),
        ({"x": ["0.5", "1.5"], "z": ["0.5", "2"]}, {"x": ["1.250"], "z": ["0,5"]}, "--decimal"),
        ({"x": [0.5, 1.5]}, {"x": ["1,250", "0,5"]}, "--decimal"),
        ({"x": [950, 1200]}, {"x": ["1.250", "0.5"]}, "--decimal"),
        ({"x": ["31/01/2024", "01/02/2024"]}, {"x": ["03/02/2024", "03/13/2024"]}, "--date-order"),
        ({"x": ["2024-01-31", "2024-02-01"]}, {"x": ["03/02/2024", "13/03/2024"]}, "--date-order"),
    ],
)
def test_other_later_rows_never_settle_an_ambiguous_cell(training, cells, option):
    with pytest.raises(InputError, match=f"Row 0: column 'x'.*{option}"):
        later(encode(**training)[0], **cells)


def test_a_setting_does_not_overrule_what_a_training_column_proved():
    frame = pd.DataFrame({"x": ["0.5", "1.250"], "z": ["1,250", "2,500"]})
    encoder, values = Encoder.fit_frame(frame, (), False, {"decimal": ","})
    assert values.matrix.tolist() == [[0.5, 1.25], [1.25, 2.5]]
    assert encoder.read(frame[1:], {"decimal": ","}).matrix.tolist() == [[1.25, 2.5]]


@pytest.mark.parametrize(
    ("training", "cells"),
    [
        (["$1,200", "$3.50"], {"$5": 5, "7": 7, "(2.5)": -2.5, "1e3": 1000, "0,5": 0.5, "NA": np.nan}),
        (["1 kg", "2.5 kg"], {"3 kg": 3, "4": 4, "5KG": 5}),
        (["45%", "5%"], {"50%": 0.5, "0.25": 0.25}),
        ([0.5, 1.5], {"1.250": 1.25, "€3": 3, "-": np.nan, "#DIV/0!": np.nan}),
        ([0, 1], {"yes": 1, "0": 0, "f": 0, "0.5": 0.5}),
        ([True, False], {"t": 1, "F": 0, "on": 1, "Off": 0, "1.0": 1, "0,0": 0, "No": 0, "?": np.nan}),
        (["2024-01-31", "2024-02-01"], {"45323": 19754, "1 Feb 24": 19754, "13/01/2024": 19735}),
        ([timedelta(1), timedelta(2)], {"36:00:00": 1.5, "0.25": 0.25, "PT12H": 0.5}),
        (["t", "f"] * 2, {"True": 1, "no": 0, "1.0": 1, "x": np.nan}),
        (["CM7", "Cm7", "1", "red"] * 3, {"Cm7": 2, "CM7": 1, "cm7": np.nan, "1.0": 0, " RED": 3}),
    ],
)
def test_a_later_cell_is_read_alike_alone_and_among_others(training, cells):
    encoder, _ = encode(x=training)
    together = encoder.read(pd.DataFrame({"x": list(cells)}), {}).matrix[:, 0]
    alone = [encoder.read(pd.DataFrame({"x": [cell]}), {}).matrix[0, 0] for cell in cells]
    assert_array_equal(together, list(cells.values()))
    assert_array_equal(alone, together)


@pytest.mark.parametrize(
    ("training", "cell", "message"),
    [
        ([True, False], "maybe", "true or false"),
        ([True, False], 2, "true or false"),
        (["2024-01-31", "2024-02-01"], "2024-02-30", "a date"),
        (["2024-01-31", "2024-02-01"], 7, "a date"),
        ([1, 5], "1.5k", "a number"),
        (["45%", "5%"], "45", "% sign"),
        (["0117", "117", "V45"] * 3, 117, "as text"),
    ],
)
def test_a_later_cell_of_another_type_is_refused(training, cell, message):
    with pytest.raises(InputError, match=f"Row 0: column 'x' holds '{cell}'.*{message}"):
        later(encode(x=training)[0], x=[cell])


@pytest.mark.parametrize(
    "cell",
    [
        *["(1200.50)", "1200.50-", "( 1,200.50 )", "($1,200.50)", "$(1,200.50)", "-$1200.5", "$-1200.5"],
        *[
            "$1,200.50-",
            "1200.50- €",
            "1200.50 €-",
            "(1200.5 EUR)",
            "- 1200.5",
            "\N{EN DASH}1200.5",
            "R$ -1200.5",
        ],
    ],
)
def test_negative_numbers_as_accountants_write_them(cell):
    assert learnt([cell, "3.25"]) == [-1200.5, 3.25]


@pytest.mark.parametrize("cells", [[" $12.50 ", " $-   ", " $(3.25)"], ["12,50 €", " -   € ", "-3,25 €"]])
def test_an_accountants_dash_beside_the_currency_is_zero(cells):
    assert learnt(cells) == [12.5, 0, -3.25]


def test_measurements_in_an_unknown_spelling_are_refused_and_not_left_out():
    cells = [f"{row * 1.01:.2f}{' CR' * (row % 2)}" for row in range(60)]
    with pytest.raises(InputError, match=r"Row 1: column 'x' holds '1\.01 CR'"):
        learnt(cells)


def test_points_that_may_group_thousands_are_noted_or_asked_about():
    cells = [f"{row}.{100 + row}" for row in range(1, 30)]
    assert "--decimal ," in encode(x=cells)[0].notes[0]
    with pytest.raises(InputError, match="--decimal"):
        learnt([*cells, "88"])


@pytest.mark.parametrize(
    ("cells", "hours"),
    [
        (["0 days 01:30:00", "2 days 00:00:00", "-1 days +23:00:00"], [1.5, 48, -1]),
        (["1 day, 2:00:00", "0:30:00"], [26, 0.5]),
        (["36:15", "0:45", "-1:30"], [36.25, 0.75, -1.5]),
        (["PT1H30M", "P1DT2H", "PT90S"], [1.5, 26, 0.025]),
        (["1h 30m", "45 min", "2 days"], [1.5, 0.75, 48]),
    ],
)
def test_durations_are_read_in_days(cells, hours):
    assert_allclose(learnt(cells), np.array(hours) / 24)


def test_a_clock_that_may_be_minutes_is_refused():
    with pytest.raises(InputError, match=r"'59:30'.*minutes and seconds"):
        learnt(["1:02:10", "59:30"])


@pytest.mark.parametrize(
    "spelling",
    [
        *["%Y-%m-%d %H:%M:%S", "%Y/%m/%dT%H:%M:%SZ", "%d.%m.%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p"],
        *["%a, %d %b %Y %H:%M:%S GMT", "%B %d, %Y %I:%M:%S%p", "%d-%b-%y %H:%M:%S.000", "%Y-%b-%d %H:%M:%S"],
    ],
)
def test_dates_agree_with_pandas(spelling):
    seconds = np.random.default_rng(0).integers(-(10**8), 10**9, 300)
    moments = pd.to_datetime(seconds, unit="s")
    assert_allclose(learnt(moments.strftime(spelling)), seconds / 86_400, rtol=0, atol=1e-9)


def test_zones_and_far_years():
    cells = ["2024-01-01 00:30 -05:30", "1 Jan 2024 7:00+01", "9999-12-31", "29.02.1600"]
    far = np.array(["9999-12-31", "1600-02-29"], "datetime64[D]").astype(int)
    assert learnt(cells) == [*days("2024-01-01 06:00") * 2, *far]


@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%d-%b-%y"])
@pytest.mark.parametrize(("first", "last"), [(1935, 1999), (1940, 2012), (2019, 2024), (1995, 2045)])
def test_the_column_shows_the_century_of_its_two_digit_years(spelling, first, last):
    moments = pd.to_datetime([f"{year}-03-{13 + year % 15}" for year in range(first, last + 1)] * 2)
    encoder, features = encode(x=moments.strftime(spelling))
    assert_array_equal(features, encode(x=moments)[1])
    assert f"{first} to {last}" in encoder.notes[0]
    for trained in (encoder, encode(x=moments)[0]):
        assert_array_equal(later(trained, x=moments[:1].strftime("%d %b %y")), features[:1])


@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%d/%m/%Y"])
@pytest.mark.parametrize("far", ["31/12/2608", "31/12/9999", "01/01/1900", "01/01/0001"])
def test_far_dates_do_not_move_the_century(spelling, far):
    moments = pd.date_range("2020-01-13", periods=30, freq="30D")
    frame = pd.DataFrame({"x": [*moments.strftime(spelling), *[far] * 4]})
    encoder, values = Encoder.fit_frame(frame, (), False, {})
    assert values.matrix[:30, 0].tolist() == days(*moments)
    assert encoder.read(pd.DataFrame({"x": ["31/12/21"]}), {}).matrix[0] == days("2021-12-31")


def test_two_digit_years_that_fill_a_century_are_refused():
    with pytest.raises(InputError, match="four digits"):
        learnt([f"{13 + year % 15}/03/{year:02}" for year in range(100)])


def test_dates_that_may_have_the_year_first_are_asked_about():
    frame = pd.DataFrame({"x": [f"24/03/{day:02}" for day in range(1, 29)]})
    with pytest.raises(InputError, match="year first"):
        Encoder.fit_frame(frame, (), False, {})
    assert Encoder.fit_frame(frame, (), False, {"date_order": "dmy"})[1].matrix[0] == days("2001-03-24")


def test_common_spellings_stay_apart_and_a_rare_one_is_merged():
    encoder, features = encode(c=["BB"] * 60 + ["Bb"] * 30 + ["bb"] * 6 + ["red"] * 40 + ["Red", "RED."])
    assert encoder.columns[0].levels == ("BB", "Bb", "bb", "red")
    assert features.sum(0).tolist() == [60, 30, 6, 42]
    assert "'Red' as 'red'" in encoder.notes[0]
    assert "'BB' and 'Bb' and 'bb'" in encoder.notes[1]


@pytest.mark.parametrize(
    "codes", [["1.1", "1.10", "1.2", "1.20"], [f"1234567890123456789{last}" for last in range(3)]]
)
def test_codes_that_would_be_one_number_stay_apart(codes):
    encoder, features = encode(c=codes * 10)
    assert_array_equal(features[: len(codes)], np.eye(len(codes)))
    assert_array_equal(later(encoder, c=codes), np.eye(len(codes)))


def test_declared_levels_are_never_merged():
    cells = pd.Categorical(["a"] * 40 + ["A", "A", "NA", "NA", "b", "b"], ["a", "A", "NA", "b", "B"])
    encoder, features = encode(c=cells)
    assert (sorted(features.sum(0)), encoder.columns[0].has_gaps, encoder.notes) == ([2, 2, 2, 40], False, ())
    assert not np.array_equal(later(encoder, c=["B"]), later(encoder, c=["b"]))


def test_a_common_level_named_na_is_no_empty_cell():
    encoder, features = encode(c=["NA", None, "EU"] * 5)
    assert_array_equal(features[:3], np.eye(3)[[1, 0, 2]])
    encoder, features = encode(c=["NA", "EU"] * 5)
    assert_array_equal(later(encoder, c=[None, "NA"]), features[[0, 0]])


@pytest.mark.parametrize(("levels", "width"), [(2100, 2100), (20_000, 832)])
def test_every_recurring_level_keeps_features_of_its_own(levels, width):
    frame = pd.DataFrame({"shop": [f"s{row % levels}x" for row in range(2 * levels)]})
    encoder, values = Encoder.fit_frame(frame, (), False, {})
    features = encoder.expand(values.take(slice(1000)))
    overlaps = features @ features.T
    assert encoder.width == width
    assert_allclose(overlaps.diagonal(), 1)
    assert abs(overlaps - np.eye(1000)).max() < 0.6
    assert_array_equal(encoder.expand(encoder.read(frame[levels : levels + 1000], {})), features)


def test_a_kept_column_whose_texts_never_recur_is_not_erased():
    assert_array_equal(encode(["c"], c=list("abcd"))[1], np.eye(4))


def test_wild_cells_are_cut_off_and_named():
    ages = np.r_[np.arange(100) % 50 + 20.5, 99999, -9999999]
    encoder, features = encode(age=ages)
    spread = ages[:100].std()
    assert_allclose(features[:, 0], [*ages[:100], 69.5 + spread, 20.5 - spread])
    assert "99999 in 'age' (Row 100; 2 cells in all)" in encoder.notes[0]
    assert learnt(ages) == ages.tolist()
    found = surprises(encoder, encoder.read(pd.DataFrame({"age": [30, 40, 999]}), {}))
    assert found == {"Some values far outside the training range": ["age"]}


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.lognormal(size=500),
        lambda rng: rng.exponential(size=500) * (rng.random(500) < 0.2),
        lambda rng: np.where(rng.random(500) < 0.7, 0, rng.integers(1950, 2020, 500)),
        lambda rng: rng.normal(size=500) + 100 * (rng.random(500) < 0.3),
        lambda rng: np.r_[np.zeros(497), 1, 2, 255],
    ],
)
def test_long_tails_and_clusters_are_not_wild(draw):
    matrix = np.stack([draw(np.random.default_rng(seed)) for seed in range(10)], axis=1)
    encoder = Encoder.fit_matrix(matrix)
    assert_array_equal(encoder.expand(encoder.read(matrix, {})), matrix)


@pytest.mark.parametrize("wild", [1e7, -9999999])
@pytest.mark.parametrize("others", [np.zeros(170), np.linspace(-1, 1, 20), np.linspace(900, 901, 25)])
def test_a_wild_cell_beyond_two_clusters_is_cut_off(others, wild):
    ordinary = np.r_[np.linspace(81, 89, 30), others]
    features = encode(x=np.r_[wild, ordinary])[1][:, 0]
    assert_array_equal(features[1:], ordinary)
    edge = ordinary.max() + ordinary.std() if wild > 0 else ordinary.min() - ordinary.std()
    assert features[0] == pytest.approx(edge)


def test_a_bright_pixel_in_a_dark_corner_is_not_wild():
    pixels = np.random.default_rng(0).integers(0, 256, (200, 40)) * 1.0
    pixels[:, 0], pixels[0] = np.arange(200) % 4, 255
    assert not Encoder.fit_matrix(pixels).notes
    pixels[1] = 9999
    assert Encoder.fit_matrix(pixels).blocks[5].ceiling < 400


def test_a_wild_date_adds_no_cycle():
    cells = [*pd.date_range("2024-01-01", periods=70).strftime("%Y-%m-%d"), "2608-03-01 10:30"]
    encoder, _ = encode(day=cells)
    assert encoder.blocks[0].periods == (7,)
    assert "2608-03-01 in 'day'" in encoder.notes[0]


def test_a_described_transformation_is_strict_json_and_reads_back(monkeypatch):
    monkeypatch.setattr("gapcast.features.blocks._LEVEL_CELLS", 0)
    table = mixed_table(4200).assign(shop=[f"s{row // 2}" for row in range(4200)])
    table = table.assign(
        seen=table["seen"].dt.strftime("%d/%m/%y"), price=table["price"].map("${:,}.50".format)
    )
    table.loc[0, "size"] = 99999
    encoder, values = Encoder.fit_frame(table, (), False, {"decimal": "."})
    saved = Transformation(encoder, Scaler.fit("auto", encoder.expand(values), encoder.indicators))
    arrays = []
    text = json.dumps(
        describe_transformation(saved),
        allow_nan=False,
        default=lambda array: arrays.append(array) or "$array",
    )

    def restore(entry):
        return {key: arrays.pop(0) if value == "$array" else value for key, value in entry.items()}

    read = read_transformation(json.loads(text, object_hook=restore))
    assert (read.encoder.schema, read.encoder.notes) == (encoder.schema, encoder.notes)
    assert_array_equal(read.transform(table[:50]), saved.transform(table[:50]))


@pytest.mark.parametrize("run", ["network-2-mixed", "network-3-mixed", "tangent-3-mixed"])
def test_format_1_columns_are_read_as_they_were(run):
    expected = json.loads((FORMAT_1 / "expected.json").read_text())[run]
    rows = pd.read_csv(FORMAT_1 / expected["rows"], dtype=str)
    assert_allclose(load(FORMAT_1 / run).predict_proba(rows), expected["probabilities"], rtol=0, atol=1e-9)


def test_reading_and_features_load_no_heavy_library():
    modules = "gapcast.store.transformation, gapcast.features.findings, gapcast.data.tables"
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "sklearn", "scipy"} & set(loaded.split())


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"x": ["heavy"]}, "Row 0: column 'x' holds 'heavy'"),
        ({"x": ["3 g"]}, "in 'kg'"),
        ({"x": ["$3"]}, "in 'kg'"),
        ({"x": ["(-3)"]}, "in 'kg'"),
        ({"x": [pd.Timestamp(0)]}, "in 'kg'"),
        ({"y": [1]}, "lack .* 'x'"),
    ],
)
def test_later_rows_that_do_not_fit_are_refused(cells, message):
    encoder, _ = encode(x=["1 kg", "2.5 kg"])
    with pytest.raises(InputError, match=message):
        later(encoder, **cells)


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=8),
    st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), (" ", ","), ("'", ".")]),
)
def test_written_numbers_read_back(cents, marks):
    typed = [
        f"{each / 100:,.2f}".translate(str.maketrans(dict(zip(",.", marks, strict=True)))) for each in cents
    ]
    assert learnt(typed, keep=["x"]) == [each / 100 for each in cents]


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("1", np.arange(50) * 7, "identifier"),
        ("dose", np.arange(50) * 7, "number"),
        ("dose", np.tile(np.arange(1, 41), 2), "number"),
        ("x", np.arange(50), "identifier"),
        ("n", np.r_[1001:1031, 2001:2031], "identifier"),
        ("S.No", np.arange(50) * 7, "identifier"),
        ("hour", np.arange(60) % 24, "number"),
        ("date", np.arange(50) % 9 + 45_000, "number"),
        ("x", ["0117", "117", "4516"] * 9, "category"),
        ("x", ["1.1", "1.10", "1.2"] * 9, "category"),
        ("x", ["1.5", "1.50", "2", "2.00"] * 9, "number"),
        ("x", ["01", "02", "10"] * 9, "number"),
        ("x", ["1.5", "2.5"] * 20 + ["1.50"], "number"),
        ("x", pd.Categorical(["1.5", "2.5"] * 9), "category"),
        ("x", pd.Categorical(["yes", "no"] * 9), "category"),
        ("x", ["T", "t", "F", "f"] * 9, "boolean"),
        ("x", ["y", "n", "f"] * 9, "category"),
        ("x", ["2d", "3d", "4h"] * 9, "category"),
        ("x", [0.3, 0.1 + 0.2] * 9, "constant"),
        ("x", RNG.permutation(200)[:120], "identifier"),
        ("x", np.r_[:40, :30, :30], "identifier"),
        ("patientID", RNG.integers(0, 10**6, 40).repeat(5), "identifier"),
        ("x", [f"u{row}" for row in range(50)], "identifier"),
        ("salary", np.sort(RNG.choice(130_000, 200, replace=False)), "number"),
        ("customerid", RNG.choice(10**9, 50), "identifier"),
        ("x", pd.array([date(2024, 1, day) for day in (3, 9)], "date32[pyarrow]"), "date"),
        ("x", [Decimal("4.037"), Decimal(250)], "number"),
        ("x", [timedelta(1), timedelta(hours=3)], "number"),
        ("x", [bytes([255, row]) for row in range(9)], "identifier"),
        ("x", RNG.integers(20_000, 200_000, 300), "number"),
        ("age", RNG.integers(18, 90, 60), "number"),
        ("body mass index", RNG.integers(15, 45, 200), "number"),
        ("hour", np.arange(240) % 24, "number"),
        ("x", ["2", "3", "4", "5more"] * 9, "category"),
        ("x", ["I fully agree with this", "I do not agree at all"] * 9, "category"),
        ("x", pd.Categorical([1, 2, 3] * 9), "category"),
        ("x", ["f", "n"] * 9, "category"),
        ("x", [np.nan] * 9, "empty"),
    ],
)
def test_what_a_column_is(name, values, kind):
    assert kind_of(name, values) == kind
    if not name.isdecimal():
        column = pd.Series(values)
        for order in (column.argsort(kind="stable"), np.random.default_rng(1).permutation(len(column))):
            assert kind_of(name, column.iloc[order].array) == kind


def test_keep_overrules():
    assert kind_of("x", np.arange(50), keep=["x"]) == "number"
    assert kind_of("x", [*map(str, range(20)), "<1"] * 2, keep=["x"]) == "category"


def test_too_many_categories_are_refused():
    with pytest.raises(InputError, match="the limit is 20,000"):
        kind_of("x", [f"c{row % 20_001}" for row in range(80_000)])


def test_a_mixed_frame_is_learnt_and_matched_by_name():
    train, test = mixed_table(200), mixed_table(300, seed=1)
    clf = TangentClassifier().fit(train.drop(columns="kind"), train["kind"])
    assert clf.columns_.query("used")["column"].tolist() == ["size", "price", "colour", "member", "seen"]
    low, high = clf.forecast_.error_interval
    assert low < 1 - clf.score(test, test["kind"]) < high < 0.3
    shuffled = test.iloc[:, ::-1].drop(columns=["id", "kind"]).rename(columns=str.upper)
    assert_array_equal(clf.predict_proba(shuffled), clf.predict_proba(test))
    assert_allclose(np.linalg.norm(clf.scaler_.transform(test), axis=1), 1)


def test_a_row_number_does_not_leak_and_a_giveaway_is_named():
    y = np.arange(100) // 50
    X = pd.DataFrame({"n": np.arange(100), "noise": RNG.normal(size=100), "coin": RNG.integers(0, 2, 100)})
    clf = TangentClassifier().fit(X, y)
    assert clf.forecast_.error > 0.35
    assert not clf.columns_["gives_label_away"].any()
    leaky = X.assign(code=np.array(["a", "b", "c", "d"])[2 * y + X["coin"]], score=y + RNG.random(100))
    columns = TangentClassifier(steps=1).fit(leaky, y).columns_
    assert columns.query("gives_label_away")["column"].tolist() == ["code", "score"]


def test_sparse_dense_and_framed_numbers_agree():
    X, y = blobs(60, 2)
    X[X < 0], X[3, 2] = 0, np.nan
    dense, *others = (
        TangentClassifier().fit(kind(X), y).predict_proba(kind(X))
        for kind in (np.array, sparse.csc_array, pd.DataFrame)
    )
    for other in others:
        assert_allclose(other, dense, atol=1e-6)


def test_a_sparse_matrix_too_large_to_densify_is_refused_at_once():
    with pytest.raises(InputError, match=r"GB of memory.*--rows"):
        TangentClassifier().fit(sparse.eye_array(10**6), np.arange(10**6) % 2)


def test_numbered_columns_are_matched_by_their_numbers_and_nullable_labels_stay_whole():
    X, y = blobs(30, 2)
    frame = pd.DataFrame(X, columns=[10, 20, 30, 40, 50, 60])
    clf = TangentClassifier(steps=9).fit(frame, pd.Series(y, dtype="Int64"))
    assert_array_equal(clf.predict_proba(frame.iloc[:, ::-1]), clf.predict_proba(frame))
    assert clf.predict(frame).dtype.kind == "i"


def test_later_spellings_of_shares_and_flags():
    encoder, _ = encode(share=[45, 50.5], flag=[0, 1])
    assert later(encoder, share=["45"], flag=["TRUE"]).tolist() == [[45, 1]]
    with pytest.raises(InputError, match="45%"):
        later(encoder, share=["45%"], flag=[1])


def test_pandas_numbering_is_not_matched_to_a_headerless_files():
    encoder, features = encode(**{"1": [0.5, 1.5], "2": [7.5, 9.5]})
    rows = pd.DataFrame([[0.5, 7.5, 0], [1.5, 9.5, 1]])
    assert_array_equal(encoder.expand(encoder.read(rows[[0, 1]], {})), features)
    with pytest.raises(InputError, match="3 features"):
        encoder.read(rows, {})
