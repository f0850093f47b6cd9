"""Generated tables of each kind that a forecast must survive, with many new rows to tell the truth.

Each function takes a random generator, from which it also draws its sizes and its difficulty.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

TEST_ROWS = 6000


@dataclass
class Case:
    X: Any
    y: np.ndarray
    test_X: Any
    test_y: np.ndarray
    true_groups: np.ndarray | None = None
    options: dict = field(default_factory=dict)


class Source:
    """Independent rows: correlated columns, and labels from a noisy, partly curved score."""

    def __init__(self, rng, columns=None, classes=2, rare=None, kind="numbers"):
        self.rng, self.kind, self.classes = rng, kind, classes
        self.columns = columns or rng.choice([4, 8, 15, 30])
        self.mixing = np.eye(self.columns) + rng.choice([0, 0.5]) * rng.normal(size=(self.columns,) * 2) / 3
        self.directions = rng.normal(size=(self.columns, classes)) / np.sqrt(self.columns)
        self.strength, self.curved = rng.choice([0, 1, 2, 4]), rng.choice([0, 1])
        self.offsets = np.zeros(classes)
        if rare:
            scores = self._scores(rng.normal(size=(20_000, self.columns)))
            self.offsets[1] = -np.quantile(scores[:, 1] - scores[:, 0], 1 - rare)

    def _scores(self, latent):
        scores = latent @ self.directions
        scores[:, 0] += self.curved * latent[:, 0] * latent[:, 1] / 2
        return self.strength * scores + self.rng.gumbel(size=scores.shape) + self.offsets

    def draw(self, rows):
        latent = self.rng.normal(size=(rows, self.columns))
        X = {"numbers": lambda: latent @ self.mixing, "bits": lambda: 1.0 * (latent > 0)}[self.kind]()
        return X, self._scores(latent).argmax(1)

    def draw_classes(self, counts):
        """So many rows of each class, in random order."""
        X, y = self.draw(25 * max(counts))
        rows = np.concatenate([np.flatnonzero(y == label)[:count] for label, count in enumerate(counts)])
        return X[np.sort(rows)], y[np.sort(rows)]


def independent(rng):
    source = Source(rng, classes=rng.choice([2, 2, 3]))
    return Case(*source.draw(rng.choice([100, 250, 500])), *source.draw(TEST_ROWS))


def _reordered(case, order):
    return Case(case.X[order], case.y[order], case.test_X, case.test_y)


def sorted_by_label(rng):
    case = independent(rng)
    return _reordered(case, case.y.argsort(kind="stable"))


def sorted_by_a_feature(rng):
    case = independent(rng)
    return _reordered(case, case.X[:, 0].argsort())


def honest_repeats(rng):
    """A few categories, and a label that is looked up from all of them."""
    shape = rng.choice([2, 3, 5], rng.choice([2, 3, 4]))
    chances, shares = rng.beta(0.3, 0.3, shape), [rng.dirichlet(np.full(size, 4.0)) for size in shape]

    def draw(rows):
        codes = [rng.choice(len(each), rows, p=each) for each in shares]
        frame = pd.DataFrame({f"c{index}": np.array(list("abcde"))[each] for index, each in enumerate(codes)})
        return frame, 1 * (rng.random(rows) < chances[tuple(codes)])

    return Case(*draw(rng.choice([150, 400])), *draw(TEST_ROWS))


def rare_class(rng):
    source = Source(rng, rare=rng.choice([0.02, 0.05]))
    return Case(*source.draw(rng.choice([400, 800])), *source.draw(4 * TEST_ROWS))


def many_classes(rng):
    source = Source(rng, classes=rng.choice([8, 15]))
    X, y = source.draw(300)
    test_X, test_y = source.draw(TEST_ROWS)
    return Case(X, y, test_X[np.isin(test_y, y)], test_y[np.isin(test_y, y)])


def wide(rng):
    columns = rng.choice([200, 1000])
    shift = rng.choice([0, 1, 2]) * rng.normal(size=columns) / np.sqrt(columns)

    def draw(rows):
        y = rng.integers(2, size=rows)
        return rng.normal(size=(rows, columns)) + np.outer(2 * y - 1, shift), y

    return Case(*draw(rng.choice([50, 120])), *draw(3000))


def _any_kind(rng, **options):
    bits = rng.random() < 0.5
    return Source(
        rng, rng.choice([12, 16, 24]) if bits else None, kind="bits" if bits else "numbers", **options
    )


def _copied(rng, source, jitter):
    X, y = source.draw(rng.choice([80, 200]))
    counts = [np.full(len(y), rng.integers(2, 5)), rng.poisson(2, len(y)), 1 + 2 * (rng.random(len(y)) < 0.3)]
    rows = rng.permutation(np.arange(len(y)).repeat(counts[rng.integers(3)]))
    noise = jitter * X.std(0) * rng.normal(size=X[rows].shape)
    return Case(X[rows] + noise, y[rows], *source.draw(TEST_ROWS), rows)


def copies(rng):
    return _copied(rng, _any_kind(rng), 0)


def jittered_copies(rng):
    return _copied(rng, Source(rng), rng.choice([0.001, 0.01, 0.05]))


def oversampling(rng):
    """The rare class is copied up to the size of the other. New rows have those shares too."""
    source, common, rare = _any_kind(rng, rare=0.1), rng.choice([150, 300]), rng.choice([15, 30, 50])
    X, y = source.draw_classes([common, rare])
    rows = np.append(np.arange(len(y)), rng.choice(np.flatnonzero(y), common - rare))
    return Case(X[rows], y[rows], *source.draw_classes([TEST_ROWS // 2] * 2), rows)


def smote(rng):
    """As `oversampling`, with each new row between a rare one and one of its five nearest."""
    source, common, rare = Source(rng, rare=0.1), rng.choice([150, 300]), rng.choice([15, 30, 50])
    X, y = source.draw_classes([common, rare])
    real = np.flatnonzero(y)
    near = NearestNeighbors(n_neighbors=5).fit(X[real]).kneighbors(return_distance=False)
    first = rng.integers(rare, size=common - rare)
    start, end = X[real[first]], X[real[near[first, rng.integers(5, size=len(first))]]]
    synthetic = start + rng.random((len(first), 1)) * (end - start)
    all_X, all_y = (
        np.concatenate([X, synthetic]).round(rng.choice([4, 12])),
        np.append(y, np.ones_like(first)),
    )
    groups = np.append(np.arange(len(y)), real[first])
    return Case(all_X, all_y, *source.draw_classes([TEST_ROWS // 2] * 2), groups)


def _grouped(rng):
    """Each group has its own offset, and either one label (an animal) or all labels (a speaker)."""
    columns, classes = rng.choice([5, 10, 25]), rng.choice([2, 2, 3])
    means = rng.choice([0.3, 0.7, 1.2]) * rng.normal(size=(classes, columns)) / np.sqrt(columns)
    spread, one_label = rng.choice([0.3, 0.7, 1.2]), rng.random() < 0.6
    count, size = [(15, 30), (30, 14), (72, 7), (120, 4)][rng.integers(one_label, 4 - (not one_label))]

    def draw(count, size):
        groups = np.arange(count).repeat(1 + rng.poisson(size - 1, count))
        y = (
            rng.integers(classes, size=count)[groups]
            if one_label
            else rng.integers(classes, size=len(groups))
        )
        offsets = rng.normal(size=(count, columns))[groups]
        if not one_label:
            offsets = (offsets + rng.normal(size=(count, classes, columns))[groups, y]) / np.sqrt(2)
        return means[y] + offsets + spread * rng.normal(size=offsets.shape), y, groups

    X, y, groups = draw(count, size)
    return X, y, groups, draw(TEST_ROWS, 1)[:2]


def groups_in_file_order(rng):
    X, y, groups, test = _grouped(rng)
    order = y.argsort(kind="stable") if rng.random() < 0.3 else np.arange(len(y))
    return Case(X[order], y[order], *test, groups[order])


def groups_in_a_column(rng):
    """Shuffled, with a patient column or with identifiers such as P7-2."""
    X, y, groups, (test_X, test_y) = _grouped(rng)
    order, unique = rng.permutation(len(y)), rng.random() < 0.5
    names = [f"P{group}-{row}" if unique else f"P{group}" for row, group in enumerate(groups)]
    frame, test = (pd.DataFrame(each).add_prefix("x") for each in (X, test_X))
    frame, test = frame.assign(patient=names).iloc[order], test.assign(patient="new")
    return Case(frame, y[order], test, test_y, groups[order])


def _drifting(rng):
    """The rule turns steadily or wanders, and the columns shift. The truth is the next fifth as many rows."""
    columns, rows, knots = rng.choice([4, 10]), rng.choice([400, 800]), np.linspace(0, 1.2, 25)
    steady = rng.random() < 0.5
    turn = rng.choice([0.7, 1.5]) * (knots if steady else rng.normal(size=25).cumsum() / np.sqrt(20))
    shifts = rng.choice([0, 1]) * rng.normal(size=(25, columns)).cumsum(0) / np.sqrt(20)

    def draw(times):
        latent, angle = rng.normal(size=(len(times), columns)), np.interp(times, knots, turn)
        score = 4 * (np.cos(angle) * latent[:, 0] + np.sin(angle) * latent[:, 1])
        X = latent + np.stack([np.interp(times, knots, shift) for shift in shifts.T], axis=1)
        dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.round(700 * times), "D")
        return pd.DataFrame(X).add_prefix("x"), 1 * (score + rng.logistic(size=len(X)) > 0), dates

    return draw(rng.random(rows)), draw(1 + 0.2 * rng.random(TEST_ROWS))


def drift_with_time_given(rng):
    (X, y, dates), (test_X, test_y, _) = _drifting(rng)
    return Case(X, y, test_X, test_y, options={"time": dates})


def drift_with_a_date_column(rng):
    (X, y, dates), (test_X, test_y, test_dates) = _drifting(rng)
    return Case(X.assign(day=dates), y, test_X.assign(day=test_dates), test_y)


FAMILIES = [
    independent,
    sorted_by_label,
    sorted_by_a_feature,
    honest_repeats,
    rare_class,
    many_classes,
    wide,
    copies,
    jittered_copies,
    oversampling,
    smote,
    groups_in_file_order,
    groups_in_a_column,
    drift_with_time_given,
    drift_with_a_date_column,
]
