"""From a typed frame to numeric features: fitted once, and the same for all later rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gapcast.arrays import Floats, Indices
from gapcast.features.blocks import LevelBlock, ValueBlock, fit_value_blocks, with_periods
from gapcast.features.notes import block_notes
from gapcast.features.vectors import EmbeddingBlock, SparseBlock, VectorBlock, by_view
from gapcast.io.columns import Column
from gapcast.io.schema import FrameSchema, Values

__all__ = ["TOO_LARGE", "Encoder", "Values"]

TOO_LARGE = "Use fewer rows (--rows) or fewer columns (--drop)."
# A wide table may have something to say of thousands of columns.
_MAX_NOTES = 12


@dataclass(frozen=True)
class Encoder:
    """A schema that reads rows, and a fitted block of features for each column that it uses.

    The features are the plain values in their columns' order, then the cycles of dates, then the indicators.

    Attributes
    ----------
    schema : FrameSchema
    blocks : tuple of ValueBlock or LevelBlock
        One for each used column.
    notes : tuple of str
        Sentences for the user, such as which spellings were merged and which cells are wild.
    vector_blocks : tuple of SparseBlock or EmbeddingBlock
        For free text and wide sparse rows, which give vectors and no features.

    Examples
    --------
    >>> frame = pd.DataFrame({"size": ["1.5", "?", "4", "2"], "colour": ["red", "blue", "red", "blue"]})
    >>> encoder, values = Encoder.fit_frame(frame, keep=(), as_given=False, given={})
    >>> encoder.expand(values)[:2].tolist()
    [[1.5, 0.0, 0.0, 1.0], [2.0, 1.0, 1.0, 0.0]]
    """

    schema: FrameSchema
    blocks: tuple[ValueBlock | LevelBlock, ...]
    notes: tuple[str, ...] = ()
    vector_blocks: tuple[VectorBlock, ...] = ()

    @classmethod
    def fit_matrix(cls, matrix: Floats, as_given: bool = False) -> "Encoder":
        """Use every column as a number. With `as_given`, wild cells are not cut off."""
        blocks = tuple(fit_value_blocks(matrix, range(matrix.shape[1]), clip=not as_given))
        gaps = np.isnan(matrix.min(axis=0)).tolist()
        columns = [
            Column(f"x{index + 1}", "number", gaps[index], largest=max(block.high, -block.low))
            for index, block in enumerate(blocks)
        ]
        notes = block_notes(columns, blocks, matrix, pd.RangeIndex(len(matrix)))
        return cls(FrameSchema(tuple(columns), named=False), blocks, tuple(notes))

    @classmethod
    def fit_sparse(cls, matrix: Any) -> tuple["Encoder", Values]:
        """The encoder of a matrix that stays sparse, and its values."""
        rows, width = matrix.shape
        schema = FrameSchema((Column(f"x1 to x{width}", "sparse"),), named=False, sparse_width=width)
        block, vectors = SparseBlock.fit("matrix", 0, matrix)
        return cls(schema, (), (), (block,)), Values(np.zeros((rows, 0)), (matrix,), {"matrix": vectors})

    @classmethod
    def fit_frame(
        cls,
        frame: pd.DataFrame,
        keep: Collection[Any],
        as_given: bool,
        given: Mapping[str, str],
        use_text: bool = False,
    ) -> tuple["Encoder", Values]:
        """The encoder of the training rows, and their values.

        `keep` names columns to use even if they look like identifiers. With `as_given`, constant columns stay
        and wild cells are not cut off. `given` may hold the "decimal" mark and the "date_order".
        With `use_text`, call `with_text` next.
        """
        schema, values, notes = FrameSchema.learn(frame, keep, as_given, given, use_text)
        plain = [index for index, column in enumerate(schema.used) if column.kind != "category"]
        value_blocks = iter(fit_value_blocks(values.matrix, plain, clip=not as_given))
        blocks: list[ValueBlock | LevelBlock] = []
        for column, cells in zip(schema.used, values.matrix.T, strict=True):
            if column.kind == "category":
                blocks.append(LevelBlock.fit(cells))
            else:
                block = next(value_blocks)
                blocks.append(with_periods(block, cells) if column.kind == "date" else block)
        if len(notes) > _MAX_NOTES:
            notes[_MAX_NOTES:] = [f"{len(notes) - _MAX_NOTES:,} more notes on spelling are not shown."]
        notes += block_notes(schema.used, blocks, values.matrix, frame.index)
        return cls(schema, tuple(blocks), tuple(notes)), values

    def with_text(self, values: Values, text_model: str | None) -> tuple["Encoder", Values]:
        """This encoder with blocks for the training rows' free text, and their values with its vectors."""
        blocks: list[VectorBlock] = []
        vectors = []
        for source, cells in enumerate(values.unstructured):
            fitted: list[Any] = [SparseBlock.fit(view, source, cells) for view in ("words", "characters")]
            for block, rows in fitted + (
                [EmbeddingBlock.fit(text_model, source, cells)] if text_model else []
            ):
                blocks.append(block)
                vectors.append(rows)
        return replace(self, vector_blocks=tuple(blocks)), replace(values, vectors=by_view(blocks, vectors))

    def vectors(self, values: Values) -> dict[str, Any]:
        """Each view of the rows' free text or sparse matrix."""
        blocks = self.vector_blocks
        return values.vectors or by_view(blocks, [each(values.unstructured[each.source]) for each in blocks])

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.schema.columns

    @property
    def used(self) -> list[Column]:
        return self.schema.used

    @property
    def named(self) -> bool:
        """Whether later tables are matched by column name, and not by position."""
        return self.schema.named

    @cached_property
    def indicators(self) -> int:
        """How many of the features, at their end, mark a level or a gap."""
        return sum(width for _, width in self._indicator_widths)

    @cached_property
    def width(self) -> int:
        return len(self._plain) + 2 * len(self._cycles) + self.indicators

    @cached_property
    def column_of_feature(self) -> list[str]:
        """For each feature, the name of the column that it comes from."""
        cycles = [index for index, _ in self._cycles for _ in range(2)]
        indicators = [index for index, width in self._indicator_widths for _ in range(width)]
        return [self.used[index].name for index in (*self._plain, *cycles, *indicators)]

    def read(self, X: Any, given: Mapping[str, str]) -> Values:
        """`X` is a DataFrame, or a matrix with all the training columns. `given` is as in `fit_frame`."""
        if isinstance(X, Values):
            return X
        if self.schema.sparse_width:
            return Values(np.zeros((X.shape[0], 0)), (X,))
        if isinstance(X, pd.DataFrame):
            return self.schema.read(X, given)
        return (
            Values(X) if self.schema.is_numeric else self.schema.read(pd.DataFrame(Values(X).dense()), given)
        )

    def expand(self, values: Values) -> Floats:
        """The features, (rows, width). They may share memory with `values`."""
        matrix = values.dense()
        plain = self._plain_features(matrix)
        if self.width == len(self._plain):
            return plain
        features = np.zeros((self.width, len(matrix)))
        start = len(self._plain)
        features[:start] = plain.T
        for index, period in self._cycles:
            angles = 2 * np.pi * (matrix[:, index] % period) / period
            features[start : start + 2] = np.nan_to_num([np.cos(angles), np.sin(angles)])
            start += 2
        for index, width in self._indicator_widths:
            if isinstance(block := self.blocks[index], LevelBlock):
                block.write(matrix[:, index], features[start : start + width])
            else:
                features[start] = np.isnan(matrix[:, index])
            start += width
        return features.T

    def _plain_features(self, matrix: Any) -> Floats:
        """The values with their gaps filled in and their wild cells cut off."""
        plain = np.asarray(matrix if len(self._plain) == len(self.used) else matrix[:, self._plain], float)
        fills, floors, ceilings = self._limits
        if not (len(self._clipped) or np.isnan(plain.min(initial=0))):
            return plain
        gapped = np.flatnonzero(np.isnan(plain.min(axis=0, initial=0)))
        plain = plain.copy("K") if np.may_share_memory(plain, matrix) else plain
        plain[:, gapped] = np.where(np.isnan(plain[:, gapped]), fills[gapped], plain[:, gapped])
        plain[:, self._clipped] = plain[:, self._clipped].clip(floors[self._clipped], ceilings[self._clipped])
        return plain

    @cached_property
    def _plain(self) -> list[int]:
        return [index for index, block in enumerate(self.blocks) if isinstance(block, ValueBlock)]

    @cached_property
    def _limits(self) -> Floats:
        """(3, plain columns): the fill, the floor and the ceiling."""
        rows = [(each.fill, each.floor, each.ceiling) for each in self.blocks if isinstance(each, ValueBlock)]
        return np.array(rows).reshape(-1, 3).T

    @cached_property
    def _clipped(self) -> Indices:
        return np.flatnonzero(np.isfinite(self._limits[1:]).any(axis=0))

    @cached_property
    def _cycles(self) -> list[tuple[int, float]]:
        return [
            (index, period)
            for index, block in enumerate(self.blocks)
            if isinstance(block, ValueBlock)
            for period in block.periods
        ]

    @cached_property
    def _indicator_widths(self) -> list[tuple[int, int]]:
        return [
            (index, block.width if isinstance(block, LevelBlock) else 1)
            for index, (column, block) in enumerate(zip(self.used, self.blocks, strict=True))
            if isinstance(block, LevelBlock) or column.has_gaps
        ]
