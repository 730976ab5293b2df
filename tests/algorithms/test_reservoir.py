import numpy as np
import pytest

from busyhour.algorithms.reservoir import Reservoir


def test_sample_sums_estimate_decayed_stream_sums():
    reservoir, ages = Reservoir(1, 2000, seed=0), np.arange(200.0)[::-1]
    for age in ages:
        reservoir.decay_weights(0.98)
        reservoir.add_rows(np.full((100, 1), age), np.tile([0.5, 1.5], 50))
    rows, weights = reservoir.get_sample()
    assert len(rows) == 2000
    assert weights.sum() == pytest.approx(100 * (0.98**ages).sum(), rel=0.05)
    assert weights @ rows[:, 0] == pytest.approx(100 * 0.98**ages @ ages, rel=0.08)
