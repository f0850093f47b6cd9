import pickle

import numpy as np
import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs, network, noisy_rows, one_run, weights_of
from sklearn.datasets import load_digits

from gapcast import DivergenceError, TangentClassifier
from gapcast.descent import checkpoint_steps, descend, safe_step_size
from gapcast.descent.curvature import CurvatureProbe
from gapcast.descent.path import Objective, Path
from gapcast.descent.strides import BdfIntegrator, Formula
from gapcast.models.base import norm
from gapcast.models.losses import Logistic, Softmax
from gapcast.models.runs import Runs
from gapcast.models.tangent import KernelTangent

F32 = torch.float32


def both_solvers(model, runs, step_size, steps):
    """Run both, check the fast one's promise at every checkpoint, and return the last checkpoints."""
    steps = checkpoint_steps(steps) if isinstance(steps, int) else steps
    fast, exact = (list(descend(model, runs, step_size, steps, solver)) for solver in ("fast", "exact"))
    assert [point.step for point in fast] == sorted(steps)
    for ours, true in zip(fast, exact, strict=True):
        assert ((ours.loss - true.loss).abs() <= 0.002).all()
        assert ((ours.summed_loss - true.summed_loss).abs() <= 0.01 * true.summed_loss).all()
        assert (norm(model, ours.state - true.state) <= 0.01 * true.distance).all()
    return fast[-1], exact[-1]


def problem(name):
    if name == "curved":
        return noisy_rows(120)
    if name == "random":
        return noisy_rows(80, 20, noise=0.5)
    if name == "wide":
        return noisy_rows(40, 300)
    X, digits = load_digits(return_X_y=True)
    return X[:200] / 16, np.where(digits[:200] < 5, 1.0, -1.0)


NETS = [
    (32, 1, "softplus"),
    (32, 2, "softplus"),
    (24, 2, "tanh"),
    (16, 3, "gelu"),
    (32, 2, "sharp_softplus"),
    (16, 4, "shifted_softplus"),
]


@pytest.mark.parametrize(("width", "depth", "activation"), NETS)
@pytest.mark.parametrize("name", ["curved", "random", "wide", "pixels"])
def test_fast_follows_exact_from_far_fewer_gradients(name, width, depth, activation):
    X, signs = problem(name)
    model = network(X, width, depth, activation, F32)
    step_size = 0.02 if name == "pixels" else safe_step_size(model.lipschitz) / 2
    fast, _ = both_solvers(model, one_run(signs, F32), step_size, 2000)
    assert fast.gradients < 500


@pytest.mark.parametrize("seed", range(6))
def test_fast_follows_exact_on_narrow_nets_whose_curvature_grows(seed):
    X, signs = problem("random" if seed % 2 else "curved")
    model = network(X, 5, 3, "silu", seed=seed)
    both_solvers(model, one_run(signs), 1.0, 2000)
    points = descend(model, one_run(signs), 1.0, [0, 200, 600, 2000])
    first, *later = (
        oracle.sharpness(weights_of(model, model.initial, point.state), "silu", X, signs) for point in points
    )
    assert max(later) > 2 * first


@pytest.mark.parametrize(
    ("activation", "step_size", "seed"), [("tanh", 3, 0), ("tanh", 8, 2), ("silu", 3, 0), ("softplus", 2, 1)]
)
def test_fast_takes_exact_steps_at_the_edge_of_stability(activation, step_size, seed):
    X, signs = noisy_rows(100, noise=0.3)
    model = network(2 * X, 6, 3, activation, seed=seed)
    runs = one_run(signs)
    fast, exact = both_solvers(model, runs, step_size, 3000)
    assert fast.gradients <= 1.1 * exact.gradients
    every_step = list(descend(model, runs, step_size, range(3001), "exact"))
    rises = torch.cat([point.loss for point in every_step]).diff() > 0
    spikes = (rises.nonzero().flatten() + 1).tolist()[::20]
    assert spikes
    for point in descend(model, runs, step_size, {*checkpoint_steps(3000), *spikes}):
        assert point.step not in spikes or torch.equal(point.state, every_step[point.step].state)


def test_fast_strides_again_once_an_early_spike_is_over():
    X, signs = noisy_rows(60, 30, noise=0)
    model = network(4 * X, 12, 1, "softplus")
    step_size = 2.6 / oracle.sharpness(model.initial, "softplus", 4 * X, signs)
    fast, _ = both_solvers(model, one_run(signs), step_size, 5000)
    assert fast.gradients < 1000


def test_fast_holds_for_every_run_of_a_batch_and_for_the_kernel():
    X, signs = noisy_rows(60)
    rng = np.random.default_rng(0)
    weights = torch.tensor(rng.choice([0.0, 1.0, 2.0], (4, 60)))
    # One run sees one class alone, and one no row at all.
    weights[2, signs > 0], weights[3] = 0, 0
    for model in (network(X, 16), KernelTangent(network(X, 16), offset=True)):
        fast, _ = both_solvers(model, Runs(Logistic(torch.tensor(signs)), weights), 0.5, 2000)
        assert fast.gradients < 400


@pytest.mark.parametrize(("width", "depth", "activation"), NETS[::2])
@pytest.mark.parametrize("classes", [3, 10, 40])
def test_fast_follows_exact_on_many_classes(classes, width, depth, activation):
    X, digits = load_digits(return_X_y=True)
    X, labels = (
        X[:120] / np.linalg.norm(X[:120], axis=1, keepdims=True),
        (digits[:120] + 10 * (np.arange(120) % 4)) % classes,
    )
    runs = Runs(Softmax(torch.tensor(labels), classes), torch.ones(1, 120))
    tangent = KernelTangent(network(X, width, depth, activation, F32), offset=False, outputs=classes)
    for model in (network(X, width, depth, activation, F32, outputs=classes), tangent):
        fast, _ = both_solvers(model, runs, safe_step_size(model.lipschitz), 1500)
        assert fast.gradients < 400


@given(st.sets(st.integers(0, 300), min_size=1, max_size=12))
def test_fast_lands_on_any_steps(steps):
    X, signs = noisy_rows(30)
    both_solvers(network(X), one_run(signs), 0.5, list(steps))


def test_a_checkpoint_at_every_step_costs_about_what_exact_does():
    X, signs = noisy_rows(30)
    fast, exact = both_solvers(network(X), one_run(signs), 0.5, list(range(600)))
    assert fast.gradients <= 1.1 * exact.gradients


def test_a_run_that_has_converged_stays_cheap():
    X = np.repeat(np.eye(2), 4, axis=0)
    signs = np.array([1.0, 1, 1, -1, 1, -1, -1, -1])
    *_, last = descend(
        network(X, dtype=F32), one_run(signs, F32), 0.5, checkpoint_steps(10**5), max_gradients=1000
    )
    assert last.loss.item() == pytest.approx(-(0.75 * np.log(0.75) + 0.25 * np.log(0.25)), abs=1e-5)
    assert last.summed_loss.item() == pytest.approx(10**5 * last.loss.item(), rel=1e-3)
    assert last.step == 10**5


def test_a_rejected_stride_is_never_tried_again_at_the_same_length(monkeypatch):
    X, signs = noisy_rows(30)
    solve, tried = BdfIntegrator._solve, []

    def barely_reject(self, path, formula):
        outputs, products, error = solve(self, path, formula)
        if path.step < 100:
            return outputs, products, error
        tried.append((path.step, formula.gain))
        return outputs, products, 1.001

    monkeypatch.setattr(BdfIntegrator, "_solve", barely_reject)
    both_solvers(network(X), one_run(signs), 0.5, 400)
    assert len(set(tried)) == len(tried) > 0


@given(st.sets(st.integers(0, 200), min_size=6, max_size=6))
def test_the_stride_formula_is_exact_for_quartics_in_log_time(steps):
    *past, step = sorted(steps)

    def path(t):
        return np.polyval([0.3, -1, 2, 0.5, 1], np.log(np.asarray(t) + 4.0))

    formula, moves = Formula.through(past, step), np.diff(path(past))
    assert formula.predicted @ moves == pytest.approx(path(step) - path(past[-1]), rel=1e-4)
    assert formula.predicted_step @ moves == pytest.approx(
        formula.gain * (path(step + 1) - path(step)), rel=1e-4
    )


def test_the_curvature_probe_finds_the_top_eigenvalue():
    X, signs = noisy_rows(40)
    model = network(X, 6)
    probe = CurvatureProbe()
    probe.measure(
        Path(Objective(model, one_run(signs)), 1.5 / oracle.sharpness(model.initial, "softplus", X, signs))
    )
    assert probe.value == pytest.approx(1.5, rel=0.03)


@pytest.mark.parametrize("solver", ["fast", "exact"])
@pytest.mark.parametrize(("activation", "step_size"), [("softplus", 1e4), ("tanh", 300), ("gelu", 1e30)])
def test_divergence_names_the_step_size_and_suggests_one_that_works(solver, activation, step_size):
    X, signs = noisy_rows(50, noise=0.3)
    model, runs = network(X, activation=activation, dtype=F32), one_run(signs, F32)
    with pytest.raises(DivergenceError) as caught:
        list(descend(model, runs, step_size, checkpoint_steps(500), solver))
    error = pickle.loads(pickle.dumps(caught.value))
    assert f"step size {step_size:g} is too large" in str(error)
    losses = [
        point.loss.item() for point in descend(model, runs, error.suggested_step_size, range(100), "exact")
    ]
    assert losses == sorted(losses, reverse=True)


def test_float32_needs_few_more_gradients_than_float64_late_in_a_batch_of_runs():
    def fit(dtype):
        return TangentClassifier(steps=10**6, folds=4, dtype=dtype).fit(*blobs(240, 5)).history_.iloc[-1]

    single, double = fit("float32"), fit("float64")
    assert single["gradients"] < 1.3 * double["gradients"] < 350
    assert single["forecast_loss"] == pytest.approx(double["forecast_loss"], rel=0.01)
