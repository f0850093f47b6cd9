"""The paper's quantities for any PyTorch module with one output. See docs/modules.md."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from gapcast import rules
from gapcast.devices import full_precision, on_host, require_device_memory
from gapcast.errors import InputError
from gapcast.models.factors import kernel
from gapcast.models.modules.function import ModuleFunction, differentiating, flatten
from gapcast.models.modules.gradients import RowGradients
from gapcast.models.modules.probe import probe
from gapcast.theory import margin
from gapcast.theory.lanczos import extremes
from gapcast.theory.spectra import random_like

# For the gradients of one block of rows, and for the graphs that Hessian products reuse.
_HELD_BYTES = 2**29
_MAX_PRODUCTS = 300
_RULES = {"chunk_rows": rules.optional(rules.whole(1, 10**12)), "tolerance": rules.POSITIVE}


@dataclass(frozen=True)
class Sharpness:
    value: float
    residual: float
    """An eigenvalue lies within this of the value."""
    products: int
    """Hessian-vector products spent."""


@differentiating()
@full_precision()
def ntk(module: nn.Module, X: Any, X2: Any = None, *, chunk_rows: int | None = None) -> Tensor:
    """K[i, j] = ⟨∇Φ(X[i]), ∇Φ(X2[j])⟩ over the trainable parameters, as an (n, n2) tensor."""
    rules.enforce(_RULES, {"chunk_rows": chunk_rows})
    function = ModuleFunction(module)
    left = function.read(X)
    right = left if X2 is None else function.read(X2)
    if left.shape[1:] != right.shape[1:]:
        raise InputError(f"X has rows of shape {tuple(left.shape[1:])}, and X2 of {tuple(right.shape[1:])}.")
    size = function.dtype.itemsize
    require_device_memory(
        len(left) * len(right) * size, "Take the kernel in parts, with X2.", function.device
    )
    gradients = RowGradients(function, left, chunk_rows)
    block = max(1, _HELD_BYTES // 2 // (gradients.row_numbers * size))
    matrix = function.weights[0].new_empty(len(left), len(right))
    for start in range(0, len(left), block):
        rows = slice(start, start + block)
        held = gradients.whole(left[rows])
        for first in range(start if X2 is None else 0, len(right), block):
            columns = slice(first, first + block)
            diagonal = X2 is None and first == start
            kernel(held, held if diagonal else gradients.whole(right[columns]), out=matrix[rows, columns])
            if X2 is None and not diagonal:
                matrix[columns, rows] = matrix[rows, columns].T
    return _finite(matrix)


@differentiating()
@full_precision()
def gradient_norms(module: nn.Module, X: Any, *, chunk_rows: int | None = None) -> Tensor:
    """‖∇Φ(x)‖ for each row. The largest, at the initial weights, is the paper's G0."""
    rules.enforce(_RULES, {"chunk_rows": chunk_rows})
    function = ModuleFunction(module)
    rows = function.read(X)
    chunks = RowGradients(function, rows, chunk_rows).chunks(rows)
    return _finite(torch.cat([each.squared_norms() for each in chunks]).sqrt())


@differentiating()
def ntk_margin(module: nn.Module, X: Any, y: Any) -> margin.Margin:
    """Assumption 1's γ, in float64. The witness has one tensor for each trainable parameter."""
    function = ModuleFunction(module, torch.float64)
    rows = function.read(X)
    signs, gradients = read_signs(y, rows, function), RowGradients(function, rows)
    advice = "Use fewer rows, or freeze the layers that are not plain linear ones."
    require_device_memory(24 * len(rows) * gradients.row_numbers, advice, function.device)
    found = margin.ntk_margin(gradients.whole(rows), rows, signs)
    return replace(found, witness=found.witness and gradients.by_parameter(found.witness))


@differentiating()
@full_precision()
def sharpness(
    module: nn.Module, X: Any, y: Any, *, tolerance: float = 1e-4, chunk_rows: int | None = None
) -> Sharpness:
    """The top eigenvalue of the Hessian of the mean logistic loss over all rows, for y in {−1, +1}.

    Lanczos ends once its residual is within `tolerance` of the Hessian's norm.
    """
    rules.enforce(_RULES, {"chunk_rows": chunk_rows, "tolerance": tolerance})
    function = ModuleFunction(module)
    rows = function.read(X)
    signs, found = read_signs(y, rows, function), probe(function, rows)
    found.require_logits()
    size = chunk_rows or found.chunk_rows()
    chunks = list(zip(rows.split(size), signs.split(size), strict=True))
    # Second derivatives hold about three times what a backward pass does, and a gradient for each chunk.
    each = 3 * min(size, len(rows)) * found.row_bytes + sum(weights.nbytes for weights in function.weights)
    kept = [_hessian(function, *chunk) for chunk in chunks[: 2 * _HELD_BYTES // each]]

    def apply(vector: Tensor) -> Tensor:
        direction = function.unflatten(vector.flatten())
        products = itertools.chain(kept, (_hessian(function, *chunk) for chunk in chunks[len(kept) :]))
        return _finite(sum((product(direction) for product in products), torch.zeros_like(vector))) / len(
            rows
        )

    start = random_like(signs, 1, 1, sum(weights.numel() for weights in function.weights))
    top = extremes(apply, start, tolerance, _MAX_PRODUCTS, "highest")
    return Sharpness(float(top.values[0, 1]), float(top.residuals[0, 1]), top.products)


def _hessian(function: ModuleFunction, rows: Tensor, signs: Tensor) -> Callable[[list[Tensor]], Tensor]:
    """Products with the Hessian of these rows' summed loss."""
    weights = [each.detach().requires_grad_() for each in function.weights]
    loss = -logsigmoid(signs * function(weights, rows)).sum()
    slopes = torch.autograd.grad(loss, weights, create_graph=True, allow_unused=True)
    live = [index for index, slope in enumerate(slopes) if slope is not None and slope.requires_grad]

    def product(direction: list[Tensor]) -> Tensor:
        outputs, along = ([each[index] for index in live] for each in (slopes, direction))
        return flatten(
            torch.autograd.grad(outputs, weights, along, retain_graph=True, materialize_grads=True)
        )

    return product


def read_signs(y: Any, rows: Tensor, function: ModuleFunction) -> Tensor:
    """Labels of −1 and +1, or of 0 and 1."""
    labels = np.ravel(on_host(y))
    if len(labels) != len(rows):
        raise InputError(f"X has {len(rows):,} rows and y has {len(labels):,} labels.")
    if not any(np.isin(labels, pair).all() for pair in ([-1, 1], [0, 1])):
        raise InputError("y must hold only −1 and +1, or only 0 and 1.")
    return torch.tensor(np.where(labels == 1, 1, -1), dtype=function.dtype, device=function.device)


def _finite(values: Tensor) -> Tensor:
    if not values.sum().isfinite():
        raise InputError(
            "The module's derivatives are not finite on some rows. Rescale them, or use float64."
        )
    return values
