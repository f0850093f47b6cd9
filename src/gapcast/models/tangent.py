"""The network linearised at its initial weights: Φ(w, x) = Φ(w_0, x) + ⟨∇Φ(w_0, x), w − w_0⟩.

With `offset=False` the first term is left out, so that training starts from an output of zero.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from gapcast.models.base import Pairs
from gapcast.models.factors import Factors, join, kernel
from gapcast.models.network import Network
from gapcast.models.runs import Runs

_MAX_KERNEL_BYTES = 2**30
_COLUMNS = 96


def kernel_fits(inputs: Tensor) -> bool:
    return len(inputs) ** 2 * inputs.element_size() <= _MAX_KERNEL_BYTES


def kernel_is_cheaper(inputs: Tensor, parameters: int) -> bool:
    # Per run and gradient, the kernel costs n² products and the factors 2·n·p.
    return kernel_fits(inputs) and len(inputs) <= 2 * parameters


class FactorTangent:
    """A `Model` whose state is [w − w_0, c], where w − w_0 = Σ_i c_i ∇Φ(w_0, x_i).

    Only the certificates need c. Factors are recomputed, never all held.
    """

    convex = True

    def __init__(self, network: Network, offset: bool) -> None:
        self._network = network.on(network.inputs)
        self._offset = offset
        self._parameters = self._network.size
        self.size = self._parameters + len(network.inputs)

    @property
    def lipschitz(self) -> float:
        return self._network.lipschitz

    def gradient(self, state: Tensor, runs: Runs, out: Tensor) -> Tensor:
        sums, residuals = self._blocks(out.zero_()), self.coefficients(out)
        outputs = []
        for factors in self._network.factors():
            outputs.append(self._outputs(factors, state))
            residuals[:, factors.rows] = runs.residuals(outputs[-1], factors.rows)
            factors.pull(residuals[:, factors.rows], sums)
        return torch.cat(outputs, dim=1)

    def pair(self, left: Tensor, right: Tensor) -> Pairs:
        return [(left[..., : self._parameters], right[..., : self._parameters])]

    def coefficients(self, state: Tensor) -> Tensor:
        return state[:, self._parameters :]

    def evaluator(self, inputs: Tensor) -> Callable[[Tensor], Tensor]:
        network = self._network.on(inputs)
        return lambda state: torch.cat(
            [self._outputs(factors, state) for factors in network.factors()], dim=1
        )

    def changes(self, state: Tensor) -> list[Tensor]:
        return self._network.changes(state[:, : self._parameters])

    def combine(self, coefficients: Tensor) -> Tensor:
        """The change Σ_i coefficients[r, i] · ∇Φ(w_0, x_i)."""
        state = coefficients.new_zeros(len(coefficients), self._parameters)
        for factors in self._network.factors():
            factors.pull(coefficients[:, factors.rows], self._blocks(state))
        return state

    def _outputs(self, factors: Factors, state: Tensor) -> Tensor:
        moved = factors.push(self._blocks(state))
        return moved.add_(factors.outputs) if self._offset else moved

    def _blocks(self, state: Tensor) -> list[Tensor]:
        return self._network.blocks(state[:, : self._parameters])


class KernelTangent:
    """A `Model` that holds w − w_0 as Σ_i c_i ∇Φ(w_0, x_i).

    The state is [c, K·c]. Its second half is the change of the outputs, so a gradient is one product with
    the kernel K, and inner products need none.
    """

    convex = True

    def __init__(self, network: Network, offset: bool) -> None:
        self._in_weights = FactorTangent(network, offset)
        factors = join(network.factors())
        matrix = kernel(factors, factors)
        self._start = factors.outputs * offset
        self._rows = len(matrix)
        # With few runs, a CPU multiplies narrow blocks of columns about twice as fast as the whole.
        count = self._rows // _COLUMNS if self._rows > 4 * _COLUMNS and matrix.is_cpu else 0
        self._blocks = matrix[: count * _COLUMNS].view(count, _COLUMNS, self._rows).mT
        self._rest = matrix[count * _COLUMNS :].T
        self.size = 2 * self._rows
        self.lipschitz = float(matrix.diagonal().max().sqrt())

    def gradient(self, state: Tensor, runs: Runs, out: Tensor) -> Tensor:
        outputs = state[:, self._rows :] + self._start
        residuals = runs.residuals(outputs)
        blocks = torch.bmm(residuals.expand(len(self._blocks), -1, -1), self._blocks)
        torch.cat([residuals, *blocks.unbind(), residuals @ self._rest], dim=1, out=out)
        return outputs

    def pair(self, left: Tensor, right: Tensor) -> Pairs:
        return [(left[..., : self._rows], right[..., self._rows :])]

    def coefficients(self, state: Tensor) -> Tensor:
        return state[:, : self._rows]

    def evaluator(self, inputs: Tensor) -> Callable[[Tensor], Tensor]:
        evaluate = self._in_weights.evaluator(inputs)
        return lambda state: evaluate(self._in_weights.combine(self.coefficients(state)))

    def changes(self, state: Tensor) -> list[Tensor]:
        return self._in_weights.changes(self._in_weights.combine(self.coefficients(state)))


def linearise(network: Network, offset: bool) -> FactorTangent | KernelTangent:
    """In whichever coordinates are cheaper."""
    parameters = sum(layer.numel() for layer in network.initial)
    return (KernelTangent if kernel_is_cheaper(network.inputs, parameters) else FactorTangent)(
        network, offset
    )
