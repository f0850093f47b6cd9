"""What a later file must look like for a saved run."""

from typing import Any

from gapcast.data.tables import Schema
from gapcast.result import Result


def schema_of(result: Result) -> Schema:
    if result.source and result.source.schema:
        return result.source.schema
    encoder = result.transformation.encoder
    names = () if encoder.schema.sparse_width else tuple(column.name for column in encoder.columns)
    return Schema(names, None, encoder.named)


def features_for(result: Result, cells: Any) -> Any:
    """A run that was fitted on an array takes exactly its own columns.

    A sparse matrix is brought to training's width, since a file omits its last columns if they are zero.
    """
    encoder = result.transformation.encoder
    if width := encoder.schema.sparse_width:
        cells.resize(cells.shape[0], width)
        return cells
    return cells if encoder.named else cells[[column.name for column in encoder.columns]]
