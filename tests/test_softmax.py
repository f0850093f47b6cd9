"""Many classes against autograd in float64."""

import numpy as np
import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import blobs, fit_plain, network, weights_of
from sklearn.metrics import log_loss
from torch import nn
from torch.testing import assert_close

from gapcast import ModuleClassifier, NetworkClassifier, TangentClassifier
from gapcast.descent import descend
from gapcast.models.base import norm
from gapcast.models.losses import Softmax
from gapcast.models.runs import Runs
from gapcast.models.tangent import FactorTangent, KernelTangent

TIGHT = {"atol": 1e-9, "rtol": 0}


def network_of(activation, X):
    return lambda weights: oracle.forward(weights, activation, X)


@given(
    rows=st.integers(2, 20),
    features=st.integers(1, 25),
    classes=st.integers(3, 12),
    width=st.integers(1, 6),
    depth=st.integers(1, 3),
    activation=st.sampled_from(list(oracle.ACTIVATIONS)),
    chunk_rows=st.integers(1, 25),
    gram=st.booleans(),
    seed=st.integers(0, 999),
)
def test_the_networks_gradients_equal_autograd(
    rows, features, classes, width, depth, activation, chunk_rows, gram, seed
):
    rng = np.random.default_rng(seed)
    X, new_X = rng.normal(size=(2, rows, features))
    labels, weights = rng.integers(classes, size=rows), rng.choice([0, 1, 2.5], (2, rows))
    model = network(X, width, depth, activation, seed=seed, outputs=classes, gram=gram, chunk_rows=chunk_rows)
    runs = Runs(Softmax(torch.tensor(labels), classes), torch.tensor(weights))
    (point,) = descend(model, runs, 0.01, [3], "exact")
    for run in range(2):
        expected, losses = oracle.train_softmax(
            network_of(activation, X), model.initial, labels, 0.01, 3, weights[run]
        )
        assert_close(weights_of(model, model.initial, point.state, run), expected, **TIGHT)
        assert_close(point.loss[run], losses[-1], **TIGHT)
        on_new_rows = model.evaluator(torch.tensor(new_X))(point.state)[run]
        assert_close(on_new_rows.T, oracle.forward(expected, activation, new_X), **TIGHT)


@pytest.mark.parametrize("offset", [False, True])
@pytest.mark.parametrize("form", [KernelTangent, FactorTangent])
def test_the_tangent_model_is_softmax_regression_on_the_jacobian(form, offset, monkeypatch):
    monkeypatch.setattr("gapcast.models.tangent._COLUMNS", 4)
    (X, labels), (new_X, _) = blobs(21, 4), blobs(9, 4, seed=1)
    base, weights = network(X, chunk_rows=8), np.random.default_rng(0).choice([0, 1, 2.5], (2, 21))
    jacobian, new_jacobian = (oracle.jacobian(base.initial, "softplus", rows) for rows in (X, new_X))
    model, runs = form(base, offset, 4), Runs(Softmax(torch.tensor(labels), 4), torch.tensor(weights))
    (point,) = descend(model, runs, 0.1, [20], "exact")
    for run in range(2):
        (expected,), _ = oracle.train_softmax(
            lambda w: jacobian @ w[0].T, [torch.zeros(4, jacobian.shape[1])], labels, 0.1, 20, weights[run]
        )
        changes = torch.cat([layer[run].flatten(1) for layer in model.changes(point.state)], dim=1)
        assert_close(changes, expected, **TIGHT)
        assert_close(norm(model, point.state)[run], expected.norm(), **TIGHT)
        on_new_rows = expected @ new_jacobian.T + offset * oracle.forward(base.initial, "softplus", new_X)
        assert_close(model.evaluator(torch.tensor(new_X))(point.state)[run], on_new_rows, **TIGHT)


def test_a_confident_rows_gradient_keeps_its_digits():
    outputs = torch.tensor([[[30.0], [0.0], [1.0]]])
    derivatives = Softmax(torch.tensor([0]), 3).derivatives(outputs, slice(None), torch.ones(1)).flatten()
    assert_allclose(derivatives, np.exp(-30) * np.array([-1 - np.e, 1, np.e]), rtol=1e-5)


def test_the_network_and_its_folds_equal_a_plain_training_loop():
    (X, y), (test_X, test_y) = blobs(45, 4), blobs(20, 4, seed=1)
    groups, settings = np.arange(45) % 3, {"step_size": 0.05, "forecast": "auto"}
    clf = fit_plain(NetworkClassifier, X, y, **settings).fit(X, y, groups, (test_X, test_y))
    assert [layer.shape for layer in clf.weights_] == [(6, 6), (6, 6), (4, 6)]
    expected, losses = oracle.train_softmax(network_of("softplus", X), clf.initial_weights_, y, 0.05, 20)
    assert_allclose(oracle.flat(clf.weights_), oracle.flat(expected), atol=1e-9)
    probabilities = oracle.forward(expected, "softplus", test_X).softmax(1)
    assert_allclose(clf.predict_proba(test_X), probabilities, atol=1e-9)
    last = clf.history_.iloc[-1]
    assert_allclose(
        last[["train_loss", "summed_loss", "test_loss"]],
        [losses[-1], losses[:-1].sum(), log_loss(test_y, probabilities)],
    )
    for kept in (groups != group for group in range(3)):
        fold, _ = oracle.train_softmax(
            network_of("softplus", X[kept]), clf.initial_weights_, y[kept], 0.05, 20
        )
        assert_allclose(
            clf.oof_proba_[~kept], oracle.forward(fold, "softplus", X[~kept]).softmax(1), atol=1e-9
        )


@pytest.mark.parametrize("kind", [NetworkClassifier, TangentClassifier])
def test_the_automatic_step_never_raises_the_loss(kind):
    X, y = blobs(40, 5)
    clf = fit_plain(kind, X, y, step_size="auto", steps=100, checkpoints=list(range(100)), scaling="unit")
    assert clf.history_["train_loss"].is_monotonic_decreasing
    assert "softmax loss" in clf.bounds()["note"][0]


@pytest.mark.parametrize("depth", [1, 3])
def test_g0_is_the_largest_gradient_of_any_output(depth):
    X, y = blobs(12, 3)
    clf = fit_plain(NetworkClassifier, X, y, steps=0, depth=depth)
    blocks = torch.autograd.functional.jacobian(
        lambda *w: oracle.forward(w, "softplus", X), tuple(map(oracle.tensor, clf.initial_weights_))
    )
    squares = sum(block.flatten(2).square().sum(2) for block in blocks)
    assert clf.lipschitz_ == pytest.approx(squares.max().sqrt().item())


@pytest.mark.parametrize("together_bytes", [0, 2**25])
def test_a_one_output_module_has_a_copy_for_each_class(together_bytes, monkeypatch):
    monkeypatch.setattr("gapcast.models.modules.model._TOGETHER_BYTES", together_bytes)
    X, y = blobs(30, 3)
    module = nn.Sequential(nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, 1)).double()
    clf = ModuleClassifier(module, steps=15, step_size=0.3, solver="exact", folds=2).fit(X, y)

    def copies(weights):
        first, first_bias, last, last_bias = weights
        hidden = torch.tanh(torch.tensor(X) @ first.mT + first_bias[:, None])
        return (hidden @ last.mT + last_bias[:, None])[:, :, 0].T

    start = [each.detach().expand(3, *each.shape) for each in module.parameters()]
    expected, _ = oracle.train_softmax(copies, start, y, 0.3, 15)
    assert_allclose(clf.predict_proba(X), copies(expected).softmax(1), atol=1e-9)
    assert_allclose(clf.trained_module(2)(torch.tensor(X)).detach()[:, 0], copies(expected)[:, 2], atol=1e-9)


@pytest.mark.parametrize("lead", [-200.0, 0.0, 15.0, 40.0])
def test_a_tiny_softmax_loss_keeps_its_digits_in_float32(lead):
    outputs = torch.tensor([[[3.0], [3.0 + lead], [2.0]]])
    expected = np.log1p(np.exp(-lead) + np.exp(-lead - 1))
    assert_allclose(Softmax(torch.tensor([1]), 3).values(outputs), [[expected]], rtol=1e-5)
