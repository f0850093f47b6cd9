"""The forms in which the kernel model reads its rows, and the features that a candidate picks from one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from gapcast.arrays import Indices, Singles
from gapcast.features.ranks import Ranks
from gapcast.features.transformation import ScaledRows

DenseView = Literal["values", "ranks", "scores", "embedding"]
SparseView = Literal["words", "characters", "matrix", "everything"]


@dataclass(frozen=True)
class Views:
    """Each view is computed when it is first needed, and has one line for each row."""

    rows: ScaledRows
    ranking: Ranks

    def __len__(self) -> int:
        return len(self.rows.table)

    def dense(self, view: DenseView) -> Singles:
        return np.asarray(self.rows.vectors[view] if view == "embedding" else getattr(self, view))

    def sparse(self, view: SparseView) -> Any:
        return self.everything if view == "everything" else self.rows.vectors[view]

    @cached_property
    def values(self) -> Singles:
        return self.rows.table.astype(np.float32, order="F")

    @cached_property
    def ranks(self) -> Singles:
        return self.ranking.transform(self.values)

    @cached_property
    def scores(self) -> Singles:
        return self.ranking.spread(self.ranks)

    @cached_property
    def everything(self) -> Any:
        """All vectors and the table's ranks side by side, so that each is fitted knowing the others."""
        from scipy import sparse

        parts = [*self.rows.vectors.values(), self.ranks]
        return sparse.hstack(list(map(sparse.csr_array, parts)), format="csr")


@dataclass(frozen=True)
class FeatureMap:
    """Features that are each (clip(one feature of a view, low, high) − centre) × scale."""

    view: DenseView
    source: Indices
    low: Singles
    high: Singles
    centre: Singles
    scale: Singles

    def __call__(self, views: Views) -> Singles:
        features = views.dense(self.view)[:, self.source].clip(self.low, self.high)
        features -= self.centre
        features *= self.scale
        return features

    def centred(self, views: Views, radius: float) -> "FeatureMap":
        """The same features with a mean of 0 on these rows, and a root mean square norm of `radius`."""
        clipped = views.dense(self.view)[:, self.source].clip(self.low, self.high)
        norm = float(np.sqrt(clipped.var(0) @ np.square(self.scale)))
        return replace(self, centre=clipped.mean(0), scale=self.scale * (radius / norm if norm else 0))
