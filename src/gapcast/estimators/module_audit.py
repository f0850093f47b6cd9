"""What can be audited of a user's own module, which the paper's theorems do not cover."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch

from gapcast.devices import find_device
from gapcast.estimators.auditing import Audit
from gapcast.theory.any_module import ntk_margin, sharpness
from gapcast.theory.findings import Condition, Constant

if TYPE_CHECKING:
    from gapcast.estimators.module import ModuleClassifier


class ModuleAudit(Audit):
    _classifier: "ModuleClassifier"

    @property
    def _outside(self) -> str:
        return "The theorems are for the paper's network, and do not apply to another module."

    def _model_conditions(self) -> Iterator[Condition]:
        corners = self._classifier.corners_
        note = (
            f"The theorem does not apply to {', '.join(corners)}, and training took exact steps."
            if corners
            else ""
        )
        yield Condition.compare("Smooth in the weights", not corners, "=", 1, note)
        yield Condition.compare("The paper's network", 0, "=", 1, self._outside)

    def _other_constants(self) -> Iterator[Constant]:
        classifier, record = self._classifier, self._classifier.record_
        if len(classifier.classes_) > 2 or np.ptp(record.weights):
            return
        rows, device = classifier.rows_for_module(torch.tensor(record.inputs)), find_device(classifier.device)
        top = sharpness(classifier.trained_module().to(device), rows, record.labels)
        yield Constant("loss Hessian, highest", top.value, "measured", "At w_T.", top.residual)
        margin = ntk_margin(classifier.initial_module().to(device), rows, record.labels)
        yield Constant("γ, at least", margin.lower, "bound", "From a witness.")
        yield Constant("γ, at most", margin.upper, "bound", "From the dual.")
