"""The forecast on real tables with groups or time, and on ordinary ones in which it should find nothing."""

import time
from unittest import mock

import numpy as np
import pandas as pd
from measure import show
from public_tables import names, read, split

from gapcast import KernelClassifier, NetworkClassifier, TangentClassifier

KINDS = {"kernel": KernelClassifier, "network": NetworkClassifier, "tangent": TangentClassifier}
OUTER_FOLDS = 5


def score(clf, test):
    forecast, error = clf.forecast_, 1 - clf.score(test.drop(columns="target"), test["target"])
    return {
        "true error": error,
        "forecast": forecast.error,
        "matching forecast": (forecast.batches or forecast).error,
        "second forecast": forecast.batches is not None,
        "interval held": forecast.error_interval[0] <= error <= forecast.error_interval[1],
    }


def new_groups(name, kind):
    """A fifth of the groups is the test set, in turn."""
    table = read(name)
    fold = pd.factorize(table["group"])[0] % OUTER_FOLDS
    for train, test in ((table[fold != each], table[fold == each]) for each in range(OUTER_FOLDS)):
        X, y = train.drop(columns=["target", "group"]), train["target"]
        yield "file order alone", score(kind().fit(X, y), test)
        shuffled = train.sample(frac=1, random_state=0)
        yield (
            "shuffled, with its column",
            score(kind().fit(shuffled.drop(columns="target"), shuffled["target"]), test),
        )
        yield "groups given", score(kind().fit(X, y, groups=train["group"]), test)


def later_rows(name, kind):
    """2,000 rows from before a cut, and the next fifth as long a time as the test set."""
    table = read(name)
    for cut in (np.array([0.4, 0.5, 0.6, 0.7, 0.8]) * len(table)).astype(int):
        train, test = table[:cut].sample(2000, random_state=0).sort_index(), table[cut : cut + cut // 5]
        X, y = train.drop(columns="target"), train["target"]
        yield "file order alone", score(kind().fit(X.drop(columns="time"), y), test)
        yield "with its column", score(kind().fit(X, y), test)
        yield "time given", score(kind().fit(X, y, time=X["time"]), test)


def cost_of_checks(name, kind):
    """Shuffled rows, on which the checks should find nothing. Their time is clocked inside the fit."""
    from gapcast.estimators import base
    from gapcast.fitting.batches import BatchScreen
    from gapcast.training import rows

    X, _, y, _ = split(name, 1000, seed=1)
    spent = []

    def clocked(owner, function):
        real = getattr(owner, function)

        def call(*given):
            started, found = time.perf_counter(), real(*given)
            spent.append(time.perf_counter() - started)
            return found

        return mock.patch.object(owner, function, call)

    with (
        clocked(BatchScreen, "suspicions"),
        clocked(rows.TrainingRows, "_with_near_copies"),
        clocked(rows, "find_copies"),
        clocked(base, "find_groupings"),
    ):
        started, clf = time.perf_counter(), kind().fit(X, y)
    whole, sample = time.perf_counter() - started, clf.result_.sample
    return {
        "share of the fit": sum(spent) / (whole - sum(spent)),
        "found": sample.related or sample.near_copies or "",
    }


def run():
    tables = {"vowel_group": new_groups, "parkinsons_group": new_groups, "electricity_time": later_rows}
    records = [
        {"table": name, "told": told, "model": model, **scores}
        for name, ways in tables.items()
        for model, kind in KINDS.items()
        for told, scores in ways(name, kind)
    ]
    show("Means of five splits", pd.DataFrame(records).groupby(["table", "told", "model"], sort=False).mean())
    costs = pd.DataFrame(
        {(model, name): cost_of_checks(name, kind) for model, kind in KINDS.items() for name in names()}
    ).T
    show("Ordinary tables in which something was found", costs[costs["found"] != ""])
    shares = costs[costs["found"] == ""]["share of the fit"].astype(float).groupby(level=0)
    show("The checks' time in the others", shares.agg(["size", "median", "mean", "max"]))
