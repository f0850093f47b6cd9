"""Other ways to reach the same ηT in fewer gradients, on pixels in [0, 1] with η = 0.02 and 3,000 steps.

They use gapcast's own gradient, which is faster than the peers', and get the curvature along the path for
free. Their errors are read at the checkpoints by linear interpolation. The reference is the fast solver at
a tenth of its tolerance, which `agreement` ties to the exact one; exact steps would take a quarter hour.
"""

from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from measure import show, timed
from problems import TOLERANCES, build, images, solve, worst_errors

from gapcast.descent import Checkpoint, strides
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
        for _ in range(2):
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


def integrate(model, runs, plan, steps):
    """Follow the flow with the method and the length in ηt that `plan(step)` gives."""
    objective = Objective(model, runs)

    def slope(state):
        gradient = torch.empty_like(state)
        return runs.loss(objective.gradient(state, gradient)), gradient

    state = torch.zeros(1, model.size)
    step, summed, first, points, wanted = 0.0, torch.zeros(1).double(), slope(state), [], list(steps)
    while wanted:
        method, length = plan(step)
        span = min(length / STEP_SIZE, STEPS - step + 1e-9)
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


def plain(sharpness):
    return lambda step: (euler, EULER_LIMIT / max(sharpness(np.arange(STEPS))))


def flow(sharpness):
    return lambda step: (rk4, RK4_LIMIT / sharpness(step))


def careful(plan, share):
    """Make a method accurate early: 16 true steps, then at most a share of the time gone."""

    def careful_plan(step):
        method, length = plan(step)
        return (euler, STEP_SIZE) if step < 15.5 else (method, min(length, share * step * STEP_SIZE))

    return careful_plan


@torch.inference_mode()
def run():
    model, runs = build(*images("fashion-mnist", (0, 1))[0])
    with patch.multiple(
        strides, _TOLERANCE=strides._TOLERANCE / 10, _LOSS_TOLERANCE=strides._LOSS_TOLERANCE / 10
    ):
        reference = solve(model, runs, STEP_SIZE, STEPS, "fast")
    steps = [point.step for point in reference]
    probed = [reference[0], *reference[13::4], reference[-1]]
    sharpness = partial(
        np.interp, xp=[point.step for point in probed], fp=curvatures(Objective(model, runs), probed)
    )
    plans = {
        "descent, largest stable step": plain(sharpness),
        "descent, careful": careful(plain(sharpness), 0.05),
        "RK4, curvature-limited": flow(sharpness),
        "RK4, careful": careful(flow(sharpness), 0.4),
    }
    contenders = {"gapcast": partial(solve, model, runs, STEP_SIZE, STEPS, "fast")}
    contenders |= {name: partial(integrate, model, runs, plan, steps) for name, plan in plans.items()}
    results = {}
    for name, work in contenders.items():
        seconds, points = timed(work)
        errors = worst_errors(model, points, reference)
        results[name] = {"seconds": seconds, "gradients": points[-1].gradients, **errors}
        results[name]["last weights"] = worst_errors(model, points[-2:], reference[-2:])["weights"]
        results[name]["accurate"] = float(all(errors[key] <= TOLERANCES[key] for key in TOLERANCES))
    show("The worst errors over all checkpoints", pd.DataFrame(results).T)
