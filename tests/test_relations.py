"""Forecasts for rows that are not independent, against the true error on new ones."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import fit_json, gapcast, refusal
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import assert_same_fit, blobs, small

from gapcast import InputError, KernelClassifier, NetworkClassifier, TangentClassifier, load, prefixes, sweep
from gapcast.relations.clustering import Residuals
from gapcast.relations.interpolations import find_interpolations
from gapcast.relations.order import FileOrder
from gapcast.relations.periods import drift_strength
from gapcast.training.folds import forward_folds
from gapcast.training.rows import TrainingRows
from gapcast.training.targets import Targets


def quick(**settings):
    return TangentClassifier(width=64, folds=10, **settings)


def holds(clf, X, y):
    """The true error, which the intervals must hold, as they must the true loss."""
    logs, labels = clf.predict_log_proba(X), clf.classes_.searchsorted(y)
    loss, error = -logs[np.arange(len(y)), labels].mean(), np.mean(logs.argmax(1) != labels)
    forecast = clf.forecast_
    assert forecast.loss_interval[0] <= loss <= forecast.loss_interval[1]
    assert forecast.error_interval[0] <= error <= forecast.error_interval[1]
    return error


def arranged(X, y, seed=0):
    X = np.asarray(X, float)
    return TrainingRows.arrange(X, np.asarray(y), np.ones(len(X)), None, np.random.default_rng(seed), False)


def coins(rng, rows, columns=12):
    return rng.integers(2, size=(rows, columns)), rng.integers(2, size=rows)


def animals(count, repeats, seed=0, spread=0.7, columns=10):
    """Each has one label and a look of its own, and is measured several times in a row."""
    rng = np.random.default_rng(seed)
    animal, y = np.arange(count).repeat(repeats), rng.integers(2, size=count)
    looks = rng.normal(size=(count, columns)) + 0.8 * np.outer(y, np.eye(columns)[0])
    return looks[animal] + spread * rng.normal(size=(len(animal), columns)), y[animal], animal


def drifting(rows, start=0.0, stop=1.0, seed=0, turn=2.0):
    rng = np.random.default_rng(seed)
    X, time = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc")), rng.uniform(start, stop, rows)
    y = np.cos(turn * time) * X["a"] + np.sin(turn * time) * X["b"] + 0.2 * rng.normal(size=rows) > 0
    return X, y.to_numpy(), pd.Timestamp("2021-03-01") + pd.to_timedelta(np.round(300 * time), "D")


def smoted(seed=0, real=25, synthetic=125, columns=6):
    """Noise with a rare class, and the two real rows that each synthetic one lies between."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(real + synthetic + real, columns))
    near = np.linalg.norm(X[:real, None] - X[:real], axis=2).argsort(1)[:, 1:6]
    first = rng.integers(real, size=synthetic)
    pairs = np.stack([first, near[first, rng.integers(5, size=synthetic)]], axis=1)
    between = X[first] + rng.uniform(0.02, 0.98, (synthetic, 1)) * (X[pairs[:, 1]] - X[first])
    y = np.r_[np.ones(real), np.zeros(synthetic + real), np.ones(synthetic)].astype(int)
    return np.concatenate([X, between]).round(5), y, pairs


@pytest.mark.parametrize(("columns", "repeats"), [(8, 3), (12, 2), (30, 2)])
def test_repeated_yes_no_noise_is_not_learnable(columns, repeats):
    rng, forecasts = np.random.default_rng(0), []
    for X, y in (coins(rng, 100, columns) for _ in range(3)):
        clf = quick().fit(X.repeat(repeats, 0), y.repeat(repeats))
        holds(clf, *coins(rng, 3000, columns))
        forecasts.append(clf.forecast_.error)
        assert clf.copies_ >= 90 * (repeats - 1)
        assert "oversampling" not in " ".join(clf.notes_)
    assert np.mean(forecasts) == pytest.approx(0.5, rel=0.15)


def test_a_few_rows_resampled_to_thousands_stay_a_few():
    rng = np.random.default_rng(0)
    (X, y), rows = coins(rng, 20), rng.integers(20, size=2000)
    clf = quick().fit(X[rows], y[rows])
    assert clf.copies_ == 1980
    holds(clf, *coins(rng, 3000))


@pytest.mark.parametrize("kind", [KernelClassifier, NetworkClassifier, TangentClassifier])
def test_an_oversampled_class_is_found_and_named(kind):
    rng = np.random.default_rng(0)
    X, y = coins(rng, 165)[0] > 0, np.where(np.arange(165) < 15, "rare", "common")
    rows = np.append(np.arange(165), rng.integers(15, size=135))
    clf = small(kind, width=32).fit(pd.DataFrame(X[rows]), y[rows])
    holds(clf, pd.DataFrame(coins(rng, 2000)[0] > 0), np.array(["rare", "common"] * 1000))
    assert clf.forecast_.error > 0.35
    assert "class 'rare', as oversampling does. The forecast is for the file's class shares" in clf.notes_[0]


@pytest.mark.parametrize(
    "table", ["looked up", "parity", "one-hot", "kinds of product", "correlated answers"]
)
@given(seed=st.integers(0, 10**6))
def test_honest_repeats_are_not_merged(table, seed):
    rng = np.random.default_rng(seed)
    codes, flipped = rng.integers(4, size=(400, 3)), rng.random(400) < 0.1
    product = rng.integers(20, size=400)
    X, y = {
        "looked up": (codes, rng.integers(2, size=(4, 4, 4))[tuple(codes.T)]),
        "parity": (bits := coins(rng, 400, 7)[0], bits[:, :3].sum(1) % 2),
        "one-hot": (np.eye(4)[codes].reshape(400, -1), 1 * (codes[:, 0] == codes[:, 1])),
        "kinds of product": (coins(rng, 20, 10)[0][product], product % 2 ^ flipped),
        "correlated answers": (
            rng.normal(size=(400, 8)) + (mood := rng.normal(size=(400, 1))) > 0,
            1 * (mood[:, 0] > 0),
        ),
    }[table]
    assert arranged(X, y).copies == 0


def test_equal_measurements_with_labels_of_their_own_are_orders_unless_each_has_as_many():
    rng = np.random.default_rng(0)
    products, chances = rng.normal(size=(60, 5)), rng.random(60)
    for product, copies in [(rng.integers(60, size=600), False), (np.arange(600) % 60, True)]:
        assert (arranged(products[product], 1 * (rng.random(600) < chances[product])).copies > 0) == copies


def test_a_class_is_found_copied_though_the_table_has_most_patterns_anyway():
    rng = np.random.default_rng(0)
    rows = np.append(np.arange(440), rng.integers(40, size=360))
    assert arranged(coins(rng, 440, 8)[0][rows], 1 * (rows < 40)).copies >= 360


def test_the_first_of_many_copies_does_not_make_a_shuffled_file_look_ordered():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(600, 6)), rng.integers(2, size=600)
        rows = rng.permutation(np.arange(600).repeat(np.where(X[:, 0] > 0.5, 8, 1)))
        clf = quick(forecast=None, steps=1).fit(X[rows], y[rows])
        assert (clf.copies_, clf.result_.sample.related) == (len(rows) - 600, "")


@pytest.mark.parametrize(("columns", "jitter"), [(2, 1e-4), (5, 0.01), (100, 0.1)])
def test_jittered_copies_are_left_out_together(columns, jitter):
    X, y, animal = animals(60, 4, spread=jitter, columns=columns)
    order = np.random.default_rng(0).permutation(240)
    rows = arranged(X[order], y[order])
    assert pd.Series(rows.groups[rows.position]).groupby(animal[order]).nunique().max() == 1
    assert rows.groups.max() >= 50
    holds(quick().fit(X[order], y[order]), *animals(3000, 1, 1, jitter, columns)[:2])


@given(
    seed=st.integers(0, 10**6),
    columns=st.integers(1, 12),
    shape=st.sampled_from(["smooth", "rounded", "tight", "skewed"]),
)
def test_independent_measurements_have_no_near_copies(seed, columns, shape):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(200, columns)), rng.integers(3, size=200)
    kinds = {
        "smooth": X,
        "rounded": X.round(1),
        "tight": 0.01 * X + rng.normal(size=(9, columns))[3 * y + np.arange(200) % 3],
        "skewed": np.exp(X),
    }
    assert arranged(kinds[shape], y).near_copies == 0


@pytest.mark.parametrize("columns", [3, 6, 80])
def test_smotes_rows_are_traced_to_their_parents(columns):
    X, y, pairs = smoted(columns=columns)
    parents = find_interpolations(X[::-1], y[::-1])
    assert_array_equal(np.sort(299 - parents[::-1][175:]), np.sort(pairs))
    assert_array_equal(parents[125:, 0], np.arange(125, 300))


@pytest.mark.parametrize("rounded", [lambda X: X.round(1), lambda X: np.trunc(15 * X + 100)])
def test_smote_is_found_after_rounding(rounded):
    X, y, _ = smoted(columns=8)
    clf = quick().fit(rounded(X), y)
    assert 110 < clf.near_copies_ + clf.copies_ < 135
    holds(clf, rounded(np.random.default_rng(1).normal(size=(3000, 8))), np.arange(3000) % 2)


def test_smote_does_not_make_noise_learnable():
    X, y, _ = smoted()
    clf, leaky = (quick(independent=told).fit(X, y) for told in (False, True))
    assert leaky.forecast_.error < 0.2 < 0.35 < clf.forecast_.error
    assert (clf.near_copies_, clf.forecast_.baseline_error) == (125, pytest.approx(0.5))
    holds(clf, np.random.default_rng(1).normal(size=(3000, 6)), np.arange(3000) % 2)


@pytest.mark.parametrize("by_label", [False, True])
@pytest.mark.parametrize("kind", [KernelClassifier, NetworkClassifier, TangentClassifier])
def test_repeated_measurements_show_in_the_files_order(kind, by_label):
    X, y, animal = animals(72, 6)
    order = y.argsort(kind="stable") if by_label else slice(None)
    clf = small(kind, width=64).fit(X[order], y[order])
    forecast, told = clf.forecast_, small(kind, width=64).fit(X, y, groups=animal).forecast_
    error = holds(clf, *animals(4000, 1, seed=1)[:2])
    assert forecast.narrow_error_interval[1] < error == pytest.approx(forecast.batches.error, rel=0.25)
    assert np.ptp(forecast.batches.error_interval) < 1.5 * np.ptp(told.error_interval)
    assert (forecast.batches.split, told.split, told.batches) == ("order", "groups", None)


def test_speakers_with_every_label_show_in_the_files_order():
    def speakers(count, repeats, seed):
        rng = np.random.default_rng(seed)
        speaker, y = np.arange(count).repeat(3 * repeats), np.arange(3 * count * repeats) % 3
        voices = rng.normal(size=(count, 1, 6)) + rng.normal(size=(count, 3, 6)) + 1.5 * np.eye(3, 6)
        return voices[speaker, y] + 0.6 * rng.normal(size=(len(y), 6)), y

    clf = quick().fit(*speakers(15, 8, 0))
    assert holds(clf, *speakers(1000, 1, 1)) == pytest.approx(clf.forecast_.batches.error, rel=0.25)


def test_the_model_does_not_depend_on_the_order_and_independent_skips_the_checks():
    X, y, _ = animals(40, 6)
    order = np.random.default_rng(0).permutation(240)
    ordered, shuffled, told = (
        quick().fit(X, y),
        quick().fit(X[order], y[order]),
        quick(independent=True).fit(X, y),
    )
    assert ordered.forecast_.batches
    assert shuffled.forecast_ == told.forecast_
    assert told.forecast_.error_interval == ordered.forecast_.narrow_error_interval
    assert_array_equal(ordered.predict_proba(X), shuffled.predict_proba(X))
    assert quick(independent=True, steps=1).fit(X.repeat(2, 0), y.repeat(2)).copies_ == 0


@pytest.mark.parametrize("keys", [[], [7], [0], [4], [5], [7, 0], [4, 5, 1], [6]])
def test_a_file_that_is_merely_sorted_has_no_batches(keys):
    alarms = 0
    for seed in range(25):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(300, 1)) + rng.normal(size=(300, 6)) / 2
        # A kind in no order of its own, an age, a column with gaps, and the label.
        X[:, 4], X[:, 5] = (
            np.array([2, 0, 3, 1])[X[:, 4].clip(-1.9, 1.9).astype(int) + 1],
            (10 * X[:, 5]).round(),
        )
        table = np.c_[X, np.where(rng.random(300) < 0.1, np.nan, X[:, 0] ** 3), X[:, 0] + X[:, 1] > 0]
        table = pd.DataFrame(table).sort_values(keys).to_numpy()
        vectors = np.arcsinh(np.nan_to_num(table[:, :7]) / np.nanstd(table[:, :7], 0))
        alarms += FileOrder(
            vectors, table[:, :7], np.arange(7) == 4, table[:, 7].astype(int)
        ).neighbours_are_alike()
    assert alarms <= 1


@pytest.mark.parametrize("size", [2, 10, 100])
@pytest.mark.parametrize("columns", [1, 20])
def test_the_clustering_tests_p_value_is_calibrated(size, columns):
    rng = np.random.default_rng(0)
    tables = (rng.standard_t(3, (400, columns)) for _ in range(200))
    found = [Residuals(X, np.arange(400) % 2).clustering(np.arange(400) // size).p_value for X in tables]
    assert 0.1 < np.mean(np.array(found) < 0.4) < 0.5
    assert np.mean(np.array(found) < 0.01) < 0.03


def with_column(name, spell, count=40, seed=0):
    X, y, animal = animals(count, 6, seed)
    frame = pd.DataFrame(X.round(3)).add_prefix("x").assign(**{name: [*map(spell, animal, range(len(y)))]})
    return frame.assign(label=y).sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    ("name", "spell", "split", "option"),
    [
        ("patient", lambda group, row: f"P{group}", "column", "--group"),
        ("deviceID", lambda group, row: 1000 + group, "column", "--group"),
        ("site", lambda group, row: group, "column", "--group"),
        ("cow", lambda group, row: group, "column", "--group"),
        ("file", lambda group, row: f"S{group}_{row % 3}_T{row}.wav", "prefix", "--group-prefix"),
        ("who", lambda group, row: f"w{group}", "column", "--group"),
        ("sample", lambda group, row: f"lab_S{group}_{row}", "prefix", "--group-prefix"),
    ],
)
def test_a_column_of_groups_is_named_with_the_option_that_mends_it(name, spell, split, option):
    with_column(name, spell).to_csv("a.csv", index=False)
    command = ["a.csv", "--model", "tangent", "--width", 64]
    found, told = fit_json(*command), fit_json(*command, option, name)
    batches = found["forecast"]["batches"]
    assert (batches["split"], batches["column"]) == (split, name)
    assert f"{option} {name!r}" in found["notes"][0]
    assert (told["forecast"]["split"], told["forecast"]["batches"]) == ("groups", None)
    assert (
        found["forecast"]["error"] + 0.1 < told["forecast"]["error"] < found["forecast"]["error_interval"][1]
    )


def test_the_python_advice_for_a_prefix_works():
    table = with_column("sample", lambda group, row: f"S{group}-{row}")
    X, y = table.drop(columns="label"), table["label"]
    advice = quick().fit(X, y).notes_[0].partition("(groups=")[2].removesuffix(").")
    assert (
        eval(advice.removeprefix("gapcast."), {"X": X, "prefixes": prefixes}).tolist()
        == X["sample"].str.partition("-")[0].tolist()
    )


def test_a_column_in_which_only_some_rows_have_company_is_a_group():
    (X, y, animal), (lone_X, lone_y, lone) = animals(40, 6), animals(240, 1, seed=1)
    frame = pd.DataFrame(np.r_[X, lone_X]).add_prefix("x").assign(patient_id=np.r_[animal, 40 + lone])
    order = np.random.default_rng(0).permutation(480)
    assert quick().fit(frame.iloc[order], np.r_[y, lone_y][order]).forecast_.batches.column == "patient_id"


@pytest.mark.parametrize(("name", "levels"), [("age", 40), ("group", 3), ("family", 5)])
def test_a_quantity_or_a_few_kinds_that_go_with_the_other_columns_are_no_groups(name, levels):
    rng = np.random.default_rng(0)
    value = rng.integers(levels, size=300)
    X = pd.DataFrame(rng.normal(size=(300, 4)) + 6 * value[:, None] / levels).add_prefix("x")
    clf = quick(forecast=None, steps=1).fit(X.assign(**{name: value}), rng.integers(2, size=300))
    assert not clf.result_.sample.related


def test_a_category_that_only_predicts_the_label_is_no_group():
    rng = np.random.default_rng(0)
    kind = rng.integers(20, size=400)
    X = pd.DataFrame({"kind": [f"k{each}" for each in kind], "x": rng.normal(size=400)})
    forecast = quick().fit(X, kind % 2 ^ (rng.random(400) < 0.1)).forecast_
    assert (forecast.batches, forecast.error_interval) == (None, forecast.narrow_error_interval)


def test_later_rows_are_forecast_from_earlier_ones():
    (X, y, dates), (later_X, later_y, _) = drifting(500), drifting(3000, 1, 1.2, seed=1)
    plain, timed = quick().fit(X, y), quick().fit(X, y, time=dates)
    assert plain.forecast_.error_interval[1] < holds(timed, later_X, later_y)
    assert (timed.forecast_.split, timed.steps_ < plain.steps_) == ("time", True)
    assert_allclose(timed.oof_proba_.sum(1), 1)
    ordered = pd.Categorical(dates.strftime("%Y %j"), ordered=True)
    for same in (
        dates.strftime("%d/%m/%Y"),
        dates.astype("int64"),
        dates.to_period("D"),
        list(dates.date),
        ordered,
    ):
        assert quick().fit(X, y, time=same).forecast_ == timed.forecast_


@given(
    times=st.lists(st.integers(0, 12), min_size=8, max_size=40).filter(lambda times: len(set(times)) > 1),
    grouped=st.booleans(),
)
def test_no_run_sees_the_time_or_the_group_that_it_is_scored_on(times, grouped):
    rng, rows = np.random.default_rng(0), len(times)
    groups = np.arange(rows) % 5 if grouped else None
    labels = np.arange(rows) % 2
    arranged = TrainingRows.arrange(rng.normal(size=(rows, 1)), labels, np.ones(rows), groups, rng, True)
    times = np.array(times, float)[arranged.source]
    folds = forward_folds(
        Targets(labels[arranged.source], 2, arranged.weights), arranged, times, grouped, False
    )
    assert folds.scored.weights[times == times.max()].all()
    for fold, weights in enumerate(folds.run_weights(arranged.weights)):
        own, seen = folds.of_row == fold, weights > 0
        assert not np.isin(arranged.groups[seen], arranged.groups[own]).any()
        if folds.scored.weights[own].any():
            assert times[seen].max(initial=-1) < times[own].min()


def test_a_date_column_shows_drift_by_itself_and_the_option_mends_it():
    (X, y, dates), (later_X, later_y, later) = drifting(500), drifting(3000, 1, 1.2, seed=1)
    clf = quick().fit(X.assign(day=dates), y)
    assert (clf.forecast_.batches.split, clf.forecast_.batches.column) == ("date", "day")
    holds(clf, later_X.assign(day=later), later_y)
    X.assign(day=dates, label=y).to_csv("a.csv", index=False)
    text = gapcast("fit", "a.csv", "--model", "tangent", "--width", 64, "--time", "day", "--no-report").stdout
    assert "Forecast for later rows" in text
    steady_X, steady_y, days = drifting(500, turn=0)
    forecast = quick().fit(steady_X.assign(day=days), steady_y).forecast_
    assert (forecast.batches, forecast.error_interval) == (None, forecast.narrow_error_interval)


@pytest.mark.parametrize("kind", [KernelClassifier, NetworkClassifier, TangentClassifier])
def test_the_search_lasts_until_the_model_has_learnt_how_the_rule_moves(kind):
    (X, y, dates), (later_X, later_y, later) = drifting(400, turn=3), drifting(2000, 1, 1.15, 1, turn=3)
    clf = kind().fit(X.assign(day=dates), y, time=dates)
    assert holds(clf, later_X.assign(day=later), later_y) < 0.3


def test_the_same_customers_in_each_month_are_forecast_for_the_next():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(40, 4)), (6, 1)), np.tile(rng.integers(2, size=40), 6)
    clf = quick().fit(X, y, time=np.arange(240) // 40)
    assert clf.copies_ == 0
    assert clf.forecast_.error == pytest.approx(1 - clf.score(X, y), abs=0.05)


def test_a_short_last_period_is_not_all_that_is_scored():
    X, y = blobs(400, 2)
    short, merged = (quick().fit(X, y, time=np.repeat([1, 2, last], [160, 236, 4])) for last in (3, 2))
    assert short.forecast_.error == pytest.approx(merged.forecast_.error, abs=0.02)
    assert np.ptp(short.forecast_.error_interval) < 1.3 * np.ptp(merged.forecast_.error_interval)


def test_balanced_classes_stay_balanced_where_their_shares_change():
    rng = np.random.default_rng(0)
    y = 1 * (rng.random(1000) < np.repeat([0.4, 0.08], 500))
    test_y = 1 * (np.arange(3000) < 2400)
    X, test_X = (rng.normal(size=(len(labels), 3)) + labels[:, None] / 2 for labels in (y, test_y))
    clf = quick(class_weight="balanced").fit(X, y, time=np.arange(1000), eval_set=(test_X, test_y))
    error = pd.Series(clf.predict(test_X) != test_y).groupby(test_y).mean().mean()
    assert clf.forecast_.baseline_error == pytest.approx(0.5)
    assert clf.forecast_.error_interval[0] < error < min(0.42, clf.forecast_.error_interval[1])
    assert clf.result_.returned["test_error"] == pytest.approx(error, abs=1e-3)


def test_a_date_that_many_rows_lack_or_that_only_goes_with_a_column_is_no_drift():
    (X, y, dates), rng = drifting(400, turn=0), np.random.default_rng(1)
    tenure = (dates.max() - dates).days
    for table in (
        X.assign(complaint=dates.where(y)),
        X.assign(hired=dates, age=tenure + rng.normal(0, 60, 400)),
    ):
        assert not quick().fit(table, y).result_.sample.related


@pytest.mark.parametrize(("turn", "fewest", "most"), [(0, 0, 2), (1.1, 30, 40)])
def test_a_slow_turn_of_the_rule_is_seen(turn, fewest, most):
    tables = (drifting(400, seed=seed, turn=turn) for seed in range(40))
    seen = [drift_strength(dates.asi8, Residuals(X.to_numpy(), 1 * y), 1 * y) > 0 for X, y, dates in tables]
    assert fewest <= sum(seen) <= most


def test_a_date_of_birth_is_not_the_time_of_a_row():
    X, _, dates = drifting(200)
    assert quick().fit(X.assign(birth_date=dates), dates > dates.mean()).forecast_.batches is None


@pytest.mark.parametrize(
    ("time", "message"),
    [
        (np.ones(20), "two different times"),
        ([None, *range(19)], "Row 0.*every row needs a time"),
        (["spring", "autumn"] * 10, "must be a date or a number"),
        ("day", "one value for each row"),
    ],
)
def test_bad_times_are_refused(time, message):
    with pytest.raises(InputError, match=message):
        quick().fit(*blobs(20, 2), time=time)


def test_the_command_line_names_a_bad_times_line(table):
    table.assign(day=["2024-01-02", "", *(f"2024-02-{row % 20 + 1}" for row in range(88))]).to_csv(
        "a.csv", index=False
    )
    assert "line 3" in refusal("fit", "a.csv", "--target", "kind", "--time", "day")
    assert "label column" in refusal("fit", "a.csv", "--time", "day")


def test_both_forecasts_are_shown_saved_and_swept():
    X, y, _ = animals(40, 6)
    pd.DataFrame(X).add_prefix("x").assign(label=y).to_csv("a.csv", index=False)
    text = gapcast("fit", "a.csv", "--model", "tangent", "--width", 64, "--out", "run").stdout
    forecast, page = load("run").forecast_, Path("run/report.html").read_text("utf-8")
    for shown in (text, page):
        assert all(words in shown.lower() for words in ("new rows like these", "a new batch, site or period"))
        assert f"{forecast.batches.error:.1%}" in shown
    assert forecast.error_interval == (forecast.narrow_error_interval[0], forecast.batches.error_interval[1])
    assert (
        fit_json("a.csv", "--model", "tangent", "--width", 64, "--independent")["forecast"]["batches"] is None
    )
    table = sweep(quick(), X, y, {"seed": [0]}, jobs=1)
    assert table["batches_error"][0] == quick().fit(X, y).forecast_.batches.error
    timed = sweep(quick(), X, y, {"seed": [0]}, time=np.arange(240), jobs=1)
    assert timed["forecast_loss"][0] == quick().fit(X, y, time=np.arange(240)).forecast_.loss


def test_a_fit_that_is_interrupted_in_the_extra_folds_ends_the_same():
    X, y, _ = animals(20, 6)
    steps = []
    whole = quick(steps=300).fit(X, y, on_step=steps.append)
    assert steps.count(300) == 2

    def run_for(calls):
        left = iter(range(calls))
        try:
            return quick(steps=300).fit(
                X, y, on_step=lambda _: next(left, None) is None and 1 / 0, progress_file="p", save_every=0
            )
        except ZeroDivisionError:
            return None

    resumed = next(filter(None, (run_for(6) for _ in range(len(steps) // 7 + 1))))
    assert_same_fit(resumed, whole)


@pytest.mark.parametrize("forecast", [None, "auto"])
@pytest.mark.parametrize("spread", [0.01, 0.7])
def test_related_rows_give_no_bound(spread, forecast):
    X, y, _ = animals(40, 5, spread=spread)
    fixed = {
        "width": 8,
        "scaling": "unit",
        "solver": "exact",
        "step_size": 1.0,
        "steps": 20,
        "forecast": forecast,
    }
    kinds = {
        told: set(
            TangentClassifier(**fixed, independent=told).fit(X, y).bounds(test=animals(50, 1, 1)[:2])["kind"]
        )
        for told in (False, True)
    }
    assert kinds[True] - kinds[False] >= {"bound"}


def test_a_test_set_that_contradicts_the_forecast_is_said_to():
    X, y = blobs(700, 2, spread=0.7)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    train, test = (frame[:200], y[:200]), frame[200:]

    def notes(test_X, test_y):
        return " ".join(quick().fit(*train, eval_set=(test_X, test_y)).notes_)

    assert "contradicts" not in notes(test, y[200:])
    shifted = test.assign(a=test["a"] + 3, d=test["d"] + 0.7)
    assert "contradicts the forecast. These columns differ most from training's: 'a', 'd'." in notes(
        shifted, y[200:]
    )
    weighted = quick().fit(*train, sample_weight=1 + 30 * train[1], eval_set=(test, y[200:]))
    assert weighted.result_.contradiction is None
    assert "another rule" in notes(test, 1 - y[200:])
    assert "other shares" in notes(test, 0 * y[200:])
    train[0].assign(y=train[1]).to_csv("a.csv", index=False)
    shifted.assign(y=y[200:]).to_csv("b.csv", index=False)
    printed = gapcast(
        "fit", "a.csv", "--test", "b.csv", "--steps", 300, "--no-report", "--json", "--out", "run"
    ).stdout
    assert json.loads(printed)["notes"][0] == load("run").notes_[0]
    assert "'a', 'd'" in load("run").notes_[0]
