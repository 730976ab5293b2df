import numpy as np
import pytest

from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    compute_relative_error,
    forecast_matrix,
    make_daily_traffic,
    make_office_traffic,
)

FAULT_HOUR = 3 * HOURS_PER_WEEK + 10


@pytest.mark.parametrize("hours", [3, 30, 100])
def test_outage_is_anomalous_while_active_and_does_not_affect_later_forecasts(hours):
    table, clean = make_daily_traffic(6 * HOURS_PER_WEEK)
    table[FAULT_HOUR : FAULT_HOUR + hours] = 0
    forecasts = forecast_matrix(table)
    assert (forecasts.anomaly[FAULT_HOUR : FAULT_HOUR + hours] <= -1).all()
    assert abs(forecasts.anomaly[FAULT_HOUR + hours :]).max() < 1
    origins = range(FAULT_HOUR + hours + 2, FAULT_HOUR + hours + HOURS_PER_DAY)
    assert compute_relative_error(forecasts, clean, origins) < 0.05
    origins = range(
        FAULT_HOUR + HOURS_PER_WEEK - HOURS_PER_DAY, FAULT_HOUR + HOURS_PER_WEEK + hours
    )
    assert compute_relative_error(forecasts, clean, origins) < 0.03


def test_long_outage_is_forecast_to_continue():
    table, clean = make_daily_traffic(4 * HOURS_PER_WEEK)
    table[FAULT_HOUR:] = 0
    assert (
        forecast_matrix(table).forecast[FAULT_HOUR + 2 * HOURS_PER_DAY].mean() < 0.1 * clean.mean()
    )


@pytest.mark.parametrize("factor", [0.3, 0.7, 1.3, 4, 100])
def test_permanent_shift_is_tracked_within_two_days(factor):
    table, clean = make_daily_traffic(6 * HOURS_PER_WEEK)
    table[FAULT_HOUR:] *= factor
    clean[FAULT_HOUR:] *= factor
    forecasts = forecast_matrix(table)
    origins = range(FAULT_HOUR + 2 * HOURS_PER_DAY, FAULT_HOUR + 3 * HOURS_PER_DAY)
    assert compute_relative_error(forecasts, clean, origins) < 0.1
    origins = range(FAULT_HOUR + HOURS_PER_WEEK, FAULT_HOUR + 2 * HOURS_PER_WEEK)
    assert compute_relative_error(forecasts, clean, origins) < 0.04


def test_spike_is_anomalous_and_not_forecast_to_recur():
    table, clean = make_daily_traffic(5 * HOURS_PER_WEEK)
    table[FAULT_HOUR] *= 10
    forecasts = forecast_matrix(table)
    assert forecasts.anomaly[FAULT_HOUR, 0] >= 1
    assert (
        compute_relative_error(forecasts, clean, range(FAULT_HOUR + 3, FAULT_HOUR + HOURS_PER_WEEK))
        < 0.03
    )


def test_new_nightly_peak_is_learned():
    table, clean = make_daily_traffic(6 * HOURS_PER_WEEK)
    hours = np.arange(len(table))
    for array in (table, clean):
        array[(hours > FAULT_HOUR) & np.isin(hours % HOURS_PER_DAY, (6, 7))] *= 8
    forecast = forecast_matrix(table).forecast[5 * HOURS_PER_WEEK - 1, 0]
    np.testing.assert_allclose(forecast[6:8], clean[5 * HOURS_PER_WEEK :][6:8, 0], rtol=0.2)


def test_steady_growth_is_tracked():
    table, clean = make_daily_traffic(6 * HOURS_PER_WEEK, noise=0.02)
    growth = 1.03 ** (np.arange(len(table)) / HOURS_PER_DAY)[:, None]
    origins = range(4 * HOURS_PER_WEEK, 5 * HOURS_PER_WEEK)
    assert compute_relative_error(forecast_matrix(table * growth), clean * growth, origins) < 0.025


@pytest.mark.parametrize("traffic", [make_daily_traffic, make_office_traffic])
@pytest.mark.parametrize("rate", [1.03, 0.97])
def test_day_ahead_forecast_is_unbiased_under_growth(traffic, rate):
    table, clean = traffic(7 * HOURS_PER_WEEK, 8)
    for array in table, clean:
        array[:, 0] *= rate ** (np.arange(len(table)) / HOURS_PER_DAY)
    day_ahead = forecast_matrix(table).forecast[
        3 * HOURS_PER_WEEK - HOURS_PER_DAY : -HOURS_PER_DAY, 0, -1
    ]
    ratios = (day_ahead / clean[3 * HOURS_PER_WEEK :, 0]).reshape(-1, HOURS_PER_WEEK).mean(axis=1)
    np.testing.assert_allclose(ratios, 1, atol=0.02)


@pytest.mark.parametrize("traffic", [make_daily_traffic, make_office_traffic])
def test_five_hour_night_outage_does_not_lower_next_peak(traffic):
    table, clean = traffic(5 * HOURS_PER_WEEK)
    night = 4 * HOURS_PER_WEEK + HOURS_PER_DAY + (0 if traffic is make_office_traffic else 6)
    table[night : night + 5] = 0
    forecast = forecast_matrix(table[: night + 5]).forecast[-1, 0]
    assert forecast.max() == pytest.approx(clean.max(), rel=0.1)
