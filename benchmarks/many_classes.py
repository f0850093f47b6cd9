"""Both classifiers with their forecasts on 10 to 100 classes, against the MLP with five folds."""

import warnings
from functools import partial

import pandas as pd
from measure import show, timed
from public_tables import split
from rivals import mlp
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict

from gapcast import NetworkClassifier, TangentClassifier

# The solver's tolerances for many classes were chosen on the first three, with seed 0.
TABLES = ["optdigits", "letter", "plant_margin", "mfeat_factors", "dry_bean"]
MODELS = {"network": NetworkClassifier, "tangent": TangentClassifier, "MLP": mlp}


def compare(name, seed):
    X, test_X, y, test_y = split(name, 1000, seed)
    record = {"table": name, "classes": len(set(y))}
    for model, make in MODELS.items():
        record[f"{model} s"], fitted = timed(partial(make().fit, X, y))
        record[f"{model} loss"] = log_loss(test_y, fitted.predict_proba(test_X), labels=fitted.classes_)
    record["its folds s"], _ = timed(lambda: cross_val_predict(mlp(), X, y, cv=5, method="predict_proba"))
    peer = record["MLP s"] + record["its folds s"]
    return record | {f"{model} speed-up": peer / record[f"{model} s"] for model in ("network", "tangent")}


def run(seeds=(1, 2, 3)):
    warnings.simplefilter("ignore")
    compare("segment", 0)
    records = pd.DataFrame([compare(name, seed) for name in TABLES for seed in seeds])
    show("1,000 rows, means of three splits", records.groupby("table", sort=False).mean())
