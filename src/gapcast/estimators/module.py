"""Any PyTorch module with one output as a scikit-learn classifier."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from gapcast import settings
from gapcast.arrays import Indices
from gapcast.devices import find_device, full_precision, on_host
from gapcast.errors import InputError
from gapcast.estimators.auditing import Audit
from gapcast.estimators.base import DescentClassifier
from gapcast.estimators.checks import check_memory
from gapcast.estimators.module_audit import ModuleAudit
from gapcast.features.encoding import Values
from gapcast.forecast.task import Task
from gapcast.models.base import Model
from gapcast.models.modules.function import ModuleFunction, clone_module, flatten
from gapcast.models.modules.model import ModuleModel, shaped


class ModuleClassifier(DescentClassifier):
    """Trains a copy of `module` from its present weights, by full-batch gradient descent.

    The module maps a batch of rows to one logit each, and is left as it is. See docs/modules.md.
    """

    model_name = "module"

    def __init__(
        self,
        module: nn.Module,
        *,
        step_size: float | str = "auto",
        steps: int | str = "auto",
        solver: settings.Solver = "fast",
        scaling: settings.Scaling = "none",
        forecast: str | None = "auto",
        folds: int | str = "auto",
        class_weight: dict[Any, float] | str | None = None,
        checkpoints: list[int] | None = None,
        keep: list[str] | None = None,
        decimal: settings.Decimal = "auto",
        date_order: settings.DateOrder = "auto",
        dtype: settings.Precision | None = None,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.module = module
        self.step_size = step_size
        self.steps = steps
        self.solver = solver
        self.scaling = scaling
        self.forecast = forecast
        self.folds = folds
        self.class_weight = class_weight
        self.checkpoints = checkpoints
        self.keep = keep
        self.decimal = decimal
        self.date_order = date_order
        self.dtype = dtype
        self.device = device
        self.random_state = random_state

    def trained_module(self, label: Any = None) -> nn.Module:
        """A copy of the module with the trained weights. With more classes, those of `label`."""
        check_is_fitted(self)
        weights = self.weights_
        if len(self.classes_) > 2:
            if label not in self.classes_.tolist():
                raise InputError("With more than two classes, name one of `classes_`.")
            weights = [layer[self.classes_.tolist().index(label)] for layer in weights]
        module = clone_module(self._template)
        trained = dict(zip(self.parameter_names_, map(torch.tensor, weights), strict=True))
        module.load_state_dict(trained, strict=False)
        return module

    def initial_module(self) -> nn.Module:
        """A copy of the module as it was at the fit."""
        check_is_fitted(self)
        return clone_module(self._template)

    def rows_for_module(self, inputs: Tensor) -> Tensor:
        return shaped(self._template, inputs, self.row_shape_, self.whole_rows_)

    def examine(self) -> Audit:
        check_is_fitted(self)
        return ModuleAudit(self)

    def restore_module(self) -> None:
        """After `load`: give a copy of the module the saved weights, buffers and frozen layers."""
        if self.module is None:
            raise InputError("This run is of your own module. Open it in Python: load(folder, module=...).")
        self._template = clone_module(self.module).eval()
        state = {name: torch.tensor(array) for name, array in self.module_state_.items()}
        try:
            self._template.to(getattr(torch, self.record_.inputs.dtype.name)).load_state_dict(state)
        except RuntimeError as error:
            raise InputError(f"The module is not the one that this run trained: {error}") from error
        for name, parameter in self._template.named_parameters():
            parameter.requires_grad_(name in self.parameter_names_)
        if not np.allclose(
            self._first_outputs(self.record_.inputs), self.first_outputs_, rtol=1e-2, atol=1e-3
        ):
            raise InputError("The module is not the one that this run trained: it gives other outputs.")

    @torch.no_grad()
    @full_precision()
    def _first_outputs(self, inputs: NDArray[Any]) -> NDArray[Any]:
        """At the initial weights. They tell one design from another with the same shapes."""
        function = ModuleFunction(self._template)
        rows = self.rows_for_module(torch.tensor(inputs[:16], device=function.device))
        return function(function.weights, rows).cpu().numpy()

    def _arithmetic(self) -> AbstractContextManager[Any]:
        # Tensors made in inference mode could not enter the module's backward pass.
        return torch.no_grad()

    def _as_table(self, X: Any, fitting: bool) -> Any:
        """Images and sequences are held flat, and get their shape back for the module."""
        if isinstance(X, Values) or hasattr(X, "columns") or sparse.issparse(X):
            if fitting:
                self.row_shape_, self.whole_rows_ = (
                    [-1],
                    all(each.kind in "iu" for each in getattr(X, "dtypes", [np.dtype(float)])),
                )
            return X
        X = np.asarray(on_host(X))
        if fitting:
            self.row_shape_, self.whole_rows_ = (
                list(X.shape[1:]) if X.ndim > 2 else [-1],
                X.dtype.kind in "iu",
            )
        elif self.row_shape_ != [-1] and list(X.shape[1:]) != self.row_shape_:
            raise InputError(f"X has rows of shape {X.shape[1:]}, and training had {tuple(self.row_shape_)}.")
        return X.reshape(len(X), -1) if X.ndim > 2 else X

    def _build(
        self, values: Values, task: Task, folds: Indices | None, rng: np.random.Generator
    ) -> tuple[Model, Tensor]:
        dtype = ModuleFunction(self.module, self.dtype and getattr(torch, self.dtype)).dtype
        self._template = clone_module(self.module).to(dtype)
        function = ModuleFunction(self._template, device=find_device(self.device))
        inputs = self._scaled(values, function.weights[0])
        model = ModuleModel(function, inputs, self.rows_for_module)
        self.first_outputs_ = self._first_outputs(inputs[:16].cpu().numpy())
        self.corners_ = list(model.probe.nonsmooth_ops)
        # The strides' error estimates rest on smoothness.
        self.solver_ = "exact" if self.corners_ else self.solver
        check_memory(inputs, model.size, task.count_runs(folds), model.size, self.solver_)
        self.parameter_names_, self.initial_output_ = function.names, "random"
        self.initial_weights_ = [each.cpu().numpy().astype(np.float64) for each in function.weights]
        self.module_state_ = {name: each.cpu().numpy() for name, each in self._template.state_dict().items()}
        return model, inputs

    def fixed_parts(self) -> list[Any]:
        trainable = [name for name, each in self.module.named_parameters() if each.requires_grad]
        return [trainable, *(on_host(each.double()) for each in self.module.state_dict().values())]

    def _function(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        # In the module's own precision, as its code may make float32 tensors of its own.
        function = ModuleFunction(self._template, device=device)
        heads = 1 if len(self.classes_) == 2 else len(self.classes_)
        weights = torch.cat([torch.tensor(layer).reshape(heads, -1) for layer in self.weights_], 1).to(
            flatten(function.weights)
        )

        def outputs(inputs: Tensor) -> Tensor:
            rows = self.rows_for_module(inputs.to(weights))
            return torch.stack([function(function.unflatten(each), rows) for each in weights]).double()

        return outputs
