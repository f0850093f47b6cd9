"""The network's folds without refits, for as long as they can be trusted.

Leaving a fold out shifts the outputs. While the network's kernel stays near its initial one, the tangent
model has the same shift and computes it far more cheaply. Once the kernel moves, it has learnt the left-out
labels, and the shift makes the forecast much too hopeful.
"""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from gapcast.models.factors import join, kernel
from gapcast.models.network import Network
from gapcast.models.tangent import KernelTangent, kernel_fits
from gapcast.training.folds import Folds
from gapcast.training.stages import Stage
from gapcast.training.trainer import DescentTrainer

_PROBE_ROWS = 128
# The doubt in the forecast may be this share of it, or this much loss.
_RELATIVE_DOUBT = 0.02
_ABSOLUTE_DOUBT = 0.002
# Past this the kernel is another one, and the tangent model's gap says nothing even where it is tiny.
_MAX_DRIFT = 8.0
# A run's horizon, ηT·G0²/n, is how far one row can move its own output. The wider the network, the longer
# the horizon over which its kernel stays. benchmarks/function_space.py measures both.
_HORIZON_PER_UNIT = 1 / 64
_SEARCH_HORIZON = 16


class FeaturesMovedError(Exception):
    """The shortcut is no longer trustworthy. Start again with refits."""


def shortcut_pays(network: Network, folds: Folds, duration: float | None) -> bool:
    """Whether it may well last, and costs so much less than refits that a failed try is cheap too.

    `duration` is ηT, or None if a search decides it.
    """
    rows, runs = len(network.inputs), len(folds)
    horizon = _SEARCH_HORIZON if duration is None else duration * network.lipschitz**2 / rows
    if horizon > _HORIZON_PER_UNIT * len(network.initial[0]):
        return False
    # In multiply-adds per gradient. Reading the kernel costs as much as 20 runs, and a second solver 1e8.
    shortcut = rows**2 * (runs + 20) + 1e8
    return kernel_fits(network.inputs) and 5 * shortcut < 3 * runs * rows * network.size


def function_space_stages(trainer: DescentTrainer, network: Network, folds: Folds) -> Iterator[Stage]:
    """For a network of one output. Raises `FeaturesMovedError` in place of the first stage that fails."""
    tangent_stages = trainer.stages(KernelTangent(network, offset=True), folds)
    initial = _probe_kernel(network, None)
    for main in trainer.stages(network, None):
        tangent = next(tangent_stages, None)
        if tangent is None or tangent.left_out is None:
            return
        left_out = main.outputs + (tangent.left_out - tangent.outputs)
        forecast, train_loss = (trainer.targets.loss_and_error(each)[0] for each in (left_out, main.outputs))
        drift = _drift(initial, _probe_kernel(network, main.states))
        # The gap comes from the kernel, so it is as doubtful as the kernel has changed.
        doubt = drift * abs(forecast - train_loss)
        if not (drift <= _MAX_DRIFT and doubt <= max(_ABSOLUTE_DOUBT, _RELATIVE_DOUBT * forecast)):
            raise FeaturesMovedError
        yield replace(main, left_out=left_out)


def _probe_kernel(network: Network, state: Tensor | None) -> Tensor:
    """The kernel on the first rows, which are in random order. Centred, as its mean would hide any change."""
    factors = join(network.factors(state, stop=_PROBE_ROWS))
    matrix = kernel(factors, factors)
    matrix -= matrix.mean(0)
    return matrix - matrix.mean(1, keepdim=True)


def _drift(initial: Tensor, current: Tensor) -> float:
    """The relative change: as a whole, which the large eigenvalues rule, or of the diagonal, which all do."""
    change = current - initial
    whole = torch.linalg.matrix_norm(change) / torch.linalg.matrix_norm(initial)
    return float(torch.maximum(whole, change.diagonal().abs().sum() / initial.trace()).nan_to_num(torch.inf))
