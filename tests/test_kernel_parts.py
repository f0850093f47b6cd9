"""The kernel model's parts, each against a plain float64 version."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from scipy.spatial.distance import cdist

from gapcast.features.ranks import Ranks
from gapcast.features.transformation import ScaledRows
from gapcast.forecast.blending import blend_weights
from gapcast.inference.blend import KernelTerm
from gapcast.inference.kernels import KERNELS
from gapcast.inference.views import FeatureMap, Views
from gapcast.kernels.column_weights import squared_gradients
from gapcast.kernels.forest import Forest, ForestOperator
from gapcast.kernels.momentum import descend_with_momentum
from gapcast.kernels.operators import DenseOperator
from gapcast.kernels.ramps import ramp_features
from gapcast.training.targets import Targets


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def views_of(rows):
    return Views(ScaledRows(rows.astype(float), {}), Ranks.fit(rows, 0))


def as_given(features):
    ones = np.ones(features, np.float32)
    return FeatureMap("values", np.arange(features), -np.inf * ones, np.inf * ones, 0 * ones, ones)


def unit(rows):
    rows = np.column_stack([rows, np.ones(len(rows))])
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def plain_kernel(name, rows, others):
    if name == "tangent":
        angles = np.arccos((unit(rows) @ unit(others).T).clip(-1, 1))
        return (2 * (np.pi - angles) * np.cos(angles) + np.sin(angles)) / np.pi
    squares = cdist(rows, others, "sqeuclidean") + 1e-4
    return np.exp(-squares if name == "gaussian" else -np.sqrt(squares))


def fast_kernel(name, rows, others):
    kernel = KERNELS[name]
    return kernel.matrix(kernel.lift_rows(rows), kernel.lift_landmarks(others))


@given(st.sampled_from(list(KERNELS)), st.integers(1, 200), st.integers(1, 20), st.floats(0.05, 3))
def test_each_kernel_equals_its_formula(name, count, features, size):
    rows, others = (np.float32(size / features**0.5) * normal(count, features, seed=seed) for seed in (0, 1))
    assert_allclose(fast_kernel(name, rows, others), plain_kernel(name, rows, others), atol=4e-4)


def test_the_closed_form_is_the_tangent_kernel_of_a_very_wide_network():
    rows, width = 2 * normal(7, 3), 200_000
    generator = torch.Generator().manual_seed(0)
    first, last = (torch.randn(*shape, generator=generator).double() for shape in [(width, 4), (width,)])

    def network(first, last):
        return torch.from_numpy(unit(rows)).matmul(first.T).relu() @ last / width**0.5

    jacobian = torch.cat([each.flatten(1) for each in torch.func.jacrev(network, (0, 1))(first, last)], 1)
    assert_allclose(fast_kernel("tangent", rows, rows), 2 * (jacobian @ jacobian.T), atol=0.015)


@pytest.mark.parametrize("landmarks", [60, 15])
def test_a_runs_products_and_term_equal_the_whole_or_nystrom_kernel(landmarks):
    rows, new, seen = normal(60, 3), normal(9, 3, seed=1), np.arange(10, 60)
    coefficients = normal(2, 60, seed=2) * (np.arange(60) >= 10)
    operator = DenseOperator("laplace", as_given(3), views_of(rows), seen, np.empty((landmarks, 60), "f4"))
    chosen = rows[seen[:landmarks]]
    among = plain_kernel("laplace", chosen, chosen)
    among += np.diag(np.diag(among)) * 3e-3 * (landmarks < 50)
    weights = np.linalg.solve(among, plain_kernel("laplace", chosen, rows) @ coefficients.T)
    assert_allclose(
        operator.multiply(coefficients).T, plain_kernel("laplace", rows, chosen) @ weights, atol=1e-3
    )
    term = replace(operator.term(), coefficients=operator.weights(coefficients))
    assert_allclose(term(views_of(new)), plain_kernel("laplace", new, chosen) @ weights, atol=1e-3)


def plain_momentum(kernel, labels, classes, weights, steps):
    """One run in float64, with the loss's gradient and curvature from autograd."""
    rows, labels, weights = len(labels), torch.tensor(labels), torch.tensor(weights / weights.sum())
    kernel, shares = (
        torch.tensor(kernel),
        (rows * labels.bincount(weights, classes) + 0.5) / (rows + classes / 2),
    )

    def scores(outputs):
        return torch.cat([0 * outputs, outputs]) if classes == 2 else outputs

    def loss(outputs):
        return weights @ torch.nn.functional.cross_entropy(scores(outputs).T, labels, reduction="none")

    start, shares = (shares.log(), shares) if classes > 2 else (shares[1:].logit(), shares[1:])
    now = before = start[:, None].repeat(1, rows)
    size = np.inf
    for step in range(steps):
        ahead = now + step / (step + 3) * (now - before)
        gradient, chances = torch.func.grad(loss)(ahead), scores(ahead).softmax(0)[-len(now) :]
        curvature = weights * chances * (1 - chances)
        whole = curvature.sum(1, keepdim=True) + 1e-3 / rows
        centred = gradient - curvature * gradient.sum(1, keepdim=True) / whole
        move = centred / (shares * (1 - shares)).sqrt()[:, None] @ kernel
        move -= (move * curvature).sum(1, keepdim=True) / whole
        bend = (torch.autograd.functional.hvp(loss, ahead, move)[1] * move).sum()
        size = min(1.5 * size, 0.8 * (centred * move).sum() / bend, 4 / move.abs().max())
        pull = 0.5 / rows * (classes * chances @ weights - 1)[:, None]
        before, now = now, ahead - size * move - 0.5 * (gradient.sum(1, keepdim=True) + pull) / whole
    return now.numpy()


@pytest.mark.parametrize("classes", [2, 4])
def test_a_batch_of_runs_equals_plain_descents(classes):
    rows, rng = normal(50, 3), np.random.default_rng(0)
    labels, kernel = (rows[:, 0] + 2).astype(int).clip(0, classes - 1), plain_kernel("laplace", rows, rows)
    weights = rng.uniform(0.5, 2, (3, 50)) * (rng.random((3, 50)) < 0.8)
    points = descend_with_momentum(
        lambda each: each @ np.float32(kernel), Targets(labels, classes, np.ones(50)), weights
    )
    point = next(itertools.islice(points, 10, None))
    assert_allclose(point.outputs, point.intercepts + point.coefficients @ kernel, atol=2e-3)
    assert not (point.coefficients * (weights == 0)[:, None]).any()
    for outputs, own in zip(point.outputs, weights, strict=True):
        assert_allclose(outputs, plain_momentum(kernel, labels, classes, own, 10), atol=5e-3)


@pytest.mark.parametrize("name", ["tangent", "laplace"])
def test_squared_gradients_equal_differences_of_the_function(name):
    rows, coefficients = normal(40, 5) * np.float32([1, 0.7, 0.5, 0.3, 0.1]), normal(40, 1, seed=1)
    slopes = [
        (plain_kernel(name, rows + step, rows) - plain_kernel(name, rows - step, rows)) @ coefficients
        for step in 1e-3 * np.eye(5)
    ]
    expected = np.square(slopes).mean((1, 2))
    found = squared_gradients(KernelTerm(name, as_given(5), rows, coefficients), np.ones(5, np.float32))
    assert_allclose(found, expected / expected.mean(), rtol=0.08)


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=60))
def test_ranks_are_mean_ranks(values):
    rows = np.array(values, np.float32)[:, None]
    assert_allclose(
        Ranks.fit(rows, 0).transform(rows)[:, 0], (stats.rankdata(values) - 0.5) / len(rows), 1e-6
    )


def forest_on_a_threshold(classes=2):
    ranks = views_of(normal(300, 6)).ranks
    labels = np.where(ranks[:, 4] > 0.83, 0, 1 + (ranks[:, 1] > 0.5) * (classes - 2))
    targets = Targets(labels, classes, np.ones(300))
    return Forest.grow(ranks, targets, np.ones(300), np.ones(6), np.random.default_rng(0)), ranks


def test_trees_and_ramps_find_a_sharp_threshold():
    forest, ranks = forest_on_a_threshold()
    trees = forest.trees
    found = trees.roots[trees.feature[trees.roots] == 4]
    assert len(found) > 5
    assert_allclose(trees.threshold[found], 0.83, atol=0.012)
    ramps = ramp_features(forest, ranks, np.full(6, 300))
    steepest = ramps.scale.argmax()
    assert (ramps.source[steepest], ramps.low[steepest]) == (4, pytest.approx(0.83, abs=0.012))


def test_the_forests_kernel_counts_shared_nodes():
    forest, ranks = forest_on_a_threshold(classes=3)
    trees, visits = forest.trees, np.zeros((len(ranks), len(forest.parent)))
    for (row, values), node in itertools.product(enumerate(ranks), trees.roots):
        while trees.first_child[node] != node:
            node = trees.first_child[node] + (values[trees.feature[node]] > trees.threshold[node])
            visits[row, node] = 1
    kernel = visits * forest.share**-0.6 @ visits.T / len(trees.roots)
    operator, coefficients = ForestOperator(forest, trees.leaves(ranks), -0.6), normal(2, 300)
    assert_allclose(operator.multiply(coefficients), coefficients @ kernel, atol=1e-3)
    term = replace(operator.term(), coefficients=operator.weights(coefficients))
    assert_allclose(term(views_of(normal(300, 6))).T, coefficients @ kernel, atol=1e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_blends_weights_minimise_its_loss(classes):
    rng = np.random.default_rng(0)
    targets = Targets(rng.integers(classes, size=400), classes, rng.uniform(0, 2, 400))
    signal = 2 * targets.indicators() - 1
    departures = np.float32([size * signal + rng.normal(size=signal.shape) for size in (0.7, 0.3, -0.4)])

    def objective(weights):
        outputs = np.tensordot(weights, departures, 1)
        logs = special.log_softmax(np.vstack([0 * outputs, outputs]) if classes == 2 else outputs, axis=0)
        pull = 3 * (3 * weights.var() + (weights.sum() - 1) ** 2)
        return pull - targets.weights @ logs[targets.labels, np.arange(400)]

    expected = optimize.minimize(objective, np.ones(3), bounds=[(0, None)] * 3).x
    assert expected[2] == 0
    assert_allclose(blend_weights(0 * departures[0], departures, targets), expected, atol=2e-3)
