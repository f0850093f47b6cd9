"""A run's curves. `run` is a fitted classifier, its result, a `Monitor`, or a history."""

import math
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from gapcast.plots.sources import history_of, result_of
from gapcast.plots.style import (
    EQ_5,
    FORECAST,
    PINK,
    RED,
    TEST,
    TRAIN,
    Style,
    axes_or_current,
    gap_axis,
    new_figure,
    own_style,
    save_figure,
    step_axis,
)
from gapcast.text import printable

_GAPS: dict[str, Style] = {
    "gap_bound": EQ_5,
    "gap_bound_eq8": {"color": PINK, "linestyle": "-.", "label": "Eq. 8 (heuristic)"},
    "forecast_gap": FORECAST | {"label": "forecast (estimate)"},
    "gap": TEST,
}


def plot_loss(run: Any, ax: Axes | None = None) -> Axes:
    """Draw the training, forecast and test loss against the step.

    Parameters
    ----------
    run : classifier, Monitor or DataFrame
        A fitted classifier, a monitor, or either one's history.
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
    >>> plots.plot_loss(clf, Figure().subplots()).get_title()
    'Loss'
    """
    ax = _plot_score(run, axes_or_current(ax), "loss")
    ax.set(title="Loss", ylabel="mean log loss")
    return ax


def plot_error(run: Any, ax: Axes | None = None) -> Axes:
    """Draw the training, forecast and test error against the step.

    Parameters
    ----------
    run : classifier, Monitor or DataFrame
        A fitted classifier, a monitor, or either one's history.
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
    >>> plots.plot_error(clf, Figure().subplots()).get_title()
    'Error'
    """
    ax = _plot_score(run, axes_or_current(ax), "error")
    ax.set(title="Error", ylabel="share of rows misclassified")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def plot_distance(run: Any, ax: Axes | None = None) -> Axes:
    """Draw ‖w − w_0‖ against the step.

    Parameters
    ----------
    run : classifier, Monitor or DataFrame
        A fitted classifier, a monitor, or either one's history.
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
    >>> plots.plot_distance(clf, Figure().subplots()).get_title()
    'Distance from initialisation'
    """
    ax = _draw(run, history_of(run), axes_or_current(ax), {"distance": TRAIN})
    ax.set(title="Distance from initialisation", ylabel="‖w − w₀‖", ylim=(0, None))
    return ax


def plot_gap(run: Any, ax: Axes | None = None) -> Axes:
    """Draw the gap between test and training loss beside Eq. 5 and Eq. 8.

    Parameters
    ----------
    run : classifier, Monitor or DataFrame
        A fitted classifier, a monitor, or either one's history.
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
    >>> plots.plot_gap(clf, Figure().subplots()).get_title()
    'Gap between test and training loss'
    """
    history, ax = history_of(run), axes_or_current(ax)
    if "forecast_loss" in history:
        history = history.assign(forecast_gap=history["forecast_loss"] - history["train_loss"])
    gap_axis(ax)
    ax.set(title="Gap between test and training loss", ylabel="gap (logarithmic beyond 0.01)")
    result = result_of(run)
    room = math.log(len(result.classes) if result else 2) - history["train_loss"]
    highest = history.filter(like="gap_bound").to_numpy().max(initial=-math.inf)
    if highest > room.iloc[-1]:
        ax.fill_between(
            history["step"], room.clip(0, highest), highest, color="0.92", linewidth=0, label="vacuous"
        )
    _draw(run, history, ax, _GAPS)
    if ax.get_legend():
        # The gaps start at zero, so this corner is free. Matplotlib would shun it for its shading.
        ax.legend(fontsize="small", loc="upper left")
    return ax


@own_style()
def save_curves(run: Any, title: str, path: Path) -> None:
    plots = [plot_loss, plot_error, *([plot_distance, plot_gap] if "distance" in history_of(run) else [])]
    figure = new_figure(10, 3.75 * len(plots) / 2)
    figure.suptitle(printable(title), parse_math=False)
    for plot, ax in zip(plots, figure.subplots(len(plots) // 2, 2).ravel(), strict=True):
        plot(run, ax)
    save_figure(figure, path)


def _plot_score(run: Any, ax: Axes, score: str) -> Axes:
    history = history_of(run)
    if f"forecast_{score}" in history:
        low, high = history[f"forecast_{score}_low"], history[f"forecast_{score}_high"]
        ax.fill_between(history["step"], low, high, color=RED, alpha=0.15, linewidth=0)
    _draw(run, history, ax, {f"train_{score}": TRAIN, f"forecast_{score}": FORECAST, f"test_{score}": TEST})
    ax.set_ylim(0, None)
    return ax


def _draw(run: Any, history: pd.DataFrame, ax: Axes, styles: dict[str, Style]) -> Axes:
    step_axis(ax, history["step"].max())
    columns = [column for column in styles if column in history]
    for column in columns:
        ax.plot(history["step"], history[column], **styles[column])
    if not columns:
        ax.text(0.5, 0.5, "not available for this run", ha="center", transform=ax.transAxes)
        return ax
    if (result := result_of(run)) and result.descent.steps < history["step"].max():
        ax.axvline(result.descent.steps, color="0.4", linewidth=1, label="stopping point")
    ax.legend(fontsize="small")
    return ax
