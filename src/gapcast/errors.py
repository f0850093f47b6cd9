"""The errors that a user can put right. The command line shows them as one message and exits 2."""

from collections.abc import Sequence


def listing(names: Sequence[object], most: int = 12) -> str:
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")


class InputError(ValueError):
    """The data or a setting cannot be used as given. The message names the cause, and what to change.

    Parameters
    ----------
    message : str

    Examples
    --------
    >>> from gapcast import InputError, NetworkClassifier
    >>> try:
    ...     NetworkClassifier(depth=0).fit([[0], [1]], [0, 1])
    ... except InputError as error:
    ...     print(error)
    depth must be 'auto' or a whole number from 1 to 100, not 0.
    """


class DivergenceError(InputError):
    """Gradient descent ran away because its step size is too large. Each parameter is also an attribute.

    Parameters
    ----------
    step : int
        Where it was noticed.
    step_size : float
        The one that was used.
    suggested_step_size : float
        One that should work.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gapcast import DivergenceError, NetworkClassifier
    >>> try:
    ...     NetworkClassifier(step_size=1e6, steps=50).fit(*load_iris(return_X_y=True))
    ... except DivergenceError as error:
    ...     print(error.suggested_step_size < 1)
    True
    """

    def __init__(self, step: int, step_size: float, suggested_step_size: float) -> None:
        super().__init__(step, step_size, suggested_step_size)
        self.step = step
        self.step_size = step_size
        self.suggested_step_size = suggested_step_size

    def __str__(self) -> str:
        return (
            f"Training diverged at step {self.step}: the step size {self.step_size:g} is too large "
            f"for this data and network. Try a step size of {self.suggested_step_size:.2g}."
        )
