"""Work in several threads, and the process-wide settings that such threads share."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class SharedSwitch:
    """A process-wide setting that calls in several threads may need at once.

    The first call to arrive enters `change()`, and the last to leave exits it. If each call saved and
    restored the setting itself, one of them would restore another's change and leave it for good.
    """

    def __init__(self, change: Callable[[], AbstractContextManager[Any]]) -> None:
        self._change, self._undo = change, ExitStack()
        self._lock, self._holders = threading.Lock(), 0
        self._entered: Any = None

    def __enter__(self) -> Any:
        with self._lock:
            if not self._holders:
                self._entered = self._undo.enter_context(self._change())
            self._holders += 1
            return self._entered

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._undo.close()


@cache
def _blas() -> Any:
    """Cached, since finding the loaded libraries takes longer than a small prediction."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _limit_blas() -> Iterator[int]:
    cores = min((each["num_threads"] for each in _blas().info()), default=1)
    with _blas().limit(limits=1):
        yield cores


SINGLE_THREADED_BLAS = SharedSwitch(_limit_blas)
"""Gives the number of threads that BLAS had, which is how many cores the user allows.

Idle BLAS threads spin for a while after each product, which would slow PyTorch's threads and ours.
"""


class Cores:
    """Threads for work that spends its time in NumPy, which frees the interpreter's lock."""

    def __init__(self, pool: ThreadPoolExecutor, count: int) -> None:
        self._pool, self.count = pool, count

    def map(self, work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
        """`work` on each of `items`, in their order."""
        waiting, outcomes = deque(enumerate(items)), {}

        def take_turns() -> None:
            try:
                while (taken := _next(waiting)) is not None:
                    outcomes[taken[0]] = work(taken[1])
            finally:
                # After an error or Ctrl-C, the other threads begin nothing new.
                waiting.clear()

        # Waking a thread can take as long as an item, so each is woken once, and this one works too.
        helpers = [self._pool.submit(take_turns) for _ in range(min(self.count, len(items)) - 1)]
        take_turns()
        for helper in helpers:
            helper.result()
        return [outcomes[index] for index in range(len(items))]


def _next(waiting: deque[Item]) -> Item | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


@contextmanager
def on_cores() -> Iterator[Cores]:
    with SINGLE_THREADED_BLAS as count, ThreadPoolExecutor(count) as pool:
        yield Cores(pool, count)
