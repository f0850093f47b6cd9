import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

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
