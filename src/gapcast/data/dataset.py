"""Labelled rows as the command line handles them, and the choice of classes and rows."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gapcast.arrays import Indices
from gapcast.errors import InputError


def label_key(label: object) -> str:
    """What makes two labels one class: "Yes" and " yes" agree, and so do "+1", "1" and "1.0"."""
    text = " ".join(unicodedata.normalize("NFC", str(label)).casefold().split())
    try:
        return str(int(text))
    except ValueError:
        number = pd.to_numeric(text, errors="coerce")
        return text if pd.isna(number) else str(number).removesuffix(".0")


def listing(names: Sequence[object], most: int = 12) -> str:
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")


@dataclass(frozen=True)
class Dataset:
    features: NDArray[Any]
    labels: NDArray[Any]
    columns: tuple[str, ...] = ()
    target: str = "label"
    notes: tuple[str, ...] = ()
    """What the reader decided, for the summary."""
    groups: NDArray[Any] | None = None
    lines: Indices | None = None
    """Where each row stands in its source, from 1: a file's line, or an image's number."""

    def row_names(self, rows: Indices) -> Indices:
        return rows + 1 if self.lines is None else self.lines[rows]

    @property
    def has_fractions(self) -> bool:
        numbers = pd.to_numeric(pd.Series(self.classes), errors="coerce")
        return bool(numbers.notna().all() and (numbers % 1).any())

    @property
    def classes(self) -> list[Any]:
        return sorted(pd.unique(self.labels).tolist())

    def find_classes(self, typed: Sequence[str]) -> list[Any]:
        """The classes that a user means by `typed`."""
        known = {label_key(label): label for label in self.classes}
        for name in typed:
            if label_key(name) not in known:
                raise InputError(
                    f"The training rows have no class {name!r}. Their classes are {listing(self.classes)}."
                )
        return [known[label_key(name)] for name in typed]

    def matching_classes(self, classes: Sequence[Any]) -> list[Any]:
        """Those of another set's `classes` that occur here, as they are spelt here."""
        keys = set(map(label_key, classes))
        return [label for label in self.classes if label_key(label) in keys]

    def keep_classes(self, classes: Sequence[Any]) -> "Dataset":
        return self._take(np.flatnonzero(pd.Index(self.labels).isin(classes)))

    def spelt_like(self, other: "Dataset") -> "Dataset":
        """These rows with `other`'s spelling of the labels."""
        spelling = dict(zip(self.classes, other.find_classes(list(map(str, self.classes))), strict=True))
        return replace(self, labels=pd.Series(self.labels).map(spelling).to_numpy())

    def sample(self, rows: int, seed: int) -> "Dataset":
        """`rows` random rows with the classes in proportion, since files are often sorted by class."""
        if rows > len(self.labels):
            raise InputError(f"--rows is {rows:,}, but there are only {len(self.labels):,} rows.")
        order = np.random.default_rng(seed).permutation(len(self.labels))
        by_class = pd.Series(order).groupby(self.labels[order])
        # Each class is spread evenly over [0, 1), starting at 0, so that a rare one is never lost.
        position = (by_class.cumcount() / by_class.transform("size")).to_numpy()
        return self._take(np.sort(order[np.argsort(position, kind="stable")[:rows]]))

    def _take(self, rows: Indices) -> "Dataset":
        groups = None if self.groups is None else self.groups[rows]
        lines = self.row_names(rows)
        return replace(
            self, features=self.features[rows], labels=self.labels[rows], groups=groups, lines=lines
        )
