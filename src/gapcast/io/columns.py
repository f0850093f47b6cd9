"""What each column of a table is, judged from its training values."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from gapcast.arrays import Floats, Indices
from gapcast.errors import InputError
from gapcast.io.cells import Reading, as_text, cell_error, distinct
from gapcast.io.dates import days, from_serials, read_dates
from gapcast.io.identifiers import is_free_text, numbers_identify, text_identifies, words
from gapcast.io.numbers import read_numbers
from gapcast.io.spelling import MISSING, label_key
from gapcast.settings import MAX_CATEGORIES

Kind = Literal["number", "date", "boolean", "category", "identifier", "free text", "constant", "empty"]
USED: tuple[Kind, ...] = ("number", "date", "boolean", "category")

_TRUTH = {"true": 1.0, "yes": 1.0, "y": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "0": 0.0}
# A day, a week and a year.
_CYCLES = (1.0, 7.0, 365.2425)
# A category needs two rows, and this share of all rows, for a feature of its own.
_RARE = 1 / 2000
_EXPECTED = {"number": "a number such as 1234.5", "date": "a date such as 2024-01-31"}


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    fill: float = 0.0
    """What stands in for a gap."""
    has_gaps: bool = False
    low: float = 0.0
    high: float = 0.0
    unit: str = ""
    cycles: tuple[float, ...] = ()
    """A date's periods, in days."""
    levels: tuple[str, ...] = ()
    """A category's common values, as `label_key` spells them. A gap is ""."""
    shares: tuple[float, ...] = ()
    """The share of rows at each level, and then of the rarer values together if there were any."""

    def read(self, cells: pd.Series) -> Reading:
        """A number for each row: for a category, the position of its level, or NaN for any other value."""
        if self.kind == "category":
            return _look_up(cells, {level: float(code) for code, level in enumerate(self.levels)})
        if self.kind == "boolean":
            return _look_up(cells, _TRUTH)
        kind, reading = _read_typed(cells) or ("number", read_numbers(as_text(cells)))
        if self.kind == "date" and kind == "number":
            serials = None if reading.strays.any() else from_serials(reading.first)
            reading = read_dates(as_text(cells)) if serials is None else Reading({None: serials})
        elif self.kind != kind:
            reading = Reading(reading.values, cells.notna().to_numpy())
        if reading.strays.any() and (self.kind, self.low, self.high) == ("number", 0, 1):
            truths = _look_up(cells, _TRUTH)
            if reading.strays.sum() == cells.count() and not np.isnan(truths.first[reading.strays]).any():
                reading = truths
        if reading.strays.any():
            problem = f"where training had {_EXPECTED[self.kind]}. Correct it or leave it empty."
            raise cell_error(cells, int(reading.strays.argmax()), problem)
        # 45% is read as 0.45, which is wrong for a column that training had as 45.
        as_share = reading.unit == "%" and self.high > 1
        if reading.unit and reading.unit != self.unit and (self.unit or as_share):
            first = int(np.isnan(reading.first).argmin())
            raise cell_error(
                cells, first, f"where training had numbers in {self.unit or 'no unit'!r}. Convert them."
            )
        return reading

    @classmethod
    def of_values(cls, name: str, kind: Kind, values: Floats, keep: bool, keep_constant: bool) -> "Column":
        """Describe a column of numbers, dates or booleans."""
        present = values[~np.isnan(values)]
        if not len(present):
            return cls(name, "empty")
        low, high, has_gaps = float(present.min()), float(present.max()), len(present) < len(values)
        if low == high and not (has_gaps or keep or keep_constant):
            return cls(name, "constant")
        if kind == "number" and not keep and numbers_identify(name, present):
            return cls(name, "identifier")
        cycles = _cycles(present) if kind == "date" else ()
        return cls(name, kind, float(np.median(present)), has_gaps, low, high, cycles=cycles)

    @classmethod
    def of_text(cls, cells: pd.Series, keep: bool) -> "Column":
        name = str(cells.name)
        texts, codes = distinct(as_text(cells))
        counts = np.bincount(codes + 1, minlength=len(texts) + 1)
        # Mostly different texts are judged as they stand: there may be millions.
        if len(texts) <= 2 * MAX_CATEGORIES:
            tally = Counter[str]()
            for key, count in zip(["", *map(_level, texts.to_pylist())], counts.tolist(), strict=True):
                tally[key] += count
            gaps = tally.pop("")
            texts, counts = list(tally), np.array([gaps, *tally.values()])
        if not len(texts):
            return cls(name, "empty")
        if len(texts) == 1 and not counts[0]:
            return cls(name, "constant")
        if not keep:
            if is_free_text(name, np.asarray(pc.count_substring(texts, " ")) + 1, counts[1:]):
                return cls(name, "free text")
            if text_identifies(name, counts[1:]):
                return cls(name, "identifier")
        if len(texts) > MAX_CATEGORIES:
            raise InputError(
                f"Column {name!r} has {len(texts):,} categories, and the limit is {MAX_CATEGORIES:,}. "
                "Merge some, or leave the column out with --drop."
            )
        return cls._category(name, ["", *texts], counts)

    @classmethod
    def _category(cls, name: str, texts: list[str], counts: Indices) -> "Column":
        rows = int(counts.sum())
        common = counts >= max(2, _RARE * rows)
        levels = dict(sorted((texts[index], int(counts[index])) for index in np.flatnonzero(common)))
        rare = [rest] if (rest := int(counts[~common].sum())) else []
        shares = tuple(count / rows for count in (*levels.values(), *rare))
        return cls(name, "category", has_gaps=bool(counts[0]), levels=tuple(levels), shares=shares)


def interpret(cells: pd.Series, keep: bool) -> tuple[Kind, Reading] | None:
    """A training column as numbers, dates or booleans, or None if it is other text."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return None
    if types.is_bool_dtype(cells.dtype):
        return "boolean", _look_up(cells, _TRUTH)
    kind, reading = _read_typed(cells) or ("number", read_numbers(as_text(cells)))
    if not reading.strays.any():
        named_date = kind == "number" and "date" in words(str(cells.name)).split()
        serials = from_serials(reading.first) if named_date else None
        return (kind, reading) if serials is None else ("date", Reading({None: serials}))
    texts, codes = distinct(as_text(cells))
    if len(texts) < 50 and set(map(_level, texts.to_pylist())) <= {"", *_TRUTH}:
        return "boolean", _look_up(cells, _TRUTH)
    dates = read_dates(as_text(cells))
    if not dates.strays.any():
        return "date", dates
    for expected, attempt in [("number", reading), ("date", dates)]:
        if not keep and _has_typos(attempt, codes):
            problem = (
                f"where the other rows have {_EXPECTED[expected]}. Correct it or leave it empty, leave the "
                "column out with --drop, or take its values as categories with --keep."
            )
            raise cell_error(cells, int(attempt.strays.argmax()), problem)
    return None


def _has_typos(reading: Reading, codes: Indices) -> bool:
    """Whether these are measurements with a few words among them, and not categories such as 1, 2, 3+."""
    readable = ~np.isnan(reading.first)
    values, strays = (len(np.unique(codes[rows])) for rows in (readable, reading.strays))
    return values > max(10, 5 * strays) or bool(reading.strays.sum() == 1 < readable.sum())


def _read_typed(cells: pd.Series) -> tuple[Kind, Reading] | None:
    if isinstance(cells.dtype, pd.ArrowDtype) and cells.dtype.kind in "mM":
        cells = pa.array(cells).to_pandas(date_as_object=False)
    if cells.dtype == object and types.infer_dtype(cells) in ("decimal", "timedelta"):
        cells = cells.astype(float) if types.infer_dtype(cells) == "decimal" else pd.to_timedelta(cells)
    if types.is_datetime64_any_dtype(cells.dtype):
        return "date", Reading({None: days(cells)})
    if types.is_timedelta64_dtype(cells.dtype):
        # In days, as spreadsheets hold them.
        cells = cells.dt.total_seconds() / 86_400
    if types.is_complex_dtype(cells.dtype):
        raise InputError(f"Column {cells.name!r} holds complex numbers. Split it into two real columns.")
    if types.is_numeric_dtype(cells.dtype):
        return "number", Reading({None: cells.to_numpy(np.float64, na_value=np.nan)})
    return None


def _level(text: str) -> str:
    key = label_key(text)
    return "" if key in MISSING else key


def _look_up(cells: pd.Series, known: dict[str, float]) -> Reading:
    texts, codes = distinct(as_text(cells))
    values = np.array([known.get(_level(text), np.nan) for text in [*texts.to_pylist(), ""]])
    return Reading({None: values[codes]})


def _cycles(moments: Floats) -> tuple[float, ...]:
    """The periods that the dates cover three times over, at more than one point of the period."""
    covered = [period for period in _CYCLES if np.ptp(moments) >= 3 * period]
    return tuple(period for period in covered if abs(np.exp(2j * np.pi * moments / period).mean()) < 0.999)
