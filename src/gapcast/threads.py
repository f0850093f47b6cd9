"""Spread NumPy work over the cores, without its BLAS starting threads of its own beside ours."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class _BlasLimit:
    """The limit is the whole process's, so the first caller sets it and the last one lifts it."""

    def __init__(self) -> None:
        self._blas = ThreadpoolController().select(user_api="blas")
        self._lock = threading.Lock()
        self._holders = 0
        self._limiter: Any = None
        self._cores = 1

    @contextmanager
    def held(self) -> Iterator[int]:
        with self._lock:
            if not self._holders:
                self._cores = min((each["num_threads"] for each in self._blas.info()), default=1)
                self._limiter = self._blas.limit(limits=1)
            self._holders += 1
        try:
            yield self._cores
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limiter.restore_original_limits()


_creation = threading.Lock()
_blas_limit = cache(_BlasLimit)


@contextmanager
def single_threaded_blas() -> Iterator[int]:
    """Yields how many threads BLAS had, which is how many cores the user allows.

    Idle BLAS threads spin for a while after each product, which would slow PyTorch's threads and ours.
    """
    with _creation:
        limit = _blas_limit()
    with limit.held() as cores:
        yield cores


def map_on_cores(work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """`work` on each of `items`, in their order."""
    with single_threaded_blas() as cores:
        if min(cores, len(items)) < 2:
            return [work(item) for item in items]
        with ThreadPoolExecutor(cores) as pool:
            return list(pool.map(work, items))
