"""The other two rows of the paper's Table 2, really trained."""

import math

import numpy as np
import torch
from torch import Tensor

from gapcast.models.factors import Factors, kernel
from gapcast.xor.learner import Learner, Options
from gapcast.xor.samples import Stream

# Glasgow's θ, the scale of the initial weights.
_SCALE = 0.1
_BLOCK = 256


class Relu(Learner):
    """Glasgow's network f(x) = mean_j a_j·relu(w_j·x), with both layers trained on 2·ln(1 + e^(−yf))."""

    @staticmethod
    def defaults(dim: int, width: int | None) -> dict[str, float]:
        return {"width": 100, "batch": 10 * dim, "step_size": 0.3, "steps": 100}

    def __init__(self, options: Options, like: Tensor) -> None:
        super().__init__(options, like)
        directions = torch.nn.functional.normalize(self._normal(options.width, options.dim))
        self._first, self._second = (
            _SCALE * directions.to(like),
            _SCALE * self._normal(options.width).sign().to(like),
        )

    @property
    def weights(self) -> Tensor:
        return self._first

    def margins(self, stream: Stream, rows: range) -> Tensor:
        inputs, labels = stream.dense(rows, self.options.dim, self._like)
        return labels * ((inputs @ self._first.T).relu_() @ self._second)

    def advance(self, steps: int) -> None:
        rate = self.options.step_size / self.options.batch
        for _ in range(steps):
            first, second = self._first.clone(), self._second.clone()
            for inputs, labels in self._draw(self.options.batch):
                hidden = (inputs @ self._first.T).relu_()
                pulls = 2 * labels * torch.sigmoid(-labels * (hidden @ self._second) / self.options.width)
                second.addmv_(hidden.T, pulls, alpha=rate)
                first.addmm_(hidden.sign_().mul_(pulls[:, None]).mul_(self._second).T, inputs, alpha=rate)
            self._first, self._second = first, second


class Kernel(Learner):
    """Σ_j a_j·relu(w_j·x/√d)/√m, linearised and started from zero, on the logistic loss.

    A real network of this width would leave the kernel regime, and so beat its own row of the table.
    """

    @staticmethod
    def defaults(dim: int, width: int | None) -> dict[str, float]:
        return {"width": 32 * dim, "batch": 1, "step_size": 1.0, "steps": 200 * dim**2}

    def __init__(self, options: Options, like: Tensor) -> None:
        super().__init__(options, like)
        self._initial = self._normal(options.width, options.dim).to(like)
        # The change of w_j times a_j. The signs cancel, so they are not kept.
        self._change = torch.zeros_like(self._initial)

    @property
    def weights(self) -> Tensor:
        return self._change

    def margins(self, stream: Stream, rows: range) -> Tensor:
        inputs, labels = stream.dense(rows, self.options.dim, self._like)
        return labels * self._features(inputs).push([self._change[None]])[0]

    def advance(self, steps: int) -> None:
        batch = self.options.batch
        if batch <= _BLOCK:
            for rows in self._draw(steps * batch, _BLOCK // batch * batch):
                self._change += self._several_steps(*rows)
        else:
            for _ in range(steps):
                self._change += sum(self._several_steps(*rows) for rows in self._draw(batch))

    def _several_steps(self, inputs: Tensor, signs: Tensor) -> Tensor:
        """The change that these rows' batches make in turn. Their small kernel spares a pass for each."""
        features, labels, batch = self._features(inputs), signs.cpu().numpy(), self.options.batch
        outputs = features.push([self._change[None]])[0].cpu().numpy()
        gram = kernel(features, features).cpu().numpy() if len(outputs) > batch else None
        pulls, rates = np.zeros_like(outputs), labels.astype(float) * self.options.step_size / (2 * batch)
        for start in range(0, len(outputs), batch):
            now = slice(start, start + batch)
            current = outputs[now] if gram is None else outputs[now] + gram[now] @ pulls
            pulls[now] = rates[now] * (1 - np.tanh(labels[now] * current / 2))
        return features.combine(torch.from_numpy(pulls).to(self._like))[0]

    def _features(self, inputs: Tensor) -> Factors:
        inputs = inputs / math.sqrt(self.options.dim)
        gates = (inputs @ self._initial.T).gt_(0) / math.sqrt(self.options.width)
        return Factors(slice(0, len(inputs)), inputs.new_zeros(len(inputs)), [gates], [inputs])
