"""Tell whether saved work belongs to the job at hand."""

from typing import Any

import joblib
import numpy as np
import pandas as pd

from gapcast.devices import on_host


def fingerprint(facts: object, *data: Any) -> str:
    """Of `facts` as they print, and of the values in `data`, whatever their layout in memory."""
    return str(joblib.hash((ascii(facts), *map(_contents, data)), "sha1", coerce_mmap=True))


def _contents(data: Any) -> Any:
    data = data.to_pandas() if hasattr(data, "to_pandas") else on_host(data)
    if isinstance(data, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(data)
        names = [f"{name} {kind}" for name, kind in frame.dtypes.items()]
        return names, pd.util.hash_pandas_object(frame, index=False).to_numpy()
    return np.ascontiguousarray(data) if hasattr(data, "__array__") else data
