"""Figures 1 to 3: one run's curves beside Eq. 8, Eq. 5 and the forecast."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from gapcast.estimators.network import NetworkClassifier
from gapcast.plots.style import COLOURS, gap_axis, new_figure, step_axis
from gapcast.settings import Scaling
from gapcast.studies.study import PAPER, SCALES, Claim, Setting, Study, Task, Verdict, at_most, pixels
from gapcast.theory.gap import GapFormulas

_STEPS: dict[Scaling, int] = {"none": 100, "unit": 10_000}
_LINES: dict[str, Any] = {"measured": "-", "Eq. 8": "--", "Eq. 5": "-.", "forecast": ":"}
_BLIND = math.log(2)


@dataclass(frozen=True)
class Experiment:
    source: str
    data: str
    classes: tuple[range, range]
    rows: int
    runs: tuple[tuple[int, float], ...]
    """Widths and step sizes."""

    def tasks(self, setting: Setting) -> list[Task]:
        return [partial(self.measure, scaling, *run) for scaling in _STEPS for run in self.runs]

    def measure(self, scaling: Scaling, width: int, step_size: float, setting: Setting) -> pd.DataFrame:
        train, test = setting.images(self.data, *self.classes)
        train = train.sample(self.rows // 20 if setting.quick else self.rows, seed=0)
        test = test.sample(500, seed=0) if setting.quick else test
        chosen: dict[str, Any] = {
            "scaling": scaling,
            "width": width // 10 if setting.quick else width,
            "step_size": step_size,
        }
        clf = NetworkClassifier(**PAPER, **chosen, steps=_STEPS[scaling], folds=5, device=setting.device)
        history = clf.fit(*pixels(train), eval_set=pixels(test)).history_
        formulas = GapFormulas.of_result(clf.result_)
        assert formulas
        # The paper plots Eq. 8 whatever the step size.
        return history.drop(columns="gap_bound_eq8", errors="ignore").assign(
            eq8=formulas.eq8(history["summed_loss"]),
            rows=len(train.labels),
            **chosen,
            step_factor=formulas.step_factor,
        )

    def judge(self, data: pd.DataFrame) -> list[Claim]:
        claims = []
        for scaling, scale in SCALES.items():
            ends = data[data["scaling"] == scaling].groupby(["width", "step_size"]).last()
            theory = ends["train_loss"] + ends["eq8"]
            ratios, ours = theory / ends["test_loss"], ends["forecast_loss"] / ends["test_loss"]
            eq5 = (ends["train_loss"] + ends["gap_bound"]) / ends["test_loss"]
            vacuous = bool((theory >= _BLIND).any())
            verdict: Verdict = (
                "fails" if vacuous else at_most(max(ratios.max(), 1 / ratios.min()), 1.25, math.inf)
            )
            measured = (
                f"It ends at {_both(ratios)} times the test loss{', and is vacuous' if vacuous else ''}. "
                f"Eq. 5 ends at {_both(eq5)}, and the "
                f"forecast at {_both(ours)}. η(G0 + 1/4)² is {_both(ends['step_factor'])}, and "
                "Eq. 8 needs at most 1."
            )
            claims.append(
                Claim(
                    self.source,
                    f"Training loss plus Eq. 8 is close to the test loss ({scale}).",
                    measured,
                    verdict,
                )
            )
        return claims

    def study(self, classes: str) -> Study:
        method = (
            f"{classes}, two hidden softplus layers. The paper gives neither the classes, the "
            "input scale nor the "
            f"steps; these take {_STEPS['none']} steps on pixels in [0, 1] and {_STEPS['unit']:,} "
            "on unit rows, and show "
            "both. The claim holds if every run ends within a factor of 1.25, and fails if one ends vacuous."
        )
        return Study(self.source, method, self.tasks, draw, self.judge, self.data)


def _both(values: pd.Series) -> str:
    return " and ".join(f"{value:.3g}" for value in values)


def draw(data: pd.DataFrame) -> Figure:
    figure = new_figure(13, 6.6)
    handles = {}
    for (scaling, scale), axes in zip(SCALES.items(), figure.subplots(2, 4), strict=True):
        distance, train, test, gap = axes
        runs = data[data["scaling"] == scaling]
        for colour, (_, run) in zip(COLOURS, runs.groupby(["width", "step_size"]), strict=False):
            label = "m = {width}, η = {step_size:g}".format_map(run.iloc[0])
            (handles[label],) = distance.plot(run["step"], run["distance"], color=colour)
            train.plot(run["step"], run["train_loss"], color=colour)
            gaps = [run["gap"], run["eq8"], run["gap_bound"], run["forecast_loss"] - run["train_loss"]]
            for style, values in zip(_LINES.values(), gaps, strict=True):
                test.plot(run["step"], run["train_loss"] + values, color=colour, linestyle=style)
                gap.plot(run["step"], values, color=colour, linestyle=style)
        test.set_yscale("log")
        test.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        test.yaxis.set_major_formatter("{x:g}")
        test.yaxis.set_minor_formatter("")
        top = max(1.5, test.get_ylim()[1])
        test.axhspan(_BLIND, top, color="0.92", linewidth=0, zorder=0)
        test.set_ylim(None, top)
        gap_axis(gap)
        for ax, name in zip(
            axes, ["‖w − w₀‖", "training loss", "test loss", "test loss − training loss"], strict=True
        ):
            step_axis(ax, runs["step"].max())
            ax.set(ylabel=name, title=f"{scale}, n = {runs['rows'].iloc[0]:,}")
    handles |= {name: Line2D([], [], color="black", linestyle=style) for name, style in _LINES.items()}
    handles["vacuous"] = Line2D([], [], color="0.92", linewidth=9)
    figure.legend(
        list(handles.values()), list(handles), loc="outside lower center", ncols=len(handles), frameon=False
    )
    return figure


_PAIR, _CLOTHES = (range(1), range(1, 2)), "FashionMNIST T-shirts against trousers"
FIGURE_1 = Experiment("Figure 1", "fashion-mnist", _PAIR, 12_000, ((500, 0.01), (500, 0.1))).study(_CLOTHES)
FIGURE_2 = Experiment("Figure 2", "fashion-mnist", _PAIR, 4000, ((250, 0.02), (500, 0.02))).study(_CLOTHES)
FIGURE_3 = Experiment("Figure 3", "mnist", _PAIR, 2000, ((300, 0.02), (600, 0.02))).study(
    "MNIST digits 0 against 1"
)
