"""A user's module on its training rows: a `Model` for the descent loop."""

from collections.abc import Callable
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.func import vmap

from gapcast.models.base import Pairs
from gapcast.models.modules.function import ModuleFunction, flatten
from gapcast.models.modules.gradients import RowGradients
from gapcast.models.modules.graph import backpropagate
from gapcast.models.modules.switches import VMAP_FALLBACK, catching_warning
from gapcast.models.runs import Runs

# Bytes of all runs' passes, up to which Python's overhead rules and the runs go faster together.
_TOGETHER_BYTES = 2**25


class ModuleModel:
    """The state is the change of the trainable parameters, flattened.

    The module has one output. For several `outputs`, the state holds that many copies of the parameters.
    """

    convex = False

    def __init__(
        self, function: ModuleFunction, inputs: Tensor, to_rows: Callable[[Tensor], Tensor], outputs: int = 1
    ) -> None:
        self.function, self._to_rows, self._rows = function, to_rows, to_rows(inputs)
        self._gradients = RowGradients(function, self._rows)
        self.probe = self._gradients.probe
        self.probe.require_logits()
        self.probe.require_steady_weights()
        self._initial = flatten(function.weights)
        self._copies = outputs
        self.size = outputs * len(self._initial)

    @cached_property
    def lipschitz(self) -> float:
        return float(
            torch.cat([each.squared_norms() for each in self._gradients.chunks(self._rows)]).max().sqrt()
        )

    def gradient(self, state: Tensor, runs: Runs, out: Tensor) -> Tensor:
        copies = len(state) * self._copies
        small = copies * len(self._rows) * self.probe.row_bytes <= _TOGETHER_BYTES
        together = copies > 1 and small and self._vmap_works
        outputs = state.new_empty(len(state), self._copies, len(self._rows))
        # A row's loss needs all of a run's copies, so their graphs are held at once.
        size = len(self._rows) if together else max(1, self.probe.chunk_rows() // self._copies)
        out.zero_()
        with self.function.differentiating():
            for group in [slice(None)] if together else [slice(run, run + 1) for run in range(len(state))]:
                part = Runs(runs.row_loss, runs.weights[group])
                changes, totals = (self._batches(each[group], together) for each in (state, out))
                weights = [self._leaves(change) for change in changes]
                for start in range(0, len(self._rows), size):
                    rows = slice(start, start + size)
                    values = [self._outputs(each, self._rows[rows], together) for each in weights]
                    chunk = torch.stack([each.detach() for each in values]).view(len(part), self._copies, -1)
                    outputs[group, :, rows] = chunk
                    residuals = part.residuals(chunk, rows).view(len(values), *values[0].shape)
                    for batch, total in enumerate(totals):
                        self._add(total, backpropagate(values[batch], weights[batch], residuals[batch]))
        return outputs

    def pair(self, left: Tensor, right: Tensor) -> Pairs:
        return [(left, right)]

    def evaluator(self, inputs: Tensor) -> Callable[[Tensor], Tensor]:
        chunks = self._to_rows(inputs).split(self.probe.chunk_rows())

        def evaluate(state: Tensor) -> Tensor:
            copies = (self.function.unflatten(self._initial + each) for each in self._batches(state, False))
            outputs = [torch.cat([self.function(weights, rows) for rows in chunks]) for weights in copies]
            return torch.stack(outputs).view(len(state), self._copies, -1)

        return evaluate

    def changes(self, state: Tensor) -> list[Tensor]:
        """With several outputs, each parameter has an axis for them after that of the runs."""
        return self.function.unflatten(state if self._copies == 1 else state.unflatten(1, (self._copies, -1)))

    def _batches(self, state: Tensor, together: bool) -> list[Tensor]:
        """Views of what one call of the module takes: all the copies stacked, or else each one alone."""
        copies = state.view(-1, len(self._initial))
        return [copies] if together else list(copies)

    def _leaves(self, change: Tensor) -> list[Tensor]:
        """Return each parameter as a leaf for autograd."""
        return [each.requires_grad_() for each in self.function.unflatten(self._initial + change)]

    def _add(self, total: Tensor, gradients: list[Tensor]) -> None:
        for part, gradient in zip(self.function.unflatten(total), gradients, strict=True):
            part += gradient

    def _outputs(self, weights: list[Tensor], rows: Tensor, together: bool) -> Tensor:
        """Return (copies, rows) if they go `together`, and else (rows,)."""
        if together:
            return vmap(partial(self.function, inputs=rows))(weights)
        return self.function(weights, self.probe.tracked(rows))

    @cached_property
    def _vmap_works(self) -> bool:
        if self.probe.reentrant:
            return False
        try:
            with self.function.differentiating(), catching_warning(VMAP_FALLBACK) as fallbacks:
                weights = self._leaves(self._initial.new_zeros(2, len(self._initial)))
                backpropagate(self._outputs(weights, self._rows[:2], together=True).sum(), weights)
        except RuntimeError:
            return False
        # Where vmap falls back to a loop, it gains nothing.
        return not fallbacks
