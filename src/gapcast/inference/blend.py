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
        # A matrix product rounds each row by its place among the others. So that a row's outputs do not
        # depend on them, the first product is taken in float64, and the second one row at a time.
        kernel, (landmarks, coefficients) = KERNELS[self.kernel], self._factors
        rows = kernel.lift_rows(self.features(views).astype(np.float64))
        blocks = (rows[start : start + BLOCK_ROWS] for start in range(0, len(rows), BLOCK_ROWS))
        return np.concatenate(
            [np.vecdot(kernel.matrix(each, landmarks)[:, None], coefficients) for each in blocks]
        )

    @cached_property
    def _factors(self) -> tuple[Floats, Singles]:
        lifted = KERNELS[self.kernel].lift_landmarks(self.landmarks.astype(np.float64))
        return lifted, np.ascontiguousarray(self.coefficients.T)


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
