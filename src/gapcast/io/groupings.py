"""Columns whose name or spelling suggests that they put rows into groups, or in the order of time."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from gapcast.arrays import Floats, Indices
from gapcast.errors import InputError
from gapcast.io.cells import cell_error
from gapcast.io.columns import Column
from gapcast.io.identifiers import words
from gapcast.io.schema import FrameSchema, Values

_GROUP_NAME = re.compile(
    r"^(\w+ )?(patient|subject|subj|participant|person|speaker|writer|author|user|customer|client|account|"
    r"household|animal|mouse|donor|individual|student|player|device|sensor|machine|instrument|scanner|"
    r"site|centre|center|hospital|clinic|school|lab|farm|plate|batch|lot|session|study|operator)"
    r" ?(id|code|name|number|num|nbr|no|nr)?$|\bid$|^[ps]id$|^mrn$"
)
# With few values, these are more often a treatment or a kind of product.
_LOOSE_NAME = re.compile(r"^(\w+ )?(groups?|family|cluster) ?(code|name|number|num|no|nr)?$")
_BIRTH_NAME = re.compile(r"birth|\bborn\b|\bdob\b")
_MILESTONE_NAME = re.compile(
    r"\b(hir|join|sign ?up|regist|enrol|found|built|start|expir|due|first|last|since)"
)
_NUMBERED = re.compile(r"([^\W\d]+[-_ ]?)\d+")
# An identifier's last part: "-3" in "P12-3", and "2" in "N7A2".
_LAST_PART = r"(?:[-_./: ]+[^-_./: ]+|\d+)$"
_MOST_PARTS = 8
_MOST_UNDATED = 0.1
# A column groups the table if this share of the rows have company.
_GROUPED_SHARE = 0.3
# Leaving out one of fewer groups takes too much of the table away to say anything.
_FEWEST_GROUPS = 3
# An ordinary category may have up to about so many levels.
_FEWEST_UNNAMED_GROUPS = 10


@dataclass(frozen=True)
class Grouping:
    column: str
    codes: Indices
    """Each row's group, from 0. A row with a gap is alone in one."""
    sign: Literal["name", "spelling"] | None
    """What marks the column as one of groups: its name or being an identifier, or values such as P1, P2."""
    by_prefix: bool = False
    is_number: bool = False
    """Whether it may as well be a quantity. Its codes then rise with its values."""


def find_groupings(schema: FrameSchema, values: Values, frame: pd.DataFrame) -> list[Grouping]:
    """`frame` has the cells of the columns that were left out."""
    found = [each for each in _candidates(schema, values, frame) if _has_groups(each.codes)]
    return [
        each
        for each in found
        if each.codes.max() + 1 >= (_FEWEST_GROUPS if each.sign == "name" else _FEWEST_UNNAMED_GROUPS)
    ]


def _candidates(schema: FrameSchema, values: Values, frame: pd.DataFrame) -> Iterator[Grouping]:
    for position, column in enumerate(schema.columns):
        if column.kind == "identifier":
            cells = frame.iloc[:, position]
            if _has_groups(codes := _codes(cells)):
                yield Grouping(column.name, codes, "name")
            elif not pd.api.types.is_numeric_dtype(cells.dtype):
                yield Grouping(column.name, _codes(prefixes(cells)), "name", by_prefix=True)
    for position, (column, cells) in enumerate(zip(schema.used, values.matrix.T, strict=True)):
        whole, name = column.kind == "number" and column.numbers == "whole", words(column.name)
        if not (whole or column.kind == "category"):
            continue
        if _GROUP_NAME.search(name) or (
            _LOOSE_NAME.search(name) and len(pd.unique(cells)) >= _FEWEST_UNNAMED_GROUPS
        ):
            yield Grouping(column.name, _codes(cells), "name")
        elif whole and position in (0, len(schema.used) - 1):
            # Where an identifier stands. To try every column of counts or pixels would cost too much.
            yield Grouping(column.name, _codes(cells), None, is_number=True)
        elif len(column.levels) >= _FEWEST_UNNAMED_GROUPS:
            yield Grouping(column.name, _codes(cells), "spelling" if _is_numbered(column) else None)


def prefixes(identifiers: Any) -> pd.Series:
    """The part of each identifier that names its group, such as a patient or a speaker.

    The last part is cut off until many rows share what is left. Cutting then goes on while at least ten
    groups remain, so "S03_2_17.wav" may become "S03". An identifier of a single part stays whole.

    Parameters
    ----------
    identifiers : array-like of str
        Their parts are set off by punctuation or spaces, or are a final number.

    Returns
    -------
    Series of str
        To pass as `groups`.

    Examples
    --------
    >>> from gapcast import prefixes
    >>> prefixes(["P1-1.wav", "P1-2.wav", "P2-1.wav", "P2-2.wav"]).tolist()
    ['P1', 'P1', 'P2', 'P2']
    """
    stems = _without_last_part(pd.Series(identifiers).astype("string[pyarrow]").str.strip())
    for _ in range(_MOST_PARTS):
        shorter = _without_last_part(stems)
        fewest = _FEWEST_UNNAMED_GROUPS if _has_groups(_codes(stems)) else 2
        if shorter.nunique() < fewest or shorter.equals(stems):
            break
        stems = shorter
    return stems


def _without_last_part(text: pd.Series) -> pd.Series:
    stems = text.str.replace(_LAST_PART, "", regex=True)
    return stems.where(stems != "", text)


def _has_groups(codes: Indices) -> bool:
    return bool(np.mean(np.bincount(codes)[codes] > 1) >= _GROUPED_SHARE)


def _codes(cells: "pd.Series | Floats") -> Indices:
    codes, known = pd.factorize(cells, sort=isinstance(cells, np.ndarray))
    codes[codes < 0] = len(known) + np.arange(np.count_nonzero(codes < 0))
    return np.asarray(codes)


def _is_numbered(column: Column) -> bool:
    matches = [_NUMBERED.fullmatch(level) for level in column.levels if level]
    return len({match and match[1] for match in matches}) == 1 and matches[0] is not None


def event_dates(schema: FrameSchema, values: Values) -> dict[str, Floats]:
    """The date columns that may say when each row was observed.

    A date of birth does not, nor a time of day, nor a date that many rows lack.
    """
    dates = {
        column.name: values.matrix[:, position]
        for position, column in enumerate(schema.used)
        if column.kind == "date" and not _BIRTH_NAME.search(words(column.name))
    }
    return {
        name: days
        for name, days in dates.items()
        if ((days < 0) | (days >= 1)).any() and np.isnan(days).mean() <= _MOST_UNDATED
    }


def is_milestone(name: str) -> bool:
    """Whether a date is named as a fact about its row. A date of hire goes with age without any drift."""
    return bool(_MILESTONE_NAME.search(words(name)))


def read_times(cells: pd.Series, conventions: Mapping[str, str]) -> Floats:
    """Numbers that rise with time, from dates, numbers, periods or an ordered `Categorical`."""
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.start_time
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = (
            cells.cat.codes.where(cells.notna()).rename(str(cells.name))
            if cells.cat.ordered
            else cells.astype(object)
        )
    if cells.nunique() < 2:
        raise InputError(f"Forecasting later rows needs at least two different times in {cells.name!r}.")
    schema, values, _ = FrameSchema.learn(cells.to_frame(), [cells.name], True, conventions)
    if schema.columns[0].kind not in ("number", "date"):
        raise cell_error(cells, 0, "and a time must be a date or a number, such as 2024-01-31 or 2024.")
    if (gaps := np.isnan(values.matrix[:, 0])).any():
        raise cell_error(
            cells, int(gaps.argmax()), "and every row needs a time. Fill it in, or drop the row."
        )
    return np.asarray(values.matrix[:, 0])
