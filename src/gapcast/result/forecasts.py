"""What the left-out runs say: of new rows, and of each training row."""

from dataclasses import dataclass
from typing import Literal

from gapcast.arrays import Floats

Method = Literal["refit", "leave-one-out", "function-space"]


@dataclass(frozen=True)
class Forecast:
    """An estimate of the log loss and the error on new rows, for the weights that a fit returned.

    Attributes
    ----------
    loss : float
        The mean log loss, in nats.
    error : float
        The share of rows misclassified.
    loss_interval, error_interval : tuple of (float, float)
        Their 95% intervals.
    method : {"refit", "leave-one-out", "function-space"}
        How the left-out runs were made.
    folds : int
        How many left-out runs there were.
    optimism : float
        What was added to the loss because the step was picked as the lowest of many.
    baseline_loss : float
        The loss of always predicting the class shares.
    baseline_error : float
        The error of always predicting the largest class.
    kind : str
        Always "estimate": a forecast is not a bound.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gapcast import TangentClassifier
    >>> forecast = TangentClassifier().fit(*load_iris(return_X_y=True)).forecast_
    >>> low, high = forecast.error_interval
    >>> low <= forecast.error <= high < forecast.baseline_error
    True
    """

    loss: float
    error: float
    loss_interval: tuple[float, float]
    error_interval: tuple[float, float]
    method: Method
    folds: int
    optimism: float
    baseline_loss: float
    baseline_error: float
    kind: str = "estimate"


@dataclass(frozen=True)
class LeftOut:
    """The arrays are in the order of the input's rows."""

    forecast: Forecast
    probabilities: Floats
    """(rows, classes): each row as predicted by a run that left it out."""
    stability: Floats | None
    """‖w − w^{¬i}‖, where each row had a run of its own."""
