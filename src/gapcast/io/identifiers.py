"""Columns that name a row and do not describe it. In a file sorted by class they give the label away."""

import re
from collections.abc import Sequence

import numpy as np

from gapcast.arrays import Floats, Indices

_ID_NAME = re.compile(
    r"\b(id|uuid|guid)$|^id\b|^(index|idx|row|row ?names?|nr|no|obs|unnamed 0)$"
    r"|\b(sample|row|case|record|serial|patient|subject|customer|account|user) ?(id|number|num|no|nr)$"
    r"|^(s|sl|sr) ?no$"
)
_TEXT_NAME = re.compile(r"\b(comment|note|remark|description)s?$")
# With fewer different numbers, a pattern among them may be chance.
_MIN_NUMBERS = 10
# A column with no more values than this is a plausible category, whatever it is called.
_FEW_VALUES = 20
# A sentence has so many words on average, and a fixed answer so many rows.
_SENTENCE_WORDS, _ROWS_PER_ANSWER = 4, 10
# Hours and days of the month also count up and start again.
_LONGEST_CALENDAR_COUNT = 31


def words(name: str) -> str:
    """Split a column's name into lower-case words: "patientID" and "Patient_id" become "patient id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def numbers_identify(name: str, numbers: Floats, is_first: bool) -> bool:
    """Whether a column of whole `numbers`, without its gaps, counts or names the rows.

    The order of the rows matters only for the first column of a table without names.
    """
    values, counts = np.unique(numbers, return_counts=True)
    if _named_as_id(name, len(values), len(numbers)):
        return True
    # Each value of a counter has one row, or one for each of a few classes.
    if len(values) < max(_MIN_NUMBERS, len(numbers) / 4):
        return False
    if _too_distinct(values, len(numbers)) or _counts_again(values, counts):
        return True
    if not name.isdecimal():
        return False
    steps = np.diff(numbers)
    return (is_first and bool((steps > 0).all() or (steps < 0).all())) or _are_serial(numbers, len(values))


def text_identifies(name: str, counts: Indices) -> bool:
    """Whether most rows have a text of their own. `counts` says how often each different text occurs."""
    rows, values, alone = int(counts.sum()), len(counts), int((counts == 1).sum())
    return alone == rows or (values > _FEW_VALUES and alone > rows / 2) or _named_as_id(name, values, rows)


def is_free_text(name: str, word_counts: Indices, counts: Indices) -> bool:
    """Whether these are sentences that people typed. A survey's fixed answers are as long, but recur."""
    if _TEXT_NAME.search(words(name)):
        return bool(word_counts.mean() >= 2 and (counts == 1).any())
    return bool(word_counts.mean() >= _SENTENCE_WORDS and np.mean(counts == 1) >= 1 / 3)


def are_repeated_sentences(levels: Sequence[str], rows: int) -> bool:
    """Whether a category's levels are too long and too many to be fixed answers, as in a file of copies."""
    many = len(levels) > max(_FEW_VALUES, rows / _ROWS_PER_ANSWER)
    return many and bool(np.mean([level.count(" ") + 1 for level in levels]) >= _SENTENCE_WORDS)


def _named_as_id(name: str, values: int, rows: int) -> bool:
    return values > min(_FEW_VALUES, 0.9 * rows) and bool(_ID_NAME.search(words(name)))


def _too_distinct(values: Floats, rows: int) -> bool:
    """Whether measurements in so narrow a range would repeat far more, even if spread evenly over it."""
    span = min(float(values[-1]) - float(values[0]) + 1, 2.0**53)
    # A counter may skip, or jump to a new thousand for each site.
    if len(values) == rows and np.mean(values[1:] - 1 == values[:-1]) > 0.8:
        return True
    expected_repeats = rows + span * np.expm1(rows * np.log1p(-1 / span))
    # Where 7 repeats are expected, none occurs about once in a thousand tables.
    return bool(expected_repeats > 7 + 10 * (rows - len(values)))


def _counts_again(values: Floats, counts: Indices) -> bool:
    """Whether the numbers are 1, 2, 3, ... once for each class, in any order.

    If the classes are equally large, such a counter says nothing of them, and is like an experiment's doses.
    """
    unbroken = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values) > _LONGEST_CALENDAR_COUNT
    return bool(unbroken and (np.diff(counts) <= 0).all() and counts[0] > counts[-1])


def _are_serial(numbers: Floats, values: int) -> bool:
    """Whether these are long, mostly different numbers that share their first two digits."""
    middle = np.median(numbers)
    close = np.median(abs(numbers - middle)) < 0.01 * middle
    return bool(numbers.min() >= 1e5 and values > 0.9 * len(numbers) and close)
