"""`Monitor`: the summed-loss bound, G0 and the distance from initialisation for any training loop."""

import math
import weakref
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from gapcast import rules, settings
from gapcast.descent import checkpoint_steps
from gapcast.devices import full_precision
from gapcast.errors import InputError
from gapcast.models.modules.function import ModuleFunction, evaluating
from gapcast.models.modules.probe import probe
from gapcast.monitor.losses import LossSum
from gapcast.monitor.rows import LoopRows
from gapcast.theory.any_module import gradient_norms, read_signs
from gapcast.theory.findings import Bound
from gapcast.theory.gap import GapFormulas

Record = dict[str, float]
_CHECKPOINTS = frozenset(checkpoint_steps(settings.MAX_STEPS))
_RULES = dict.fromkeys(["every", "sample"], rules.optional(rules.whole(1, 10**12)))


class Monitor:
    """Make one before the loop, and call `step(loss)` after each `optimizer.step()`. See docs/modules.md."""

    def __init__(
        self,
        module: nn.Module,
        optimizer: torch.optim.Optimizer,
        data: Any,
        *,
        eval_set: Any = None,
        log: Any = None,
        every: int | None = None,
        sample: int | None = 1024,
    ) -> None:
        rules.enforce(_RULES, {"every": every, "sample": sample})
        self._module, self._log, self._every = module, _as_callback(log), every
        self._train, self._test = LoopRows(data), None if eval_set is None else LoopRows(eval_set)
        with evaluating(module), full_precision():
            X = torch.cat([torch.as_tensor(X) for X, _ in self._train.batches(sample)])
            function = ModuleFunction(module)
            probe(function, function.read(X)).require_logits()
            self.lipschitz = float(gradient_norms(module, X).max())
            """G0, over the sampled rows."""
        self._largest_norm = float(X.reshape(len(X), -1).double().norm(dim=1).max())
        self._parameters = [each for each in module.parameters() if each.requires_grad]
        self._initial = [each.detach().clone() for each in self._parameters]
        self.steps = 0
        self._losses = LossSum()
        self._records: list[Record] = []
        self._rate: float | None = None
        self._before: Record | None = None
        self._first_outputs: list[Tensor] = []
        self._window = 0, 0.0
        self._batched = False
        self._remarks = {f"G0 is from {len(X):,} sampled rows."} if len(X) < len(self._train) else set()
        self._broken: set[str] = set()
        # Held weakly, so that a monitor which is dropped, as when a notebook cell runs again, goes quiet.
        monitor = weakref.proxy(self)
        self._hooks = [
            optimizer.register_step_pre_hook(lambda optimizer, *_: monitor._before_step(optimizer)),
            module.register_forward_hook(partial(_keep_outputs, self._first_outputs)),
        ]
        for hook in self._hooks:
            weakref.finalize(self, hook.remove)

    def step(self, loss: Tensor | float) -> None:
        """`loss` is the mean logistic loss that this step descended."""
        if self._rate is None:
            self._remarks.add("Losses that came with no optimizer step before them were ignored.")
            return
        loss = loss.detach() if isinstance(loss, Tensor) else loss
        rate, self._rate = self._rate, None
        if self._before is not None:
            self._record(self._before, float(loss))
        self._losses.add(loss, rate)
        self.steps += 1

    @property
    def history(self) -> pd.DataFrame:
        """The estimators' columns, at the checkpoints and now."""
        history = pd.DataFrame([*self._records, self._now()])
        return history.drop(columns="gap_bound", errors="ignore") if self._broken else history

    def bounds(self) -> pd.DataFrame:
        """Eq. 5 and Eq. 8 now, with what weakens them or rules them out."""
        now = self._now()
        found = self._formulas(
            self._losses.weighted / self._losses.summed if self._losses.summed else 0
        ).bounds(self._losses.summed, now["train_loss"])
        if self._formulas(self._losses.largest_rate).step_factor > 1:
            found[1] = self._formulas(self._losses.largest_rate).bounds(0, 0)[1]
        remarks = sorted({"The theorem is for the paper's network, not this module.", *self._remarks})
        found = [replace(each, note=" ".join([each.note, *remarks])) for each in found]
        if self._broken:
            found = [Bound.inapplicable(each.name, "gap", " ".join(sorted(self._broken))) for each in found]
        return pd.DataFrame(map(asdict, found))

    def plot(self, path: str | PathLike[str]) -> None:
        """Save the same curves as `gapcast fit` does."""
        from gapcast.plots.curves import save_curves

        save_curves(self.history, type(self._module).__name__, Path(path))

    def close(self) -> None:
        """Let go of the module and the optimizer."""
        for hook in self._hooks:
            hook.remove()

    def _before_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Reads the rate here, since a scheduler may change it before `step` is called."""
        if self._rate is not None:
            raise InputError(
                "The optimizer stepped twice with no monitor.step(loss) between. Call it each "
                "time, or monitor.close()."
            )
        self._rate = 0.0
        for group in optimizer.param_groups:
            self._rate = max(self._rate, float(group.get("lr") or 0))
            if (
                group.get("momentum")
                or group.get("weight_decay")
                or not isinstance(optimizer, torch.optim.SGD)
            ):
                self._note_optimizer(optimizer, group)
        if self.steps % self._every == 0 if self._every else self.steps in _CHECKPOINTS:
            self._before = self._measure()
            if len({float(group.get("lr") or 0) for group in optimizer.param_groups}) > 1:
                self._remarks.add("The largest of several learning rates stands for all.")

    def _note_optimizer(self, optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> None:
        extras = [name.replace("_", " ") for name in ("momentum", "weight_decay") if group.get(name)]
        method = type(optimizer).__name__ + (" with " + " and ".join(extras) if extras else "")
        self._broken.add(f"It is for plain gradient descent, not {method}.")

    def _check_first_step(self, loss: float) -> None:
        """Whatever the labels, the mean logistic loss of these outputs lies between two values."""
        self._hooks[1].remove()
        if self._first_outputs:
            outputs = torch.cat(self._first_outputs)
            self._batched = len(outputs) < len(self._train)
            low, high = (float(softplus(side * outputs.abs()).mean()) for side in (-1, 1))
            if not 0.99 * low <= loss <= 1.01 * high:
                self._broken.add("It is for the mean logistic loss, and the first loss cannot be one.")
        if self._batched:
            self._remarks.add(
                "The theorem is for full batches; the mini-batches' losses stand in for theirs."
            )
        self._first_outputs.clear()

    def _record(self, measured: Record, newest: float) -> None:
        """The newest loss is that of the weights which were `measured`, and is not yet part of the sum."""
        self._settle()
        loss, summed = newest, self._losses.summed + newest
        if not self.steps:
            self._check_first_step(loss)
        if self._batched:
            loss = (summed - self._window[1]) / (self.steps + 1 - self._window[0])
            self._window = self.steps + 1, summed
        self._records.append(self._complete(measured, loss))
        self._before = None
        if self._log:
            self._log(self._records[-1] | {"lipschitz": self.lipschitz})

    def _now(self) -> Record:
        self._settle()
        if not self._batched:
            loss = self._score(self._train)[0]
        elif self.steps > self._window[0]:
            loss = (self._losses.summed - self._window[1]) / (self.steps - self._window[0])
        else:
            loss = self._records[-1]["train_loss"]
        return self._complete(self._measure(), loss)

    def _complete(self, measured: Record, loss: float) -> Record:
        record = {"step": self.steps, "train_loss": loss, **measured, "summed_loss": self._losses.summed}
        if "test_loss" in record:
            record["gap"] = record["test_loss"] - loss
        # With a rate that changes, η·Σ F̂ becomes Σ η·F̂.
        return (
            record if self._broken else record | {"gap_bound": self._formulas(1).eq5(self._losses.weighted)}
        )

    def _settle(self) -> None:
        self._losses.settle()
        if not self._losses.all_finite:
            self._broken.add("A loss was not finite, and is missing from the sum.")

    @torch.no_grad()
    def _measure(self) -> Record:
        moves = [
            torch.dist(now, start.to(now)) for now, start in zip(self._parameters, self._initial, strict=True)
        ]
        record = {"distance": math.hypot(*map(float, moves))}
        if self._test is not None:
            record["test_loss"], record["test_error"] = self._score(self._test)
        return record

    @torch.no_grad()
    def _score(self, rows: LoopRows) -> tuple[float, float]:
        function, margins = ModuleFunction(self._module), []
        with evaluating(self._module), full_precision():
            for X, y in rows.batches():
                inputs = function.read(X)
                margins.append(function(function.weights, inputs) * read_signs(y, inputs, function))
        joined = torch.cat(margins).double()
        return float(softplus(-joined).mean()), float((joined <= 0).double().mean())

    def _formulas(self, step_size: float) -> GapFormulas:
        return GapFormulas(len(self._train), 2, step_size, self.lipschitz, True, True, self._largest_norm)


def _keep_outputs(kept: list[Tensor], module: nn.Module, inputs: Any, outputs: Tensor) -> None:
    if torch.is_grad_enabled():
        kept.append(outputs.detach().flatten().double())


def _as_callback(log: Any) -> Callable[[Record], object] | None:
    """A TensorBoard writer, or any function of a dictionary, such as `wandb.log`."""
    if hasattr(log, "add_scalar"):
        return lambda record: [
            log.add_scalar(f"gapcast/{name}", value, record["step"])
            for name, value in record.items()
            if name != "step"
        ]
    if log is None or callable(log):
        return log  # type: ignore[no-any-return]
    raise InputError("log must be a TensorBoard writer, or a function that takes a dictionary.")
