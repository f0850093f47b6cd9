"""Dates by a pattern of Java's SimpleDateFormat, which is how ARFF declares them."""

import re

import pandas as pd

# Quoted text, a run of one letter, or any other character.
_FIELD = re.compile(r"'[^']*'|([A-Za-z])\1*|.", re.DOTALL)
# Each letter's strptime directive when it is written once, twice and so on. The last holds for longer runs.
_DIRECTIVES = {
    "y": "YyY",
    "M": "mmbB",
    "d": "d",
    "D": "j",
    "E": "aaaA",
    "a": "p",
    "H": "H",
    "h": "I",
    "m": "M",
    "s": "S",
    "S": "f",
    "z": "Z",
    "Z": "z",
    "X": "z",
}


def strptime_format(pattern: str) -> str:
    """Translate "dd/MM/yyyy" to "%d/%m/%Y". A pattern that cannot be translated raises ValueError."""
    parts: list[str] = []
    used: set[str] = set()
    for field in _FIELD.finditer(pattern):
        text, letter = field[0], field[1]
        if letter is None:
            parts.append((text.strip("'") or "'").replace("%", "%%"))
        elif letter in _DIRECTIVES and letter not in used:
            used.add(letter)
            parts.append("%" + _DIRECTIVES[letter][: len(text)][-1])
        else:
            raise ValueError(f"the date field {text[:10]!r} is unknown or repeated")
    if not used:
        raise ValueError("the date format has no field, such as yyyy")
    return "".join(parts)


def parse_dates(cells: pd.Series, date_format: str) -> pd.Series:
    """Times in UTC, and NaT where a cell does not fit `date_format`, which is one of pandas'."""
    # Where the format has no year, as in a time of day, Java takes 1970 and pandas would take 1900.
    if date_format != "ISO8601" and not {"%y", "%Y"} & set(re.findall("%.", date_format)):
        cells, date_format = "1970 " + cells, f"%Y {date_format}"
    return pd.to_datetime(cells, format=date_format, errors="coerce", utc=True).dt.tz_localize(None)


def has_short_year(date_format: str) -> bool:
    """Whether dates in this format of pandas' leave their century open."""
    return "%y" in re.findall("%.", date_format)
