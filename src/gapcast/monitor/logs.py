"""Send a monitor's rows to the user's logger."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from gapcast.errors import InputError

Record = dict[str, float]
"""One row of a monitor's history."""


def as_callback(log: Any) -> Callable[[Record], object] | None:
    """Return a function of a record, from a TensorBoard writer or from a function such as `wandb.log`."""
    if hasattr(log, "add_scalar"):
        return partial(_write_scalars, log)
    if log is None or callable(log):
        return cast(Callable[[Record], object] | None, log)
    raise InputError("log must be a TensorBoard writer, or a function that takes a dictionary.")


def _write_scalars(writer: Any, record: Record) -> None:
    for name, value in record.items():
        if name != "step":
            writer.add_scalar(f"gapcast/{name}", value, record["step"])
