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
    """The result of `gapcast.train_xor`.

    Attributes
    ----------
    method : str
        The model that was trained.
    options : Options
        The settings, with the method's defaults filled in.
    history : DataFrame
        A row for each tested step: `step`, `samples`, `test_error` with its 95% interval, and the norms of
        the weights.
    weights : ndarray of shape (width, dim)
        The first layer. For the quadratic network, multiply it by 2 to the history's last `log2_scale`.
        For the kernel method it is the layer's change.
    steps : int
        The steps taken.
    test_error : float
        The error after the last step, on clean test rows.

    Examples
    --------
    >>> from gapcast import train_xor
    >>> run = train_xor(16, method="relu", steps=2, test_rows=100)
    >>> run.weights.shape, run.history["step"].tolist()
    ((100, 16), [0, 1, 2])
    """

    method: str
    options: Options
    history: pd.DataFrame
    weights: Floats

    @property
    def steps(self) -> int:
        return int(self.history["step"].iloc[-1])

    @property
    def test_error(self) -> float:
        return float(self.history["test_error"].iloc[-1])

    def audit(self) -> pd.DataFrame:
        """Check Theorem 2.4's conditions. Its probability has an unknown o(1) term, so none is given.

        Returns
        -------
        DataFrame
            A row for each `condition`: what is `required`, what was `measured`, and whether it `holds`.

        Examples
        --------
        >>> from gapcast import train_xor
        >>> audit = train_xor(16, method="relu", steps=2, test_rows=100).audit()
        >>> audit.loc[audit["holds"], "condition"].tolist()
        ['No flipped labels', 'Known failure terms ≤ 1']
        """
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
    """Learn XOR from fresh batches, and record the test error step by step.

    x is uniform on {−1, +1}^d and its label is x_1·x_2. The paper's Theorem 2.4 says that a quadratic network
    learns this in about log2 d steps.

    Parameters
    ----------
    dim : int
        The dimension d, at least 2.
    method : {"quadratic", "relu", "kernel"}, default="quadratic"
        The theorem's network, a ReLU network with both layers trained, or a linearised ReLU layer.
    width : int, optional
        The number of neurons. By default 20, 100 and 32d for the three methods. The first needs it even.
    batch : int, optional
        Fresh rows in each step. By default 6d, 10d and 1.
    step_size : float, optional
        By default the width, 0.3 and 1.
    steps : int, optional
        By default ⌈log2 d⌉, 100 and 200d².
    seed : int, default=0
        Decides the initial weights and every row.
    label_noise : float, default=0.0
        The share of training labels that are flipped.
    test_rows : int, default=10000
        How many clean rows the error is measured on.
    stop_below : float, default=0.0
        Training ends early at a test error under this.
    chunk_rows : int, optional
        Rows held at once. It changes only time and memory.
    dtype : {"float32", "float64"}, default="float32"
        The precision of the products.
    device : str, default="auto"
        "cpu", a CUDA device, or "auto" for a CUDA GPU if one works.
    on_step : callable, optional
        Called with the number of each step that is tested.

    Returns
    -------
    XorRun
        The history and the trained weights.

    Examples
    --------
    >>> from gapcast import train_xor
    >>> run = train_xor(256, seed=1)
    >>> run.steps, run.test_error < 0.01
    (8, True)
    """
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
    """Return the test error, with Clopper and Pearson's 95% interval."""
    mistakes, rows = learner.count_mistakes(), learner.options.test_rows
    return {
        "test_error": mistakes / rows,
        "test_error_low": 1 - binomial_limit(rows - mistakes, rows, 0.025),
        "test_error_high": binomial_limit(mistakes, rows, 0.025),
    }
