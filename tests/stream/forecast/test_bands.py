import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter
from scipy.stats import norm

from tests.support.traffic import HOURS_PER_DAY, HOURS_PER_WEEK, forecast_matrix, make_daily_traffic

SCORED = slice(4 * HOURS_PER_WEEK, 6 * HOURS_PER_WEEK - HOURS_PER_DAY)


def get_future_actuals(table):
    return sliding_window_view(table[1:], HOURS_PER_DAY, axis=0)[SCORED]


@pytest.mark.parametrize("level", [20, 50, 80, 95, 99])
def test_band_coverage_matches_level_at_each_horizon(level):
    _, clean = make_daily_traffic(6 * HOURS_PER_WEEK, 40)
    shocks = np.random.default_rng(1).standard_t(5, clean.shape)
    table = clean * np.exp(lfilter([0.05], [1, -0.8], shocks, axis=0))
    forecasts = forecast_matrix(table, level=level)
    is_covered = (forecasts.lower[SCORED] <= get_future_actuals(table)) & (
        get_future_actuals(table) <= forecasts.upper[SCORED]
    )
    np.testing.assert_allclose(
        is_covered.mean(axis=(0, 1)), level / 100, atol=min(0.03, 1 - level / 100)
    )
    widths = (forecasts.upper - forecasts.lower)[SCORED].mean(axis=(0, 1))
    assert widths[0] < 0.7 * widths[-1]


def test_band_matches_true_quantiles_of_skewed_noise():
    table, clean = make_daily_traffic(6 * HOURS_PER_WEEK, 40, noise=0.5)
    forecasts = forecast_matrix(table)
    for curve, share in ((forecasts.lower, 0.1), (forecasts.forecast, 0.5), (forecasts.upper, 0.9)):
        expected = get_future_actuals(clean) * np.exp(0.5 * norm.ppf(share))
        assert np.median(curve[SCORED] / expected) == pytest.approx(1, abs=0.05)


def test_band_width_adapts_to_noise_of_each_series():
    table = np.hstack(
        [make_daily_traffic(6 * HOURS_PER_WEEK, 10, noise=noise)[0] for noise in (0.02, 0.4)]
    )
    forecasts = forecast_matrix(table)
    is_covered = (forecasts.lower[SCORED] <= get_future_actuals(table)) & (
        get_future_actuals(table) <= forecasts.upper[SCORED]
    )
    np.testing.assert_allclose(
        [is_covered[:, :10].mean(), is_covered[:, 10:].mean()], 0.8, atol=0.04
    )
