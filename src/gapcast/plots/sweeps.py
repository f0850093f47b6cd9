"""A sweep's table against each of its axes."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from gapcast.arrays import Floats
from gapcast.errors import InputError
from gapcast.plots.style import (
    EQ_5,
    FORECAST,
    PINK,
    TEST,
    TRAIN,
    Style,
    axes_or_current,
    gap_axis,
    new_figure,
)
from gapcast.settings import AXES

_CLEAN: Style = {"color": PINK, "linestyle": "-.", "label": "test, labels not flipped (measured)"}
_ESTIMATE = FORECAST | {"label": "forecast (estimate)"}
_SCORES = {
    "loss": "mean log loss",
    "error": "share of rows misclassified",
    "gap": "test loss − training loss",
}
_MOST_TICKS = 8


def plot_sweep(table: pd.DataFrame, axis: str, score: str = "loss", ax: Axes | None = None) -> Axes:
    """Draw a score against one setting of a sweep: the mean over the seeds, and their range.

    Each other setting is held at the value where most cells finished.

    Parameters
    ----------
    table : DataFrame
        What `sweep` returns.
    axis : str
        The setting to draw against, such as "rows".
    score : {"loss", "error", "gap"}, default="loss"
        What to draw.
    ax : matplotlib.axes.Axes, optional
        The default is pyplot's current one.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from gapcast import TangentClassifier, plots, sweep
    >>> table = sweep(TangentClassifier(steps=100), *load_iris(return_X_y=True), {"rows": [30, 90]}, jobs=1)
    >>> plots.plot_sweep(table, "rows", ax=Figure().subplots()).get_ylabel()
    'mean log loss'
    """
    if axis not in _axes(table) or score not in _SCORES:
        raise InputError(
            f"axis must be one of {', '.join(_axes(table))}, and score one of {', '.join(_SCORES)}."
        )
    ax, held = axes_or_current(ax), [name for name in varied_axes(table) if name != axis]
    if held:
        table = max(
            (rows for _, rows in table.groupby(held, sort=False)),
            key=lambda rows: (rows["status"] == "done").sum(),
        )
        ax.set_title("\n".join(f"{_name(name)} {_tick(table[name].iloc[0])}" for name in held), size="small")
    values = sorted(table[axis].unique(), key=lambda value: (isinstance(value, str), value))
    done = table[table["status"] == "done"]
    if "forecast_loss" in done:
        done = done.assign(forecast_gap=done["forecast_loss"] - done["train_loss"])
    styles = {f"train_{score}": TRAIN, f"forecast_{score}": _ESTIMATE, f"test_{score}": TEST}
    styles |= {"gap": TEST, "gap_bound": EQ_5} if score == "gap" else {f"clean_test_{score}": _CLEAN}
    # Means of the survivors alone would flatter a setting that often fails.
    failed = [int(((table[axis] == value) & (table["status"] != "done")).sum()) for value in values]
    places, numeric = _places(ax, values, failed), np.array([not isinstance(value, str) for value in values])
    for column in filter(done.columns.__contains__, styles):
        spread = done.groupby(axis, sort=False)[column].agg(["mean", "min", "max"]).reindex(values)
        colour, means = styles[column]["color"], spread["mean"].to_numpy()
        ax.plot(places[numeric], means[numeric], marker="o", markersize=4, **styles[column])
        ax.scatter(places[~numeric], means[~numeric], 16, colour)
        ax.vlines(places, spread["min"], spread["max"], color=colour, alpha=0.35, linewidth=3)
    if score == "gap":
        gap_axis(ax)
        ax.set_ylim(min(0, ax.get_ylim()[0]), max(0.01, ax.get_ylim()[1]))
    elif score == "error":
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(
        xlabel=_name(axis),
        ylabel=_SCORES[score] + ("\n(classes weighted)" if "class_weight" in table else ""),
    )
    ax.grid(alpha=0.25)
    if ax.lines:
        ax.legend(fontsize="small")
    return ax


def draw_sweep(table: pd.DataFrame) -> Figure:
    """A column of panels for each axis that varies."""
    names = varied_axes(table) or ["seed"]
    figure = new_figure(max(7.5, 3.3 * len(names)), 9.5)
    panels = figure.subplots(len(_SCORES), len(names), squeeze=False)
    handles: dict[str, Line2D] = {}
    for (row, column), ax in np.ndenumerate(panels):
        plot_sweep(table, names[column], list(_SCORES)[row], ax)
        handles |= {line.get_label(): line for line in ax.lines}
        ax.legend([]).remove()
        ax.set(**({"title": ""} if row else {}), **({"ylabel": ""} if column else {}))
    title = "Means over the seeds; bars show their range"
    figure.legend(handles=list(handles.values()), loc="outside lower left", ncols=3, title=title)
    return figure


def varied_axes(table: pd.DataFrame) -> list[str]:
    """Those that take several values, but for the seed."""
    return [name for name in _axes(table) if name != "seed" and table[name].nunique() > 1]


def _axes(table: pd.DataFrame) -> list[str]:
    return [name for name in AXES if name in table]


def _places(ax: Axes, values: list[float | str], failed: list[int]) -> Floats:
    """Numbers to scale, and in even steps beside "auto"."""
    places = np.arange(len(values), dtype=float) if isinstance(values[-1], str) else np.array(values, float)
    if places[0] > 0 and places[-1] >= 8 * places[0]:
        ax.set_xscale("log")
    ax.update_datalim(np.c_[places, places], updatey=False)
    stride = -(-len(values) // _MOST_TICKS)
    ticks = [index for index, count in enumerate(failed) if count or index % stride == 0]
    labels = [
        _tick(values[index]) + (f"\n{failed[index]}\nfailed" if failed[index] else "") for index in ticks
    ]
    ax.set_xticks(places[ticks], labels, size="small")
    ax.minorticks_off()
    return places


def _tick(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:,.6g}"


def _name(axis: str) -> str:
    return axis.replace("_", " ")
