"""CSV, TSV and their kin, read as text cells. What the cells mean is decided later.

Python's reader takes any file, and says which line is wrong. Arrow's is many times as fast, and is used
wherever it is sure to give the same cells.
"""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gapcast.arrays import Indices
from gapcast.errors import InputError
from gapcast.io.formats.layout import HEAD_ROWS, ROW_NAMES_ADVICE, Layout, is_value
from gapcast.io.formats.source import ReadOptions, Table, check_shape, open_text

# The comma comes late because it is also a decimal mark, and the space because it is also part of text.
_SEPARATORS = "\t;|, "
# The corner of the file by which the separator is chosen.
_SNIFFED_ROWS, _SNIFFED_COLUMNS = 50, 1000
# A short text and its offset in Arrow.
_CELL_BYTES = 12
# Small enough to stay in the processor's cache.
_BLOCK_BYTES = 2**20
# Each of Arrow's blocks must hold whole rows, so a wide table's are larger.
_BLOCK_BYTES_PER_COLUMN = 4096
# Cells move from Python strings to Arrow in batches of this many.
_BATCH_CELLS = 2**20
# The size in bytes from which it pays to parse numbers while reading.
_LARGE = 2**24
_GAPS_AMONG_NUMBERS = ["", "?", "NA", "N/A", "NaN", "null"]
# Columns of decimals that stay text, to show the decimal mark to columns such as "1,234".
_WITNESS_COLUMNS = 2


class _SeparatorScore(NamedTuple):
    """Compared field by field, and the highest wins."""

    splits_most_rows_alike: bool
    values: int
    rows_alike: int


def read_delimited(path: Path, content: bytes, options: ReadOptions) -> Table:
    # The default refuses a long text in one cell.
    csv.field_size_limit(2**31 - 1)
    filled_lines = filter(str.strip, open_text(content, options))
    sniffed = list(itertools.islice(filled_lines, _SNIFFED_ROWS))
    separator = _find_separator(sniffed)
    rows = _parse_rows(path, open_text(content, options), separator)
    head = _take_head(rows)
    # A decimal comma also makes each row a cell longer than the header, but R quotes its row names.
    may_have_row_names = separator != "," or all(line.startswith('"') for line in sniffed[-2:])
    layout = Layout.find(path, [row for _, row in head], options, may_have_row_names=may_have_row_names)
    body, cells = head[layout.first_data_row :], None
    first_column_is_named = bool(layout.names and layout.names[0])
    if first_column_is_named and _may_hide_row_names(
        [row for _, row in body], layout.width, sniffed[-1], separator
    ):
        raise InputError(
            f"{path}: its rows are one cell longer than its header, and end in an empty cell, so the columns "
            f"may be shifted. {ROW_NAMES_ADVICE} Otherwise remove the separator at the end of each row."
        )
    line_count = _count(content, "\n") + (not content.endswith(b"\n"))
    check_shape(path, line_count, layout.width, _CELL_BYTES)
    if body and options.encoding.startswith("utf-8"):
        width = next((len(row) for _, row in body if row), 0)
        lines = np.arange(body[0][0], line_count + 1)
        read_with_arrow = partial(_read_with_arrow, content, separator, layout, lines, width)
        # Parsing numbers on the way saves a pass over a large file. Labels must keep their spelling.
        if len(content) > _LARGE and not options.labelled:
            cells = read_with_arrow(_measurement_columns([row for _, row in body if len(row) == width]))
        if cells is None:
            cells = read_with_arrow([])
    if cells is None:
        cells = _collect(path, layout, itertools.chain(body, rows))
    return layout.table(path, cells, "line")


def _take_head(rows: Iterator[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """The rows by which the layout is judged. Empty ones are included, but do not count."""
    head, filled = [], 0
    for line, row in rows:
        head.append((line, row))
        filled += bool("".join(row).strip())
        if filled == HEAD_ROWS:
            break
    return head


def _may_hide_row_names(rows: list[list[str]], width: int, line: str, separator: str) -> bool:
    """Whether rows that seem to end in a spare separator may be R's, numbered and with an empty last column.

    `line` is one of them as typed. R quotes no number but the row's, and without quotes mostly uses tabs.
    """
    rows = [row for row in rows if row]
    if not rows or any(len(row) != width + 1 or row[-1] for row in rows):
        return False
    first, *others = line.split(separator)
    if re.fullmatch(r'"\d+"', first):
        return any(map(is_value, others))
    counts_from_one = all(row[0] == str(number) for number, row in enumerate(rows, 1))
    return separator == "\t" and len(rows) > 1 and counts_from_one


def _measurement_columns(rows: list[list[str]]) -> list[int]:
    """The columns that plainly have a decimal point, and vary too much to be codes such as 1.1 and 1.10."""
    columns = []
    for index, cells in enumerate(zip(*rows, strict=True)):
        numbers = [cell for cell in cells if cell not in _GAPS_AMONG_NUMBERS]
        if (
            2 * len(set(numbers)) > len(numbers)
            and all(re.fullmatch(r"[-+.\de]+", cell) for cell in numbers)
            # With three decimals, the point may group thousands.
            and any(re.fullmatch(r"-?\d+\.(\d\d?|\d{4,})", cell) for cell in numbers)
        ):
            columns.append(index)
    return columns[_WITNESS_COLUMNS:]


def _count(content: bytes, character: str) -> int:
    """How often an ASCII character occurs. Several times as fast as `bytes.count`."""
    codes = np.frombuffer(content, np.uint8)
    blocks = (codes[start : start + _BLOCK_BYTES] for start in range(0, len(codes), _BLOCK_BYTES))
    return sum(int(np.count_nonzero(block == ord(character))) for block in blocks)


def _find_separator(lines: list[str]) -> str:
    """Of the separators that split most lines alike, the one that yields the most numbers and dates."""
    scores: dict[str, _SeparatorScore] = {}
    for separator in _SEPARATORS:
        try:
            rows = list(csv.reader(map(str.strip if separator == " " else str, lines), **_dialect(separator)))
        except csv.Error:
            continue
        rows = [row for row in rows if "".join(row).strip()]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not rows or 2 * widths.total() < len(rows):
            continue
        rows_alike = max(widths.values())
        cells = [cell.strip() for row in rows for cell in row[:_SNIFFED_COLUMNS]]
        # A cell that holds another separator is no value: "1,5 2,5" is two.
        values = sum(
            is_value(cell) and " " not in cell and cell.count(",") < 2 and cell[-1] != "," for cell in cells
        )
        convincing = 2 * values >= len(cells) and all(rows_alike >= s.rows_alike for s in scores.values())
        if separator != " " or not scores or convincing:
            scores[separator] = _SeparatorScore(2 * rows_alike >= len(rows), values, rows_alike)
    return max(scores, key=scores.__getitem__, default="\t")


def _dialect(separator: str) -> dict[str, Any]:
    return {"delimiter": separator, "skipinitialspace": True}


def _parse_rows(path: Path, text: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line that it starts on."""
    spaces_after_quote = re.compile(rf'" +(?={re.escape(separator)}|$)')
    lines = (line.strip() + "\n" if separator == " " else spaces_after_quote.sub('"', line) for line in text)
    reader = csv.reader(lines, strict=True, **_dialect(separator))
    line = 1
    try:
        for row in reader:
            if _swallowed_rows(row, line_breaks := reader.line_num - line, separator):
                raise csv.Error(f"one cell holds the next {line_breaks} rows")
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}: line {line} is not well-formed ({error}). Is a quote left open?"
        ) from error


def _swallowed_rows(row: list[str], line_breaks: int, separator: str) -> bool:
    """Whether a cell holds several lines with a row's separators on each, as between two stray quotes."""
    separators_per_row = max(2, len(row) - 1)
    return line_breaks > 1 and max(cell.count(separator) for cell in row) >= line_breaks * separators_per_row


def _collect(path: Path, layout: Layout, rows: Iterable[tuple[int, list[str]]]) -> pd.DataFrame:
    """Columns of text from the data rows and their line numbers."""
    # A blank line is no row, but a line of empty cells is one.
    data = ((line, row) for line, row in rows if len(row) >= min(2, layout.width) or "".join(row).strip())
    lines: list[int] = []
    chunks: list[list[pa.Array]] = [[] for _ in range(layout.width)]
    while batch := list(itertools.islice(data, 1 + _BATCH_CELLS // layout.width)):
        lines += [line for line, _ in batch]
        fitted = (layout.fit(path, line, row) for line, row in batch)
        for column, cells in zip(chunks, zip(*fitted, strict=True), strict=True):
            column.append(pa.array([cell or None for cell in cells], pa.string()))
    return _as_frame([pa.chunked_array(column, pa.string()) for column in chunks], lines)


def _read_with_arrow(
    content: bytes, separator: str, layout: Layout, lines: Indices, width: int, float_columns: list[int]
) -> pd.DataFrame | None:
    """The cells, or None unless each of `lines` is blank or plainly one row of `width` cells."""
    if width < layout.width or not len(lines):
        return None
    if b'"' in content and (f'{separator} "'.encode() in content or _count(content, '"') % 2):
        return None
    if separator == " " and re.search(rb"  |\n | \r?\n", content):
        return None
    names = [str(index) for index in range(width)]
    types = dict.fromkeys(names, pa.string()) | {names[index]: pa.float64() for index in float_columns}
    block_size = max(2 * _BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * width)
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(
                skip_rows=lines[0] - 1, column_names=names, block_size=min(block_size, 2**31 - 1)
            ),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=_GAPS_AMONG_NUMBERS),
        )
    except pa.ArrowInvalid:
        return None
    if len(lines) > len(table):
        codes = np.frombuffer(content, np.uint8)
        starts = np.append(0, np.flatnonzero(codes == ord("\n")) + 1)
        lines = lines[~np.isin(codes[starts[lines - 1]], list(b"\r\n"))]
    columns = [_empty_to_null(column) if column.type == pa.string() else column for column in table.columns]
    if len(lines) != len(table) or any(extra.null_count < len(extra) for extra in columns[layout.width :]):
        return None
    return _as_frame(columns[: layout.width], lines)


def _empty_to_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow has one list of null words for all columns, and in text NA may be a class or a category."""
    filled = pc.binary_length(column).cast(pa.bool_())
    return column if pc.all(filled).as_py() else pc.if_else(filled, column, None)


def _as_frame(columns: list[pa.ChunkedArray], lines: list[int] | Indices) -> pd.DataFrame:
    table = pa.table(columns, names=[str(index) for index in range(len(columns))])
    cells: pd.DataFrame = table.to_pandas(types_mapper=pd.ArrowDtype)
    cells.index = pd.Index(lines, dtype="int64")
    return cells
