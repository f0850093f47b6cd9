"""Weigh each feature by how much a fitted function depends on it.

The weight comes from the mean squared gradient in that feature: the diagonal of the average gradient outer
product (Radhakrishnan et al., 2024). A trained first layer learns this, and a fixed kernel cannot.
"""

import numpy as np

from gapcast.arrays import Floats, Indices, Singles
from gapcast.inference.blend import KernelTerm
from gapcast.inference.kernels import KERNELS

# More rows than this estimate the mean no better than the labels allow.
_PROBES = 200
# Both kernels have a corner where two rows meet. Its slope is cut off within about this distance.
_NEAREST = 0.1
# A level's gradient is noisy, so this share of it is replaced by the mean of its column.
_POOLED_SHARE = 0.5
# A power of ½ would weigh by the gradient itself. A lower one leaves a chance to features that were missed.
_POWER = 0.4
# Shares of the mean. No feature is switched off for good.
_FLOOR = 1e-6


def squared_gradients(term: KernelTerm, standard_scale: Singles) -> Floats:
    """For each of a term's features, in units of its `standard_scale`. Their mean is 1."""
    probes = min(_PROBES, len(term.landmarks))
    # Each probe takes a random mix of the outputs. In the mean that is their sum, at the cost of one.
    signs = np.random.default_rng(0).choice(
        np.array([-1, 1], np.float32), (probes, term.coefficients.shape[1])
    )
    differentiate = _tangent_gradients if term.kernel == "tangent" else _laplace_gradients
    gradients = differentiate(term.landmarks, np.dot(signs, term.coefficients.T))
    squares = np.square(gradients, dtype=np.float64).mean(0)
    squares *= np.square(term.features.scale / standard_scale.clip(1e-30))
    return np.asarray(squares / squares.mean() if squares.any() else np.ones_like(squares))


def _tangent_gradients(landmarks: Singles, coefficients: Singles) -> Singles:
    """At each of the first landmarks, the gradient of the function that has its line of `coefficients`."""
    lifted = KERNELS["tangent"].lift_rows(landmarks)
    probes = lifted[: len(coefficients)]
    cosines = probes @ lifted.T
    squares = np.square(cosines)
    # π times the kernel's slope in the cosine, with the arc sine to third order.
    slopes = np.pi + cosines * (2 + 0.9 * squares + 1 / np.sqrt((1 - squares).clip(_NEAREST**2)))
    pulls = coefficients * slopes
    # A row has norm 1, so only the part across it counts. Its last coordinate is 1 over its former norm.
    across = pulls @ lifted - np.einsum("ij,ij->i", pulls, cosines)[:, None] * probes
    return np.asarray(across[:, :-1] * probes[:, -1:])


def _laplace_gradients(landmarks: Singles, coefficients: Singles) -> Singles:
    """The same for the Laplace kernel."""
    kernel, probes = KERNELS["laplace"], landmarks[: len(coefficients)]
    distances = np.sqrt(abs(kernel.lift_rows(probes) @ kernel.lift_landmarks(landmarks)))
    pulls = coefficients * np.exp(-distances) / distances.clip(_NEAREST / 4)
    return np.asarray(pulls @ landmarks - pulls.sum(1, keepdims=True) * probes)


def feature_weights(squares: Floats, variances: Floats, columns: Indices) -> Floats:
    """From `squared_gradients`. `columns` says which column each feature belongs to."""
    of_column = np.bincount(columns, squares * variances) / np.bincount(columns, variances).clip(1e-300)
    return np.asarray(((1 - _POOLED_SHARE) * squares + _POOLED_SHARE * of_column[columns] + _FLOOR) ** _POWER)
