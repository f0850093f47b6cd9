"""A sweep's cells, and what is measured in each."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import _safe_indexing, check_consistent_length, column_or_1d, indexable

from gapcast import rules, settings
from gapcast.data.dataset import stratified_rows
from gapcast.errors import InputError
from gapcast.estimators.base import DescentClassifier
from gapcast.estimators.checks import check_settings
from gapcast.estimators.inputs import Labels, label_codes, read_eval_set
from gapcast.estimators.scores import classifier_notes, returned_record

Cell = dict[str, Any]
"""One value for each axis."""

_NOISE: rules.Rule = (lambda value: rules.SHARE[0](value) and value < 1, "a share from 0 to below 1")
_LIGHT_WORK = 2e7
_MEASURED = ("train_loss", "train_error", "test_loss", "test_error", "gap", "gap_bound", "distance")


@dataclass(frozen=True)
class Problem:
    """What all cells share."""

    estimator: DescentClassifier
    X: Any
    y: NDArray[Any]
    groups: Any
    test: tuple[Any, NDArray[Any]] | None

    @classmethod
    def read(cls, estimator: Any, X: Any, y: Any, groups: Any, eval_set: Any) -> "Problem":
        if not isinstance(estimator, DescentClassifier):
            raise InputError(f"A sweep takes one of gapcast's classifiers, not {type(estimator).__name__}.")
        check_consistent_length(X, y, groups)
        if pd.isna(np.asarray(y)).any():
            raise InputError("y has rows with no label. Leave them out.")
        test = None if eval_set is None else read_eval_set(eval_set)
        X, groups = indexable(X, groups)
        return cls(clone(estimator), X, _labels(y), groups, test and (test[0], _labels(test[1])))

    @property
    def identity(self) -> str:
        """Of the data and of the settings that are no axis."""
        fixed = self.estimator.get_params(deep=False)
        for name in (*settings.AXES, "random_state", "device"):
            fixed.pop(name, None)
        if (module := fixed.pop("module", None)) is not None:
            fixed["module"] = repr(module), [each.cpu().numpy() for each in module.state_dict().values()]
        data = map(_contents, (self.X, self.y, self.groups, *(self.test or ())))
        return str(joblib.hash((self.estimator.model_name, fixed, *data), "sha1", coerce_mmap=True))

    @cached_property
    def cell_bytes(self) -> float:
        """A guess: the libraries, and some copies of the rows."""
        return 1e9 + 32 * len(self.y) * self._columns

    def is_light(self, cell: Cell) -> bool:
        """Whether it surely needs little memory, and likely under a second or two."""
        if "width" not in cell or self.estimator.solver != "fast":
            return False
        width, depth = (
            getattr(settings.NETWORK, name) if cell[name] == "auto" else cell[name]
            for name in ("width", "depth")
        )
        return bool(cell["rows"] * width * (50 + self._columns + width * (depth - 1)) <= _LIGHT_WORK)

    @cached_property
    def _columns(self) -> int:
        return math.prod(np.shape(self.X)[1:])

    def cells(self, grid: Mapping[str, Any]) -> list[Cell]:
        """Every combination. An axis that `grid` lacks has the estimator's value, all rows, or no noise."""
        own = self.estimator.get_params(deep=False)
        seed = own["random_state"] if isinstance(own["random_state"], Integral) else 0
        usual = own | {"rows": len(self.y), "label_noise": 0.0, "seed": seed}
        names = [name for name in settings.AXES if name in usual]
        if unknown := [name for name in grid if name not in names]:
            raise InputError(f"The grid has no axis {unknown[0]!r}. Its axes are {', '.join(names)}.")
        axes = {name: np.ravel(np.array(grid.get(name, usual[name]), dtype=object)) for name in names}
        if not 0 < (count := math.prod(map(len, axes.values()))) <= settings.MAX_CELLS:
            raise InputError(f"The grid has {count:,} cells, and needs from 1 to {settings.MAX_CELLS:,}.")
        limits = {
            "rows": rules.whole(2, len(self.y)),
            "label_noise": _NOISE,
            "seed": rules.whole(0, 2**32 - 1),
        }
        for name, values in axes.items():
            for value in values:
                rules.enforce(limits, {name: value})
                check_settings(own | {each: axes[each][0] for each in names} | {name: value})
        distinct = [dict.fromkeys(_plain(name, value) for value in values) for name, values in axes.items()]
        return [dict(zip(names, values, strict=True)) for values in itertools.product(*distinct)]

    def measure(self, cell: Cell) -> dict[str, Any]:
        """Without noise, this is the fit that `gapcast fit` makes with the same rows and seed."""
        chosen = {name: value for name, value in cell.items() if name in self.estimator.get_params()}
        classifier = clone(self.estimator).set_params(**chosen, random_state=cell["seed"])
        rows, classes = stratified_rows(self.y, cell["rows"], cell["seed"]), np.unique(self.y)
        train_rng, test_rng = np.random.default_rng(cell["seed"]).spawn(2)
        y = _flip(self.y, classes, cell["label_noise"], train_rng)[rows]
        # The test labels are flipped too, so that the test loss is what the forecast estimates.
        test = self.test and (self.test[0], _flip(self.test[1], classes, cell["label_noise"], test_rng))
        classifier.fit(
            self.X if len(rows) == len(self.y) else _safe_indexing(self.X, rows),
            y,
            groups=None if self.groups is None else _safe_indexing(self.groups, rows),
            eval_set=test,
        )
        record = _results(classifier)
        if self.test and cell["label_noise"]:
            task = Labels.read(y, None, classifier.class_weight).test_task(self.test[1])
            outputs = torch.tensor(classifier.decision_function(self.test[0]).T).reshape(task.heads, -1)
            record["clean_test_loss"], record["clean_test_error"] = task.mean(
                task.score_rows(outputs)
            ).tolist()
        return record | {"notes": " ".join(classifier_notes(classifier))}


def _results(classifier: DescentClassifier) -> dict[str, Any]:
    record: dict[str, Any] = {"steps": int(classifier.steps_), "step_size_used": classifier.step_size_}
    if forecast := classifier.forecast_:
        for name in ("loss", "error"):
            columns = f"forecast_{name}", f"forecast_{name}_low", f"forecast_{name}_high"
            values = getattr(forecast, name), *getattr(forecast, f"{name}_interval")
            record |= dict(zip(columns, values, strict=True))
        record["forecast_method"] = forecast.method
    returned = returned_record(classifier)
    return record | {name: returned[name] for name in _MEASURED if name in returned}


def _flip(y: NDArray[Any], classes: NDArray[Any], noise: float, rng: np.random.Generator) -> NDArray[Any]:
    """Each label becomes another class with this chance. More noise flips the same rows, and further ones."""
    if not noise:
        return y
    flipped, shifts = rng.random(len(y)) < noise, rng.integers(1, max(2, len(classes)), len(y))
    return classes[(label_codes(classes, y) + flipped * shifts) % len(classes)]


def _labels(y: Any) -> NDArray[Any]:
    return pd.Series(column_or_1d(np.asarray(y, dtype=object))).infer_objects().to_numpy()


def _plain(name: str, value: Any) -> Any:
    """One spelling of each value, so that 1 and 1.0 are the same cell."""
    if isinstance(value, str):
        return str(value)
    return float(value) if name in ("step_size", "label_noise") else int(value)


def _contents(data: Any) -> Any:
    """A table's values, whatever their layout in memory."""
    data = data.to_pandas() if hasattr(data, "to_pandas") else data
    if isinstance(data, pd.DataFrame | pd.Series):
        names = list(map(str, pd.DataFrame(data).columns))
        return names, pd.util.hash_pandas_object(data, index=False).to_numpy()
    return np.asarray(data) if hasattr(data, "__array__") else data
