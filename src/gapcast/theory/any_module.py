"""The paper's quantities for any PyTorch module with one output."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gapcast import rules
from gapcast.devices import full_precision, on_host, require_device_memory
from gapcast.errors import InputError
from gapcast.models.factors import kernel
from gapcast.models.modules.float64 import Float64Function
from gapcast.models.modules.function import ModuleFunction
from gapcast.models.modules.gradients import RowGradients
from gapcast.models.modules.hessian import LossHessian
from gapcast.models.modules.probe import probe
from gapcast.theory import margin
from gapcast.theory.lanczos import extremes
from gapcast.theory.spectra import random_like

# For the gradients of the two blocks of rows whose part of the kernel is being computed.
_HELD_BYTES = 2**29
# Lanczos usually needs 5 to 30.
_MAX_PRODUCTS = 300
_RULES = {"chunk_rows": rules.optional(rules.whole(1, 10**12)), "tolerance": rules.POSITIVE}


@dataclass(frozen=True)
class Sharpness:
    """The result of `gapcast.sharpness`.

    Attributes
    ----------
    value : float
        The top eigenvalue of the loss's Hessian.
    residual : float
        An eigenvalue lies within this of `value`, apart from rounding.
    products : int
        The Hessian-vector products that the search took.

    Examples
    --------
    >>> import torch
    >>> from gapcast import sharpness
    >>> found = sharpness(torch.nn.Linear(2, 1), [[4.0, 0.0], [0.0, 1.0]], [0, 1])
    >>> found.residual <= 1e-4 * found.value
    True
    """

    value: float
    residual: float
    products: int


@torch.inference_mode(False)
@full_precision()
def ntk(module: nn.Module, X: Any, X2: Any = None, *, chunk_rows: int | None = None) -> Tensor:
    """Compute the empirical neural tangent kernel, K[i, j] = ⟨∇Φ(X[i]), ∇Φ(X2[j])⟩.

    Φ is the module's output, and the gradient is in its trainable parameters.

    Parameters
    ----------
    module : torch.nn.Module
        Maps a batch of rows to one logit each. It is not changed.
    X : array-like or Tensor of shape (n, ...)
        The rows.
    X2 : array-like or Tensor of shape (n2, ...), optional
        The rows of the kernel's columns. By default, `X`.
    chunk_rows : int, optional
        Rows in one pass. It changes only time and memory.

    Returns
    -------
    Tensor of shape (n, n2)
        On the module's device, in its precision or float32 if that is higher.

    Examples
    --------
    A linear model's kernel is ⟨x, x′⟩ + 1.

    >>> import torch
    >>> from gapcast import ntk
    >>> ntk(torch.nn.Linear(2, 1), [[1.0, 0.0], [1.0, 2.0]]).tolist()
    [[2.0, 2.0], [2.0, 6.0]]
    """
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


@torch.inference_mode(False)
@full_precision()
def gradient_norms(module: nn.Module, X: Any, *, chunk_rows: int | None = None) -> Tensor:
    """Compute ‖∇Φ(x)‖, the norm of the output's gradient in the trainable parameters, for each row.

    The largest, at the initial weights, is the paper's Lipschitz constant G0.

    Parameters
    ----------
    module : torch.nn.Module
        Maps a batch of rows to one logit each. It is not changed.
    X : array-like or Tensor of shape (n, ...)
        The rows.
    chunk_rows : int, optional
        Rows in one pass. It changes only time and memory.

    Returns
    -------
    Tensor of shape (n,)
        On the module's device, in its precision or float32 if that is higher.

    Examples
    --------
    >>> import torch
    >>> from gapcast import gradient_norms
    >>> gradient_norms(torch.nn.Linear(2, 1, bias=False), [[3.0, 4.0], [0.0, 2.0]]).tolist()
    [5.0, 2.0]
    """
    rules.enforce(_RULES, {"chunk_rows": chunk_rows})
    function = ModuleFunction(module)
    rows = function.read(X)
    chunks = RowGradients(function, rows, chunk_rows).chunks(rows)
    return _finite(torch.cat([each.squared_norms() for each in chunks]).sqrt())


@torch.inference_mode(False)
@full_precision()
def ntk_margin(module: nn.Module, X: Any, y: Any) -> margin.Margin:
    """Bracket the margin by which the rows' gradients separate the labels, in float64.

    The margin is the γ of the paper's Assumption 1: the largest, over directions u of norm 1 in the
    trainable parameters, of the least y·⟨∇Φ(x), u⟩ over the rows.

    Parameters
    ----------
    module : torch.nn.Module
        Maps a batch of rows to one logit each. It is not changed.
    X : array-like or Tensor of shape (n, ...)
        The rows.
    y : array-like or Tensor of shape (n,)
        Labels of −1 and +1, or of 0 and 1.

    Returns
    -------
    Margin
        γ lies between its `lower` and `upper`. Its `witness` is the direction that reaches `lower`, as one
        tensor for each trainable parameter, or None if none was found. `conflicts` counts the rows that
        occur with both labels, which make γ zero.

    Examples
    --------
    >>> import torch
    >>> from gapcast import ntk_margin
    >>> found = ntk_margin(torch.nn.Linear(2, 1, bias=False), [[2.0, 0.0], [-2.0, 0.0]], [1, 0])
    >>> round(found.lower, 3), round(found.upper, 3)
    (2.0, 2.0)
    """
    function = Float64Function(module)
    rows = function.read(X)
    signs, gradients = read_signs(y, rows, function), RowGradients(function, rows)
    advice = "Use fewer rows, or freeze the layers that are not plain linear ones."
    require_device_memory(24 * len(rows) * gradients.row_numbers, advice, function.device)
    found = margin.ntk_margin(gradients.whole(rows), rows, signs)
    return replace(found, witness=found.witness and gradients.by_parameter(found.witness))


@torch.inference_mode(False)
@full_precision()
def sharpness(
    module: nn.Module, X: Any, y: Any, *, tolerance: float = 1e-4, chunk_rows: int | None = None
) -> Sharpness:
    """Find the top eigenvalue of the Hessian of the mean logistic loss, by the Lanczos method.

    The loss is the mean of log(1 + exp(−y·Φ(x))) over the rows, and the Hessian is in the trainable
    parameters. PyTorch's second derivatives are checked against a difference of gradients. Where they are
    wrong or missing, such differences are used instead, in float64.

    Parameters
    ----------
    module : torch.nn.Module
        Maps a batch of rows to one logit each. It is not changed.
    X : array-like or Tensor of shape (n, ...)
        The rows.
    y : array-like or Tensor of shape (n,)
        Labels of −1 and +1, or of 0 and 1.
    tolerance : float, default=1e-4
        The search ends once its residual is within this share of the Hessian's norm.
    chunk_rows : int, optional
        Rows in one pass. It changes only time and memory.

    Returns
    -------
    Sharpness
        The eigenvalue and its residual.

    Raises
    ------
    InputError
        If the loss has no Hessian at these weights, or the search does not converge.

    Examples
    --------
    At zero weights, a linear model's Hessian is XᵀX / 4n.

    >>> import torch
    >>> from gapcast import sharpness
    >>> model = torch.nn.Linear(2, 1, bias=False)
    >>> _ = torch.nn.init.zeros_(model.weight)
    >>> round(sharpness(model, [[4.0, 0.0], [0.0, 1.0]], [0, 1]).value, 3)
    2.0
    """
    rules.enforce(_RULES, {"chunk_rows": chunk_rows, "tolerance": tolerance})
    function = ModuleFunction(module)
    rows = function.read(X)
    signs, found = read_signs(y, rows, function), probe(function, rows)
    found.require_logits()
    found.require_steady_weights()
    size, precise = chunk_rows or found.chunk_rows(), Float64Function(module)
    hessian = LossHessian(
        function, precise, found, list(zip(rows.split(size), signs.split(size), strict=True))
    )
    with function.differentiating():
        if hessian.double_backward_is_right():
            product, like = hessian.by_double_backward(), function.weights[0]
        else:
            product, like = hessian.by_differences(), precise.weights[0]
        start = random_like(like, 1, 1, sum(each.numel() for each in function.weights))
        top = extremes(lambda vector: _finite(product(vector)), start, tolerance, _MAX_PRODUCTS, "highest")
    value, residual = float(top.values[0, 1]), float(top.residuals[0, 1])
    if not top.converged:
        raise InputError(
            f"The sharpness did not converge: after {top.products} Hessian products its residual is still "
            f"{residual:.2g}. Raise tolerance, which is {tolerance:g}, or use module.double()."
        )
    return Sharpness(value, residual, top.products)


def read_signs(y: Any, rows: Tensor, function: ModuleFunction) -> Tensor:
    """Return labels of −1 and +1, or of 0 and 1, as ±1 beside the function's weights."""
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
