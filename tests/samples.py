"""Small seeded problems."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import torch
from numpy.testing import assert_equal

from gapcast.models.losses import Logistic
from gapcast.models.network import Network, draw_weights
from gapcast.models.runs import Runs


def noisy_rows(rows, features=5, seed=0, noise=0.1):
    """Rows in the unit ball, and ±1 labels from a curved boundary with a share of them flipped."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    signs = np.where(X[:, 0] + X[:, -1] ** 2 > 0.7, 1.0, -1.0)
    signs[rng.random(rows) < noise] *= -1
    signs[:2] = 1, -1
    return X / np.linalg.norm(X, axis=1).max(), signs


def blobs(rows, classes, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(rows) % classes)
    return 2 * np.eye(classes, 6)[labels] + spread * rng.normal(size=(rows, 6)), labels


def network(X, width=8, depth=2, activation="softplus", dtype=torch.float64, seed=0, outputs=1, **options):
    weights = draw_weights(X.shape[1], width, depth, np.random.default_rng(seed), outputs)
    return Network(
        [torch.tensor(w, dtype=dtype) for w in weights], activation, torch.tensor(X, dtype=dtype), **options
    )


def one_run(signs, dtype=torch.float64):
    return Runs(Logistic(torch.tensor(signs, dtype=dtype)), torch.ones(1, len(signs), dtype=dtype))


def weights_of(model, initial, state, run=0):
    return [start + change[run] for start, change in zip(initial, model.changes(state), strict=True)]


def mixed_table(rows=120, seed=0):
    """Every kind of column, with a label that depends on a number and a category."""
    rng = np.random.default_rng(seed)
    size, colour = rng.normal(size=rows).round(2), rng.choice(["red", "green", "sky blue"], rows)
    return pd.DataFrame(
        {
            "id": [f"P{seed}-{row}" for row in range(rows)],
            "size": np.where(rng.random(rows) < 0.1, np.nan, size),
            "price": rng.integers(90, 300, rows) * 10,
            "colour": colour,
            "member": rng.random(rows) < 0.5,
            "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1500, rows), "D"),
            "site": "north",
            "comment": [f"seen by team {row % 9} on visit {row}" for row in range(rows)],
            "kind": np.where(
                size + 1.5 * (colour == "red") + 0.3 * rng.normal(size=rows) > 0.5, "ant", "bee"
            ),
        }
    )


def fit_plain(kind, X, y, **settings):
    """A small exact float64 fit in which nothing is chosen from the data."""
    plain = {
        "width": 6,
        "depth": 2,
        "activation": "softplus",
        "scaling": "none",
        "step_size": 0.5,
        "steps": 20,
    }
    return kind(**plain | {"solver": "exact", "dtype": "float64", "forecast": None} | settings).fit(X, y)


def assert_same_fit(first, second):
    for name in ("weights_", "initial_weights_", "classes_", "oof_proba_", "stability_"):
        assert_equal(getattr(first, name, None), getattr(second, name, None))
    if first.model_name == "kernel":
        assert_equal(asdict(first.result_.model.function), asdict(second.result_.model.function))
    pd.testing.assert_frame_equal(first.history_, second.history_, check_exact=True)
    assert (first.forecast_, first.steps_, first.stop_reason_) == (
        second.forecast_,
        second.steps_,
        second.stop_reason_,
    )


def small(kind, **settings):
    """A classifier with those of the settings that its kind has."""
    return kind(**{name: value for name, value in settings.items() if name in kind().get_params()})
