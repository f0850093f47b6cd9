"""What the classifiers share: all but the choice of model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from gapcast import settings
from gapcast.arrays import Floats, Indices
from gapcast.data.rows import TrainingRows
from gapcast.data.scaling import Scaler
from gapcast.descent import checkpoint_steps, descend, safe_step_size
from gapcast.errors import InputError
from gapcast.estimators.checks import check_memory, check_settings, find_device
from gapcast.estimators.inputs import Labels, read_eval_set, read_groups
from gapcast.estimators.row_results import rank_suspects, stability
from gapcast.estimators.training import TestSet, Training
from gapcast.forecast.estimate import Forecast, Method
from gapcast.forecast.folds import assign_folds
from gapcast.forecast.function_space import FeaturesMovedError
from gapcast.forecast.stages import Descend, Stage, plain_stages, refit_stages
from gapcast.forecast.stopping import SEARCH_GRADIENTS, SEARCH_STEPS
from gapcast.forecast.task import Task, leaves_one_out, log_probabilities
from gapcast.models.base import Model
from gapcast.models.network import Network, count_parameters, draw_weights
from gapcast.theory.gap import GapFormulas

_PREDICTION_ROWS = 2**14


class DescentClassifier(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """See docs/api.md for the settings and the fitted attributes."""

    def __init__(
        self,
        *,
        width: int | str = "auto",
        depth: int | str = "auto",
        activation: str = "auto",
        step_size: float | str = "auto",
        steps: int | str = "auto",
        solver: settings.Solver = "fast",
        scaling: settings.Scaling = "auto",
        initial_output: settings.InitialOutput = "auto",
        forecast: str | None = "auto",
        folds: int | str = "auto",
        class_weight: dict[Any, float] | str | None = None,
        checkpoints: list[int] | None = None,
        dtype: settings.Precision = "float32",
        device: str = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.width = width
        self.depth = depth
        self.activation = activation
        self.step_size = step_size
        self.steps = steps
        self.solver = solver
        self.scaling = scaling
        self.initial_output = initial_output
        self.forecast = forecast
        self.folds = folds
        self.class_weight = class_weight
        self.checkpoints = checkpoints
        self.dtype = dtype
        self.device = device
        self.random_state = random_state

    _default_architecture: settings.Architecture

    @abstractmethod
    def _model(self, network: Network) -> Model:
        """The model to train, from the network at its initial weights."""

    @abstractmethod
    def _evaluate(self, network: Network, state: Tensor) -> Tensor:
        """The model's outputs on the network's rows, when the weights have changed by `state`."""

    @abstractmethod
    def _state_size(self, inputs: Tensor, parameters: int) -> int:
        """About how many numbers one run's state takes."""

    def _draw_weights(self, features: int, rng: np.random.Generator) -> list[Floats]:
        return draw_weights(features, self.architecture_.width, self.architecture_.depth, rng)

    def _default_folds(self, task: Task) -> int:
        # With many rows the learning curve is flat, so training on a fifth fewer costs little.
        return 10 if len(task.labels) <= 5000 else 5

    def _shortcut(self, run: Descend, network: Network, task: Task, folds: Indices) -> Iterator[Stage] | None:
        """Stages that are cheaper than refits, if there are any. They may raise `FeaturesMovedError`."""
        return None

    @torch.inference_mode()
    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        eval_set: Any = None,
        sample_weight: Any = None,
        on_step: Callable[[int], object] | None = None,
    ) -> Self:
        """Train, and forecast the test loss.

        Rows that share a value in `groups` are left out together. `eval_set=(X, y)` adds the measured test
        loss to `history_` and affects nothing else. `on_step` is called with the step as training moves.
        """
        check_settings(self.get_params())
        # A failed refit must not leave the old weights beside new classes or columns.
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        X, y = validate_data(self, X, y, dtype=np.float64)
        labels = Labels.read(y, sample_weight, self.class_weight)
        seed = check_random_state(self.random_state).randint(2**31)
        weights_rng, rows_rng, bootstrap_rng = np.random.default_rng(seed).spawn(3)

        rows = TrainingRows.arrange(X, labels.codes, labels.weights, read_groups(groups, y), rows_rng)
        task = Task(labels.codes[rows.source], len(labels.classes), rows.weights)
        folds = self._assign_folds(task, rows.groups)
        network = self._network(X[rows.source], task, folds, weights_rng)
        model = self._model(network)
        formulas = self._formulas(model, network.inputs, labels, rows)
        test = None
        if eval_set is not None:
            test_X, test_y = read_eval_set(eval_set)
            test_inputs = self._scaled(
                validate_data(self, test_X, dtype=np.float64, reset=False), network.inputs
            )
            test = TestSet(labels.test_task(test_y), model.evaluator(test_inputs))

        run = self._descend(formulas.step_size, on_step)
        training, method = self._train(run, network, model, task, folds, test)

        self.classes_ = labels.classes
        self.step_size_, self.lipschitz_, self.formulas_ = formulas.step_size, formulas.lipschitz, formulas
        self.steps_, self.stop_reason_ = training.chosen.main.step, training.stop_reason
        self.copies_ = rows.copies
        self.history_ = training.history(formulas)
        self.forecast_: Forecast | None = None
        self.oof_proba_: Floats | None = None
        self.stability_: Floats | None = None
        self.suspects_: pd.DataFrame | None = None
        changes = [change.cpu().numpy() for change in model.changes(training.chosen.main.state)]
        self.weights_ = [
            initial + (change[0] if task.heads == 1 else change)
            for initial, change in zip(self.initial_weights_, changes, strict=True)
        ]
        if folds is not None and training.chosen.left_out is not None:
            self.forecast_, columns = training.forecast(
                rows.groups, method, int(folds.max()) + 1, bootstrap_rng
            )
            self.history_ = pd.concat([self.history_, columns], axis=1)
            logs = self._left_out_logs(X, training.chosen.left_out, rows.position)
            self.oof_proba_, self.suspects_ = np.exp(logs), rank_suspects(logs, labels)
            self.stability_ = stability(training.chosen, model, folds, rows.position)
        return self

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

    def bounds(self) -> pd.DataFrame:
        """The paper's formulas at the returned weights: name, target, value, kind, vacuous and note."""
        check_is_fitted(self)
        at = self.history_.set_index("step").loc[self.steps_].to_dict()
        return pd.DataFrame(map(asdict, self.formulas_.bounds(at["summed_loss"], at["train_loss"])))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def _assign_folds(self, task: Task, groups: Indices) -> Indices | None:
        if self.forecast is None:
            return None
        named = {"auto": self._default_folds(task), "loo": len(groups)}
        return assign_folds(task, groups, named[self.folds] if isinstance(self.folds, str) else self.folds)

    def _network(self, X: Floats, task: Task, folds: Indices | None, rng: np.random.Generator) -> Network:
        like = torch.empty(0, dtype=getattr(torch, self.dtype), device=find_device(self.device))
        chosen = {name: getattr(self, name) for name in settings.Architecture._fields}
        self.architecture_ = self._default_architecture._replace(
            **{k: v for k, v in chosen.items() if v != "auto"}
        )
        width, depth, activation = self.architecture_
        self.scaler_ = Scaler.fit(self.scaling, X)
        inputs = self._scaled(X, like)
        parameters = count_parameters(inputs.shape[1], int(width), int(depth))
        runs = task.heads * (1 if folds is None else int(folds.max()) + 2)
        check_memory(inputs, parameters, runs, self._state_size(inputs, parameters), self.solver)
        # The paper's scalings get the paper's start.
        automatic = "zero" if self.scaling == "auto" else "random"
        self.initial_output_ = automatic if self.initial_output == "auto" else self.initial_output
        self.initial_weights_ = self._draw_weights(inputs.shape[1], rng)
        return Network(
            [torch.from_numpy(layer).to(like) for layer in self.initial_weights_], activation, inputs
        )

    def _scaled(self, X: Floats, like: Tensor) -> Tensor:
        scaled = np.ascontiguousarray(self.scaler_.transform(X))
        inputs = torch.tensor(scaled, dtype=like.dtype, device=like.device)
        if not inputs.sum().isfinite():
            raise InputError("The features are too large to compute with. Rescale them.")
        return inputs

    def _formulas(self, model: Model, inputs: Tensor, labels: Labels, rows: TrainingRows) -> GapFormulas:
        if not np.isfinite(model.lipschitz):
            raise InputError("The network overflows on these features. Rescale them, or use scaling='auto'.")
        return GapFormulas(
            rows=float((labels.weights / labels.weights.max()).sum()),
            classes=len(labels.classes),
            step_size=safe_step_size(model.lipschitz) if self.step_size == "auto" else float(self.step_size),
            lipschitz=model.lipschitz,
            independent=rows.independent,
            random_start=self.initial_output_ == "random",
            largest_norm=float(inputs.norm(dim=1).max()),
        )

    def _descend(self, step_size: float, on_step: Callable[[int], object] | None) -> Descend:
        search = self.steps == "auto"
        last = SEARCH_STEPS if search else int(self.steps)
        steps = checkpoint_steps(last) if self.checkpoints is None else [0, *map(int, self.checkpoints), last]
        budget = SEARCH_GRADIENTS[self.solver] if search else np.inf
        return partial(
            descend,
            step_size=step_size,
            steps=steps,
            solver=self.solver,
            on_step=on_step,
            max_gradients=budget,
        )

    def _train(
        self,
        run: Descend,
        network: Network,
        model: Model,
        task: Task,
        folds: Indices | None,
        test: TestSet | None,
    ) -> tuple[Training, Method]:
        follow = partial(Training, task=task, test=test, search=self.steps == "auto")
        if folds is None:
            return follow(plain_stages(run, model, task, network.inputs)), "refit"
        if self.forecast == "auto" and (stages := self._shortcut(run, network, task, folds)):
            try:
                return follow(stages), "function-space"
            except FeaturesMovedError:
                pass
        method: Method = "leave-one-out" if leaves_one_out(folds) else "refit"
        return follow(refit_stages(run, model, task, network.inputs, folds)), method

    def _left_out_logs(self, X: Floats, left_out: Tensor, position: Indices) -> Floats:
        logs = log_probabilities(left_out)[position]
        # Rows of weight zero are left out of the main run itself.
        if (unused := position < 0).any():
            logs[unused] = log_probabilities(self._outputs(X[unused]))
        return logs

    def _predict_outputs(self, X: Any) -> Tensor:
        check_is_fitted(self)
        return self._outputs(validate_data(self, X, dtype=np.float64, reset=False))

    @torch.inference_mode()
    def _outputs(self, X: Floats) -> Tensor:
        """(heads, n) in float64, so that a row's prediction does not depend on the rows beside it."""
        device = find_device(self.device)
        initial = [torch.tensor(layer, device=device) for layer in self.initial_weights_]
        changes = [
            torch.tensor(layer, device=device) - start
            for layer, start in zip(self.weights_, initial, strict=True)
        ]
        state = torch.cat(
            [change.view(-1, start.numel()) for change, start in zip(changes, initial, strict=True)], 1
        )
        outputs = []
        for start in range(0, len(X), _PREDICTION_ROWS):
            inputs = self._scaled(X[start : start + _PREDICTION_ROWS], state)
            outputs.append(
                self._evaluate(Network(initial, self.architecture_.activation, inputs, gram=False), state)
            )
        return torch.cat(outputs, dim=1).cpu()
