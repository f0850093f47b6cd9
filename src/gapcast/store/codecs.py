"""The pieces that the schema is written in. Each writes plain data, and checks it on reading."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapcast.errors import InputError


class Codec(NamedTuple):
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]
    """Raises KeyError, TypeError or ValueError for data that `write` cannot have given."""


def _unchanged(value: Any) -> Any:
    return value


def plain(*kinds: type) -> Codec:
    """A value that is saved as it is, and must be of one of these types."""

    def read(saved: Any) -> Any:
        if not isinstance(saved, kinds):
            raise TypeError(f"{saved!r:.40} is no {kinds[0].__name__}")
        return saved

    return Codec(_unchanged, read)


TEXT, WHOLE, NUMBER, FLAG, ARRAY = plain(str), plain(int), plain(float, int), plain(bool), plain(np.ndarray)
SCALAR = plain(str, int, float)


def one_of(*choices: str) -> Codec:
    def read(saved: Any) -> Any:
        if saved not in choices:
            raise ValueError(f"{saved!r:.40} is none of {', '.join(choices)}")
        return saved

    return Codec(_unchanged, read)


def optional(codec: Codec) -> Codec:
    return Codec(
        lambda value: None if value is None else codec.write(value),
        lambda saved: None if saved is None else codec.read(saved),
    )


def sequence(codec: Codec, kind: Callable[[Any], Any] = list) -> Codec:
    return Codec(
        lambda values: [codec.write(value) for value in values],
        lambda saved: kind(map(codec.read, plain(list).read(saved))),
    )


def mapping(codec: Codec) -> Codec:
    """A dictionary, as a list of pairs: its keys may be numbers or a user's text, and its order counts."""
    return Codec(
        lambda values: [[key, codec.write(value)] for key, value in values.items()],
        lambda saved: {key: codec.read(value) for key, value in saved},
    )


def record(kind: Callable[..., Any], fields: Mapping[str, Codec]) -> Codec:
    """An object with exactly these attributes, which `kind` takes as keywords."""
    return Codec(
        lambda value: {key: codec.write(getattr(value, key)) for key, codec in fields.items()},
        lambda saved: kind(**{key: codec.read(saved[key]) for key, codec in fields.items()}),
    )


def tagged(tag: str, codecs: Mapping[str, Codec]) -> Codec:
    """One of several records, each of which names its kind in the attribute `tag`."""
    return Codec(
        lambda value: codecs[getattr(value, tag)].write(value), lambda saved: codecs[saved[tag]].read(saved)
    )


def _write_values(values: Any) -> Any:
    array = np.asarray(values)
    if array.dtype.kind in "biuf":
        return array
    # NumPy reads a date back from its text, but a duration only from its count of ticks.
    listed = array.astype({"O": object, "m": np.int64}.get(array.dtype.kind, str)).tolist()
    if not all(isinstance(value, str | int | float | np.number | np.bool_) for value in listed):
        raise InputError("Only labels that are text, numbers or booleans can be saved.")
    return {"dtype": array.dtype.str, "values": listed}


def _read_values(saved: Any) -> Any:
    return np.array(saved["values"], dtype=saved["dtype"]) if isinstance(saved, dict) else ARRAY.read(saved)


VALUES = Codec(_write_values, _read_values)
"""An array of any type. safetensors holds only numbers, so text goes in the JSON."""

_COLUMNS = mapping(VALUES)
TABLE = Codec(_COLUMNS.write, lambda saved: pd.DataFrame(_COLUMNS.read(saved)))
