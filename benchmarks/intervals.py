"""How often the forecast's intervals hold the truth in each family of tables, and how close its point is."""

import numpy as np
import pandas as pd
from families import FAMILIES
from joblib import Parallel, delayed
from measure import show

from gapcast import KernelClassifier, NetworkClassifier, TangentClassifier

# The checks' thresholds were chosen on seeds below 2,000.
SEEDS = range(2000, 2300)


def one_run(family, seed, kernel):
    case = family(np.random.default_rng([seed, FAMILIES.index(family)]))
    kind = KernelClassifier if kernel else NetworkClassifier if seed % 4 == 0 else TangentClassifier
    clf = kind(random_state=seed).fit(case.X, case.y, **case.options)
    logs, labels = clf.predict_log_proba(case.test_X), clf.classes_.searchsorted(case.test_y)
    loss, error = -logs[np.arange(len(labels)), labels].mean(), np.mean(logs.argmax(1) != labels)
    forecast = clf.forecast_
    matching = forecast.batches or forecast
    record = {
        "family": family.__name__,
        "seed": seed,
        "loss held": forecast.loss_interval[0] <= loss <= forecast.loss_interval[1],
        "error held": forecast.error_interval[0] <= error <= forecast.error_interval[1],
        "true error": error,
        "its forecast": matching.error,
        "off by": abs(matching.error - error),
        "second forecast": forecast.batches is not None,
        "copies found": clf.copies_ + clf.near_copies_ > 0,
        "width": np.ptp(matching.narrow_error_interval),
        "widened by": np.ptp(forecast.error_interval) / np.ptp(forecast.narrow_error_interval),
    }
    if case.true_groups is not None:
        told = kind(random_state=seed).fit(case.X, case.y, groups=case.true_groups).forecast_
        record["width with true groups"] = np.ptp(told.error_interval)
    return record


def measure(families, seeds, kernel):
    runs = Parallel(n_jobs=-1)(
        delayed(one_run)(family, seed, kernel) for family in families for seed in seeds
    )
    return pd.DataFrame(runs)


def report(runs):
    means = runs.drop(columns="seed").groupby("family", sort=False).mean()
    means["off by"] /= means["true error"]
    if "width with true groups" in means:
        means["width / true groups'"] = means["width"] / means.pop("width with true groups")
    show(f"Means of {runs['seed'].nunique()} runs. The distance from the truth is a share of it", means)


def on_random_labels(seed, rows, columns):
    rng = np.random.default_rng(seed)
    forecast = KernelClassifier().fit(rng.normal(size=(rows, columns)), rng.integers(2, size=rows)).forecast_
    return {"loss": forecast.loss, "error": forecast.error}


def random_labels():
    for rows, columns in [(200, 10), (100, 5000)]:
        runs = Parallel(n_jobs=-1)(delayed(on_random_labels)(seed, rows, columns) for seed in SEEDS)
        show(f"Random labels, {rows} rows of {columns:,} columns", pd.DataFrame(runs).agg(["mean", "sem"]))


def run():
    random_labels()
    for kernel in (True, False):
        print(
            "\nThe kernel model"
            if kernel
            else "\nThe network in a quarter of the runs, else the tangent model"
        )
        report(measure(FAMILIES, SEEDS, kernel))
