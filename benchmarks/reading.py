"""The whole `gapcast predict` command, against a script that does the same with a scikit-learn pipeline.

The kernel model's peer is the same script with CatBoost.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from measure import call, command, process, show

SCRIPT = """
import sys, joblib, pandas as pd
pipeline, rows = joblib.load(sys.argv[1]), pd.read_csv(sys.argv[2])
if "day" in rows:
    rows["day"] = pd.to_datetime(rows["day"]).astype("int64")
table = pd.DataFrame(pipeline.predict_proba(rows), columns=pipeline.classes_)
table.insert(0, "prediction", pipeline.classes_[table.to_numpy().argmax(1)])
table.to_csv("out.csv", index=False)
print("{}")
"""
MODELS = ("kernel", "network", "tangent")


def table(rows, mixed, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 50)).round(5)).add_prefix("x")
    label = np.where(frame["x0"] + frame["x1"] ** 2 > 1, "yes", "no")
    if mixed:
        for name in frame.columns[40:48]:
            frame[name] = pd.Categorical.from_codes(
                rng.integers(0, 5, rows), ["ash", "birch", "elm", "fir", "oak"]
            )
        frame["x48"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1500, rows), "D")
        frame["x49"] = frame["x49"].mask(rng.random(rows) < 0.1)
        frame = frame.rename(columns={"x48": "day"})
    return frame.assign(label=label)


def write(frame, path):
    pyarrow.csv.write_csv(pa.table(frame), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def fit_pipeline(path):
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    rows = pd.read_csv(path)
    X, steps = rows.drop(columns="label"), StandardScaler()
    if "day" in X:
        X["day"] = pd.to_datetime(X["day"]).astype("int64")
        steps = make_column_transformer(
            (make_pipeline(SimpleImputer(), steps), make_column_selector(dtype_include="number")),
            remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        )
    with warnings.catch_warnings(action="ignore"):
        return make_pipeline(steps, MLPClassifier(random_state=0)).fit(X, rows["label"])


def fit_catboost(path):
    from catboost import CatBoostClassifier

    X = pd.read_csv(path)
    y = X.pop("label")
    if "day" in X:
        X["day"] = pd.to_datetime(X["day"]).astype("int64")
    categories = list(X.select_dtypes(exclude="number"))
    return CatBoostClassifier(cat_features=categories, verbose=0, allow_writing_files=False).fit(X, y)


def prepare(folder, mixed):
    write(table(1000, mixed, seed=0), f"{folder}/train.csv")
    joblib.dump(fit_pipeline(f"{folder}/train.csv"), f"{folder}/pipeline")
    joblib.dump(fit_catboost(f"{folder}/train.csv"), f"{folder}/catboost")
    for model in MODELS:
        command(f"fit {folder}/train.csv --model {model} --no-report --out {folder}/{model} --json")


def write_new_rows(path, rows, mixed):
    write(table(rows, mixed, seed=1).drop(columns="label"), path)


def measure(folder, rows, mixed):
    path = folder / "rows.csv"
    call("reading", "write_new_rows", str(path), rows, mixed)
    contenders = {
        "script": lambda: process([sys.executable, "-c", SCRIPT, folder / "pipeline", path]),
        "CatBoost": lambda: process([sys.executable, "-c", SCRIPT, folder / "catboost", path]),
        "kernel": lambda: command(f"predict {folder}/kernel {path} --out out.csv --json"),
        "network": lambda: command(f"predict {folder}/network {path} --out out.csv --json"),
        "tangent": lambda: command(f"predict {folder}/tangent {path} --out out.csv --json"),
    }
    rounds = [{name: run()[:2] for name, run in contenders.items()} for _ in range(3 if rows > 1000 else 9)]
    seconds, peaks = (pd.DataFrame(rounds).map(lambda pair, at=at: pair[at]).median() for at in (0, 1))
    shares = (seconds / seconds["script"])[list(MODELS)]
    seconds["kernel / CatBoost"] = seconds["kernel"] / seconds["CatBoost"]
    return {**seconds, **shares.add_suffix(" / script"), **peaks.add_suffix(" GB")}


def run():
    results = {}
    for mixed in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            # In processes of their own, since a child's peak memory starts from this one's.
            call("reading", "prepare", folder, mixed)
            for rows in (100, 1_000_000):
                results[f"{'mixed' if mixed else 'numbers'}, {rows:,}"] = measure(Path(folder), rows, mixed)
    show("Predicting a CSV file of 50 columns: medians of alternating rounds", pd.DataFrame(results).T)
