"""Take a fit through its steps: which descents it makes, and where an interrupted one takes up."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gapcast.arrays import Floats
from gapcast.descent import checkpoint_steps
from gapcast.fitting.learner import Learner
from gapcast.forecast.log import StageLog, TestScorer
from gapcast.forecast.stopping import SEARCH_GRADIENTS, SEARCH_STEPS
from gapcast.models.base import Model
from gapcast.result.forecasts import Method
from gapcast.resumable import Resumable
from gapcast.settings import SAVE_EVERY, Settings
from gapcast.theory.theorems import sqrt_steps
from gapcast.training.folds import Folds
from gapcast.training.function_space import FeaturesMovedError
from gapcast.training.journal import Journal
from gapcast.training.trainer import DescentTrainer


@dataclass(frozen=True)
class Progress:
    """Who hears of a fit's progress, and where it is kept."""

    on_step: Callable[[int], object] | None = None
    file: Path | None = None
    save_every: float = SAVE_EVERY


class _Checks(Resumable):
    """What the extra folds have given so far, and how the main folds were trained."""

    _progress = ("method", "scores")

    def __init__(self) -> None:
        self.method: Method = "refit"
        self.scores: list[Floats] = []


@dataclass(frozen=True)
class Outcome:
    log: StageLog
    method: Method
    extra_scores: list[Floats]
    """For each set of extra folds, each row's left-out loss and error at the chosen step, (2, n)."""


@dataclass(frozen=True)
class Schedule:
    learner: Learner
    model: Model
    chosen: Settings
    step_size: float
    score_test: TestScorer | None
    journal: Journal
    on_step: Callable[[int], object] | None

    def train(self, folds: Folds | None, extra: list[Folds]) -> Outcome:
        """Train with `folds`, which choose the step. Then take each of the `extra` folds to that step."""
        checks = _Checks()
        if self.journal.attempt == "checks":
            log = self._new_log(folds)
        else:
            log, checks.method = self._train_main(folds)
        self.journal.begin("checks")
        self.journal.track(log)
        self.journal.track(checks)
        for others in extra[len(checks.scores) :]:
            checks.scores.append(self._score(others, log.chosen.step))
            self.journal.drop_after(checks)
        return Outcome(log, checks.method, checks.scores)

    def _train_main(self, folds: Folds | None) -> tuple[StageLog, Method]:
        """Try the learner's shortcut, if it has one, and otherwise really train each left-out run."""
        may_try = self.chosen.forecast == "auto" and self.journal.attempt != "refit"
        duration = None if self.chosen.steps == "auto" else self.step_size * self._steps()[-1]
        if may_try and folds and (shortcut := self.learner.shortcut(self.model, folds, duration)):
            log, trainer = self._begin("function-space", folds)
            with suppress(FeaturesMovedError):
                log.follow(shortcut(trainer))
                return log, "function-space"
        log, trainer = self._begin("refit", folds)
        log.follow(trainer.stages(self.model, folds))
        return log, "leave-one-out" if folds and folds.leave_one_out else "refit"

    def _score(self, folds: Folds, step: int) -> Floats:
        trainer = self._trainer([step], math.inf)
        (stage,) = trainer.stages(self.model, folds)
        assert stage.left_out is not None
        return self.learner.targets.score_rows(stage.left_out)

    def _new_log(self, folds: Folds | None) -> StageLog:
        search = self.chosen.steps == "auto"
        return StageLog(self.learner.targets, folds, self.score_test, search, not self.model.convex)

    def _begin(self, attempt: Method, folds: Folds | None) -> tuple[StageLog, DescentTrainer]:
        log = self._new_log(folds)
        self.journal.begin(attempt)
        self.journal.track(log)
        limit = SEARCH_GRADIENTS[self.learner.solver] if self.chosen.steps == "auto" else math.inf
        return log, self._trainer(self._steps()[len(log) :], limit)

    def _trainer(self, steps: list[int], max_gradients: float) -> DescentTrainer:
        learner = self.learner
        return DescentTrainer(
            learner.targets,
            learner.inputs,
            self.step_size,
            learner.solver,
            steps,
            max_gradients,
            self._hear,
            self.journal.track,
        )

    def _steps(self) -> list[int]:
        steps, checkpoints = self.chosen.steps, self.chosen.checkpoints
        named = {"auto": SEARCH_STEPS, "sqrt": sqrt_steps(len(self.learner.inputs))}
        last = named[steps] if isinstance(steps, str) else int(steps)
        return checkpoint_steps(last) if checkpoints is None else sorted({0, *checkpoints, last})

    def _hear(self, step: int) -> None:
        self.journal.save_if_due()
        if self.on_step:
            self.on_step(step)
