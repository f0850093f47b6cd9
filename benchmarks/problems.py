"""Problems for the solver's benchmarks."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import torch

from gapcast.data.images import load_images
from gapcast.descent import checkpoint_steps, descend
from gapcast.inference.probabilities import count_outputs
from gapcast.models.base import norm
from gapcast.models.losses import loss_for
from gapcast.models.network import Network, draw_weights
from gapcast.models.runs import Runs


def all_images(name):
    folder = os.environ.get("GAPCAST_DATA_DIR")
    return load_images(name, folder and Path(folder))


@cache
def images(name, classes):
    """Pixels in [0, 1] and ±1 labels: training rows, then test rows."""
    parts = [part.keep_classes(classes) for part in all_images(name)]
    return [(part.features / 255, np.where(part.labels == classes[1], 1.0, -1.0)) for part in parts]


def unit(X):
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def build(X, labels, width=500, depth=2, activation="softplus", seed=0, device="cpu"):
    """A network and its one run. Of two labels, the larger is +1."""
    classes, codes = np.unique(labels, return_inverse=True)
    weights = draw_weights(X.shape[1], width, depth, np.random.default_rng(seed), count_outputs(len(classes)))
    *weights, inputs = (torch.tensor(array, dtype=torch.float32, device=device) for array in (*weights, X))
    loss = loss_for(torch.tensor(codes, device=device), len(classes), torch.float32)
    return Network(weights, activation, inputs), Runs(loss, inputs.new_ones(1, len(X)))


@torch.inference_mode()
def solve(model, runs, step_size, steps, solver):
    return list(descend(model, runs, step_size, checkpoint_steps(steps), solver))


def worst_errors(model, ours, exact):
    """The largest differences over all checkpoints: absolute for the loss, relative for the others."""
    pairs = list(zip(ours, exact, strict=True))[1:]
    return {
        "loss": max(float(abs(a.loss - b.loss)) for a, b in pairs),
        "summed loss": max(float(abs(a.summed_loss / b.summed_loss - 1)) for a, b in pairs),
        "distance": max(float(abs(a.distance / b.distance - 1)) for a, b in pairs),
        "weights": max(float(norm(model, a.state - b.state) / b.distance) for a, b in pairs),
    }


TOLERANCES = {"loss": 0.002, "summed loss": 0.01, "distance": 0.01, "weights": 0.01}
