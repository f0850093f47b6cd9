import copy
import pickle
import runpy
from pathlib import Path
from types import SimpleNamespace

import modules
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler, TensorDataset

from gapcast import InputError, ModuleClassifier, Monitor, ntk, sharpness

seeded = pytest.fixture(autouse=True)(modules.seeded)


def loop(module, optimizer, batches, monitor=None, schedule=None, scale=1):
    losses = []
    for X, y in batches:
        loss = scale * modules.loss(module, X, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if schedule:
            schedule.step()
        if monitor:
            monitor.step(loss)
        losses.append(loss.item())
    return np.array(losses)


def test_a_full_batch_loop_has_the_estimators_history():
    module, X, y = modules.case("mlp", 40)
    test = X[:9], -y[:9]
    clf = ModuleClassifier(module, step_size=0.1, steps=150, solver="exact", forecast=None).fit(
        X, y, eval_set=test
    )
    optimizer, logged = torch.optim.SGD(module.parameters(), 0.1), []
    monitor = Monitor(module, optimizer, (X, y), eval_set=test, log=logged.append)
    loop(module, optimizer, [(X, y)] * 150, monitor)
    history = monitor.history
    assert {"gap_bound", "distance", "gap"} < set(history)
    assert_allclose(history, clf.history_[history.columns], atol=1e-8)
    assert_allclose(monitor.bounds()["value"], clf.bounds()["value"][:2])
    assert [record["step"] for record in logged] == history["step"].tolist()[:-1]


def test_schedules_and_mini_batches_are_followed_and_training_is_untouched():
    def train(watch):
        module, X, y = modules.case("batch norm", 60)
        torch.manual_seed(0)
        loader = DataLoader(
            Subset(TensorDataset(X, y), range(60)), 10, sampler=SubsetRandomSampler(range(50))
        )
        optimizer = torch.optim.SGD(module.train().parameters(), 0.5)
        monitor = Monitor(module, optimizer, loader, eval_set=(X, y), every=4) if watch else None
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return monitor, loop(
            module, optimizer, (batch for _ in range(3) for batch in loader), monitor, schedule
        )

    (monitor, losses), (_, unwatched) = train(True), train(False)
    assert losses.tolist() == unwatched.tolist()
    history, bounds = monitor.history, monitor.bounds()
    expected = 2.2 * (monitor.lipschitz + 0.25) ** 2 * (0.5 * 0.9 ** np.arange(15)) @ losses / 50
    assert (history["gap_bound"].iloc[-1], bounds["value"][0]) == pytest.approx((expected, expected))
    assert_allclose(history["train_loss"], [part.mean() for part in np.split(losses, [1, 5, 9, 13])])
    assert "mini-batches" in bounds["note"][0]
    assert bounds["kind"].tolist() == ["heuristic", "not applicable"]


@pytest.mark.parametrize(
    ("kind", "options", "scale", "reason"),
    [
        (torch.optim.Adam, {}, 1, "not Adam"),
        (torch.optim.SGD, {"momentum": 0.9}, 1, "momentum"),
        (torch.optim.SGD, {"weight_decay": 0.1}, 1, "weight decay"),
        (torch.optim.SGD, {}, 11, "mean logistic loss"),
    ],
)
def test_other_methods_are_measured_but_get_no_bound(kind, options, scale, reason):
    module, X, y = modules.case("mlp")
    start, optimizer, tags = copy.deepcopy(module), kind(module.parameters(), 0.01, **options), set()
    monitor = Monitor(
        module, optimizer, (X, y), log=SimpleNamespace(add_scalar=lambda tag, value, step: tags.add(tag))
    )
    losses = loop(module, optimizer, [(X, y)] * 5, monitor, scale=scale)
    vectors = [torch.nn.utils.parameters_to_vector(each.parameters()) for each in (module, start)]
    last = monitor.history.iloc[-1]
    assert (last["distance"], last["summed_loss"]) == pytest.approx(
        (torch.dist(*vectors).item(), losses.sum())
    )
    assert "gap_bound" not in last
    assert tags == {f"gapcast/{name}" for name in ("train_loss", "distance", "summed_loss", "lipschitz")}
    assert all(
        each.kind == "not applicable" and reason in each.note for each in monitor.bounds().itertuples()
    )
    monitor.plot("curves.png")


def test_memory_stays_flat_and_a_missed_step_is_an_error():
    module, X, y = modules.case("mlp")
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    monitor, sizes = Monitor(module, optimizer, (X, y)), []
    for steps in (1001, 9000):
        for _ in range(steps):
            optimizer.step()
            monitor.step(torch.tensor(0.7))
        held = {name: value for name, value in vars(monitor).items() if name != "_finalizers"}
        sizes.append(len(pickle.dumps(held)))
    assert sizes[1] - sizes[0] < 2000
    with pytest.raises(InputError, match="twice"):
        loop(module, optimizer, [(X, y)] * 2)
    monitor.close()
    assert len(loop(module, optimizer, [(X, y)] * 2)) == 2


def test_the_cnn_example_learns(fashion_dir):
    monitor = runpy.run_path(str(Path(__file__).parents[1] / "examples/fashion_cnn.py"))["main"](4, 1000)
    assert monitor.history["test_error"].iloc[-1] < 0.3
    assert Path("fashion_cnn.png").exists()


def test_closures_partial_samplers_and_dropped_monitors():
    module, X, y = modules.case("mlp", 40)
    optimizer, loader = (
        torch.optim.SGD(module.parameters(), 0.01),
        DataLoader(TensorDataset(X, y), 20, sampler=range(20)),
    )
    Monitor(module, optimizer, (X, y))
    monitor = Monitor(module, optimizer, loader, log=lambda record: None)
    pickle.dumps(module)
    assert monitor.history["train_loss"][0] == pytest.approx(modules.loss(module, X[:20], y[:20]).item())
    for _ in range(2):
        monitor.step(optimizer.step(lambda: 20 * modules.loss(module, X[:20], y[:20])))
    assert "mean logistic loss" in monitor.bounds()["note"][0]
    with pytest.raises(InputError, match="sigmoid"):
        Monitor(torch.nn.Sequential(module, torch.nn.Sigmoid()), optimizer, loader)


def test_a_loop_may_reuse_its_loss_tensor():
    X, y = torch.eye(4), torch.tensor([0.0, 1, 0, 1])
    module = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(module.parameters(), 1.0)
    monitor, held, losses = Monitor(module, optimizer, (X, y), every=100), torch.zeros(()), []
    for _ in range(20):
        loss = nn.functional.binary_cross_entropy_with_logits(module(X)[:, 0], y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        monitor.step(held.copy_(loss.detach()))
        losses.append(loss.item())
    assert monitor.history["summed_loss"].iloc[-1] == pytest.approx(sum(losses))


bce = F.binary_cross_entropy_with_logits
LOGISTIC_LOSSES = {
    "with logits": bce,
    "after a sigmoid": lambda z, t: F.binary_cross_entropy(z.sigmoid(), t),
    "soft margin": lambda z, t: F.soft_margin_loss(z, 2 * t - 1),
}
OTHER_LOSSES = {
    "square": F.mse_loss,
    "L1": F.l1_loss,
    "hinge": lambda z, t: (1 - (2 * t - 1) * z).relu().mean(),
    "smoothed": lambda z, t: bce(z, 0.99 * t + 0.005),
    "class weights": lambda z, t: bce(z, t, pos_weight=torch.tensor(1.05)),
    "row weights": lambda z, t: bce(z, t, torch.linspace(0.9, 1.1, len(t))),
    "penalised": lambda z, t: bce(z, t) + 1e-3,
    "summed": lambda z, t: bce(z, t, reduction="sum"),
}


def watched(*layers, **options):
    """A float32 module, its optimizer, its monitor, and rows with labels of 0 and 1, sorted by label."""
    module, X, y = modules.case("mlp", 24)
    module, X, y = nn.Sequential(module[0], *layers, *module[1:]).float(), X.float(), y.float()
    optimizer, y = torch.optim.SGD(module.parameters(), 0.1), (y.sort().values > 0).float()
    return module, optimizer, Monitor(module, optimizer, (X, y), **options), X, y


def take_step(optimizer, monitor, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    monitor.step(loss.item())


def has_bound(monitor):
    assert ("gap_bound" in monitor.history) == (monitor.bounds()["kind"][0] == "heuristic")
    return "gap_bound" in monitor.history


@pytest.mark.parametrize(("batch", "direct"), [(24, False), (24, True), (4, False), (4, True)])
@pytest.mark.parametrize("name", [*LOGISTIC_LOSSES, *OTHER_LOSSES])
def test_only_the_mean_logistic_loss_gets_a_bound(name, batch, direct):
    module, optimizer, monitor, X, y = watched(nn.BatchNorm1d(7), nn.Dropout())
    criterion = (LOGISTIC_LOSSES | OTHER_LOSSES)[name]
    for rows, labels in DataLoader(TensorDataset(X, y), batch):
        outputs = module.forward(rows) if direct else module(rows)
        take_step(optimizer, monitor, criterion(outputs[:, 0], labels))
    bound = monitor.bounds().iloc[0]
    assert bound["kind"] == ("heuristic" if name in LOGISTIC_LOSSES else "not applicable")
    assert ("mini-batches" in bound["note"]) == (name in LOGISTIC_LOSSES and batch == 4)


def test_another_loss_is_never_mixed_with_the_logistic_one():
    logged = []
    module, optimizer, monitor, X, y = watched(eval_set=(torch.eye(5), [0, 1, 0, 1, 0]), log=logged.append)
    for _ in range(3):
        take_step(optimizer, monitor, loss := F.mse_loss(module(X)[:, 0], y))
    assert monitor.history["train_loss"].iloc[-1] == loss.item()
    assert all("test_loss" in each and not {"gap", "gap_bound"} & set(each) for each in logged)
    assert "gap" not in monitor.history


def test_a_loss_that_changes_or_cannot_be_seen_gets_no_bound():
    module, optimizer, monitor, X, y = watched()
    for step in range(16):
        assert step not in (1, 10) or has_bound(monitor)
        take_step(optimizer, monitor, bce(module(X)[:, 0], y if step < 10 else 0.9 * y))
    assert not has_bound(monitor)

    module, optimizer, monitor, X, y = watched()
    take_step(optimizer, monitor, bce(module[1:](module[0](X))[:, 0], y))
    assert not has_bound(monitor)
    assert "could not be checked" in monitor.bounds()["note"][0]


@pytest.mark.parametrize(
    "kind", ["accumulated", "two halves", "scaler", "autocast", "saliency", "clipped", "x2"]
)
def test_the_bound_follows_the_gradient_that_the_optimizer_gets(kind):
    module, optimizer, monitor, X, y = watched()
    scaler = torch.amp.GradScaler("cpu", enabled=kind == "scaler")
    for _ in range(2):
        if kind == "saliency":
            module(X).sum().backward()
        optimizer.zero_grad()
        total, parts = 0, 2 if kind == "accumulated" else 1
        for rows, labels in zip(X.chunk(parts), y.chunk(parts), strict=True):
            with torch.autocast("cpu", enabled=kind == "autocast"):
                outputs = torch.cat([module(each) for each in rows.chunk(2 if kind == "two halves" else 1)])
                loss = bce(outputs[:, 0], labels) / parts
            scaler.scale(2 * loss if kind == "x2" else loss).backward()
            total += loss.item()
        nn.utils.clip_grad_norm_(module.parameters(), 0.01 if kind == "clipped" else 1e9)
        scaler.step(optimizer)
        scaler.update()
        monitor.step(total)
    assert has_bound(monitor) == (kind not in ("clipped", "x2"))


def test_gapcasts_own_passes_and_copies_of_the_module_go_unrecorded():
    def train(disturbed):
        module, optimizer, monitor, X, y = watched(every=2)
        if disturbed:
            ntk(module, X)
            sharpness(module, X, y)
            Monitor(module, torch.optim.SGD(module.parameters()), (X, y)).close()
            for other in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
                other(X).sum().backward()
        for rows, labels in zip(X.split(12) * 2, y.split(12) * 2, strict=True):
            take_step(optimizer, monitor, bce(module(rows)[:, 0], labels))
        assert "forward" not in vars(module)
        return monitor.history

    assert_allclose(train(True), train(False)[["step", "train_loss", "distance", "summed_loss", "gap_bound"]])


@pytest.mark.parametrize("start", ["training", "evaluating", "no running statistics", "frozen"])
def test_g0_is_of_the_normalisation_that_training_uses(start):
    first, norm, rest = (
        nn.Linear(5, 7),
        nn.BatchNorm1d(7, track_running_stats="no" not in start),
        modules.mlp(),
    )
    module = nn.Sequential(first, norm, nn.Dropout(), rest[1:]).double().train(start == "training")
    _, X, y = modules.case("mlp", 40)
    X = 30 * X + 10
    hidden = first(X).detach()
    mean, variance = (0, 1) if start == "frozen" else (hidden.mean(0), hidden.var(0, correction=0))
    plain = modules.Lambda(
        lambda _, x: rest[1:]((first(x) - mean) / (variance + norm.eps) ** 0.5 * norm.weight + norm.bias),
        net=module,
    )
    expected, state = modules.jacobian(plain, X).norm(dim=1).max().item(), copy.deepcopy(module.state_dict())
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    monitor = Monitor(module, optimizer, (X, y))
    assert all(torch.equal(each, state[name]) for name, each in module.state_dict().items())
    assert start == "evaluating" or monitor.lipschitz == pytest.approx(expected)
    loop(module.train(start != "frozen"), optimizer, [(X, y)], monitor)
    assert monitor.lipschitz == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("name", ["checkpoint", "reentrant checkpoint", "embedding bag, ids"])
def test_an_awkward_module_has_its_plain_twins_history(name):
    *pair, X, y = modules.twins(name)
    histories = []
    for module in pair:
        optimizer = torch.optim.SGD(module.parameters(), 0.5)
        monitor = Monitor(module, optimizer, (X, y))
        loop(module, optimizer, [(X, y)] * 4, monitor)
        histories.append(monitor.history[["train_loss", "distance", "gap_bound"]])
    assert_allclose(*histories, atol=1e-10)


def test_a_module_can_be_exported_while_a_step_is_watched():
    module, _, monitor, X, _ = watched()
    assert torch.equal(torch.export.export(module, (X,)).module()(X), module(X))
    monitor.close()
    assert "forward" not in vars(module)
