"""XOR rows as packed bits. A row depends only on the seed and its number, never on chunks or threads."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding

from gapcast.compiling import compiled

# The streams that one seed gives.
WEIGHTS, TRAINING, TEST = range(3)
TILE = 64

# SplitMix64. NumPy's generators can neither fill a reused buffer nor jump to a position cheaply.
_GOLDEN, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


@dataclass(frozen=True)
class Rows:
    """Whole tiles that cover a range of rows."""

    tiles: NDArray[np.uint64]
    """(blocks, words, 64). Bit k of tiles[b, w, r] is set if coordinate 64w + k of row 64b + r is +1."""
    labels: NDArray[np.float32]
    """±1 for the rows in the range, and 0 for the others."""


class Stream(NamedTuple):
    """An endless sequence of rows."""

    key: np.uint64
    flip_key: np.uint64
    words: int
    label_noise: float

    @classmethod
    def of(cls, seed: int, purpose: int, dim: int, label_noise: float = 0.0) -> "Stream":
        key, flip_key = np.random.SeedSequence([seed, purpose]).generate_state(2, np.uint64)
        return cls(key, flip_key, -(-dim // TILE), float(label_noise))

    def take(self, rows: range) -> Rows:
        blocks = -(-rows.stop // TILE) - rows.start // TILE
        taken = Rows(np.empty((blocks, self.words, TILE), np.uint64), np.empty(blocks * TILE, np.float32))
        fill(self, rows.start, rows.stop, taken.tiles, taken.labels)
        return taken

    def dense(self, rows: range, dim: int, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows' inputs and labels as ±1, drawn on the device that will use them."""
        numbers = torch.arange(rows.start, rows.stop, device=like.device)
        starts = numbers // TILE * (TILE * self.words) + numbers % TILE
        positions = starts[:, None] + torch.arange(0, TILE * self.words, TILE, device=like.device)
        octets = _random_words(self.key, positions).view(torch.uint8).int()
        inputs = embedding(octets, _octet_signs(like.dtype, like.device)).flatten(1)[:, :dim]
        labels = inputs[:, 0] * inputs[:, 1]
        if self.label_noise:
            shares = (_random_words(self.flip_key, numbers).double() / 2.0**64).remainder_(1)
            labels = torch.where(shares < self.label_noise, -labels, labels)
        return inputs, labels


def chunks(rows: range, size: int) -> Iterator[range]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


@cache
def _octet_signs(dtype: torch.dtype, device: torch.device) -> Tensor:
    """Each byte's bits as ±1, lowest first."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    return torch.from_numpy(2.0 * bits - 1).to(device, dtype)


def _random_words(key: np.uint64, positions: Tensor) -> Tensor:
    """`_random_word` in signed integers, since PyTorch cannot shift unsigned ones."""
    start, golden, first, second = (
        np.array([key, _GOLDEN, _FIRST, _SECOND], np.uint64).view(np.int64).tolist()
    )
    words: Tensor = positions * golden + start
    for shift, factor in ((30, first), (27, second), (31, 1)):
        words.bitwise_xor_(words >> shift & (1 << 64 - shift) - 1).mul_(factor)
    return words


@njit(inline="always")
def _random_word(key: np.uint64, position: int) -> np.uint64:
    word = key + np.uint64(position) * np.uint64(_GOLDEN)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(_FIRST)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(_SECOND)
    return word ^ (word >> np.uint64(31))


@compiled
def fill(
    stream: Stream, start: int, stop: int, tiles: NDArray[np.uint64], labels: NDArray[np.float32]
) -> None:
    """Draw the tiles from the one that holds row `start`."""
    first, words = start // TILE * TILE, tiles.reshape(-1)
    for index in range(len(words)):
        words[index] = _random_word(stream.key, first * stream.words + index)
    for row in range(len(tiles) * TILE):
        bits = tiles[row // TILE, 0, row % TILE]
        differ = bool((bits ^ (bits >> np.uint64(1))) & np.uint64(1))
        if stream.label_noise:
            differ ^= float(_random_word(stream.flip_key, first + row)) < stream.label_noise * 2.0**64
        labels[row] = (-1 if differ else 1) * (start <= first + row < stop)
