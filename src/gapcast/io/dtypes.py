"""Columns whose dtype says what they hold, so that nothing is left to guess."""

from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from gapcast.arrays import Floats
from gapcast.errors import InputError
from gapcast.io.cells import holds_text
from gapcast.io.dates import days_since_1970

Declared = Literal["number", "boolean", "date", "duration"]
_NUMBER_OBJECTS = ("decimal", "floating", "integer", "mixed-integer-float")


def read_declared(cells: pd.Series) -> tuple[Declared, Floats] | None:
    """What a column holds and its values, with dates and durations in days. None for text and categories."""
    if holds_text(cells) or isinstance(cells.dtype, pd.CategoricalDtype):
        return None
    if isinstance(cells.dtype, pd.ArrowDtype) and cells.dtype.kind in "mM":
        cells = pa.array(cells).to_pandas(date_as_object=False)
    objects = types.infer_dtype(cells) if cells.dtype == object else None
    if types.is_datetime64_any_dtype(cells.dtype):
        return "date", days_since_1970(cells)
    if types.is_timedelta64_dtype(cells.dtype) or objects == "timedelta":
        return "duration", pd.to_timedelta(cells).dt.total_seconds().to_numpy() / 86_400
    if types.is_complex_dtype(cells.dtype):
        raise InputError(f"Column {cells.name!r} holds complex numbers. Split it into two real columns.")
    if types.is_bool_dtype(cells.dtype):
        return "boolean", cells.to_numpy(np.float64, na_value=np.nan)
    if types.is_numeric_dtype(cells.dtype) or objects in _NUMBER_OBJECTS:
        return "number", cells.to_numpy(np.float64, na_value=np.nan)
    return None
