"""A user's module on its training rows: a `Model` for the descent loop."""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import torch
from torch import Tensor, nn
from torch.func import vmap

from gapcast.models.base import Pairs
from gapcast.models.modules.function import ModuleFunction, differentiating, flatten, looks_up
from gapcast.models.modules.gradients import RowGradients
from gapcast.models.runs import Runs

# Bytes of all runs' passes, up to which Python's overhead rules and the runs go faster together.
_TOGETHER_BYTES = 2**25


def shaped(module: nn.Module, rows: Tensor, shape: Sequence[int], whole: bool) -> Tensor:
    """From the flat floating-point rows that the estimators hold to what the module takes."""
    rows = rows.reshape(len(rows), *shape)
    return rows.long() if whole and looks_up(module) else rows


class ModuleModel:
    """The state is the change of the trainable parameters, flattened."""

    convex = False

    def __init__(self, function: ModuleFunction, inputs: Tensor, to_rows: Callable[[Tensor], Tensor]) -> None:
        self.function, self._to_rows, self._rows = function, to_rows, to_rows(inputs)
        self._gradients = RowGradients(function, self._rows)
        self.probe = self._gradients.probe
        self.probe.require_logits()
        self._initial = flatten(function.weights)
        self.size = len(self._initial)

    @cached_property
    def lipschitz(self) -> float:
        return float(
            torch.cat([each.squared_norms() for each in self._gradients.chunks(self._rows)]).max().sqrt()
        )

    @differentiating()
    def gradient(self, state: Tensor, runs: Runs, out: Tensor) -> Tensor:
        small = len(state) * len(self._rows) * self.probe.row_bytes <= _TOGETHER_BYTES
        together = len(state) > 1 and small and self._vmap_works
        outputs, size = state.new_empty(len(state), len(self._rows)), self.probe.chunk_rows()
        out.zero_()
        for group in [slice(None)] if together else [slice(run, run + 1) for run in range(len(state))]:
            weights, part = (
                (self._initial + state[group]).requires_grad_(),
                Runs(runs.labels[group], runs.weights[group]),
            )
            for start in range(0, len(self._rows), size):
                rows = slice(start, start + size)
                values = self._outputs(weights, self._rows[rows])
                outputs[group, rows] = values.detach()
                out[group] += torch.autograd.grad(values, weights, part.residuals(values.detach(), rows))[0]
        return outputs

    def pair(self, left: Tensor, right: Tensor) -> Pairs:
        return [(left, right)]

    def evaluator(self, inputs: Tensor) -> Callable[[Tensor], Tensor]:
        chunks = self._to_rows(inputs).split(self.probe.chunk_rows())

        def evaluate(state: Tensor) -> Tensor:
            each_run = (self.function.unflatten(self._initial + change) for change in state)
            return torch.stack(
                [torch.cat([self.function(weights, rows) for rows in chunks]) for weights in each_run]
            )

        return evaluate

    def changes(self, state: Tensor) -> list[Tensor]:
        return self.function.unflatten(state)

    def _outputs(self, weights: Tensor, rows: Tensor) -> Tensor:
        if len(weights) == 1:
            return self.function(self.function.unflatten(weights[0]), rows)[None]
        return vmap(partial(self.function, inputs=rows))(self.function.unflatten(weights))

    @cached_property
    def _vmap_works(self) -> bool:
        weights = self._initial.repeat(2, 1).requires_grad_()
        try:
            # PyTorch warns where it would fall back to a loop, which gains nothing.
            with warnings.catch_warnings(action="error"):
                torch.autograd.grad(self._outputs(weights, self._rows[:2]).sum(), weights)
        except (RuntimeError, UserWarning):
            return False
        return True
