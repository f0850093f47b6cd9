"""Parquet files, with the types that they declare."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from gapcast.errors import InputError
from gapcast.io.formats.source import Table, check_shape, check_size, name_cells

# A value in Arrow, and its copy in pandas.
_CELL_BYTES = 16


def read_parquet(path: Path, content: bytes) -> Table:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(path, sum(group.total_byte_size for group in groups))
        check_shape(path, file.metadata.num_rows, file.metadata.num_columns, _CELL_BYTES)
        columns = file.read()
        # Arrow's reader trusts the file that its text is UTF-8 and its category codes are in range.
        columns.validate(full=True)
        cells = columns.to_pandas(date_as_object=False, types_mapper=_nullable_types(columns).get)
    except InputError:
        raise
    # pandas describes its frame in JSON inside the file, and damage there gives Python's own errors.
    except (pa.ArrowException, OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from error
    # pandas stores its index too. Only one with a name is the user's own column.
    cells = cells.reset_index(drop=None in cells.index.names, allow_duplicates=True)
    return Table(path, name_cells(cells, [str(name) for name in cells.columns], path), declared=True)


def _nullable_types(columns: pa.Table) -> dict[pa.DataType, pd.ArrowDtype]:
    """Types for integers and booleans with gaps, which pandas would turn into floats and objects."""
    return {
        column.type: pd.ArrowDtype(column.type)
        for column in columns.columns
        if column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type))
    }
