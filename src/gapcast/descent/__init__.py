"""Move weights: one loop over a batch of runs, by exact steps or by the fast solver."""

from gapcast.descent.loop import Checkpoint, checkpoint_steps, descend
from gapcast.descent.step_size import safe_step_size

__all__ = ["Checkpoint", "checkpoint_steps", "descend", "safe_step_size"]
