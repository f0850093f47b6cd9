"""The forecast against the true loss on unseen rows, beside cross-validation and a holdout.

Both rivals really retrain the same estimator, for the steps that the full run took.
"""

import numpy as np
import pandas as pd
from datasets import load
from joblib import Parallel, delayed
from measure import show
from problems import images
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold, train_test_split

from gapcast import NetworkClassifier, TangentClassifier

# Large enough to leave thousands of rows for the truth.
SOURCES = [
    "magic",
    "phoneme",
    "spambase",
    "satimage",
    "penbased",
    "optdigits",
    "chess",
    "letter",
    "fashion 0/6",
]
NOISES = [0.0, 0.0, 0.1, 0.25, 0.5]
# The intervals' inflation factor was chosen on runs 0 to 239.
RUNS = range(1000, 1240)


def two_class_source(name):
    if name == "fashion 0/6":
        X, signs = images("fashion-mnist", (0, 6))[0]
        return X.reshape(-1, 7, 4, 7, 4).mean((2, 4)).reshape(len(X), -1), (signs > 0).astype(int)
    X, y = load(name)
    distinct = np.sort(np.unique(X, axis=0, return_index=True)[1])
    return X[distinct], (y[distinct] > (y.max() - 1) // 2).astype(int)


def draw_case(number):
    rng = np.random.default_rng(number)
    case = {
        "source": SOURCES[number % len(SOURCES)],
        "noise": NOISES[number % len(NOISES)],
        "model": "network" if number % 2 else "tangent",
        "rows": rng.choice([100, 200, 500, 1000, 4000], p=[0.3, 0.3, 0.2, 0.14, 0.06]),
        "width": rng.choice([50, 100, 300, 1000]),
        "steps": rng.choice(["auto", "short", "overfit"], p=[0.45, 0.15, 0.4]),
    }
    if case["rows"] == 4000 and case["source"] not in ("magic", "penbased", "letter", "fashion 0/6"):
        case["source"] = "magic"
    # Eleven real refits of the largest networks would take most of the benchmark's time.
    if case["model"] == "network":
        case["width"] = min(case["width"], max(50, 100_000 // case["rows"]))
    return case, rng


def row_losses(clf, X, y):
    return -clf.predict_log_proba(X)[np.arange(len(y)), y]


def one_run(number):
    case, rng = draw_case(number)
    X, y = two_class_source(case["source"])
    order = rng.permutation(len(y))
    X, y = X[order], y[order] ^ (rng.random(len(y)) < case["noise"])
    rows = case["rows"]
    X, y, test_X, test_y = X[:rows], y[:rows], X[rows : rows + 8000], y[rows : rows + 8000]
    kind, overfit = (
        (NetworkClassifier, 30_000) if case["model"] == "network" else (TangentClassifier, 500_000)
    )
    steps = {"auto": "auto", "short": 200, "overfit": overfit}[case["steps"]]
    clf = kind(width=case["width"], steps=steps, random_state=number).fit(X, y)

    def retrained(train, left_out):
        twin = clone(clf).set_params(steps=clf.steps_, step_size=clf.step_size_, forecast=None)
        return row_losses(twin.fit(X[train], y[train]), X[left_out], y[left_out])

    folds = StratifiedKFold(10, shuffle=True, random_state=number).split(X, y)
    truth, error = row_losses(clf, test_X, test_y).mean(), 1 - clf.score(test_X, test_y)
    forecast = clf.forecast_
    return case | {
        "truth": truth,
        "forecast": forecast.loss - truth,
        "10-fold": np.concatenate([retrained(*fold) for fold in folds]).mean() - truth,
        "holdout": retrained(*train_test_split(np.arange(rows), test_size=0.2, random_state=number)).mean()
        - truth,
        "loss covered": forecast.loss_interval[0] <= truth <= forecast.loss_interval[1],
        "error covered": forecast.error_interval[0] <= error <= forecast.error_interval[1],
        "width of interval": np.ptp(forecast.loss_interval),
        "method": forecast.method,
        "forecast error": forecast.error,
        "error high": forecast.error_interval[1],
    }


def summarise(runs):
    errors = runs[["forecast", "10-fold", "holdout"]].abs().mean()
    return pd.Series(
        {
            "runs": len(runs),
            "bias": runs["forecast"].mean(),
            "MAE": errors["forecast"],
            "/ 10-fold": errors["forecast"] / errors["10-fold"],
            "/ holdout": errors["forecast"] / errors["holdout"],
            **runs[["loss covered", "error covered", "width of interval"]].mean(),
        }
    )


def report(runs):
    show("All runs", summarise(runs).to_frame().T)
    for family in ("model", "method", "steps", "noise", "rows", "width", "source"):
        show(f"By {family}", runs.groupby(family).apply(summarise, include_groups=False))
    show(
        "Forecast error on random labels",
        runs[runs["noise"] == 0.5].groupby("steps")["forecast error"].agg(["size", "mean", "sem"]),
    )
    random = runs[runs["noise"] == 0.5]
    print(
        f"\nRandom labels: mean forecast error {random['forecast error'].mean():.3f} "
        f"± {random['forecast error'].sem():.3f}; the interval is below 50% in "
        f"{(random['error high'] < 0.5).sum()} of {len(random)} runs."
    )


def run():
    report(pd.DataFrame(Parallel(n_jobs=-1)(delayed(one_run)(number) for number in RUNS)))
