"""Labelled rows as the command line handles them, and the choice of classes and rows."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gapcast.arrays import Indices
from gapcast.errors import InputError, listing
from gapcast.io.spelling import label_key


@dataclass(frozen=True)
class Dataset:
    features: Any
    """A DataFrame or an array."""
    labels: NDArray[Any]
    target: str = "label"
    notes: tuple[str, ...] = ()
    """What the reader decided, for the summary."""
    groups: NDArray[Any] | None = None
    lines: Indices | None = None
    """Where each row stands in its source, from 1: a file's line, or an image's number."""
    spellings: dict[str, str] = field(default_factory=dict)
    """How the file most often spells each class, under its `label_key`."""
    unlabelled: int = 0

    def row_names(self, rows: Indices) -> Indices:
        return rows + 1 if self.lines is None else self.lines[rows]

    @property
    def classes(self) -> list[Any]:
        return sorted(pd.unique(self.labels).tolist())

    def refuse_unusable_labels(self, is_class: bool = False) -> None:
        """`is_class` is the user's word that labels which look like measurements are classes."""
        counts, rows = pd.Series(self.labels).value_counts(), len(self.labels)
        if len(counts) < 2:
            raise InputError(
                f"Training needs at least two classes, and column {self.target!r} has one class, "
                f"{listing(self.classes)}."
            )
        numbers = pd.to_numeric(counts.index.to_series().astype(str).str.replace(",", "."), errors="coerce")
        # The ends of a scale are thinly filled, where a list of numbered classes is not.
        scale = (numbers % 1 > 0).any() or (len(counts) > 20 and (counts <= 2).mean() >= 0.1)
        measured = len(counts) > 10 and ((numbers.notna().all() and scale) or len(counts) > rows / 2)
        if (measured or len(counts) == rows > 3) and not is_class:
            raise InputError(
                f"Column {self.target!r} has {len(counts):,} different values in {rows:,} rows, so it looks "
                "like a measurement (continuous) and not a class. Name the label column with --target, "
                "or insist on this one with --keep."
            )

    def find_classes(self, typed: Sequence[str]) -> list[Any]:
        """The classes that a user means by `typed`."""
        known = {label_key(label): label for label in self.classes}
        for name in typed:
            if label_key(name) not in known:
                raise InputError(
                    f"The training rows have no class {name!r}. Their classes are {listing(self.classes)}."
                )
        return [known[label_key(name)] for name in typed]

    def find_class_sets(self, typed: Sequence[str]) -> dict[str, list[Any]]:
        """The classes that each entry stands for: its own, or else several, as in "0-4" and "cat+dog"."""
        known = {label_key(label): label for label in self.classes}

        def members(entry: str) -> list[Any]:
            if label_key(entry) not in known:
                if len(parts := re.split(r"(?<=[^+\s])\s*\+", entry)) > 1:
                    return [label for part in parts for label in members(part)]
                if span := re.fullmatch(r"\s*(-?\d+)\s*-\s*(-?\d+)\s*", entry):
                    whole = {int(key): label for key, label in known.items() if re.fullmatch(r"-?\d+", key)}
                    inside = [
                        label for number, label in whole.items() if int(span[1]) <= number <= int(span[2])
                    ]
                    return inside or self.find_classes([entry])
            return self.find_classes([entry])

        sets = {entry.strip(): members(entry) for entry in typed}
        counts = Counter(label for labels in sets.values() for label in labels)
        if twice := [label for label, count in counts.items() if count > 1]:
            raise InputError(f"--classes names these more than once: {listing(twice)}.")
        if len(sets) == 1 < len(counts):
            raise InputError(f"--classes {typed[0]} merges its classes into one. Put commas between classes.")
        return sets

    def merge_classes(self, sets: Mapping[str, Sequence[Any]]) -> "Dataset":
        """The rows of these sets of classes, each labelled with its set's name."""
        names = {label_key(label): name for name, labels in sets.items() for label in labels}
        found = {label: names[key] for label in self.classes if (key := label_key(label)) in names}
        kept = self.keep_classes(list(found))
        return replace(kept, labels=pd.Series(kept.labels).map(found).to_numpy(), spellings={})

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
        if rows > len(self.labels):
            raise InputError(f"--rows is {rows:,}, but there are only {len(self.labels):,} rows.")
        if rows < len(self.classes):
            raise InputError(f"--rows is {rows}, which would lose some of the {len(self.classes)} classes.")
        return self._take(stratified_rows(self.labels, rows, seed))

    def _take(self, rows: Indices) -> "Dataset":
        groups = None if self.groups is None else self.groups[rows]
        lines = self.row_names(rows)
        return replace(
            self,
            features=self.features.take(rows, axis=0),
            labels=self.labels[rows],
            groups=groups,
            lines=lines,
        )


def stratified_rows(labels: NDArray[Any], rows: int, seed: int) -> Indices:
    """`rows` random rows with the classes in proportion, since files are often sorted by class."""
    order = np.random.default_rng(seed).permutation(len(labels))
    by_class = pd.Series(order).groupby(labels[order])
    # Each class is spread evenly over [0, 1), starting at 0, so that a rare one is never lost.
    position = (by_class.cumcount() / by_class.transform("size")).to_numpy()
    return np.sort(order[np.argsort(position, kind="stable")[:rows]])
