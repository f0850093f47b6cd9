"""What a training column holds, judged from all its cells."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gapcast.arrays import Floats
from gapcast.io.booleans import are_booleans, read_booleans
from gapcast.io.categories import learn_category, numbers_are_codes
from gapcast.io.cells import Reading, Text, as_text, cell_error, distinct, matches
from gapcast.io.centuries import century_around, find_century
from gapcast.io.columns import EXAMPLES, Column, refuse_infinities
from gapcast.io.conventions import settle_column
from gapcast.io.dates import DAYS_A_YEAR, DateParts, from_serials, read_iso
from gapcast.io.dtypes import read_declared
from gapcast.io.durations import DURATION, mixes_clocks, read_durations, shows_time
from gapcast.io.identifiers import numbers_identify, words
from gapcast.io.levels import level_key
from gapcast.io.numbers import learn_numbers

# True and false have fewer spellings than this, in any case and with any spaces.
_MAX_BOOLEAN_SPELLINGS = 50
# Any century will do to find out whether cells are dates. In this one, 29/02/00 is.
_TRIAL_CENTURY = 1950
# So many cells of a column that is declared as text are tried as numbers and dates, for a note.
_SAMPLE_CELLS = 100


@dataclass(frozen=True)
class Finding:
    """A training column as far as its own cells explain it."""

    column: Column
    reading: Reading
    notes: list[str] = field(default_factory=list)


def recognise(cells: pd.Series, keep: bool, knows_date_order: bool) -> Finding:
    """Take a column as its dtype says, and plain text as the first kind that fits all its cells."""
    name = str(cells.name)
    if declared := read_declared(cells):
        kind, values = declared
        column = Column(name, "number", unit=DURATION) if kind == "duration" else Column(name, kind)
        return Finding(column, Reading.complete(values))
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return _as_declared_text(cells, keep)
    text = as_text(cells)
    if (moments := read_iso(text)) is not None:
        return Finding(Column(name, "date"), Reading.complete(moments))
    numbers, unit = learn_numbers(text)
    if not numbers.unparsed_mask.any():
        if not unit and numbers_are_codes(text, numbers.first):
            return _as_category(cells, keep)
        return _as_numbers(name, numbers, unit)
    texts, _ = distinct(text)
    if len(texts) < _MAX_BOOLEAN_SPELLINGS and _are_plainly_booleans(texts.to_pylist()):
        return Finding(Column(name, "boolean"), read_booleans(text))
    if not matches(texts, r"\d").any():
        return _as_category(cells, keep)
    parts = DateParts.split(text)
    dates = parts.read(_TRIAL_CENTURY).best()
    if not dates.unparsed_mask.any():
        if parts.may_have_year_first and not knows_date_order and "dmy" in dates.values:
            problem = (
                "which may have the year first. If so, write the years with four digits. If not, pass "
                "--date-order dmy or --date-order mdy."
            )
            raise cell_error(cells, int(np.append(parts.may_swap, False)[parts.codes].argmax()), problem)
        return _as_dates(cells, parts, dates)
    attempts = [(EXAMPLES["number"], numbers), (EXAMPLES["date"], dates)]
    if shows_time(texts):
        durations = read_durations(text)
        if not durations.unparsed_mask.any():
            return _as_durations(cells, text, durations)
        attempts.append(("a duration such as 36:15:00", durations))
    for expected, attempt in [] if keep else attempts:
        _refuse_typos(cells, text, attempt, expected)
    return _as_category(cells, keep)


def settle(cells: pd.Series, finding: Finding, fallback: str | None) -> Finding:
    """Choose one decimal mark or date order. `fallback` serves if the column itself proves none."""
    values, convention = settle_column(cells, finding.reading, fallback)
    refuse_infinities(cells, values)
    notes = finding.notes
    if convention is None and len(finding.reading.values) > 1:
        example = cells.iloc[int(np.nanargmax(abs(values)))]
        notes = [
            *notes,
            f"The point in {example!r}, in column {cells.name!r}, is read as a decimal one. If it groups "
            "thousands, pass --decimal ,",
        ]
    return Finding(replace(finding.column, convention=convention), Reading.complete(values), notes)


def judge_values(column: Column, values: Floats, keep: bool, keep_constant: bool, is_first: bool) -> Column:
    """Complete a column of numbers, dates or booleans, or give the reason to leave it out."""
    gaps = np.isnan(values)
    present = values[~gaps] if (has_gaps := bool(gaps.any())) else values
    if not len(present):
        return Column(column.name, "empty")
    low, high = float(present.min()), float(present.max())
    # Values that differ only by rounding are one value.
    if high - low <= 4 * np.spacing(abs(high)) and not (has_gaps or keep or keep_constant):
        return Column(column.name, "constant")
    column = replace(column, has_gaps=has_gaps)
    if column.kind == "date":
        first_year = column.first_year or century_around(1970 + present / DAYS_A_YEAR)
        return replace(column, first_year=first_year)
    if column.kind == "boolean" or (present != np.rint(present)).any():
        return replace(column, largest=max(high, -low))
    if not (keep or column.unit) and numbers_identify(column.name, present, is_first):
        return Column(column.name, "identifier")
    return replace(column, largest=max(high, -low), numbers="binary" if low >= 0 and high <= 1 else "whole")


def _are_plainly_booleans(texts: list[str]) -> bool:
    """t and f, or on and off, may be two levels of a longer list. As levels they match a later "yes" too."""
    filled = list(filter(level_key, texts))
    return are_booleans(filled) and (
        len(filled) > 2 or not set(map(level_key, filled)) <= {"t", "f", "on", "off"}
    )


def _as_numbers(name: str, numbers: Reading, unit: str) -> Finding:
    if "date" in words(name).split() and not unit:
        serials = from_serials(numbers.first)
        if np.array_equal(np.isnan(serials), np.isnan(numbers.first)):
            return Finding(Column(name, "date"), Reading.complete(serials))
    return Finding(Column(name, "number", unit=unit), numbers)


def _as_category(cells: pd.Series, keep: bool) -> Finding:
    column, codes, notes = learn_category(cells, keep)
    return Finding(column, Reading.complete(codes), notes)


def _as_declared_text(cells: pd.Series, keep: bool) -> Finding:
    finding = _as_category(cells, keep)
    if finding.column.kind not in ("identifier", "category"):
        return finding
    sample = as_text(cells.cat.categories[:_SAMPLE_CELLS].to_series())
    # Few levels, or bare digits, are what a category of codes looks like.
    if len(sample) < _SAMPLE_CELLS / 5 or not matches(sample, r"\d\D+\d").any():
        return finding
    readings = {"numbers": learn_numbers(sample)[0], "dates": DateParts.split(sample).read(_TRIAL_CENTURY)}
    notes = [
        f"Column {cells.name!r} looks like {kind}, but is declared as text. To use them so, change its type."
        for kind, reading in readings.items()
        if not reading.unparsed_mask.any()
    ]
    return replace(finding, notes=notes)


def _as_dates(cells: pd.Series, parts: DateParts, trial: Reading) -> Finding:
    name = str(cells.name)
    if not parts.has_short_year.any():
        return Finding(Column(name, "date"), trial)
    years, short = (
        np.append(parts.year, np.nan)[parts.codes],
        np.append(parts.has_short_year, False)[parts.codes],
    )
    first_year = find_century(years[short], years[~short & ~np.isnan(years)])
    if first_year is None:
        problem = "and the column does not show its century. Write the years with four digits."
        raise cell_error(cells, int(short.argmax()), problem)
    reading = parts.read(first_year).best()
    if reading.unparsed_mask.any():
        problem = "which is no date in the century of the others. Write the years with four digits."
        raise cell_error(cells, int(reading.unparsed_mask.argmax()), problem)
    full = first_year + (years[short] - first_year) % 100
    note = f"The two-digit years in column {name!r} are read as {full.min():.0f} to {full.max():.0f}."
    return Finding(Column(name, "date", first_year=first_year), reading, [note])


def _as_durations(cells: pd.Series, text: Text, durations: Reading) -> Finding:
    if mixes_clocks(text):
        problem = "which may be hours and minutes, or minutes and seconds. Write all three, as in 0:59:30."
        raise cell_error(cells, int(matches(text, r"^\s*\d+:\d\d\s*$").argmax()), problem)
    return Finding(Column(str(cells.name), "number", unit=DURATION), durations)


def _refuse_typos(cells: pd.Series, text: Text, attempt: Reading, expected: str) -> None:
    """Refuse measurements that have other text among them. Levels such as 1, 2 and 3+ pass."""
    readable, unparsed = ~np.isnan(attempt.first), attempt.unparsed_mask
    if not readable.any():
        return
    _, codes = distinct(text)
    values, others = (len(np.unique(codes[rows])) for rows in (readable, unparsed))
    fractions = len(np.unique(attempt.first[attempt.first > np.floor(attempt.first)]))
    few_words = values > max(10, 5 * others) or unparsed.sum() == 1 < readable.sum()
    # As categories, fractions that hardly recur would be left out, and what they measure would be lost.
    if few_words or fractions > max(10, len(codes) / 4):
        problem = (
            f"where other rows have {expected}. Correct it or leave it empty, leave the column out with "
            "--drop, or take its values as categories with --keep."
        )
        raise cell_error(cells, int(unparsed.argmax()), problem)
