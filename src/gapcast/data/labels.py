"""From the cells of a label or group column to one name for each class."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gapcast.io.booleans import are_booleans
from gapcast.io.cells import as_text, count_texts, distinct
from gapcast.io.levels import Spellings, level_key
from gapcast.io.spelling import label_key

Merging = Literal["none", "rare", "all"]
# Regions and countries have codes such as EU and APAC, and elements have symbols such as Cl.
_CODE_SHAPES = (r"[A-Z]{2,5}", r"[A-Z][a-z]?")
# Beside such codes, NA is one more of them if it has this share of a typical class's rows.
_CODE_SHARE = 0.2


@dataclass(frozen=True)
class Names:
    """The class, or the group, of each row."""

    codes: NDArray[np.intp]
    """Each row's position among the `names`, or −1 if it has none."""
    names: list[str]
    spellings: Spellings
    gap_words: list[str]
    """The texts, such as NA, that were taken for gaps."""

    @classmethod
    def read(cls, column: pd.Series, merging: Merging, wanted: Collection[str] | None) -> "Names":
        """`merging` says which of the spellings that look alike become one name.

        A word for a gap, such as NA, is a name if it is `wanted`, or if `wanted` is None.
        """
        texts, codes = distinct(as_text(column))
        counts = count_texts(texts, codes)
        kept = {label_key(text) for text in (counts if wanted is None else wanted)} - {""}
        gaps = {text for text in counts if not level_key(text) and label_key(text) not in kept}
        counts = {text: count for text, count in counts.items() if text not in gaps}
        if merging == "rare":
            spellings = Spellings.learn(counts)
        else:
            commonest = {label_key(text): text for text in sorted(counts, key=counts.__getitem__)}
            level_of = {text: commonest[label_key(text)] if merging == "all" else text for text in counts}
            spellings = Spellings(level_of, [], [])
        names = sorted(set(spellings.level_of.values()))
        positions = {name: position for position, name in enumerate(names)}
        by_text = [-1 if text in gaps else positions[spellings.level_of[text]] for text in texts.to_pylist()]
        words = sorted({text.strip() for text in gaps} - {""})
        return cls(np.array([*by_text, -1], dtype=np.intp)[codes], names, spellings, words)

    def as_classes(self) -> tuple[NDArray[Any], dict[str, str]]:
        """The classes. Names that are different whole numbers become integers, with their spellings."""
        keys = [label_key(name) for name in self.names]
        if len(set(keys)) == len(keys) and all(re.fullmatch(r"-?\d{1,18}", key) for key in keys):
            return np.array(list(map(int, keys))), dict(zip(keys, self.names, strict=True))
        return np.array(self.names, dtype=object), {}


def gap_words_among_codes(column: pd.Series) -> list[str]:
    """NA where it stands beside EU and APAC, or Na beside Cl and K, about as often as they do."""
    counts = Counter[str]()
    for text, count in count_texts(*distinct(as_text(column))).items():
        counts[text.strip()] += count
    others = {text: count for text, count in counts.items() if level_key(text)}
    return [text for text in counts if label_key(text) == "na" and _is_code(text, counts[text], others)]


def _is_code(text: str, count: int, others: Mapping[str, int]) -> bool:
    # R writes NA for a missing answer, also beside YES and NO.
    if are_booleans(others):
        return False
    alike = any(all(re.fullmatch(shape, each) for each in (text, *others)) for shape in _CODE_SHAPES)
    return alike and bool(count >= _CODE_SHARE * np.median(list(others.values())))
