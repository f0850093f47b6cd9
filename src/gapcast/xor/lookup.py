"""Products with a matrix of packed bits, through lookup tables that fit in a core's first cache.

The sums of all subsets of a few rows of the dense factor are tabulated. A word of bits then picks its entries
and adds them up. Numba compiles the loops on first use, and caches them.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from gapcast.compiling import compiled
from gapcast.xor.samples import TILE, Stream, fill

LANES = 24
"""Columns of the dense factor that go through at once: three 256-bit registers of float32."""
_BITS = 5
_GROUPS = -(-TILE // _BITS)
_ENTRIES = 2**_BITS
_ROWS = _GROUPS * _ENTRIES


def _row(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """A pointer to one row of a (rows, LANES) array, as a vector."""
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    return builder.bitcast(builder.gep(data, [builder.mul(index, index.type(LANES))]), vector.as_pointer())


# Left to itself, Numba keeps so short a row in memory and adds it number by number.
@intrinsic
def _add_picked(_: Any, out: Any, row: Any, table: Any, word: Any) -> Any:
    """out[row] += the table's entry for each group of the word's bits."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target, bits = _row(context, builder, out, values[0], values[1]), values[3]
        terms = [builder.load(target, align=4)]
        for group in range(_GROUPS):
            entry = builder.and_(builder.lshr(bits, bits.type(group * _BITS)), bits.type(_ENTRIES - 1))
            index = builder.add(entry, bits.type(group * _ENTRIES))
            terms.append(builder.load(_row(context, builder, table, values[2], index), align=4))
        # Two chains, so that additions overlap.
        for index in range(2, len(terms)):
            terms[index % 2] = builder.fadd(terms[index % 2], terms[index])
        builder.store(builder.fadd(terms[0], terms[1]), target, align=4)

    return types.void(out, types.intp, table, types.uint64), generate


@intrinsic
def _extend(_: Any, table: Any, row: Any, base: Any, dense: Any, added: Any) -> Any:
    """table[row] = table[base] + dense[added]."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        old = builder.load(_row(context, builder, table, values[0], values[2]), align=4)
        new = builder.load(_row(context, builder, dense, values[3], values[4]), align=4)
        builder.store(builder.fadd(old, new), _row(context, builder, table, values[0], values[1]), align=4)

    return types.void(table, types.intp, types.intp, dense, types.intp), generate


@compiled
def add_product(tiles: NDArray[np.uint64], dense: NDArray[Any], out: NDArray[Any]) -> None:
    """out += B·dense, where bit k of tiles[i, j, r] is B[64i + r, 64j + k]. Both have `LANES` columns."""
    table = np.empty((_ROWS, LANES), dense.dtype)
    table[::_ENTRIES] = 0
    for column in range(tiles.shape[1]):
        for bit in range(TILE):
            start, size = bit // _BITS * _ENTRIES, 1 << bit % _BITS
            for entry in range(start, start + size):
                _extend(table, entry + size, entry, dense, column * TILE + bit)  # type: ignore[call-arg]
        for block in range(tiles.shape[0]):
            for row in range(TILE):
                _add_picked(out, block * TILE + row, table, tiles[block, column, row])  # type: ignore[call-arg]


@njit(inline="always")
def _swap(words: NDArray[np.uint64], size: int, mask: int) -> None:
    """In each square of twice the size, exchange the two corners that are off the diagonal."""
    shift, low_bits = np.uint64(size), np.uint64(mask)
    for start in range(0, len(words), 2 * size):
        for offset in range(size):
            upper, lower = np.uint64(start + offset), np.uint64(start + offset + size)
            moved = ((words[upper] >> shift) ^ words[lower]) & low_bits
            words[upper] ^= moved << shift
            words[lower] ^= moved


@compiled
def transpose_tiles(tiles: NDArray[np.uint64]) -> None:
    """Transpose each 64 × 64 square of bits in place."""
    for block in range(len(tiles)):
        words = tiles[block].reshape(-1)
        _swap(words, 32, 0x00000000FFFFFFFF)
        _swap(words, 16, 0x0000FFFF0000FFFF)
        _swap(words, 8, 0x00FF00FF00FF00FF)
        _swap(words, 4, 0x0F0F0F0F0F0F0F0F)
        _swap(words, 2, 0x3333333333333333)
        _swap(words, 1, 0x5555555555555555)


@compiled
def project(tiles: NDArray[np.uint64], weights: NDArray[Any], totals: NDArray[Any]) -> NDArray[Any]:
    """X·weights for the ±1 matrix X = 2B − 1, where `totals` are the sums of the weights' columns."""
    out = np.zeros((len(tiles) * TILE, LANES), weights.dtype)
    add_product(tiles, weights, out)
    for row in range(len(out)):
        for lane in range(LANES):
            out[row, lane] += out[row, lane] - totals[lane]
    return out


@compiled
def correlate(
    stream: Stream, start: int, stop: int, blocks: int, weights: NDArray[Any], totals: NDArray[Any]
) -> NDArray[Any]:
    """Σ y·x·(x·weights) over the rows from `start` to `stop`, drawn `blocks` tiles high at a time."""
    tiles, labels = np.empty((blocks, stream.words, TILE), np.uint64), np.empty(blocks * TILE, np.float32)
    sums, offsets = np.zeros(weights.shape, weights.dtype), np.zeros(LANES, weights.dtype)
    for first in range(start // TILE * TILE, stop, blocks * TILE):
        drawn = tiles[: min(blocks, (stop - first + TILE - 1) // TILE)]
        fill(stream, max(start, first), stop, drawn, labels)
        pulls = project(drawn, weights, totals)
        for row in range(len(pulls)):
            for lane in range(LANES):
                pulls[row, lane] *= labels[row]
                offsets[lane] += pulls[row, lane]
        transpose_tiles(drawn)
        add_product(drawn.transpose(1, 0, 2), pulls, sums)
    for row in range(len(sums)):
        for lane in range(LANES):
            sums[row, lane] += sums[row, lane] - offsets[lane]
    return sums
