"""From a user's rows to probabilities, a chunk at a time, so that memory does not grow with the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapcast.arrays import Floats
from gapcast.errors import InputError
from gapcast.features.encoding import Values
from gapcast.features.transformation import Transformation
from gapcast.inference.probabilities import LossName, log_probabilities
from gapcast.threads import on_cores

# A chunk's features and activations should stay in a core's cache, yet be worth a call from Python.
_CHUNK_CELLS = 2**18
_FEWEST_ROWS, _MOST_ROWS = 128, 1024


@dataclass(frozen=True)
class Predictor:
    transformation: Transformation
    function: Callable[[Any], Floats]
    """From scaled rows to outputs, (rows, outputs)."""
    loss: LossName
    threaded: bool = True
    """False for a function that spreads its work over the cores itself."""
    takes_vectors: bool = False
    """Whether the function takes `ScaledRows`, and not one matrix."""

    def outputs(self, values: Values) -> Floats:
        """Φ(w, x) in float64, (rows, outputs)."""
        size = min(_MOST_ROWS, max(_FEWEST_ROWS, _CHUNK_CELLS // (1 + self.transformation.encoder.width)))
        prepare = self.transformation.scale if self.takes_vectors else self.transformation.transform

        def evaluate(start: int) -> Floats:
            with np.errstate(over="ignore", invalid="ignore"):
                return self.function(prepare(values.take(slice(start, start + size))))

        starts = range(0, len(values), size)
        if self.threaded:
            with on_cores() as cores:
                outputs = np.concatenate(cores.map(evaluate, starts))
        else:
            outputs = np.concatenate([*map(evaluate, starts)])
        if not np.isfinite(outputs).all():
            raise InputError("The features are too large to compute with. Rescale them.")
        return outputs

    def log_probabilities(self, values: Values) -> Floats:
        """(rows, classes)."""
        return log_probabilities(self.outputs(values), self.loss)
