"""Follow an optimizer's learning rate, and whether its steps are those of plain gradient descent."""

import torch

# SGD's options that change the direction of a step.
_EXTRAS = ("momentum", "weight_decay", "maximize")


class OptimizerNotes:
    """What an optimizer has done so far. It is read at every step, since a scheduler may change any of it."""

    def __init__(self) -> None:
        self.other_methods: set[str] = set()
        """The names of the methods that are not plain gradient descent, such as "SGD with momentum"."""
        self.several_rates = False

    def read_rate(self, optimizer: torch.optim.Optimizer) -> float:
        """Take note of the coming step, and return its largest learning rate."""
        largest = None
        for group in optimizer.param_groups:
            rate = float(group.get("lr") or 0)
            if largest is None:
                largest = rate
            elif rate != largest:
                largest, self.several_rates = max(largest, rate), True
            if any(map(group.get, _EXTRAS)):
                extras = " and ".join(name.replace("_", " ") for name in _EXTRAS if group.get(name))
                self.other_methods.add(f"{type(optimizer).__name__} with {extras}")
            elif not isinstance(optimizer, torch.optim.SGD):
                self.other_methods.add(type(optimizer).__name__)
        return largest or 0.0
