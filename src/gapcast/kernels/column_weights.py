"""Weigh each feature by how much a fitted function depends on it.

The weight comes from the mean squared gradient in that feature: the diagonal of the average gradient outer
product (Radhakrishnan et al., 2024). A trained first layer learns this, and a fixed kernel cannot.
"""

import numpy as np

from gapcast.arrays import Floats, Indices, Singles
from gapcast.inference.blend import KernelTerm
from gapcast.inference.kernels import TangentKernel

# More rows than this estimate the mean no better than the labels allow.
_PROBES = 200
# A level's gradient is noisy, so this share of it is replaced by the mean of its column.
_POOLED_SHARE = 0.5
# A power of ½ would weigh by the gradient itself. A lower one leaves a chance to features that were missed.
_POWER = 0.4
# Shares of the mean. No feature is switched off for good.
_FLOOR = 1e-6


def squared_gradients(term: KernelTerm, standard_scale: Singles) -> Floats:
    """Of a term of the tangent kernel, for each feature in units of its `standard_scale`. Their mean is 1."""
    kernel = TangentKernel()
    landmarks = kernel.lift_rows(term.landmarks)
    probes = landmarks[:_PROBES]
    cosines = probes @ landmarks.T
    # Each probe takes a random mix of the outputs. In the mean that is their sum, at the cost of one.
    signs = np.random.default_rng(0).choice(
        np.array([-1, 1], np.float32), (len(probes), term.coefficients.shape[1])
    )
    pulls = kernel.slope(cosines) * np.dot(signs, term.coefficients.T)
    pulls[cosines > 1 - 1e-4] = 0
    # A row has norm 1, so only the part across it counts. Its last coordinate is 1 over its former norm.
    across = pulls @ landmarks - np.einsum("ij,ij->i", pulls, cosines)[:, None] * probes
    squares = np.square(across[:, :-1] * probes[:, -1:], dtype=np.float64).mean(0)
    squares *= np.square(term.features.scale / standard_scale.clip(1e-30))
    return np.asarray(squares / squares.mean() if squares.any() else np.ones_like(squares))


def feature_weights(squares: Floats, variances: Floats, columns: Indices) -> Floats:
    """From `squared_gradients`. `columns` says which column each feature belongs to."""
    of_column = np.bincount(columns, squares * variances) / np.bincount(columns, variances).clip(1e-300)
    return np.asarray(((1 - _POOLED_SHARE) * squares + _POOLED_SHARE * of_column[columns] + _FLOOR) ** _POWER)
