"""The trained kernel model: an intercept and a sum of terms, one for each candidate in the blend.

A term maps views of some rows to outputs, (rows, outputs), and is linear in its `coefficients`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from gapcast.arrays import Floats, Singles
from gapcast.features.ranks import Ranks
from gapcast.features.transformation import ScaledRows
from gapcast.inference.kernels import BLOCK_ROWS, KERNELS, KernelName
from gapcast.inference.trees import Trees
from gapcast.inference.views import FeatureMap, SparseView, Views


@dataclass(frozen=True)
class KernelTerm:
    """Σ_j coefficients_j · k(features(x), landmarks_j)."""

    kernel: KernelName
    features: FeatureMap
    landmarks: Singles
    """The features of some training rows, or of all."""
    coefficients: Singles
    form: Literal["kernel"] = "kernel"

    def __call__(self, views: Views) -> Singles:
        kernel, features = KERNELS[self.kernel], self.features(views)
        # Whole blocks are rounded alike, so that a row's outputs do not depend on the number of rows.
        padded = np.zeros((-(-len(features) // BLOCK_ROWS) * BLOCK_ROWS, features.shape[1]), np.float32)
        padded[: len(features)] = features
        blocks = np.split(kernel.lift_rows(padded), len(padded) // BLOCK_ROWS)
        outputs = [kernel.matrix(block, self._lifted) @ self.coefficients for block in blocks]
        return np.concatenate(outputs)[: len(features)]

    @cached_property
    def _lifted(self) -> Singles:
        return KERNELS[self.kernel].lift_landmarks(self.landmarks)


@dataclass(frozen=True)
class TreeTerm:
    """The sum of the coefficients of the leaves that a row reaches."""

    trees: Trees
    coefficients: Singles
    form: Literal["trees"] = "trees"

    def __call__(self, views: Views) -> Singles:
        outputs = np.zeros((len(views), self.coefficients.shape[1]), np.float32)
        for leaves in self.trees.leaves(views.ranks):
            outputs += self.coefficients.take(leaves, axis=0)
        return outputs


@dataclass(frozen=True)
class LinearTerm:
    """A coefficient for each feature of a sparse view."""

    view: SparseView
    coefficients: Singles
    form: Literal["linear"] = "linear"

    def __call__(self, views: Views) -> Singles:
        return np.asarray(views.sparse(self.view) @ self.coefficients)


Term = KernelTerm | TreeTerm | LinearTerm


@dataclass(frozen=True)
class BlendFunction:
    ranking: Ranks
    terms: list[Term]
    intercept: Floats

    def __call__(self, rows: ScaledRows) -> Floats:
        views = Views(rows, self.ranking)
        outputs = np.tile(self.intercept, (len(views), 1))
        for term in self.terms:
            outputs += term(views)
        return outputs
