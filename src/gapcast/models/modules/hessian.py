"""Products with the Hessian of a module's mean logistic loss.

Differentiating the gradient again (double backward) is the quick way. But many operations have no second
derivative in PyTorch, and some have a wrong one and raise no error. So it is used only after it has matched a
difference of gradients in float64. Otherwise those differences are the products.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from gapcast.devices import copy_to
from gapcast.errors import InputError
from gapcast.models.modules.function import ModuleFunction, flatten
from gapcast.models.modules.graph import backpropagate, operation_name, walk
from gapcast.models.modules.probe import Probe, spread

Product = Callable[[Tensor], Tensor]
"""From a flat direction in the weights to the Hessian times it."""
Chunk = tuple[Tensor, Tensor]
"""Some rows, and their labels of ±1."""

# For the graphs that double backward reuses from one product to the next.
_HELD_BYTES = 2**30
# The check is of the module's code, so it needs each operation and not each row.
_CHECKED_ROWS = 64
# The check moves the weights by this share of their norm, off any kink that zero biases put them on.
_JITTER = 1e-4
# Double backward must match to this: well above the error of a difference, and below the default tolerance.
_MATCH = 1e-5
# Steps of a difference, as shares of the weights' norm. A smaller one is tried if a step crosses a kink.
_STEPS = (1e-7, 1e-9, 1e-11)
# The changes on the two sides of the weights must agree to this, or the step has crossed one.
_AGREEMENT = 1e-4
# The rounding error of a float64 loss or gradient, as a share of it, with room for deep modules.
_ROUNDING = 1e-14


class LossHessian:
    """The two ways to multiply by the Hessian. Use it inside `function.differentiating()`.

    `function` is the module in its own precision, `precise` the same in float64, and `probe` what a trial of
    it found.
    """

    def __init__(
        self, function: ModuleFunction, precise: ModuleFunction, probe: Probe, chunks: Sequence[Chunk]
    ) -> None:
        self._function, self._precise, self._probe, self._chunks = function, precise, probe, chunks
        self._rows = sum(len(signs) for _, signs in chunks)

    def double_backward_is_right(self) -> bool:
        """Check one product against a difference of gradients, on rows that use every operation."""
        if self._probe.reentrant:
            return False
        generator, weights = torch.Generator().manual_seed(0), flatten(self._precise.weights)
        jitter, direction = torch.randn(2, len(weights), generator=generator).to(weights)
        weights += _JITTER * _scale(weights) / float(jitter.norm()) * jitter
        for chunk in map(self._in_float64, self._chunks_to_check()):
            expected = _Differences(self._precise, self._probe, weights, chunk)(direction)
            try:
                found = _double_backward(self._precise, self._precise.unflatten(weights), chunk)(direction)
            except RuntimeError:  # An operation has no second derivative.
                return False
            if not (found - expected).norm() <= _MATCH * expected.norm():
                return False
        return True

    def by_double_backward(self) -> Product:
        """Return the product in the module's own precision."""
        function, chunks = self._function, self._chunks
        build = partial(_double_backward, function, function.weights)
        # Second derivatives hold about three times what a backward pass does, and a gradient for each chunk.
        each = 3 * len(chunks[0][0]) * self._probe.row_bytes + sum(each.nbytes for each in function.weights)
        kept = list(map(build, chunks[: _HELD_BYTES // each]))
        return lambda direction: self._mean(itertools.chain(kept, map(build, chunks[len(kept) :])), direction)

    def by_differences(self) -> Product:
        """Return the product in float64."""
        build = partial(_Differences, self._precise, self._probe, flatten(self._precise.weights))
        return lambda direction: self._mean(map(build, map(self._in_float64, self._chunks)), direction)

    def _mean(self, products: Iterator[Product], direction: Tensor) -> Tensor:
        total = torch.zeros_like(direction)
        for product in products:
            total += product(direction.flatten())
        return total / self._rows

    def _chunks_to_check(self) -> Iterator[Chunk]:
        """Yield a few rows of the first chunk, and each chunk in which the module does something new."""
        rows, signs = self._chunks[0]
        sample = spread(rows, _CHECKED_ROWS), spread(signs, _CHECKED_ROWS)
        weights, checked = _leaves(self._function.weights), set[str]()
        for chunk in (sample, *self._chunks):
            operations = set(map(operation_name, walk(self._function(weights, chunk[0]))))
            if not operations <= checked:
                checked |= operations
                yield chunk

    def _in_float64(self, chunk: Chunk) -> Chunk:
        device = self._precise.device
        rows, signs = (
            copy_to(each, device, torch.float64 if each.is_floating_point() else each.dtype) for each in chunk
        )
        return rows, signs


def _double_backward(function: ModuleFunction, at: Sequence[Tensor], chunk: Chunk) -> Product:
    """Return the product with the Hessian of a chunk's summed loss."""
    weights = _leaves(at)
    loss = _summed_loss(function, weights, *chunk)
    if not loss.requires_grad:
        return torch.zeros_like
    slopes = torch.autograd.grad(loss, weights, create_graph=True, allow_unused=True)
    live = [index for index, slope in enumerate(slopes) if slope is not None and slope.requires_grad]

    def product(direction: Tensor) -> Tensor:
        outputs, along = ([each[index] for index in live] for each in (slopes, function.unflatten(direction)))
        parts = torch.autograd.grad(outputs, weights, along, retain_graph=True, materialize_grads=True)
        return flatten([each.to_dense() for each in parts])

    return product


class _Differences:
    """The product with the Hessian of a chunk's summed loss, as a central difference of gradients."""

    def __init__(self, function: ModuleFunction, probe: Probe, weights: Tensor, chunk: Chunk) -> None:
        self._function, self._probe, self._weights, self._chunk = function, probe, weights, chunk
        leaves = _leaves(function.unflatten(weights))
        self._loss, self._gradient = self._evaluate(leaves)
        # Weights that get no gradient, as under `torch.no_grad`, are frozen in effect, and stay put.
        self._moving = flatten([torch.full_like(each, each.grad is not None) for each in leaves])

    def __call__(self, direction: Tensor) -> Tensor:
        direction = direction * self._moving
        if not (length := float(direction.norm())):
            return direction
        for share in _STEPS:
            step = share * _scale(self._weights) / length
            (loss_ahead, ahead), (loss_behind, behind) = (
                self._evaluate(_leaves(self._function.unflatten(self._weights.add(direction, alpha=each))))
                for each in (step, -step)
            )
            change, asymmetry = ahead - behind, (ahead + behind).sub_(self._gradient, alpha=2)
            if asymmetry.norm() <= _AGREEMENT * change.norm() + _ROUNDING * self._gradient.norm():
                self._require_true_gradient(loss_ahead - loss_behind, 2 * step * direction)
                return change / (2 * step)
        raise InputError(
            "The loss has no Hessian at these weights, since its gradient jumps there or is not finite."
            f"{self._suspects()} Move the weights off that point, as a training step does."
        )

    def _require_true_gradient(self, loss_change: float, move: Tensor) -> None:
        terms = self._gradient * move
        # The terms' norm is what their sum typically comes to, however much they cancel this time.
        typical = abs(float(terms.sum())) + float(terms.norm())
        if abs(loss_change - float(terms.sum())) > _AGREEMENT * typical + _ROUNDING * self._loss:
            raise InputError(
                "The module's gradient is not the derivative of its output, so it gives no Hessian. That "
                f"comes of detach(), a straight-through estimator or a wrong backward().{self._suspects()}"
            )

    def _evaluate(self, leaves: list[Tensor]) -> tuple[float, Tensor]:
        rows, signs = self._chunk
        try:
            loss = _summed_loss(self._function, leaves, self._probe.tracked(rows), signs)
            return float(loss.detach()), flatten(backpropagate(loss, leaves))
        except RuntimeError as error:
            raise InputError(f"The Hessian is checked in float64, where the module fails: {error}") from error

    def _suspects(self) -> str:
        names = ", ".join(self._probe.nonsmooth_ops)
        return f" Look at these operations: {names}." if names else ""


def _summed_loss(function: ModuleFunction, weights: Sequence[Tensor], rows: Tensor, signs: Tensor) -> Tensor:
    return -logsigmoid(signs * function(weights, rows)).sum()


def _leaves(weights: Sequence[Tensor]) -> list[Tensor]:
    return [each.detach().requires_grad_() for each in weights]


def _scale(weights: Tensor) -> float:
    """Return the weights' norm, or 1 if they are all zero."""
    return float(weights.norm()) or 1.0
