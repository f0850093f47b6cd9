"""The estimators' settings: their choices, defaults and limits. Light, so that `--help` can read it."""

from typing import Final, Literal, NamedTuple

Activation = Literal["softplus", "shifted_softplus", "sharp_softplus", "tanh", "gelu", "silu"]
Solver = Literal["fast", "exact"]
Scaling = Literal["auto", "unit", "none"]
InitialOutput = Literal["auto", "zero", "random"]
Precision = Literal["float32", "float64"]


class Architecture(NamedTuple):
    width: int
    depth: int
    activation: str


# Chosen on the tuning sets of benchmarks/datasets.py.
NETWORK: Final = Architecture(128, 1, "sharp_softplus")
TANGENT: Final = Architecture(256, 2, "sharp_softplus")

MAX_DEPTH: Final = 100
MAX_STEPS: Final = 10**9
MAX_CLASSES: Final = 200
