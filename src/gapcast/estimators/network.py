"""The paper's network as a scikit-learn classifier."""

from collections.abc import Iterator
from typing import cast

import numpy as np
from torch import Tensor

from gapcast import settings
from gapcast.arrays import Floats, Indices
from gapcast.errors import InputError
from gapcast.estimators.layered import LayeredClassifier
from gapcast.forecast.function_space import function_space_stages, shortcut_pays
from gapcast.forecast.stages import Descend, Stage
from gapcast.forecast.task import Task
from gapcast.models.base import Model
from gapcast.models.first_layer import state_columns
from gapcast.models.network import Network, mirror


class NetworkClassifier(LayeredClassifier):
    """The network of Theorem 2.1, trained by full-batch gradient descent on the mean logistic loss.

    u_0 = x,  u_l = σ(W_l u_{l−1}) / √m,  Φ = v · u_L,  with `width` m, `depth` L and weights from N(0, 1).

    After `fit`, `forecast_` estimates the test loss and error, `history_` holds the curves, and `weights_`
    is [W_1, ..., W_L, v]. docs/api.md lists every setting and attribute.
    """

    model_name = "network"
    _default_architecture = settings.NETWORK

    def _draw_weights(self, features: int, rng: np.random.Generator) -> list[Floats]:
        weights = super()._draw_weights(features, rng)
        if self.architecture_.width % 2 and self.initial_output_ == "zero":
            if self.initial_output == "zero":
                raise InputError("initial_output='zero' pairs the units, so it needs an even width.")
            self.initial_output_ = "random"
        if self.initial_output_ == "zero":
            mirror(weights)
        return weights

    def _model(self, network: Network) -> Model:
        return network

    def _evaluate(self, network: Network, inputs: Tensor, state: Tensor) -> Tensor:
        return network.evaluator(inputs)(state)

    def _state_size(self, inputs: Tensor, parameters: int) -> int:
        rows, features = inputs.shape
        return parameters + self.architecture_.width * (state_columns(rows, features) - features)

    def _shortcut(self, run: Descend, model: Model, task: Task, folds: Indices) -> Iterator[Stage] | None:
        network = cast(Network, model)
        return (
            function_space_stages(run, network, task, folds) if shortcut_pays(network, task, folds) else None
        )
