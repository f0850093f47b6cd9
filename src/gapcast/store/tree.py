"""Split nested data into strict JSON and named arrays, and join them again. Nothing is pickled."""

import math
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


def split(tree: Any, arrays: Arrays, name: str = "") -> Any:
    """The JSON part of `tree`. Its arrays go into `arrays`, and leave {"$array": name} in their place."""
    if is_dataclass(tree):
        tree = {field.name: getattr(tree, field.name) for field in fields(tree)}
    if isinstance(tree, dict):
        return {key: split(value, arrays, f"{name}.{key}".lstrip(".")) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [split(value, arrays, f"{name}.{index}") for index, value in enumerate(tree)]
    # A solver's progress holds PyTorch tensors.
    if (is_tensor := hasattr(tree, "cpu")) or isinstance(tree, np.ndarray):
        arrays[name] = np.asarray(tree.cpu() if is_tensor else tree, order="C")
        return {"$tensor" if is_tensor else "$array": name}
    value = tree.item() if isinstance(tree, np.generic) else tree
    return {"$float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def join(tree: Any, arrays: Arrays, as_tensor: Callable[[NDArray[Any]], Any] = np.asarray) -> Any:
    match tree:
        case {"$array": str(name)}:
            return arrays[name]
        case {"$tensor": str(name)}:
            return as_tensor(arrays[name])
        case {"$float": str(text)}:
            return float(text)
        case dict():
            return {key: join(value, arrays, as_tensor) for key, value in tree.items()}
        case list():
            return [join(value, arrays, as_tensor) for value in tree]
    return tree
