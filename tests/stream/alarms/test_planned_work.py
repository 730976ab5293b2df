"""Maintenance and announced events, for some series and some hours."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from busyhour.stream.events import Event
from busyhour.stream.snapshot import dump_shard, load
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    MONDAY,
    assert_forecasts_equal,
    detect_alarms,
    forecast_matrix,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
    slice_records,
    to_epoch_seconds,
)

ONSET = 3 * HOURS_PER_WEEK + 16


def make_events(hours, **fields):
    start = datetime.fromtimestamp(MONDAY, UTC) + timedelta(hours=ONSET)
    return (Event(name="work", start=start, end=start + timedelta(hours=hours), **fields),)


@pytest.fixture
def matrix():
    return make_daily_traffic(5 * HOURS_PER_WEEK, 6)[0]


@pytest.mark.parametrize("value", [0, 1e4, np.nan])
def test_maintenance_suppresses_alarms_only_for_its_series_and_hours(matrix, value):
    matrix[ONSET : ONSET + 6, :2] = matrix[ONSET + HOURS_PER_DAY : ONSET + HOURS_PER_DAY + 6, 0] = (
        value
    )
    alarms = detect_alarms(matrix, events=make_events(6, kind="maintenance", series="s0"))
    assert [(alarm.series_id, alarm.start) for alarm in alarms] == [
        ("s1", ONSET),
        ("s0", ONSET + HOURS_PER_DAY),
    ]


@pytest.mark.parametrize("value", [0, np.nan])
def test_outage_beyond_maintenance_raises_alarm(matrix, value):
    matrix[ONSET : ONSET + HOURS_PER_DAY, 0] = value
    (alarm,) = detect_alarms(matrix, events=make_events(6, kind="maintenance", series="s0"))
    assert ONSET + 6 <= alarm.raised <= ONSET + 8


def test_maintenance_traffic_does_not_affect_forecasts(matrix):
    events, zeroed = make_events(3 * HOURS_PER_DAY, kind="maintenance", series="s0"), matrix.copy()
    zeroed[ONSET : ONSET + 3 * HOURS_PER_DAY, 0] = 0
    np.testing.assert_array_equal(
        *(forecast_matrix(traffic, events=events).forecast for traffic in (matrix, zeroed))
    )


def test_event_factor_scales_forecast_and_peak(matrix):
    unscaled = forecast_matrix(matrix)
    scaled = forecast_matrix(matrix, events=make_events(3, series=["s0"], factor=3))
    factors = np.ones((6, HOURS_PER_DAY), np.float32)
    factors[0, 4:7] = 3
    for curve in ("forecast", "lower", "upper", "mean"):
        actual, expected = (
            getattr(forecasts, curve)[ONSET - 5] for forecasts in (scaled, unscaled)
        )
        np.testing.assert_array_equal(actual, expected * factors)
    growth = scaled.peak_quantiles[ONSET - 5] / unscaled.peak_quantiles[ONSET - 5]
    assert (growth[0] > 2.5).all()
    assert (growth[1:] == 1).all()


def test_planned_event_suppresses_rise_but_not_outage(matrix):
    matrix[ONSET : ONSET + 4, 0] *= 4
    matrix[ONSET : ONSET + 4, 1] = 0
    (alarm,) = detect_alarms(matrix, events=make_events(4, series=["s0", "s1"], factor=3))
    assert (alarm.series_id, alarm.kind, alarm.raised) == ("s1", "drop", ONSET)


def test_cell_event_applies_to_its_measures_up_to_their_maximum(matrix):
    records = records_from_matrix(matrix[:ONSET, :2].clip(0, 300))
    records.names[:] = "a/load", "b/load"
    shard = make_shard(
        measures={"load": {"maximum": 300}},
        events=make_events(HOURS_PER_DAY, series="a", factor=1000),
    )
    shard.process_records(records)
    forecasts = shard.forecast_latest()
    assert (forecasts.forecast[0] == 300).all()
    assert (
        forecasts.peak_quantiles.max() == forecasts.upper.max() == 300 > forecasts.forecast[1].min()
    )


def test_local_date_events_are_independent_of_batching_and_restores(matrix):
    events = (
        Event(name="swap", start="2024-01-30", kind="maintenance"),
        Event(name="match", start="2024-02-02T00:00", end="2024-02-03T00:00", factor=2),
    )
    matrix[22 * HOURS_PER_DAY - 1 : 23 * HOURS_PER_DAY - 1] = 0
    records, settings = records_from_matrix(matrix), {"events": events, "timezone": "Europe/Rome"}
    expected = make_shard(**settings).process_records(records)
    shard, chunks = make_shard(**settings), []
    assert not expected.alarms
    for first_index in range(0, len(records), 777):
        chunks.append(
            shard.process_records(slice_records(records, first_index, first_index + 777)).forecasts
        )
        shard = load(dump_shard(shard)).shard
    assert shard.settings.events == events
    assert_forecasts_equal(chunks, expected.forecasts)


def make_nightly_window(**fields):
    window = {"start": "2024-01-22T01:00", "end": "2024-01-22T06:00", "repeat": "daily"}
    return (Event(name="sleep", kind="maintenance", **window | fields),)


@pytest.mark.parametrize("value", [0, np.nan])
def test_nightly_window_raises_no_alarm_and_retains_demand(value):
    matrix, noiseless = make_daily_traffic(9 * HOURS_PER_WEEK, 4)
    hour = np.arange(len(matrix))
    is_asleep = (hour >= 2 * HOURS_PER_WEEK) & np.isin(hour % HOURS_PER_DAY, range(1, 6))
    matrix[is_asleep, :2] = value
    shard = make_shard(events=make_nightly_window(series=["s0", "s1"]))
    assert not shard.process_records(records_from_matrix(matrix)).alarms
    night = shard.forecast_latest(["s0", "s1"]).forecast[:, 1:6]
    np.testing.assert_allclose(night, noiseless[1:6, :2].T, rtol=0.12)


def test_nightly_window_ends_after_until(matrix):
    for day in range(14, 23):
        matrix[HOURS_PER_DAY * day + 18 : HOURS_PER_DAY * day + 21, 0] = 0
    window = {"start": "2024-01-22T18:00", "end": "2024-01-22T21:00", "until": "2024-01-29"}
    (alarm,) = detect_alarms(matrix, events=make_nightly_window(**window))
    assert alarm.raised == 22 * HOURS_PER_DAY + 18


@pytest.mark.parametrize(("repeat", "day_step"), [("daily", 1), ("weekly", 7)])
def test_recurring_window_follows_local_time_across_clock_change(repeat, day_step):
    start = to_epoch_seconds(2024, 3, 18)
    events = make_nightly_window(
        start="2024-03-18T22:30", end="2024-03-19T01:00", repeat=repeat, factor=0
    )
    matrix = make_daily_traffic(3 * HOURS_PER_WEEK)[0]
    forecasts = forecast_matrix(matrix, start, events=events, timezone="Europe/Rome")
    expected = [
        HOURS_PER_DAY * day + local_hour - (2 if day >= 13 else 1)
        for day in range(0, 21, day_step)
        for local_hour in (22, 23, 24)
    ]
    assert (np.flatnonzero(forecasts.forecast[:, 0, 0] == 0) + 1).tolist() == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"end": "2024-03-01T06:00"}, "too long to repeat daily"),
        ({"repeat": None, "until": "2024-03-01"}, "'until' needs 'repeat'"),
        ({"until": "2024-01-01"}, "'until' is 2024-01-01"),
    ],
)
def test_invalid_recurring_window_is_rejected(fields, message):
    with pytest.raises(ValueError, match=message):
        make_nightly_window(**fields)
