"""Small float64 modules of every awkward kind, and their derivatives by plain autograd."""

import copy
import threading

import torch
from torch import nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import embedding
from torch.utils.checkpoint import checkpoint


class Lambda(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self._forward = forward
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self._forward(self, x)


def mlp(activation=None):
    return nn.Sequential(
        nn.Linear(5, 7), activation or nn.Tanh(), nn.Linear(7, 4), nn.Softplus(), nn.Linear(4, 1)
    )


def _twice():
    layer = nn.Linear(5, 5)
    return nn.Sequential(layer, nn.Tanh(), layer, nn.Tanh(), nn.Linear(5, 1))


def _tied():
    module = nn.Sequential(nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 1))
    module[2].weight = module[0].weight
    return module


def _frozen():
    module = mlp()
    module[0].weight.requires_grad_(False)
    module[2].bias.requires_grad_(False)
    return module


def _batch_norm():
    module = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Tanh(), nn.Linear(4, 1))
    module(torch.randn(9, 5))
    return module.eval()


BUILDERS = {
    "mlp": mlp,
    "cnn": lambda: nn.Sequential(
        nn.Conv2d(1, 3, 3),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Conv2d(3, 2, 2),
        nn.GELU(),
        nn.Flatten(),
        nn.Linear(8, 1),
    ),
    "residual": lambda: Lambda(
        lambda m, x: m.out(x + m.b(m.norm(x + m.a(x).tanh()))).squeeze(-1),
        a=nn.Linear(5, 5),
        b=nn.Linear(5, 5, bias=False),
        norm=nn.LayerNorm(5),
        out=nn.Linear(5, 1),
    ),
    "transformer": lambda: Lambda(
        lambda m, x: m.out(m.block(m.embed(x)).mean(1)),
        embed=nn.Embedding(6, 4),
        out=nn.Linear(4, 1),
        block=nn.TransformerEncoderLayer(4, 2, 6, activation="gelu", batch_first=True),
    ).eval(),
    "twice": _twice,
    "tied": _tied,
    "direct": lambda: Lambda(
        lambda m, x: m.scale * m.out(m.a(x).tanh() @ m.a.weight) + m.out.bias,
        a=nn.Linear(5, 3),
        out=nn.Linear(5, 1),
        unused=nn.Linear(2, 2),
        scale=nn.Parameter(torch.tensor(0.7)),
    ),
    "frozen": _frozen,
    "in place": lambda: nn.Sequential(nn.ReLU(inplace=True), *mlp(nn.LeakyReLU(inplace=True))),
    "batch norm": _batch_norm,
    "lstm": lambda: Lambda(
        lambda m, x: m.out(m.rnn(x[:, :, None])[0][:, -1]),
        rnn=nn.LSTM(1, 3, batch_first=True),
        out=nn.Linear(3, 1),
    ),
    "branch": lambda: Lambda(
        lambda m, x: torch.cat([m.a(r) if r[0] > 0 else m.b(r) ** 2 for r in x]),
        a=nn.Linear(5, 1),
        b=nn.Linear(5, 1),
    ),
}


def seeded():
    """A fixture's body: the test gets the same random weights and dropout masks at every run."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def case(name, rows=11):
    """The module, rows for it, and ±1 labels."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        X = (
            torch.randint(6, (rows, 3))
            if name == "transformer"
            else torch.randn(rows, *((1, 8, 8) if name == "cnn" else (5,))).double()
        )
        return BUILDERS[name]().double(), X, torch.randint(2, (rows,)).double() * 2 - 1


class OnceDifferentiableTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.tanh()

    @staticmethod
    @once_differentiable
    def backward(ctx, slopes):
        return slopes / ctx.saved_tensors[0].cosh() ** 2


class StashedTanh(torch.autograd.Function):
    """Autograd takes the stashed derivative for a constant."""

    @staticmethod
    def forward(ctx, x):
        ctx.derivative = 1 / x.cosh() ** 2
        return x.tanh()

    @staticmethod
    def backward(ctx, slopes):
        return slopes * ctx.derivative


class RereadingProduct(torch.autograd.Function):
    """Its backward pass reads the weight from the layer, and not from what was saved."""

    @staticmethod
    def forward(ctx, x, weight, layer):
        ctx.save_for_backward(x)
        ctx.layer = layer
        return x @ weight.T

    @staticmethod
    def backward(ctx, slopes):
        return slopes @ ctx.layer.weight, slopes.T @ ctx.saved_tensors[0], None


def _twins(forward, plain=lambda m, x: m.net(x), net=mlp):
    module = Lambda(forward, net=net())
    return module, Lambda(plain, net=copy.deepcopy(module.net))


def _checkpointed(reentrant, start, net=mlp):
    """The layers from `start` on are checkpointed."""
    return _twins(lambda m, x: checkpoint(m.net[start:], m.net[:start](x), use_reentrant=reentrant), net=net)


def _with_tanh(tanh, net=mlp):
    return _twins(lambda m, x: m.net[2:](tanh(m.net[0](x))), net=net)


def _relu_net():
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 4), nn.ReLU(), nn.Linear(4, 1))


def _weight_norm():
    def net():
        return nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(5, 7)), *mlp()[1:])

    def by_hand(m, x):
        length, direction = m.net[0].parametrizations.weight.parameters()
        return m.net[1:](x @ (length * direction / direction.norm(dim=1, keepdim=True)).T + m.net[0].bias)

    return _twins(lambda m, x: m.net(x), by_hand, net)


def _lookup(layer, forward=lambda m, x: m.net[1](m.net[0](x).mean(1))):
    def plain(m, x):
        return m.net[1](m.net[0].weight[x].mean(1))

    return _twins(forward, plain, lambda: nn.Sequential(layer, mlp()))


def _closure():
    """A lambda that holds a layer, beside an attribute that cannot be copied."""
    net = mlp()
    return Lambda(lambda _, x: net(x), net=net, lock=threading.Lock()), copy.deepcopy(net)


def _attention():
    def net():
        block = nn.TransformerEncoderLayer(5, 1, 2, dropout=0, activation="gelu", batch_first=True)
        return nn.Sequential(nn.Embedding(6, 5), block, nn.Flatten(), nn.Linear(15, 1))

    return _checkpointed(False, 1, net)


# Each builds an awkward module, and a plain one with the same parameters and the same function.
TWINS = {
    "checkpoint": lambda: _checkpointed(False, 0),
    "checkpoint of attention, ids": _attention,
    "reentrant checkpoint": lambda: _checkpointed(True, 1),
    "reentrant checkpoint of the rows": lambda: _checkpointed(True, 0),
    "reentrant checkpoint with ReLU": lambda: _checkpointed(True, 1, _relu_net),
    "rereads its weight": lambda: _twins(
        lambda m, x: m.net[3:](
            RereadingProduct.apply(m.net[:2](x), m.net[2].weight, m.net[2]) + m.net[2].bias
        )
    ),
    "weight norm": _weight_norm,
    "once differentiable": lambda: _with_tanh(OnceDifferentiableTanh.apply),
    "stashed derivative": lambda: _with_tanh(StashedTanh.apply),
    "stashed derivative with ReLU": lambda: _with_tanh(StashedTanh.apply, _relu_net),
    "sparse embedding, ids": lambda: _lookup(nn.Embedding(6, 5, sparse=True)),
    "sparse function, ids": lambda: _lookup(
        nn.Embedding(6, 5), lambda m, x: m.net[1](embedding(x, m.net[0].weight, sparse=True).mean(1))
    ),
    "embedding bag, ids": lambda: _lookup(nn.EmbeddingBag(6, 5, sparse=True), lambda m, x: m.net(x)),
    "closure": _closure,
    "compiled": lambda: (torch.compile(net := mlp(), backend="eager"), copy.deepcopy(net)),
}


def twins(name, rows=11):
    """The awkward module, its plain twin, rows for them, and ±1 labels."""
    _, X, y = case("transformer" if name.endswith("ids") else "mlp", rows)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return *(each.double() for each in TWINS[name]()), X, y


def trainable(module):
    return [each for each in module.parameters() if each.requires_grad]


def gradient(value, module, **options):
    parts = torch.autograd.grad(
        value, trainable(module), retain_graph=True, materialize_grads=True, **options
    )
    return torch.cat([part.flatten() for part in parts])


def jacobian(module, X):
    return torch.stack([gradient(module(row[None].clone()).sum(), module) for row in X])


def loss(module, X, y):
    return nn.functional.softplus(-y * module(X.clone()).flatten()).mean()


def hessian(module, X, y):
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        return torch.stack(
            [gradient(each, module) for each in gradient(loss(module, X, y), module, create_graph=True)]
        )


def train(module, X, y, step_size, steps):
    module = copy.deepcopy(module)
    optimizer = torch.optim.SGD(trainable(module), step_size)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(module, X, y).backward()
        optimizer.step()
    return module
