"""Which spellings are one level of a category, one class or one group, and which are several."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from gapcast.errors import listing
from gapcast.io.booleans import truth_value
from gapcast.io.spelling import MISSING, label_key

# So many examples are named in a note.
_EXAMPLES = 3


def as_seen(text: str) -> str:
    """The text without the differences that a reader cannot see: in spaces, and in how accents are coded."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def level_key(text: str) -> str:
    """As `label_key`, and "" for every way to write a gap."""
    key = label_key(text)
    return "" if key in MISSING else key


# From the strictest likeness to the loosest.
_LIKENESSES: tuple[Callable[[str], object], ...] = (
    as_seen,
    lambda text: as_seen(text).casefold(),
    label_key,
    truth_value,
)


class Vocabulary:
    """Known spellings, and which of them another text means.

    Parameters
    ----------
    words : iterable of str
        The levels or classes, as training spelt them.

    Examples
    --------
    >>> known = Vocabulary(["CM7", "Cm7", "red", "1"])
    >>> [known.find(text) for text in ("Cm7", "RED", "1.0", "cm7", "blue")]
    [1, 2, 3, None, None]
    """

    def __init__(self, words: Iterable[str]) -> None:
        self.words = tuple(words)
        self._positions = {word: position for position, word in enumerate(self.words)}

    def find(self, text: str) -> int | None:
        """The position of the one word that `text` is most like, or None if there is none or a tie."""
        candidates = self.candidates(text)
        return candidates[0] if len(candidates) == 1 else None

    def candidates(self, text: str) -> list[int]:
        """The positions of the words that `text` is most like."""
        if text in self._positions:
            return [self._positions[text]]
        for likeness, positions in zip(_LIKENESSES, self._alike, strict=True):
            if (key := likeness(text)) in positions:
                return positions[key]
        return []

    @cached_property
    def _alike(self) -> list[dict[object, list[int]]]:
        tables: list[dict[object, list[int]]] = [{} for _ in _LIKENESSES]
        for likeness, table in zip(_LIKENESSES, tables, strict=True):
            for position, word in enumerate(self.words):
                table.setdefault(likeness(word), []).append(position)
            table.pop(None, None)
        # Beside "unknown", "yes" is still a truth value. Among the grades 0 to 2, or the letters, none is.
        others = [word for word in self.words if truth_value(word) is None and level_key(word)]
        if len(tables[-1]) < 2 or any(len(word) == 1 for word in others):
            tables[-1].clear()
        return tables


@dataclass(frozen=True)
class Spellings:
    """How a training column's different texts fall into levels."""

    level_of: dict[str, str]
    """Each text's level, under its commonest spelling."""
    merged: list[tuple[str, str]]
    """Each rare spelling that was taken for a common one, and that one."""
    apart: list[list[str]]
    """Sets of spellings that are alike, and all too common to be slips."""

    @classmethod
    def learn(cls, counts: Mapping[str, int], key: Callable[[str], str] = label_key) -> "Spellings":
        """`counts` gives each text's rows. Only texts of the same `key` may be merged."""
        seen = {text: as_seen(text) for text in counts}
        alike: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for text, count in counts.items():
            alike[key(text)][seen[text]] += count
        levels, merged, apart = {}, [], []
        for shared_key, tally in sorted(alike.items()):
            if len(tally) == 1:
                continue
            # Ties go to lower case, whatever the order of the rows.
            commonest, *others = sorted(tally, key=lambda text: (-tally[text], text.swapcase(), text))
            rare = [text for text in others if _is_rare(tally[text], tally[commonest])]
            common = Vocabulary([commonest, *(text for text in others if text not in rare)])
            for text in rare:
                position = 0 if len(common.words) == 1 else common.find(text)
                levels[text] = text if position is None else common.words[position]
            if shared_key:
                merged += [(text, levels[text]) for text in rare if levels[text] != text]
                apart += [list(common.words)] if len(common.words) > 1 else []
        return cls({text: levels.get(each, each) for text, each in seen.items()}, merged, apart)

    def notes(self, column: str, how_to_merge: str) -> list[str]:
        """Sentences that say what was merged in `column`, and what was not."""
        merged = [f"{rare!r} as {common!r}" for rare, common in self.merged]
        apart = [" and ".join(map(repr, spellings)) for spellings in self.apart]
        notes = []
        if merged:
            notes.append(f"Rare spellings in column {column!r} are merged: {listing(merged, _EXAMPLES)}.")
        if apart:
            examples = listing(apart, _EXAMPLES)
            notes.append(f"Common spellings in column {column!r} are kept apart: {examples}. {how_to_merge}")
        return notes


def _is_rare(count: int, commonest: int) -> bool:
    """Whether a spelling is a slip: one row, or at most 3 beside 40, 5 beside 100 or 50 beside 10,000.

    A fixed share would swallow a small class in a large table, and a fixed count would miss its slips.
    """
    return count == 1 or (2 * count) ** 2 <= commonest
