"""A module as a function of its trainable parameters. The module itself is only read."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from gapcast.errors import InputError


class ModuleFunction:
    def __init__(
        self, module: nn.Module, dtype: torch.dtype | None = None, device: torch.device | None = None
    ) -> None:
        if not isinstance(module, nn.Module):
            raise InputError(f"module must be a torch.nn.Module, not {type(module).__name__}.")
        if any(isinstance(layer, torch.jit.ScriptModule | nn.DataParallel) for layer in module.modules()):
            raise InputError("Pass the plain module, not a scripted, traced or DataParallel one.")
        if any(nn.parameter.is_lazy(each) for each in module.parameters()):
            raise InputError("The module has lazy layers with no weights yet. Call it on some rows first.")
        trainable = {name: each for name, each in module.named_parameters() if each.requires_grad}
        if not trainable:
            raise InputError("The module has no trainable parameters.")
        first = next(iter(trainable.values()))
        self.module, self.names = module, list(trainable)
        # Half precision would ruin sums of squares.
        self.dtype, self.device = (
            dtype or torch.promote_types(first.dtype, torch.float32),
            device or first.device,
        )
        self._recurrent = any(isinstance(layer, nn.RNNBase) for layer in module.modules())
        self.weights = [self._convert(each) for each in trainable.values()]
        # Copies, since a forward pass may write to them.
        self.buffers = {name: self._convert(each).clone() for name, each in module.named_buffers()}
        buffers = {id(each): self.buffers[name] for name, each in module.named_buffers()}
        positions = {id(each): position for position, each in enumerate(trainable.values())}
        # One name for each place in each distinct layer. Left to find shared weights itself,
        # `functional_call` leaves the wrong weights in a layer that is listed twice.
        self._layers, self._slots, self._fixed = dict(module.named_modules()), {}, {}
        for prefix, layer in self._layers.items():
            for name, each in layer.named_parameters(prefix, recurse=False, remove_duplicate=False):
                if id(each) in positions:
                    self._slots[name] = positions[id(each)]
                else:
                    self._fixed[name] = self._convert(each)
            for name, buffer in layer.named_buffers(prefix, recurse=False, remove_duplicate=False):
                self._fixed[name] = buffers[id(buffer)]

    def __call__(self, weights: Sequence[Tensor], inputs: Tensor) -> Tensor:
        """One output for each row."""
        named = self._fixed | {name: weights[position] for name, position in self._slots.items()}
        # Recurrent layers, and users' own, keep tensors from the last call as plain attributes.
        attributes = [(vars(layer), vars(layer).copy()) for layer in self._layers.values()]
        cudnn = torch.backends.cudnn.enabled
        try:
            # cuDNN's recurrent layers hide their corners, and have no derivative in evaluation mode.
            torch.backends.cudnn.enabled = cudnn and not self._recurrent
            # The fused attention kernels have no second derivative, and no rule for vmap.
            with sdpa_kernel(SDPBackend.MATH):
                # The rows are copied, since a first layer may work in place.
                outputs = functional_call(self.module, named, (inputs.clone(),), tie_weights=False)
        finally:
            torch.backends.cudnn.enabled = cudnn
            for current, before in attributes:
                current.clear()
                current.update(before)
        if not isinstance(outputs, Tensor) or outputs.numel() != len(inputs):
            found = (
                f"shape {tuple(outputs.shape)}"
                if isinstance(outputs, Tensor)
                else f"a {type(outputs).__name__}"
            )
            raise InputError(
                f"The module must give one number for each row, a logit. For {len(inputs)} rows "
                f"it gave {found}."
            )
        return outputs.reshape(-1)

    def read(self, X: Any) -> Tensor:
        """Rows as the module takes them. Whole numbers stay whole only for a module that looks them up."""
        if hasattr(X, "columns") and X.to_numpy().dtype == object:
            X = X.to_numpy(float, na_value=np.nan)
        rows = X.detach() if isinstance(X, Tensor) else torch.tensor(np.ascontiguousarray(X))
        if not (rows.ndim and len(rows)):
            raise InputError("X has no rows.")
        whole = not rows.is_floating_point() and looks_up(self.module)
        rows = rows.to(self.device, torch.int64 if whole else self.dtype)
        if not rows.sum(dtype=torch.float64).isfinite():
            row = int((~rows.reshape(len(rows), -1).isfinite()).any(1).int().argmax())
            raise InputError(f"Row {row} of X holds a value that is missing or infinite.")
        return rows

    def unflatten(self, vector: Tensor) -> list[Tensor]:
        """From (..., parameters) to one tensor for each parameter."""
        pieces = vector.split([each.numel() for each in self.weights], dim=-1)
        return [
            piece.reshape((*vector.shape[:-1], *each.shape))
            for piece, each in zip(pieces, self.weights, strict=True)
        ]

    def _convert(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self.device, self.dtype if tensor.is_floating_point() else None)


def clone_module(module: nn.Module) -> nn.Module:
    """`deepcopy` refuses tensors that a layer kept from a forward pass, as pruning does."""
    kept = [each for layer in module.modules() for each in vars(layer).values() if isinstance(each, Tensor)]
    return copy.deepcopy(module, {id(each): each.detach() for each in kept if not each.is_leaf})


def looks_up(module: nn.Module) -> bool:
    return any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules())


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([each.reshape(-1) for each in tensors])


@contextmanager
def differentiating() -> Iterator[None]:
    """Autograd works inside, whatever mode the caller is in."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Dropout and batch statistics are off inside, and each layer gets its own mode back."""
    modes = [(layer, layer.training) for layer in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training
