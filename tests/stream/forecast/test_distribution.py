"""Means, peaks and maxima, against traffic whose distribution is known."""

from dataclasses import fields

import numpy as np
import pytest
from scipy.signal import lfilter

from busyhour.stream.records import PEAK_PROBABILITIES, Records
from busyhour.stream.results.peaks import compute_peak_risk
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    forecast_matrix,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
)

RANDOM = np.random.default_rng
CLEAN = make_daily_traffic(5 * HOURS_PER_WEEK, 30)[1]
NOISES = {
    "lognormal": lambda clean: clean * np.exp(0.6 * RANDOM(1).normal(size=clean.shape) - 0.18),
    "few calls": lambda clean: RANDOM(1).poisson(clean / 30) * 30.0,
    "smooth": lambda clean: clean * (1 + 0.03 * RANDOM(1).normal(size=clean.shape)),
}


def get_last_forecasts(table, **settings):
    forecasts = make_shard(**settings).process_records(records_from_matrix(table)).forecasts
    return forecasts.select_rows(forecasts.origin == forecasts.origin.max())


@pytest.mark.parametrize("noise", NOISES)
def test_mean_forecast_matches_expected_traffic(noise):
    forecasts = forecast_matrix(NOISES[noise](CLEAN))
    assert forecasts.mean[3 * HOURS_PER_WEEK :].mean() == pytest.approx(CLEAN.mean(), rel=0.04)


@pytest.mark.parametrize("autocorrelation", [0, 0.9])
def test_peak_quantiles_are_calibrated_with_and_without_autocorrelation(autocorrelation):
    shocks = RANDOM(2).normal(size=CLEAN.shape) * 0.2 * np.sqrt(1 - autocorrelation**2)
    table = CLEAN * np.exp(lfilter([1], [1, -autocorrelation], shocks, axis=0))
    quantiles = forecast_matrix(table).peak_quantiles
    origins = range(3 * HOURS_PER_WEEK, 5 * HOURS_PER_WEEK - HOURS_PER_DAY)
    actual_peaks = np.array(
        [table[origin + 1 : origin + 1 + HOURS_PER_DAY].max(axis=0) for origin in origins]
    )
    coverage = (actual_peaks[..., None] <= quantiles[origins]).mean(axis=(0, 1))
    np.testing.assert_allclose(coverage, PEAK_PROBABILITIES, atol=0.05)
    assert (np.diff(quantiles) >= 0).all()


def test_peak_covers_24_hours_at_any_horizon():
    table = make_daily_traffic(2 * HOURS_PER_WEEK + 3, 3)[0]
    capacity = table.max(axis=0) * 0.9
    short, full_day = (
        compute_peak_risk(get_last_forecasts(table, horizon=h), 80, capacity) for h in (6, 24)
    )
    assert (short.exceed_chance > 0.5).all()
    assert (short.hours_to_exceed > 6).all()
    for field in fields(short):
        np.testing.assert_array_equal(getattr(short, field.name), getattr(full_day, field.name))


@pytest.mark.parametrize("hours", [3, 8, 30, 100])
def test_down_series_has_zero_peak_risk(hours):
    table = make_daily_traffic(3 * HOURS_PER_WEEK + 12 + hours, 8, noise=0.1)[0]
    past_peaks = table.max(axis=0)
    table[-hours:, 0] = 0
    forecasts = get_last_forecasts(table)
    assert forecasts.down.tolist() == [True] + [False] * 7
    risk = compute_peak_risk(forecasts, 80, 0.95 * past_peaks)
    assert risk.exceed_chance[0] == 0
    assert risk.peak_upper[0] <= 1.001 * past_peaks[0]


def test_forecasts_are_capped_at_maximum_of_their_measure():
    utilisation = np.minimum(make_daily_traffic(2 * HOURS_PER_WEEK, 1, noise=0.3)[0] / 2, 100)
    records = records_from_matrix(np.hstack([utilisation, 10 * utilisation]))
    shard = make_shard(measures={"use": {"maximum": 100}, "volume": {}})
    shard.add_bands([99])
    forecasts = shard.process_records(
        Records(["a/use", "a/volume"], records.series, records.time, records.value)
    ).forecasts
    for curves in forecasts.upper, forecasts.further_bands, forecasts.peak_quantiles:
        assert curves[forecasts.series == 0].max() == 100 < curves[forecasts.series == 1].max()
    assert forecasts.mean[forecasts.series == 0].max() <= 100
    assert not compute_peak_risk(
        forecasts.select_rows(forecasts.series == 0), 80, np.full(2 * HOURS_PER_WEEK, 100.0)
    ).exceed_chance.any()


def test_additional_band_matches_shard_configured_at_that_level():
    table = make_daily_traffic(2 * HOURS_PER_WEEK, 4)[0]
    shard = make_shard()
    shard.add_bands([95])
    forecasts = shard.process_records(records_from_matrix(table)).forecasts
    expected = make_shard(level=95).process_records(records_from_matrix(table)).forecasts
    np.testing.assert_array_equal(
        forecasts.further_bands, np.stack([expected.lower, expected.upper], axis=1)
    )
    np.testing.assert_array_equal(forecasts.mean, expected.mean)
    np.testing.assert_array_equal(forecasts.peak_quantiles, expected.peak_quantiles)
