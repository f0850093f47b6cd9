"""Tables that people open in a spreadsheet."""

import re
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gapcast.store.staging import Writer, write_files

_FORMULA = r"^([=+\-@\t\r])"
# A lone sign and a plain number are no formulas.
_HARMLESS = r"^[-+](\d+[.,]?\d*)?$"


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Whole or not at all: as Parquet or TSV if the name ends so, and otherwise as CSV."""
    writers: dict[str, Writer] = {
        ".parquet": partial(_write_parquet, table),
        ".tsv": partial(write_csv, table, separator="\t"),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    write_files({path: writers.get(path.suffix.lower(), partial(write_csv, table))})


def write_csv(table: pd.DataFrame, sink: Path | pa.NativeFile, separator: str = ",") -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    columns = [_inert(pa.array(column)) for _, column in table.items()]
    names = [re.sub(_FORMULA, r"'\1", str(name)) for name in table.columns]
    options = pyarrow.csv.WriteOptions(delimiter=separator)
    # Python opens the file, since Arrow takes only names that are UTF-8.
    with sink.open("wb") if isinstance(sink, Path) else nullcontext(sink) as stream:
        pyarrow.csv.write_csv(pa.table(columns, names), stream, options)


def _write_parquet(table: pd.DataFrame, path: Path) -> None:
    path.write_bytes(table.to_parquet())


def _inert(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        return _inert(cells.dictionary).take(cells.indices)
    if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        return cells
    guarded = pc.replace_substring_regex(cells, _FORMULA, r"'\1")
    return pc.if_else(pc.match_substring_regex(cells, _HARMLESS), cells, guarded)
