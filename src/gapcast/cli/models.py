"""Which model a command trains, and that classifier's settings from the options."""

from collections.abc import Mapping
from typing import Any

from typer import Context

from gapcast.cli.typed import number
from gapcast.errors import InputError

_SHARED = ("class_weight", "independent", "decimal", "date_order")
_OF_DESCENT = ("solver", "scaling", "initial_output", "dtype")
_NOT_FOR_KERNEL = (
    "width",
    "depth",
    "activation",
    "step_size",
    "steps",
    "checkpoints",
    "forecast",
    *_OF_DESCENT,
)


def choose_model(context: Context, given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The model that --model stands for, and the settings that `fit` and `sweep` take alike."""
    model, foreign = given["model"], _network_options(context, given)
    if model == "auto":
        model = "network" if foreign else "kernel"
    shared = {name: given[name] for name in _SHARED} | {"folds": number(given["folds"])}
    if model == "kernel":
        if foreign:
            raise InputError(f"{foreign[0]} is for the network or its tangent model, not for --model kernel.")
        return model, shared | {"text_model": given["text_model"]}
    if given["text_model"] is not None:
        cause = foreign[0] if given["model"] == "auto" else f"--model {model}"
        raise InputError(f"--text-model is for the kernel model, and {cause} asks for another.")
    return model, {
        **shared,
        **{name: given[name] for name in (*_OF_DESCENT, "device")},
        "activation": given["activation"] or "auto",
        "steps": number(given["steps"]),
        "forecast": None if given["forecast"] == "none" else given["forecast"],
    }


def _network_options(context: Context, given: Mapping[str, Any]) -> list[str]:
    """Those that the user gave and the kernel model lacks, even with their default values."""
    sources = {name: context.get_parameter_source(name) for name in _NOT_FOR_KERNEL}
    typed = [
        f"--{name.replace('_', '-')}"
        for name, source in sources.items()
        if source and source.name != "DEFAULT"
    ]
    if given["folds"] == "loo":
        typed.append("--folds loo")
    if given["device"] not in ("auto", "cpu"):
        typed.append(f"--device {given['device']}")
    return typed
