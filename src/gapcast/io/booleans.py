"""The usual ways to write true and false."""

from collections.abc import Collection

import numpy as np

from gapcast.io.cells import GAP_WORDS, Reading, Text, distinct
from gapcast.io.spelling import label_key

_PAIRS = [("true", "false"), ("yes", "no"), ("1", "0"), ("t", "f"), ("y", "n"), ("on", "off")]
_TRUTH = {word: word == pair[0] for pair in _PAIRS for word in pair}
# Sets of words that never name two different things on one side. "n" beside "f" may well do so.
_SYNONYMS = [
    {"true", "false", "t", "f", "1", "0"},
    {"true", "false", "yes", "no", "y", "n", "1", "0"},
    {"on", "off", "1", "0"},
]


def truth_value(text: str) -> bool | None:
    """What "Yes", "f", "off" or "1.0" says, or None for any other text."""
    return _TRUTH.get(label_key(text.replace(",", ".")))


def are_booleans(texts: Collection[str]) -> bool:
    """Whether these different cells, none of them a gap, spell nothing but true and false."""
    words = set(map(label_key, texts))
    in_full_pairs = {word for pair in _PAIRS if words >= set(pair) for word in pair}
    return words == in_full_pairs or any(words <= synonyms for synonyms in _SYNONYMS)


def read_booleans(text: Text) -> Reading:
    """Read each cell on its own, as 1 or 0."""
    cells, codes = distinct(text)
    texts = [*cells.to_pylist(), ""]
    values = np.array([truth_value(each) for each in texts], dtype=float)
    is_gap = np.array([label_key(each) in GAP_WORDS for each in texts])
    return Reading({None: values[codes]}, (np.isnan(values) & ~is_gap)[codes])
