"""Theorem 2.3: the excess loss after √n steps, on noisy data whose optimum is known."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit, rel_entr

from gapcast.arrays import Floats
from gapcast.estimators.network import NetworkClassifier
from gapcast.plots.style import BLUE, new_figure
from gapcast.studies.study import Claim, Setting, Study, at_most, power


def _draw_rows(rows: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Points on the sphere, and each one's true chance of the label 1."""
    X = rng.normal(size=(rows, 3))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return X, expit(2 * X[:, 0])


def _measure(setting: Setting) -> pd.DataFrame:
    rng, records = np.random.default_rng(0), []
    test, truth = _draw_rows(20_000, rng)
    for rows in (100 * 4**level for level in range(3 if setting.quick else 6)):
        for seed in range(2 if setting.quick else 5):
            X, chances = _draw_rows(rows, rng)
            clf = NetworkClassifier(
                width=128,
                depth=1,
                scaling="unit",
                steps="sqrt",
                forecast=None,
                random_state=seed,
                device=setting.device,
            )
            stated = clf.fit(X, rng.random(rows) < chances).predict_proba(test)
            excess = rel_entr(np.c_[1 - truth, truth], stated).sum(1).mean()
            records.append({"rows": rows, "seed": seed, "steps": clf.steps_, "excess_loss": excess})
    return pd.DataFrame(records)


def _draw(data: pd.DataFrame) -> Figure:
    figure, means = new_figure(10, 3.8), data.groupby("rows")["excess_loss"].mean()
    ax, rows = figure.subplots(), means.index.to_numpy()
    ax.scatter(data["rows"], data["excess_loss"], color=BLUE, alpha=0.35, s=14, label="single runs")
    ax.loglog(means, color=BLUE, marker="o", label=f"mean, fitted slope {power(rows, means)[0]:.2f}")
    ax.loglog(
        rows,
        means.iloc[0] * (rows / rows[0]) ** -0.5,
        color="black",
        linestyle="--",
        label="the theorem's slope, −0.5",
    )
    ax.set(xlabel="training rows n", ylabel="test loss above the optimum, at T = √n")
    ax.grid(alpha=0.25)
    ax.legend(fontsize="small")
    return figure


def _judge(data: pd.DataFrame) -> list[Claim]:
    means = data.groupby("rows")["excess_loss"].mean()
    slope, error = power(means.index, means)
    measured = f"It goes as n^{slope:.2f} ± {error:.2f}, from n = {means.index[0]} to {means.index[-1]:,}."
    return [
        Claim(
            "Theorem 2.3",
            "The excess loss at T = √n falls at least as 1/√n.",
            measured,
            at_most(slope, -0.45, -0.25),
        )
    ]


THEOREM_2_3 = Study(
    "Theorem 2.3",
    "Points on the sphere in three dimensions, with P(y = 1) = sigmoid(2x₁), one hidden layer of "
    "128 units and the descent "
    "lemma's step size. The claim holds at a slope below −0.45, and loosely below −0.25.",
    lambda _: [_measure],
    _draw,
    _judge,
)
