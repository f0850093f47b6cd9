"""See a module's outputs, whether the loop calls `module(x)` or `module.forward(x)`."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import nn

Listener = Callable[[Any], None]


class _Tap:
    """Stands in for one module's `forward` while anything listens. A forward hook would miss direct calls."""

    def __init__(self, module: nn.Module) -> None:
        self._module, self._forward = module, module.forward
        self._own_forward = vars(module).get("forward")
        """What the module had in place of its class's method, if anything."""
        self.listeners: list[Listener] = []
        update_wrapper(self, self._forward, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        outputs = self._forward(*args, **kwargs)
        self._notify(outputs)
        return outputs

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _notify(self, outputs: Any) -> None:
        for listener in self.listeners:
            listener(outputs)

    def __getattr__(self, name: str) -> Any:
        """`torch.export` and `torch.jit` read a function's attributes, such as its code."""
        return getattr(self._forward, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle of the module, gapcast's own among them, gets the plain `forward`."""
        if self._own_forward is None:
            return partial, (type(self._module).forward, self._module)
        return partial, (self._own_forward,)

    def remove(self) -> None:
        del vars(self._module)["forward"]
        if self._own_forward is not None:
            vars(self._module)["forward"] = self._own_forward


def listen(module: nn.Module, listener: Listener) -> Callable[[], None]:
    """Call `listener` with each output of the module. Return the function that ends this."""
    found = vars(module).get("forward")
    tap = vars(module)["forward"] = found if isinstance(found, _Tap) else _Tap(module)
    tap.listeners.append(listener)

    def stop() -> None:
        tap.listeners.remove(listener)
        if not tap.listeners and vars(module).get("forward") is tap:
            tap.remove()

    return stop
