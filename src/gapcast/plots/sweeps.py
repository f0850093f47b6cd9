"""A sweep's table against each of its axes."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from gapcast.errors import InputError
from gapcast.plots.style import (
    EQ_5,
    FORECAST,
    GREEN,
    TEST,
    TRAIN,
    Style,
    axes_or_current,
    gap_axis,
    new_figure,
)
from gapcast.settings import AXES

_CLEAN: Style = {"color": GREEN, "linestyle": "-.", "label": "test, labels not flipped (measured)"}
_ESTIMATE = FORECAST | {"label": "forecast (estimate)"}
_SCORES = {
    "loss": "mean log loss",
    "error": "share of rows misclassified",
    "gap": "test loss − training loss",
}
_MOST_TICKS = 8


def plot_sweep(table: pd.DataFrame, axis: str, score: str = "loss", ax: Axes | None = None) -> Axes:
    """The mean over the seeds, and their range. Other axes are held where most cells finished, or first."""
    if axis not in _axes(table) or score not in _SCORES:
        raise InputError(
            f"axis must be one of {', '.join(_axes(table))}, and score one of {', '.join(_SCORES)}."
        )
    ax, done = axes_or_current(ax), table[table["status"] == "done"]
    held = [name for name in varied_axes(table) if name != axis]
    if held and len(done):
        done = max((rows for _, rows in done.groupby(held, sort=False)), key=len)
        ax.set_title("\n".join(f"{_name(name)} {_tick(done[name].iloc[0])}" for name in held), size="small")
    values = sorted(table[axis].unique(), key=lambda value: (isinstance(value, str), value))
    if "forecast_loss" in done:
        done = done.assign(forecast_gap=done["forecast_loss"] - done["train_loss"])
    styles = {f"train_{score}": TRAIN, f"forecast_{score}": _ESTIMATE, f"test_{score}": TEST}
    styles |= {"gap": TEST, "gap_bound": EQ_5} if score == "gap" else {f"clean_test_{score}": _CLEAN}
    places = _places(ax, values)
    for column in filter(done.columns.__contains__, styles):
        spread = done.groupby(axis, sort=False)[column].agg(["mean", "min", "max"]).reindex(values)
        ax.plot(places, spread["mean"], marker="o", markersize=4, **styles[column])
        ax.vlines(
            places, spread["min"], spread["max"], color=styles[column]["color"], alpha=0.35, linewidth=3
        )
    if score == "gap":
        gap_axis(ax)
    elif score == "error":
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel=_name(axis), ylabel=_SCORES[score])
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


def _places(ax: Axes, values: list[float | str]) -> list[float]:
    """Numbers to scale, and in even steps beside "auto"."""
    numbers = [float(value) for value in values if not isinstance(value, str)]
    places = numbers if len(numbers) == len(values) else list(map(float, range(len(values))))
    if places[0] > 0 and places[-1] >= 8 * places[0]:
        ax.set_xscale("log")
    ticks = slice(None, None, -(-len(values) // _MOST_TICKS))
    ax.set_xticks(places[ticks], list(map(_tick, values[ticks])))
    ax.minorticks_off()
    return places


def _tick(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:,.10g}"


def _name(axis: str) -> str:
    return axis.replace("_", " ")
