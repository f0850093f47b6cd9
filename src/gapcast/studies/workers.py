"""Run independent tasks in this machine's processes or on a Dask cluster, with the same results on both."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import joblib
import psutil
import torch
from threadpoolctl import threadpool_limits

from gapcast import rules
from gapcast.devices import find_device
from gapcast.errors import InputError
from gapcast.memory import free_memory

Key = TypeVar("Key")
Shared = TypeVar("Shared")
Result = TypeVar("Result")

_RULES = {"jobs": rules.optional(rules.whole(1, 1024)), "threads": rules.whole(1, 1024)}
_CONNECT_SECONDS = 10
# What a new process spends on importing its libraries.
_START_SECONDS = 3
_DIED = "Its worker died, perhaps for lack of memory."


@dataclass(frozen=True)
class Failure:
    message: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        return cls(str(error) if isinstance(error, InputError) else repr(error))


@dataclass(frozen=True)
class Workers:
    jobs: int | None = None
    """Tasks at once on this machine. By default as many as its cores and memory allow, or one on a GPU."""
    threads: int = 1
    """For each task. It is the same everywhere, because it decides the last digits of a sum."""
    scheduler: str | None = None

    def __post_init__(self) -> None:
        rules.enforce(_RULES, asdict(self))

    def run(
        self,
        tasks: Mapping[Key, Callable[[Shared], Result]],
        shared: Shared,
        device: str,
        task_bytes: float,
        light: bool = False,
    ) -> Iterator[tuple[Key, Result | Failure]]:
        """Each task's outcome, as it ends. `shared` goes to a worker once, and `task_bytes` is a guess.

        `light` tasks start in this process, and stay here unless they take longer than starting others would.
        """
        calls = {key: partial(_attempt, key, task, self.threads) for key, task in tasks.items()}
        if self.scheduler is not None:
            yield from _on_cluster(calls, shared, self.scheduler) if calls else ()
            return
        cores = joblib.cpu_count() // self.threads if find_device(device).type == "cpu" else 1
        started, alone = time.monotonic(), (self.jobs or cores) <= 1
        while calls and (
            alone or (light and self.jobs is None and time.monotonic() - started < _START_SECONDS)
        ):
            yield calls.pop(next(iter(calls)))(shared)
        room = max(1, int(free_memory() / task_bytes))
        yield from self._in_processes(calls, shared, self.jobs or min(cores, room))

    def _in_processes(
        self, calls: Mapping[Key, Callable[[Shared], Any]], shared: Shared, jobs: int
    ) -> Iterator[tuple[Key, Any]]:
        """A worker's death breaks the whole pool, so the tasks that were running then go again one by one."""
        # loky replaces a worker whose memory has grown, which loses nothing.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
        waiting, suspects = dict(calls), 0
        # With fewer than two, joblib would work in this process, which a crash would end.
        processes = max(2, min(jobs, len(calls)))
        while waiting:
            batch = dict(islice(waiting.items(), 1 if suspects else None))
            with joblib.parallel_config(
                "loky", inner_max_num_threads=self.threads, initializer=_end_with, initargs=(os.getpid(),)
            ):
                pool = joblib.Parallel(
                    processes, return_as="generator_unordered", batch_size=1, pre_dispatch=jobs
                )
            try:
                for key, outcome in pool(joblib.delayed(call)(shared) for call in batch.values()):
                    del waiting[key]
                    yield key, outcome
            except BrokenExecutor:
                if len(batch) > 1:
                    suspects = jobs
                    continue
                (key,) = batch
                del waiting[key]
                yield key, Failure(_DIED)
            suspects = max(0, suspects - 1)


def _attempt(
    key: Key, task: Callable[[Shared], Result], threads: int, shared: Shared
) -> tuple[Key, Result | Failure]:
    before = torch.get_num_threads()
    try:
        with threadpool_limits(threads):
            torch.set_num_threads(threads)
            return key, task(shared)
    except Exception as error:
        return key, Failure.of(error)
    finally:
        torch.set_num_threads(before)


def _end_with(parent: int) -> None:
    """A parent that is killed cannot stop its workers, which would go on for minutes."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _on_cluster(
    calls: Mapping[Key, Callable[[Shared], Any]], shared: Shared, address: str
) -> Iterator[tuple[Key, Any]]:
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise InputError(
            "--scheduler needs Dask. Install gapcast with its extra, as in '.[cluster]'."
        ) from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r}: {error}") from error
    with client:
        if not client.nthreads():
            warnings.warn(f"The scheduler at {address} has no workers yet. Waiting for one.", stacklevel=2)
        # As a task, so that the scheduler can send it again. Scattered data would die with its worker.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            held = client.submit(partial(_same, shared), pure=False)
        keys = {client.submit(call, held, pure=False): key for key, call in calls.items()}
        for future in as_completed(keys, loop=client.loop):
            try:
                outcome = future.result()[1]
            except CancelledError as error:
                raise InputError(
                    f"Lost the Dask scheduler at {address}. Repeat the command to go on; finished "
                    "work is kept."
                ) from error
            except Exception as error:
                outcome = Failure(_DIED) if isinstance(error, KilledWorker) else Failure.of(error)
            yield keys.pop(future), outcome


def _same(value: Shared) -> Shared:
    return value
