"""Columns that name a row and do not describe it. In a file sorted by class they give the label away."""

import re

import numpy as np

from gapcast.arrays import Floats, Indices

_ID_NAME = re.compile(
    r"\b(id|uuid|guid)$|^id\b|^(index|row|nr|unnamed 0)$"
    r"|\b(sample|row|case|record|serial|patient|subject|customer|account|user) ?(id|number|num|no|nr)$"
)
_TEXT_NAME = re.compile(r"\b(comment|note|remark|description)s?$")
_FEW_ROWS = 10
_FEW_VALUES = 20


def words(name: str) -> str:
    """ "patientID" and "Patient_id" become "patient id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def _named_as_id(name: str, values: int, rows: int) -> bool:
    return values > min(_FEW_VALUES, 0.9 * rows) and bool(_ID_NAME.search(words(name)))


def numbers_identify(name: str, numbers: Floats) -> bool:
    """`numbers` are a column's values in the file's order, without the gaps."""
    rows = len(numbers)
    if (numbers != np.rint(numbers)).any():
        return False
    ordered = np.sort(numbers)
    values = 1 + int(np.count_nonzero(np.diff(ordered)))
    if _named_as_id(name, values, rows):
        return True
    if values < max(_FEW_ROWS, rows / 4):
        return False
    steps = np.diff(numbers)
    span = ordered[-1] - ordered[0] + 1
    # A table may be sorted by a measurement, so a named column must also run without wide gaps.
    may_count = span <= 10 * rows or re.fullmatch(r"x?\d*", name)
    # A counter may start again for each class.
    if (may_count and ((steps > 0).all() or (steps < 0).all())) or np.mean(steps == 1) > 0.8:
        return True
    # Measurements in so narrow a range would repeat, even if they were spread evenly over it.
    chance_repeats = rows + span * np.expm1(rows * np.log1p(-1 / span))
    if values == rows == span or chance_repeats > 7 + 10 * (rows - values):
        return True
    # With no name to go by: long, mostly different numbers that share their first digits.
    middle = ordered[rows // 2]
    serial = ordered[0] >= 1e5 and values > 0.9 * rows and np.median(abs(numbers - middle)) < 0.01 * middle
    return name.isdecimal() and bool(serial)


def text_identifies(name: str, counts: Indices) -> bool:
    """`counts` says how often each different text occurs."""
    rows, values = int(counts.sum()), len(counts)
    return values == rows or values > max(_FEW_VALUES, rows / 2) or _named_as_id(name, values, rows)


def is_free_text(name: str, word_counts: Indices, counts: Indices) -> bool:
    """Sentences that people typed. A survey's fixed answers are as long, but each of them recurs."""
    if _TEXT_NAME.search(words(name)):
        return bool(word_counts.mean() >= 2 and (counts == 1).any())
    return bool(word_counts.mean() >= 4 and np.mean(counts == 1) >= 1 / 3)
