"""Streams of checkpoints that also carry each row's output from a run that left it out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gapcast.arrays import Indices
from gapcast.descent import Checkpoint
from gapcast.forecast.task import Task
from gapcast.models.base import Model, norm
from gapcast.models.runs import Runs

Descend = Callable[[Model, Runs], Iterator[Checkpoint]]
"""`descend` with its step size, steps and solver bound."""


@dataclass(frozen=True)
class Stage:
    main: Checkpoint
    """The runs on all rows, one per head."""
    left_out: Tensor | None = None
    """(heads, n): each row's output from the runs without its fold."""
    fold_states: Tensor | None = None
    """(folds, heads, size), where those runs were really made."""

    def fold_distances(self, model: Model) -> Tensor | None:
        """‖w − w^{¬fold}‖ for each fold, over all heads."""
        if self.fold_states is None:
            return None
        return norm(model, self.fold_states - self.main.state).square().sum(1).sqrt()


def plain_stages(descend: Descend, model: Model, task: Task, like: Tensor) -> Iterator[Stage]:
    return map(Stage, descend(model, task.runs(like)))


def refit_stages(descend: Descend, model: Model, task: Task, like: Tensor, folds: Indices) -> Iterator[Stage]:
    """Really train without each fold, in one batch with the main run."""
    heads = task.heads
    own_fold = torch.from_numpy(folds).to(like.device).expand(1, heads, -1)
    for point in descend(model, task.runs(like, folds)):
        main = replace(
            point,
            state=point.state[:heads],
            outputs=point.outputs[:heads],
            loss=point.loss[:heads],
            summed_loss=point.summed_loss[:heads],
            distance=point.distance[:heads],
        )
        left_out = point.outputs[heads:].unflatten(0, (-1, heads)).gather(0, own_fold)[0]
        yield Stage(main, left_out, point.state[heads:].unflatten(0, (-1, heads)))
