"""Numbers as people write them: a decimal point or comma, grouped thousands, a sign or a unit."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapcast.arrays import Floats
from gapcast.io.cells import Reading, Text, distinct, tidy, without_digits

_OTHER_MARK = {".": ",", ",": "."}
_SIGNS = "%$€£¥₹"
_HEAD = 32


def _grouped(marks: str) -> str:
    """1,234,567, and India's 12,34,567."""
    return rf"[1-9]\d{{0,2}}([{marks}]\d{{2,3}})*[{marks}]\d{{3}}"


def _pattern(mark: str) -> str:
    whole = _grouped(_OTHER_MARK[mark] + " '\N{RIGHT SINGLE QUOTATION MARK}")
    return rf"^[-+]?((({whole}|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)$"


def read_numbers(text: Text) -> Reading:
    for mark in _OTHER_MARK:
        if reading := _read_plain(text, mark):
            return reading
    cells, codes = distinct(text)
    cells = pc.replace_substring(tidy(cells), "\N{MINUS SIGN}", "-")
    if words := without_digits(cells):
        return words.take(codes)
    present = np.asarray(cells.is_valid())
    unit, divisor = _find_unit(cells), np.ones(1)
    if unit == "%":
        divisor = np.where(np.asarray(pc.match_substring(cells, "%").fill_null(False)), 100, 1)
    if unit:
        cells = pc.replace_substring_regex(cells, f" *{re.escape(unit)} *", "")
    reading = Reading.best({mark: _read_any(cells, mark) / divisor for mark in _OTHER_MARK}, present)
    return replace(reading, unit=unit).take(codes)


def _find_unit(cells: Text) -> str:
    """One sign, or one word after every number. With two, the numbers are not on one scale."""
    signs = [sign for sign in _SIGNS if _holds(cells, sign)]
    if signs:
        return signs[0] if len(signs) == 1 else ""
    # A word after only some numbers may change them: 1.5k, 3+.
    endings = pc.extract_regex(cells.drop_null(), r"^[-+]?[\d., ]*\d ?(?P<unit>[\pL°][\pL/°]{0,11}[23]?)$")
    if endings.null_count:
        return ""
    units = endings.field(0).unique()
    return str(units[0].as_py()) if len(units) == 1 else ""


def _read_plain(text: Text, mark: str) -> Reading | None:
    """The quick way, for a column of nothing but ungrouped numbers whose mark cannot be mistaken."""
    try:
        # A cast does not stop at its first failure, so the head is tried alone.
        for part in (text[:_HEAD], text):
            if mark == "," and _holds(part, "."):
                return None
            values = (part if mark == "." else pc.replace_substring(part, ",", ".")).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    for part in (text[:_HEAD], text):
        if _holds(part, mark):
            if not pc.all(pc.match_substring_regex(part, rf"^[-+]?({_grouped(mark)}|\d+)$")).as_py():
                return Reading({mark: np.asarray(values)})
        elif part is text:
            return Reading({None: np.asarray(values)})
    return None


def _read_any(cells: Text, mark: str) -> Floats:
    numbers = pc.if_else(pc.match_substring_regex(cells, _pattern(mark)), cells, None)
    bare = pc.replace_substring_regex(numbers, rf"[^-+\w{mark}]", "")
    return np.asarray(pc.replace_substring(bare, ",", ".").cast(pa.float64()))


def _holds(text: Text, character: str) -> bool:
    return bool(pc.any(pc.match_substring(text, character)).as_py())
