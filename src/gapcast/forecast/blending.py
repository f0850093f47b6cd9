"""Weigh candidates by their left-out outputs.

The blend is the start, which predicts the class shares, plus each candidate's departure from it times a
weight. Weights are not negative. They need not add up to 1, so the blend also calibrates its probabilities.
"""

import numpy as np
from scipy import linalg, optimize

from gapcast.arrays import Floats, Singles
from gapcast.training.targets import Targets, output_probabilities

# The weights are pulled towards equal ones that add up to 1, as strongly as by about this many rows.
_PULL = 6.0
# Newton's method ends once a step promises less than this, in summed loss.
_TOLERANCE, _MOST_STEPS = 0.02, 30


def blend_weights(
    start: Singles, departures: Singles, targets: Targets, guess: Floats | None = None
) -> Floats:
    """The weights of lowest loss. `start` is (outputs, rows), and so is each candidate's departure."""
    count, wanted = len(departures), targets.indicators().astype(np.float32)
    flat, row_weights = departures.reshape(count, -1), targets.weights.astype(np.float32)
    equal = np.full(count, 1 / count)
    # It penalises the weights' spread about their mean, and their sum's distance from 1.
    penalty = _PULL * (np.eye(count) - 1 / count + 1)

    def evaluate(weights: Floats) -> tuple[float, Singles]:
        outputs = start + (weights.astype(np.float32) @ flat).reshape(start.shape)
        loss = targets.weights @ targets.row_losses(outputs.T)
        return float(loss + (weights - equal) @ penalty @ (weights - equal) / 2), outputs

    weights = equal if guess is None else guess
    objective, outputs = evaluate(weights)
    for _ in range(_MOST_STEPS):
        probabilities = output_probabilities(outputs)
        gradient = flat @ ((probabilities - wanted) * row_weights).ravel() + penalty @ (weights - equal)
        tilted = departures * probabilities
        means = tilted.sum(1)
        hessian = (tilted * row_weights).reshape(count, -1) @ flat.T - (means * row_weights) @ means.T
        step = _newton_point(weights, gradient, hessian + penalty) - weights
        # The quadratic model may overshoot where the probabilities are near 0 or 1.
        while -gradient @ step > _TOLERANCE and (trial := evaluate(weights + step))[0] > objective:
            step /= 2
        weights = weights + step
        if -gradient @ step <= _TOLERANCE:
            break
        objective, outputs = trial
    return weights


def _newton_point(weights: Floats, gradient: Floats, hessian: Floats) -> Floats:
    """The least of the quadratic model among weights that are not negative."""
    values, vectors = linalg.eigh(hessian, check_finite=False)
    # The penalty alone gives this much curvature, so less is rounding.
    roots = np.sqrt(values.clip(_PULL))
    factor = roots[:, None] * vectors.T
    return np.asarray(optimize.nnls(factor, factor @ weights - vectors.T @ gradient / roots)[0])
