"""A fitted classifier's audit: its hypotheses, constants and bounds, which share their measurements."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from gapcast import rules, settings
from gapcast.devices import find_device, full_precision, require_device_memory
from gapcast.errors import InputError
from gapcast.theory import hypotheses
from gapcast.theory.certificates import margin_bound, tangent_bounds
from gapcast.theory.findings import Bound, Condition, Constant
from gapcast.theory.held_out import held_out_bound
from gapcast.theory.left_out import leave_out
from gapcast.theory.measures import Measures
from gapcast.theory.replay import replay_bounds
from gapcast.theory.rivals import rival_bounds
from gapcast.theory.run import Caveat, Run
from gapcast.theory.theorems import paper_bounds

if TYPE_CHECKING:
    from gapcast.estimators.base import DescentClassifier


_RULES = {
    "replay": rules.optional(rules.whole(0, settings.MAX_STEPS)),
    "left_out": rules.either(rules.one_of("all"), rules.whole(2, 10**12)),
}


class Audit:
    """See docs/audit.md."""

    def __init__(self, classifier: "DescentClassifier", skip: str = "") -> None:
        """With `skip`, nothing further is measured, and it is given as the reason."""
        self._classifier, self._skip = classifier, skip
        self._history = classifier.history_.query(f"step <= {classifier.steps_}")

    @cached_property
    def measures(self) -> Measures:
        """The arrays behind the tables, such as `.margin.witness` and `.final_hessians.norms`."""
        if reason := self._outside:
            raise InputError(reason)
        return Measures(self._run())

    @full_precision()
    def conditions(
        self, left_out: int | str = 0, on_progress: Callable[[int], object] | None = None
    ) -> pd.DataFrame:
        """`left_out` is how many leave-one-out runs to make for Lemma 5, or "all"."""
        classifier = self._classifier
        found: list[Condition] = [
            *hypotheses.setting(classifier.formulas_, self._history),
            *self._model_conditions(),
        ]
        distances = self.left_out(left_out, on_progress)["distance"].to_numpy() if left_out else None
        if not self._outside:
            for theorem in (hypotheses.training, hypotheses.separability, hypotheses.consistency):
                found += theorem(self.measures)
            if distances is None and classifier.stability_ is not None:
                distances = classifier.stability_[self._input_rows]
            if distances is not None:
                found.append(hypotheses.stability(self.measures.run, distances))
        return _table(found)

    @full_precision()
    def constants(self) -> pd.DataFrame:
        if self._outside:
            return _table(
                [
                    Constant("G0", self._classifier.lipschitz_, "measured", self._outside),
                    *self._other_constants(),
                ]
            )
        return _table(self.measures.constants())

    @full_precision()
    def bounds(self, confidence: float = 0.95, test: Any = None, replay: int | None = None) -> pd.DataFrame:
        """`test` is (X, y), by default the fit's `eval_set`. C1 follows `replay` steps at most."""
        if not 0 < confidence < 1:
            raise InputError(f"confidence must lie between 0 and 1, such as 0.95, not {confidence!r}.")
        rules.enforce(_RULES, {"replay": replay})
        classifier, delta, last = self._classifier, 1 - confidence, self._history.iloc[-1]
        score = classifier.held_out_ if test is None else classifier.score_held_out(test)
        found = [
            *classifier.formulas_.bounds(float(last["summed_loss"]), float(last["train_loss"])),
            *self._own_bounds(delta, replay),
            held_out_bound(score, delta, len(classifier.classes_)),
        ]
        if not self._outside:
            found += rival_bounds(self.measures.run, self.measures.margin, delta)
        return _table(found)

    @full_precision()
    def left_out(
        self, count: int | str = "all", on_progress: Callable[[int], object] | None = None
    ) -> pd.DataFrame:
        """Train without each of `count` random rows: the `row`, its run's `distance`, its `margin` there."""
        rules.enforce(_RULES, {"left_out": count})
        run = self.measures.run
        # Training holds its rows in random order.
        rows = np.arange(run.rows if count == "all" else min(int(count), run.rows))
        distances, margins = leave_out(run, rows, on_progress)
        table = pd.DataFrame({"row": self._input_rows[rows], "distance": distances, "margin": margins})
        return table.sort_values("row", ignore_index=True)

    @property
    def _outside(self) -> str:
        """Why the theorems say nothing of this run, if they do not."""
        return "The theorems are for two classes." if len(self._classifier.classes_) > 2 else self._skip

    def _model_conditions(self) -> Iterator[Condition]:
        return hypotheses.activation(self._classifier.architecture_.activation)

    def _other_constants(self) -> Iterator[Constant]:
        """Those that can be measured outside the theorems."""
        return iter(())

    @property
    def _input_rows(self) -> NDArray[np.intp]:
        """For each training row, the first input row that it stands for."""
        positions, first = np.unique(self._classifier.record_.position, return_index=True)
        return first[positions >= 0]

    def _own_bounds(self, delta: float, replay: int | None) -> Iterator[Bound]:
        if self._outside:
            yield Bound.inapplicable("Certificates and rivals", "error", self._outside)
            return
        run = self.measures.run
        yield from paper_bounds(run, self.measures.reference)
        if run.tangent:
            yield from tangent_bounds(run, delta)
        else:
            yield from replay_bounds(run, replay)
            yield margin_bound(run.sample, delta, "C2 Rademacher")

    def _run(self) -> Run:
        classifier, record = self._classifier, self._classifier.record_
        width, depth, _ = classifier.architecture_
        numbers = len(record.inputs) * (3 * record.inputs.shape[1] + 12 * width * depth)
        device = find_device(classifier.device)
        require_device_memory(8 * numbers, "Audit a run with fewer --rows or a smaller --width.", device)

        def tensor(array: NDArray[Any]) -> torch.Tensor:
            return torch.tensor(array, dtype=torch.float64, device=device)

        signs = 2.0 * record.labels - 1
        return Run(
            classifier.architecture_,
            list(map(tensor, classifier.initial_weights_)),
            list(map(tensor, classifier.weights_)),
            tensor(record.inputs),
            tensor(signs),
            tensor(record.weights),
            self._history,
            classifier.formulas_,
            classifier.caveats_,
            getattr(torch, record.inputs.dtype.name),
            classifier.solver_,
            classifier.scaler_.scaler.anchors,
            None if record.coefficients is None else record.coefficients[0] * signs,
        )


def find_caveats(classifier: "DescentClassifier", weights: NDArray[Any]) -> dict[Caveat, str]:
    """How a fit falls outside the theorems. Noted at the fit, since its settings may be changed later."""
    encoder = classifier.scaler_.encoder
    plain = encoder.width == len(encoder.columns) == len(encoder.used) and not encoder.indicators
    found: dict[Caveat, tuple[object, str]] = {
        "sampling": (
            not classifier.formulas_.independent or np.ptp(weights),
            "It assumes independent rows of equal weight, and these are weighted, grouped or copied.",
        ),
        "scaling": (
            classifier.scaling == "auto" or not plain,
            "The features depend on all rows; complete numbers and --scaling centred or unit avoid that.",
        ),
        "repeats": (
            classifier.repeats_ > classifier.copies_,
            f"{classifier.repeats_ - classifier.copies_:,} repeated rows count as separate observations. "
            "If they are copies, this does not hold.",
        ),
        "anchors": (
            classifier.scaling == "centred",
            "Some of the rows gave the centre; --scaling unit avoids that.",
        ),
        "steps": (classifier.steps == "auto", "The steps were chosen on these rows; give --steps."),
        "step size": (
            classifier.step_size == "auto",
            "The step size was chosen on these rows; give --step-size.",
        ),
        "solver": (classifier.solver_ == "fast", "It is for exact descent; give --solver exact."),
        "norm": (
            classifier.scaling == "none",
            "New rows may be longer than these; --scaling unit avoids that.",
        ),
    }
    return {caveat: note for caveat, (applies, note) in found.items() if applies}


def _table(rows: Iterable[Bound | Condition | Constant]) -> pd.DataFrame:
    return pd.DataFrame(map(asdict, rows))
