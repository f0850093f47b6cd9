"""Train one XOR method, and record its test error step by step."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, get_args

import pandas as pd
import torch

from gapcast import rules, settings
from gapcast.arrays import Floats
from gapcast.descent import checkpoint_steps
from gapcast.devices import find_device, full_precision, require_device_memory
from gapcast.errors import InputError
from gapcast.theory.confidence import binomial_limit
from gapcast.theory.findings import Condition
from gapcast.xor.baselines import Kernel, Relu
from gapcast.xor.learner import Learner, Options
from gapcast.xor.quadratic import Quadratic, log_steps

METHODS: dict[str, type[Learner]] = {"quadratic": Quadratic, "relu": Relu, "kernel": Kernel}
_MAX_DIM = 2**24
_RULES = {
    "method": rules.one_of(*METHODS),
    "dim": rules.whole(2, _MAX_DIM),
    "width": rules.optional(rules.whole(2, 10**9)),
    "batch": rules.optional(rules.whole(1, 10**12)),
    "step_size": rules.optional(rules.POSITIVE),
    "steps": rules.optional(rules.whole(0, settings.MAX_STEPS)),
    "seed": rules.whole(0, 2**64),
    "label_noise": rules.SHARE,
    "test_rows": rules.whole(1, 10**12),
    "chunk_rows": rules.optional(rules.whole(1, 10**12)),
    "dtype": rules.one_of(*get_args(settings.Precision)),
}
# Longer runs are tested this often at first, and then ten times a decade.
_EVERY_STEP = 2000


@dataclass(frozen=True)
class XorRun:
    method: str
    options: Options
    history: pd.DataFrame
    weights: Floats
    """The first layer, (width, dim). For the quadratic network, over 2 to the last `log2_scale`."""

    @property
    def steps(self) -> int:
        return int(self.history["step"].iloc[-1])

    @property
    def test_error(self) -> float:
        return float(self.history["test_error"].iloc[-1])

    def audit(self) -> pd.DataFrame:
        """Theorem 2.4's conditions. Its probability has an unknown o(1) term, so none is given."""
        dim, width, check = self.options.dim, self.options.width, Condition.compare
        failure = width * math.exp(-(math.log(dim) ** 2)) + 2 * math.exp(-width / 16)
        conditions = [
            check("Quadratic network with balanced signs", self.method == "quadratic", "=", 1),
            check("No flipped labels", self.options.label_noise, "=", 0),
            check("Batch n ≥ d·ln¹⁴ d", self.options.batch, "≥", dim * math.log(dim) ** 14),
            check("Step size η = m", self.options.step_size, "=", width),
            check("Steps T = ⌈log2 d⌉", self.steps, "=", log_steps(dim)),
            check("Known failure terms ≤ 1", failure, "≤", 1, "m·exp(−ln² d) + 2·exp(−m/16)."),
        ]
        return pd.DataFrame(map(asdict, conditions))


@torch.inference_mode()
@full_precision()
def train_xor(
    dim: int,
    *,
    method: settings.XorMethod = "quadratic",
    width: int | None = None,
    batch: int | None = None,
    step_size: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    label_noise: float = 0.0,
    test_rows: int = 10_000,
    stop_below: float = 0.0,
    chunk_rows: int | None = None,
    dtype: settings.Precision = "float32",
    device: str = "auto",
    on_step: Callable[[int], object] | None = None,
) -> XorRun:
    """See docs/xor.md. None takes the method's default. It ends early at an error under `stop_below`."""
    given = {"width": width, "batch": batch, "step_size": step_size, "steps": steps}
    fixed = {
        "dim": dim,
        "seed": seed,
        "label_noise": label_noise,
        "test_rows": test_rows,
        "chunk_rows": chunk_rows,
    }
    rules.enforce(_RULES, {"method": method, "dtype": dtype, **given, **fixed})
    chosen: dict[str, Any] = METHODS[method].defaults(int(dim), width) | fixed | {"dim": int(dim)}
    chosen |= {name: value for name, value in given.items() if value is not None}
    options = Options(**chosen)
    if method == "quadratic" and options.width % 2:
        raise InputError(f"width must be even, so that half of the signs are +1, and it is {options.width}.")
    like = torch.empty(0, dtype=getattr(torch, dtype), device=find_device(device))
    require_device_memory(METHODS[method].bytes_needed(options, like), "Lower --dim or --width.", like.device)

    learner, reached = METHODS[method](options, like), 0
    records = []
    for step in _tested_steps(options.steps, every_step=method != "kernel"):
        learner.advance(step - reached)
        reached = step
        records.append({"step": step, "samples": step * options.batch, **_test(learner), **learner.measure()})
        if not all(map(math.isfinite, records[-1].values())):
            raise InputError(
                f"Training diverged by step {step:,}. Lower the step size, {options.step_size:g}."
            )
        if on_step:
            on_step(step)
        if records[-1]["test_error"] < stop_below:
            break
    return XorRun(method, options, pd.DataFrame(records), learner.weights.double().cpu().numpy())


def _tested_steps(last: int, every_step: bool) -> list[int]:
    return sorted({*range(min(last, _EVERY_STEP) if every_step else 0), *checkpoint_steps(last)})


def _test(learner: Learner) -> dict[str, float]:
    """With Clopper and Pearson's 95% interval."""
    mistakes, rows = learner.count_mistakes(), learner.options.test_rows
    return {
        "test_error": mistakes / rows,
        "test_error_low": 1 - binomial_limit(rows - mistakes, rows, 0.025),
        "test_error_high": binomial_limit(mistakes, rows, 0.025),
    }
