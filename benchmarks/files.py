"""Eight public files: each forecast against an outer cross-validation of `gapcast fit` and `predict`."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import show
from sklearn.model_selection import StratifiedGroupKFold
from typer.testing import CliRunner

from gapcast.cli.app import app
from gapcast.data.tables import find_target
from gapcast.io.formats import ReadOptions, read_table
from gapcast.io.spelling import label_key

FILES = {
    "penguins_raw.csv": ("Species", []),
    "sonar.csv": ("61", []),
    "glass.data": ("11", []),
    "horse-colic.csv": ("24", ["--drop", "25-27"]),
    "winequality-red.csv": ("quality", []),
    "Colon.arff": ("class", []),
    "heart_scale": ("label", []),
    "Raisin_Dataset.xlsx": ("Class", []),
}


def gapcast(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def outer_scores(path, target, options, folder):
    """Ten folds, written as shuffled CSV files. Equal rows stay together, as they would not recur."""
    table = read_table(path, ReadOptions(target))
    labels = table.cells[find_target(table, target)].astype(str).map(label_key).to_numpy()
    groups = pd.factorize(table.cells.astype(object).fillna("").astype(str).agg(",".join, axis=1))[0]
    losses, errors, rng = [], [], np.random.default_rng(0)
    for train, test in StratifiedGroupKFold(10, shuffle=True, random_state=0).split(labels, labels, groups):
        for name, rows in [("train.csv", rng.permutation(train)), ("test.csv", test)]:
            table.cells.iloc[rows].to_csv(folder / name, index=False, header=table.has_header)
        gapcast(
            "fit",
            folder / "train.csv",
            "--target",
            target,
            *options,
            "--out",
            folder / "run",
            "--overwrite",
            "--no-report",
        )
        result = gapcast("predict", folder / "run", folder / "test.csv")
        truth = pd.Index(map(label_key, result["classes"])).get_indexer(labels[test])
        probabilities = np.array(result["probabilities"])
        losses += list(-np.log(probabilities[np.arange(len(test)), truth]))
        errors += list(probabilities.argmax(1) != truth)
    return np.mean(losses), np.mean(errors)


def run():
    rows = {}
    for name, (target, options) in FILES.items():
        path = Path(os.environ["GAPCAST_DATA_DIR"]) / "tables" / name
        with tempfile.TemporaryDirectory() as folder:
            result = gapcast("fit", path, "--target", target, *options, "--out", Path(folder) / "all")
            loss, error = outer_scores(path, target, options, Path(folder))
        forecast = result["forecast"]
        rows[name] = {
            "seconds": result["seconds"],
            **dict(zip(["loss", "low", "high"], [forecast["loss"], *forecast["loss_interval"]], strict=True)),
            "outer loss": loss,
            **dict(
                zip(["error", "from", "to"], [forecast["error"], *forecast["error_interval"]], strict=True)
            ),
            "outer error": error,
        }
    show("Forecasts against an outer cross-validation", pd.DataFrame(rows).T)
