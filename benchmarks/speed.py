"""One step, whole runs and the command line, against training loops. Peers' whole runs are extrapolated."""

import subprocess

import numpy as np
import torch
from measure import GAPCAST, command, show, timed
from peers import PEERS
from problems import build, images, unit

from gapcast.descent.path import Objective
from gapcast.descent.path import Path as DescentPath

COMMAND = "fit fashion-mnist --classes 0,1 --rows 12000 --width 500 --depth 2 --activation softplus --json"
CASES = {
    "unit rows, 10,000 steps": ("--scaling unit --step-size 0.1", 10_000),
    "pixels, 3,000 steps": ("--scaling none --step-size 0.02", 3_000),
}


def step_times(X, signs, rounds=7, repeats=2, **architecture):
    """Median seconds a step, with the contenders taking turns."""
    model, runs = build(X, signs, **architecture)
    steps = {
        name: peer(model.initial, model.inputs, runs.row_loss.signs, 0.1) for name, peer in PEERS.items()
    }
    steps["gapcast"] = torch.inference_mode()(DescentPath(Objective(model, runs), 0.1).take_step)

    def one_round(step):
        step()
        return timed(lambda: [step() for _ in range(repeats)])[0] / repeats

    rounds = [{name: one_round(step) for name, step in steps.items()} for _ in range(rounds)]
    times = {name: float(np.median([each[name] for each in rounds])) for name in steps}
    return times | {"speed-up": min(times[name] for name in PEERS) / times["gapcast"]}


def run():
    # First, while this process is small: a child's peak memory starts from its parent's.
    commands = {
        (name, forecast): command(f"{COMMAND} {options} --steps {steps} --forecast {forecast}")
        for name, (options, steps) in CASES.items()
        for forecast in ("auto", "none")
    }
    X, signs = images("fashion-mnist", (0, 1))[0]
    rng = np.random.default_rng(0)
    steps = {
        "n=12,000, d=784": step_times(unit(X), signs),
        "n=200, d=20,000": step_times(unit(rng.normal(size=(200, 20_000))), signs[:200], repeats=8),
        "n=3,000, d=50, m=128, L=3": step_times(
            unit(rng.normal(size=(3000, 50))), signs[:3000], repeats=20, width=128, depth=3
        ),
    }
    show("Seconds for one exact step", steps)
    best = min(steps["n=12,000, d=784"][name] for name in PEERS)
    rows = {}
    for (name, _), (seconds, peak, result) in commands.items():
        method = result["forecast"]["method"] if result["forecast"] else "no"
        rows[f"{name}, {method} forecast"] = {
            "seconds": seconds,
            "peak GB": peak,
            "gradients": result["gradients"],
            "speed-up": best * CASES[name][1] / seconds,
        }
    show("The whole command against the fastest peer's steps alone", rows)
    helps = [
        timed(lambda: subprocess.run([GAPCAST, "--help"], capture_output=True, check=True))[0]
        for _ in range(9)
    ]
    print(f"\ngapcast --help: {np.median(helps):.3f} s")
