"""What the three XOR methods share: their options, their stream of fresh rows, and their test."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gapcast.xor.samples import TEST, TILE, TRAINING, WEIGHTS, Stream, chunks

# On a CPU a chunk should stay in cache; a GPU wants few, large calls.
_CPU_CHUNK, _GPU_CHUNK = 2**20, 2**27


@dataclass(frozen=True)
class Options:
    dim: int
    width: int
    batch: int
    step_size: float
    steps: int
    seed: int = 0
    label_noise: float = 0.0
    test_rows: int = 10_000
    chunk_rows: int | None = None


def dense_rows(options: Options, like: Tensor) -> int:
    """How many rows to unpack at once."""
    numbers = _CPU_CHUNK if like.is_cpu else _GPU_CHUNK
    return options.chunk_rows or TILE * max(1, numbers // TILE // (options.dim + options.width))


class Learner(ABC):
    def __init__(self, options: Options, like: Tensor) -> None:
        self.options = options
        self._like = like
        self._weights_rng = np.random.default_rng([options.seed, WEIGHTS])
        self._stream = Stream.of(options.seed, TRAINING, options.dim, options.label_noise)
        self._rows_used = 0

    @staticmethod
    @abstractmethod
    def defaults(dim: int, width: int | None) -> dict[str, float]:
        """Return the method's default width, batch, step size and steps."""

    @staticmethod
    def bytes_needed(options: Options, like: Tensor) -> int:
        return 40 * options.width * options.dim + 16 * max(256, dense_rows(options, like)) * (
            options.dim + options.width
        )

    @property
    @abstractmethod
    def weights(self) -> Tensor:
        """The first layer, (width, dim)."""

    @abstractmethod
    def margins(self, stream: Stream, rows: range) -> Tensor:
        """y·Φ, or a positive multiple of it."""

    @abstractmethod
    def advance(self, steps: int) -> None:
        """Take `steps` steps, each on a fresh batch."""

    def measure(self) -> dict[str, float]:
        """The method's own columns of the history."""
        return {"norm": float(self.weights.double().norm())}

    def count_mistakes(self) -> int:
        """Count the mistakes on the fixed test rows. An output of zero is a mistake."""
        rows, stream = self.options.test_rows, Stream.of(self.options.seed, TEST, self.options.dim)
        return rows - int(
            sum((self.margins(stream, part) > 0).sum() for part in chunks(range(rows), self._chunk_rows))
        )

    @property
    def _chunk_rows(self) -> int:
        return dense_rows(self.options, self._like)

    def _fresh(self, rows: int) -> range:
        self._rows_used += rows
        return range(self._rows_used - rows, self._rows_used)

    def _draw(self, rows: int, chunk_rows: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Fresh inputs and labels, a chunk at a time."""
        for part in chunks(self._fresh(rows), chunk_rows or self._chunk_rows):
            yield self._stream.dense(part, self.options.dim, self._like)

    def _normal(self, *shape: int) -> Tensor:
        return torch.from_numpy(self._weights_rng.standard_normal(shape)).to(self._like.device)
