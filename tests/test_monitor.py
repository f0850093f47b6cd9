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
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler, TensorDataset

from gapcast import InputError, ModuleClassifier, Monitor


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
        sizes.append(
            len(pickle.dumps({name: value for name, value in vars(monitor).items() if name != "_hooks"}))
        )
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
