"""Choose each candidate's stopping point and weight, and pay for that choice in the left-out outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gapcast.arrays import Floats, Indices, Singles
from gapcast.forecast.blending import blend_weights
from gapcast.kernels.paths import Path
from gapcast.training.folds import Folds

# Each part of the rows is scored under the choice that the other parts make.
_PARTS = 5


@dataclass(frozen=True)
class Choice:
    stops: Indices
    """Each candidate's checkpoint."""
    weights: Floats

    @classmethod
    def make(
        cls, paths: Sequence[Path], folds: Folds, rows: NDArray[np.bool_], guess: Floats | None = None
    ) -> "Choice":
        """By the left-out losses of these rows."""
        stops = np.array([(path.row_losses @ rows).argmin() for path in paths])
        left_out = [path.left_out for path in paths]
        departures = np.stack([each[stop] - each[0] for each, stop in zip(left_out, stops, strict=True)])
        scored = replace(folds.scored, weights=folds.scored.weights * rows)
        weights = blend_weights(left_out[0][0], departures, scored, guess)
        return cls(stops, weights * (stops > 0))

    def blend(self, values: Sequence[Singles], checkpoint: int | None = None) -> Floats:
        """Of each candidate's `values`, (checkpoints, ...). A candidate waits at its stop for the others."""
        reached = self.stops if checkpoint is None else np.minimum(self.stops, checkpoint)
        blended: Floats = values[0][0].astype(np.float64)
        for each, at, weight in zip(values, reached, self.weights, strict=True):
            if weight:
                blended += weight * (each[at] - each[0])
        return blended


class CrossedChoices:
    """The choice that all rows make, and for each row one that was made without it or its group."""

    def __init__(self, paths: Sequence[Path], folds: Folds) -> None:
        self.main = Choice.make(paths, folds, np.ones(len(folds.draws), dtype=bool))
        parts = folds.draws % _PARTS
        self._parts = [
            (np.flatnonzero(parts == part), Choice.make(paths, folds, parts != part, self.main.weights))
            for part in np.unique(parts)
        ]

    def left_out(self, paths: Sequence[Path], checkpoints: Sequence[int | None]) -> Floats:
        """The blend's left-out outputs, (checkpoints, rows, outputs). None is the end of every path."""
        outputs = np.empty((len(checkpoints), *paths[0].left_out.shape[1:]))
        for rows, choice in self._parts:
            own = [path.left_out[:, :, rows] for path in paths]
            outputs[:, :, rows] = [choice.blend(own, checkpoint) for checkpoint in checkpoints]
        return outputs.transpose(0, 2, 1)
