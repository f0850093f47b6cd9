"""Give each cell of a sheet's merged ranges the value that only the range's first cell stores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapcast.io.formats.footprint import Range
from gapcast.io.formats.layout import Row, is_value

Grid = NDArray[Any]
"""A sheet's cells as Python objects, with "" for an empty one."""


class MergedRanges:
    """The merged ranges of a grid, which they change in place.

    A row or column with no value of its own is not filled: merging only made its neighbour taller or wider.
    """

    def __init__(self, grid: Grid, ranges: Sequence[Range]) -> None:
        self.grid = grid
        height, width = grid.shape
        self.ranges = [
            (slice(top, min(bottom + 1, height)), slice(left, min(right + 1, width)))
            for (top, left), (bottom, right) in sorted(set(ranges))
            if 0 <= top <= bottom and 0 <= left <= right and top < height and left < width
        ]
        if sum(grid[each].size for each in self.ranges) > grid.size:
            raise ValueError("its merged ranges overlap")
        has_value = grid != ""
        self.values_in_row, self.used_columns = has_value.sum(axis=1), has_value.any(axis=0)

    def spacer_rows(self) -> NDArray[np.bool_]:
        """For each row, whether it only makes the row above it taller."""
        covered = np.zeros(len(self.grid), dtype=bool)
        for rows, _ in self.ranges:
            covered[rows.start + 1 : rows.stop] = True
        spacers: NDArray[np.bool_] = covered & (self.values_in_row == 0)
        return spacers

    def fill_down(self) -> None:
        """Fill each range's first column. This is safe above the table too: a title stays one cell."""
        for rows, columns in self.ranges:
            cells = self.grid[rows, columns.start]
            cells[self.values_in_row[rows] > 0] = cells[0]

    def fill_across(self, start: int) -> None:
        """Fill the other columns from row `start` on. A range alone in its row is a heading or footnote."""
        for rows, columns in self.ranges:
            rows = slice(max(start, rows.start), rows.stop)
            block = self.grid[rows, columns]
            if block.size and self.values_in_row[rows].max() > 1:
                block[:, self.used_columns[columns]] = block[:, :1]

    def skip_group_names(self, head: Sequence[Row], start: int) -> int:
        """Move `start` down past rows whose merged cells each span the names of several columns."""
        while start + 1 < len(head):
            spans = [
                range(columns.start, columns.stop)
                for rows, columns in self.ranges
                if rows.stop == start + 1 and self.used_columns[columns].sum() > 1
            ]
            if not spans or not all(_is_name(head, start + 1, column) for span in spans for column in span):
                break
            start += 1
        return start


def _is_name(head: Sequence[Row], row: int, column: int) -> bool:
    """Whether the cell is a word that does not recur below it."""
    cell, *below = (cells[column].strip() if cells else "" for cells in head[row:])
    return bool(cell) and not is_value(cell) and cell not in below
