from typing import get_args

import numpy as np
import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import network, noisy_rows, one_run, weights_of
from torch.testing import assert_close

from gapcast import settings
from gapcast.descent import descend
from gapcast.models.activations import ACTIVATIONS
from gapcast.models.base import norm
from gapcast.models.factors import join, kernel
from gapcast.models.losses import Logistic
from gapcast.models.runs import Runs
from gapcast.models.tangent import FactorTangent, KernelTangent

TIGHT = {"atol": 1e-9, "rtol": 0}


def test_every_offered_activation_exists_and_has_an_oracle():
    assert set(get_args(settings.Activation)) == set(ACTIVATIONS) == set(oracle.ACTIVATIONS)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float32, 1e-5)])
def test_activation_and_slope_hold_far_into_saturation(name, dtype, tolerance):
    z = (
        torch.cat([torch.linspace(-50, 50, 1001), torch.tensor([-1e6, -700, 700, 1e6])])
        .double()
        .requires_grad_()
    )
    expected = oracle.ACTIVATIONS[name](z)
    value = z.detach().to(dtype).clone()
    slope = torch.empty_like(value)
    ACTIVATIONS[name].apply(value, slope, torch.empty_like(value))
    assert_close(value.double(), expected.detach(), atol=tolerance, rtol=tolerance)
    assert_close(slope.double(), torch.autograd.grad(expected.sum(), z)[0], atol=tolerance, rtol=0)


@pytest.mark.parametrize("gram", [False, True])
@pytest.mark.parametrize("depth", [1, 2, 3, 4])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_exact_solver_equals_autograd(activation, depth, gram):
    X, signs = noisy_rows(23)
    model = network(X, 7, depth, activation, gram=gram, chunk_rows=10)
    expected, losses = oracle.train(model.initial, activation, X, signs, 0.5, 40)
    points = list(descend(model, one_run(signs), 0.5, range(41), "exact"))
    assert_close(torch.cat([point.loss for point in points]), losses, **TIGHT)
    assert_close(points[-1].summed_loss[0], losses[:-1].sum(), **TIGHT)
    assert_close(weights_of(model, model.initial, points[-1].state), expected, **TIGHT)
    assert_close(points[-1].distance[0], (oracle.flat(expected) - oracle.flat(model.initial)).norm(), **TIGHT)


@given(
    rows=st.integers(2, 20),
    features=st.integers(1, 25),
    width=st.integers(1, 6),
    depth=st.integers(1, 3),
    chunk_rows=st.integers(1, 25),
    gram=st.booleans(),
    seed=st.integers(0, 999),
)
def test_each_run_of_a_batch_is_its_own_descent(rows, features, width, depth, chunk_rows, gram, seed):
    rng = np.random.default_rng(seed)
    X, new_X = rng.normal(size=(2, rows, features))
    labels, weights = rng.choice([-1.0, 1.0], rows), rng.choice([0, 1, 2.5], (3, rows))
    model = network(X, width, depth, "silu", seed=seed, gram=gram, chunk_rows=chunk_rows)
    (point,) = descend(model, Runs(Logistic(torch.tensor(labels)), torch.tensor(weights)), 0.01, [4], "exact")
    for run in range(3):
        expected, losses = oracle.train(model.initial, "silu", X, labels, 0.01, 4, weights[run])
        assert_close(weights_of(model, model.initial, point.state, run), expected, **TIGHT)
        assert_close(point.loss[run], losses[-1], **TIGHT)
        assert_close(point.outputs[run, 0], oracle.forward(expected, "silu", X), **TIGHT)
        on_new_rows = model.evaluator(torch.tensor(new_X))(point.state)[run, 0]
        assert_close(on_new_rows, oracle.forward(expected, "silu", new_X), **TIGHT)


@pytest.mark.parametrize("gram", [False, True])
@pytest.mark.parametrize("depth", [1, 3])
def test_g0_and_kernel_equal_the_dense_jacobian(depth, gram, monkeypatch):
    monkeypatch.setattr("gapcast.models.factors._KERNEL_BLOCK", 6)
    X, _ = noisy_rows(17)
    model = network(X, 6, depth, "gelu", gram=gram, chunk_rows=5)
    jacobian = oracle.jacobian(model.initial, "gelu", X)
    factors = join(model.factors())
    assert model.lipschitz == pytest.approx(jacobian.norm(dim=1).max().item(), abs=1e-12)
    assert_close(kernel(factors, factors), jacobian @ jacobian.T, **TIGHT)
    assert_close(kernel(join(model.factors(stop=7)), factors), jacobian[:7] @ jacobian.T, **TIGHT)


@pytest.mark.parametrize("offset", [False, True])
@pytest.mark.parametrize("form", [KernelTangent, FactorTangent])
def test_tangent_model_is_logistic_regression_on_the_jacobian(form, offset, monkeypatch):
    monkeypatch.setattr("gapcast.models.tangent._COLUMNS", 4)
    (X, signs), (new_X, _) = noisy_rows(21), noisy_rows(9, seed=1)
    base = network(X, chunk_rows=8)
    model = form(base, offset)
    start, new_start = (offset * oracle.forward(base.initial, "softplus", rows) for rows in (X, new_X))
    expected = oracle.train_linear(oracle.jacobian(base.initial, "softplus", X), signs, 0.7, 30, start=start)
    (point,) = descend(model, one_run(signs), 0.7, [30], "exact")
    assert_close(oracle.flat(model.changes(point.state)), expected, **TIGHT)
    assert_close(norm(model, point.state)[0], expected.norm(), **TIGHT)
    on_new_rows = new_start + oracle.jacobian(base.initial, "softplus", new_X) @ expected
    assert_close(model.evaluator(torch.tensor(new_X))(point.state)[0, 0], on_new_rows, **TIGHT)


def test_float32_keeps_steps_smaller_than_a_weights_rounding():
    X, signs = noisy_rows(30)
    distances = []
    for dtype in (torch.float32, torch.float64):
        (point,) = descend(network(X, dtype=dtype), one_run(signs, dtype), 1e-8, [50], "exact")
        distances.append(point.distance.item())
    assert distances[0] == pytest.approx(distances[1], rel=1e-4)
