"""Second derivatives of a run, as measured by Lanczos."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gapcast.arrays import Floats
from gapcast.theory.lanczos import Extremes, extremes
from gapcast.theory.run import Run

_CHUNK_NUMBERS = 2**19
# Each row has an eigenproblem of its own, however small the network.
_THOROUGH_ROWS = 300


@dataclass(frozen=True)
class RowHessians:
    """‖∇²Φ(w, x_i)‖₂ for each row, from below."""

    norms: Floats
    residuals: Floats

    @property
    def largest(self) -> float:
        return float(self.norms.max())

    @property
    def residual(self) -> float:
        return float(self.residuals[self.norms.argmax()])


def row_hessians(run: Run, weights: Sequence[Tensor]) -> RowHessians:
    if run.tangent:
        return RowHessians(np.zeros(run.rows), np.zeros(run.rows))
    thorough = run.small and run.rows <= _THOROUGH_ROWS
    tolerance, most = (1e-6, 128) if thorough else (1e-2, 16)
    size = max(16, _CHUNK_NUMBERS // (2 * run.architecture.depth * run.architecture.width))
    parts = [
        _measure(run, weights, slice(start, start + size), tolerance, most)
        for start in range(0, run.rows, size)
    ]
    norms, residuals = map(np.concatenate, zip(*parts, strict=True))
    if not thorough:
        # The largest is what the theorems use, so the rows that may hold it get more products.
        top = np.argsort(-(norms + residuals))[:64]
        norms[top], residuals[top] = _measure(
            run, weights, torch.from_numpy(top), *((1e-6, 128) if run.small else (1e-4, 64))
        )
    return RowHessians(norms, residuals)


def _measure(
    run: Run, weights: Sequence[Tensor], rows: slice | Tensor, tolerance: float, most: int
) -> tuple[Floats, Floats]:
    point = run.point(weights, rows)
    apply, (parts, width) = point.row_hessians()
    start = random_like(point.outputs, parts, 1, width).expand(-1, len(point.outputs), -1)
    found = extremes(apply, start, tolerance, most, "largest")
    norms, end = found.values.abs().max(1, keepdim=True)
    return norms[:, 0].numpy(), found.residuals.gather(1, end)[:, 0].numpy()


def loss_hessian(run: Run) -> Extremes:
    """Of the training loss at the returned weights."""
    point = run.point(run.initial if run.tangent else run.final)
    wrongness = torch.tensor(-run.margins, device=run.signs.device).clamp(min=-45).sigmoid()
    shares = run.weights / run.rows
    firsts = (shares * wrongness * (1 - wrongness)).to(point.outputs)
    seconds = None if run.tangent else (-shares * wrongness * run.signs).to(point.outputs)
    sizes = [layer.numel() for layer in point.weights]

    def apply(vector: Tensor) -> Tensor:
        direction = [
            part.view_as(layer)
            for part, layer in zip(vector.flatten().split(sizes), point.weights, strict=True)
        ]
        return torch.cat(
            [each.flatten() for each in point.hessian_product(direction, firsts, seconds)]
        ).view_as(vector)

    tolerance, most = (1e-7, 300) if run.small else (1e-4, 28)
    return extremes(apply, random_like(point.outputs, 1, 1, sum(sizes)), tolerance, most)


def random_like(like: Tensor, *shape: int) -> Tensor:
    """The same on every device, and without touching the global random state."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), device="cpu").to(like)
