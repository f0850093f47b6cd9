"""A wild cell, the order of the rows and the spelling of a column leave the test error where it was."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import small

from gapcast import KernelClassifier, NetworkClassifier, TangentClassifier

pytestmark = pytest.mark.parametrize("kind", [KernelClassifier, NetworkClassifier, TangentClassifier])
NUMBERS = ["age", "dose", "smoker", "claims", "balance"]
# Losing any one column costs several times as much, which the first test checks.
TOLERANCE = 0.03


def patients(rows, seed):
    """The columns, and what each adds to a row's score."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 90, rows) * 1.0,
            "dose": rng.choice(max(5000, 2 * rows), rows, replace=False) % 5000 * 1.0,
            "smoker": (rng.random(rows) < 0.5) * 1.0,
            "claims": np.where(rng.random(rows) < 0.3, rng.uniform(20, 50, rows).round(2), 0),
            "balance": rng.normal(0, 2000, rows).round(2),
            "born": pd.Timestamp("1935-01-01") + pd.to_timedelta(rng.integers(0, 23_000, rows), "D"),
            "member": rng.random(rows) < 0.5,
            "ward": rng.choice(["east", "west"], rows),
        }
    )
    signal = X.assign(born=X["born"].astype("datetime64[s]").astype(int), ward=X["ward"] == "east") * 1.0
    return X, (signal - signal.mean()) / signal.std()


@cache
def problem(column):
    """Training and test rows whose label depends mostly on `column`."""
    (X, parts), (test, test_parts) = patients(150, seed=0), patients(1500, seed=1)
    y, test_y = (each[column] + 0.1 * each.sum(axis=1) > 0 for each in (parts, test_parts))
    return X, y, test, test_y


def fit(kind, X, y):
    return small(kind, width=32, depth=1, steps=300, forecast=None).fit(X, y)


@cache
def clean(kind, column):
    X, y, test, test_y = problem(column)
    clf = fit(kind, X, y)
    return clf, 1 - clf.score(test, test_y)


@pytest.mark.parametrize(
    ("column", "wild"),
    [
        ("age", 99999),
        ("age", 999),
        ("dose", 1e300),
        ("smoker", 99),
        ("claims", -9999999),
        ("born", np.datetime64("2608-03-01")),
    ],
)
def test_one_wild_cell(kind, column, wild):
    X, y, test, test_y = problem(column)
    error = clean(kind, column)[1]
    assert 1 - fit(kind, X.drop(columns=column), y).score(test, test_y) > error + 5 * TOLERANCE
    X = X.astype({"born": "datetime64[s]"})
    X.loc[7, column] = wild
    assert 1 - fit(kind, X, y).score(test, test_y) < error + TOLERANCE


@pytest.mark.parametrize("column", ["age", "smoker", "claims"])
def test_a_sentinel_in_an_array_is_as_good_as_a_gap(kind, column):
    X, y, test, test_y = problem(column)
    errors = []
    for cell in (np.nan, -9999999):
        rows, test_rows = X[NUMBERS].to_numpy(copy=True), test[NUMBERS].to_numpy(copy=True)
        rows[::15, NUMBERS.index(column)] = test_rows[::15, NUMBERS.index(column)] = cell
        errors.append(1 - fit(kind, rows, y).score(test_rows, test_y))
    assert errors[1] < errors[0] + TOLERANCE < 0.2


def test_sorting_by_any_feature(kind):
    X, y, test, _ = problem("dose")
    expected = clean(kind, "dose")[0].predict_proba(test)
    for position, column in enumerate(X):
        order = X.sort_values(column, ascending=position % 2 == 1).index
        assert_allclose(fit(kind, X.loc[order], y[order]).predict_proba(test), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("column", "respell"),
    [
        ("balance", lambda value: f"(${-value:,.2f})" if value < 0 else f"${value:,.2f}"),
        ("balance", lambda value: f"{abs(value):.2f}{'-' * (value < 0)}".replace(".", ",")),
        ("born", lambda value: f"{value:%d %b %y}"),
        ("member", lambda value: "t" if value else "f"),
        ("member", lambda value: "On" if value else "Off"),
        ("member", lambda value: f"{value:.1f}"),
        ("smoker", lambda value: "Yes" if value else "No"),
        ("ward", lambda value: f" {value.upper()}"),
    ],
)
def test_respelling_a_column(kind, column, respell):
    X, y, test, test_y = problem(column)
    clf, error = clean(kind, column)
    respelt, respelt_test = (each.assign(**{column: each[column].map(respell)}) for each in (X, test))
    assert_allclose(clf.predict_proba(respelt_test), clf.predict_proba(test), atol=1e-12)
    assert 1 - fit(kind, respelt, y).score(test, test_y) < error + TOLERANCE
