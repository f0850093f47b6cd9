"""A user's module on its training rows: a `Model` for the descent loop."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import torch
from torch import Tensor, nn
from torch.func import vmap

from gapcast.models.base import Pairs
from gapcast.models.modules.function import ModuleFunction, flatten, looks_up
from gapcast.models.modules.gradients import RowGradients
from gapcast.models.modules.graph import backpropagate
from gapcast.models.modules.switches import VMAP_FALLBACK, catching_warning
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
        self.probe.require_steady_weights()
        self._initial = flatten(function.weights)
        self.size = len(self._initial)

    @cached_property
    def lipschitz(self) -> float:
        return float(
            torch.cat([each.squared_norms() for each in self._gradients.chunks(self._rows)]).max().sqrt()
        )

    def gradient(self, state: Tensor, runs: Runs, out: Tensor) -> Tensor:
        small = len(state) * len(self._rows) * self.probe.row_bytes <= _TOGETHER_BYTES
        together = len(state) > 1 and small and self._vmap_works
        outputs, size = state.new_empty(len(state), len(self._rows)), self.probe.chunk_rows()
        out.zero_()
        with self.function.differentiating():
            for group in [slice(None)] if together else [slice(run, run + 1) for run in range(len(state))]:
                weights, part = self._leaves(state[group]), Runs(runs.labels[group], runs.weights[group])
                totals = self.function.unflatten(out[group])
                for start in range(0, len(self._rows), size):
                    rows = slice(start, start + size)
                    values = self._outputs(weights, self._rows[rows], together)
                    outputs[group, rows] = values.detach()
                    gradients = backpropagate(values, weights, part.residuals(values.detach(), rows))
                    for total, gradient in zip(totals, gradients, strict=True):
                        total += gradient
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

    def _leaves(self, state: Tensor) -> list[Tensor]:
        """Return each parameter as a leaf for autograd. Only with several runs has it an axis for them."""
        return [each.requires_grad_() for each in self.function.unflatten(self._initial + state.squeeze(0))]

    def _outputs(self, weights: list[Tensor], rows: Tensor, together: bool) -> Tensor:
        """Return (runs, rows): of several runs if they go `together`, and else of one."""
        if together:
            return vmap(partial(self.function, inputs=rows))(weights)
        return self.function(weights, self.probe.tracked(rows))[None]

    @cached_property
    def _vmap_works(self) -> bool:
        if self.probe.reentrant:
            return False
        try:
            with self.function.differentiating(), catching_warning(VMAP_FALLBACK) as fallbacks:
                weights = self._leaves(self._initial.new_zeros(2, self.size))
                backpropagate(self._outputs(weights, self._rows[:2], together=True).sum(), weights)
        except RuntimeError:
            return False
        # Where vmap falls back to a loop, it gains nothing.
        return not fallbacks
