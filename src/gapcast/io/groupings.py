"""Columns whose name or spelling suggests that they put rows into groups, or in the order of time."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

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
    r"household|family|animal|mouse|donor|individual|student|player|device|sensor|machine|instrument|scanner|"
    r"site|centre|center|hospital|clinic|school|lab|farm|plate|batch|lot|session|study|cluster|operator)"
    r" ?(id|code|name|number|num|no|nr)?$|^groups?$|\bid$|^[ps]id$"
)
_BIRTH_NAME = re.compile(r"birth|\bborn\b|\bdob\b")
_NUMBERED = re.compile(r"([^\W\d]+[-_ ]?)\d+")
LAST_PART = r"(?:[-_./: ]+[^-_./: ]+|\d+)$"
"""What follows an identifier's prefix: "-3" in "P12-3", and "2" in "N7A2"."""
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


def find_groupings(schema: FrameSchema, values: Values, frame: pd.DataFrame) -> list[Grouping]:
    """`frame` has the cells of the columns that were left out."""
    found = [each for each in _candidates(schema, values, frame) if 2 * (each.codes.max() + 1) <= len(values)]
    return [
        each
        for each in found
        if each.codes.max() + 1 >= (_FEWEST_GROUPS if each.sign == "name" else _FEWEST_UNNAMED_GROUPS)
    ]


def _candidates(schema: FrameSchema, values: Values, frame: pd.DataFrame) -> Iterator[Grouping]:
    for position, column in enumerate(schema.columns):
        if column.kind == "identifier":
            cells = frame.iloc[:, position]
            if 2 * ((codes := _codes(cells)).max() + 1) <= len(codes):
                yield Grouping(column.name, codes, "name")
            elif not pd.api.types.is_numeric_dtype(cells.dtype):
                yield Grouping(column.name, _codes(prefixes(cells)), "name", by_prefix=True)
    for column, cells in zip(schema.used, values.matrix.T, strict=True):
        countable = column.kind == "category" or (column.kind == "number" and column.numbers == "whole")
        if countable and _GROUP_NAME.search(words(column.name)):
            yield Grouping(column.name, _codes(cells), "name")
        elif len(column.levels) >= _FEWEST_UNNAMED_GROUPS:
            yield Grouping(column.name, _codes(cells), "spelling" if _is_numbered(column) else None)


def prefixes(cells: pd.Series) -> pd.Series:
    """Each identifier without its last part. One that has a single part stays whole."""
    text = cells.astype("string[pyarrow]").str.strip()
    stems = text.str.replace(LAST_PART, "", regex=True)
    return stems.where(stems != "", text)


def _codes(cells: "pd.Series | Floats") -> Indices:
    codes, known = pd.factorize(cells)
    codes[codes < 0] = len(known) + np.arange(np.count_nonzero(codes < 0))
    return np.asarray(codes)


def _is_numbered(column: Column) -> bool:
    matches = [_NUMBERED.fullmatch(level) for level in column.levels if level]
    return len({match and match[1] for match in matches}) == 1 and matches[0] is not None


def event_dates(schema: FrameSchema, values: Values) -> dict[str, Floats]:
    """The date columns that may say when each row was observed. A date of birth or a time of day does not."""
    dates = {
        column.name: values.matrix[:, position]
        for position, column in enumerate(schema.used)
        if column.kind == "date" and not _BIRTH_NAME.search(words(column.name))
    }
    return {name: days for name, days in dates.items() if ((days < 0) | (days >= 1)).any()}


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
