"""CSV, TSV and their kin, read as text cells. What the cells mean is decided later."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from gapcast.arrays import Indices
from gapcast.errors import InputError
from gapcast.io.formats.layout import HEAD_ROWS, Layout, as_frame, is_value
from gapcast.io.formats.source import ReadOptions, Table, check_shape, open_text

# The comma comes late because it is also a decimal mark, and the space because it is also part of text.
_SEPARATORS = "\t;|, "
_SNIFFED_ROWS = 50
_BLOCK = 2**20
_LARGE = 2**24
_GAPS = ["", "?", "NA", "N/A", "NaN", "null"]


def read_delimited(path: Path, content: bytes, options: ReadOptions) -> Table:
    # The default refuses a long text in one cell.
    csv.field_size_limit(2**31 - 1)
    separator = _find_separator(list(itertools.islice(open_text(content, options), _SNIFFED_ROWS)))
    rows = _rows(path, open_text(content, options), separator)
    head = list(itertools.islice(rows, HEAD_ROWS))
    layout = Layout.find(path, [row for _, row in head], options)
    lines = _count(content, "\n") + (not content.endswith(b"\n"))
    check_shape(path, lines, layout.width, 12)
    body, cells = head[layout.first_data_row :], None
    if body and options.encoding.startswith("utf-8"):
        width = next((len(row) for _, row in body if row), 0)
        regular = partial(_read_regular, content, separator, layout, np.arange(body[0][0], lines + 1), width)
        # Parsing numbers on the way saves a pass over a large file. Labels must keep their spelling.
        if len(content) > _LARGE and not options.labelled:
            cells = regular(_plain_decimals([row for _, row in body if len(row) == width]))
        if cells is None:
            cells = regular([])
    if cells is None:
        cells = layout.collect(path, itertools.chain(body, rows))
    return layout.table(path, cells, "line")


def _plain_decimals(rows: list[list[str]]) -> list[int]:
    """The columns that plainly have a decimal point, but for two that stay text to prove it to the others."""
    return [
        index
        for index, cells in enumerate(zip(*rows, strict=True))
        if all(cell in _GAPS or re.fullmatch(r"[-+.\de]+", cell) for cell in cells)
        and any(re.fullmatch(r"-?\d+\.(\d\d?|\d{4,})", cell) for cell in cells)
    ][2:]


def _count(content: bytes, character: str) -> int:
    """Several times as fast as `bytes.count`."""
    codes = np.frombuffer(content, np.uint8)
    blocks = (codes[start : start + _BLOCK] for start in range(0, len(codes), _BLOCK))
    return sum(int(np.count_nonzero(block == ord(character))) for block in blocks)


def _find_separator(lines: list[str]) -> str:
    """Of those that split most lines alike, the one that yields the most numbers and dates."""
    scores: dict[str, tuple[bool, int, int]] = {}
    for separator in _SEPARATORS:
        try:
            rows = list(csv.reader(map(str.strip if separator == " " else str, lines), **_dialect(separator)))
        except csv.Error:
            continue
        rows = [row for row in rows if "".join(row).strip()]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not rows or 2 * widths.total() < len(rows):
            continue
        alike = max(widths.values())
        cells = [cell.strip() for row in rows for cell in row[:1000]]
        # A cell that holds another separator is no value: "1,5 2,5" is two.
        values = sum(
            is_value(cell) and " " not in cell and cell.count(",") < 2 and cell[-1] != "," for cell in cells
        )
        beats_others = 2 * values >= len(cells) and all(alike >= other for *_, other in scores.values())
        if separator != " " or not scores or beats_others:
            scores[separator] = (2 * alike >= len(rows), values, alike)
    return max(scores, key=scores.__getitem__, default="\t")


def _dialect(separator: str) -> dict[str, Any]:
    return {"delimiter": separator, "skipinitialspace": True}


def _rows(path: Path, text: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line that it starts on."""
    after_quote = re.compile(rf'" +(?={re.escape(separator)}|$)')
    lines = (line.strip() + "\n" if separator == " " else after_quote.sub('"', line) for line in text)
    reader = csv.reader(lines, strict=True, **_dialect(separator))
    line = 1
    try:
        for row in reader:
            if (breaks := reader.line_num - line) > 1 and max(
                cell.count(separator) for cell in row
            ) >= breaks * max(2, len(row) - 1):
                raise csv.Error(f"one cell holds the next {breaks} rows")
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}: line {line} is not well-formed ({error}). Is a quote left open?"
        ) from error


def _read_regular(
    content: bytes, separator: str, layout: Layout, lines: Indices, width: int, numbers: list[int]
) -> pd.DataFrame | None:
    """Arrow's fast reader, or None unless each of `lines` is blank or plainly one row of `width` cells."""
    if width < layout.width or not len(lines):
        return None
    if b'"' in content and (f'{separator} "'.encode() in content or _count(content, '"') % 2):
        return None
    if separator == " " and re.search(rb"  |\n | \r?\n", content):
        return None
    names = [str(index) for index in range(width)]
    types = dict.fromkeys(names, pa.string()) | {names[index]: pa.float64() for index in numbers}
    try:
        columns = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(
                skip_rows=lines[0] - 1, column_names=names, block_size=max(2 * _BLOCK, 4096 * width)
            ),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=_GAPS, strings_can_be_null=True),
        )
    except pa.ArrowInvalid:
        return None
    if len(lines) > len(columns):
        codes = np.frombuffer(content, np.uint8)
        starts = np.append(0, np.flatnonzero(codes == ord("\n")) + 1)
        lines = lines[~np.isin(codes[starts[lines - 1]], list(b"\r\n"))]
    if len(lines) != len(columns) or any(c.null_count < len(c) for c in columns.columns[layout.width :]):
        return None
    return as_frame(columns.select(range(layout.width)), lines)
