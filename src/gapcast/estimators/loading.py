"""From a run folder back to a classifier."""

from os import PathLike

from torch import nn

from gapcast.devices import available_devices
from gapcast.estimators.base import DescentClassifier
from gapcast.estimators.kernel import KernelClassifier
from gapcast.estimators.module import ModuleClassifier
from gapcast.estimators.network import NetworkClassifier
from gapcast.estimators.tangent import TangentClassifier
from gapcast.result import Result
from gapcast.store.folder import read_result
from gapcast.store.paths import user_path

CLASSIFIERS: dict[str, type[DescentClassifier]] = {
    kind.model_name: kind
    for kind in (KernelClassifier, NetworkClassifier, TangentClassifier, ModuleClassifier)
}


def load(folder: str | PathLike[str], module: nn.Module | None = None) -> DescentClassifier:
    """Open the classifier that `save` or `gapcast fit` wrote, with this or any earlier release.

    Parameters
    ----------
    folder : path
        The run folder.
    module : torch.nn.Module, optional
        A run holds no code, so that of a `ModuleClassifier` needs a module of the same design. Its weights
        do not matter.

    Returns
    -------
    classifier
        Fitted, and with the saved one's predictions.

    Raises
    ------
    InputError
        If the folder holds no run, or a damaged or newer one.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn.datasets import load_iris
    >>> import gapcast
    >>> clf = gapcast.TangentClassifier().fit(*load_iris(return_X_y=True))
    >>> with TemporaryDirectory() as folder:
    ...     clf.save(folder)
    ...     gapcast.load(folder).forecast_ == clf.forecast_
    True
    """
    return classifier_of(read_result(user_path(folder)), module=module)


def classifier_of(result: Result, device: str = "auto", module: nn.Module | None = None) -> DescentClassifier:
    """A `device` other than "auto" replaces the result's."""
    if result.model.name == "kernel":
        return KernelClassifier.from_result(result)
    # A run that was trained on a GPU must open where there is none.
    if device == "auto" and result.settings.device in available_devices():
        device = result.settings.device
    code = {"module": module} if result.model.name == "module" else {}
    return CLASSIFIERS[result.model.name].from_result(result, device=device, **code)
