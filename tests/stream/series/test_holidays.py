from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from busyhour.stream.events import Event
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    MONDAY,
    compute_relative_error,
    forecast_matrix,
    make_office_traffic,
    make_shard,
    records_from_matrix,
)

WEDNESDAY, SUNDAY = 4 * HOURS_PER_WEEK + 2 * HOURS_PER_DAY, 6 * HOURS_PER_DAY


def forecast_with_days_off(days, series):
    table, clean = make_office_traffic(8 * HOURS_PER_WEEK, series)
    for day in days:
        hours = slice(day, day + HOURS_PER_DAY)
        table[hours] *= clean[SUNDAY:HOURS_PER_WEEK] / clean[hours]
        clean[hours] = clean[SUNDAY:HOURS_PER_WEEK]
    return forecast_matrix(table), clean


@pytest.mark.parametrize("series", [1, 8])
def test_working_day_starting_like_sunday_is_forecast_as_sunday(series):
    forecasts, clean = forecast_with_days_off([WEDNESDAY], series)
    morning = WEDNESDAY + 9
    rest = clean[morning + 1 : WEDNESDAY + HOURS_PER_DAY].T
    np.testing.assert_allclose(forecasts.forecast[morning, :, : rest.shape[1]], rest, rtol=0.2)
    assert compute_relative_error(forecasts, clean, [WEDNESDAY + HOURS_PER_DAY - 1]) < 0.1
    origins = range(WEDNESDAY + HOURS_PER_DAY + 9, WEDNESDAY + 2 * HOURS_PER_WEEK)
    assert compute_relative_error(forecasts, clean, origins) < 0.04
    assert compute_relative_error(forecasts, clean, [WEDNESDAY + HOURS_PER_WEEK - 1]) < 0.04


def test_weeks_of_days_off_are_learned_as_profile():
    forecasts, clean = forecast_with_days_off(
        range(WEDNESDAY, 8 * HOURS_PER_WEEK, HOURS_PER_DAY), 3
    )
    origins = range(WEDNESDAY + HOURS_PER_WEEK, 8 * HOURS_PER_WEEK - HOURS_PER_DAY)
    assert compute_relative_error(forecasts, clean, origins) < 0.1


def test_short_morning_outage_is_not_detected_as_day_off():
    table, clean = make_office_traffic(5 * HOURS_PER_WEEK)
    table[WEDNESDAY + 7 : WEDNESDAY + 9] = 0
    assert compute_relative_error(forecast_matrix(table), clean, [WEDNESDAY + 9]) < 0.1


def test_year_end_without_days_off_is_forecast_as_ordinary():
    table, clean = make_office_traffic(5 * HOURS_PER_WEEK, 4)
    start = int(datetime(2025, 11, 24, tzinfo=UTC).timestamp())
    forecasts = make_shard().process_records(records_from_matrix(table, start)).forecasts
    origins = slice(4 * HOURS_PER_WEEK - HOURS_PER_DAY, -HOURS_PER_DAY)
    forecast = forecasts.forecast.reshape(-1, 4, HOURS_PER_DAY)[origins, :, -1]
    assert abs(forecast / clean[4 * HOURS_PER_WEEK :] - 1).reshape(7, -1).mean(axis=1).max() < 0.05


def test_steady_growth_is_not_learned_as_year_end_effect():
    hours = np.arange(366 * HOURS_PER_DAY)
    traffic = 5000 + 25_000 * (hours / (273 * HOURS_PER_DAY)) ** 2
    traffic += 2000 * np.sin(2 * np.pi * hours / HOURS_PER_DAY)
    traffic += 1000 * np.sin(2 * np.pi * hours / HOURS_PER_WEEK)
    traffic += np.random.default_rng(0).normal(0, 150, len(hours))
    forecasts = forecast_matrix(
        traffic[:, None], int(datetime(2024, 2, 1, tzinfo=UTC).timestamp())
    ).forecast[:, 0]
    actual = np.lib.stride_tricks.sliding_window_view(traffic[1:], HOURS_PER_DAY)
    errors = abs(forecasts[: len(actual)] - actual)
    _, november, _, year_end, january = np.split(
        errors, HOURS_PER_DAY * np.array([274, 304, 325, 338])
    )
    assert year_end.max() < 1000
    assert max(year_end.mean(), january.mean()) < 1.2 * november.mean()


def test_first_day_after_declared_closure_is_forecast_as_ordinary():
    table, clean = make_office_traffic(7 * HOURS_PER_WEEK)
    reopening = 6 * HOURS_PER_WEEK
    is_weekend = np.arange(len(table)) % HOURS_PER_WEEK >= SUNDAY - HOURS_PER_DAY
    table[is_weekend] *= 0.3
    table[reopening - HOURS_PER_WEEK : reopening] = np.tile(table[SUNDAY:HOURS_PER_WEEK], (7, 1))
    first_day = datetime.fromtimestamp(MONDAY, UTC).date() + timedelta(weeks=5)
    closure = Event(name="closure", start=first_day, end=first_day + timedelta(6), kind="holiday")
    forecasts = forecast_matrix(table, events=[closure])
    assert compute_relative_error(forecasts, clean, [reopening - 1]) < 0.1
