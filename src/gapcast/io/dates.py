"""Dates and times as people write them, read as days since 1970 in UTC."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapcast.arrays import Floats, Indices
from gapcast.io.cells import Mask, Reading, Text, captured, captured_number, distinct, matches, tidy

DAYS_A_YEAR = 365.2425
_MICROSECONDS_A_DAY = 86_400e6
_MONTHS = pa.array(["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"])
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)? ?"
    r"(?:z|utc|gmt|(?P<zone_sign>[-+])(?P<zone_hours>\d\d)(?::?(?P<zone_minutes>\d\d))?)?"
)
_THEN_TIME = rf"(?:(?:,? +|t){_TIME})?$"
# Here "day" and "month" may be the other way round.
_YEAR_LAST = rf"^(?P<day>\d\d?)[-/.] ?(?P<month>\d\d?)[-/.] ?{_YEAR}{_THEN_TIME}"
_LAYOUTS = (
    rf"^(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_THEN_TIME}",
    _YEAR_LAST,
    rf"^{_WEEKDAY}{_DAY}[-/. ]*{_MONTH}[-/., ]*{_YEAR}{_THEN_TIME}",
    rf"^{_WEEKDAY}{_MONTH}[-/. ]*{_DAY}[-/., ]+{_YEAR}{_THEN_TIME}",
    rf"^(?P<year>\d{{4}})[-/. ]{_MONTH}[-/. ]{_DAY}{_THEN_TIME}",
    rf"^{_MONTH}[-/., ]*(?P<year>\d{{4}}){_THEN_TIME}",
    r"^(?P<year>\d{4})-(?P<month>\d\d)$",
    rf"^{_TIME}$",
)
# Spreadsheets count days from 30 December 1899. These are the years 1927 to 2099.
_SERIALS, _SERIAL_OF_1970 = (10_000, 73_000), 25_569


def days_since_1970(moments: pd.Series) -> Floats:
    """Convert a column of one of pandas' datetime dtypes."""
    naive = moments.dt.tz_convert(None) if moments.dt.tz else moments
    # From whole microseconds, so that the unit a file stores does not change the last digit.
    ticks = naive.to_numpy("datetime64[us]")
    return np.where(np.isnat(ticks), np.nan, ticks.astype(np.int64) / _MICROSECONDS_A_DAY)


def from_serials(numbers: Floats) -> Floats:
    """Days since 1970 for each number that can be a spreadsheet's date, and NaN for the others."""
    return np.where((numbers >= _SERIALS[0]) & (numbers <= _SERIALS[1]), numbers - _SERIAL_OF_1970, np.nan)


@dataclass(frozen=True)
class DateParts:
    """A column's distinct cells split into the parts of a date. They are NaN where a cell is no date."""

    cells: Text
    codes: Indices
    """Each row's position among the cells, or −1 for a gap."""
    year: Floats
    """As it is written: 64 or 1964."""
    month: Floats
    day: Floats
    microseconds: Floats
    """Since midnight in UTC."""
    has_short_year: Mask
    may_swap: Mask
    """Where the day and the month are taken in that order, and could be the other way round."""

    @classmethod
    def split(cls, text: Text) -> "DateParts":
        cells, codes = distinct(text)
        cells = tidy(cells)
        year, month, day, microseconds = np.full((4, len(cells)), np.nan)
        has_short_year, may_swap = np.zeros((2, len(cells)), dtype=bool)
        remaining = np.flatnonzero(matches(cells, r"\d"))
        for layout in _LAYOUTS:
            fits = matches(cells.take(remaining), layout)
            found, remaining = remaining[fits], remaining[~fits]
            if not len(found):
                continue
            groups = pc.extract_regex(cells.take(found), layout)
            names = [group.name for group in groups.type]
            year[found] = captured_number(groups, "year") if "year" in names else 1970
            month[found] = _months(groups) if "month" in names else 1
            day[found] = captured_number(groups, "day") if "day" in names else 1
            microseconds[found] = _time_of_day(groups) if "hour" in names else 0
            has_short_year[found] = "year" in names and matches(captured(groups, "year"), r"^\d\d$")
            may_swap[found] = layout == _YEAR_LAST
        return cls(cells, codes, year, month, day, microseconds, has_short_year, may_swap)

    def read(self, first_year: int) -> Reading:
        """The dates in both orders. A two-digit year falls in the hundred years from `first_year`."""
        year = np.where(self.has_short_year, first_year + (self.year - first_year) % 100, self.year)
        swapped = np.where(self.may_swap, [self.day, self.month], [self.month, self.day])
        orders = {"dmy": (self.month, self.day), "mdy": (swapped[0], swapped[1])}
        values = {name: _to_days(year, *order, self.microseconds) for name, order in orders.items()}
        return Reading.of_distinct(values, self.cells, self.codes)

    @property
    def may_have_year_first(self) -> bool:
        """Whether these are like 24/01/31: the first field changes less than the last, which can be a day."""
        first, last = self.day[self.may_swap], self.year[self.may_swap]
        return bool(2 * len(np.unique(first)) < len(np.unique(last)) and ((last >= 1) & (last <= 31)).all())


def read_iso(text: Text) -> Floats | None:
    """The quick way, for a column of nothing but ISO 8601 dates, all with a time zone or all without."""
    # A cast does not stop at its first failure, so it is tried only if the column starts well.
    first = str(text[0].as_py()) if len(text) else ""
    if not re.match(r"\d{4}-\d\d-\d\d", first):
        return None
    try:
        ticks = text.cast(pa.timestamp("us", "UTC" if re.search(r":.*[-+Z]", first) else None)).cast(
            pa.int64()
        )
    except pa.ArrowInvalid:
        return None
    return np.asarray(ticks.cast(pa.float64(), safe=False), np.float64) / _MICROSECONDS_A_DAY


def _months(groups: Any) -> Floats:
    names = pc.utf8_slice_codeunits(captured(groups, "month"), 0, 3)
    positions = pc.index_in(names, _MONTHS)
    return captured_number(groups, "month") if positions.null_count else np.asarray(positions) + 1.0


def _time_of_day(groups: Any) -> Floats:
    """Microseconds since midnight in UTC, or NaN for an hour that no clock shows."""
    hour, minute, second, zone_hours, zone_minutes = (
        np.nan_to_num(captured_number(groups, name))
        for name in ("hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    morning, afternoon = (matches(captured(groups, "half"), half) for half in ("am", "pm"))
    hour = hour + 12 * (afternoon & (hour < 12)) - 12 * (morning & (hour == 12))
    zone = (60 * zone_hours + zone_minutes) * np.where(matches(captured(groups, "zone_sign"), "-"), -1, 1)
    return np.where(hour < 24, np.rint(1e6 * (60 * (60 * hour + minute - zone) + second)), np.nan)


def _to_days(year: Floats, month: Floats, day: Floats, microseconds: Floats) -> Floats:
    """NaN for a date that no calendar has."""
    months = np.nan_to_num(12 * (year - 1970) + month - 1).astype(np.int64).astype("datetime64[M]")
    start, end = (each.astype("datetime64[D]").astype(np.int64) for each in (months, months + 1))
    exists = (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    return np.where(exists, (start + day - 1) * _MICROSECONDS_A_DAY + microseconds, np.nan) / (
        _MICROSECONDS_A_DAY
    )
