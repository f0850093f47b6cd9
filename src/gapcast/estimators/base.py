"""What the classifiers share: their settings, and the fit."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from gapcast import settings
from gapcast.arrays import Floats, Indices
from gapcast.descent import safe_step_size
from gapcast.devices import full_precision, on_host
from gapcast.errors import InputError
from gapcast.estimators.auditing import Audit, find_caveats
from gapcast.estimators.checks import check_settings
from gapcast.estimators.features import fit_encoder
from gapcast.estimators.inputs import Labels, label_codes, read_eval_set, read_groups
from gapcast.estimators.plan import Plan, Progress
from gapcast.estimators.predictor import Predictor
from gapcast.estimators.record import TrainingRecord
from gapcast.estimators.row_results import rank_suspects, stability
from gapcast.estimators.saving import library_versions, save_run
from gapcast.estimators.scores import score_table
from gapcast.estimators.training import TestSet
from gapcast.features.encoding import Values
from gapcast.features.findings import describe_columns
from gapcast.features.scaling import Scaler
from gapcast.features.transformation import Transformation
from gapcast.forecast.estimate import Forecast
from gapcast.forecast.folds import assign_folds
from gapcast.forecast.stages import Descend, Stage
from gapcast.forecast.task import Task, log_probabilities
from gapcast.models.base import Model
from gapcast.models.tangent import FactorTangent, KernelTangent
from gapcast.store.identity import fingerprint
from gapcast.store.journal import Journal
from gapcast.theory.gap import GapFormulas
from gapcast.theory.held_out import HeldOut
from gapcast.theory.theorems import sqrt_steps
from gapcast.training.rows import TrainingRows


class DescentClassifier(Predictor):
    """See docs/api.md for the settings and the fitted attributes."""

    model_name: ClassVar[str]
    step_size: float | str
    steps: int | str
    solver: settings.Solver
    scaling: settings.Scaling
    forecast: str | None
    folds: int | str
    class_weight: dict[Any, float] | str | None
    checkpoints: list[int] | None
    random_state: int | np.random.RandomState | None

    initial_weights_: list[Floats]
    initial_output_: str
    solver_: str

    @abstractmethod
    def _build(
        self, values: Values, task: Task, folds: Indices | None, rng: np.random.Generator
    ) -> tuple[Model, Tensor]:
        """The model and its scaled rows. Also sets the three attributes above."""

    def _shortcut(self, run: Descend, model: Model, task: Task, folds: Indices) -> Iterator[Stage] | None:
        """Stages that are cheaper than refits, if there are any. They may raise `FeaturesMovedError`."""
        return None

    def _arithmetic(self) -> AbstractContextManager[Any]:
        return torch.inference_mode()

    def fixed_parts(self) -> list[Any]:
        """What decides a fit, and shows in neither the settings as text nor the data."""
        return []

    def _default_folds(self, task: Task) -> int:
        # With many rows the learning curve is flat, so training on a fifth fewer costs little.
        return 10 if len(task.labels) <= 5000 else 5

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        eval_set: Any = None,
        sample_weight: Any = None,
        on_step: Callable[[int], object] | None = None,
        progress_file: str | PathLike[str] | None = None,
        save_every: float = settings.SAVE_EVERY,
    ) -> Self:
        """Train, and forecast the test loss.

        Rows that share a value in `groups` are left out together. `eval_set=(X, y)` adds the measured test
        loss to `history_` and affects nothing else. `on_step` is called with the step as training moves.
        The fit saves its state to `progress_file` every `save_every` seconds, and resumes from it.
        """
        check_settings(self.get_params())
        # A failed refit must not leave the old weights beside new classes or columns.
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        with self._arithmetic(), full_precision():
            path = None if progress_file is None else Path(progress_file)
            y, groups, sample_weight = map(on_host, (y, groups, sample_weight))
            self._fit(X, y, groups, eval_set, sample_weight, Progress(on_step, path, save_every))
        return self

    def _fit(
        self, X: Any, y: Any, groups: Any, eval_set: Any, sample_weight: Any, progress: Progress
    ) -> None:
        encoder, values, y = fit_encoder(self, self._as_table(X, fitting=True), y)
        labels = Labels.read(y, sample_weight, self.class_weight)
        self.seed_ = int(check_random_state(self.random_state).randint(2**31))
        weights_rng, rows_rng, bootstrap_rng = np.random.default_rng(self.seed_).spawn(3)

        features = encoder.expand(values)
        rows = TrainingRows.arrange(features, labels.codes, labels.weights, read_groups(groups, y), rows_rng)
        self.scaler_ = Transformation(
            encoder, Scaler.fit(self.scaling, features[rows.source], encoder.indicators)
        )
        del features
        task = Task(labels.codes[rows.source], len(labels.classes), rows.weights)
        folds = self._assign_folds(task, rows.groups)
        model, scaled = self._build(values.take(rows.source), task, folds, weights_rng)
        inputs = scaled.cpu().numpy()
        formulas = self._formulas(model, scaled, labels, rows)
        test, test_parts = self._test_set(eval_set, labels, model, scaled)

        self.versions_ = library_versions()
        facts = self.model_name, self.get_params() | {"random_state": self.seed_}, self.versions_
        arrays = inputs, task.labels, task.weights, folds, *test_parts, *self.fixed_parts()
        identity = fingerprint(facts, *arrays) if progress.file else ""
        journal = Journal(progress.file, identity, progress.save_every, scaled.device)
        steps = sqrt_steps(len(inputs)) if self.steps == "sqrt" else self.steps
        plan = Plan(formulas.step_size, steps, self.checkpoints, self.solver_, progress.on_step, journal)
        shortcut = None
        if folds is not None and self.forecast == "auto":
            shortcut = partial(self._shortcut, model=model, task=task, folds=folds)
        training, method = plan.train(model, task, scaled, folds, test, shortcut)

        state = training.chosen.main.state
        self.classes_ = labels.classes
        self.step_size_, self.lipschitz_, self.formulas_ = formulas.step_size, formulas.lipschitz, formulas
        self.steps_, self.stop_reason_ = training.chosen.main.step, training.stop_reason
        self.copies_, self.repeats_ = rows.copies, rows.repeats
        self.columns_ = describe_columns(encoder, values, labels.codes)
        self.history_ = training.history(formulas)
        coefficients = None
        if isinstance(model, FactorTangent | KernelTangent):
            coefficients = model.coefficients(state).cpu().numpy().copy()
        self.record_ = TrainingRecord(
            inputs, task.labels, task.weights, rows.position, labels.codes, groups is not None, coefficients
        )
        self.source_: dict[str, Any] = {}
        self.forecast_: Forecast | None = None
        self.oof_proba_: Floats | None = None
        self.stability_: Floats | None = None
        self.suspects_: pd.DataFrame | None = None
        changes = [change.cpu().numpy() for change in model.changes(state)]
        self.weights_ = [
            initial + (change[0] if task.heads == 1 else change)
            for initial, change in zip(self.initial_weights_, changes, strict=True)
        ]
        self.caveats_ = find_caveats(self, labels.weights)
        self.held_out_ = None if eval_set is None else self.score_held_out(eval_set)
        if folds is not None and training.chosen.left_out is not None:
            self.forecast_, columns = training.forecast(
                rows.groups, method, int(folds.max()) + 1, bootstrap_rng
            )
            self.history_ = pd.concat([self.history_, columns], axis=1)
            logs = self._left_out_logs(values, training.chosen.left_out, rows.position)
            self.oof_proba_, self.suspects_ = np.exp(logs), rank_suspects(logs, labels)
            self.stability_ = stability(training.chosen, model, folds, rows.position)

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> None:
        """Write a run folder that `gapcast.load` and the command line open. It holds the scaled rows."""
        check_is_fitted(self)
        save_run(self, Path(folder), overwrite, {})

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """In a notebook, a fitted classifier shows its scores above scikit-learn's diagram."""
        bundle: dict[str, str] = super()._repr_mimebundle_(**options)
        return bundle | {"text/html": self._repr_html_()} if "text/html" in bundle else bundle

    @property
    def _repr_html_(self) -> Callable[[], str]:
        diagram = super()._repr_html_
        return lambda: (
            (score_table(self).to_html(border=0) if self.__sklearn_is_fitted__() else "") + str(diagram())
        )

    def examine(self) -> Audit:
        """The audit, the constants and the bounds together, so that they share their measurements."""
        check_is_fitted(self)
        return Audit(self)

    def audit(self, left_out: int | str = 0) -> pd.DataFrame:
        """The theorems' hypotheses: condition, required, measured, holds. See `Audit.conditions`."""
        return self.examine().conditions(left_out)

    def constants(self) -> pd.DataFrame:
        """The proofs' constants, measured and bounded: name, value, kind, note, residual."""
        return self.examine().constants()

    def bounds(self, confidence: float = 0.95, test: Any = None, replay: int | None = None) -> pd.DataFrame:
        """Bounds and their rivals: name, target, value, kind, note. See `Audit.bounds`."""
        return self.examine().bounds(confidence, test, replay)

    def score_held_out(self, test: Any) -> HeldOut:
        """Count the mistakes on `test`, a pair (X, y)."""
        X, y = read_eval_set(test)
        values, codes = self._read(X), label_codes(self.classes_, y)
        wrong = self.predict_log_proba(values).argmax(1) != codes
        record, inputs = self.record_, self.scaler_.transform(values)
        return HeldOut.count(wrong, inputs, record.inputs, record.position, record.grouped)

    def _assign_folds(self, task: Task, groups: Indices) -> Indices | None:
        if self.forecast is None:
            return None
        named = {"auto": self._default_folds(task), "loo": len(groups)}
        return assign_folds(task, groups, named[self.folds] if isinstance(self.folds, str) else self.folds)

    def _test_set(
        self, eval_set: Any, labels: Labels, model: Model, like: Tensor
    ) -> tuple[TestSet | None, list[Any]]:
        """And the arrays that identify it."""
        if eval_set is None:
            return None, []
        X, y = read_eval_set(eval_set)
        inputs, task = self._scaled(self._read(X), like), labels.test_task(y)
        return TestSet(task, model.evaluator(inputs)), [inputs.cpu().numpy(), task.labels]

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

    def _left_out_logs(self, values: Values, left_out: Tensor, position: Indices) -> Floats:
        logs = log_probabilities(left_out)[position]
        # Rows of weight zero are left out of the main run itself.
        if (unused := position < 0).any():
            logs[unused] = log_probabilities(self._outputs(values.take(unused)))
        return logs
