"""How good a fitted classifier's left-out predictions are."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix

from gapcast.arrays import Floats, Indices
from gapcast.errors import InputError
from gapcast.plots.sources import result_of
from gapcast.plots.style import BLUE, axes_or_current

_BINS = 10
_NUMBERED_CLASSES = 12
_LABEL_LENGTH = 14


def plot_calibration(classifier: Any, ax: Axes | None = None) -> Axes:
    """Draw how often the left-out runs' probabilities came true.

    For two classes these are of the second one, and for more of the predicted class.

    Parameters
    ----------
    classifier : classifier
        Fitted, with a forecast.
    ax : matplotlib.axes.Axes, optional
        The default is pyplot's current one.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from gapcast import TangentClassifier, plots
    >>> clf = TangentClassifier(steps=100).fit(*load_iris(return_X_y=True))
    >>> plots.plot_calibration(clf, Figure().subplots()).get_title()
    'Calibration'
    """
    ax, (probabilities, labels, names) = axes_or_current(ax), _left_out(classifier)
    two = probabilities.shape[1] == 2
    stated, happened = (
        (probabilities[:, 1], labels == 1)
        if two
        else (probabilities.max(1), probabilities.argmax(1) == labels)
    )
    bins = pd.DataFrame({"stated": stated, "happened": happened}).groupby(
        np.minimum(stated * _BINS, _BINS - 1).astype(int)
    )
    means = bins.mean()
    limits = np.array([binomtest(int(rows.sum()), len(rows)).proportion_ci() for _, rows in bins["happened"]])
    ax.plot([0, 1], [0, 1], color="0.4", linestyle=":", label="perfect")
    arms = abs(limits.T - means["happened"].to_numpy())
    ax.errorbar(
        means["stated"],
        means["happened"],
        arms,
        color=BLUE,
        marker="o",
        elinewidth=0.8,
        label="left-out rows (95%)",
    )
    subject = names[1] if two else "the predicted class"
    ax.set_xlabel(f"stated probability of {subject}", parse_math=False)
    ax.set(title="Calibration", ylabel="how often it was true")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.grid(alpha=0.25)
    ax.legend(fontsize="small", loc="upper left")
    return ax


def plot_confusion(classifier: Any, ax: Axes | None = None) -> Axes:
    """Draw the left-out runs' confusion matrix: counts of rows, shaded by their share of the true class.

    Parameters
    ----------
    classifier : classifier
        Fitted, with a forecast.
    ax : matplotlib.axes.Axes, optional
        The default is pyplot's current one.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from gapcast import TangentClassifier, plots
    >>> clf = TangentClassifier(steps=100).fit(*load_iris(return_X_y=True))
    >>> plots.plot_confusion(clf, Figure().subplots()).get_title()
    'Confusion'
    """
    ax, (probabilities, labels, names) = axes_or_current(ax), _left_out(classifier)
    classes = range(probabilities.shape[1])
    counts = confusion_matrix(labels, probabilities.argmax(1), labels=classes)
    shares = counts / counts.sum(1, keepdims=True)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    if len(classes) <= _NUMBERED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.6 else "black"
            ax.text(
                column,
                row,
                f"{count:,}",
                ha="center",
                va="center",
                color=colour,
                size=min(11, 80 / len(classes)),
            )
    ticks = classes[:: 1 + len(classes) // 20]
    names = [names[tick] for tick in ticks]
    slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if sum(map(len, names)) > 28 else {}
    ax.set_xticks(ticks, names, parse_math=False, **slant)
    ax.set_yticks(ticks, names, parse_math=False)
    ax.set(title="Confusion", xlabel="predicted by the left-out runs", ylabel="label")
    return ax


def _left_out(classifier: Any) -> tuple[Floats, Indices, list[str]]:
    """The probabilities, the labels, and each class's name."""
    result = result_of(classifier)
    if result is None or result.left_out is None:
        raise InputError("This plot needs the forecast's left-out predictions, and the fit skipped them.")
    return result.left_out.probabilities, result.sample.input_labels, [*map(_short, result.classes)]


def _short(label: object) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in str(label))
    return text if len(text) <= _LABEL_LENGTH else text[: _LABEL_LENGTH - 1] + "…"
