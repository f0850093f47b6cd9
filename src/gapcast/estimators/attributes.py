"""The fitted attributes of every classifier. Each is a view of its result."""

from typing import Any

import pandas as pd
from numpy.typing import NDArray

from gapcast.arrays import Floats
from gapcast.features.transformation import Transformation
from gapcast.result import Forecast, Result
from gapcast.result.summary import fit_notes


class FittedAttributes:
    """`NetworkClassifier` documents them. Before a fit, each raises AttributeError."""

    result_: Result

    @property
    def classes_(self) -> NDArray[Any]:
        return self.result_.classes

    @property
    def forecast_(self) -> Forecast | None:
        return self.result_.forecast

    @property
    def history_(self) -> pd.DataFrame:
        return self.result_.history

    @property
    def steps_(self) -> int:
        return self.result_.descent.steps

    @property
    def stop_reason_(self) -> str:
        return self.result_.descent.stop_reason

    @property
    def solver_(self) -> str:
        return self.result_.descent.solver

    @property
    def step_size_(self) -> float:
        return self.result_.descent.step_size

    @property
    def lipschitz_(self) -> float:
        return self.result_.descent.lipschitz

    @property
    def initial_weights_(self) -> list[Floats]:
        return self.result_.model.initial_weights

    @property
    def weights_(self) -> list[Floats]:
        return self.result_.model.weights

    @property
    def initial_output_(self) -> str:
        return self.result_.model.initial_output

    @property
    def scaler_(self) -> Transformation:
        return self.result_.transformation

    @property
    def oof_proba_(self) -> Floats | None:
        return self.result_.left_out.probabilities if self.result_.left_out else None

    @property
    def suspects_(self) -> pd.DataFrame | None:
        return self.result_.suspects

    @property
    def stability_(self) -> Floats | None:
        return self.result_.left_out.stability if self.result_.left_out else None

    @property
    def repeats_(self) -> int:
        return self.result_.sample.repeats

    @property
    def copies_(self) -> int:
        return self.result_.sample.copies

    @property
    def near_copies_(self) -> int:
        return self.result_.sample.near_copies

    @property
    def notes_(self) -> list[str]:
        return list(fit_notes(self.result_))

    @property
    def columns_(self) -> pd.DataFrame:
        return self.result_.columns

    @property
    def seed_(self) -> int:
        return self.result_.seed

    @property
    def versions_(self) -> dict[str, str]:
        return self.result_.versions
