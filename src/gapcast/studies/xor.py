"""Figure 4 and Table 2: XOR."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gapcast.plots.style import COLOURS, MARKERS, new_figure
from gapcast.studies.study import Claim, Setting, Study, Task, at_most
from gapcast.xor import fit_growth, measure_growth, train_xor
from gapcast.xor.growth import DIMS, TARGET_ERROR
from gapcast.xor.quadratic import log_steps

_REPEATS = 5


def _figure_tasks(setting: Setting) -> list[Task]:
    dims = (64, 128, 256) if setting.quick else (64, 256, 1024, 4096, 8192)
    return [partial(panel, dim) for panel in (_measure_left, _measure_right) for dim in dims]


def _measure_left(dim: int, setting: Setting) -> pd.DataFrame:
    return train_xor(dim, device=setting.device).history.assign(panel="left", dim=dim, seed=0)


def _measure_right(dim: int, setting: Setting) -> pd.DataFrame:
    train = partial(train_xor, dim, batch=3 * dim, steps=40, stop_below=TARGET_ERROR, device=setting.device)
    return pd.concat(
        train(seed=seed).history.tail(1).assign(panel="right", dim=dim, seed=seed) for seed in range(_REPEATS)
    )


def _draw_figure(data: pd.DataFrame) -> Figure:
    figure = new_figure(10, 3.8)
    left, right = figure.subplots(1, 2)
    for colour, marker, (dim, run) in zip(
        COLOURS, MARKERS, data.query("panel == 'left'").groupby("dim"), strict=False
    ):
        left.plot(
            run["step"], run["test_error"], color=colour, marker=marker, markersize=4, label=f"d = {dim:,}"
        )
    left.set(xlabel="step", ylabel="test error", title="n = 6d, m = η = 20")
    left.yaxis.set_major_formatter(PercentFormatter(1, 0))
    steps = (
        data[(data["panel"] == "right") & (data["test_error"] < TARGET_ERROR)]
        .groupby("dim")["step"]
        .agg(["mean", "min", "max"])
    )
    right.plot(
        steps["mean"], color=COLOURS[0], marker="o", label=f"mean over the runs that got there, of {_REPEATS}"
    )
    right.fill_between(
        steps.index, steps["min"], steps["max"], color=COLOURS[0], alpha=0.15, label="their range"
    )
    right.set_xscale("log", base=2)
    right.set(
        xlabel="dimension d", ylabel="steps to 1% test error", title="n = 3d, m = η = 20", ylim=(0, None)
    )
    for ax in (left, right):
        ax.grid(alpha=0.25)
        ax.legend(fontsize="small")
    return figure


def _judge_figure(data: pd.DataFrame) -> list[Claim]:
    worst = data.query("panel == 'left'").groupby("dim")["test_error"].last().max()
    runs = data.query("panel == 'right'")
    reached = runs["test_error"] < TARGET_ERROR
    steps, missed = runs[reached].groupby("dim")["step"].mean(), int((~reached).sum())
    ratio = max(mean / log_steps(dim) for dim, mean in zip(steps.index.tolist(), steps, strict=True))
    span = f"d = {steps.index[0]} to {steps.index[-1]:,}"
    return [
        Claim(
            "Figure 4",
            "With n = 6d, log d steps reach almost zero error.",
            f"At worst {worst:.2%} after ⌈log2 d⌉ steps, for {span}.",
            at_most(worst, 0.01, 0.05),
        ),
        Claim(
            "Figure 4",
            "With n = 3d, the steps to 1% error grow as log d.",
            f"From {steps.iloc[0]:.1f} to {steps.iloc[-1]:.1f} steps, at most {ratio:.2f} times "
            f"log2 d. Runs that never got there: {missed} of {len(runs)}.",
            "fails" if missed > len(runs) / 10 else at_most(ratio, 0 if missed else 1, 2),
        ),
        Claim(
            "Theorem 2.4",
            "It succeeds with the stated probability once n ≥ d·ln¹⁴ d.",
            "The probability has an unknown o(1) term, and that batch is over 10¹⁰ rows at d = 64.",
            "cannot be tested",
        ),
    ]


def _table_tasks(setting: Setting) -> list[Task]:
    return [partial(_measure_method, method) for method in DIMS]


def _measure_method(method: str, setting: Setting) -> pd.DataFrame:
    dims = {method: DIMS[method][: 3 if setting.quick else None]}
    return measure_growth(dims, repeats=1 if setting.quick else 3, device=setting.device)


def _draw_table(data: pd.DataFrame) -> Figure:
    figure = new_figure(10, 3.8)
    for ax, cost in zip(figure.subplots(1, 2), ["steps", "samples"], strict=True):
        for colour, marker, (method, runs) in zip(
            COLOURS, MARKERS, data.query("reached").groupby("method", sort=False), strict=False
        ):
            ax.loglog(runs.groupby("dim")[cost].median(), color=colour, marker=marker, label=method)
        ax.set(xlabel="dimension d", ylabel=f"{cost} to 1% test error")
        ax.grid(alpha=0.25)
        ax.legend(fontsize="small")
    return figure


def _judge_table(data: pd.DataFrame) -> list[Claim]:
    stated = {
        "quadratic": ("The quadratic network", 1),
        "relu": ("Glasgow's ReLU network", 1),
        "kernel": ("The kernel regime", 2),
    }
    return [
        Claim(
            "Table 2",
            "{} needs about d^{} samples.".format(*stated[row["method"]]),
            "Samples grow as d^{samples_power:.2f} ± {samples_power_error:.2f}, "
            "and steps as d^{steps_power:.2f}.".format_map(row),
            at_most(abs(row["samples_power"] - stated[row["method"]][1]), 0.25, 0.5),
        )
        for row in fit_growth(data).to_dict("records")
    ]


FIGURE_4 = Study(
    "Figure 4",
    "The quadratic network on XOR. The left claim holds under 1% error and loosely under 5%; the "
    "right one within "
    "log2 d steps, and loosely within twice that or if up to a tenth of the runs never get there.",
    _figure_tasks,
    _draw_figure,
    _judge_figure,
)
TABLE_2 = Study(
    "Table 2",
    "All three methods trained to 1% error, as medians over seeds. A power holds within 0.25 of "
    "the stated one, "
    "which leaves room for logarithms, and loosely within 0.5.",
    _table_tasks,
    _draw_table,
    _judge_table,
)
