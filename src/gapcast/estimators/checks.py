"""Refuse bad settings, and jobs that cannot fit, before any work starts."""

from collections.abc import Mapping
from typing import Any, get_args

import numpy as np
import torch

from gapcast import settings
from gapcast.descent.secants import most_pairs
from gapcast.devices import require_device_memory
from gapcast.errors import InputError
from gapcast.rules import POSITIVE, Rule, either, enforce, one_of, optional, whole

_AUTO = one_of("auto")
_STEP = whole(0, settings.MAX_STEPS)
_STEP_LIST: Rule = (lambda value: np.ndim(value) == 1 and all(map(_STEP[0], value)), "a list of steps")
_RULES: dict[str, Rule] = {
    "width": either(_AUTO, whole(1, 10**9)),
    "depth": either(_AUTO, whole(1, settings.MAX_DEPTH)),
    "activation": one_of("auto", *get_args(settings.Activation)),
    "step_size": either(_AUTO, POSITIVE),
    "steps": either(one_of("auto", "sqrt"), _STEP),
    "solver": one_of(*get_args(settings.Solver)),
    "scaling": one_of(*get_args(settings.Scaling)),
    "initial_output": one_of(*get_args(settings.InitialOutput)),
    "forecast": one_of("auto", "refit", None),
    "folds": either(one_of("auto", "loo"), whole(2, 10**9)),
    "checkpoints": either(one_of(None), _STEP_LIST),
    "dtype": optional(one_of(*get_args(settings.Precision))),
    "keep": either(one_of(None), (lambda value: np.ndim(value) == 1, "a list of column names")),
    "decimal": one_of(*get_args(settings.Decimal)),
    "date_order": one_of(*get_args(settings.DateOrder)),
}
# Copies of the state that a solver holds, with its checkpoints and passing values but not its secants.
_STATES = {"fast": 26, "exact": 7}


def check_settings(chosen: Mapping[str, Any]) -> None:
    enforce(_RULES, chosen)
    search, checkpoints = chosen["steps"] == "auto", chosen["checkpoints"]
    if search and chosen["forecast"] is None:
        raise InputError(
            "steps='auto' stops at the lowest forecast. Without the forecast, give a number of steps."
        )
    if checkpoints is not None and (
        isinstance(chosen["steps"], str) or max(checkpoints, default=0) > chosen["steps"]
    ):
        raise InputError("checkpoints needs a number of steps that is at least as large as each of them.")


def check_memory(inputs: torch.Tensor, parameters: int, runs: int, state_size: int, solver: str) -> None:
    secants = 2 * most_pairs(runs * state_size * inputs.element_size()) if solver == "fast" else 0
    numbers = 8 * parameters + runs * ((_STATES[solver] + secants) * state_size + 10 * len(inputs))
    advice = "Lower --width, --depth or --folds, use fewer --rows, or take --solver exact."
    require_device_memory(numbers * inputs.element_size(), advice, inputs.device)
