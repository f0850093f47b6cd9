"""Mixed columns in the estimators."""

from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, mixed_table
from scipy import sparse

from gapcast import InputError, TangentClassifier
from gapcast.features.encoding import Encoder


def encode(keep=(), **columns):
    encoder, values = Encoder.fit_frame(pd.DataFrame(columns), keep, False, {})
    return encoder, encoder.expand(values)


def later(encoder, **columns):
    return encoder.expand(encoder.read(pd.DataFrame(columns), {}))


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
    assert encoder.columns[0].cycles == (7,)
    assert_allclose(features[7:, 1:], features[:-7, 1:], atol=1e-9)


def test_later_rows_follow_trainings_conventions_unless_they_show_their_own():
    encoder, _ = encode(x=["0,5", "1,5"], day=["31/01/2024", "01/02/2024"])
    assert later(encoder, x=["1,250"], day=["03/02/2024"]).tolist() == [[1.25, 19756]]
    assert later(encoder, x=["1,250", "0.5"], day=["03/02/2024", "03/13/2024"])[0].tolist() == [1250, 19784]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"x": ["heavy"]}, "Row 0: column 'x' holds 'heavy'"),
        ({"x": ["3 g"]}, "in 'kg'"),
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
    assert encode(["x"], x=typed)[1][:, 0].tolist() == [each / 100 for each in cents]


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("x", np.arange(50) * 7, "identifier"),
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
        ("x", [None] * 9, "empty"),
    ],
)
def test_what_a_column_is(name, values, kind):
    assert kind_of(name, values) == kind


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
