"""The one fitted transformation from a user's rows to the rows that the model sees."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapcast.arrays import Floats
from gapcast.features.encoding import Encoder, Values
from gapcast.features.scaling import Scaler
from gapcast.features.sketch import with_sketch


@dataclass(frozen=True)
class ScaledRows:
    table: Floats
    """The scaled features of the table's columns."""
    vectors: dict[str, Any]
    """Those of free text or a sparse matrix, by their view. Only the kernel model has any."""

    def as_matrix(self) -> Floats:
        return with_sketch(self.table, self.vectors)


@dataclass(frozen=True)
class Transformation:
    """Reads, encodes and scales rows as the training rows were. It may be used from several threads.

    Attributes
    ----------
    encoder : Encoder
    scaler : Scaler

    Examples
    --------
    >>> rows = np.array([[3.0, 4.0], [0.0, 2.0]])
    >>> Transformation(Encoder.fit_matrix(rows), Scaler.fit("unit", rows)).transform(rows).tolist()
    [[0.6, 0.8], [0.0, 1.0]]
    """

    encoder: Encoder
    scaler: Scaler

    def transform(self, X: Any, conventions: Mapping[str, str] | None = None) -> Floats:
        """The rows that the model sees, from a DataFrame, a matrix or `Values`.

        `conventions` may give the "decimal" mark and the "date_order" for cells that are ambiguous.
        Free text and wide sparse rows are summed up in a few last features.
        """
        values = self.encoder.read(np.asarray(X) if isinstance(X, list) else X, conventions or {})
        return self.scale(values).as_matrix()

    def scale(self, values: Values) -> ScaledRows:
        """The same in two parts, with the vectors of text and sparse rows whole."""
        return ScaledRows(self.scaler.transform(self.encoder.expand(values)), self.encoder.vectors(values))
