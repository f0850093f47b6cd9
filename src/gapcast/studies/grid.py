"""A sweep's cells: every combination of its axes' values."""

import itertools
import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from gapcast import rules, settings
from gapcast.errors import InputError
from gapcast.estimators.checks import check_settings

Cell = dict[str, Any]
"""One value for each axis."""

_NOISE: rules.Rule = (lambda value: rules.SHARE[0](value) and value < 1, "a share from 0 to below 1")


def list_cells(grid: Mapping[str, Any], own: dict[str, Any], rows: int) -> list[Cell]:
    """An axis that `grid` lacks has the value in the settings `own`, all rows, or no noise."""
    seed = own["random_state"] if isinstance(own["random_state"], Integral) else 0
    usual = own | {"rows": rows, "label_noise": 0.0, "seed": seed}
    names = [name for name in settings.AXES if name in usual]
    if unknown := [name for name in grid if name not in names]:
        raise InputError(f"The grid has no axis {unknown[0]!r}. Its axes are {', '.join(names)}.")
    axes = {name: np.ravel(np.array(grid.get(name, usual[name]), dtype=object)) for name in names}
    if not 0 < (count := math.prod(map(len, axes.values()))) <= settings.MAX_CELLS:
        raise InputError(f"The grid has {count:,} cells, and needs from 1 to {settings.MAX_CELLS:,}.")
    limits = {
        "rows": rules.whole(2, rows),
        "label_noise": _NOISE,
        "seed": rules.whole(0, 2**32 - 1),
    }
    for name, values in axes.items():
        for value in values:
            rules.enforce(limits, {name: value})
            check_settings(own | {each: axes[each][0] for each in names} | {name: value})
    distinct = [dict.fromkeys(_plain(name, value) for value in values) for name, values in axes.items()]
    return [dict(zip(names, values, strict=True)) for values in itertools.product(*distinct)]


def _plain(name: str, value: Any) -> Any:
    """One spelling of each value, so that 1 and 1.0 are the same cell."""
    if isinstance(value, str):
        return str(value)
    return float(value) if name in ("step_size", "label_noise") else int(value)
