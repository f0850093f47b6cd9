"""Both sides of Eq. 5 as expectations over training sets, which the paper could not afford."""

import math
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from gapcast.plots.style import BLUE, GREEN, new_figure, step_axis
from gapcast.studies.resampling import fit_pair
from gapcast.studies.study import SCALES, Claim, Setting, Study, Task, Verdict, at_most

_RUNS = {"none": (0.02, 300), "unit": (0.25, 4000)}


def _tasks(setting: Setting) -> list[Task]:
    return [
        partial(_measure, scaling, pair) for scaling in _RUNS for pair in range(3 if setting.quick else 12)
    ]


def _measure(scaling: str, pair: int, setting: Setting) -> pd.DataFrame:
    (rows, width), (step_size, steps) = (100, 16) if setting.quick else (1000, 200), _RUNS[scaling]
    fits = fit_pair(setting, rows, pair, width=width, scaling=scaling, step_size=step_size, steps=steps)
    return pd.concat(history.assign(scaling=scaling, rows=rows, width=width) for _, history in fits)


def _expectations(data: pd.DataFrame, scaling: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """At each step after the first: the means, and half their 95% intervals."""
    pairs = (
        data[(data["scaling"] == scaling) & (data["step"] > 0)]
        .groupby(["step", "pair"])[["gap", "gap_bound"]]
        .mean()
    )
    steps = pairs.groupby("step")
    return steps.mean(), steps.sem() * stats.t.ppf(0.975, data["pair"].nunique() - 1)


def _draw(data: pd.DataFrame) -> Figure:
    figure = new_figure(10, 3.8)
    for ax, (scaling, scale) in zip(figure.subplots(1, 2), SCALES.items(), strict=True):
        means, arms = _expectations(data, scaling)
        for side, label, colour, style in [("gap_bound", "Eq. 5", GREEN, "--"), ("gap", "gap", BLUE, "-")]:
            ax.plot(means[side], color=colour, linestyle=style, label=f"mean {label}, 95% band")
            ax.fill_between(
                means.index,
                means[side] - arms[side],
                means[side] + arms[side],
                color=colour,
                alpha=0.25,
                linewidth=0,
            )
        ax.axhline(math.log(2), color="0.4", linewidth=1, linestyle=":", label="vacuous above")
        ax.set_yscale("log", nonpositive="mask")
        step_axis(ax, means.index.max())
        ax.set(
            xlim=(1, None),
            ylabel="expected gap",
            title=f"{scale}, {2 * data['pair'].nunique()} training sets",
        )
        ax.legend(fontsize="small")
    return figure


def _judge(data: pd.DataFrame) -> list[Claim]:
    claims = []
    for scaling, scale in SCALES.items():
        means, arms = _expectations(data, scaling)
        ratios = (means["gap_bound"] / means["gap"].where(means["gap"] > 0)).fillna(np.inf)
        broken = (means["gap"] - arms["gap"] > means["gap_bound"] + arms["gap_bound"]).any()
        verdict: Verdict = "fails" if broken else at_most(ratios.iloc[-1], 3, math.inf)
        measured = (
            f"The gap ends at {means['gap'].iloc[-1]:.3g} ± {arms['gap'].iloc[-1]:.1g} and Eq. 5 at "
            f"{means['gap_bound'].iloc[-1]:.3g}. At its closest it is {ratios.min():.3g} times the gap."
        )
        claims.append(Claim("Eq. 5", f"It bounds the expected gap ({scale}).", measured, verdict))
    return claims


EQ_5 = Study(
    "Eq. 5 in expectation",
    "FashionMNIST classes 0-4 against 5-9, on pairs of disjoint training sets that test each "
    "other. The claim fails "
    "if the gap's band ever lies above Eq. 5's, holds if Eq. 5 ends within 3 times the gap, and "
    "otherwise holds loosely.",
    _tasks,
    _draw,
    _judge,
    "fashion-mnist",
)
