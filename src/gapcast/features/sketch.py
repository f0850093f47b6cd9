"""A few dense features that stand for wide vectors, in the checks for copies, batches and leaks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gapcast.arrays import Floats

_WIDTH = 64


def with_sketch(features: Floats, vectors: Mapping[str, Any]) -> Floats:
    """The features, and then the sketch of the `vectors` if there are any."""
    sketch = sketch_of(vectors)
    return features if sketch is None else np.column_stack([features, sketch])


def sketch_of(vectors: Mapping[str, Any]) -> Floats | None:
    """A random projection of the sparse `vectors`, in which like rows stay alike."""
    if not vectors:
        return None
    from scipy import sparse

    rng, parts = np.random.default_rng(0), []
    for view, rows in vectors.items():
        if view != "embedding":
            size = rows.shape[1]
            entries = rng.standard_normal(size), rng.integers(_WIDTH, size=size), np.arange(size + 1)
            parts.append((rows @ sparse.csr_array(entries, (size, _WIDTH))).toarray())
    return np.asarray(sum(parts))
