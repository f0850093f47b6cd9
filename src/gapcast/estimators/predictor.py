"""What a fitted classifier does with new rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from gapcast.arrays import Floats
from gapcast.devices import find_device, full_precision, on_host
from gapcast.errors import InputError
from gapcast.estimators.features import read_rows
from gapcast.features.encoding import Values
from gapcast.features.transformation import Transformation
from gapcast.forecast.task import log_probabilities

# Features held at once. Few enough to stay in a CPU's cache, unless rows are very wide.
_CHUNK_CELLS = 2**18
_MIN_CHUNK_ROWS = 256


class Predictor(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    classes_: NDArray[Any]
    scaler_: Transformation
    device: str

    @abstractmethod
    def _function(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """The trained model in float64: from scaled rows to outputs, (heads, rows)."""

    def decision_function(self, X: Any) -> Floats:
        """Φ(w, x): (n,) for two classes, positive for `classes_[1]`; otherwise (n, classes)."""
        outputs = self._predict_outputs(X).numpy()
        return outputs[0] if len(outputs) == 1 else outputs.T

    def predict_log_proba(self, X: Any) -> Floats:
        return log_probabilities(self._predict_outputs(X))

    def predict_proba(self, X: Any) -> Floats:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_log_proba(X).argmax(1)
        return np.asarray(self.classes_[best])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _as_table(self, X: Any, fitting: bool) -> Any:
        return on_host(X)

    def _read(self, X: Any) -> Values:
        return read_rows(self, self.scaler_.encoder, self._as_table(X, fitting=False))

    def _scaled(self, values: Values, like: Tensor) -> Tensor:
        # Under scaling="none" these may be the user's own rows, which later changes must not reach.
        copy = True if self.scaler_.scaler.kind == "none" else None
        inputs = torch.from_numpy(np.array(self.scaler_.transform(values), order="C", copy=copy)).to(like)
        if not inputs.sum().isfinite():
            raise InputError("The features are too large to compute with. Rescale them.")
        return inputs

    def _predict_outputs(self, X: Any) -> Tensor:
        check_is_fitted(self)
        return self._outputs(self._read(X))

    @torch.inference_mode()
    @full_precision()
    def _outputs(self, values: Values) -> Tensor:
        """(heads, n) in float64, so that a row's prediction does not depend on the rows beside it."""
        like = torch.empty(0, dtype=torch.float64, device=find_device(self.device))
        function = self._function(like.device)
        rows = max(_MIN_CHUNK_ROWS, _CHUNK_CELLS // self.scaler_.encoder.width)
        chunks = (values.take(slice(start, start + rows)) for start in range(0, len(values), rows))
        return torch.cat([function(self._scaled(chunk, like)) for chunk in chunks], dim=1).cpu()
