"""Settle what 1,234 and 01/02/2024 mean from the rest of the table, or ask."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from gapcast.arrays import Floats
from gapcast.io.cells import Reading, cell_error

_CHOICES = {"decimal": (".", ","), "date_order": ("dmy", "mdy")}
_QUESTIONS = {
    "decimal": "whose mark may be a decimal one or may group thousands. Say which mark is the decimal one "
    "with --decimal . or --decimal ,",
    "date_order": "which may have the day or the month first. Say which with --date-order dmy or "
    "--date-order mdy.",
}


def shown_conventions(readings: Sequence[Reading]) -> dict[str, str]:
    """Those that some column proves, or "both" where columns contradict each other."""
    proven = {key for reading in readings if len(reading.values) == 1 for key in reading.values}
    shown = {name: [key for key in choices if key in proven] for name, choices in _CHOICES.items()}
    return {name: keys[0] if len(keys) == 1 else "both" for name, keys in shown.items() if keys}


def settle(cells: pd.Series, reading: Reading, conventions: Mapping[str, str]) -> Floats:
    """The column's values, all finite or NaN."""
    values = reading.first if len(reading.values) == 1 else _choose(cells, reading, conventions)
    if (infinite := np.isinf(values)).any():
        raise cell_error(cells, int(infinite.argmax()), "which is infinite. Correct it or leave it empty.")
    return values


def _choose(cells: pd.Series, reading: Reading, conventions: Mapping[str, str]) -> Floats:
    name = next(name for name, choices in _CHOICES.items() if choices[0] in reading.values)
    if conventions.get(name) in _CHOICES[name]:
        return reading.values[conventions[name]]
    first, second = (reading.values[key] for key in _CHOICES[name])
    differs = abs(first - second) > 0
    # 1.234 is an ordinary decimal, unless it stands beside the likes of 950.
    ordinary = (abs(first) < abs(second)).any() and not (abs(first[~differs]) >= 100).any()
    if name == "decimal" and name not in conventions and ordinary:
        return first
    raise cell_error(cells, int(differs.argmax()), _QUESTIONS[name])
