"""From a frame of cells to a typed frame: learnt from the training rows, and applied to all later ones."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gapcast.errors import InputError, listing
from gapcast.io.cells import as_text
from gapcast.io.columns import USED, Column, Kind
from gapcast.io.conventions import SETTING_OF_KIND, shown_conventions
from gapcast.io.identifiers import are_repeated_sentences
from gapcast.io.recognition import Finding, judge_values, recognise, settle
from gapcast.io.spelling import distinct_names, match_names
from gapcast.memory import require_memory

Result = TypeVar("Result")
# Below this, starting threads costs more than they save.
_THREADED_ROWS = 20_000
# A float64 for each cell, and a little for the columns that are being read.
_CELL_BYTES = 10


@dataclass(frozen=True)
class Values:
    """A typed frame: one number for each row and used column of a schema.

    Attributes
    ----------
    matrix : ndarray or sparse matrix of shape (rows, used columns)
        Dates are days since 1970, booleans 0 or 1, and a level is its position in its column's `levels`.
        A gap or an unseen level is NaN.
    unstructured : tuple
        The cells of each text column as an array of strings, or one wide sparse matrix.
    vectors : dict
        What an encoder has made of those, where it is kept to save making it again.
    """

    matrix: Any
    unstructured: tuple[Any, ...] = ()
    vectors: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def take(self, rows: Any) -> "Values":
        """Some of the rows, by a slice, positions or a mask."""
        return Values(
            self.matrix[rows],
            tuple(each[rows] for each in self.unstructured),
            {view: each[rows] for view, each in self.vectors.items()},
        )

    def parts(self) -> tuple[Any, ...]:
        """All that the rows hold, for a checksum."""
        return self.matrix, *self.unstructured

    def dense(self) -> Any:
        """The matrix as a NumPy array."""
        return self.matrix.toarray() if hasattr(self.matrix, "toarray") else self.matrix


@dataclass(frozen=True)
class FrameSchema:
    """What each column of the training rows holds, and how it was spelt.

    Attributes
    ----------
    columns : tuple of Column
        All of them, with those that are left out.
    named : bool
        Whether later tables are matched by column name, and not by position.
    given : dict
        The "decimal" mark and the "date_order" that the user gave at training, if any.
    sparse_width : int
        The columns of a matrix that stays sparse. `columns` then has one entry for them all.

    Examples
    --------
    >>> frame = pd.DataFrame({"price": ["$1,200", "($35.50)", "NA"], "paid": ["yes", "no", "no"]})
    >>> schema, values, notes = FrameSchema.learn(frame, keep=(), keep_constants=False, given={})
    >>> values.matrix.tolist()
    [[1200.0, 1.0], [-35.5, 0.0], [nan, 0.0]]
    >>> schema.read(pd.DataFrame({"Paid": ["T"], "Price": ["2,500"]}), {}).matrix.tolist()
    [[2500.0, 1.0]]
    """

    columns: tuple[Column, ...]
    named: bool
    given: dict[str, str] = field(default_factory=dict)
    sparse_width: int = 0

    @classmethod
    def learn(
        cls,
        frame: pd.DataFrame,
        keep: Collection[Any],
        keep_constants: bool,
        given: Mapping[str, str],
        use_text: bool = False,
    ) -> tuple["FrameSchema", Values, list[str]]:
        """The schema of the training rows, their values, and notes for the user.

        `keep` names columns to use even if they look like identifiers, and `keep_constants` uses those of
        one number. `given` may hold the "decimal" mark and the "date_order" for ambiguous cells. Without
        `use_text`, free text is left out.
        """
        names = distinct_names([str(name) for name in frame.columns])
        kept = match_names([str(name) for name in keep], names)
        if None in kept:
            raise InputError(f"keep names {list(keep)[kept.index(None)]!r}, which is not a column of X.")
        cells = [column for _, column in frame.set_axis(names, axis=1).items()]
        positions = range(len(cells))
        found = _for_each(
            lambda index: recognise(cells[index], index in kept, "date_order" in given), positions, len(frame)
        )
        fallbacks = {**shown_conventions(each.reading for each in found), **given}

        def complete(index: int) -> Finding:
            finding = found[index]
            if use_text and index not in kept and _is_text(finding.column, cells[index]):
                return Finding(Column(names[index], "text"), finding.reading)
            if finding.column.kind not in ("number", "date", "boolean"):
                return finding
            finding = settle(
                cells[index], finding, fallbacks.get(SETTING_OF_KIND.get(finding.column.kind, ""))
            )
            column = judge_values(
                finding.column, finding.reading.first, index in kept, keep_constants, not index
            )
            return Finding(column, finding.reading, finding.notes if column.kind in USED else [])

        findings = _for_each(complete, positions, len(frame))
        values = [each.reading.first for each in findings if each.column.kind in USED]
        texts = tuple(
            _read_text(cells[index]) for index in positions if findings[index].column.kind == "text"
        )
        if not (values or texts):
            reasons = listing([f"{each.column.name!r} ({each.column.kind})" for each in findings])
            has_text = any(each.column.kind == "free text" for each in findings)
            cure = (
                "Only the kernel model reads text: fit that, with none of the network's settings"
                if has_text
                else "--keep overrules"
            )
            raise InputError(f"There is no column to learn from. Left out: {reasons}. {cure}.")
        named = all(isinstance(name, str) for name in frame.columns)
        schema = cls(tuple(each.column for each in findings), named, dict(given))
        matrix = np.stack(values).T if values else np.zeros((len(frame), 0))
        return schema, Values(matrix, texts), [note for each in findings for note in each.notes]

    @cached_property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.kind in USED]

    @property
    def width(self) -> int:
        """How many columns the rows have."""
        return self.sparse_width or len(self.columns)

    @cached_property
    def is_numeric(self) -> bool:
        """Whether all columns are used as numbers, so that a matrix is a typed frame as it stands."""
        return all(column.kind in ("number", "sparse") for column in self.columns)

    def read(self, frame: pd.DataFrame, given: Mapping[str, str]) -> Values:
        """Later rows' values. `given` may hold the "decimal" mark and the "date_order" of these rows."""
        require_memory(_CELL_BYTES * len(frame) * len(self.used), "Split the rows into several parts.")
        cells = self._find(frame, USED)
        matrix = np.empty((len(cells), len(frame)))
        settings = [SETTING_OF_KIND.get(column.kind, "") for column in self.used]

        def read_column(index: int, in_doubt: bool = False) -> bool:
            column, word = self.used[index], given.get(settings[index])
            # A setting that training had too must not overrule what a column proved in spite of it.
            convention = (column.convention or word) if word == self.given.get(settings[index]) else word
            matrix[index], against = column.read(cells[index], convention or column.convention, in_doubt)
            return against

        against = _for_each(read_column, range(len(cells)), len(frame))
        # These rows are spelt unlike training's, so an ambiguous cell in any column is refused.
        doubted = {setting for setting, each in zip(settings, against, strict=True) if each} - set(given)
        again = [index for index, setting in enumerate(settings) if setting in doubted and not against[index]]
        _for_each(lambda index: read_column(index, in_doubt=True), again, len(frame))
        texts = self._find(frame, ["text"])
        return Values(matrix.T, tuple(map(_read_text, texts)))

    def _find(self, frame: pd.DataFrame, kinds: Collection[Kind]) -> list[pd.Series]:
        """The frame's column for each one of these kinds."""
        wanted = [column.name for column in self.columns if column.kind in kinds]
        if not wanted:
            return []
        cells = [column for _, column in frame.items()]
        names = distinct_names([str(name) for name in frame.columns])
        # A headerless file's names count from 1 and pandas' own from 0, so those two must never be matched.
        has_text_names = any(isinstance(name, str) for name in frame.columns)
        if not (has_text_names if self.named else set(wanted) <= set(names)):
            if len(cells) != len(self.columns):
                raise InputError(f"X has {len(cells)} features, but {len(self.columns)} are expected.")
            return [cells[index] for index, column in enumerate(self.columns) if column.kind in kinds]
        positions = match_names(wanted, names)
        absent = [repr(name) for name, position in zip(wanted, positions, strict=True) if position is None]
        if absent:
            raise InputError(f"The new rows lack columns that training used: {listing(absent)}.")
        return [cells[position] for position in positions if position is not None]


def _is_text(column: Column, cells: pd.Series) -> bool:
    is_declared = isinstance(cells.dtype, pd.CategoricalDtype)
    return column.kind == "free text" or (
        not is_declared and are_repeated_sentences(column.levels, len(cells))
    )


def _read_text(cells: pd.Series) -> NDArray[np.object_]:
    """A gap is an empty text."""
    return np.array([text or "" for text in as_text(cells).to_pylist()], dtype=object)


def _for_each(work: Callable[[int], Result], positions: Iterable[int], rows: int) -> Sequence[Result]:
    """Arrow works outside the interpreter's lock, so long columns gain from threads."""
    if rows < _THREADED_ROWS:
        return list(map(work, positions))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(work, positions))
