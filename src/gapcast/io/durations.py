"""Lengths of time as text. They are read in days, as spreadsheets hold them."""

import numpy as np
import pyarrow.compute as pc

from gapcast.io.cells import Reading, Text, captured_number, distinct, matches, tidy

DURATION = "days, or a duration such as 36:15:00"
"""The unit of a column of durations."""

_AMOUNT = r"\d+(?:\.\d+)?"
# As pandas and Python write them, the days have a sign of their own: "-1 days +23:00:00".
_CLOCK = (
    r"^(?:(?P<days>-?\d+) days?,? \+?|-)?(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?$"
)
# "1h 30m", "2 days" and ISO 8601's "PT1H30M". Without the T, ISO's M would be months.
_SPELT_OUT = (
    rf"^-?(?:p?(?P<days>{_AMOUNT}) ?d(?:ays?)?)?(?:p?t|,? )?(?:(?P<hours>{_AMOUNT}) ?h(?:ours?|rs?)?)? ?"
    rf"(?:(?P<minutes>{_AMOUNT}) ?m(?:in(?:ute)?s?)?)? ?(?:(?P<seconds>{_AMOUNT}) ?s(?:ec(?:ond)?s?)?)?$"
)
_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def read_durations(text: Text) -> Reading:
    """Read each cell on its own. 1:30 is an hour and a half."""
    cells, codes = distinct(text)
    cells = tidy(cells)
    values = np.full(len(cells), np.nan)
    for pattern, negative in [(_CLOCK, r"^-\d+:"), (_SPELT_OUT, "^-")]:
        groups = pc.extract_regex(cells, pattern)
        seconds = np.array([captured_number(groups, name) * size for name, size in _SECONDS.items()])
        found = ~np.isnan(seconds).all(axis=0)
        signed = np.nansum(seconds, axis=0) * np.where(matches(cells, negative), -1, 1)
        values[found] = signed[found] / _SECONDS["days"]
    return Reading.of_distinct({None: values}, cells, codes)


def mixes_clocks(text: Text) -> bool:
    """Whether 59:30 stands beside 1:02:10, so that it may be minutes and seconds."""
    return bool(matches(text, r"^\s*\d+:\d\d\s*$").any() and matches(text, r"\d:\d\d:\d").any())


def shows_time(text: Text) -> bool:
    """Whether any cell is plainly a duration. Alone, 5m may be metres, and 3d or 2h a code."""
    pattern = r"(?i)\d:\d|\d ?(day|hour|hr|min|sec)|\d ?[dhm] ?t?\d+(\.\d+)? ?[hms]|^-?pt\d"
    return bool(matches(text, pattern).any())
