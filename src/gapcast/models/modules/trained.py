"""A user's module together with the weights that a fit gave it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gapcast.arrays import Floats
from gapcast.devices import CPU, full_precision
from gapcast.errors import InputError
from gapcast.features.transformation import Transformation
from gapcast.inference.predictor import Predictor
from gapcast.models.modules.function import ModuleFunction, clone_module, looks_up
from gapcast.result import TrainedModule

# Enough rows to tell one design from another with the same shapes.
_TELLING_ROWS = 16


@dataclass(frozen=True)
class RowLayout:
    """How flat floating-point rows become what the module takes."""

    shape: list[int]
    ids: bool
    """Whether the module looks the values up, and so takes them as whole numbers."""

    def __call__(self, rows: Tensor) -> Tensor:
        rows = rows.reshape(len(rows), *self.shape)
        return rows.long() if self.ids else rows


@dataclass(frozen=True)
class FittedModule:
    template: nn.Module
    """A private copy of the module at its initial weights. It is only ever read."""
    trained: TrainedModule

    @classmethod
    @full_precision()
    def restore(cls, module: nn.Module, trained: TrainedModule, inputs: NDArray[Any]) -> "FittedModule":
        """Give a copy of `module` the saved weights, buffers and frozen layers. `inputs` are training's."""
        template = clone_module(module).eval().to(getattr(torch, inputs.dtype.name))
        try:
            template.load_state_dict({name: torch.tensor(array) for name, array in trained.state.items()})
        except RuntimeError as error:
            raise InputError(f"The module is not the one that this run trained: {error}") from error
        for name, parameter in template.named_parameters():
            parameter.requires_grad_(name in trained.parameter_names)
        fitted = cls(template, trained)
        found = first_outputs(template, fitted.layout, inputs)
        if not np.allclose(found, trained.first_outputs, rtol=1e-2, atol=1e-3):
            raise InputError("The module is not the one that this run trained: it gives other outputs.")
        return fitted

    @property
    def layout(self) -> RowLayout:
        return RowLayout(self.trained.row_shape, self.trained.whole_rows and looks_up(self.template))

    def shaped(self, rows: NDArray[Any]) -> Tensor:
        return self.layout(torch.tensor(rows, device=CPU))

    def with_initial_weights(self) -> nn.Module:
        return clone_module(self.template)

    def with_trained_weights(self, output: int = 0) -> nn.Module:
        """A copy of the module that gives one of the outputs."""
        module = clone_module(self.template)
        weights = (torch.tensor(layer, device=CPU) for layer in self._by_output()[output])
        module.load_state_dict(dict(zip(self.trained.parameter_names, weights, strict=True)), strict=False)
        return module

    def predictor(self, transformation: Transformation, device: torch.device) -> Predictor:
        return Predictor(transformation, self._function(device), self.trained.loss, threaded=False)

    def _function(self, device: torch.device) -> Callable[[Floats], Floats]:
        # In the module's own precision, as its code may make float32 tensors of its own.
        function = ModuleFunction(self.template, device=device)
        copies = [
            [torch.tensor(layer, dtype=function.dtype, device=device) for layer in layers]
            for layers in self._by_output()
        ]

        @torch.inference_mode()
        @full_precision()
        def outputs(rows: Floats) -> Floats:
            inputs = self.shaped(rows)
            inputs = inputs.to(device, function.dtype if inputs.is_floating_point() else inputs.dtype)
            return torch.stack([function(weights, inputs) for weights in copies], 1).double().cpu().numpy()

        return outputs

    def _by_output(self) -> list[list[Floats]]:
        weights = self.trained.weights
        return [weights] if self.trained.loss == "logistic" else [*map(list, zip(*weights, strict=True))]


@torch.no_grad()
@full_precision()
def first_outputs(module: nn.Module, layout: RowLayout, inputs: NDArray[Any]) -> NDArray[Any]:
    """The module's outputs on the first training rows."""
    function = ModuleFunction(module)
    rows = layout(torch.tensor(inputs[:_TELLING_ROWS], device=function.device))
    return function(function.weights, rows).cpu().numpy()
