"""A fitted classifier to a run folder, and back. docs/runs.md describes the format."""

import platform
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib import import_module
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from gapcast.devices import available_devices
from gapcast.errors import InputError
from gapcast.estimators.record import TrainingRecord
from gapcast.features.transformation import Transformation
from gapcast.forecast.estimate import Forecast
from gapcast.settings import Architecture
from gapcast.store.folder import damaged, read_run, write_run
from gapcast.store.spreadsheet import write_csv
from gapcast.store.staging import Writer
from gapcast.store.transformation import describe_transformation, migrate_transformation, read_transformation
from gapcast.theory.gap import GapFormulas
from gapcast.theory.held_out import HeldOut

if TYPE_CHECKING:
    from gapcast.estimators.base import DescentClassifier

_MODELS = {"network": "NetworkClassifier", "tangent": "TangentClassifier", "module": "ModuleClassifier"}
_LIBRARIES = ("gapcast", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy", "torch")


# Looking them up took a tenth of a small fit.
_version = cache(version)


def classifier_named(model: str) -> "type[DescentClassifier]":
    # Looked up late, since the classifiers import this module.
    name = _MODELS[model]
    kind: type[DescentClassifier] = getattr(import_module(f"gapcast.estimators.{model}"), name)
    return kind


def library_versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: _version(name) for name in _LIBRARIES}}


def save_run(
    classifier: "DescentClassifier", folder: Path, overwrite: bool, figures: Mapping[str, Writer]
) -> None:
    run = {
        "model": classifier.model_name,
        "settings": _write_settings(classifier.get_params()),
        "fitted": {
            name: None if value is None else _CODECS.get(name, _AS_IS)[0](value)
            for name, value in vars(classifier).items()
            if name.endswith("_")
        },
    }
    tables = {name: partial(write_csv, table) for name, table in _tables(classifier).items()}
    write_run(folder, run, {**tables, **figures}, overwrite)


def load(folder: str | PathLike[str], module: torch.nn.Module | None = None) -> "DescentClassifier":
    """The classifier that `save` or `gapcast fit` wrote to `folder`.

    A run holds no code, so a `ModuleClassifier` needs a `module` of the same design, with any weights.
    """
    run = read_run(Path(folder))
    try:
        classifier = classifier_named(run["model"])(**_read_settings(run["settings"]))
        for name in {name for name in run["fitted"] if name.endswith("_")} | _REQUIRED:
            value = run["fitted"][name]
            setattr(classifier, name, None if value is None else _CODECS.get(name, _AS_IS)[1](value))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(Path(folder), f"its description is incomplete or was changed ({error!r})") from error
    if run["model"] == "module":
        classifier.set_params(module=module).restore_module()
    return classifier


def _tables(classifier: "DescentClassifier") -> dict[str, pd.DataFrame]:
    tables = {"history.csv": classifier.history_}
    if classifier.suspects_ is None or classifier.oof_proba_ is None:
        return tables
    names = classifier.source_.get("rows", np.arange(len(classifier.suspects_)))
    by_row = classifier.suspects_.sort_values("row", ignore_index=True).assign(row=names)
    probabilities = pd.DataFrame(classifier.oof_proba_, columns=probability_names(classifier.classes_))
    stability = {} if classifier.stability_ is None else {"stability": classifier.stability_}
    return tables | {
        "suspects.csv": by_row.take(classifier.suspects_["row"].tolist()),
        "rows.csv": pd.concat([by_row, probabilities], axis=1).assign(**stability),
    }


def probability_names(classes: Any) -> list[str]:
    return [f"probability_{label}" for label in classes]


def _write_settings(chosen: dict[str, Any]) -> dict[str, Any]:
    lists = {name: list(chosen[name]) for name in ("checkpoints", "keep") if chosen[name] is not None}
    weights, seed = chosen["class_weight"], chosen["random_state"]
    return chosen | {
        **lists,
        **({"module": None} if "module" in chosen else {}),
        # JSON's keys are all text, and a class may be a number.
        "class_weight": list(weights.items()) if isinstance(weights, dict) else weights,
        "random_state": None if isinstance(seed, np.random.RandomState) else seed,
        "device": str(chosen["device"]),
    }


def _read_settings(saved: dict[str, Any]) -> dict[str, Any]:
    weights = saved["class_weight"]
    return saved | {
        "class_weight": dict(weights) if isinstance(weights, list) else weights,
        # A run trained on a GPU must open where there is none.
        "device": saved["device"] if saved["device"] in available_devices() else "auto",
    }


def _write_values(values: Any) -> Any:
    """safetensors holds only numbers, so text goes in the JSON."""
    array = np.asarray(values)
    if array.dtype.kind in "biuf":
        return array
    listed = (array if array.dtype.kind == "O" else array.astype(str)).tolist()
    if not all(isinstance(value, str | int | float) for value in listed):
        raise InputError("Only labels that are text, numbers or booleans can be saved.")
    return {"dtype": array.dtype.str, "values": listed}


def _read_values(saved: Any) -> Any:
    return np.array(saved["values"], dtype=saved["dtype"]) if isinstance(saved, dict) else saved


def _write_frame(frame: pd.DataFrame) -> dict[str, Any]:
    """Text columns as codes, since they repeat a few labels over many rows."""
    coded = {name: pd.factorize(frame[name].to_numpy()) for name in frame.select_dtypes(exclude="number")}
    return {
        name: [coded[name][0], _write_values(coded[name][1])] if name in coded else frame[name].to_numpy()
        for name in frame.columns
    }


def _read_frame(saved: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: _read_values(each[1])[each[0]] if isinstance(each, list) else each
            for name, each in saved.items()
        }
    )


def _with_tuples(kind: Callable[..., Any], saved: dict[str, Any]) -> Any:
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in saved.items()})


def _read_transformation(saved: dict[str, Any]) -> Transformation:
    return read_transformation(migrate_transformation(saved) if "encoder" in saved else saved)


def _same(value: Any) -> Any:
    return value


_AS_IS = (_same, _same)
# How to write and read the fitted attributes that are more than numbers, text, arrays and lists.
_CODECS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    **dict.fromkeys(["classes_", "feature_names_in_"], (_write_values, _read_values)),
    **dict.fromkeys(["history_", "suspects_", "columns_"], (_write_frame, _read_frame)),
    "architecture_": (Architecture._asdict, partial(_with_tuples, Architecture)),
    "scaler_": (describe_transformation, _read_transformation),
    "forecast_": (_same, partial(_with_tuples, Forecast)),
    "formulas_": (_same, partial(_with_tuples, GapFormulas)),
    "held_out_": (_same, partial(_with_tuples, HeldOut)),
    "record_": (_same, partial(_with_tuples, TrainingRecord)),
}
_REQUIRED = {*_CODECS, "weights_", "initial_weights_", "steps_", "source_"} - {
    "feature_names_in_",
    "architecture_",
}
