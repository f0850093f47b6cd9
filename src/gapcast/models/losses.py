"""The two losses: the paper's logistic loss of one output, and the softmax loss of one output a class.

Outputs are always (runs, outputs, rows).
"""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

# A probability below e^−45 moves nothing, and would fill the backward pass with slow subnormal numbers.
_LOG_FLOOR = -45.0


class Loss(Protocol):
    """A loss, bound to the training rows' labels."""

    classes: int

    def values(self, outputs: Tensor) -> Tensor:
        """Each row's loss, (runs, n)."""

    def derivatives(self, outputs: Tensor, rows: slice, shares: Tensor) -> Tensor:
        """The derivative of each of these rows' losses in its `outputs`, times its share, (runs, 1, rows)."""


class Logistic:
    """log(1 + exp(−y·Φ)), for `signs` y of −1 and +1."""

    classes = 2

    def __init__(self, signs: Tensor) -> None:
        self.signs, self._negated = signs, -signs

    def values(self, outputs: Tensor) -> Tensor:
        return logsigmoid(self.signs * outputs[:, 0]).neg_()

    def derivatives(self, outputs: Tensor, rows: slice, shares: Tensor) -> Tensor:
        negated = self._negated[rows]
        return (outputs * negated).clamp_(min=_LOG_FLOOR).sigmoid_().mul_(negated).mul_(shares)


class Softmax:
    """log Σ_k exp(Φ_k) − Φ_y, for `labels` y from 0."""

    def __init__(self, labels: Tensor, classes: int) -> None:
        self._labels = labels
        self.classes = classes

    def values(self, outputs: Tensor) -> Tensor:
        labels = self._labels.expand(len(outputs), 1, -1)
        shifted = outputs - outputs.amax(1, keepdim=True)
        own = shifted.gather(1, labels)[:, 0]
        # The sum of the exponentials is taken less 1, so that a tiny loss keeps its digits.
        others = shifted.exp_().scatter_(1, labels, 0.0).sum(1)
        return others.add_(own.expm1()).log1p_().sub_(own)

    def derivatives(self, outputs: Tensor, rows: slice, shares: Tensor) -> Tensor:
        labels = self._labels[rows].expand(len(outputs), 1, -1)
        derivatives = (outputs - outputs.amax(1, keepdim=True)).clamp_(min=_LOG_FLOOR).exp_()
        own = derivatives.gather(1, labels)
        # p_y − 1 is taken as minus the other probabilities, which keeps its digits when p_y is near 1.
        others = derivatives.scatter_(1, labels, 0.0).sum(1, keepdim=True)
        return derivatives.scatter_(1, labels, -others).mul_(others.add_(own).reciprocal_().mul_(shares))


def loss_for(labels: Tensor, classes: int, dtype: torch.dtype) -> Loss:
    """The loss of that many classes, for `labels` from 0. Of two classes, the second is +1."""
    return Logistic(labels.to(dtype) * 2 - 1) if classes == 2 else Softmax(labels, classes)
