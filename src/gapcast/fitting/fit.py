"""From a problem to a result."""

import platform
from collections.abc import Callable
from functools import cache
from importlib.metadata import version

import numpy as np
import pandas as pd

from gapcast.arrays import Floats, Indices
from gapcast.descent import safe_step_size
from gapcast.devices import full_precision
from gapcast.errors import InputError
from gapcast.features.findings import describe_columns
from gapcast.features.scaling import Scaler
from gapcast.features.transformation import Transformation
from gapcast.fitting.batches import BatchScreen, Suspicion
from gapcast.fitting.forecasting import find_contradiction, judge, with_batches
from gapcast.fitting.learner import Learner, MakeLearner, to_tensor
from gapcast.fitting.schedule import Progress, Schedule
from gapcast.forecast.log import TestScorer
from gapcast.inference.predictor import Predictor
from gapcast.models.base import Model, norm
from gapcast.result import Descent, LeftOut, Result, Sample
from gapcast.settings import Settings
from gapcast.theory.caveats import find_caveats
from gapcast.theory.gap import GapFormulas
from gapcast.theory.held_out import count_mistakes
from gapcast.training.folds import Folds, deal, forward_folds, make_folds
from gapcast.training.identity import fingerprint
from gapcast.training.journal import Journal
from gapcast.training.problem import Problem
from gapcast.training.rows import TrainingRows
from gapcast.training.stages import Stage
from gapcast.training.targets import Targets
from gapcast.training.trainer import as_rows

_LIBRARIES = ("gapcast", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy", "torch")


@full_precision()
def fit(problem: Problem, make_learner: MakeLearner, chosen: Settings, progress: Progress) -> Result:
    weights_rng, rows_rng, bootstrap_rng = np.random.default_rng(problem.seed).spawn(3)
    rows, transformation = _arrange(problem, chosen, rows_rng)
    targets = Targets(problem.labels.codes[rows.source], len(problem.labels.classes), rows.weights)
    learner = make_learner(transformation.transform(problem.values.take(rows.source)), targets, weights_rng)
    fold_count = _count_folds(learner, chosen)
    folds = None if chosen.forecast is None else _main_folds(problem, rows, targets, fold_count)
    screen = BatchScreen(problem, rows, targets, transformation.scaler, fold_count)
    suspicions = [] if chosen.independent else screen.suspicions()
    extra = [each.folds for each in suspicions] if folds else []

    with learner.arithmetic():
        model = learner.build(runs=1 + max(map(len, [folds or (), *extra])))
        step_size = _choose_step_size(model, chosen)
        test_outputs = _test_outputs(problem, transformation, learner, model)
        score_test = _test_scorer(problem, test_outputs)
        journal = _open_journal(problem, chosen, learner, [folds, *extra] if folds else [], progress)
        outcome = Schedule(learner, model, chosen, step_size, score_test, journal, progress.on_step).train(
            folds, extra
        )
        log = outcome.log
        trained = learner.trained(model, log.chosen.states[:1])
        stability = _stability(model, log.chosen, folds, rows.position)
        on_test = test_outputs(log.chosen) if test_outputs else None

    findings = judge(suspicions, outcome, rows.families) if folds else []
    standing = [each.suspicion for each in findings if each.stands] if folds else suspicions
    sample = _describe_sample(problem, rows, learner, standing)
    descent = Descent(learner.solver, step_size, model.lipschitz, log.chosen.step, log.stop_reason)
    history = GapFormulas.of(sample, descent, trained, targets.classes).add_to(log.measurements())
    predictor, left_out = learner.predictor(transformation, trained), None
    if folds and log.chosen.left_out is not None:
        forecast, forecast_columns = log.forecast(folds, problem.split, outcome.method, bootstrap_rng)
        forecast = with_batches(forecast, findings)
        history = pd.concat([history, forecast_columns], axis=1)
        logs = targets.log_probabilities(log.chosen.left_out)
        left_out = LeftOut(forecast, _in_input_order(logs, problem, rows.position, predictor), stability)
    test = problem.test
    return Result(
        settings=chosen,
        seed=problem.seed,
        versions=dict(_library_versions()),
        classes=problem.labels.classes,
        transformation=transformation,
        columns=describe_columns(problem.encoder, problem.values, problem.labels.codes),
        model=trained,
        sample=sample,
        descent=descent,
        history=history,
        left_out=left_out,
        held_out=count_mistakes(predictor, sample, test.values, test.codes) if test else None,
        contradiction=find_contradiction(problem, left_out.forecast, on_test) if left_out else None,
        caveats=find_caveats(chosen, problem.encoder, sample, learner.solver),
    )


def _arrange(
    problem: Problem, chosen: Settings, rng: np.random.Generator
) -> tuple[TrainingRows, Transformation]:
    """The rows that training sees, and the scaling that is fitted to them."""
    encoder, labels = problem.encoder, problem.labels
    features = encoder.expand(problem.values)
    rows = TrainingRows.arrange(
        features, labels.codes, labels.weights, problem.groups, rng, chosen.independent, problem.times
    )
    return rows, Transformation(
        encoder, Scaler.fit(chosen.scaling, features[rows.source], encoder.indicators)
    )


def _count_folds(learner: Learner, chosen: Settings) -> int:
    named = {"auto": learner.default_folds(), "loo": len(learner.inputs)}
    return named[chosen.folds] if isinstance(chosen.folds, str) else chosen.folds


def _main_folds(problem: Problem, rows: TrainingRows, targets: Targets, count: int) -> Folds:
    """Those that choose the step. They do not depend on the order of the rows."""
    if problem.times is None:
        return make_folds(targets, rows, deal(targets, rows.groups, count), rows.groups)
    grouped = problem.groups is not None
    return forward_folds(targets, rows, problem.times[rows.source], grouped, problem.labels.balanced)


def _describe_sample(
    problem: Problem, rows: TrainingRows, learner: Learner, suspicions: list[Suspicion]
) -> Sample:
    weights, related = problem.labels.weights, "these have times" if problem.times is not None else ""
    related = next((each.evidence for each in suspicions), related)
    return Sample(
        inputs=learner.inputs.cpu().numpy(),
        labels=learner.targets.labels,
        weights=learner.targets.weights,
        position=rows.position,
        input_labels=problem.labels.codes,
        effective_rows=float((weights / weights.max()).sum()),
        largest_norm=float(learner.inputs.norm(dim=1).max()),
        grouped=problem.groups is not None,
        independent=rows.independent,
        repeats=rows.repeats,
        copies=rows.copies,
        near_copies=rows.near_copies,
        oversampled=rows.oversampled(learner.targets.labels),
        related=related,
    )


def _choose_step_size(model: Model, chosen: Settings) -> float:
    if not np.isfinite(model.lipschitz):
        raise InputError("The network overflows on these features. Rescale them, or use scaling='auto'.")
    return safe_step_size(model.lipschitz) if chosen.step_size == "auto" else float(chosen.step_size)


def _test_outputs(
    problem: Problem, transformation: Transformation, learner: Learner, model: Model
) -> Callable[[Stage], Floats] | None:
    if problem.test is None:
        return None
    like = learner.inputs
    evaluate = model.evaluator(
        to_tensor(transformation.transform(problem.test.values), like.dtype, like.device)
    )
    return lambda stage: as_rows(evaluate(stage.states[:1])[0])


def _test_scorer(problem: Problem, outputs: Callable[[Stage], Floats] | None) -> TestScorer | None:
    if problem.test is None or outputs is None:
        return None
    targets = problem.labels.test_targets(problem.test.codes)
    return lambda stage: targets.loss_and_error(outputs(stage))


def _open_journal(
    problem: Problem, chosen: Settings, learner: Learner, folds: list[Folds], progress: Progress
) -> Journal:
    identity = ""
    if progress.file:
        facts = type(learner).__name__, chosen, problem.seed, _library_versions()
        rows = learner.inputs, learner.targets.labels, learner.targets.weights
        splits = [part for each in folds for part in (each.of_row, each.barred)]
        test = (problem.test.values.matrix, problem.test.codes) if problem.test else ()
        identity = fingerprint(facts, *rows, *splits, *test, *learner.identity())
    return Journal(progress.file, identity, progress.save_every, learner.inputs.device)


def _stability(model: Model, stage: Stage, folds: Folds | None, position: Indices) -> Floats | None:
    """‖w − w^{¬i}‖, where each row really had a run of its own. A row of weight zero moves nothing."""
    if not (folds and folds.leave_one_out and len(stage.states) > 1):
        return None
    distances = norm(model, stage.states[1:] - stage.states[:1]).cpu().numpy().astype(np.float64)
    return np.where(position < 0, 0.0, distances[folds.of_row[position]])


def _in_input_order(logs: Floats, problem: Problem, position: Indices, predictor: Predictor) -> Floats:
    """Each input row's left-out probabilities, from the training rows' logarithms."""
    logs = logs[position]
    # Rows of weight zero are left out of the main run itself.
    if (unused := position < 0).any():
        logs[unused] = predictor.log_probabilities(problem.values.take(unused))
    return np.exp(logs)


@cache
def _library_versions() -> dict[str, str]:
    """Cached, since looking them up takes a tenth of a small fit."""
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}
