"""The mathematics the plain way: float64, autograd, dense Jacobians. It shares no code with gapcast."""

import math

import torch

LN2 = math.log(2)


def _softplus(z):
    return torch.logaddexp(z, torch.zeros_like(z))


ACTIVATIONS = {
    "softplus": _softplus,
    "shifted_softplus": lambda z: _softplus(z) - LN2,
    "sharp_softplus": lambda z: (_softplus(4 * z) - LN2) / 4,
    "tanh": torch.tanh,
    "gelu": torch.nn.functional.gelu,
    "silu": torch.nn.functional.silu,
}


def tensor(values):
    return torch.as_tensor(values, dtype=torch.float64).clone()


def forward(weights, activation, X):
    u = tensor(X)
    for layer in weights[:-1]:
        u = ACTIVATIONS[activation](u @ tensor(layer).T) / math.sqrt(len(layer))
    return u @ tensor(weights[-1])


def flat(weights):
    return torch.cat([tensor(layer).flatten() for layer in weights])


def jacobian(weights, activation, X):
    blocks = torch.autograd.functional.jacobian(
        lambda *w: forward(w, activation, X), tuple(map(tensor, weights))
    )
    return torch.cat([block.flatten(1) for block in blocks], dim=1)


def loss(outputs, signs, row_weights=1.0):
    return (tensor(row_weights) * _softplus(-tensor(signs) * outputs)).mean()


def train(weights, activation, X, signs, step_size, steps, row_weights=1.0):
    """The final weights, and the loss at steps 0 to `steps`."""
    weights, losses = [tensor(layer).requires_grad_() for layer in weights], []
    for step in range(steps + 1):
        value = loss(forward(weights, activation, X), signs, row_weights)
        losses.append(value.item())
        if step < steps:
            gradients = torch.autograd.grad(value, weights)
            weights = [
                (w - step_size * g).detach().requires_grad_() for w, g in zip(weights, gradients, strict=True)
            ]
    return [layer.detach() for layer in weights], tensor(losses)


def train_linear(features, signs, step_size, steps, row_weights=1.0, start=0.0):
    """Logistic regression by gradient descent from zero."""
    w, signs = torch.zeros(features.shape[1], dtype=torch.float64), tensor(signs)
    for _ in range(steps):
        pull = tensor(row_weights) * signs * torch.sigmoid(-signs * (start + features @ w))
        w += step_size * features.T @ pull / len(signs)
    return w


def sharpness(weights, activation, X, signs):
    sizes, shapes = [layer.numel() for layer in map(tensor, weights)], [layer.shape for layer in weights]

    def objective(w):
        layers = [piece.view(shape) for piece, shape in zip(w.split(sizes), shapes, strict=True)]
        return loss(forward(layers, activation, X), signs)

    return torch.linalg.eigvalsh(torch.autograd.functional.hessian(objective, flat(weights)))[-1].item()
