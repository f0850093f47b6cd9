"""The paper's trainer: full-batch gradient descent on the main run and its left-out runs, in one batch."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gapcast.arrays import Floats
from gapcast.descent import descend
from gapcast.models.base import Model
from gapcast.models.losses import loss_for
from gapcast.models.runs import Runs
from gapcast.resumable import Resumable
from gapcast.training.folds import Folds
from gapcast.training.stages import Stage
from gapcast.training.targets import Targets


@dataclass(frozen=True)
class DescentTrainer:
    targets: Targets
    like: Tensor
    """A tensor of training's precision, on its device."""
    step_size: float
    solver: str
    steps: Sequence[int]
    """Those at which to yield a stage."""
    max_gradients: float = math.inf
    on_step: Callable[[int], object] | None = None
    track: Callable[[Resumable], object] | None = None
    """Is handed each solver, to restore it now and to snapshot it later."""

    def stages(self, model: Model, folds: Folds | None) -> Iterator[Stage]:
        """The work is lazy: stop reading to stop training."""
        checkpoints = descend(
            model,
            self._runs(folds),
            self.step_size,
            self.steps,
            self.solver,
            self.on_step,
            self.max_gradients,
            self.track,
        )
        own_run = None if folds is None else torch.from_numpy(folds.of_row + 1).to(self.like.device)
        for point in checkpoints:
            left_out = None
            if own_run is not None:
                left_out = as_rows(point.outputs.gather(0, own_run.expand_as(point.outputs[:1]))[0])
            yield Stage(
                point.step,
                as_rows(point.outputs[0]),
                left_out,
                float(point.distance[0]),
                float(point.summed_loss[0]),
                point.gradients,
                point.state,
            )

    def _runs(self, folds: Folds | None) -> Runs:
        weights = self.targets.weights[None] if folds is None else folds.with_main_run(self.targets.weights)
        labels = torch.from_numpy(self.targets.labels).to(self.like.device)
        loss = loss_for(labels, self.targets.classes, self.like.dtype)
        return Runs(loss, torch.from_numpy(weights).to(self.like))


def as_rows(outputs: Tensor) -> Floats:
    """From one run's (outputs, n) tensor to an (n, outputs) array."""
    return outputs.cpu().numpy().astype(np.float64).T
