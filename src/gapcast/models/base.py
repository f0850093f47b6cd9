"""What the descent loop needs from a model."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from gapcast.models.runs import Runs

Pairs = list[tuple[Tensor, Tensor]]


class Model(Protocol):
    """A function Φ(w, x), bound to its training rows and initial weights w_0.

    Φ has one output for two classes, and otherwise one for each class.

    A *state* is a (runs, size) tensor that holds w − w_0 for each run, in linear coordinates of the
    model's choice. Zero is the start. Holding the change keeps steps that float32 would lose if they
    were added to a weight of size 1.
    """

    convex: bool
    """Whether the loss is convex in the weights. If so, stable descent never amplifies an error."""

    @property
    def size(self) -> int:
        """The length of one run's state."""

    @property
    def lipschitz(self) -> float:
        """G0: the largest ‖∇Φ(w_0, x)‖ over the training rows and the outputs."""

    def gradient(self, state: Tensor, runs: Runs, out: Tensor) -> Tensor:
        """Write each run's loss gradient to `out`, as a state. Return the outputs, (runs, outputs, n)."""

    def pair(self, left: Tensor, right: Tensor) -> Pairs:
        """Views whose dot products along the last axis add up to the inner product of the weight changes."""

    def evaluator(self, inputs: Tensor) -> Callable[[Tensor], Tensor]:
        """A function from a state to the outputs on other rows, (runs, outputs, len(inputs))."""

    def changes(self, state: Tensor) -> list[Tensor]:
        """w − w_0 as one tensor per layer, each with a leading axis of runs."""


def norm(model: Model, state: Tensor) -> Tensor:
    """The Euclidean length of the weight change that each run's state stands for, (runs,)."""
    # Unlike a float32 BLAS dot product, `sum` adds pairwise and stays accurate over millions of terms.
    first, *others = (torch.mul(*views).sum(-1) for views in model.pair(state, state))
    return sum(others, first).clamp(min=0).sqrt()
