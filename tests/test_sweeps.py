import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import fit_json, gapcast, refusal
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from pandas.testing import assert_frame_equal
from samples import blobs, mixed_table
from scipy import sparse
from sklearn.metrics import log_loss
from torch import nn

from gapcast import InputError, ModuleClassifier, NetworkClassifier, TangentClassifier, sweep
from gapcast.plots import plot_sweep
from gapcast.studies.sweep_input import SweepInput, _flip

SMALL = TangentClassifier(width=8, steps=30, folds=3)


def sweep_json(*arguments):
    result = gapcast("sweep", *arguments, "--jobs", 1, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def measured(monkeypatch):
    """The cells that are really fitted."""
    cells, measure = [], SweepInput.measure
    monkeypatch.setattr(
        SweepInput, "measure", lambda self, cell: (cells.append(cell), measure(self, cell))[1]
    )
    return cells


def test_a_cell_is_the_fit_with_the_same_options():
    mixed_table(90).to_csv("train.csv", index=False)
    mixed_table(40, seed=1).to_csv("test.csv", index=False)
    shared = ["train.csv", "--test", "test.csv", "--steps", 40, "--group", "price", "--depth", 2]
    result = sweep_json(*shared, "--width", "4,auto", "--rows", 50, "--rows", 90, "--seeds", "2-3")
    table = pd.read_csv(result["table"])
    assert list(zip(table["width"], table["rows"], table["seed"], strict=True)) == [
        (width, rows, seed) for width in ("4", "auto") for rows in (50, 90) for seed in (2, 3)
    ]
    fit, cell = fit_json(*shared, "--width", 4, "--rows", 50, "--seed", 3), result["cells"][1]
    assert [
        cell["forecast_loss"],
        cell["forecast_error_high"],
        cell["test_loss"],
        cell["gap_bound"],
    ] == pytest.approx(
        [fit["forecast"]["loss"], fit["forecast"]["error_interval"][1], fit["test_loss"], fit["gap_bound"]],
        rel=1e-4,
    )
    assert "row identifiers" in result["notes"][-1]
    assert Path(result["plot"]).read_bytes().startswith(b"\x89PNG")


def test_under_noise_the_forecast_is_of_the_noisy_test_loss_and_the_clean_one_is_apart():
    (X, y), test = blobs(600, 2), blobs(3000, 2, seed=1)
    clf = TangentClassifier(width=16, steps=300)
    clean, noisy = sweep(clf, X, y, {"label_noise": [0, 0.3]}, eval_set=test, jobs=1).to_dict("records")
    assert noisy["forecast_loss_low"] < noisy["test_loss"] < noisy["forecast_loss_high"]
    assert noisy["test_error"] == pytest.approx(0.3 + 0.4 * noisy["clean_test_error"], abs=0.02)
    assert clean["clean_test_loss"] == clean["test_loss"] < noisy["clean_test_loss"] < noisy["test_loss"]
    clf.fit(X, _flip(y, np.arange(2), 0.3, np.random.default_rng(0).spawn(2)[0]))
    assert noisy["clean_test_loss"] == pytest.approx(log_loss(test[1], clf.predict_proba(test[0])), rel=1e-4)


@given(st.integers(2, 6), st.floats(0, 0.9), st.integers(0, 99))
def test_noise_flips_its_share_evenly_and_more_noise_keeps_the_flips(classes, noise, seed):
    names = np.array(list("abcdef"[:classes]), dtype=object)
    y = np.full(4000, "a", dtype=object)
    less, more = (_flip(y, names, each, np.random.default_rng(seed)) for each in (noise / 2, noise))
    shares = [np.mean(more == name) for name in names]
    assert shares == pytest.approx([1 - noise, *[noise / (classes - 1)] * (classes - 1)], abs=0.035)
    assert (more == less)[less != "a"].all()


def test_an_interrupted_sweep_goes_on_and_a_larger_grid_reuses_its_cells(measured):
    def interrupt(ended, total):
        if ended == 2:
            raise KeyboardInterrupt

    X, y = blobs(40, 2)
    with pytest.raises(KeyboardInterrupt):
        sweep(SMALL, X, y, {"seed": range(3), "step_size": 1}, folder="out", jobs=1, on_cell=interrupt)
    grid = {"step_size": [1.0], "seeds": np.linspace(0, 3, 4), "rows": "all"}
    resumed = sweep(SMALL, np.asfortranarray(X), y, grid, folder="out", overwrite=True, jobs=1)
    assert [cell["seed"] for cell in measured] == [0, 1, 2, 3]
    assert_frame_equal(resumed, sweep(SMALL, X, y, grid, jobs=1), check_exact=True)
    next(Path("out").glob("cell-*")).write_text('{"cell"')
    assert_frame_equal(sweep(SMALL, X, y, grid, folder="out", jobs=1), resumed)
    assert len(measured) == 9


def test_a_failed_cell_loses_no_other_and_is_tried_again(table, measured):
    command = ["train.csv", "--step-size", "1e6,0.5", "--steps", 200, "--width", 4]
    for _ in range(2):
        result = sweep_json(*command)
        failed, done = result["cells"]
        assert (failed["status"], failed["forecast_loss"], done["status"]) == ("failed", None, "done")
        assert "diverged" in failed["notes"]
    assert [cell["step_size"] for cell in measured] == [1e6, 0.5, 1e6]
    printed = gapcast("sweep", *command, "--jobs", 1).stdout
    assert "1 of 2 cells finished" in printed
    assert f"{done['forecast_loss']:.4f}" in printed
    assert "Every cell failed" in refusal(
        "sweep", *command[:2], "1e6", "--steps", 200, "--jobs", 1, "--out", "none"
    )
    assert not Path("none").exists()


def test_a_folder_never_mixes_two_sweeps_or_replaces_other_files(table):
    command = ["train.csv", "--steps", 9, "--width", 4, "--out", "out"]
    first = sweep_json(*command)["cells"]
    assert "other data or settings (activation)" in refusal("sweep", *command, "--activation", "tanh")
    table.assign(a=-table["a"]).to_csv("train.csv", index=False)
    assert "other data or settings" in refusal("sweep", *command)
    Path("out/mine.txt").write_text("mine")
    assert sweep_json(*command, "--overwrite")["cells"] != first
    assert (len(list(Path("out").glob("cell-*"))), Path("out/mine.txt").read_text()) == (1, "mine")
    assert "not empty" in refusal("sweep", "train.csv", "--out", ".")
    assert "replace your data" in refusal("sweep", "out/sweep.csv", "--out", "out", "--overwrite")


@pytest.mark.parametrize("start", ["", "\N{BYTE ORDER MARK}"])
def test_a_toml_file_is_the_same_as_options_which_overrule_it(table, start):
    Path("plans").mkdir()
    lines = [
        'data = "../train.csv"',
        'classes = ["ant", "cow"]',
        "steps = 20",
        'drop = ["a"]',
        "no_header = false",
        "[grid]",
    ]
    lines += [
        "width = [4, 6]",
        "label-noise = 0.1",
        'seeds = "0-1"',
        'step_size = [0.5, "auto"]',
        "depth = [1, 2]",
    ]
    Path("plans/grid.toml").write_bytes((start + "\r\n".join(lines)).encode())
    options = (
        "--classes ant,cow --steps 20 --drop a --width 4,6 --label-noise 0.1 --seed 0,1 --step-size 0.5,auto"
    )
    typed = sweep_json("train.csv", *options.split(), "--depth", 3, "--out", "typed")
    assert sweep_json("--config", "plans/grid.toml", "--depth", 3)["cells"] == typed["cells"]
    assert len(typed["cells"]) == 8


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("widht = [4]", "'widht' is no option"),
        ("seeds = 0-4", "need quotes"),
        ("width = {least = 4}", "not a table"),
        ("seeds = []", "cannot take 0"),
        ("steps = [1, 2]", "cannot take 2"),
        ("seed = 1\nseeds = [2]", "twice"),
        ("width = [true]", "width must be"),
        ("jobs = 1.5", "--jobs"),
    ],
)
def test_a_bad_toml_file_is_refused(table, content, message):
    Path("grid.toml").write_text(content)
    assert message in refusal("sweep", "train.csv", "--config", "grid.toml")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--width 8,0", "width must be"),
        ("--width 1,024", "write 1000"),
        ("--label-noise 0,1", "below 1"),
        ("--rows 50,91", "from 3 to 90"),
        ("--seeds 5-2", "must rise"),
        ("--seeds 0-999 --width 1-999", "999,000 cells"),
        ("--forecast none", "number of steps"),
        ("--device cuda:99", "device must be"),
        ("--rows 2", "from 3 to 90"),
    ],
)
def test_a_bad_grid_is_refused_before_any_fit(table, measured, options, message):
    assert message in refusal("sweep", "train.csv", *options.split())
    assert not measured


def test_python_takes_any_rows_and_any_of_the_classifiers(measured):
    X, y = blobs(30, 2)
    losses = [
        sweep(SMALL, rows, labels, {"rows": 20}, jobs=1)["forecast_loss"][0]
        for rows, labels in [
            (X, y),
            (X.tolist(), list(y == 1)),
            (sparse.coo_array(X), pd.Series(y, dtype="Int64")),
        ]
    ]
    assert losses == pytest.approx([losses[0]] * 3)
    module = ModuleClassifier(nn.Linear(6, 1), steps=5, folds=2)
    for _ in range(2):
        assert "width" not in sweep(module, X, y, {"step_size": 0.1}, folder="out", jobs=1)
    assert len(measured) == 4
    module.module.bias.requires_grad_(False)
    with pytest.raises(InputError, match="other data or settings"):
        sweep(module, X, y, {"step_size": 0.1}, folder="out")
    with pytest.raises(InputError, match="no axis 'width'"):
        sweep(module, X, y, {"width": [4]})


def test_the_plot_holds_other_axes_fixed_and_averages_the_seeds():
    grid = {"width": [6, 4], "depth": [2, 1], "seed": [0, 1]}
    table = sweep(NetworkClassifier(steps=9, folds=2), *blobs(30, 2), grid, jobs=1)
    ax = plot_sweep(table, "width", ax=Figure().subplots())
    expected = table.query("depth == 2").groupby("width")["forecast_loss"].mean()
    assert (ax.get_title(), list(ax.lines[1].get_xdata())) == ("depth 2", [4, 6])
    assert ax.lines[1].get_ydata() == pytest.approx(expected.to_numpy())


def test_failures_and_class_weights_are_marked_in_the_plot():
    clf = NetworkClassifier(width=4, steps=200, folds=2, class_weight="balanced")
    table = sweep(clf, *blobs(30, 2), {"step_size": [1, 1e6, "auto"], "seed": [0, 1]}, jobs=1)
    ax = plot_sweep(table, "step_size", "error", Figure().subplots())
    assert [each.get_text() for each in ax.get_xticklabels()] == ["1", "1e+06\n2\nfailed", "auto"]
    assert "classes weighted" in ax.get_ylabel()


def test_a_column_of_another_type_is_other_data():
    X, y = blobs(30, 2)
    frame = pd.DataFrame(X).add_prefix("x").assign(code=np.arange(30) % 3)
    sweep(SMALL, frame, y, {}, folder="out")
    with pytest.raises(InputError, match="the rows"):
        sweep(SMALL, frame.astype({"code": "category"}), y, {}, folder="out")


def test_no_class_is_lost_silently(table):
    assert "lose some of the 3 classes" in refusal("fit", "train.csv", "--rows", 2)
    X, y = blobs(30, 3)
    cells = sweep(SMALL, X, y, {"rows": 3, "label_noise": 0.6, "seed": range(4)})
    assert "left no row of class" in " ".join(cells["notes"])
