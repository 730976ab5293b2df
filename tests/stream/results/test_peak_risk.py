from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from busyhour.stream.results.peaks import compute_erlang_b_channels, compute_peak_risk
from tests.support.viewer import hour_to_timestamp, make_forecasts


def compute_erlang_b(erlangs, channels):
    """From its definition, as a truncated Poisson distribution."""
    terms = stats.poisson.logpmf(np.arange(channels + 1), erlangs)
    return np.exp(terms[-1] - np.logaddexp.reduce(terms))


@pytest.mark.parametrize("blocking", [0.0001, 0.01, 0.02, 0.2, 0.7])
@pytest.mark.parametrize("erlangs", [0.003, 0.9, 10, 84.1, 250, 3000, 120_000])
def test_channel_count_is_the_minimum_that_meets_the_grade(erlangs, blocking):
    channels = compute_erlang_b_channels(float(erlangs), blocking)
    assert compute_erlang_b(erlangs, channels) <= blocking < compute_erlang_b(erlangs, channels - 1)


def test_channel_count_is_zero_without_traffic_and_unknown_above_the_limit():
    assert [compute_erlang_b_channels(load, 0.02) for load in (0.0, 1e20, np.nan)] == [0, -1, -1]


def make_single_peak(height, peak_hour=7, horizon=24):
    curve = np.ones(horizon)
    curve[peak_hour - 1] = height
    return make_forecasts(["a"], 0, forecast=curve, horizon=horizon)


def test_busy_hour_is_the_maximum_of_the_next_24_hours():
    forecasts = make_single_peak(10, horizon=48)
    forecasts.forecast[0, 30] = 99
    peak_risk = compute_peak_risk(forecasts, 80, grade_of_service=0.02)
    assert (peak_risk.busy_hour[0], peak_risk.busy_load[0], peak_risk.channels[0]) == (
        hour_to_timestamp(7),
        10,
        17,
    )
    assert np.isnan(peak_risk.exceed_chance[0])


@pytest.mark.parametrize("level", [33, 50, 80, 95])
def test_exceed_probability_agrees_with_the_peak_band(level):
    forecasts = make_single_peak(100)
    peak_risk = compute_peak_risk(forecasts, level)
    limits = peak_risk.peak_lower, peak_risk.peak, peak_risk.peak_upper
    for limit, probability in zip(limits, (0.5 + level / 200, 0.5, 0.5 - level / 200), strict=True):
        risk = compute_peak_risk(forecasts, level, limit.astype(float))
        assert risk.exceed_chance[0] == pytest.approx(probability, abs=0.001)
        assert risk.hours_to_exceed[0] == (7 if probability >= 0.05 else -1)


def test_exceed_probability_is_monotonic_in_capacity():
    limits = np.linspace(0, 300, 200)
    curve = np.random.default_rng(0).uniform(0, 100, 24)
    probability = compute_peak_risk(
        make_forecasts(["a"] * 200, 0, forecast=curve), 80, limits
    ).exceed_chance
    assert (probability[0], probability[-1]) == (1, 0)
    assert (np.diff(probability) <= 0).all()


@pytest.mark.parametrize(("level", "capacity", "probability"), [(0, 0, 0), (5, 5, 0), (5, 4.9, 1)])
def test_constant_series_has_probability_zero_or_one(level, capacity, probability):
    flat = make_forecasts(["a"], 0, forecast=level)
    flat = replace(flat, peak_quantiles=np.full_like(flat.peak_quantiles, level))
    assert compute_peak_risk(flat, 80, np.array([float(capacity)])).exceed_chance[0] == probability
