"""A training column of text that is no number or date: a category, or something to leave out."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from gapcast.arrays import Floats, Indices
from gapcast.errors import InputError
from gapcast.io.cells import Text, as_text, count_texts, distinct
from gapcast.io.columns import Column, Kind
from gapcast.io.identifiers import is_free_text, text_identifies
from gapcast.io.levels import Spellings, level_key
from gapcast.settings import MAX_CATEGORIES

# Codes recur: on average each has at least so many rows.
_ROWS_PER_CODE = 5
# So few pairs like 1.1 and 1.10 may be all of a list of sections. If they are measurements, levels serve too.
_FEW_TWINS = 5
# In scripts without spaces, a word has about two letters.
_WORD_BREAK = r" |[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{2}"


def learn_category(cells: pd.Series, keep: bool) -> tuple[Column, Floats, list[str]]:
    """The column, the position of each row's level, and notes for the user.

    The levels of a `Categorical` are taken exactly as they are. `keep` uses a column that would be left out.
    """
    name, is_declared = str(cells.name), isinstance(cells.dtype, pd.CategoricalDtype)
    texts, codes = distinct(as_text(cells))
    # There may be millions of different texts, which are judged without a look at their spelling.
    if len(texts) > 2 * MAX_CATEGORIES:
        return Column(name, _kind_of_text(name, texts, np.bincount(codes + 1)[1:], keep)), np.zeros(0), []
    counts = count_texts(texts, codes)
    if is_declared:
        spellings = Spellings({text: text for text in counts}, [], [])
    else:
        spellings = Spellings.learn(counts, level_key)
    rows = Counter[str]()
    for text, count in counts.items():
        rows[spellings.level_of[text]] += count
    filled = {level: count for level, count in rows.items() if (level if is_declared else level_key(level))}
    if not filled or len(rows) == 1:
        return Column(name, "constant" if filled else "empty"), np.zeros(0), []
    kind = _kind_of_text(name, list(filled), np.array(list(filled.values())), keep)
    if kind != "category":
        return Column(name, kind), np.zeros(0), []
    levels = sorted({*rows, *(_unused_levels(cells) if is_declared else ())}, key=_sort_key)
    positions = {level: position for position, level in enumerate(levels)}
    by_text = [positions.get(spellings.level_of.get(text, "")) for text in [*texts.to_pylist(), ""]]
    column = Column(name, kind, has_gaps=len(filled) < len(rows), levels=tuple(levels))
    notes = spellings.notes(name, "If they mean the same, spell them alike.")
    return column, np.array(by_text, dtype=float)[codes], notes


def numbers_are_codes(text: Text, values: Floats) -> bool:
    """Whether reading a column as numbers would merge codes, such as 0117 and 117, or 1.1 and 1.10."""
    most_codes = min(MAX_CATEGORIES, len(values) / _ROWS_PER_CODE)
    # A look at the first rows spares most measurements the count, and never changes the answer.
    if (values < 0).any() or len(np.unique(values[: 2 * MAX_CATEGORIES])) > most_codes:
        return False
    texts, codes = distinct(text)
    numbers = np.unique(values[~np.isnan(values)])
    if not len(numbers) < len(texts) <= most_codes:
        return False
    counts = count_texts(texts, codes)
    # Whole numbers of 16 digits or more, such as accounts, can differ and still round to one float64.
    whole = {int(each) for each in counts if re.fullmatch(r"\d{16,40}", each)}
    if len(set(map(float, whole))) < len(whole):
        return True
    twins = Spellings.learn(counts, level_key).apart
    if any(re.fullmatch(r"0\d+", spelling) for spellings in twins for spelling in spellings):
        return True
    # Measurements that were joined from two sources have 2 beside 2.0, or two spellings of most values.
    fractions = all(re.fullmatch(r"\d+\.\d*[1-9]0*", each) for spellings in twins for each in spellings)
    return bool(twins) and fractions and len(twins) <= max(_FEW_TWINS, len(numbers) / 2)


def _kind_of_text(name: str, texts: Text, counts: Indices, keep: bool) -> Kind:
    if not keep:
        if is_free_text(name, np.asarray(pc.count_substring_regex(texts, _WORD_BREAK)) + 1, counts):
            return "free text"
        if text_identifies(name, counts):
            return "identifier"
    if len(texts) > MAX_CATEGORIES:
        raise InputError(
            f"Column {name!r} has {len(texts):,} categories, and the limit is {MAX_CATEGORIES:,}. "
            "Merge some, or leave the column out with --drop."
        )
    return "category"


def _unused_levels(cells: pd.Series) -> list[str]:
    """A declared level that training lacks must not later pass for a misspelling of another."""
    return list(as_text(cells.cat.categories[: 2 * MAX_CATEGORIES].to_series()).to_pylist())


def _sort_key(level: str) -> tuple[str, str]:
    """An order that a change of case leaves as it is, with the gaps first."""
    return level_key(level), level
