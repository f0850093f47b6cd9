"""Formats that declare their columns: Parquet, ARFF and LIBSVM."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from gapcast.errors import InputError
from gapcast.io.formats.arrays import matrix_table
from gapcast.io.formats.source import Table, check_shape, check_size, name_cells

ARFF = re.compile(r"(\s*%[^\n]*\n)*+\s*@(relation|attribute)\s", re.IGNORECASE)
# Rows of zeros are a label alone.
LIBSVM = re.compile(r"(\s*(#[^\n]*|[-+.\d]+) *\n)*+\s*[-+.\de,]+([ \t]+(qid|\d+):[^\s:]+)+[ \t]*(#|\n|$)")
_ATTRIBUTE = re.compile(r"""\s*@attribute\s+('(?:\\.|[^'])*'|"[^"]*"|[^\s{]+)\s*(.*)""", re.IGNORECASE)


def read_parquet(path: Path, content: bytes) -> Table:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(path, sum(group.total_byte_size for group in groups))
        check_shape(path, file.metadata.num_rows, file.metadata.num_columns, 16)
        cells = file.read().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from error
    # pandas stores its index too. Only one with a name is the user's own column.
    cells = cells.reset_index(drop=None in cells.index.names, allow_duplicates=True)
    return Table(path, name_cells(cells, [str(name) for name in cells.columns], path))


def read_arff(path: Path, text: str) -> Table:
    import arff

    lines, names = text.split("\n"), []
    start = next((index for index, line in enumerate(lines, 1) if line.strip().lower() == "@data"), 0)
    if not start:
        raise InputError(f"{path} has no @data line.")
    for index, line in enumerate(lines[:start]):
        # The library refuses repeated names and dates, so it sees neither.
        if attribute := _ATTRIBUTE.match(line):
            names.append(attribute[1].strip("'\""))
            kind = "string" if attribute[2].lower().startswith("date") else attribute[2]
            lines[index] = f"@attribute a{index} {re.sub('(?i)^integer', 'real', kind)}"
    numbers = [index for index, line in enumerate(lines, 1) if index > start and line.strip()[:1] not in "%"]
    check_shape(path, len(numbers), len(names), 60)
    try:
        decoded = arff.loads("\n".join(line.strip() for line in lines))
    except arff.ArffException as error:
        raise InputError(f"{path} is not a well-formed ARFF file: {_message(error)}") from error
    values = np.array(decoded["data"], dtype=object).reshape(-1, len(names))
    columns = {
        name: pd.Categorical(cells)
        if isinstance(kind, list)
        else cells
        if kind == "STRING"
        else cells.astype(float)
        for (name, kind), cells in zip(decoded["attributes"], values.T, strict=True)
    }
    return Table(path, name_cells(pd.DataFrame(columns, index=numbers), names, path, "line", numbered=True))


def _message(error: Exception) -> str:
    try:
        return str(error)[:200]
    # The library formats the user's own text with %.
    except (TypeError, ValueError):
        return f"see line {vars(error).get('line')}."


def read_libsvm(path: Path, text: str) -> Table:
    from sklearn.datasets import load_svmlight_file

    lines = {index: line for index, line in enumerate(text.split("\n"), 1) if line.partition("#")[0].strip()}
    stream = io.BytesIO("\n".join(lines.values()).encode())
    try:
        # Left to guess the first index, it could shift one file's columns against another's.
        matrix, _ = load_svmlight_file(stream, zero_based=True)
    except (ValueError, OverflowError) as error:
        line = list(lines)[stream.getvalue().count(b"\n", 0, stream.tell() - 1)]
        raise InputError(f"{path}: line {line} is not well-formed LIBSVM: {error}") from error
    check_shape(path, len(lines), matrix.shape[1], 24)
    labels = np.array([line.split(maxsplit=1)[0].partition("#")[0] for line in lines.values()])
    first = 0 if (matrix.indices == 0).any() else 1
    table = matrix_table(path, matrix[:, first:].toarray(), labels, first)
    table.cells.index = pd.Index(list(lines), name=f"{path}, line")
    return Table(path, table.cells, label=table.label, omits_zeros=True)
