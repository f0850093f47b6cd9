"""Training loops as one would write them without gapcast. Each returns a function that takes one step."""

import math

import torch
from torch.nn.functional import softplus


def torch_loss(weights, X, signs):
    hidden = X
    for layer in weights[:-1]:
        hidden = softplus(hidden @ layer.T) / math.sqrt(len(layer))
    return softplus(-signs * (hidden @ weights[-1])).mean()


def torch_gradient(weights, X, signs, loss=torch_loss):
    leaves = [layer.detach().requires_grad_() for layer in weights]
    value = loss(leaves, X, signs)
    return value.item(), torch.autograd.grad(value, leaves)


def eager(initial, X, signs, step_size, loss=torch_loss):
    weights = [layer.clone() for layer in initial]

    def step():
        for layer, gradient in zip(weights, torch_gradient(weights, X, signs, loss)[1], strict=True):
            layer.sub_(gradient, alpha=step_size)

    return step


def compiled(initial, X, signs, step_size):
    return eager(initial, X, signs, step_size, torch.compile(torch_loss, dynamic=False))


def jitted(initial, X, signs, step_size):
    import jax
    import jax.numpy as jnp

    def loss(weights, X, signs):
        hidden = X
        for layer in weights[:-1]:
            hidden = jax.nn.softplus(hidden @ layer.T) / math.sqrt(len(layer))
        return jax.nn.softplus(-signs * (hidden @ weights[-1])).mean()

    def update(weights, X, signs):
        value, gradients = jax.value_and_grad(loss)(weights, X, signs)
        return value, [
            layer - step_size * gradient for layer, gradient in zip(weights, gradients, strict=True)
        ]

    update = jax.jit(update, donate_argnums=0)
    weights = [jnp.array(layer.numpy()) for layer in initial]
    data = jnp.array(X.numpy()), jnp.array(signs.numpy())

    def step():
        weights[:] = jax.block_until_ready(update(weights, *data))[1]

    return step


PEERS = {"eager PyTorch": eager, "torch.compile": compiled, "JAX": jitted}
