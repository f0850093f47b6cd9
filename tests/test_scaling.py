import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from gapcast.data.dataset import Dataset
from gapcast.features.scaling import Scaler


def test_a_sample_of_a_sorted_file_keeps_every_class():
    sample = Dataset(np.zeros((101, 1)), np.repeat([0, 1, 2], [80, 20, 1])).sample(11, seed=0)
    assert np.bincount(sample.labels).tolist() == [8, 2, 1]


@given(
    arrays(
        float,
        (12, 3),
        elements=st.floats(-1e100, 1e100, allow_subnormal=False, width=64).map(lambda x: round(x, 50)),
    )
)
def test_scaled_rows_have_norm_one(rows):
    assert_allclose(np.linalg.norm(Scaler.fit("auto", rows[:8]).transform(rows), axis=1), 1)
    assert_allclose(np.linalg.norm(Scaler.fit("unit", rows).transform(rows), axis=1), rows.any(1))


@pytest.mark.parametrize("order", ["C", "F"])
def test_auto_scaling_follows_its_formula(order):
    rng = np.random.default_rng(0)
    rows = np.c_[rng.lognormal(size=(9000, 6)) * 1e3 + 1e6, rng.random((9000, 2)) < 0.3].copy(order)
    measured = rows[:, :6]
    compressed = np.c_[np.arcsinh((measured - measured.mean(0)) / measured.std(0)), rows[:, 6:]]
    centred = compressed - compressed.mean(0)
    expected = np.c_[centred, np.full(9000, 0.5 * np.sqrt(centred.var(0).sum()))]
    scaler = Scaler.fit("auto", rows, indicators=2)
    scaled = scaler.transform(rows)
    assert_allclose(scaled, expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-11)
    assert_array_equal(scaler.transform(rows[5000:5001]), scaled[5000:5001])
