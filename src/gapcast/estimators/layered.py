"""What the paper's network and its linearisation share: their settings and their layers."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gapcast import settings
from gapcast.arrays import Floats, Indices
from gapcast.devices import find_device
from gapcast.estimators.base import DescentClassifier
from gapcast.estimators.checks import check_memory
from gapcast.features.encoding import Values
from gapcast.forecast.task import Task
from gapcast.models.base import Model
from gapcast.models.network import Network, count_parameters, draw_weights


class LayeredClassifier(DescentClassifier):
    def __init__(
        self,
        *,
        width: int | str = "auto",
        depth: int | str = "auto",
        activation: str = "auto",
        step_size: float | str = "auto",
        steps: int | str = "auto",
        solver: settings.Solver = "fast",
        scaling: settings.Scaling = "auto",
        initial_output: settings.InitialOutput = "auto",
        forecast: str | None = "auto",
        folds: int | str = "auto",
        class_weight: dict[Any, float] | str | None = None,
        checkpoints: list[int] | None = None,
        keep: list[str] | None = None,
        decimal: settings.Decimal = "auto",
        date_order: settings.DateOrder = "auto",
        dtype: settings.Precision = "float32",
        device: str = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.width = width
        self.depth = depth
        self.activation = activation
        self.step_size = step_size
        self.steps = steps
        self.solver = solver
        self.scaling = scaling
        self.initial_output = initial_output
        self.forecast = forecast
        self.folds = folds
        self.class_weight = class_weight
        self.checkpoints = checkpoints
        self.keep = keep
        self.decimal = decimal
        self.date_order = date_order
        self.dtype = dtype
        self.device = device
        self.random_state = random_state

    _default_architecture: settings.Architecture

    @abstractmethod
    def _model(self, network: Network) -> Model:
        """The model to train, from the network at its initial weights."""

    @abstractmethod
    def _evaluate(self, network: Network, inputs: Tensor, state: Tensor) -> Tensor:
        """The model's outputs on `inputs`, when the weights have changed by `state`."""

    @abstractmethod
    def _state_size(self, inputs: Tensor, parameters: int) -> int:
        """About how many numbers one run's state takes."""

    def _draw_weights(self, features: int, rng: np.random.Generator) -> list[Floats]:
        return draw_weights(features, self.architecture_.width, self.architecture_.depth, rng)

    def _build(
        self, values: Values, task: Task, folds: Indices | None, rng: np.random.Generator
    ) -> tuple[Model, Tensor]:
        like = torch.empty(0, dtype=getattr(torch, self.dtype or "float32"), device=find_device(self.device))
        chosen = {name: getattr(self, name) for name in settings.Architecture._fields}
        self.architecture_ = self._default_architecture._replace(
            **{k: v for k, v in chosen.items() if v != "auto"}
        )
        width, depth, activation = self.architecture_
        inputs = self._scaled(values, like)
        parameters = count_parameters(inputs.shape[1], int(width), int(depth))
        check_memory(
            inputs, parameters, task.count_runs(folds), self._state_size(inputs, parameters), self.solver
        )
        # The paper's scalings get the paper's start.
        automatic = "random" if self.scaling in ("unit", "none") else "zero"
        self.initial_output_ = automatic if self.initial_output == "auto" else self.initial_output
        self.initial_weights_ = self._draw_weights(inputs.shape[1], rng)
        self.solver_ = self.solver
        initial = [torch.from_numpy(layer).to(like) for layer in self.initial_weights_]
        return self._model(Network(initial, activation, inputs)), inputs

    def _function(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        initial = [torch.tensor(layer, device=device) for layer in self.initial_weights_]
        changes = [
            (torch.tensor(layer, device=device) - start).view(-1, start.numel())
            for layer, start in zip(self.weights_, initial, strict=True)
        ]
        state = torch.cat(changes, dim=1)
        network = Network(initial, self.architecture_.activation, initial[0][:0], gram=False)
        return lambda inputs: self._evaluate(network, inputs, state)
