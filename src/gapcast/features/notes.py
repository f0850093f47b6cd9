"""Sentences that tell the user what the blocks of features did to their columns."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gapcast.arrays import Floats
from gapcast.errors import listing
from gapcast.features.blocks import LevelBlock, ValueBlock
from gapcast.io.cells import row_name
from gapcast.io.columns import Column

# So many columns are described in one note.
_EXAMPLES = 4


def block_notes(
    columns: Sequence[Column], blocks: Sequence[ValueBlock | LevelBlock], matrix: Floats, index: pd.Index
) -> list[str]:
    """Name the wild cells, and the categories whose levels share features. `index` names the rows."""
    wild, shared = [], []
    for position, (column, block) in enumerate(zip(columns, blocks, strict=True)):
        if isinstance(block, LevelBlock):
            if block.shared_width:
                shared.append(f"{len(block.coded):,} of {column.name!r} share {block.shared_width:,}")
        elif math.isfinite(block.floor) or math.isfinite(block.ceiling):
            wild.append(_describe_wild(column, block, matrix[:, position], index))
    findings = {
        "Wild cells are cut off just outside the range of their column's other values": wild,
        "Some rare levels are too many for a feature each, which blurs them": shared,
    }
    return [f"{what}: {listing(found, _EXAMPLES)}." for what, found in findings.items() if found]


def _describe_wild(column: Column, block: ValueBlock, cells: Floats, index: pd.Index) -> str:
    rows = np.flatnonzero((cells < block.floor) | (cells > block.ceiling))
    value = cells[rows[0]]
    shown = np.datetime64(math.floor(value), "D") if column.kind == "date" else f"{value:.10g}"
    others = f"; {len(rows):,} cells in all" if len(rows) > 1 else ""
    return f"{shown} in {column.name!r} ({row_name(index, int(rows[0]))}{others})"
