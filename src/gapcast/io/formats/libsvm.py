"""LIBSVM files: on each line a label, and then index:value for each feature that is not zero."""

import io
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from gapcast.errors import InputError
from gapcast.io.formats.arrays import CELL_BYTES, matrix_table, stays_sparse
from gapcast.io.formats.source import ReadOptions, Table, check_shape

_LABEL = re.compile(r"[-+.\deE,]+")
_PAIR = re.compile(r"(qid|\d+):[^:]+")
# Up to this many columns that no row mentions are kept as zeros, so that the others keep their positions
# for a later file of another format. More would cost time and memory that the file's size does not justify.
_MAX_UNMENTIONED_COLUMNS = 1000


def is_libsvm(lines: Iterable[str]) -> bool:
    """Judged by the first line with more than a label, since a row of zeros is a label alone."""
    for label, *pairs in filter(None, map(_words, lines)):
        if not _LABEL.fullmatch(label):
            return False
        if pairs:
            return all(map(_PAIR.fullmatch, pairs))
    return False


def read_libsvm(path: Path, text: Iterable[str], options: ReadOptions) -> Table:
    """The columns are named by the file's own indices: x0 is there only if the file mentions index 0."""
    from sklearn.datasets import load_svmlight_file

    lines = {number: row for number, line in enumerate(text, 1) if (row := line.partition("#")[0].strip())}
    stream = io.BytesIO("\n".join(lines.values()).encode())
    try:
        # Left to guess the first index, it could shift one file's columns against another's.
        matrix, _ = load_svmlight_file(stream, zero_based=True)
    except (ValueError, OverflowError) as error:
        line = list(lines)[stream.getvalue().count(b"\n", 0, stream.tell() - 1)]
        raise InputError(f"{path}: line {line} is not well-formed LIBSVM: {str(error)[:200]}") from error
    check_shape(path, len(lines), matrix.shape[1], 0)
    indices = np.unique(matrix.indices).tolist()
    is_wide = options.sparse == "if wide" and stays_sparse(len(lines), len(indices), matrix.nnz)
    if is_sparse := is_wide or options.sparse == "always":
        indices = []
    elif matrix.shape[1] - len(indices) <= _MAX_UNMENTIONED_COLUMNS:
        indices = list(range(0 if 0 in indices else 1, matrix.shape[1]))
    check_shape(path, len(lines), len(indices), CELL_BYTES)
    labels = np.array([row.split(maxsplit=1)[0] for row in lines.values()], dtype=object)
    table = matrix_table(path, matrix[:, indices].toarray(), labels, indices)
    table.cells.index = pd.Index(list(lines), name=f"{path}, line")
    return replace(table, omits_zeros=True, declared=False, sparse=matrix if is_sparse else None)


def align_libsvm(table: Table, features: list[str], target: str | None) -> pd.DataFrame:
    """A later LIBSVM file's cells under training's names, with zeros for the features that it omits."""
    # Then x1, x2, ... are that file's own indices, and it may have counted from 0 without using index 0.
    trained_on_libsvm = target == table.label
    cells = table.cells.drop(columns=table.label)
    indices = [int(name[1:]) for name in cells.columns]
    first, last = (0 if 0 in indices else 1), max(indices, default=0)
    width = last - first + 1
    if not all(re.fullmatch(r"x\d+", name) for name in features):
        if width != len(features):
            raise InputError(
                f"{table.path} has {width} columns, which are matched by position, and training had "
                f"{len(features)} besides the label."
            )
        names = [features[index - first] for index in indices]
    elif first == 1 or "x0" in features or (trained_on_libsvm and f"x{last}" == features[-1]):
        names = list(cells.columns)
    elif not trained_on_libsvm or f"x{width}" == features[-1]:
        names = [f"x{index + 1}" for index in indices]
    else:
        raise InputError(
            f"{table.path} uses index 0, and the training file did not, so their columns may be one apart. "
            "Write both files with indices from 1."
        )
    cells = cells.set_axis(names, axis=1).reindex(columns=features, fill_value=0.0)
    labels = table.cells.iloc[:, 0].rename(target or table.label)
    return pd.concat([labels, cells], axis=1)


def _words(line: str) -> list[str]:
    return line.partition("#")[0].split()
