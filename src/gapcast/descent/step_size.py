"""Which step sizes are safe, and how to tell that one was not."""

import math

from torch import Tensor

from gapcast.descent.path import Path
from gapcast.errors import DivergenceError


def safe_step_size(lipschitz: float) -> float:
    """The descent lemma's η = 1/(C1² + C2), Eq. 34, from G0.

    At the theorem's width C1 ≤ G0 + 1/4 and C2 ≤ 1/4. This step also meets the condition of Eq. 8.
    It is safe for the softmax loss too, whose Gauss-Newton matrix has a trace of at most G0².
    """
    return 1 / ((lipschitz + 0.25) ** 2 + 0.25)


def refuse_divergence(path: Path, initial_loss: Tensor, *, last: bool) -> None:
    """Raise if a run has blown up, or has stayed worse than its start for long.

    Both losses have a bounded slope, so a runaway often never overflows; and a large step may
    spike the loss and then converge, which is no fault.
    """
    runs = path.objective.runs
    start = initial_loss.clamp(min=math.log(runs.row_loss.classes) * runs.weights.mean(1))
    diverged = ~(path.loss <= 100 * start)
    if path.step >= (10 if last else 100):
        diverged |= (path.loss > start) & (path.summed_loss > 2 * start * path.step)
    if diverged.any():
        suggestion = min(safe_step_size(path.objective.model.lipschitz), path.step_size / 10)
        raise DivergenceError(path.step, path.step_size, suggestion)
