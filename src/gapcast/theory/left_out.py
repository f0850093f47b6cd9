"""Lemma 5's stability, measured on runs that really leave one row out."""

from collections.abc import Callable

import numpy as np
import torch

from gapcast.arrays import Floats, Indices
from gapcast.descent import checkpoint_steps, descend
from gapcast.models.base import Model, norm
from gapcast.models.losses import Logistic
from gapcast.models.network import Network
from gapcast.models.runs import Runs
from gapcast.models.tangent import linearise
from gapcast.theory.run import Run

# Numbers in the states of one batch. The fast solver holds about forty of them.
_BATCH_NUMBERS = 2**23


@torch.inference_mode()
def leave_out(
    run: Run, rows: Indices, on_progress: Callable[[int], object] | None = None
) -> tuple[Floats, Floats]:
    """For each of `rows`, ‖w − w^{¬i}‖ and the row's margin in that run."""
    *initial, inputs, signs, weights = (
        each.to(run.precision) for each in (*run.initial, run.inputs, run.signs, run.weights)
    )
    network = Network(initial, run.architecture.activation, inputs)
    model: Model = linearise(network, run.formulas.random_start) if run.tangent else network
    distances, margins = [], []
    for batch in torch.tensor(rows).split(max(1, _BATCH_NUMBERS // (model.size + run.rows))):
        # The whole run goes with each batch, so that the solver's small errors cancel in the distances.
        runs = Runs(Logistic(signs), weights.repeat(len(batch) + 1, 1))
        own = torch.arange(1, len(batch) + 1), batch
        runs.weights[own] = 0
        for end in descend(model, runs, run.step_size, checkpoint_steps(run.steps), run.solver):
            moved = end.state[1:] - end.state[:1]
        distances += norm(model, moved).tolist()
        margins += (end.outputs[:, 0] * signs)[own].tolist()
        if on_progress:
            on_progress(len(distances))
    return np.array(distances), np.array(margins)
