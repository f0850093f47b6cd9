"""Each row's gradient as `Factors`: an outer product for plain linear layers, and spelt out for the rest."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.func import grad, vmap
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from gapcast.models.factors import Factors, join
from gapcast.models.modules.function import ModuleFunction, flatten
from gapcast.models.modules.graph import backpropagate
from gapcast.models.modules.probe import probe
from gapcast.models.modules.switches import VMAP_FALLBACK, catching_warning


@dataclass(frozen=True)
class _Linear:
    """A linear layer, as the positions of its weight and bias among the trainable parameters."""

    weight: int
    bias: int | None


class _OnLinear(TorchFunctionMode):
    """Counts every use of the weights, and hands `linear` calls on one vector to `handle`."""

    def __init__(
        self, weights: Sequence[Tensor], handle: Callable[[_Linear, Tensor, Tensor], Tensor]
    ) -> None:
        super().__init__()
        self._positions = {id(each): position for position, each in enumerate(weights)}
        self._handle = handle
        self.uses = Counter[int]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self._count([args, list((kwargs or {}).values())])
        if (
            func is linear
            and not kwargs
            and id(args[1]) in self._positions
            and args[1].shape[1:] == (args[0].numel(),)
        ):
            bias = self._positions.get(id(args[2])) if len(args) > 2 else None
            return self._handle(_Linear(self._positions[id(args[1])], bias), args[0], result)
        return result

    def _count(self, value: Any) -> None:
        if isinstance(value, list | tuple):
            for each in value:
                self._count(each)
        elif id(value) in self._positions:
            self.uses[self._positions[id(value)]] += 1


class RowGradients:
    """The rows go through `vmap` one by one, so no row can reach another's gradient.

    The factors are checked against plain autograd first. A module that fails, or that `vmap` cannot take,
    as with an LSTM, checkpointing or a branch on the data, is differentiated in a loop.
    """

    def __init__(self, function: ModuleFunction, inputs: Tensor, chunk_rows: int | None = None) -> None:
        self._function = function
        self.probe = probe(function, inputs)
        self._vectorised = not self.probe.reentrant
        if self._vectorised:
            with function.differentiating():
                self._plan(self._find_linears(inputs[:1]))
                self._vectorised = self._agrees_with_autograd(inputs[[0, -1]])
        if not self._vectorised:
            self._plan([])
        weights = function.weights
        self.row_numbers = sum(sum(weights[each.weight].shape) + 1 for each in self._linears)
        self.row_numbers += sum(weights[each].numel() for each in self._others)
        self.chunk_rows = chunk_rows or self.probe.chunk_rows(2 * self.row_numbers * function.dtype.itemsize)

    def chunks(self, inputs: Tensor) -> Iterator[Factors]:
        return map(self._compute, inputs.split(self.chunk_rows))

    def whole(self, inputs: Tensor) -> Factors:
        return self._compute(inputs) if len(inputs) <= self.chunk_rows else join(self.chunks(inputs))

    def by_parameter(self, layers: Sequence[Tensor]) -> list[Tensor]:
        """From one matrix for each of the factors' layers to one tensor for each trainable parameter."""
        weights, found = self._function.weights, {}
        for each, layer in zip(self._linears, layers, strict=False):
            found[each.weight] = layer[:, : weights[each.weight].shape[1]]
            if each.bias is not None:
                found[each.bias] = layer[:, -1]
        if self._others:
            pieces = layers[-1].flatten().split([weights[each].numel() for each in self._others])
            found |= dict(zip(self._others, pieces, strict=True))
        return [found[position].reshape(each.shape) for position, each in enumerate(weights)]

    def _compute(self, inputs: Tensor) -> Factors:
        with self._function.differentiating():
            return self._by_vmap(inputs) if self._vectorised else self._by_loop(inputs)

    def _plan(self, linears: list[_Linear]) -> None:
        self._linears = linears
        factored = {position for each in linears for position in (each.weight, each.bias)}
        self._others = [
            position for position in range(len(self._function.weights)) if position not in factored
        ]

    def _find_linears(self, row: Tensor) -> list[_Linear]:
        """Return the linear layers whose parameters are used nowhere else."""
        seen: list[_Linear] = []

        def note(layer: _Linear, _: Tensor, result: Tensor) -> Tensor:
            seen.append(layer)
            return result

        with _OnLinear(self._function.weights, note) as mode:
            self._function(self._function.weights, row)
        once = {position for position, count in mode.uses.items() if count == 1}
        whole = {position for position in once if self._function.weights[position].ndim == 1}
        return [
            _Linear(each.weight, each.bias if each.bias in whole else None)
            for each in seen
            if each.weight in once
        ]

    def _agrees_with_autograd(self, rows: Tensor) -> bool:
        try:
            fast = self._by_vmap(rows)
        except (RuntimeError, KeyError):
            return False
        found = flatten(self.by_parameter(fast.combine(fast.outputs.new_ones(len(rows)))))
        expected = self._autograd(rows)[1]
        return bool((found - expected).norm() <= 1e-3 * expected.norm())

    def _by_vmap(self, inputs: Tensor) -> Factors:
        function, weights = self._function, list(self._function.weights)

        # The gradient in a zero that is added to a linear layer's output is that layer's δ.
        def output(zeros: dict[int, Tensor], others: list[Tensor], row: Tensor) -> tuple[Tensor, Any]:
            below: dict[int, Tensor] = {}
            for position, each in zip(self._others, others, strict=True):
                weights[position] = each

            def tap(layer: _Linear, vector: Tensor, result: Tensor) -> Tensor:
                if layer.weight not in zeros:
                    return result
                below[layer.weight] = vector.flatten()
                return result + zeros[layer.weight]

            with _OnLinear(weights, tap):
                value = function(weights, row[None])[0]
            return value, (value, below)

        zeros = {
            each.weight: weights[each.weight].new_zeros(len(weights[each.weight])) for each in self._linears
        }
        differentiate = vmap(grad(output, argnums=(0, 1), has_aux=True), in_dims=(None, None, 0))
        with catching_warning(VMAP_FALLBACK):
            (deltas, others), (outputs, below) = differentiate(
                zeros, [weights[each] for each in self._others], inputs
            )
        ones = outputs.new_ones(len(inputs), 1)
        layers = [
            (
                deltas[each.weight],
                below[each.weight] if each.bias is None else torch.cat([below[each.weight], ones], 1),
            )
            for each in self._linears
        ]
        if others:
            layers.append((torch.cat([each.reshape(len(inputs), -1) for each in others], 1), ones))
        return Factors(
            slice(0, len(inputs)),
            outputs,
            *([part.contiguous() for part in parts] for parts in zip(*layers, strict=True)),
        )

    def _by_loop(self, inputs: Tensor) -> Factors:
        outputs, gradients = zip(*(self._autograd(row[None]) for row in inputs), strict=True)
        stacked = torch.stack(gradients)
        return Factors(
            slice(0, len(inputs)), torch.cat(outputs), [stacked], [stacked.new_ones(len(inputs), 1)]
        )

    def _autograd(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs, and the gradient of their sum."""
        weights = [each.detach().requires_grad_() for each in self._function.weights]
        outputs = self._function(weights, self.probe.tracked(rows))
        return outputs.detach(), flatten(backpropagate(outputs.sum(), weights))
