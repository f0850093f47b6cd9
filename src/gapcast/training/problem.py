"""What a fit is given: rows, labels, weights, groups and perhaps a test set."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from gapcast.arrays import Floats, Indices
from gapcast.errors import InputError
from gapcast.features.encoding import Encoder, Values
from gapcast.training.targets import Targets


@dataclass(frozen=True)
class Labels:
    classes: NDArray[Any]
    codes: Indices
    """Each row's position in `classes`."""
    weights: Floats
    """Each row's sample weight times its class's weight."""
    class_weights: Floats

    def test_targets(self, codes: Indices) -> Targets:
        """Test rows take the class weights too, so that their loss is what the forecast estimates."""
        weights = self.class_weights[codes]
        if not weights.any():
            raise InputError("Every test row is in a class of weight zero.")
        return Targets(codes, len(self.classes), weights / weights.mean())


@dataclass(frozen=True)
class HeldOutRows:
    values: Values
    codes: Indices


@dataclass(frozen=True)
class Problem:
    """Everything is in the order of the input's rows."""

    encoder: Encoder
    values: Values
    labels: Labels
    groups: Indices | None
    """Codes from 0. Rows that share one are left out together."""
    test: HeldOutRows | None
    seed: int
