"""The linearised network as a scikit-learn classifier."""

from torch import Tensor

from gapcast import settings
from gapcast.estimators.layered import LayeredClassifier
from gapcast.forecast.task import Task
from gapcast.models.base import Model
from gapcast.models.network import Network
from gapcast.models.tangent import FactorTangent, kernel_is_cheaper, linearise

# Leave-one-out costs rows³ a gradient and head. Past this it is many times dearer than ten folds.
_LEAVE_ONE_OUT_WORK = 200**2


class TangentClassifier(LayeredClassifier):
    """The network linearised at its initial weights.

    Φ(w, x) = Φ(w_0, x) + ⟨∇Φ(w_0, x), w − w_0⟩, without the first term where `initial_output_` is "zero".
    Its loss is convex, and it is the regime that the paper's theorems describe.
    Settings and attributes are those of `NetworkClassifier`; see docs/api.md.
    """

    model_name = "tangent"
    _default_architecture = settings.TANGENT

    @property
    def _keeps_offset(self) -> bool:
        return bool(self.initial_output_ == "random")

    def _model(self, network: Network) -> Model:
        return linearise(network, self._keeps_offset)

    def _evaluate(self, network: Network, inputs: Tensor, state: Tensor) -> Tensor:
        return FactorTangent(network, self._keeps_offset).evaluator(inputs)(state)

    def _state_size(self, inputs: Tensor, parameters: int) -> int:
        return 2 * len(inputs) if kernel_is_cheaper(inputs, parameters) else parameters + len(inputs)

    def _default_folds(self, task: Task) -> int:
        rows = len(task.labels)
        # Leaving a row out tips the classes against it. With more features than rows that can outweigh all
        # that was learnt, so that the lowest forecast is the untrained model's.
        affordable, wide = rows**2 * task.heads <= _LEAVE_ONE_OUT_WORK, self.scaler_.encoder.width > rows
        return rows if affordable and not wide else super()._default_folds(task)
