"""The quadratic network's two products with the rows: by lookups on a CPU, and dense on a GPU."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gapcast.arrays import Floats
from gapcast.xor.learner import Learner, Options, dense_rows
from gapcast.xor.lookup import LANES, correlate, project
from gapcast.xor.samples import TILE, Stream, chunks

# Enough rows to pay for building each table, and few enough for their products to stay in cache.
_CHUNK_ROWS = 2048
# Bits in a batch from which threads pay.
_THREADED_BITS = 2**22
# Bits in one call to the compiled code, which Ctrl-C has to wait for.
_TASK_BITS = 2**32


class LookupProducts:
    def __init__(self, options: Options, like: Tensor) -> None:
        self._dim, self._width = options.dim, options.width
        self.chunk_rows = options.chunk_rows or _CHUNK_ROWS
        # The weights in the working precision, `LANES` neurons at a time, and padded with zeros.
        shape = -(-options.width // LANES), -(-options.dim // TILE) * TILE, LANES
        self._packed = like.new_zeros(shape).numpy()

    @staticmethod
    def bytes_needed(options: Options, like: Tensor) -> int:
        each_thread = options.dim * ((options.chunk_rows or _CHUNK_ROWS) // 8 + 8 * LANES)
        return 56 * options.dim * (options.width + LANES) + torch.get_num_threads() * each_thread

    def load(self, columns: Floats) -> None:
        """Take new weights, (dim, width)."""
        for group, packed in enumerate(self._packed):
            part = columns[:, group * LANES : (group + 1) * LANES]
            packed[: len(part), : part.shape[1]] = part
        self._groups = list(zip(self._packed, np.einsum("gdl->gl", self._packed), strict=True))

    def project(self, stream: Stream, rows: range) -> tuple[Tensor, Tensor]:
        """x·w_i as (rows, width), and the labels."""
        taken = stream.take(rows)
        products = np.hstack([project(taken.tiles, *group) for group in self._groups])
        wanted = taken.labels != 0
        return torch.from_numpy(products[wanted, : self._width]), torch.from_numpy(taken.labels[wanted])

    def correlate(self, stream: Stream, rows: range) -> NDArray[Any]:
        """Σ y (x·w_i) x, as (dim, width)."""
        blocks = -(-min(self.chunk_rows, len(rows)) // TILE)

        def over(part: range) -> NDArray[Any]:
            sums = [correlate(stream, part.start, part.stop, blocks, *group) for group in self._groups]
            return (sums[0] if len(sums) == 1 else np.hstack(sums))[: self._dim, : self._width]

        if self._dim * len(rows) < _THREADED_BITS:
            return over(rows)
        threads = torch.get_num_threads()
        parts = chunks(rows, min(-(-len(rows) // threads), _TASK_BITS // self._dim))
        with ThreadPoolExecutor(threads) as pool:
            return np.asarray(sum(pool.map(over, parts)))


class DenseProducts:
    """The two products as matrix multiplications, on rows that are drawn and unpacked on the device."""

    bytes_needed = staticmethod(Learner.bytes_needed)

    def __init__(self, options: Options, like: Tensor) -> None:
        self._dim, self._like, self.chunk_rows = options.dim, like, dense_rows(options, like)

    def load(self, columns: Floats) -> None:
        self._columns = torch.from_numpy(columns).to(self._like)

    def project(self, stream: Stream, rows: range) -> tuple[Tensor, Tensor]:
        inputs, labels = stream.dense(rows, self._dim, self._like)
        return inputs @ self._columns, labels

    def correlate(self, stream: Stream, rows: range) -> NDArray[Any]:
        sums = torch.zeros_like(self._columns)
        for part in chunks(rows, self.chunk_rows):
            inputs, labels = stream.dense(part, self._dim, self._like)
            sums.addmm_(inputs.T, (inputs @ self._columns).mul_(labels[:, None]))
        return sums.cpu().numpy()


def products_on(like: Tensor) -> type[LookupProducts | DenseProducts]:
    return LookupProducts if like.is_cpu else DenseProducts
