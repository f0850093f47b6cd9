"""The one fitted transformation from a user's rows to the rows that the model sees."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapcast.arrays import Floats
from gapcast.features.encoding import Encoder
from gapcast.features.scaling import Scaler


@dataclass(frozen=True)
class Transformation:
    encoder: Encoder
    scaler: Scaler

    def transform(self, X: Any, conventions: Mapping[str, str] | None = None) -> Floats:
        """`conventions` may give the "decimal" mark and the "date_order" for cells that are ambiguous."""
        values = self.encoder.read(np.asarray(X) if isinstance(X, list) else X, conventions or {})
        return self.scaler.transform(self.encoder.expand(values))
