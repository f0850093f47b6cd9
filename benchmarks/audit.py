"""The whole audit's time in exact descent steps, and its memory."""

import tempfile

import numpy as np
import pandas as pd
from measure import command, show, timed
from problems import build, solve

from gapcast import load

FIT = "fit fashion-mnist --width 500 --depth 2 --activation softplus --scaling unit --forecast none --json"
CASES = {
    "network, n=4,000": "--classes 0,1 --rows 4000 --step-size 0.1 --steps 10000",
    "network, n=4,000, hard pair": "--classes 0,6 --rows 4000 --step-size 0.1 --steps 10000",
    "tangent, n=4,000": "--classes 0,1 --rows 4000 --step-size 0.1 --steps 10000 --model tangent",
    "network, n=12,000": "--classes 0,1 --step-size 0.1 --steps 10000",
    "network, n=12,000, hard pair": "--classes 0,6 --step-size 0.1 --steps 1000",
}


def whole_audit(clf):
    audit = clf.examine()
    return audit.conditions(), audit.constants(), audit.bounds()


def step_seconds(clf):
    """Of the network, for the tangent model too."""
    model, runs = build(clf.result_.sample.inputs, clf.result_.sample.labels)
    solve(model, runs, 0.1, 1, "exact")
    return timed(lambda: solve(model, runs, 0.1, 15, "exact"))[0] / 16


def run():
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        # First, while this process is small: a child's peak memory starts from its parent's.
        for index, (name, options) in enumerate(CASES.items()):
            command(f"{FIT} {options} --out {folder}/{index}")
            seconds, peak, result = command(f"audit {folder}/{index} --json")
            found = {each["name"]: each["value"] for each in result["constants"]}
            rows[name] = {
                "command": seconds,
                "peak GB": peak,
                "γ from": found["γ, at least"],
                "to": found["γ, at most"],
            }
        for index, name in enumerate(list(CASES)[:3]):
            clf = load(f"{folder}/{index}")
            rounds = [(timed(lambda clf=clf: whole_audit(clf))[0], step_seconds(clf)) for _ in range(3)]
            seconds, step = np.median(rounds, axis=0)
            rows[name] |= {"in Python": seconds, "in steps": seconds / step}
    show("The audit, without left-out runs", pd.DataFrame(rows).T)
