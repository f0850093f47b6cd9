"""What rows should be classified as, and how far a model's outputs are from that."""

from dataclasses import dataclass

import numpy as np

from gapcast.arrays import Floats, Indices
from gapcast.inference.probabilities import count_outputs, log_probabilities, loss_of


@dataclass(frozen=True)
class Targets:
    labels: Indices
    """Each row's class, from 0."""
    classes: int
    weights: Floats
    """Each row's weight. Their mean is 1."""

    @property
    def outputs(self) -> int:
        """How many outputs a model needs."""
        return count_outputs(self.classes)

    def log_probabilities(self, outputs: Floats) -> Floats:
        return log_probabilities(outputs, loss_of(self.classes))

    def score_rows(self, outputs: Floats) -> Floats:
        """Each row's log loss, and 1 where it is misclassified: (2, n), from the (n, outputs) outputs."""
        logs = self.log_probabilities(outputs)
        return np.stack([-logs[np.arange(len(logs)), self.labels], logs.argmax(1) != self.labels])

    def mean(self, scores: Floats) -> Floats:
        """The weighted mean over the last axis, which is that of the rows."""
        means: Floats = (scores * self.weights).mean(-1)
        return means

    def loss_and_error(self, outputs: Floats) -> list[float]:
        return list(self.mean(self.score_rows(outputs)).tolist())

    def baseline(self) -> tuple[float, float]:
        """The loss of predicting the class shares, and the error of predicting the largest class."""
        shares = np.bincount(self.labels, self.weights) / len(self.labels)
        shares = shares[shares > 0]
        return float(-(shares * np.log(shares)).sum()), float(1 - shares.max())


def balance(labels: Indices, weights: Floats) -> Floats:
    """The weights, scaled so that those of each class add up to 1."""
    return np.asarray(weights / np.bincount(labels, weights).clip(1e-300)[labels])
