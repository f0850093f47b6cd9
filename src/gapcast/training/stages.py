"""What every trainer yields, and all that stopping, the forecast and the history know of training."""

from dataclasses import dataclass
from typing import Any

from gapcast.arrays import Floats


@dataclass(frozen=True)
class Stage:
    """The main run after `step` steps, and the left-out runs beside it."""

    step: int
    outputs: Floats
    """The main run's outputs on the training rows, (n, outputs)."""
    left_out: Floats | None
    """Each row's outputs from the run that left it out, (n, outputs). None without folds."""
    distance: float | None
    """‖w_t − w_0‖. This and the next belong to the paper's descent, and are None for another."""
    summed_loss: float | None
    """The training losses of steps 0 to t − 1, added up."""
    gradients: int
    """Gradients computed so far."""
    states: Any
    """The weights in the trainer's own form: the main run's, and then any left-out run's."""
