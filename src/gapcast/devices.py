"""Where the arithmetic runs, and at what precision."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from gapcast.errors import InputError
from gapcast.memory import require_memory


def available_devices() -> list[str]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["cpu", "cuda", *gpus] if gpus else ["cpu"]


def find_device(name: str) -> torch.device:
    """A CUDA GPU or the CPU: other accelerators may lack the float64 that losses are summed in."""
    available = available_devices()
    if name == "auto":
        return _automatic()
    if str(name) not in available:
        raise InputError(
            f"device must be 'auto' or one that this machine has ({', '.join(available)}), not {name!r}."
        )
    return torch.device(name)


def _automatic() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def require_device_memory(needed: float, advice: str, device: torch.device) -> None:
    free = None
    if device.type == "cuda":
        # The driver counts PyTorch's own cache as taken.
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + cached
    require_memory(needed, advice, free)


def on_host(values: Any) -> Any:
    """A tensor as an array, and anything else as it is."""
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else values


@contextmanager
def full_precision() -> Iterator[None]:
    """float32 means float32 inside, whatever the caller has allowed PyTorch.

    TF32 keeps three digits. The solver divides differences of gradients that agree to more than that, and
    cuDNN uses TF32 unless it is told not to.
    """
    cudnn: Any = torch.backends.cudnn
    mkldnn: Any = torch.backends.mkldnn
    kinds = torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn
    lowered = [(kind, kind.fp32_precision) for kind in kinds if kind.fp32_precision not in ("none", "ieee")]
    with ExitStack() as restore:
        for kind, precision in lowered:
            restore.callback(_restore_precision, kind, precision)
        # PyTorch has two older switches as well, and raises on reading one that disagrees with the newer.
        with suppress(RuntimeError):
            if (older := torch.get_float32_matmul_precision()) != "highest":
                restore.callback(torch.set_float32_matmul_precision, older)
                torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            if cudnn.allow_tf32:
                restore.callback(setattr, cudnn, "allow_tf32", True)
                cudnn.allow_tf32 = False
        for kind, _ in lowered:
            kind.fp32_precision = "ieee"
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield


def _restore_precision(kind: Any, precision: str) -> None:
    """A value that was only inherited stays so."""
    kind.fp32_precision = "none"
    if kind.fp32_precision != precision:
        kind.fp32_precision = precision
