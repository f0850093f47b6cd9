"""Every feature from Python and from the command line, at a usual size and at ten times each dimension.

The tables are synthetic, and nothing was tuned on them. Every figure comes from a new process.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from jobs import SEEDS, WIDTHS
from measure import call, command, process, show

SIZES = {
    "usual": (500, 20, 2),
    "10x rows": (5000, 20, 2),
    "10x columns": (500, 200, 2),
    "10x classes": (500, 20, 20),
}
NEW_ROWS = 40
"""For each training row."""


def write_tables(folder, rows, columns, classes):
    """Two clusters a class, in a space of eight dimensions that the columns mix with noise."""
    rng = np.random.default_rng(2027)
    centres, mixing = rng.normal(size=(2 * classes, 8)), rng.normal(size=(8, columns))
    for name, count in [("train", rows), ("new", NEW_ROWS * rows)]:
        clusters = rng.integers(0, len(centres), count)
        X = (centres[clusters] + 0.7 * rng.normal(size=(count, 8))) @ mixing + rng.normal(
            size=(count, columns)
        )
        table = pd.DataFrame(X.round(4)).add_prefix("x").assign(label=clusters % classes)
        table.to_csv(Path(folder, f"{name}.csv"), index=False)


def job(name, folder, *arguments):
    whole, peak, seconds = call("jobs", "seconds", name, folder, *arguments)
    return {"s": seconds, "GB": peak, "process s": whole}


def compare(ours, arguments=None, peer=None):
    """`arguments` are those of the command that does the same, or its result."""
    row = {"Python s": ours["s"], "Python GB": ours["GB"]}
    if arguments:
        row["command s"], row["command GB"], _ = (
            command(arguments) if isinstance(arguments, str) else arguments
        )
    if peer:
        row |= {f"peer {name}": value for name, value in peer.items()} | {"speed-up": peer["s"] / ours["s"]}
    return row


def measure(folder, classes):
    mlp, rows = job("fit_peer", folder), {}
    for model in ("tangent", "network"):
        fitted = command(f"fit {folder}/train.csv --model {model} --out {folder}/{model} --no-report --json")
        rows[f"fit {model}"] = compare(job("fit", folder, model), fitted, mlp)
    gradients = (
        fitted[2]["gradients"] * (fitted[2]["forecast"]["folds"] + 1) * (1 if classes == 2 else classes)
    )
    rows["fit network"]["floor s"] = job("products", folder, gradients)["s"]
    job("keep_peer", folder)
    predicting = f"predict {folder}/network {folder}/new.csv --out out.csv --json"
    rows["predict"] = compare(job("predict", folder), predicting, job("predict_peer", folder))
    rows["save and load"] = compare(job("store", folder), peer=job("store_peer", folder))
    for name in ("audit", "report"):
        rows[name] = compare(job(name, folder), f"{name} {folder}/network --json")
    # The audit's yardstick is 200 steps of the one run.
    rows["audit"]["floor s"] = rows["fit network"]["floor s"] / gradients * 200
    grid = " ".join([*(f"--width {each}" for each in WIDTHS), *(f"--seed {each}" for each in SEEDS)])
    sweeping = f"sweep {folder}/train.csv --model tangent {grid} --json"
    rows["sweep"] = compare(job("sweep", folder), sweeping, job("sweep_peer", folder))
    for name in ("module", "ntk", "sharpness") if classes == 2 else ("module",):
        rows[name] = compare(job(name, folder), peer=job(f"{name}_peer", folder))
    return pd.DataFrame(rows).T


def run():
    for size, shape in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            write_tables(folder, *shape)
            show("{}: {:,} rows, {} columns, {} classes".format(size, *shape), measure(folder, shape[2]))
    run_without_tables()


def run_without_tables():
    rows = {
        f"xor, d={dim:,}": compare(job("xor", "", dim), f"xor --dim {dim} --json", job("xor_peer", "", dim))
        for dim in (1024, 10_240)
    }
    for arguments in ("demo", "reproduce --quick", "reproduce --quick --jobs 1 --threads 2"):
        rows[arguments] = dict(zip(["command s", "command GB"], command(f"{arguments} --json"), strict=False))
    imports = process(
        [sys.executable, "-c", "import pandas, sklearn.base, torch, os; print(0, flush=True); os._exit(0)"]
    )
    rows["importing the libraries"] = dict(zip(["command s", "command GB"], imports, strict=False))
    show("Features with no table", pd.DataFrame(rows).T)
