"""A sweep's cells: every combination of its axes' values."""

import itertools
import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from gapcast import rules, settings
from gapcast.errors import InputError
from gapcast.estimators.checks import check_settings

Cell = dict[str, Any]
"""One value for each axis."""

_NOISE: rules.Rule = (lambda value: rules.SHARE[0](value) and value < 1, "a share from 0 to below 1")


def list_cells(grid: Mapping[str, Any], own: dict[str, Any], rows: int, classes: int) -> list[Cell]:
    """An axis that `grid` lacks has the value in the settings `own`, all rows, or no noise."""
    seed = own["random_state"] if isinstance(own["random_state"], Integral) else 0
    usual = own | {"rows": rows, "label_noise": 0.0, "seed": seed}
    names = [name for name in settings.AXES if name in usual]
    grid = {"seed" if name == "seeds" else name: values for name, values in grid.items()}
    if unknown := [name for name in grid if name not in names]:
        raise InputError(f"The grid has no axis {unknown[0]!r}. Its axes are {', '.join(names)}.")
    given = {name: np.ravel(np.array(grid.get(name, usual[name]), dtype=object)) for name in names}
    axes = {name: [_plain(name, value, rows) for value in values] for name, values in given.items()}
    if not 0 < (count := math.prod(map(len, axes.values()))) <= settings.MAX_CELLS:
        raise InputError(f"The grid has {count:,} cells, and needs from 1 to {settings.MAX_CELLS:,}.")
    limits = {
        "rows": rules.whole(max(2, classes), rows),
        "label_noise": _NOISE,
        "seed": rules.whole(0, 2**32 - 1),
    }
    for name, values in axes.items():
        for value in values:
            rules.enforce(limits, {name: value})
            check_settings(own | {each: axes[each][0] for each in names} | {name: value})
    return [
        dict(zip(names, values, strict=True))
        for values in itertools.product(*map(dict.fromkeys, axes.values()))
    ]


def _plain(name: str, value: Any, rows: int) -> Any:
    """One spelling of each value, so that 1 and 1.0 are the same cell. What is no value is left as it is."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return rows if (name, value) == ("rows", "all") else value
    whole = name not in ("step_size", "label_noise") and float(value).is_integer()
    return int(float(value)) if whole else float(value)
