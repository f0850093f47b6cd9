"""Anderson acceleration for the implicit equation of a stride, with a memory that outlives the stride."""

import torch
from torch import Tensor

from gapcast.models.base import Model
from gapcast.resumable import Resumable, Snapshot

# Pairs held. Each costs time at every iteration, so there are more only once a stride needs many.
_FEWEST, _MOST = 8, 64
_MOST_BYTES = 2**29
_EASY_ITERATIONS = 2
# Pairs from earlier strides describe an older Hessian, so they are damped more and yield to new ones.
_FRESH_DAMPING = 1e-5
_STALE_DAMPING = 1e-2
_AGEING = 1.3


def most_pairs(state_bytes: int) -> int:
    return max(_FEWEST, min(_MOST, _MOST_BYTES // (2 * state_bytes)))


def inner_products(model: Model, left: Tensor, right: Tensor) -> Tensor:
    """Every inner product of two stacks of states, (a, runs, size) and (b, runs, size), as (runs, a, b)."""
    # The shorter stack goes first, which BLAS runs a third faster.
    first, *others = (torch.bmm(b.transpose(0, 1), a.permute(1, 2, 0)) for a, b in model.pair(left, right))
    return sum(others, first).mT.double()


class Secants(Resumable):
    """Recent pairs (s, y): a small move s, and the change y ≈ H·s that it made to the gradient.

    The moves are corrections of a smooth prediction, so they point along the few stiff directions of
    the Hessian H. Knowing H there is enough to solve (I + h·H) z = r in a couple of gradients.
    """

    _progress = ("_damping", "_slots")

    def __init__(self, model: Model, like: Tensor) -> None:
        self._model = model
        most = most_pairs(like.nbytes)
        # Pair j sits in rows 2j and 2j + 1. Only the rows in use are ever touched.
        self._pairs = like.new_empty(2 * most, *like.shape)
        self._gram = like.new_empty(len(like), 2 * most, 2 * most, dtype=torch.float64)
        self._damping = self._gram.new_zeros(most)
        self._slots: list[int] = []
        """Those in use, oldest first."""
        self._fresh = 0

    def snapshot(self) -> Snapshot:
        known, gram = self._known()
        return super().snapshot() | {"pairs": known, "gram": gram}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        for part, saved in zip(self._known(), (snapshot["pairs"], snapshot["gram"]), strict=True):
            part.copy_(saved)

    def forget(self) -> None:
        self._slots, self._fresh = [], 0

    def age(self) -> None:
        """Start a new stride."""
        self._damping.mul_(_AGEING).clamp_(_STALE_DAMPING, 1 / _FRESH_DAMPING)
        self._fresh = 0

    def add(self, correction: Tensor, before: Tensor, after: Tensor) -> None:
        """Learn from the gradients before and after `correction` was subtracted."""
        room = len(self._damping) if self._fresh >= _EASY_ITERATIONS else _FEWEST
        slot = len(self._slots) if len(self._slots) < room else self._slots.pop(0)
        self._slots.append(slot)
        self._fresh += 1
        rows, (known, gram) = slice(2 * slot, 2 * slot + 2), self._known()
        pair = known[rows]
        pair[0] = correction
        torch.sub(before, after, out=pair[1])
        products = inner_products(self._model, known, pair)
        gram[:, :, rows], gram[:, rows] = products, products.mT
        self._damping[slot].fill_(_FRESH_DAMPING)

    def solve_(self, residual: Tensor, h: float, noise: Tensor) -> None:
        """Replace r by z ≈ (I + h·H)⁻¹ r, taking H as zero in directions not yet seen.

        `noise` is the squared length of each run's rounding error in h·y, (runs, 1). A run that has
        converged while others go on makes pairs of nothing else, which must not be believed.
        """
        if not self._slots:
            return
        known, gram = self._known()

        def images(products: Tensor) -> Tensor:
            return torch.add(products[:, ::2], products[:, 1::2], alpha=h)

        # Fit r by the images s + h·y, and swap the fitted part for the same combination of the s.
        normal = images(images(gram).mT)
        diagonal = normal.diagonal(dim1=1, dim2=2)
        diagonal.addcmul_(diagonal.abs(), self._damping[: len(self._slots)]).add_(noise)
        fit, _ = torch.linalg.solve_ex(normal, images(inner_products(self._model, known, residual[None])))
        residual.unsqueeze(1).baddbmm_(fit.mT.to(residual), known[1::2].transpose(0, 1), alpha=-h)

    def stiffest(self) -> tuple[float, Tensor | None]:
        """‖y‖²/|s·y| over the latest stride's pairs, a free guess at H's largest eigenvalue; and that y."""
        if not self._fresh:
            return 0.0, None
        _, gram = self._known()
        hints = gram.diagonal(0, 1, 2)[:, 1::2] / (gram.diagonal(1, 1, 2)[:, ::2].abs() + 1e-300)
        by_slot = hints.amax(0).tolist()
        slot = max(self._slots[-self._fresh :], key=by_slot.__getitem__)
        return by_slot[slot], self._pairs[2 * slot + 1]

    def _known(self) -> tuple[Tensor, Tensor]:
        rows = 2 * len(self._slots)
        return self._pairs[:rows], self._gram[:, :rows, :rows]
