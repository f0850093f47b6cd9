"""Both classifiers with their defaults against scikit-learn's: test log loss, and time with a forecast."""

import warnings
from functools import partial

import pandas as pd
from datasets import CONFIRMING, TUNING, split
from measure import geometric_mean, show, timed
from rivals import RIVALS, mlp
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict

from gapcast import NetworkClassifier, TangentClassifier

OURS = {
    "tangent": lambda X, y: TangentClassifier().fit(X, y),
    "network": lambda X, y: NetworkClassifier().fit(X, y),
}
ROWS = 1000


def compare(name, seed, rivals=RIVALS):
    X, test_X, y, test_y = split(name, seed, ROWS)
    record = {"data": name, "rows": len(y)}
    for model, fit in (OURS | rivals).items():
        record[f"{model} s"], fitted = timed(partial(fit, X, y))
        record[model] = log_loss(test_y, fitted.predict_proba(test_X))
    if seed == 0:
        folds_time, _ = timed(lambda: cross_val_predict(mlp(), X, y, cv=5, method="predict_proba"))
        record |= {
            f"{model} speed-up": (record["MLP s"] + folds_time) / record[f"{model} s"] for model in OURS
        }
    return record


def run(seeds=3):
    warnings.simplefilter("ignore")
    compare("iris", 0)
    models, speed_ups = [*OURS, *RIVALS], [f"{model} speed-up" for model in OURS]
    tables = {}
    for title, names in [("tuning", TUNING), ("confirming", CONFIRMING)]:
        records = pd.DataFrame([compare(name, seed) for name in names for seed in range(seeds)])
        tables[title] = records.groupby("data", sort=False).mean()[["rows", *models, *speed_ups]]
        show(f"Test log loss on the {title} sets, and speed against the MLP with 5 folds", tables[title])
    tables["all"] = pd.concat(tables.values())
    summary = {
        title: {
            **table[models].mean().add_suffix(" mean loss"),
            **{f"{model} beats MLP on": (table[model] < table["MLP"]).mean() for model in OURS},
            **table[speed_ups].agg(geometric_mean),
        }
        for title, table in tables.items()
    }
    show("Summary", summary)
