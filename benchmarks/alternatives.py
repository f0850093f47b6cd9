"""Other ways to reach the same ηT in fewer gradients, on pixels in [0, 1] with η = 0.02 and 3,000 steps.

They use gapcast's own gradient, which is faster than the peers', and are given the curvature along the
path for free. Their errors are read at the exact run's checkpoints, by linear interpolation. Each is
refined until it keeps the fast solver's promise.
"""

from functools import partial

import numpy as np
import pandas as pd
import torch
from measure import show, timed
from problems import TOLERANCES, build, images, solve, worst_errors

from gapcast.descent import Checkpoint
from gapcast.descent.curvature import CurvatureProbe
from gapcast.descent.path import Objective, Path
from gapcast.models.base import norm

STEP_SIZE, STEPS = 0.02, 3000
# Where the stability regions end on the real axis.
EULER_LIMIT, RK4_LIMIT = 2.0, 2.785


def curvatures(objective, exact):
    path, probe, values = Path(objective, STEP_SIZE), CurvatureProbe(), []
    for point in exact:
        path.state = point.state
        objective.gradient(path.state, path.gradient)
        for _ in range(3):
            probe.measure(path)
        values.append(probe.value / STEP_SIZE)
    return values


def euler(slope, state, first, h):
    return state - h * first[1], h * first[0]


def rk4(slope, state, first, h):
    stages = [first]
    for share in (0.5, 0.5, 1.0):
        stages.append(slope(state - share * h * stages[-1][1]))
    loss, gradient = (h / 6 * (a + 2 * b + 2 * c + d) for a, b, c, d in zip(*stages, strict=True))
    return state - gradient, loss


def integrate(model, runs, method, length, steps):
    """Follow the flow with `length(step)` units of ηt a time, and interpolate checkpoints at `steps`."""
    objective = Objective(model, runs)

    def slope(state):
        gradient = torch.empty_like(state)
        return runs.loss(objective.gradient(state, gradient)), gradient

    state = torch.zeros(1, model.size)
    step, summed, first, points, wanted = 0.0, torch.zeros(1).double(), slope(state), [], list(steps)
    while wanted:
        span = min(length(step) / STEP_SIZE, STEPS - step + 1e-9)
        new_state, added = method(slope, state, first, span * STEP_SIZE)
        last = slope(new_state)
        while wanted and wanted[0] <= step + span:
            share = (wanted[0] - step) / span
            between = state.lerp(new_state, share)
            loss, total = first[0].lerp(last[0], share), summed + share * added / STEP_SIZE
            points.append(
                Checkpoint(
                    wanted.pop(0), between, None, loss, total, norm(model, between), objective.gradients
                )
            )
        state, step, summed, first = new_state, step + span, summed + added / STEP_SIZE, last
    return points


@torch.inference_mode()
def run(rows=2000):
    X, signs = images("fashion-mnist", (0, 1))[0]
    model, runs = build(X[:rows], signs[:rows])
    exact_time, exact = timed(lambda: solve(model, runs, STEP_SIZE, STEPS, "exact"))
    steps = [point.step for point in exact]
    sharpness = curvatures(Objective(model, runs), exact)
    results = {}

    def report(name, work):
        seconds, points = timed(work)
        errors = worst_errors(model, points, exact)
        final = worst_errors(model, points[-2:], exact[-2:])
        results[name] = {"seconds": seconds, "gradients": points[-1].gradients, **errors}
        results[name] |= {f"final {key}": final[key] for key in ("loss", "summed loss", "weights")}
        return all(errors[key] <= TOLERANCES[key] for key in TOLERANCES)

    def descent(factor):
        return integrate(model, runs, euler, lambda step: EULER_LIMIT / max(sharpness) / factor, steps)

    def flow(factor):
        def length(step):
            # Refining only the early, quickly changing part is RK4's cheapest way to be accurate.
            early = (step + 1) * STEP_SIZE * 8 / factor if factor > 1 else np.inf
            return min(RK4_LIMIT / np.interp(step, steps, sharpness), early)

        return integrate(model, runs, rk4, length, steps)

    report("gapcast", lambda: solve(model, runs, STEP_SIZE, STEPS, "fast"))
    for name, method, factors in [("descent", descent, (1, 2, 4)), ("RK4", flow, (1, 8, 16, 32))]:
        for factor in factors:
            if report(
                f"{name}, refined {factor}x" if factor > 1 else f"{name}, largest stable step",
                partial(method, factor),
            ):
                break
    show(f"Alternatives at n={rows:,}; exact took {exact_time:.0f} s", pd.DataFrame(results).T)
