"""Compile loops with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Loop = TypeVar("Loop", bound=Callable[..., Any])


def compiled(loop: Loop) -> Loop:
    """Compile `loop` on first use, to run without the GIL, and cache the code on disk if that is possible."""
    try:
        return cast(Loop, njit(loop, nogil=True, cache=True))
    except RuntimeError:
        # Numba can write neither beside the source nor in the user's cache folder.
        return cast(Loop, njit(loop, nogil=True))
