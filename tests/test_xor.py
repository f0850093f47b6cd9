import json
import math

import numba
import numpy as np
import pandas as pd
import pytest
import torch
from commands import gapcast, refusal
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from gapcast.compiling import compiled
from gapcast.xor import fit_growth, measure_growth, train_xor
from gapcast.xor.learner import Options
from gapcast.xor.products import DenseProducts, LookupProducts
from gapcast.xor.quadratic import Quadratic
from gapcast.xor.samples import TEST, TRAINING, Stream

DOUBLE = torch.empty(0, dtype=torch.float64)


def rows(dim, span, seed=0, purpose=TRAINING, noise=0.0):
    """Unpacked bit by bit, from the documented layout."""
    taken = Stream.of(seed, purpose, dim, noise).take(span)
    row, column = np.arange(len(span))[:, None] + span.start % 64, np.arange(dim)
    bits = taken.tiles[row // 64, column // 64, row % 64] >> (column % 64).astype(np.uint64) & 1
    return 2.0 * bits - 1, taken.labels[row[:, 0]].astype(float)


def start(dim, **options):
    return train_xor(dim, **options | {"steps": 0, "test_rows": 1, "dtype": "float64"}).weights


@given(
    st.integers(2, 200),
    st.sampled_from([2, 20, 50]),
    st.integers(1, 300),
    st.sampled_from([None, 1, 100]),
    st.sampled_from([0, 0.3]),
    st.sampled_from([("float64", 1e-12), ("float32", 1e-5)]),
)
def test_the_tuned_step_equals_a_dense_one_at_any_chunk_size(dim, width, batch, chunk_rows, noise, precision):
    W, signs = start(dim, width=width), np.repeat([1, -1], width // 2)
    for step in range(2):
        X, y = rows(dim, range(step * batch, (step + 1) * batch), noise=noise)
        W = W + 3 / width * signs[:, None] * ((X @ W.T) * y[:, None]).T @ X / batch
    options = {"width": width, "batch": batch, "label_noise": noise, "chunk_rows": chunk_rows}
    run = train_xor(dim, **options, step_size=3, steps=2, test_rows=150, dtype=precision[0])
    assert_allclose(run.weights, W, atol=precision[1] * abs(W).max())
    X, y = rows(dim, range(150), purpose=TEST)
    assert run.test_error == np.mean(y * (np.square(X @ W.T) @ signs) <= 0)


def test_threads_and_the_dense_path_take_the_same_step(monkeypatch):
    def step(kind):
        products = kind(Options(77, 20, 1001, 20, 1), DOUBLE)
        products.load(start(77).T)
        return products.correlate(Stream.of(0, TRAINING, 77), range(1001))

    alone = step(LookupProducts)
    monkeypatch.setattr("gapcast.xor.products._THREADED_BITS", 0)
    for kind in (LookupProducts, DenseProducts):
        assert_allclose(step(kind), alone, atol=1e-10)


@given(st.integers(2, 200), st.integers(0, 2**40), st.integers(1, 150), st.sampled_from([0, 0.3, 1]))
def test_dense_rows_are_the_packed_ones(dim, first, count, noise):
    span = range(first, first + count)
    drawn = Stream.of(0, TRAINING, dim, noise).dense(span, dim, DOUBLE)
    for dense, packed in zip(drawn, rows(dim, span, noise=noise), strict=True):
        assert_array_equal(dense, packed)


def test_rows_are_uniform_and_labels_are_flipped_as_asked():
    X, y = rows(130, range(20_000))
    assert_array_equal(y, X[:, 0] * X[:, 1])
    assert abs(np.c_[X, np.ones(len(X))].T @ X / len(X) - np.eye(131, 130)).max() < 5 / math.sqrt(len(X))
    same, noisy = rows(130, range(20_000), noise=0.2)
    assert_array_equal(same, X)
    assert np.mean(noisy != y) == pytest.approx(0.2, abs=0.01)
    for other in [rows(130, range(20_000), seed=1), rows(130, range(20_000), purpose=TEST)]:
        assert abs(np.mean(other[0] * X)) < 0.003


@pytest.mark.parametrize("noise", [0, 0.2])
def test_the_mean_of_many_runs_is_appendix_e3(noise):
    options, gamma = (
        Options(10, 4, 40, 2.0, 3, label_noise=noise),
        np.array([1, 1, -1, -1]) * (1 - 2 * noise) / 2,
    )
    ends = []
    for stream in range(3000):
        learner = Quadratic(options, DOUBLE)
        learner._stream = Stream.of(stream, TRAINING, 10, noise)
        learner.advance(3)
        ends.append(learner.weights.numpy())
    expected = start(10, width=4)
    even, odd = 1 + 3 * gamma**2, 3 * gamma + gamma**3
    expected[:, :2] = even[:, None] * expected[:, :2] + odd[:, None] * expected[:, 1::-1]
    assert (abs(np.mean(ends, 0) - expected) < 4.5 * stats.sem(ends)).all()
    norms = [expected[:, :2], expected[:, 2:], ends[-1][:, :2], ends[-1][:, 2:], ends[-1] - expected]
    names = ["population_signal", "population_noise", "signal", "noise", "deviation"]
    assert [learner.measure()[name] for name in names] == pytest.approx(
        [np.linalg.norm(each) / 2 for each in norms]
    )


@pytest.mark.parametrize("dim", [64, 100, 1000])
def test_xor_is_learnt_in_log_d_steps(dim):
    runs = [train_xor(dim, seed=seed) for seed in range(5)]
    assert {run.steps for run in runs} == {math.ceil(math.log2(dim))}
    assert np.median([run.test_error for run in runs]) < 0.01
    first = runs[0].history.iloc[0]
    exact = stats.binomtest(round(first["test_error"] * 10_000), 10_000).proportion_ci()
    assert first[["test_error_low", "test_error_high"]].tolist() == pytest.approx(list(exact))


def test_a_long_run_does_not_overflow():
    last = train_xor(16, batch=2000, steps=1500, test_rows=200).history.iloc[-1]
    assert last["test_error"] == 0
    assert math.log2(last["signal"]) + last["log2_scale"] == pytest.approx(1500, abs=5)


def test_the_relu_baseline_is_glasgows_gradient_step():
    W = torch.tensor(start(9, method="relu", width=6), requires_grad=True)
    rng = np.random.default_rng([0, 0])
    rng.standard_normal((6, 9))
    a = torch.tensor(0.1 * np.sign(rng.standard_normal(6)), requires_grad=True)
    assert_allclose(W.detach().norm(dim=1), 0.1)
    for step in range(3):
        X, y = map(torch.tensor, rows(9, range(90 * step, 90 * (step + 1))))
        loss = 2 * torch.nn.functional.softplus(-y * ((X @ W.T).relu() @ a) / 6).mean()
        W, a = (
            each - 0.3 * 6 * slope
            for each, slope in zip((W, a), torch.autograd.grad(loss, (W, a)), strict=True)
        )
    assert_allclose(
        train_xor(9, method="relu", width=6, steps=3, dtype="float64", chunk_rows=50).weights, W.detach()
    )


@pytest.mark.parametrize(("batch", "steps"), [(1, 600), (7, 80), (300, 3)])
def test_the_kernel_baseline_is_plain_sgd_on_the_tangent_features(batch, steps):
    initial, change = np.random.default_rng([0, 0]).standard_normal((8, 5)), np.zeros(40)
    for step in range(steps):
        X, y = rows(5, range(batch * step, batch * (step + 1)))
        features = ((X @ initial.T > 0)[:, :, None] * X[:, None]).reshape(batch, -1) / math.sqrt(40)
        change += (y / (1 + np.exp(y * (features @ change)))) @ features / batch
    run = train_xor(
        5, method="kernel", width=8, batch=batch, steps=steps, dtype="float64", test_rows=9, chunk_rows=99
    )
    assert_allclose(run.weights.ravel(), change, atol=1e-10)


def test_every_method_reaches_one_percent_and_the_kernel_needs_the_most():
    runs = measure_growth(dict.fromkeys(["quadratic", "relu", "kernel"], (6, 12)), repeats=1, test_rows=1000)
    assert runs["reached"].all()
    assert fit_growth(runs).set_index("method")["steps_power"].idxmax() == "kernel"


def test_growth_is_fitted_without_the_dimensions_that_gave_up():
    dims = np.array([4, 8, 16, 32])
    runs = pd.DataFrame(
        {"method": "m", "dim": dims, "steps": [6, 9, 12, 1], "samples": dims**2, "reached": dims < 32}
    )
    assert fit_growth(runs).loc[0, ["dims", "samples_power", "steps_per_doubling"]].tolist() == pytest.approx(
        [3, 2, 3]
    )


def test_the_command():
    result = json.loads(
        gapcast("xor", "--dim", 50, "--steps", 7, "--seed", 2, "--out", "x.csv", "--json").stdout
    )
    run = train_xor(50, steps=7, seed=2)
    assert (result["steps"], result["test_error"]) == (7, run.test_error)
    assert [each["holds"] for each in result["audit"]] == [True, True, False, True, False, True]
    pd.testing.assert_frame_equal(pd.read_csv("x.csv"), run.history)
    assert "Test error" in gapcast("xor", "--dim", 8, "--method", "relu", "--steps", 50).stdout


def test_the_growth_command(monkeypatch):
    monkeypatch.setattr(
        "gapcast.cli.xor.measure_growth", lambda **options: measure_growth({"quadratic": (16, 64)}, **options)
    )
    assert "quadratic: samples grow as d^1." in gapcast("xor", "--growth").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--dim 1", "dim must be a whole number from 2"),
        ("--dim 8 --width 5", "width must be even"),
        ("--dim 8 --label-noise 2", "label_noise must be"),
        ("--dim 8 --step-size nan", "step_size must be"),
        ("--dim 16000000 --width 100000", "GB of memory"),
        ("--dim 8 --method relu --step-size 1e20", "diverged"),
        ("", "--dim 64"),
        ("--growth --dim 8", "itself"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    assert message in refusal("xor", *arguments.split())


def test_loops_compile_where_no_cache_can_be_written(monkeypatch):
    def read_only(*_, **__):
        raise PermissionError

    def double(number):
        return 2 * number

    monkeypatch.setattr("os.makedirs", read_only)
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(double, cache=True)
    assert compiled(double)(2) == 4
