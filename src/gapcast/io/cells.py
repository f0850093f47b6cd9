"""One column's cells as text, and what reading them as numbers or dates gave."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gapcast.arrays import Floats, Indices
from gapcast.errors import InputError
from gapcast.io.spelling import MISSING

Text = Any
"""An Arrow array of strings."""

# Among numbers or dates these can only mean a gap. Elsewhere they may be a category or a class.
_NO_VALUE = pa.array(
    sorted({*MISSING, "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}", "none", "missing", "unknown", "nat"})
)


@dataclass(frozen=True)
class Reading:
    """A column's values under each convention that fits it, such as a decimal point or comma.

    The key is None where the convention makes no difference. Gaps and strays are NaN.
    """

    values: dict[str | None, Floats]
    strays: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, dtype=bool))
    """The cells that hold something else."""
    unit: str = ""
    """What stood beside the numbers, such as "kg" or "$"."""

    @classmethod
    def best(cls, candidates: dict[str, Floats], present: NDArray[np.bool_]) -> "Reading":
        """Keep the conventions that read the most cells."""
        counts = {key: np.count_nonzero(~np.isnan(values)) for key, values in candidates.items()}
        kept: dict[str | None, Floats] = {
            key: candidates[key] for key in counts if counts[key] == max(counts.values())
        }
        first, *others = kept.values()
        if others and np.array_equal(first, others[0], equal_nan=True):
            kept = {None: first}
        return cls(kept, present & np.isnan(first))

    @property
    def first(self) -> Floats:
        return next(iter(self.values.values()))

    def take(self, codes: Indices) -> "Reading":
        """From distinct values to rows. Code −1 is a gap."""
        values = {key: np.append(values, np.nan)[codes] for key, values in self.values.items()}
        return Reading(values, np.append(self.strays, False)[codes], self.unit)


def as_text(column: pd.Series) -> Text:
    stored_as_text = isinstance(column.dtype, pd.StringDtype) or column.dtype == pd.ArrowDtype(pa.string())
    if column.dtype == object:
        # Bytes need not be UTF-8.
        column = column.map(str, na_action="ignore")
    return pa.array(column if stored_as_text else column.astype("string"))


def distinct(text: Text) -> tuple[Text, Indices]:
    """The different cells, and each row's position among them, or −1 for an empty cell."""
    encoded = pa.chunked_array(text if isinstance(text, pa.ChunkedArray) else [text])
    encoded = encoded.dictionary_encode().combine_chunks()
    return encoded.dictionary, np.asarray(encoded.indices.fill_null(-1), dtype=np.intp)


def tidy(text: Text) -> Text:
    """Plain lower-case characters without surrounding space, and null for a word that means no value."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(text.cast(pa.string()), "NFKC")))
    return pc.if_else(pc.is_in(text, _NO_VALUE), None, text)


def without_digits(cells: Text) -> Reading | None:
    """The reading of tidy cells that cannot be numbers or dates, which is quick to tell."""
    if pc.any(pc.match_substring_regex(cells, "[0-9]")).as_py():
        return None
    return Reading({None: np.full(len(cells), np.nan)}, np.asarray(cells.is_valid()))


def cell_error(column: pd.Series, row: int, problem: str) -> InputError:
    """Readers name the index after the file, so that the message says where to look."""
    place = f"{column.index.name or 'Row'} {column.index[row]}"
    return InputError(f"{place}: column {column.name!r} holds {str(column.iloc[row])[:40]!r}, {problem}")
