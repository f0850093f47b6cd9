"""Saving, loading, predicting and resuming."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import fit_json, gapcast, predictions, refusal
from numpy.testing import assert_allclose, assert_array_equal
from samples import assert_same_fit, blobs, mixed_table, noisy_rows
from sklearn.datasets import dump_svmlight_file

from gapcast import InputError, NetworkClassifier, TangentClassifier, load
from gapcast.training.journal import Journal

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("kind", [NetworkClassifier, TangentClassifier])
@pytest.mark.parametrize("names", [["no", "yes"], [False, True], [7, -1, 30]])
def test_a_loaded_run_is_the_saved_one(kind, names):
    table = mixed_table(60)
    y = np.array(names)[np.arange(60) % len(names)]
    clf = kind(width=8, steps=20, checkpoints=[5], class_weight={names[0]: 2.0}).fit(table, y)
    clf.save("run")
    twin = load("run")
    assert (type(twin), twin.get_params(), vars(twin).keys()) == (kind, clf.get_params(), vars(clf).keys())
    assert_same_fit(clf, twin)
    new = mixed_table(30, seed=1)
    assert_array_equal(twin.predict_proba(new), clf.predict_proba(new))
    assert twin.predict(new).dtype == clf.predict(new).dtype
    for name in ("suspects_", "columns_"):
        pd.testing.assert_frame_equal(getattr(twin, name), getattr(clf, name))
    pd.testing.assert_frame_equal(twin.bounds(), clf.bounds())
    assert_allclose(pd.read_csv("run/rows.csv").filter(like="probability_"), clf.oof_proba_)


def test_predict_matches_names_keeps_rows_and_returns_the_users_labels():
    table = mixed_table().replace({"kind": {"ant": "007", "bee": "+1"}})
    table.to_csv("train.csv", index=False)
    clf = load(fit_json("train.csv", "--steps", 300, "--out", "run")["out"])
    new = mixed_table(20, seed=1).drop(columns=["kind", "site"]).astype(object)
    new.loc[3, "colour"], new.loc[5] = "violet", None
    new.iloc[:, ::-1].assign(extra=1).rename(columns=str.title).to_csv(
        "new.csv", index=False, sep=";", decimal=","
    )
    result = gapcast("predict", "run", "new.csv", "--out", "out/p.csv")
    assert "unseen or missing categories: colour" in result.stderr
    # Before pandas 3, its own parser could miss the last digit.
    written = pd.read_csv("out/p.csv", dtype={"prediction": str}, converters={3: float, 4: float})
    assert list(written) == ["row", "id", "prediction", "probability_+1", "probability_007"]
    assert written["row"].tolist() == list(range(2, 22))
    assert_array_equal(written.iloc[:, 3:], clf.predict_proba(new))
    assert written["prediction"].tolist() == [{1: "+1", 7: "007"}[label] for label in clf.predict(new)]
    as_json = json.loads(gapcast("predict", "run", "new.csv", "--json").stdout)
    assert as_json["probabilities"] == clf.predict_proba(new).tolist()
    assert "--overwrite" in refusal("predict", "run", "new.csv", "--out", "out/p.csv")
    assert "replace the data" in refusal("predict", "run", "new.csv", "--out", "new.csv", "--overwrite")
    new.drop(columns="size").to_csv("short.csv", index=False)
    assert "'size'" in refusal("predict", "run", "short.csv")


def test_predict_without_names_goes_by_position(table):
    table[["a", "kind", "b", "c"]].to_csv("bare.csv", index=False, header=False)
    table[["a", "b", "c"]].to_csv("unlabelled.csv", index=False, header=False)
    table[["a", "b"]].to_csv("short.csv", index=False, header=False)
    np.save("rows.npy", table[["a", "b", "c"]].to_numpy())
    fit_json("bare.csv", "--target", 2, "--steps", 30, "--out", "run")
    for name in ("unlabelled.csv", "rows.npy"):
        pd.testing.assert_frame_equal(predictions("run", name), predictions("run", "bare.csv"))
    assert "but the label" in gapcast("predict", "run", "unlabelled.csv").stderr
    for index in (True, False):
        pd.DataFrame(table[["a", "b", "c"]].to_numpy()).to_csv("pandas.csv", index=index)
        assert_allclose(
            predictions("run", "pandas.csv").iloc[:, 2:], predictions("run", "bare.csv").iloc[:, 2:]
        )
    assert "2 columns" in refusal("predict", "run", "short.csv")


def test_a_run_saved_from_arrays_predicts_files():
    X, y = blobs(40, 2)
    clf = TangentClassifier(steps=30).fit(X, y)
    clf.save("run")
    dump_svmlight_file(X, y, "from-zero.svm")
    assert_allclose(predictions("run", "from-zero.svm").iloc[:, 2:], clf.predict_proba(X), atol=1e-12)
    X[:, [0, -1]] = 0
    np.savetxt("rows.csv", X, delimiter=",")
    np.savez("rows.npz", X=X, y=y)
    dump_svmlight_file(X, y, "rows.svm", zero_based=False)
    for name in ("rows.csv", "rows.npz", "rows.svm"):
        assert_allclose(predictions("run", name).iloc[:, 2:], clf.predict_proba(X), atol=1e-12)


def test_predictions_hold_no_formula(table):
    table.assign(kind="=" + table["kind"], id=[f"@{row}" for row in range(90)]).to_csv("a.csv", index=False)
    fit_json("a.csv", "--target", "kind", "--steps", 3, "--out", "run")
    written = predictions("run", "a.csv")
    assert written["prediction"].str.startswith("'=").all()
    assert written["id"][0] == "'@0"


def test_the_summary_names_what_was_found():
    table = mixed_table().assign(code=lambda rows: rows["kind"].str[0])
    table.loc[:2, "kind"] = None
    pd.concat([table, table[-2:]]).to_csv("train.csv", index=False)
    result = fit_json("train.csv", "--target", "kind", "--drop", "price", "--steps", 3)
    assert result["left_out"] == ["price", "id", "site", "comment"]
    assert (result["unlabelled_rows"], result["repeated_rows"], result["gives_label_away"]) == (
        3,
        2,
        ["code"],
    )
    assert all(f"'{name}'" in " ".join(result["notes"]) for name in ("id", "site", "comment", "code"))


def test_a_scale_is_refused_as_a_target_unless_kept(table):
    table.assign(kind=np.random.default_rng(0).normal(40, 8, 90).round()).to_csv("ages.csv", index=False)
    assert "continuous" in refusal("fit", "ages.csv")
    assert fit_json("ages.csv", "--keep", "kind", "--steps", 1, "--width", 2)["rows"] == 90


def interrupt_after(calls):
    count = itertools.count(1)

    def on_step(step):
        if next(count) == calls:
            raise KeyboardInterrupt

    return on_step


@pytest.mark.parametrize(
    ("clf", "method"),
    [
        (NetworkClassifier(width=8), "refit"),
        (NetworkClassifier(width=8, steps=40, solver="exact", forecast=None), None),
        (NetworkClassifier(width=6, depth=2, step_size=12, steps=120, folds=2), "refit"),
        (NetworkClassifier(width=100, steps=30), "function-space"),
        (NetworkClassifier(width=8, steps=1000), "refit"),
        (TangentClassifier(width=8), "leave-one-out"),
    ],
)
def test_a_fit_interrupted_again_and_again_ends_the_same(clf, method, monkeypatch):
    # The last two networks try the shortcut, and the narrow one has to give it up.
    monkeypatch.setattr("gapcast.fitting.layered.shortcut_pays", lambda *_: clf.steps in (30, 1000))
    X, y = noisy_rows(50)
    steps = []
    whole = type(clf)(**clf.get_params()).fit(X, y, eval_set=(X, y), on_step=steps.append)
    pieces = -(-(len(steps) + 1) // 7)
    for _ in range(pieces - 1):
        with pytest.raises(KeyboardInterrupt):
            clf.fit(X, y, eval_set=(X, y), on_step=interrupt_after(7), progress_file="p", save_every=0)
    assert_same_fit(clf.fit(X, y, eval_set=(X, y), on_step=interrupt_after(7), progress_file="p"), whole)
    assert (clf.forecast_ and clf.forecast_.method) == method
    with pytest.raises(InputError, match="other data"):
        clf.fit(X, -y, eval_set=(X, y), progress_file="p")


@pytest.mark.parametrize("out", [["--out", "run"], []])
def test_resume_on_the_command_line(table, monkeypatch, out):
    command = ["train.csv", "--steps", 100, "--save-every", 0]
    whole = fit_json(*command, "--out", "whole")
    save, interrupt = Journal.save_if_due, interrupt_after(12)
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "save_if_due", lambda journal: (save(journal), interrupt(0)))
        assert gapcast("fit", *command, *out).exit_code == 130
    folder = "run" if out else "gapcast-runs/train-1"
    assert "--resume" in refusal("predict", folder, "train.csv")
    assert "--resume" in refusal("fit", *command, "--out", folder)
    assert "other data or options" in refusal("fit", *command, "--seed", 1, "--out", folder, "--resume")
    resumed, again = (fit_json(*command, *out, "--resume") for _ in range(2))
    assert resumed == again == whole | {"seconds": resumed["seconds"], "out": folder}
    assert_same_fit(load(folder), load("whole"))
    assert not list(Path(folder).glob("progress*"))
    assert "not empty" in refusal("fit", *command, "--seed", 1, "--out", folder, "--resume")


def test_overwrite_never_reaches_the_data_or_a_runs_weights(table):
    table.to_csv("rows.csv", index=False)
    assert "replace your data" in refusal("fit", "rows.csv", "--out", ".", "--overwrite")
    weights = next(Path(shutil.copytree(FIXTURES / "format-1-network", "run")).glob("arrays*"))
    assert "must be a .csv" in refusal("predict", "run", "rows.csv", "--out", weights, "--overwrite")


def test_libsvm_labels_come_back_as_typed():
    Path("rows").write_text("".join(f"{'+-'[row % 2]}1 1:{row % 2 + row / 99}\n" for row in range(20)))
    fit_json("rows", "--steps", 3, "--out", "run")
    assert list(predictions("run", "rows"))[2:] == ["probability_-1", "probability_+1"]


@pytest.mark.parametrize("dtype", ["datetime64[D]", "timedelta64[s]"])
def test_labels_that_are_dates_or_durations_come_back(dtype):
    y = (np.arange(20) % 2).astype(dtype)
    clf = TangentClassifier(width=4, steps=2, folds=2).fit(np.arange(20.0)[:, None], y)
    clf.save("run")
    assert_array_equal(load("run").classes_, y[:2], strict=True)
