"""Four of the network's bounds, each against a value worked from its formula."""

import itertools
import math

import numpy as np
import oracle
import pytest
from samples import fit_plain, noisy_rows
from scipy.optimize import brentq

from gapcast import NetworkClassifier

GAMMAS = 2.0 ** (np.arange(-32, 48) / 4)
NOISE_SCALES = 2.0 ** (np.arange(-40, 8) / 2)
# sup|σ′|, sup|σ″| and |σ(0)|.
CONSTANTS = {
    "softplus": (1, 1 / 4, math.log(2)),
    "tanh": (1, 4 / math.sqrt(27), 0),
    "silu": (1.09984, 1 / 2, 0),
}
SLOPES = {
    "softplus": lambda z: 1 / (1 + np.exp(-z)),
    "tanh": lambda z: 1 / np.cosh(z) ** 2,
    "silu": lambda z: (1 + z / (1 + np.exp(z))) / (1 + np.exp(-z)),
}


def unit_rows(rows):
    X, y = noisy_rows(rows, noise=0)
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


def fit(X, y, **settings):
    return fit_plain(NetworkClassifier, X, y, **{"scaling": "unit", "depth": 1} | settings)


def bound(clf, name, **options):
    return clf.bounds(**options).set_index("name").loc[name]


def distance(weights, start):
    return (oracle.flat(weights) - oracle.flat(start)).norm().item()


def margins_of(weights, activation, X, y):
    return y * oracle.forward(weights, activation, X).numpy()


def layer_limits(weights, activation, radii, norm):
    """q_L and each a·r_l·q_{l−1}, with v last: the limits on the gradient's layers, for ‖x‖ ≤ norm."""
    (a, _, c), root = CONSTANTS[activation], math.sqrt(len(weights[-1]))
    s = [(np.linalg.norm(layer, 2) + radius) / root for layer, radius in zip(weights, radii, strict=True)]
    q1 = c + a * s[0] * norm
    if len(weights) == 2:
        return np.array([a * s[1] * norm, q1])
    return np.array([a * (a * s[1] * s[2]) * norm, a * s[2] * q1, c + a * s[1] * q1])


def one_layer_hessian(weights, activation, radius, norm):
    """The top eigenvalue of [[b·k·‖x‖², a‖x‖/√m], [a‖x‖/√m, 0]], where k = (‖v‖_∞ + ρ)/√m."""
    (a, b, _), v = CONSTANTS[activation], weights[-1]
    bent = b * (abs(v).max() + radius) * norm**2
    return (bent + math.hypot(bent, 2 * a * norm)) / (2 * math.sqrt(len(v)))


def two_layer_hessian(weights, activation, radius, x):
    """For one row: each limit is the less of the general one, and its value at the centre plus its move."""
    (a, b, c), (W1, W2, v), root = CONSTANTS[activation], weights, math.sqrt(len(weights[-1]))
    s1, s2, s3 = ((np.linalg.norm(layer, 2) + radius) / root for layer in weights)
    u1 = oracle.ACTIVATIONS[activation](oracle.tensor(W1 @ x)).numpy() / root
    g2 = v / root
    g1 = W2.T @ (SLOPES[activation](W2 @ u1) * g2) / root
    q0, (e1, e2, e3) = np.linalg.norm(x), np.eye(3)
    q1 = min(c + a * s1 * q0, np.linalg.norm(u1) + a * q0 * radius / root)
    j1, j2 = q0 * e1, q1 * e2 + a * s2 * q0 * e1
    # g_1 = W_2ᵀ(σ′(z_2) ⊙ g_2)/√m moves with W_2, with g_2 and with z_2.
    move = radius * (a * np.linalg.norm(g2) / root + s2 * (a / root + b * abs(g2).max() * np.linalg.norm(j2)))
    k1, k2 = min(a * s2 * s3, abs(g1).max() + move), abs(g2).max() + radius / root
    cross = a / root * (a * s3 * np.outer(j1, e2) + np.outer(j2, e3))
    return np.linalg.eigvalsh(b * k1 * np.outer(j1, j1) + b * k2 * np.outer(j2, j2) + cross + cross.T)[-1]


@pytest.mark.parametrize(
    ("activation", "depth", "norm", "step_size"),
    [
        ("tanh", 1, 1, 1e-3),
        ("tanh", 2, 1, 3e-4),
        ("softplus", 1, 3, 1e-3),
        ("silu", 1, 1, 3e-3),
        ("silu", 2, 3, 1e-4),
        # The shift is just past a point of the grid of γ, so the ball's centre and radii decide the value.
        ("silu", 1, 1.7914, 3e-3),
    ],
)
def test_the_adapted_neyshabur_bound(activation, depth, norm, step_size):
    (X, y), n, delta = unit_rows(200), 200, 0.1
    X, settings = norm * X, {"activation": activation, "depth": depth, "step_size": step_size, "steps": 2}
    settings["scaling"] = "unit" if norm == 1 else "none"
    # The initial network labels the rows, and the run is short. Otherwise the best choice is a margin
    # error of 1 at the largest noise, where the effect of noise on Φ plays no part.
    y = np.sign(oracle.forward(fit(X, y, **settings).initial_weights_, activation, X).numpy())
    clf = fit(X, y, **settings)
    margins, rho = margins_of(clf.weights_, activation, X, y), distance(clf.weights_, clf.initial_weights_)
    shapes = [(6, 5), *[(6, 6)] * (depth - 1), (1, 6)]
    choices = []
    for s in NOISE_SCALES:
        tau = s * (np.sqrt(shapes).sum(1) + math.sqrt(2 * math.log(2 * (depth + 1))))
        shift, kl = tau @ layer_limits(clf.weights_, activation, tau, norm), rho**2 / (2 * s**2)
        spread = 4 * math.sqrt((kl + math.log(6 * n * 48 * 80 / delta)) / (n - 1))
        errors = [np.mean(margins <= gamma) for gamma in GAMMAS if shift < gamma / 4]
        choices += [(error + spread, error, spread, kl, s) for error in errors]
    value, error, spread, kl, s = min(choices)
    assert 0 < error < 1
    row = bound(clf, "Neyshabur et al. 2018, adapted", confidence=1 - delta)
    assert (row["value"], row["kind"]) == (pytest.approx(value), "bound" if norm == 1 else "heuristic")
    assert row["terms"] == pytest.approx(
        {"margin error": error, "complexity": spread, "KL": kl, "noise scale": s}
    )


@pytest.mark.parametrize(
    ("activation", "depth", "steps"), [("softplus", 1, 20), ("tanh", 1, 2), ("silu", 2, 2), ("tanh", 2, 30)]
)
def test_c2_adds_the_rows_mean_curvature(activation, depth, steps):
    # Rows of unequal norm, so that a mean differs from a maximum.
    (X, y), n = noisy_rows(40, noise=0), 40
    clf = fit(X, y, activation=activation, depth=depth, scaling="none", steps=steps)
    start = clf.initial_weights_
    index = next(k for k in itertools.count() if 1e-3 * 1.05**k >= distance(clf.weights_, start))
    rho = 1e-3 * 1.05**index
    hessians = [
        one_layer_hessian(start, activation, rho, np.linalg.norm(x))
        if depth == 1
        else two_layer_hessian(start, activation, rho, x)
        for x in X
    ]
    linear, curved = (
        rho * oracle.jacobian(start, activation, X).norm().item() / n,
        rho**2 / 2 * np.mean(hessians),
    )
    margins = margins_of(clf.weights_, activation, X, y)
    best = min(np.clip(1 - margins / gamma, 0, 1).mean() + 2 * (linear + curved) / gamma for gamma in GAMMAS)
    slack = 3 * math.sqrt(math.log(2 * 80 * (index + 1) * (index + 2) / 0.05) / (2 * n))
    row = bound(clf, "C2 Rademacher")
    assert (row["value"], row["kind"]) == (pytest.approx(best + slack), "bound")
    found = [row["terms"][name] for name in ("radius", "linear part", "curved part")]
    assert found == pytest.approx([rho, linear, curved])


@pytest.mark.parametrize(
    ("n", "step_size", "steps", "largest"),
    [(20, 0.05, 10, "one"), (20, 0.5, 15, "summed loss"), (2, 10, 2, "first loss"), (4, 5, 16, "distance")],
)
def test_eq_7(n, step_size, steps, largest):
    X, y = unit_rows(n)
    clf = fit(X, y, activation="tanh", step_size=step_size, steps=steps)
    path = [clf.initial_weights_]
    for _ in range(steps):
        path.append(oracle.train(path[-1], "tanh", X, y, step_size, 1)[0])
    losses = [np.logaddexp(0, -margins_of(weights, "tanh", X, y)).mean() for weights in path]
    candidates = [
        {
            "one": 1,
            "distance": distance(path[t], path[0]),
            "summed loss": math.sqrt(step_size * steps * losses[t]),
            "first loss": math.sqrt(step_size * losses[0]),
        }
        for t in clf.history_["step"]
    ]
    best = min(candidates, key=lambda parts: max(parts.values()))
    assert max(best, key=best.get) == largest
    rho, G0 = best[largest], oracle.jacobian(path[0], "tanh", X).norm(dim=1).max().item()
    gap, training = rho**2 * G0**2 / n, rho**2 / (step_size * n)
    row = bound(clf, "Eq. 7")
    assert (row["value"], row["target"], row["kind"]) == (pytest.approx(gap + training), "loss", "order only")
    assert row["terms"] == pytest.approx({"gap": gap, "training loss": training, "ρ*": rho, "G0": G0})


def test_eq_7_is_withheld_below_half_as_many_steps_as_rows():
    assert bound(fit(*unit_rows(21), steps=10), "Eq. 7")["kind"] == "not applicable"


def hardt_constants(start, activation, time, norm=1):
    """G and H on the least ball with ρ ≥ time·G(ρ)."""

    def G(radius):
        return np.linalg.norm(layer_limits(start, activation, [radius, radius], norm))

    radius = brentq(lambda radius: time * G(radius) - radius, 0, 1e3)
    return G(radius), one_layer_hessian(start, activation, radius, norm)


@pytest.mark.parametrize(
    ("activation", "norm", "eta", "T"), [("softplus", 1, 0.1, 6), ("tanh", 1, 0.2, 3), ("silu", 2, 0.05, 5)]
)
def test_hardt_for_the_network(activation, norm, eta, T):
    (X, y), n = unit_rows(20), 20
    clf = fit(
        norm * X, y, activation=activation, scaling="unit" if norm == 1 else "none", step_size=eta, steps=T
    )
    row = bound(clf, "Hardt et al. 2016")
    G, H = row["terms"]["G"], row["terms"]["H"]
    # Any larger ball is valid too, and the search may leave 0.1% to spare.
    least, most = (
        hardt_constants(clf.initial_weights_, activation, spare * eta * T, norm) for spare in (1, 1.001)
    )
    assert least[0] <= G <= most[0]
    assert least[1] <= H <= most[1]
    # A step stretches the distance between two runs by 1 + ηH, and their one unlike row adds 2ηG/n.
    apart = 0
    for _ in range(T):
        apart = (1 + eta * H) * apart + 2 * eta * G / n
    assert (row["value"], row["kind"]) == (pytest.approx(G * apart), "bound" if norm == 1 else "heuristic")


def test_hardt_for_the_network_needs_small_steps_and_a_ball_that_holds_every_run():
    def kind(step_size, steps):
        clf = fit(X, y, activation="tanh", width=32, step_size=step_size, steps=steps)
        return bound(clf, "Hardt et al. 2016")["kind"]

    def excess(eta):
        G, H = hardt_constants(start, "tanh", eta)
        return eta * (G**2 / 4 + H) - 2

    X, y = unit_rows(8)
    start = fit(X, y, activation="tanh", width=32, steps=0).initial_weights_
    limit = brentq(excess, 0.01, 3)
    assert [kind(0.99 * limit, 1), kind(1.01 * limit, 1)] == ["bound", "not applicable"]
    # G(ρ) > ρ·√(2/m), so no ball holds from ηT = 4 on.
    assert kind(0.1, 60) == "not applicable"


def test_hardt_is_refused_when_the_search_for_a_ball_runs_out():
    # Here max ρ/G(ρ) is 0.24763, just under ηT, so the search creeps on without end.
    clf = fit(*unit_rows(20), activation="tanh", depth=2, steps=100, step_size=0.002478)
    assert bound(clf, "Hardt et al. 2016")["kind"] == "not applicable"
