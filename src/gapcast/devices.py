"""Where the arithmetic runs, and at what precision."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from gapcast.errors import InputError
from gapcast.memory import require_memory


def find_device(name: str) -> torch.device:
    """A CUDA GPU or the CPU: other accelerators may lack the float64 that losses are summed in."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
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
    require_memory(needed, advice, torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else None)


@contextmanager
def full_precision() -> Iterator[None]:
    """float32 means float32 inside, whatever the caller has allowed PyTorch.

    TF32 keeps three digits. The solver divides differences of gradients that agree to more than that, and
    cuDNN uses TF32 unless it is told not to.
    """
    backends: Any = torch.backends
    kinds = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    kinds += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    lowered = [(kind, kind.fp32_precision) for kind in kinds if kind.fp32_precision not in ("none", "ieee")]
    # PyTorch has an older switch too, and raises wherever the two disagree.
    older = "highest"
    with suppress(RuntimeError):
        older = torch.get_float32_matmul_precision()
    try:
        if older != "highest":
            torch.set_float32_matmul_precision("highest")
        for kind, _ in lowered:
            kind.fp32_precision = "ieee"
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield
    finally:
        if older != "highest":
            torch.set_float32_matmul_precision(older)
        for kind, precision in lowered:
            kind.fp32_precision = precision
