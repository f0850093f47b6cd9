"""Weka's ARFF files, dense or sparse.

No CSV reader can split their rows: commas and spaces both separate, both kinds of quote enclose, and a row
may end in a weight or a comment. So one pattern cuts every line into tokens, and Arrow converts them.
"""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapcast.arrays import Floats, Indices
from gapcast.errors import InputError
from gapcast.io.formats.java_dates import has_short_year, parse_dates, strptime_format
from gapcast.io.formats.source import Table, check_shape, name_cells

_QUOTES = ("'", '"')
_QUOTED = re.compile(r"""'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*\"""")
# A word, a brace, quoted text, or the rest of the line after a comment sign or an unclosed quote. The
# alternatives start differently, and only the last fallback can rescan a line, so the time is linear.
_TOKEN = re.compile(rf"""[^\0- ,{{}}%'"][^\0- ,{{}}%]*|[{{}}]|{_QUOTED.pattern}|[%'"].*""")
_TOKEN_OR_EMPTY_CELL = re.compile(rf"{_TOKEN.pattern}|(?<![^,])(?=[ \t]*(?:,|$))")
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|.)")
_CONTROL_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}
_RELATION = re.compile(r"\s*@relation\b", re.IGNORECASE)
_GAPS = ["?", ""]
# A spelling that leaves nothing open but the century.
_SHORT_YEAR_DATE = "%d %b %y %H:%M:%S.%f"
# A token, its offset and its position in the table, and then the value and its copy.
_CELL_BYTES = 40
# Tokens move from Python strings to Arrow in batches of this many.
_BATCH_TOKENS = 2**18


@dataclass(frozen=True)
class _Attribute:
    name: str
    kind: str
    """One of numeric, string, date and nominal."""
    levels: tuple[str, ...] = ()
    date_format: str = "ISO8601"


@dataclass(frozen=True)
class _Rows:
    tokens: pa.Array
    """Every value in the file's order, still in its quotes."""
    positions: Indices
    """(attributes, rows): where each cell is among the tokens, or −1 if a sparse row omits it."""
    lines: list[int]
    weights: Floats | None


def is_arff(lines: Iterable[str]) -> bool:
    """Whether the first line that is not a comment starts a header."""
    first = next((line for line in lines if line.strip("\t\n ,")[:1] not in ("", "%")), "")
    return bool(re.match(r"\s*@(relation|attribute)\s", first, re.IGNORECASE))


def read_arff(path: Path, text: Iterable[str]) -> Table:
    """Nominal attributes become categoricals, dates become datetimes, and an unquoted ? is null.

    Dates with two-digit years become text, so that training settles their century for all later files.
    """
    lines = enumerate(text, 1)
    attributes = _read_header(path, lines)
    rows = _read_rows(path, list(lines), len(attributes))
    columns = {index: _convert(path, attribute, rows, index) for index, attribute in enumerate(attributes)}
    cells = pd.DataFrame(columns, index=pd.Index(rows.lines, dtype="int64"))
    cells = name_cells(cells, [attribute.name for attribute in attributes], path, "line", numbered=True)
    short = [has_short_year(attribute.date_format) for attribute in attributes]
    return Table(path, cells, declared=True, weights=rows.weights, text_dates=tuple(cells.columns[short]))


def _malformed(path: Path, line: int, problem: object) -> InputError:
    return InputError(f"{path}: line {line} is not well-formed ARFF: {problem}.")


def _tokenize(line: str, pattern: re.Pattern[str] = _TOKEN) -> list[str]:
    """A line's tokens, without its comment. They keep their quotes, since '?' is a value and ? is not."""
    tokens: list[str] = pattern.findall(line.removesuffix("\n"))
    if tokens and tokens[-1].startswith("%"):
        tokens.pop()
    elif tokens and tokens[-1].startswith(_QUOTES) and not _QUOTED.fullmatch(tokens[-1]):
        raise ValueError("a quote is left open")
    return tokens


def _unquote(token: str) -> str:
    return _ESCAPE.sub(_unescape, token[1:-1]) if token.startswith(_QUOTES) else token


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    if len(code) == 1:
        return _CONTROL_CHARACTERS.get(code, code)
    return chr(int(code[1:], 16) if code.startswith("u") else int(code, 8))


def _read_header(path: Path, lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    """Consume the lines up to and including @data."""
    attributes: list[_Attribute] = []
    for number, line in lines:
        try:
            if _RELATION.match(line) or not (tokens := _tokenize(line)):
                continue
            keyword, *declaration = tokens
            if keyword.lower() == "@data" and attributes and not declaration:
                return attributes
            if keyword.lower() != "@attribute":
                raise ValueError("expected @attribute lines, and then @data on a line of its own")
            attributes.append(_parse_attribute(declaration))
        except ValueError as error:
            raise _malformed(path, number, error) from error
    raise InputError(f"{path} has no @data line.")


def _parse_attribute(tokens: list[str]) -> _Attribute:
    """As in Weka, whatever follows the type, such as a range, is ignored."""
    if len(tokens) < 2:
        raise ValueError("an attribute needs a name and a type. Quote a name that holds a % sign")
    name, kind, details = _unquote(tokens[0]), tokens[1].partition("[")[0].lower(), tokens[2:]
    if kind == "{":
        if "}" not in details:
            raise ValueError("its list of values lacks the closing }. Quote a value that holds a % sign")
        levels = map(_unquote, details[: details.index("}")])
        return _Attribute(name, "nominal", levels=tuple(dict.fromkeys(levels)))
    if kind in ("numeric", "real", "integer"):
        return _Attribute(name, "numeric")
    if kind == "date" and details and details[0] != "{":
        # People leave a format with a space in it unquoted.
        pattern = " ".join(map(_unquote, itertools.takewhile("{".__ne__, details)))
        return _Attribute(name, kind, date_format=strptime_format(pattern))
    if kind in ("date", "string"):
        return _Attribute(name, kind)
    if kind == "relational":
        raise ValueError("a relational attribute holds a table in each cell. Flatten it into plain columns")
    raise ValueError(
        f"{kind[:40]!r} is not numeric, string, date or a list of values. Quote a name that holds a space"
    )


def _read_rows(path: Path, lines: list[tuple[int, str]], width: int) -> _Rows:
    lines = [each for each in lines if (token := _TOKEN.search(each[1])) and not token[0].startswith("%")]
    check_shape(path, len(lines), width, _CELL_BYTES)
    positions = np.full((width, len(lines)), -1, dtype=np.intp)
    weights = np.full(len(lines), np.nan)
    batches, batch, total = [], [], 0
    for row, (number, line) in enumerate(lines):
        try:
            columns, values, weights[row] = _parse_row(line, width)
        except ValueError as error:
            raise _malformed(path, number, error) from error
        positions[columns, row] = np.arange(total, total + len(values))
        total += len(values)
        batch += values
        if len(batch) >= _BATCH_TOKENS:
            batches.append(pa.array(batch, pa.large_string()))
            batch = []
    tokens = pa.concat_arrays([*batches, pa.array(batch, pa.large_string())])
    given = None if np.isnan(weights).all() else np.nan_to_num(weights, nan=1.0)
    return _Rows(tokens, positions, [number for number, _ in lines], given)


def _parse_row(line: str, width: int) -> tuple[slice | list[int], list[str], float]:
    """The columns that a row gives, their values, and its weight or NaN."""
    values, weight = _split_weight(_tokenize(line))
    columns: slice | list[int] = slice(None)
    if values[0] == "{" and values[-1] == "}":
        indices, values = values[1:-1:2], values[2:-1:2]
        if len(indices) != len(values) or not all(map(str.isdecimal, indices)):
            raise ValueError("a sparse row must be pairs of an index and a value")
        columns = list(map(int, indices))
        if max(columns, default=0) >= width or len(set(columns)) < len(columns):
            raise ValueError(f"a sparse row's indices must differ, and lie from 0 to {width - 1}")
    elif (count := len(values)) != width:
        # Weka skips empty cells, but a spreadsheet writes them for gaps.
        values, _ = _split_weight(_tokenize(line, _TOKEN_OR_EMPTY_CELL))
        if len(values) != width:
            raise ValueError(f"it has {count} values, and the header declares {width} attributes")
    if "{" in values or "}" in values:
        raise ValueError("a brace is out of place. Quote a value that holds one")
    return columns, values, weight


def _split_weight(tokens: list[str]) -> tuple[list[str], float]:
    if len(tokens) <= len("{w}") or tokens[-3] != "{" or tokens[-1] != "}":
        return tokens, math.nan
    weight = _number(tokens[-2])
    if not 0 <= weight < math.inf:
        raise ValueError(f"the row's weight {tokens[-2][:40]!r} is not a number of 0 or more")
    return tokens[:-3], weight


def _convert(path: Path, attribute: _Attribute, rows: _Rows, index: int) -> Any:
    """One attribute's cells as an array of its type."""
    omitted = rows.positions[index] < 0
    tokens = rows.tokens.take(pa.array(rows.positions[index], mask=omitted))
    tokens = pc.if_else(pc.is_in(tokens, pa.array(_GAPS, tokens.type)), None, tokens)
    values: Any
    # A sparse row omits what Weka stores as zero: the first level, or the start of 1970.
    if attribute.kind == "numeric":
        values, expected = np.where(omitted, 0.0, _numbers(tokens)), "a number"
    elif attribute.kind == "nominal":
        codes = pc.index_in(_texts(tokens), pa.array(attribute.levels, tokens.type)).fill_null(-1)
        codes = np.where(omitted & bool(attribute.levels), 0, codes)
        values = pd.Categorical.from_codes(codes, pd.Index(attribute.levels))
        expected = "one of its declared values"
    elif attribute.kind == "date":
        moments = parse_dates(_texts(tokens).to_pandas(), attribute.date_format)
        moments = moments.mask(omitted, pd.Timestamp(0))
        is_short = has_short_year(attribute.date_format)
        values = (moments.dt.strftime(_SHORT_YEAR_DATE) if is_short else moments).to_numpy()
        expected = f"a date in its declared format, {attribute.date_format[:40]}"
    else:
        return pd.arrays.ArrowExtensionArray(_texts(tokens).cast(pa.string()))
    for row in np.flatnonzero(pd.isna(values) & np.asarray(tokens.is_valid())):
        cell = _unquote(tokens[row].as_py())
        # Java writes an undefined number as NaN, and some programs quote every cell, even a gap.
        if cell not in _GAPS and not (attribute.kind == "numeric" and cell.lower() == "nan"):
            problem = f"attribute {attribute.name[:40]!r} holds {cell[:40]!r}, which is not {expected}"
            raise _malformed(path, rows.lines[row], problem)
    return values


def _texts(tokens: pa.Array) -> pa.Array:
    distinct = tokens.dictionary_encode()
    return pa.array(map(_unquote, distinct.dictionary.to_pylist()), tokens.type).take(distinct.indices)


def _numbers(tokens: pa.Array) -> Floats:
    """NaN for a token that is no number."""
    try:
        return np.asarray(pc.utf8_trim(tokens, "'\" ").cast(pa.float64()))
    except pa.ArrowInvalid:
        return np.array([_number(text) for text in _texts(tokens).to_pylist()])


def _number(text: str | None) -> float:
    try:
        return math.nan if text is None else float(text)
    except ValueError:
        return math.nan
