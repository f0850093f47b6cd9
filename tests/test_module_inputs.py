"""A module gets its input as it was passed, or the change is refused by name."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from gapcast import InputError, ModuleClassifier

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"id": np.arange(60), "one": 1.0, "x": RNG.normal(size=60), "on": RNG.random(60) < 0.5})
TOKENS = RNG.integers(0, 6, (30, 3))


def perfect():
    module = nn.Linear(4, 1)
    module.load_state_dict({"weight": torch.tensor([[0.0, 0, 50, 0]]), "bias": torch.zeros(1)})
    return ModuleClassifier(module, steps=0, folds=2)


def embedding(**settings):
    module = nn.Sequential(nn.Embedding(6, 2), nn.Flatten(), nn.Linear(6, 1))
    return ModuleClassifier(module, steps=2, folds=2, **settings)


def test_every_column_of_a_frame_reaches_the_module():
    clf = perfect().fit(FRAME, FRAME["x"] > 0)
    assert clf.forecast_.error == 0
    assert_allclose(clf.scaler_.transform(FRAME), FRAME.astype(float))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (FRAME.assign(x=FRAME["x"].mask(FRAME["id"] == 3)), "gaps.*'x'"),
        (FRAME.assign(x=FRAME["x"].mask(FRAME["id"] == 3)).to_numpy(float), "gaps.*'x3'"),
        (FRAME.assign(on=np.where(FRAME["on"], "left", "right")), r"not numbers: 'on' \(category\)"),
        (FRAME.assign(one=pd.date_range("2020", periods=60)), r"not numbers: 'one' \(date\)"),
        (FRAME.assign(x=pd.to_timedelta(FRAME["x"], "s")), r"not numbers: 'x' \(duration\)"),
    ],
)
def test_what_would_be_encoded_is_refused(changed, message):
    with pytest.raises(InputError, match=message):
        perfect().fit(changed, FRAME["x"] > 0)


def test_a_later_gap_is_not_filled_in():
    with pytest.raises(InputError, match=r"gaps.*'x'"):
        perfect().fit(FRAME, FRAME["x"] > 0).predict(FRAME.assign(x=np.nan))


@pytest.mark.parametrize("scaling", ["auto", "unit", "centred"])
def test_token_ids_are_never_scaled(scaling):
    with pytest.raises(InputError, match="would change the ids"):
        embedding(scaling=scaling).fit(TOKENS, TOKENS[:, 0] > 2)


@pytest.mark.parametrize(("bad", "message"), [(2.9, r"2\.9"), (np.nan, "NaN"), (6, "6"), (-1, "-1")])
def test_what_is_no_token_id_is_refused(bad, message):
    clf, y = embedding().fit(TOKENS, TOKENS[:, 0] > 2), TOKENS[:, 0] > 2
    assert_allclose(clf.predict_proba(TOKENS.astype(float)), clf.predict_proba(TOKENS))
    rows = TOKENS.astype(type(bad))
    rows[7, 1] = bad
    for call in (
        lambda: clf.predict(rows),
        lambda: embedding().fit(rows, y),
        lambda: embedding().fit(TOKENS, y, eval_set=(rows, y)),
    ):
        with pytest.raises(InputError, match=message):
            call()
