"""Which hundred years the two-digit years of a column fall in. Today's date plays no part."""

import numpy as np

from gapcast.arrays import Floats

# With no four-digit year to go by, the middle of a column's years is put as near to this as it can be.
_USUAL_MIDDLE = 1985
# A second stretch without dates that is this long, against the longest, could as well be the true one.
_RIVAL_LENGTH = 2 / 3
# The choice between two such stretches matters only if it moves this share of the rows.
_RIVAL_ROWS = 0.1
# Nobody shortens a year outside these to two digits.
_EARLIEST_YEAR, _LATEST_YEAR = 1800, 2100
# Spreadsheets and databases write an empty date as their day zero.
_YEARS_OF_DAY_ZERO = (1899, 1900)


def century_around(years: Floats) -> int:
    """The first of the hundred years that have these full `years`, but for a few far ones, in the middle."""
    years = _believable(years)
    return (round(float(np.quantile(years, [0.05, 0.95]).mean())) if len(years) else _USUAL_MIDDLE) - 50


def find_century(short_years: Floats, full_years: Floats) -> int | None:
    """The first of the hundred years in which a column's years lie closest together, or None if in doubt.

    On a circle of the years 00 to 99, the century starts in the middle of the longest stretch without a date.
    """
    years, counts = np.unique(np.append(short_years, _believable(full_years)) % 100, return_counts=True)
    stretches = np.diff(years, append=years[0] + 100)
    longest = int(stretches.argmax())
    share_before = counts.cumsum() / counts.sum()
    moved = abs(share_before - share_before[longest])
    rivals = (stretches >= _RIVAL_LENGTH * stretches[longest]) & (np.minimum(moved, 1 - moved) >= _RIVAL_ROWS)
    if rivals.any():
        return None
    start = int(years[longest] + (stretches[longest] + 1) // 2)
    return start + 100 * round((century_around(full_years) - start) / 100)


def _believable(years: Floats) -> Floats:
    """Those that say something of the century. A typo such as 2608, or 9999 for "never", does not."""
    is_zero = np.isin(np.floor(years), _YEARS_OF_DAY_ZERO)
    return years[(years >= _EARLIEST_YEAR) & (years < _LATEST_YEAR) & ~is_zero]
