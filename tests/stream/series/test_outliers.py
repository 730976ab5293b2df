"""A record's effect on forecasts is bounded, decays, and is undone by a correction."""

from functools import cache

import numpy as np
import pytest

from busyhour.stream.records import Source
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

FAULT_HOUR = 3 * HOURS_PER_WEEK + 14
WRAPS = [2.0**32, 2.0**64]


@cache
def get_reference_forecasts():
    table, _ = make_daily_traffic(5 * HOURS_PER_WEEK, 3)
    return table, forecast_matrix(table)


def compute_relative_difference(actual, expected):
    return abs(actual - expected) / (expected + 1e-9)


@pytest.mark.parametrize("wrap", WRAPS)
def test_counter_wraparound_has_bounded_effect_on_all_series(wrap):
    table, clean = get_reference_forecasts()
    table = table.copy()
    table[FAULT_HOUR, 0] = wrap
    forecasts = forecast_matrix(table)
    assert forecasts.anomaly[FAULT_HOUR, 0] >= 1
    for curve in "forecast", "lower", "upper", "mean", "peak_quantiles":
        assert (
            compute_relative_difference(getattr(forecasts, curve), getattr(clean, curve))[
                FAULT_HOUR + 1 :
            ].max()
            < 0.15
        )
    assert compute_relative_difference(forecasts.forecast, clean.forecast)[FAULT_HOUR].max() < 0.15
    assert (
        compute_relative_difference(forecasts.forecast, clean.forecast)[-HOURS_PER_WEEK:].mean()
        < 0.005
    )


@pytest.mark.parametrize("fault_hour", [0, 1, 9, 23, 24, 40, 5 * HOURS_PER_DAY + 3])
def test_wraparound_in_first_week_has_bounded_effect(fault_hour):
    table, clean = make_daily_traffic(2 * HOURS_PER_WEEK)
    origins = range(max(fault_hour + 1, 2 * HOURS_PER_DAY), 2 * HOURS_PER_WEEK - HOURS_PER_DAY)
    baseline_error = compute_relative_error(forecast_matrix(table), clean, origins)
    table[fault_hour] = 2.0**64
    forecasts = forecast_matrix(table)
    assert forecasts.upper[1:].max() < 10 * clean.max()
    assert compute_relative_error(forecasts, clean, origins) < baseline_error + 0.015


def test_random_recurring_wraparounds_have_bounded_effect():
    table, clean = make_daily_traffic(6 * HOURS_PER_WEEK)
    table[np.random.default_rng(1).random(len(table)) < 0.01] = 2.0**64
    forecasts = forecast_matrix(table)
    origins = range(HOURS_PER_WEEK, 6 * HOURS_PER_WEEK - HOURS_PER_DAY)
    assert compute_relative_error(forecasts, clean, origins) < 0.04


def test_wraparound_does_not_change_shard_scores():
    table = get_reference_forecasts()[0].copy()
    clean, disturbed = make_shard(), make_shard()
    clean.process_records(records_from_matrix(table))
    table[FAULT_HOUR, 0] = 2.0**64
    disturbed.process_records(records_from_matrix(table))
    actual, expected = (
        shard.export_state()["forecast"]["tallies.scores"] for shard in (disturbed, clean)
    )
    np.testing.assert_allclose(actual, expected, rtol=0.1)


def forecast_after_correction(table, fault_hour, wrong_value, delay):
    """Send `wrong_value` for s0 at `fault_hour`, and correct it `delay` hours later.

    Return the subsequent forecasts, and the hour of the first.
    """
    shard, sent, resume_hour = make_shard(), table.copy(), fault_hour + delay + 1
    sent[fault_hour, 0] = wrong_value
    shard.process_records(records_from_matrix(sent[:resume_hour]))
    shard.process_records(records_from_tuples(("s0", fault_hour, table[fault_hour, 0])))
    forecasts = shard.process_records(
        records_from_matrix(table[resume_hour:], MONDAY + resume_hour * SECONDS_PER_HOUR)
    ).forecasts
    return forecasts.forecast.reshape(-1, table.shape[1], HOURS_PER_DAY), resume_hour


@pytest.mark.parametrize("delay", [2, 20])
@pytest.mark.parametrize("factor", [0, 0.5, 3, 2.0**32, 2.0**57])
def test_delayed_correction_undoes_wrong_value(factor, delay):
    table, clean = get_reference_forecasts()
    forecast, resume_hour = forecast_after_correction(
        table, FAULT_HOUR, factor * table[FAULT_HOUR, 0], delay
    )
    gaps = compute_relative_difference(forecast, clean.forecast[resume_hour:])
    assert gaps.max() < 0.03
    assert gaps.mean() < 0.003


def test_correction_in_first_day_undoes_wrong_value():
    table, clean = get_reference_forecasts()
    forecast, resume_hour = forecast_after_correction(table, 3, 0.0, 2)
    assert (
        compute_relative_difference(forecast, clean.forecast[resume_hour:])[HOURS_PER_DAY:].mean()
        < 0.005
    )


@pytest.mark.parametrize("ramp", [1, 10 * HOURS_PER_DAY])
@pytest.mark.parametrize("factor", [1e3, 1e9])
def test_forecasts_recover_after_multi_week_surge(factor, ramp):
    table, clean = make_daily_traffic(12 * HOURS_PER_WEEK, noise=0.1)
    surge_end = 7 * HOURS_PER_WEEK + 5
    for array in table, clean:
        array[FAULT_HOUR:surge_end, 0] *= factor ** (
            np.arange(1, surge_end - FAULT_HOUR + 1) / ramp
        ).clip(0, 1)
    forecasts = forecast_matrix(table)
    origins = range(surge_end - 3 * HOURS_PER_DAY, surge_end - HOURS_PER_DAY - 1)
    assert compute_relative_error(forecasts, clean, origins) < 0.2
    for day in range(surge_end + 2 * HOURS_PER_DAY, len(table) - 2 * HOURS_PER_DAY, HOURS_PER_DAY):
        assert compute_relative_error(forecasts, clean, range(day, day + HOURS_PER_DAY)) < 0.15


def test_permanently_zero_series_is_forecast_as_constant():
    table, _ = make_daily_traffic(7 * HOURS_PER_WEEK)
    table[FAULT_HOUR:] = 0
    forecasts = forecast_matrix(table)
    assert forecasts.forecast[FAULT_HOUR + 2 * HOURS_PER_DAY :].max() < 0.01
    assert set(forecasts.source[FAULT_HOUR + HOURS_PER_WEEK + 1 :, 0]) == {Source.CONSTANT}


@pytest.mark.parametrize(
    "zero_hours", [slice(0, 4 * HOURS_PER_WEEK), slice(HOURS_PER_WEEK, 4 * HOURS_PER_WEEK)]
)
def test_series_starting_after_weeks_of_zeros_is_learned_within_days(zero_hours):
    table, clean = make_daily_traffic(6 * HOURS_PER_WEEK)
    table[zero_hours] = 0
    origins = range(4 * HOURS_PER_WEEK + 4 * HOURS_PER_DAY, 5 * HOURS_PER_WEEK)
    assert compute_relative_error(forecast_matrix(table), clean, origins) < 0.12
