"""Numbers as people write them: a decimal point or comma, grouped thousands, a sign or a unit."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapcast.arrays import Floats
from gapcast.io.cells import Reading, Text, any_holds, distinct, matches, tidy, without_gap_words

# The longer ones come first, since "us$" holds "$".
CURRENCIES = ("us$", "r$", "usd", "eur", "gbp", "chf", "$", "€", "£", "¥", "₹")
_OTHER_MARK = {".": ",", ",": "."}
# So many cells are tried first, since Arrow's cast does not stop at its first failure.
_HEAD_CELLS = 32


def learn_numbers(text: Text) -> tuple[Reading, str]:
    """Read a training column as numbers, and find its unit, such as "kg" or "$".

    The reading keeps only the decimal marks that fit the column as a whole.
    """
    for mark in _OTHER_MARK:
        if (values := _read_ungrouped(text, mark)) is not None:
            head = filter(None, text[:_HEAD_CELLS].to_pylist())
            if any(re.search(_proof(mark), cell) for cell in head):
                return Reading.complete(values, mark), ""
            if not any_holds(text, mark):
                return Reading.complete(values), ""
            if matches(text, _proof(mark)).any():
                return Reading.complete(values, mark), ""
    cells, codes = distinct(text)
    cells = _with_leading_minus(tidy(cells))
    unit = _find_unit(cells)
    return Reading.of_distinct(_read_any(cells, [unit] if unit else []), cells, codes).best(), unit


def read_numbers(text: Text, units: Sequence[str], expected_mark: str | None) -> Reading:
    """Read each later cell on its own, with or without one of `units`.

    The other decimal mark is tried only if `expected_mark` does not read every cell.
    """
    for mark in (",", ".") if expected_mark == "," else (".", ","):
        if (values := _read_ungrouped(text, mark)) is not None:
            if mark == expected_mark:
                return Reading.complete(values, mark)
            if not any_holds(text, mark):
                return Reading.complete(values)
            if not matches(text, rf"^[-+]?{_grouped(mark)}$").any():
                return Reading.complete(values, mark)
    cells, codes = distinct(text)
    cells = _with_leading_minus(tidy(cells))
    return Reading.of_distinct(_read_any(cells, units), cells, codes)


def _grouped(marks: str) -> str:
    """A pattern for 1,234,567, and India's 12,34,567."""
    return rf"[1-9]\d{{0,2}}([{marks}]\d{{2,3}})*[{marks}]\d{{3}}"


def _read_ungrouped(text: Text, mark: str) -> Floats | None:
    """The quick way, for a column of nothing but gaps and bare numbers with this decimal mark."""
    for part in (text[:_HEAD_CELLS], text) if len(text) > 10 * _HEAD_CELLS else (text,):
        if mark == ",":
            if any_holds(part, "."):
                return None
            part = pc.replace_substring(part, ",", ".")
        try:
            values = part.cast(pa.float64())
        except pa.ArrowInvalid:
            try:
                values = without_gap_words(part).cast(pa.float64())
            except pa.ArrowInvalid:
                return None
    return np.asarray(values)


def _proof(mark: str) -> str:
    """A pattern for a bare number whose mark cannot group thousands: 1.5, 1.2345, 0.123 or 1234.567."""
    return rf"\d[{mark}](\d{{0,2}}|\d{{4,}})$|[{mark}]\d*[eE]|^[-+]?(0\d*|\d{{4,}})?[{mark}]\d"


def _with_leading_minus(cells: Text) -> Text:
    """Turn the accountants' (12.50) and 12.50-, and the typographers' dashes, into -12.50."""
    for dash in ("\N{MINUS SIGN}", "\N{EN DASH}"):
        cells = pc.replace_substring(cells, dash, "-")
    if any_holds(cells, "("):
        cells = pc.replace_substring_regex(cells, r"^([^\d(]*)\( *([^()]*[^() ]) *\)(\D*)$", r"-\1\2\3")
    if matches(cells, r"\d\D*-\D*$").any():
        cells = pc.replace_substring_regex(cells, r"^([^-]*\d[^-\d]*?) *-([^-\d\pL]*)$", r"-\1\2")
    return cells


def _find_unit(cells: Text) -> str:
    """One currency or percent sign, or one word after every number. Two would be two scales."""
    for sign in ("%", *CURRENCIES):
        if any_holds(cells, sign):
            return sign
    # The pattern below takes 10 ms to compile, and most columns that reach here are categories.
    if not matches(cells.drop_null(), r"^[-+]?[\d., ]*\d").all():
        return ""
    # A word after only some numbers may change them: 1.5k, 3+.
    endings = pc.extract_regex(cells.drop_null(), r"^[-+]?[\d., ]*\d ?(?P<unit>[\pL°][\pL/°]{0,11}[23]?)$")
    if endings.null_count:
        return ""
    units = endings.field(0).unique()
    return str(units[0].as_py()) if len(units) == 1 else ""


def _read_any(cells: Text, units: Sequence[str]) -> dict[str, Floats]:
    """The values of tidy cells under each decimal mark. 45% is 0.45."""
    divisor = np.where(matches(cells, "%"), 100, 1) if "%" in units else 1
    if currencies := "|".join(re.escape(unit) for unit in units if unit in CURRENCIES):
        # A spreadsheet's accounting format writes zero as a dash beside the currency.
        cells = pc.replace_substring_regex(cells, rf"^(?:{currencies}) *-$|^- *(?:{currencies})$", "0")
    if units:
        unit = "|".join(map(re.escape, units))
        cells = pc.replace_substring_regex(cells, rf"^([-+]?) *(?:{unit}) *| *(?:{unit})$", r"\1")
    values = {}
    for mark, other in _OTHER_MARK.items():
        whole = _grouped(other + " '\N{RIGHT SINGLE QUOTATION MARK}")
        number = rf"^[-+]? ?((({whole}|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)$"
        numbers = pc.if_else(pc.match_substring_regex(cells, number), cells, None)
        bare = pc.replace_substring_regex(numbers, rf"[^-+\w{mark}]", "")
        values[mark] = np.asarray(pc.replace_substring(bare, ",", ".").cast(pa.float64())) / divisor
    return values
