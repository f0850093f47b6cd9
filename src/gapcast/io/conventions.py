"""What 1,234 and 01/02/2024 mean: as the training table shows, as the user says, or else a question."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from gapcast.arrays import Floats
from gapcast.errors import InputError
from gapcast.io.cells import Reading, cell_error

SETTING_OF_KIND = {"number": "decimal", "date": "date_order"}
"""The setting that gives the convention for each kind of column."""
_CHOICES = {"decimal": (".", ","), "date_order": ("dmy", "mdy")}
_QUESTIONS = {
    "decimal": "whose mark may be a decimal one or may group thousands. Say which mark is the decimal one "
    "with --decimal . or --decimal ,",
    "date_order": "which may have the day or the month first. Say which with --date-order dmy or "
    "--date-order mdy.",
}
# Among so many true decimals that stand beside whole numbers, some would be shorter than 1.234.
_MANY_DECIMALS = 20


def shown_conventions(readings: Iterable[Reading]) -> dict[str, str]:
    """Those that some training column proves, or "both" where columns contradict each other."""
    proven = {key for reading in readings if len(reading.values) == 1 for key in reading.values}
    shown = {name: [key for key in choices if key in proven] for name, choices in _CHOICES.items()}
    return {name: keys[0] if len(keys) == 1 else "both" for name, keys in shown.items() if keys}


def settle_column(cells: pd.Series, reading: Reading, fallback: str | None) -> tuple[Floats, str | None]:
    """A training column's values, and its convention if one is known.

    What the column proves comes first. `fallback` is the user's word, or what the other columns show.
    """
    known = None if fallback == "both" else fallback
    if len(reading.values) == 1:
        return reading.first, next(iter(reading.values)) or known
    if known is not None:
        return reading.values[known], known
    first, second = reading.values.values()
    ambiguous = (first < second) | (first > second)
    if "." in reading.values and fallback is None and (abs(first) < abs(second))[ambiguous].all():
        # 1.234 is an ordinary decimal, unless it stands beside the likes of 950.
        smallest_suspect = 1 if ambiguous.sum() >= _MANY_DECIMALS else 100
        if not (abs(first[~ambiguous]) >= smallest_suspect).any():
            return first, None
    raise _question(cells, reading, int(ambiguous.argmax()))


def settle_cells(
    cells: pd.Series, reading: Reading, convention: str | None, is_assumed: bool = False
) -> tuple[Floats, bool]:
    """Later cells' values, and whether any of them goes against `convention`.

    A cell that has one meaning gets it, and an ambiguous one follows `convention`, so that no value depends
    on another row. If the column has both sorts the convention is in doubt, and it is refused. A decimal
    point that `is_assumed` reads 1.234 but not 1,234.
    """
    if len(reading.values) == 1:
        return reading.first, convention is not None and not {None, convention} & set(reading.values)
    expected = reading.values[convention] if convention else reading.first
    other = next(values for values in reading.values.values() if values is not expected)
    ambiguous, against = (expected < other) | (expected > other), np.isnan(expected) & ~np.isnan(other)
    if convention is not None and not against.any():
        ambiguous &= is_assumed and abs(expected) > abs(other)
    if ambiguous.any():
        raise _question(cells, reading, int(ambiguous.argmax()))
    return np.where(against, other, expected), convention is not None and bool(against.any())


def _question(cells: pd.Series, reading: Reading, row: int) -> InputError:
    return cell_error(cells, row, _QUESTIONS["decimal" if "." in reading.values else "date_order"])
