"""The kernel model with its forecast, against one fit of each peer, on tables that it was not tuned on."""

import tempfile
import warnings
from functools import partial

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from joblib import Parallel, cpu_count, delayed
from lightgbm import LGBMClassifier
from measure import command, geometric_mean, show, timed
from public_tables import names, split
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_iris
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from gapcast import KernelClassifier

# The model was tuned on these: every other table by name, of two classes and of many, and hypothyroid.
TUNING = """adult blood_transfusion coupon cylinder_bands jm1 online_shoppers qsar_biodeg spambase wilt
arrhythmia cmc gene_srbct letter mfeat_factors page_blocks segment steel_plates hypothyroid""".split()  # noqa: SIM905
SIZES = (1000, 5000, 15_000)
# A table counts at a larger size if it has this share of the rows to train on.
FILLED = 0.7


def text_columns(X):
    return [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]


def for_catboost(X, _):
    return X.assign(**{name: X[name].astype(object).fillna("?").astype(str) for name in text_columns(X)})


def with_categories(X, training):
    # scikit-learn's boosting fails on a column that is all gaps.
    training = training.dropna(axis=1, how="all")
    X = X[training.columns]
    kinds = {name: pd.CategoricalDtype(training[name].dropna().unique()) for name in text_columns(training)}
    return X.astype(kinds).set_axis([f"x{index}" for index in range(X.shape[1])], axis=1)


def logistic_regression():
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    return make_pipeline(columns, LogisticRegressionCV(scoring="neg_log_loss"))


def contenders(X, threads):
    """Each model, and how its users pass it a table."""
    quiet = {"verbose": 0, "allow_writing_files": False}
    return {
        "gapcast": (KernelClassifier(), lambda rows, _: rows),
        "CatBoost": (
            CatBoostClassifier(cat_features=text_columns(X), thread_count=threads, **quiet),
            for_catboost,
        ),
        "LightGBM": (LGBMClassifier(n_jobs=threads, verbose=-1), with_categories),
        "HistGradientBoosting": (HistGradientBoostingClassifier(random_state=0), with_categories),
        "logistic regression": (logistic_regression(), lambda rows, _: rows),
    }


def compare(name, rows, seed, threads):
    warnings.simplefilter("ignore")
    # Loads the compiled trees, as the peers' libraries have been loaded.
    KernelClassifier().fit(*load_iris(return_X_y=True))
    X, test_X, y, test_y = split(name, rows, seed)
    classes, y = np.unique(y, return_inverse=True)
    test_y, records = classes.searchsorted(test_y), []
    for model, (estimator, prepare) in contenders(X, threads).items():
        with threadpool_limits(threads):
            seconds, _ = timed(partial(estimator.fit, prepare(X, X), y))
        chances = estimator.predict_proba(prepare(test_X, X))
        record = {
            "table": name,
            "classes": "two" if len(classes) == 2 else "many",
            "seed": seed,
            "model": model,
            "seconds": seconds,
            "loss": log_loss(test_y, chances, labels=range(len(classes))),
            "error": np.mean(chances.argmax(1) != test_y),
            "AUC": np.mean(
                [roc_auc_score(test_y == label, chances[:, label]) for label in np.unique(test_y)]
            ),
        }
        if forecast := getattr(estimator, "forecast_", None):
            low, high = forecast.loss_interval
            record |= {
                "forecast / loss": forecast.loss / record["loss"],
                "held": low <= record["loss"] <= high,
            }
        records.append(record)
    return records


def report(title, records):
    tables = records.drop(columns="seed").groupby(["model", "classes", "table"]).mean()
    peer = tables.loc["CatBoost"]
    beside = peer.loc[tables.index.droplevel("model")].set_axis(tables.index)
    tables["loss ratio"], tables["speed"] = (
        tables["loss"] / beside["loss"],
        beside["seconds"] / tables["seconds"],
    )
    show(f"{title}: gapcast on each table", tables.loc["gapcast"].assign(peer_seconds=peer["seconds"]))
    tables = tables.reset_index()
    summary = pd.concat([tables, tables.assign(classes="all")]).groupby(["classes", "model"])
    columns = {
        "tables": ("loss", "size"),
        "loss ratio": ("loss ratio", geometric_mean),
        "lower on": ("loss ratio", lambda ratios: (ratios < 1).sum()),
        "worst": ("loss ratio", "max"),
        "error": ("error", "mean"),
        "AUC": ("AUC", "mean"),
        "speed": ("speed", geometric_mean),
    }
    show(f"{title}: against CatBoost", summary.agg(**columns))


def measure(rows, threads, seeds=(1, 2, 3)):
    """On one thread, each core takes a table at a time."""
    tables = [name for name in names() if name not in TUNING]
    tables = [name for name in tables if rows == SIZES[0] or len(split(name, rows)[0]) >= FILLED * rows]
    jobs = (delayed(compare)(name, rows, seed, threads) for seed in seeds for name in tables)
    records = [record for each in Parallel(cpu_count() // threads)(jobs) for record in each]
    report(f"Up to {rows:,} rows, {threads} threads, {len(seeds)} splits", pd.DataFrame(records))


def peak_memory(rows=SIZES[-1]):
    X, _, y, _ = split("bank_marketing", rows)
    with tempfile.TemporaryDirectory() as folder:
        X.assign(target=y).to_csv(f"{folder}/table.csv", index=False)
        seconds, peak, _ = command(f"fit {folder}/table.csv --json")
    print(f"\nThe whole command on {len(X):,} rows: {seconds:.0f} s, {peak:.2f} GB")


def run():
    peak_memory()
    for rows in SIZES:
        for threads in (1, cpu_count()):
            measure(rows, threads)
