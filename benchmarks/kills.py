"""Kill `gapcast fit --overwrite` at random moments: the folder must hold a whole run, and resume exactly."""

import contextlib
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from files import gapcast
from measure import GAPCAST, show
from sklearn.datasets import load_digits

from gapcast import load
from gapcast.store.folder import read_manifest

KILLS = 20


def start(arguments, folder):
    """Returns once the fit has saved progress, so that no kill is spent on Python's start."""
    process = subprocess.Popen(
        [GAPCAST, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while not list(folder.glob("progress-*")) and process.poll() is None:
        time.sleep(0.01)
    return process


def run():
    rng, records = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        X, y = load_digits(return_X_y=True, as_frame=True)
        X.assign(digit=y < 5)[:600].to_csv("digits.csv", index=False)
        folder, fit = (
            Path("run"),
            [
                "fit",
                "digits.csv",
                "--model",
                "network",
                "--no-report",
                "--save-every",
                0.05,
                "--overwrite",
                "--out",
            ],
        )
        gapcast(*fit, "old", "--steps", 3)
        process = start([*fit, "whole"], Path("whole"))
        began = time.perf_counter()
        process.wait()
        duration = time.perf_counter() - began
        # The checksum covers the weights, the history and the left-out probabilities.
        names = {read_manifest(Path(name))["sha256"]: name for name in ("old", "whole")}
        for moment in rng.uniform(0, duration, KILLS):
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree("old", folder)
            process = start([*fit, folder], folder)
            time.sleep(moment)
            process.kill()
            process.wait()
            load(folder)
            found = names[read_manifest(folder)["sha256"]]
            gapcast(*fit, folder, "--resume")
            same = names.get(read_manifest(folder)["sha256"]) == "whole"
            same &= load(folder).forecast_ == load("whole").forecast_
            records.append({"run after the kill": found, "resumed to the same": same})
    show(f"{KILLS} kills within {duration:.1f} s", pd.DataFrame(records).value_counts())
