"""Dates and times as people write them, read as days since 1970 in UTC."""

import warnings

import numpy as np
import pandas as pd

from gapcast.arrays import Floats
from gapcast.io.cells import Reading, Text, distinct, tidy, without_digits

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[-+]\d\d(?::?\d\d)?)?"
_THEN_TIME = rf"((?:,? +|t){_TIME})?$"
_YEAR_FIRST = rf"^(\d{{4}})[-/.](\d\d?)[-/.](\d\d?){_THEN_TIME}"
_YEAR_LAST = rf"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{{4}}|\d\d){_THEN_TIME}"
# Each has a year, so that no part is taken from today's date.
_NAMED_MONTH = (
    rf"^(?:[a-z]+,? )?(?:\d\d?[a-z]{{0,2}}[-/. ]*{_MONTH}[-/., ]*\d{{2,4}}|{_MONTH}[-/. ]*\d\d?[a-z]{{0,2}}"
    rf"[-/., ]+\d{{2,4}}|{_MONTH}[-/., ]*\d{{4}})(?:,? +{_TIME})?$"
)
# Spreadsheets count days from 30 December 1899. These are the years 1927 to 2099.
_SERIALS, _SERIAL_OF_1970 = (10_000, 73_000), 25_569


def days(moments: pd.Series) -> Floats:
    naive = moments.dt.tz_convert(None) if moments.dt.tz else moments
    # From whole microseconds, so that the unit a file stores does not change the last digit.
    ticks = naive.to_numpy("datetime64[us]")
    return np.where(np.isnat(ticks), np.nan, ticks.astype(np.int64) / 86_400e6)


def from_serials(numbers: Floats) -> Floats | None:
    """Days, if all the numbers can be a spreadsheet's dates."""
    outside = (numbers < _SERIALS[0]) | (numbers > _SERIALS[1])
    return None if outside.any() else numbers - _SERIAL_OF_1970


def read_dates(text: Text) -> Reading:
    cells, codes = distinct(text)
    if words := without_digits(cells := tidy(cells)):
        return words.take(codes)
    typed = pd.Series(cells, dtype="string[pyarrow]")
    common = typed.str.replace(_YEAR_FIRST, r"\1-\2-\3\4", regex=True)
    common = common.where(typed.str.match(_YEAR_FIRST) | typed.str.match(_NAMED_MONTH))
    common = common.mask(typed.str.match(r"\d{4}-\d\d$", na=False), typed + "-01")
    common = common.mask(typed.str.match(f"{_TIME}$", na=False), "1970-01-01 " + typed)
    known = _parse(common)
    parts = typed[typed.str.match(_YEAR_LAST, na=False)].str.extract(_YEAR_LAST)
    present = typed.notna().to_numpy()
    if parts.empty:
        return Reading({None: known}, present & np.isnan(known)).take(codes)
    first, second, year, time = (parts[group].fillna("") for group in range(4))
    short = year.str.len() == 2
    year = year.mask(short & (year < "69"), "20" + year).mask(short & (year >= "69"), "19" + year)
    candidates = {"dmy": known, "mdy": known.copy()}
    for order, (month, day) in {"dmy": (second, first), "mdy": (first, second)}.items():
        candidates[order][parts.index] = _parse(year + "-" + month + "-" + day + time)
    # 24/01/31 has its year first, if that field changes less than the last and the last can be a day.
    if short.all() and 2 * first.nunique() < year.nunique() and year.str[2:].between("01", "31").all():
        candidates["dmy"][parts.index] = np.nan
    return Reading.best(candidates, present).take(codes)


def _parse(typed: pd.Series) -> Floats:
    typed = typed.str.upper()
    values = days(pd.to_datetime(typed, format="ISO8601", utc=True, errors="coerce"))
    others = np.isnan(values) & typed.notna().to_numpy()
    with warnings.catch_warnings(action="ignore"):
        values[others] = days(pd.to_datetime(typed[others], format="mixed", utc=True, errors="coerce"))
    return values
