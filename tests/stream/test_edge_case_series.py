import numpy as np
import pytest

from busyhour.simulator import Network
from busyhour.stream.records import MAX_VALUE, Source
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    MONDAY,
    SECONDS_PER_HOUR,
    compute_relative_error,
    forecast_matrix,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
    records_from_tuples,
)

pytestmark = pytest.mark.filterwarnings("error")


def assert_ordered(forecasts):
    assert np.isfinite(forecasts.upper).all()
    assert (forecasts.lower >= 0).all()
    assert (forecasts.lower <= forecasts.forecast).all()
    assert (forecasts.forecast <= forecasts.upper).all()


def test_two_point_series_uses_regime_shape_without_affecting_others():
    healthy, clean = make_daily_traffic(3 * HOURS_PER_WEEK, 8)
    stub = np.full((len(healthy), 1), np.nan)
    stub[300:302, 0] = 5000, 7000
    forecasts = (
        make_shard().process_records(records_from_matrix(np.hstack([healthy, stub]))).forecasts
    )

    is_stub = forecasts.series == 8
    assert set(forecasts.source[is_stub]) == {Source.REGIME_SHAPE}
    assert 5000 < forecasts.forecast[is_stub][1, 23] < 9000
    others = forecasts.forecast[~is_stub].reshape(len(healthy), 8, HOURS_PER_DAY)
    reference = forecast_matrix(healthy)
    assert abs(others - reference.forecast)[-HOURS_PER_WEEK:].mean() < 0.005 * clean.mean()


def test_forecast_source_progresses_from_level_to_blend_to_model():
    sources = forecast_matrix(make_daily_traffic(HOURS_PER_WEEK)[0]).source[:, 0]
    stages = [Source.RECENT_LEVEL, Source.SEASONAL_BLEND, Source.MODEL]
    assert list(dict.fromkeys(sources)) == stages


def test_new_series_uses_shape_of_best_fitting_regime():
    evening, clean = make_daily_traffic(2 * HOURS_PER_WEEK + 2 * HOURS_PER_DAY, 11, peak=20)
    table = np.hstack([evening, make_daily_traffic(len(evening), 10, peak=8, seed=1)[0]])
    first_hour = 2 * HOURS_PER_WEEK + 10
    table[:first_hour, 0] = np.nan
    forecasts = make_shard().process_records(records_from_matrix(table)).forecasts
    sixth = forecasts.forecast[forecasts.series == 0][5]
    expected = clean[first_hour + 6 : first_hour + 30, 0]
    flat = table[first_hour : first_hour + 6, 0].mean()
    assert abs(sixth - expected).mean() < 0.3 * abs(flat - expected).mean()


def test_new_shard_learns_weekly_pattern_from_first_weekend():
    network = Network(30, incidents=False)
    table = network.generate_traffic(0, 2 * HOURS_PER_WEEK + HOURS_PER_DAY)
    forecasts = forecast_matrix(table, network.start)
    days = table.reshape(-1, HOURS_PER_DAY, len(network))
    daily_errors = abs(
        forecasts.forecast[HOURS_PER_DAY - 1 : -1 : HOURS_PER_DAY].transpose(0, 2, 1) - days[1:]
    ).sum(axis=(1, 2))
    sunday, second_week = daily_errors[5], daily_errors[6:]
    assert sunday < 1.5 * abs(days[6] - days[5]).sum()
    last_week = abs(days[7:] - days[:-7]).sum(axis=(1, 2))
    assert second_week.sum() < last_week.sum()
    assert (second_week < 1.5 * last_week).all()


@pytest.mark.parametrize("value", [0.0, 7.25, 3e20])
def test_constant_series_is_forecast_exactly(value):
    forecasts = forecast_matrix(np.full((2 * HOURS_PER_WEEK, 1), value))
    assert set(forecasts.source[1:, 0]) == {Source.CONSTANT}
    for curve in (forecasts.lower, forecasts.forecast, forecasts.upper):
        assert (curve[1:] == np.float32(value)).all()
    assert abs(forecasts.anomaly).max() < 0.01


def test_single_spike_among_zeros_has_bounded_effect():
    table = np.zeros((3 * HOURS_PER_WEEK, 1))
    table[200] = 1000
    forecasts = forecast_matrix(table)
    assert_ordered(forecasts)
    assert forecasts.forecast[201 : 200 + HOURS_PER_WEEK - HOURS_PER_DAY].max() < 1
    assert forecasts.forecast.max() < 20  # a week later, it could be a weekly pattern


def test_decline_to_zero_is_tracked():
    table, _ = make_daily_traffic(5 * HOURS_PER_WEEK, 3)
    table[:, 0] *= np.linspace(1, -0.5, len(table)).clip(0)
    forecasts = forecast_matrix(table)
    assert_ordered(forecasts)
    assert forecasts.forecast[-1, 0].max() < 0.1


@pytest.mark.parametrize("seed", range(6))
def test_arbitrary_values_give_finite_ordered_forecasts(seed):
    rng = np.random.default_rng(seed)
    shape = 6 * HOURS_PER_WEEK, 12
    stretches = rng.choice([0, 1e-30, 1, 1e6, MAX_VALUE], (shape[0] // 42, shape[1]))
    table = np.repeat(stretches, 42, axis=0) * rng.random(shape) ** rng.choice([0, 1, 9], 12)
    table[rng.random(shape) < rng.choice([0, 0.2, 0.9], 12)] = np.nan
    result = make_shard(horizon=50, holidays="CN").process_records(records_from_matrix(table))
    assert not result.rejections
    assert_ordered(result.forecasts)
    assert np.isfinite(result.forecasts.anomaly).all()


def test_erratic_series_does_not_degrade_other_forecasts():
    table, clean = make_daily_traffic(4 * HOURS_PER_WEEK, 10)
    origins = range(3 * HOURS_PER_WEEK, 4 * HOURS_PER_WEEK - HOURS_PER_DAY)
    reference = compute_relative_error(forecast_matrix(table), clean, origins)
    erratic = 10.0 ** np.random.default_rng(0).integers(-9, 20, (len(table) // 12, 1))
    forecasts = forecast_matrix(np.hstack([table, np.repeat(erratic, 12, axis=0)]))
    expected = np.stack([clean[origin + 1 : origin + 1 + HOURS_PER_DAY].T for origin in origins])
    assert (
        abs(forecasts.forecast[list(origins), :10] - expected).sum() / expected.sum()
        < 1.25 * reference
    )


@pytest.mark.parametrize("unit", [1e-6, 1e12])
def test_forecasts_are_invariant_to_traffic_unit(unit):
    table, _ = make_daily_traffic(2 * HOURS_PER_WEEK, 5)
    np.testing.assert_allclose(
        forecast_matrix(table * unit).forecast / unit, forecast_matrix(table).forecast, rtol=0.03
    )


def test_missing_hours_are_not_zeros_and_preserve_time_alignment():
    table, clean = make_daily_traffic(2 * HOURS_PER_WEEK + 2 * HOURS_PER_DAY, noise=0.02)
    table[2 * HOURS_PER_WEEK - 8 : 2 * HOURS_PER_WEEK - 3] = np.nan
    forecasts = make_shard().process_records(records_from_matrix(table)).forecasts
    after = forecasts.origin == MONDAY + 2 * HOURS_PER_WEEK * SECONDS_PER_HOUR
    np.testing.assert_allclose(
        forecasts.forecast[after][0], clean[2 * HOURS_PER_WEEK + 1 :][:HOURS_PER_DAY, 0], rtol=0.06
    )


def test_series_restarts_after_gap_beyond_retirement_limit():
    shard = make_shard(retire=False, retire_after_days=10)
    table, _ = make_daily_traffic(3 * HOURS_PER_WEEK, 3)
    table[3 * HOURS_PER_DAY :, 0] = np.nan
    shard.process_records(records_from_matrix(table))
    forecasts = shard.process_records(
        records_from_tuples(("s0", 3 * HOURS_PER_WEEK, 1e6))
    ).forecasts
    assert forecasts.source[0] == Source.REGIME_SHAPE
    assert forecasts.forecast[0, 23] == pytest.approx(1e6, rel=0.1)


@pytest.mark.parametrize("days", [1, 14])
def test_unobserved_hours_of_day_get_fallback_source_and_wide_band(days):
    table, _ = make_daily_traffic(days * HOURS_PER_DAY, peak=13)
    is_observed = np.isin(np.arange(len(table)) % HOURS_PER_DAY, range(9, 17))
    table[~is_observed] = np.nan
    forecasts = make_shard().process_records(records_from_matrix(table)).forecasts
    assert forecasts.source[-1] == (Source.UNSEEN_HOURS if days > 1 else Source.RECENT_LEVEL)
    assert (forecasts.lower[-1, :16] == 0).all()
    assert (forecasts.upper[-1, :16] > np.nanmax(table[-HOURS_PER_DAY:])).all()
    assert (forecasts.lower[-1, 16:] > 0.4 * forecasts.forecast[-1, 16:]).all()


def test_hour_of_day_first_received_late_counts_as_observed():
    table, _ = make_daily_traffic(HOURS_PER_WEEK)
    early, late, rest = (np.full_like(table, np.nan) for _ in range(3))
    early[:23], early[24], late[23], rest[25:] = table[:23], table[24], table[23], table[25:]
    shard = make_shard()
    for part in early, late, rest:
        forecasts = shard.process_records(records_from_matrix(part)).forecasts
    assert forecasts.source[-1] == Source.MODEL
