"""What a later file must look like for a saved run."""

import pandas as pd

from gapcast.data.tables import Schema
from gapcast.result import Result


def schema_of(result: Result) -> Schema:
    if result.source and result.source.schema:
        return result.source.schema
    encoder = result.transformation.encoder
    return Schema(tuple(column.name for column in encoder.columns), None, encoder.named)


def features_for(result: Result, cells: pd.DataFrame) -> pd.DataFrame:
    """A run that was fitted on an array takes exactly its own columns."""
    encoder = result.transformation.encoder
    return cells if encoder.named else cells[[column.name for column in encoder.columns]]
