"""One column's cells as text, and what reading them as numbers or dates gave."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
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
Mask = NDArray[np.bool_]

# Among numbers, dates or booleans these can only mean a gap. Elsewhere they may be a level or a class.
GAP_WORDS = frozenset(
    {*MISSING, "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}", "none", "missing", "unknown", "nat"}
    # A spreadsheet's errors, as it saves them in a text file.
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
_USUAL_GAP_SPELLINGS = pa.array(
    sorted({"NaN", "NaT", *(case(word) for word in GAP_WORDS for case in (str.lower, str.upper, str.title))})
)


@dataclass(frozen=True)
class Reading:
    """A column's values under each convention that may fit it, such as a decimal point or comma."""

    values: Mapping[str | None, Floats]
    """NaN for a gap, and for a cell that the convention cannot read. The key is None if all agree."""
    unparsed_mask: Mask
    """The cells that are no gaps, and that no convention reads."""

    @classmethod
    def complete(cls, values: Floats, convention: str | None = None) -> "Reading":
        """The reading of a column in which every NaN is a gap."""
        return cls({convention: values}, np.zeros(len(values), dtype=bool))

    @classmethod
    def of_distinct(cls, values: Mapping[Any, Floats], cells: Text, codes: Indices) -> "Reading":
        """Spread the `values` of the distinct tidy `cells` over the rows. Code −1 is a gap."""
        first, *others = values.values()
        if all(np.array_equal(first, other, equal_nan=True) for other in others):
            values = {None: first}
        unparsed = np.asarray(cells.is_valid()) & np.isnan(list(values.values())).all(axis=0)
        by_row = {key: np.append(each, np.nan)[codes] for key, each in values.items()}
        return cls(by_row, np.append(unparsed, False)[codes])

    @property
    def first(self) -> Floats:
        return next(iter(self.values.values()))

    def best(self) -> "Reading":
        """Keep the conventions that read the most cells. Cells that need another count as unparsed."""
        if len(self.values) == 1:
            return self
        readable = {key: ~np.isnan(values) for key, values in self.values.items()}
        most = max(mask.sum() for mask in readable.values())
        kept = {key: values for key, values in self.values.items() if readable[key].sum() == most}
        lost = np.any(list(readable.values()), axis=0) & ~readable[next(iter(kept))]
        return Reading(kept, self.unparsed_mask | lost)


def holds_text(column: pd.Series) -> bool:
    """Whether the column's dtype is one of pandas' or Arrow's for strings."""
    dtype = column.dtype
    return isinstance(dtype, pd.StringDtype) or (isinstance(dtype, pd.ArrowDtype) and dtype.kind == "U")


def as_text(column: pd.Series) -> Text:
    """The cells of a column of any dtype as Arrow strings, with null for a gap."""
    if holds_text(column):
        return pa.array(column.array)
    if column.dtype == object:
        # Bytes need not be UTF-8.
        column = column.map(str, na_action="ignore")
    return pa.array(column.astype("string"))


def distinct(text: Text) -> tuple[Text, Indices]:
    """The different cells, and each row's position among them, or −1 for an empty cell."""
    encoded = pa.chunked_array(text if isinstance(text, pa.ChunkedArray) else [text])
    encoded = encoded.dictionary_encode().combine_chunks()
    return encoded.dictionary, np.asarray(encoded.indices.fill_null(-1), dtype=np.intp)


def count_texts(texts: Text, codes: Indices) -> dict[str, int]:
    """The rows of each different text, from what `distinct` gave. Empty cells count as ""."""
    counts = Counter[str]()
    for text, count in zip(["", *texts.to_pylist()], np.bincount(codes + 1).tolist(), strict=True):
        counts[text] += count
    return +counts


def tidy(text: Text) -> Text:
    """Plain lower-case characters without surrounding space, and null for a word that means a gap."""
    text = pc.utf8_normalize(text.cast(pa.string()), "NFKC")
    return without_gap_words(pc.utf8_lower(pc.utf8_trim_whitespace(text)))


def without_gap_words(text: Text) -> Text:
    """Null in place of the words that mean a gap, in their usual spellings."""
    return pc.if_else(pc.is_in(text, _USUAL_GAP_SPELLINGS), None, text)


def any_holds(text: Text, part: str) -> bool:
    """Whether any cell contains `part`."""
    return bool(pc.any(pc.match_substring(text, part)).as_py())


def matches(text: Text, pattern: str) -> Mask:
    """Which cells contain a match of the regular expression."""
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def captured(groups: Any, name: str) -> Text:
    """One group of what `pyarrow.compute.extract_regex` gave, with null where it matched nothing."""
    text = pc.struct_field(groups, name)
    return pc.if_else(pc.equal(text, ""), None, text)


def captured_number(groups: Any, name: str) -> Floats:
    """A group of digits, with at most a decimal mark among them, as numbers. NaN where it is absent."""
    return np.asarray(pc.replace_substring(captured(groups, name), ",", ".").cast(pa.float64()))


def row_name(index: pd.Index, row: int) -> str:
    """Readers name the index after the file, so that this says where to look: "a.csv, line 7"."""
    return f"{index.name or 'Row'} {index[row]}"


def cell_error(column: pd.Series, row: int, problem: str) -> InputError:
    """An error that points at one cell. `problem` continues the sentence."""
    cell = str(column.iloc[row])[:40]
    return InputError(f"{row_name(column.index, row)}: column {column.name!r} holds {cell!r}, {problem}")
