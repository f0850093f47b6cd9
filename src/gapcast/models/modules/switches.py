"""The process-wide settings that differentiating a module needs, changed safely under threads."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from gapcast.threads import SharedSwitch


@contextmanager
def _without_cudnn() -> Iterator[None]:
    enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = enabled


# cuDNN's recurrent layers hide their non-smooth operations, and have no derivative in evaluation mode.
WITHOUT_CUDNN = SharedSwitch(_without_cudnn)
# The fused attention kernels have no second derivative, and no rule for vmap.
MATH_ATTENTION = SharedSwitch(lambda: sdpa_kernel(SDPBackend.MATH))

# How PyTorch's warning begins where vmap has no rule for an operation, and loops over it.
VMAP_FALLBACK = "There is a performance drop"

_WARNINGS_LOCK = threading.RLock()


@contextmanager
def catching_warning(start: str) -> Iterator[list[Warning | str]]:
    """Collect the warnings whose text begins with `start`, and let the others through.

    Python's warning filters are process-wide, so one thread does this at a time.
    """
    caught: list[Warning | str] = []
    with _WARNINGS_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("always", start)
        show = warnings.showwarning
        warnings.showwarning = lambda message, *place, **options: (
            caught.append(message) if str(message).startswith(start) else show(message, *place, **options)
        )
        yield caught
