"""Texts that many rows share without being copies: an empty cell, or a phrase such as "no comment"."""

import numpy as np
from numpy.typing import NDArray

from gapcast.arrays import Indices

# Oversampling repeats all texts of a class about equally. A stock phrase has so many times the usual count.
_TIMES_USUAL = 8


def find_stock_phrases(text: Indices, is_empty: NDArray[np.bool_], labels: Indices) -> NDArray[np.bool_]:
    """For each row, whether its text is one. `text` numbers the distinct texts from 0."""
    counts, stock = np.bincount(text), is_empty.copy()
    for label in np.unique(labels):
        own = labels == label
        stock[own] |= counts[text[own]] >= _TIMES_USUAL * np.median(counts[np.unique(text[own])])
    return np.asarray(np.bincount(text, stock)[text] > 0)
