"""A loop's data, however it is held, read without disturbing its order or its random numbers."""

from collections.abc import Iterator, Sized
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, default_collate

from gapcast.errors import InputError

_BATCH = 512
_EXPECTED = "The data must be a pair (X, y), or a Dataset or DataLoader of such pairs with a length."


class LoopRows:
    def __init__(self, data: Any) -> None:
        loader = data if isinstance(data, DataLoader) else None
        source: Any = data if loader is None else loader.dataset
        self._collate = default_collate if loader is None else loader.collate_fn
        if isinstance(source, TensorDataset):
            source = source.tensors
        if isinstance(source, tuple) and len(source) == 2:
            source = tuple(each if isinstance(each, torch.Tensor) else np.asarray(each) for each in source)
        elif isinstance(source, IterableDataset) or not isinstance(data, Dataset | DataLoader):
            raise InputError(_EXPECTED)
        self._source = source
        # A sampler may take only part of the data set, and leave the rest for validation.
        sampler = None if loader is None else getattr(loader.batch_sampler, "sampler", None)
        chosen = (
            sampler
            if isinstance(sampler, Sized) and hasattr(sampler, "__getitem__")
            else getattr(sampler, "indices", None)
        )
        rows = len(source[0] if isinstance(source, tuple) else source)
        self._indices = np.arange(rows) if chosen is None else np.array(chosen)

    def __len__(self) -> int:
        return len(self._indices)

    def batches(self, most: int | None = None) -> Iterator[tuple[Any, Any]]:
        """Yield all the rows, or a fixed sample of `most` of them, as pairs (X, y)."""
        indices = self._indices
        if most is not None and most < len(indices):
            indices = np.random.default_rng(0).choice(indices, most, replace=False)
        for start in range(0, len(indices), _BATCH):
            part = indices[start : start + _BATCH]
            if isinstance(self._source, tuple):
                yield self._source[0][part], self._source[1][part]
            else:
                # A data set may augment its rows at random.
                with torch.random.fork_rng([]):
                    batch = self._collate([self._source[index] for index in part.tolist()])
                if not isinstance(batch, list | tuple):
                    raise InputError(_EXPECTED)
                yield batch[0], batch[1]
