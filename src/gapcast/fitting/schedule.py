"""Take a fit through its steps: which descents it makes, and where an interrupted one takes up."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gapcast.descent import checkpoint_steps
from gapcast.fitting.learner import Learner
from gapcast.forecast.log import StageLog, TestScorer
from gapcast.forecast.stopping import SEARCH_GRADIENTS, SEARCH_STEPS
from gapcast.models.base import Model
from gapcast.result.forecasts import Method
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


@dataclass(frozen=True)
class Schedule:
    learner: Learner
    chosen: Settings
    step_size: float
    score_test: TestScorer | None
    journal: Journal
    on_step: Callable[[int], object] | None

    def train(self, model: Model, folds: Folds | None) -> tuple[StageLog, Method]:
        """Try the learner's shortcut, if it has one, and otherwise really train each left-out run."""
        may_try = self.chosen.forecast == "auto" and self.journal.attempt != "refit"
        duration = None if self.chosen.steps == "auto" else self.step_size * self._steps()[-1]
        if may_try and folds and (shortcut := self.learner.shortcut(model, folds, duration)):
            log, trainer = self._begin("function-space")
            try:
                log.follow(shortcut(trainer))
            except FeaturesMovedError:
                pass
            else:
                return log, "function-space"
        log, trainer = self._begin("refit")
        log.follow(trainer.stages(model, folds))
        return log, "leave-one-out" if folds and folds.leave_one_out else "refit"

    def _begin(self, attempt: Method) -> tuple[StageLog, DescentTrainer]:
        learner, search = self.learner, self.chosen.steps == "auto"
        log = StageLog(learner.targets, self.score_test, search)
        self.journal.begin(attempt)
        self.journal.track(log)
        return log, DescentTrainer(
            learner.targets,
            learner.inputs,
            self.step_size,
            learner.solver,
            self._steps()[len(log) :],
            SEARCH_GRADIENTS[learner.solver] if search else math.inf,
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
