"""What a fit needs to know of a kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gapcast.arrays import Floats
from gapcast.descent.secants import most_pairs
from gapcast.devices import require_device_memory
from gapcast.errors import InputError
from gapcast.features.transformation import Transformation
from gapcast.inference.predictor import Predictor
from gapcast.models.base import Model
from gapcast.result import TrainedLayers, TrainedModule
from gapcast.training.folds import Folds
from gapcast.training.stages import Stage
from gapcast.training.targets import Targets
from gapcast.training.trainer import DescentTrainer

# With more rows the learning curve is flat, so training on a fifth fewer costs little.
_ROWS_FOR_TEN_FOLDS = 5000
# Copies of the state that a solver holds, with its checkpoints and passing values but not its secants.
_STATES_HELD = {"fast": 26, "exact": 7}
# Copies of the initial weights, and of each run's outputs.
_WEIGHTS_HELD, _OUTPUTS_HELD = 8, 10

Shortcut = Callable[[DescentTrainer], Iterator[Stage]]
"""Stages that are cheaper than refits. They may raise `FeaturesMovedError`."""


class Learner(ABC):
    """An untrained model of one kind, on its training rows."""

    inputs: Tensor
    """The scaled rows, in training's precision and on its device."""
    targets: Targets
    solver: str
    initial_output: str
    """ "zero" or "random"."""

    @abstractmethod
    def build(self, runs: int) -> Model:
        """The model for the solvers. Refuses if that many runs of it would not fit in memory."""

    @abstractmethod
    def trained(self, model: Model, state: Tensor) -> TrainedLayers | TrainedModule:
        """One run's weights as plain arrays."""

    @abstractmethod
    def predictor(self, transformation: Transformation, trained: Any) -> Predictor:
        """For what `trained` returned."""

    def default_folds(self) -> int:
        return 10 if len(self.inputs) <= _ROWS_FOR_TEN_FOLDS else 5

    def shortcut(self, model: Model, folds: Folds, duration: float | None) -> Shortcut | None:
        """`duration` is the step size times the steps, or None if a search decides it."""
        return None

    def identity(self) -> list[Any]:
        """What decides a fit, and shows in neither the settings nor the data."""
        return []

    def arithmetic(self) -> AbstractContextManager[Any]:
        """The autograd mode to train in."""
        return torch.inference_mode()

    def require_memory(self, runs: int, parameters: int, state_size: int) -> None:
        number = self.inputs.element_size()
        secants = 2 * most_pairs(runs * state_size * number) if self.solver == "fast" else 0
        outputs = _OUTPUTS_HELD * self.targets.outputs * len(self.inputs)
        each_run = (_STATES_HELD[self.solver] + secants) * state_size + outputs
        advice = "Lower --width, --depth or --folds, use fewer --rows, or take --solver exact."
        needed = number * (_WEIGHTS_HELD * parameters + runs * each_run)
        require_device_memory(needed, advice, self.inputs.device)


MakeLearner = Callable[[Floats, Targets, np.random.Generator], Learner]
"""From the scaled training rows, their targets, and the source of the initial weights."""


def to_tensor(rows: Floats, dtype: torch.dtype, device: torch.device) -> Tensor:
    # Under scaling="none" these may be the user's own rows, which later changes must not reach.
    with np.errstate(over="ignore"):
        copy = np.array(rows, dtype=str(dtype).removeprefix("torch."), order="C")
    inputs = torch.from_numpy(copy).to(device)
    if not inputs.sum().isfinite():
        raise InputError("The features are too large to compute with. Rescale them.")
    return inputs
