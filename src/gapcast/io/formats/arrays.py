"""Formats that hold bare arrays: NumPy's npz and npy, and MNIST's idx."""

import io
import math
import re
import tokenize
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gapcast.errors import InputError, listing
from gapcast.io.formats.source import ZIP_ERRORS, ReadOptions, Table, check_shape, name_cells, read_bytes

IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
# A matrix is a table if it has no more columns than this, or has this share of its cells filled.
_MOST_DENSE_COLUMNS, _DENSE_SHARE = 1000, 0.1
# The stored value, its float64 copy and the copy in a DataFrame.
CELL_BYTES = 24
_FEATURES = ("x", "x_train", "train_x", "train_images")
_LABELS = ("y", "y_train", "train_y", "train_labels", "labels", "label", "target")


def matrix_table(
    path: Path, features: NDArray[Any], labels: NDArray[Any] | None, indices: Sequence[int] | None = None
) -> Table:
    """The label, and then the features x1, x2, ... or as `indices` numbers them. Images are flattened."""
    width = math.prod(features.shape[1:])
    check_shape(path, len(features), width, CELL_BYTES)
    cells = pd.DataFrame(_for_pandas(path, features.reshape(len(features), width)), copy=False)
    names = [f"x{index}" for index in (range(1, width + 1) if indices is None else indices)]
    if labels is not None:
        if labels.shape[:1] != features.shape[:1] or labels.size != len(features):
            raise InputError(f"{path} has {len(features):,} rows, and labels of shape {labels.shape}.")
        cells = pd.concat([pd.Series(_for_pandas(path, labels.ravel())), cells], axis=1)
        names = ["label", *names]
    return Table(path, name_cells(cells, names, path), label="label", declared=True)


def _for_pandas(path: Path, array: NDArray[Any]) -> NDArray[Any]:
    """The array in this machine's byte order, and with bytes as text."""
    if array.dtype.kind == "V":
        raise InputError(f"{path} holds records of type {array.dtype}. Save one array for each column.")
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def parse_idx(path: Path, content: bytes) -> NDArray[Any]:
    """Two zero bytes, the type, the number of axes, each axis's length, and then the values."""
    try:
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4).tolist()
        return np.frombuffer(content, IDX_TYPES[content[2]], offset=4 + 4 * len(shape)).reshape(shape)
    except (ValueError, IndexError, KeyError) as error:
        raise InputError(f"{path} is a damaged idx file: its size does not match its header.") from error


def read_idx(path: Path, content: bytes) -> Table:
    images = parse_idx(path, content)
    if images.ndim < 2:
        raise InputError(f"{path} holds labels. Give the file of images; its labels are found beside it.")
    beside = path.with_name(re.sub(r"idx\d", "idx1", path.name.replace("images", "labels")))
    labels = parse_idx(beside, read_bytes(beside)) if beside != path and beside.is_file() else None
    check_shape(path, len(images), math.prod(images.shape[1:]), CELL_BYTES)
    return matrix_table(path, images / 255 if images.dtype == np.uint8 else images, labels)


def read_numpy(path: Path, content: bytes, options: ReadOptions) -> Table:
    try:
        # NumPy warns of a header from Python 2 before reading it, and of an absurd shape before refusing it.
        with warnings.catch_warnings(action="ignore"):
            loaded = np.load(io.BytesIO(content), allow_pickle=False)
            arrays = {"x": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    # NumPy parses an array's header as Python source.
    except (*ZIP_ERRORS, MemoryError, OverflowError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise InputError(
            f"{path} is damaged or holds Python objects, which are never loaded: {error}"
        ) from error
    arrays = {name: array for name, array in arrays.items() if np.ndim(array)}
    if len(arrays) == 1 and (records := next(iter(arrays.values()))).dtype.names:
        arrays = {name: records[name] for name in records.dtype.names}
    if len({array.shape for array in arrays.values()}) == 1 and next(iter(arrays.values())).ndim == 1:
        check_shape(path, len(next(iter(arrays.values()))), len(arrays), CELL_BYTES)
        cells = pd.DataFrame({name: _for_pandas(path, array) for name, array in arrays.items()})
        return Table(path, name_cells(cells, list(arrays), path), declared=True)
    tables = [name for name, array in arrays.items() if array.size > len(array) or name.lower() in _FEATURES]
    features = _pick(tables, _FEATURES)
    if features is None:
        raise InputError(
            f"{path} needs one array of rows named X, and labels named y. It has {listing([*arrays])}."
        )
    columns = [name for name in arrays if name != features and len(arrays[name]) == len(arrays[features])]
    labels = options.target if options.target in columns else _pick(columns, _LABELS)
    table = matrix_table(path, arrays[features], None if labels is None else arrays[labels])
    notes = (f"Read the arrays {features!r} and {labels!r} of {path.name}.",) if len(arrays) > 2 else ()
    if labels is not None:
        name_cells(table.cells, [labels, *table.cells.columns[1:]], path)
    return replace(table, label="y" if labels is None else labels, notes=notes)


def _pick(names: list[str], usual: tuple[str, ...]) -> str | None:
    """The only name that is a usual one, or else the only name."""
    known = [name for name in names if name.lower() in usual] or names
    return known[0] if len(known) == 1 else None


def stays_sparse(rows: int, columns: int, filled: int) -> bool:
    """Whether a matrix is better read as counts of words are, and not as a table of measurements."""
    return columns > _MOST_DENSE_COLUMNS and filled < _DENSE_SHARE * rows * columns
