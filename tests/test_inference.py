"""Prediction in NumPy, against autograd."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import numpy as np
import oracle
import pytest
import torch
from commands import fit_json
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs
from threadpoolctl import threadpool_info, threadpool_limits

from gapcast import NetworkClassifier, TangentClassifier, settings
from gapcast.inference.activations import ACTIVATIONS
from gapcast.inference.layers import NetworkFunction, TangentFunction
from gapcast.inference.probabilities import log_probabilities
from gapcast.models.network import draw_weights

every_activation = pytest.mark.parametrize("activation", get_args(settings.Activation))


@every_activation
def test_values_and_slopes_hold_far_into_saturation(activation):
    z = np.r_[np.linspace(-50, 50, 1001), -1e300, -700, 700, 1e300]
    exact = torch.tensor(z, requires_grad=True)
    expected = oracle.ACTIVATIONS[activation](exact)
    value, slope = ACTIVATIONS[activation].value_and_slope(z.copy())
    for found in (value, ACTIVATIONS[activation].value(z.copy())):
        assert_allclose(found, expected.detach(), rtol=1e-13, atol=1e-13)
    assert_allclose(slope, torch.autograd.grad(expected.sum(), exact)[0], atol=1e-13)


@every_activation
@pytest.mark.parametrize("depth", [1, 3])
def test_the_network_and_its_tangent_equal_autograd(activation, depth):
    rng = np.random.default_rng(0)
    X, wide = rng.normal(size=(7, 4)), draw_weights(4, 5, depth, rng, outputs=3)
    initial, *moved = (draw_weights(4, 5, depth, rng) for _ in range(4))
    by_class = [np.stack(layers) for layers in zip(*moved, strict=True)]
    assert_allclose(NetworkFunction(activation, wide)(X), oracle.forward(wide, activation, X), atol=1e-12)
    separate = np.stack([oracle.forward(each, activation, X) for each in moved], axis=1)
    assert_allclose(NetworkFunction(activation, by_class)(X), separate, atol=1e-12)
    changes = torch.stack([oracle.flat(each) - oracle.flat(initial) for each in moved], dim=1)
    for offset in (False, True):
        start = offset * oracle.forward(initial, activation, X)[:, None]
        expected = start + oracle.jacobian(initial, activation, X) @ changes
        assert_allclose(TangentFunction(activation, initial, by_class, offset)(X), expected, atol=1e-12)
        assert_allclose(
            TangentFunction(activation, initial, moved[0], offset)(X), expected[:, :1], atol=1e-12
        )


def test_probabilities_of_huge_outputs():
    assert log_probabilities(np.array([[1e4], [-1e4]]), "logistic").tolist() == [[-1e4, 0], [0, -1e4]]
    assert log_probabilities(np.array([[1e4, 0, -1e4]]), "softmax").tolist() == [[0, -1e4, -2e4]]


@pytest.mark.parametrize("kind", [NetworkClassifier, TangentClassifier])
def test_threads_and_chunks_change_no_prediction_and_no_setting(kind):
    X, y = blobs(3000, 3)
    clf = kind(width=8, steps=30).fit(X[:40], y[:40])
    alone = np.concatenate([clf.predict_proba(X[row : row + 1]) for row in range(0, 3000, 100)])
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            first, *others = pool.map(clf.predict_proba, [X] * 12)
        assert threadpool_info() == before
    assert_allclose(first[::100], alone, atol=1e-12)
    for other in others:
        assert_array_equal(other, first)


def test_the_command_loads_no_training_library(table):
    fit_json("train.csv", "--steps", 3, "--out", "run")
    command = [sys.executable, "-X", "importtime", "-m", "gapcast", "predict", "run", "train.csv"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.stdout.count("\n") == 91
    assert not loaded & {"torch", "sklearn", "scipy", "matplotlib", "numba"}
