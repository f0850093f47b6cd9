"""The network at one set of weights, with what second derivatives need. No Hessian is ever formed."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from gapcast.models.activations import ACTIVATIONS
from gapcast.models.factors import Factors


class Point:
    """`weights` are [W_1, ..., W_L, v]. Layers count from 0, and every tensor has the rows first."""

    def __init__(self, weights: Sequence[Tensor], activation: str, inputs: Tensor) -> None:
        self.weights = [torch.atleast_2d(layer) for layer in weights]
        self._activation = ACTIVATIONS[activation]
        self._scale = len(weights[0]) ** -0.5
        self.below = [inputs]
        """u_0, ..., u_L: each layer's input."""
        self._preactivations: list[Tensor] = []
        self._slopes: list[Tensor] = []
        for layer in self.weights[:-1]:
            self._preactivations.append(self.below[-1] @ layer.T)
            value = self._preactivations[-1].clone()
            self._slopes.append(torch.empty_like(value))
            self._activation.apply(value, self._slopes[-1], torch.empty_like(value))
            self._slopes[-1].mul_(self._scale)
            self.below.append(value.mul_(self._scale))
        self.outputs = self.below[-1] @ self.weights[-1][0]

    @cached_property
    def factors(self) -> Factors:
        return Factors(slice(0, len(self.outputs)), self.outputs, self._backward[1], self.below)

    @property
    def backpropagated(self) -> list[Tensor]:
        """g_l = ∂Φ/∂σ(z_l) for each hidden layer."""
        return [above * self._scale for above in self._backward[0]]

    def hessian_product(
        self, direction: Sequence[Tensor], firsts: Tensor, seconds: Tensor | None
    ) -> list[Tensor]:
        """Σ_i firsts_i · ∇Φ_i ⟨∇Φ_i, U⟩ + seconds_i · ∇²Φ_i U, for a direction U of one matrix per layer."""
        deltas = self.factors.deltas
        if seconds is None:
            return self.factors.combine(firsts * self.factors.push([each[None] for each in direction])[0])
        moves, output_move, delta_moves = self._tangents(
            lambda layer: self.below[layer] @ direction[layer].T,
            lambda layer: deltas[layer] @ direction[layer],
        )
        along, seconds = firsts[:, None] * output_move, seconds[:, None]
        products = [
            torch.addcmul(along * delta, seconds, delta_move).T @ below
            for delta, delta_move, below in zip(deltas, delta_moves, self.below, strict=True)
        ]
        for product, delta, move in zip(products[1:], deltas[1:], moves, strict=True):
            product.addmm_((delta * seconds).T, move)
        return products

    def row_hessians(self) -> tuple[Callable[[Tensor], Tensor], tuple[int, int]]:
        """Each row's own ∇²Φ as an operator on (2L, rows, width) coordinates; and (2L, width).

        One row feels a layer's change U only through U·u and Uᵀδ. So its Hessian lives on the changes
        a·ûᵀ + δ̂·bᵀ with b ⊥ û, whose norm is that of (a, b). The first layer has no b, and v is its own b.
        """
        depth, deltas = len(self._slopes), self.factors.deltas
        sizes = [below.norm(dim=1, keepdim=True) for below in self.below]
        pulls = [delta.norm(dim=1, keepdim=True) for delta in deltas]
        units = {layer: self.below[layer] / sizes[layer].clamp(min=1e-30) for layer in range(1, depth)}

        def dot(left: Tensor, right: Tensor) -> Tensor:
            return (left * right).sum(1, keepdim=True)

        def apply(coordinates: Tensor) -> Tensor:
            a, b = coordinates[:depth], coordinates[depth - 1 :]

            def pull(layer: int) -> Tensor:
                if layer == depth:
                    return b[layer]
                along = dot(a[layer], deltas[layer]) - pulls[layer] * dot(b[layer], units[layer])
                return torch.mul(b[layer], pulls[layer]).addcmul_(units[layer], along)

            moves, _, delta_moves = self._tangents(
                lambda layer: a[layer] * sizes[layer] if layer < depth else 0 * sizes[layer], pull
            )
            result = torch.empty_like(coordinates)
            result[-1] = moves[-1]
            for layer in range(depth):
                torch.mul(delta_moves[layer], sizes[layer], out=result[layer])
                if layer:
                    along = dot(moves[layer - 1], units[layer])
                    result[layer].addcmul_(deltas[layer], along)
                    across = torch.addcmul(
                        moves[layer - 1], units[layer], -along, out=result[depth - 1 + layer]
                    )
                    across.mul_(pulls[layer])
            return result

        return apply, (2 * depth, len(self.weights[0]))

    def _tangents(
        self, push: Callable[[int], Tensor], pull: Callable[[int], Tensor]
    ) -> tuple[list[Tensor], Tensor, list[Tensor]]:
        """How u_1..u_L, Φ and each layer's δ = ∂Φ/∂z move. `push` gives a layer's U·u, and `pull` its Uᵀδ."""
        changes, moves = [push(0)], []
        for layer, slopes in enumerate(self._slopes, 1):
            moves.append(changes[-1] * slopes)
            changes.append(push(layer).addmm_(moves[-1], self.weights[layer].T))
        depth = len(self._slopes)
        delta_moves = [torch.zeros_like(changes[-1])]
        for layer in reversed(range(depth)):
            above = pull(layer + 1)
            if layer + 1 < depth:
                above.addmm_(delta_moves[0], self.weights[layer + 1])
            delta_moves.insert(
                0, changes[layer].mul_(self._curvatures[layer]).addcmul_(above, self._slopes[layer])
            )
        return moves, changes[-1], delta_moves

    @cached_property
    def _backward(self) -> tuple[list[Tensor], list[Tensor]]:
        """∂Φ/∂u_l for the hidden layers, and δ for all layers."""
        aboves, deltas = [], [torch.ones_like(self.outputs)[:, None]]
        for weights, slopes in zip(self.weights[:0:-1], self._slopes[::-1], strict=True):
            aboves.append(deltas[-1] @ weights)
            deltas.append(aboves[-1] * slopes)
        return aboves[::-1], deltas[::-1]

    @cached_property
    def _curvatures(self) -> list[Tensor]:
        pairs = zip(self._preactivations, self.backpropagated, strict=True)
        return [self._activation.second_derivative(z).mul_(g) for z, g in pairs]
