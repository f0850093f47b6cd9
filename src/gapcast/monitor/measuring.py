"""Measure a module in the middle of its training. All passes are made on copies, so the loop sees none."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from gapcast.devices import full_precision
from gapcast.models.modules.function import ModuleFunction, clone_module
from gapcast.models.modules.probe import BATCH_NORMS, probe
from gapcast.monitor.rows import LoopRows
from gapcast.theory.any_module import gradient_norms, read_signs

_INSTANCE_NORMS = (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
# Batch norm's statistics are taken from one batch of at most this many rows: an error of about 3%.
_STATISTICS_ROWS = 1024


def norms_in_training(module: nn.Module) -> set[str]:
    """Return the names of the normalisation layers that now take their statistics from their input."""
    return {
        name
        for name, layer in module.named_modules()
        if isinstance(layer, BATCH_NORMS + _INSTANCE_NORMS) and (layer.training or layer.running_mean is None)
    }


def measure_start(module: nn.Module, rows: LoopRows, sample: int | None) -> tuple[float, float]:
    """Return G0 and the largest ‖x‖ over `sample` of the rows, for the function that training descends.

    Dropout is off. Batch norm in training mode gets the statistics of the data, since its running statistics
    are still placeholders.
    """
    X = _join(rows.batches(sample))
    statistics_rows = _join(rows.batches(_STATISTICS_ROWS)) if (names := norms_in_training(module)) else X
    with torch.inference_mode(False), full_precision():
        function = ModuleFunction(_in_evaluation_mode(module))
        if names:
            function = ModuleFunction(_with_statistics(function, names, function.read(statistics_rows)))
        inputs = function.read(X)
        probe(function, inputs).require_logits()
        largest_norm = inputs.reshape(len(inputs), -1).to(function.dtype).norm(dim=1).max()
        return float(gradient_norms(function.module, inputs).max()), float(largest_norm)


@torch.no_grad()
def score(module: nn.Module, rows: LoopRows) -> tuple[float, float]:
    """Return the mean logistic loss and the error of the module in evaluation mode."""
    function, margins = ModuleFunction(_in_evaluation_mode(module)), []
    for X, y in rows.batches():
        with full_precision():
            inputs = function.read(X)
            margins.append(function(function.weights, inputs) * read_signs(y, inputs, function))
    joined = torch.cat(margins).cpu().double()
    return float(softplus(-joined).mean()), float((joined <= 0).double().mean())


def _in_evaluation_mode(module: nn.Module) -> nn.Module:
    """Return a copy with modes of its own. It shares the module's tensors, which `ModuleFunction` copies."""
    copy = clone_module(module, lambda tensor: tensor)
    copy.eval()
    return copy


@torch.no_grad()
def _with_statistics(function: ModuleFunction, names: set[str], inputs: Tensor) -> nn.Module:
    """Return a copy of the function's module whose named layers normalise `inputs` as training would."""
    module = clone_module(function.module)
    hooks = []
    for layer in map(module.get_submodule, names):
        if isinstance(layer, _INSTANCE_NORMS):
            layer.track_running_stats, layer.running_mean, layer.running_var = False, None, None
        else:
            hooks.append(layer.register_forward_pre_hook(_take_statistics))
    calibrating = ModuleFunction(module)
    for hook in hooks:
        hook.remove()
    calibrating(calibrating.weights, inputs)
    for name in names:
        source, target = calibrating.module.get_submodule(name), module.get_submodule(name)
        target.running_mean, target.running_var = source.running_mean, source.running_var
    return module


def _take_statistics(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    by_channel = inputs[0].transpose(0, 1).flatten(1)
    layer.running_var, layer.running_mean = torch.var_mean(by_channel, dim=1, correction=0)


def _join(batches: Iterable[tuple[Any, Any]]) -> Tensor:
    return torch.cat([X if isinstance(X, Tensor) else torch.tensor(X, device="cpu") for X, _ in batches])
