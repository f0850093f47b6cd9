"""Try a module on a few rows, and refuse it unless each output is a fixed function of its own row."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import Node, saved_tensors_hooks

from gapcast.errors import InputError
from gapcast.models.modules.function import ModuleFunction, differentiating

_ROWS = 3
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
# Autograd's names for the operations with a corner or a jump in their first two derivatives.
_CORNERS = re.compile(
    r"(?<!g)elu|hard|clamp|abs|(?<!soft)max|(?<!soft)min|threshold|where|sign(?!m)|sgn|floor|ceil|round|trunc|frac|"
    r"sort|topk|kthvalue|median|shrink|remainder|fmod|gridsampler|rnnrelu",
    re.IGNORECASE,
)
_RESHAPES = re.compile("View|Reshape|Squeeze|Unsqueeze|Select|Slice|Clone|ToCopy")
# On a CPU a chunk should stay in cache; a GPU wants few, large calls.
_CPU_BYTES, _GPU_BYTES = 3 * 2**23, 2**29


@dataclass(frozen=True)
class Probe:
    corners: tuple[str, ...]
    """The operations that make the module, or may make it, non-smooth in its weights."""
    row_bytes: int
    """What a backward pass holds for each row."""
    gives_probabilities: bool
    chunk_bytes: int

    def require_logits(self) -> None:
        if self.gives_probabilities:
            raise InputError(
                "The module ends in a sigmoid, and the logistic loss takes a logit. Remove that last layer."
            )

    def chunk_rows(self, extra_bytes: int = 0) -> int:
        return max(1, self.chunk_bytes // (self.row_bytes + extra_bytes))


@differentiating()
def probe(function: ModuleFunction, inputs: Tensor) -> Probe:
    for name, layer in function.module.named_modules():
        if isinstance(layer, _BATCH_NORMS) and (layer.training or layer.running_mean is None):
            cure = (
                "Call module.eval()"
                if layer.training and layer.track_running_stats
                else "Use running statistics"
            )
            raise InputError(
                f"{_describe(name, layer)} mixes the rows of a batch. {cure}, or use LayerNorm or GroupNorm."
            )
    rows = inputs[torch.linspace(0, len(inputs) - 1, _ROWS).long()]
    weights = [each.detach().requires_grad_() for each in function.weights]
    own, saved = {each.untyped_storage().data_ptr() for each in weights}, {}

    def count(tensor: Tensor) -> Tensor:
        if not tensor.is_sparse and (storage := tensor.untyped_storage()).data_ptr() not in own:
            saved[storage.data_ptr()] = storage.nbytes()
        return tensor

    with saved_tensors_hooks(count, lambda tensor: tensor):
        outputs = _call_watched(function, weights, rows)
    if not outputs.isfinite().all():
        raise InputError("The module's output is not finite on these rows.")
    if not outputs.requires_grad:
        raise InputError("The module's output does not depend on its trainable parameters.")
    try:
        with torch.no_grad():
            alone = torch.cat([function(weights, row[None]) for row in rows])
    except (RuntimeError, IndexError) as error:
        raise InputError(
            f"The module cannot take a batch of one row, perhaps for a bare squeeze(): {error}"
        ) from error
    if not torch.allclose(outputs, alone, rtol=1e-3, atol=1e-4):
        raise InputError("The module's output for a row depends on the other rows of the batch.")
    leaves = {id(getattr(node, "variable", None)) for node in _graph(outputs)}
    if leaves - {id(None), *map(id, weights)}:
        raise InputError(
            "The module uses trainable tensors that are not among its parameters, perhaps "
            "through a plain list "
            "or a lambda. Hold layers in nn.ModuleList, and call them in forward."
        )
    names = {re.sub(r"Backward\d*$", "", node.name()) for node in _graph(outputs) if _has_corner(node)}
    last = next((node.name() for node in _graph(outputs) if not _RESHAPES.search(node.name())), "")
    return Probe(
        tuple(sorted(names)),
        max(64, sum(saved.values()) // _ROWS),
        "Sigmoid" in last,
        _CPU_BYTES if rows.is_cpu else _GPU_BYTES,
    )


def _call_watched(function: ModuleFunction, weights: list[Tensor], rows: Tensor) -> Tensor:
    """Refuse the first layer that draws random numbers or changes a buffer."""
    gpus = [function.device] if function.device.type == "cuda" else []
    buffers = {name: each.clone() for name, each in function.buffers.items()}

    def random_state() -> Tensor:
        return torch.cat([torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)])

    start, names = random_state(), {layer: name for name, layer in function.module.named_modules()}

    def refuse_if_random(layer: nn.Module, *_: Any) -> None:
        if not torch.equal(start, random_state()):
            raise InputError(
                f"{_describe(names[layer], layer)} is random, as dropout is. Call module.eval() first."
            )

    with torch.random.fork_rng(gpus), ExitStack() as hooks:
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(refuse_if_random))
        try:
            outputs = function(weights, rows)
        except (RuntimeError, IndexError) as error:
            hint = " If it makes tensors on the CPU, pass device='cpu'." if gpus else ""
            raise InputError(
                f"The module cannot take rows of shape {tuple(rows.shape[1:])}: {error}{hint}"
            ) from error
    for name, before in buffers.items():
        if not torch.allclose(before, function.buffers[name], rtol=0, atol=0, equal_nan=True):
            raise InputError(
                f"The module changes its buffer {name!r} at every call. Call module.eval() first."
            )
    return outputs


def _describe(name: str, layer: nn.Module) -> str:
    return f"Layer {name!r} ({type(layer).__name__})" if name else f"The module ({type(layer).__name__})"


def _graph(outputs: Tensor) -> Iterator[Node]:
    waiting, seen = [outputs.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [each for each, _ in node.next_functions]
            yield node


def _has_corner(node: Node) -> bool:
    # Nothing is known of an operation that the user wrote.
    return isinstance(node, BackwardCFunction) or bool(_CORNERS.search(node.name()))
