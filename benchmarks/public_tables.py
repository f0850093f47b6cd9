"""The public benchmark tables, from the folder `bench` in GAPCAST_DATA_DIR. Its index.csv credits each."""

import os
from functools import cache
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

FOLDER = Path(os.environ.get("GAPCAST_DATA_DIR") or Path(__file__).parents[2] / "shared" / "data") / "bench"
# A test set of this size measures a loss to a few percent.
TEST_ROWS = 5000


@cache
def index():
    return pd.read_csv(FOLDER / "index.csv").set_index("name")


def names(**where):
    """Those in the folder `tables` whose entries in the index equal `where`, such as classes=2."""
    rows = index().query("folder == 'tables'")
    return [name for name, row in rows.iterrows() if all(row[key] == value for key, value in where.items())]


@cache
def read(name):
    """The whole table, in its source's order, with the label as `target`."""
    path = FOLDER / index().loc[name, "folder"] / f"{name}.csv.gz"
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


def split(name, rows=1000, seed=0):
    """X, test X, y and test y. No test row copies a training row, and a fair share is left to test on."""
    X, y = read(name).drop(columns="target"), read(name)["target"].to_numpy()
    first = ~X.duplicated().to_numpy()
    rows = min(rows, int((0.7 if rows <= 1000 else 0.82) * first.sum()))
    X, test_X, y, test_y = train_test_split(
        X[first], y[first], train_size=rows, stratify=y[first], random_state=seed
    )
    return X, test_X[:TEST_ROWS], y, test_y[:TEST_ROWS]
