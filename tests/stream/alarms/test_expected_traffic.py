"""An alarm's expected traffic, compared with the traffic that the fault removed."""

from datetime import date, timedelta

import numpy as np
import pytest

from busyhour.stream.records import NEVER
from busyhour.stream.snapshot import dump_shard, load
from tests.stream.state import test_format_2 as format_2
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    MONDAY,
    SECONDS_PER_HOUR,
    detect_alarms,
    make_daily_traffic,
    make_office_traffic,
    make_shard,
    records_from_matrix,
    to_epoch_seconds,
)

MATURE_HOUR = 3 * HOURS_PER_WEEK  # a Monday at midnight


def detect_silence(matrix, start, hour_count, start_time=MONDAY, **settings):
    """Return the silent alarm that results from removing `hour_count` hours of series s0."""
    matrix = matrix[: start + hour_count + 2].copy()
    matrix[start : start + hour_count, 0] = np.nan
    alarms = detect_alarms(matrix, start_time, **settings)
    (alarm,) = [alarm for alarm in alarms if alarm.kind == "silent"]
    return alarm


@pytest.mark.parametrize(
    ("start", "hour_count"),
    [
        pytest.param(MATURE_HOUR + 6, 14, id="working day"),
        pytest.param(MATURE_HOUR + 18, 14, id="night"),
        pytest.param(MATURE_HOUR + 5 * HOURS_PER_DAY + 6, 14, id="saturday"),
        pytest.param(MATURE_HOUR + 6, 9 * HOURS_PER_DAY, id="nine days"),
        pytest.param(3 * HOURS_PER_DAY + 6, 14, id="first week"),
    ],
)
def test_silent_alarm_expects_traffic_of_its_own_hours(start, hour_count):
    matrix, noiseless = make_office_traffic(5 * HOURS_PER_WEEK, 4)
    expected = noiseless[start : start + hour_count, 0].sum()
    assert detect_silence(matrix, start, hour_count).expected == pytest.approx(expected, rel=0.08)


def test_silent_alarm_follows_recent_level():
    matrix, start = make_daily_traffic(4 * HOURS_PER_WEEK, 4)[0], MATURE_HOUR + 4 * HOURS_PER_DAY
    matrix[MATURE_HOUR:] *= 1.25
    expected = matrix[start : start + 14, 0].sum()
    assert detect_silence(matrix, start, 14).expected == pytest.approx(expected, rel=0.08)


def test_silent_alarm_on_holiday_expects_day_off_traffic():
    matrix, noiseless = make_office_traffic(5 * HOURS_PER_WEEK, 4)
    monday = date(2024, 10, 3) - timedelta(days=24)  # German Unity Day is a Thursday
    start_time, start = to_epoch_seconds(*monday.timetuple()[:3]), 24 * HOURS_PER_DAY + 6
    alarm = detect_silence(matrix, start, 14, start_time, holidays="DE")
    sunday_start = start + 3 * HOURS_PER_DAY
    assert alarm.expected == pytest.approx(
        noiseless[sunday_start : sunday_start + 14, 0].sum(), rel=0.25
    )


def test_silent_alarm_accumulates_hourly_and_closes_with_last_open_figure():
    matrix, noiseless = make_office_traffic(5 * HOURS_PER_WEEK, 4)
    start, end = MATURE_HOUR, MATURE_HOUR + 8 * HOURS_PER_DAY + 12
    matrix[start:end, 0] = np.nan
    shard, totals = make_shard(), []

    def process_hours(first_hour, stop_hour):
        start_time = MONDAY + first_hour * SECONDS_PER_HOUR
        records = records_from_matrix(matrix[first_hour:stop_hour], start_time)
        return shard.process_records(records, NEVER).alarms

    process_hours(0, start + 2)
    for hour in range(start + 2, end):
        process_hours(hour, hour + 1)
        (alarm,) = [alarm for alarm in shard.get_open_alarms() if alarm.kind == "silent"]
        totals.append(alarm.expected)
        if hour == start + HOURS_PER_WEEK:
            shard = load(dump_shard(shard)).shard
    np.testing.assert_allclose(np.diff(totals), noiseless[start + 3 : end, 0], rtol=0.25)
    (closed,) = [alarm for alarm in process_hours(end, end + 1) if alarm.kind == "silent"]
    assert (closed.closed_by, closed.expected) == ("recovery", totals[-1])


def test_silent_alarm_restored_from_format_2_expects_traffic_of_its_own_hours():
    first_hour = format_2.OUTAGE_HOURS.start
    hours = np.arange(first_hour, format_2.STORED_HOUR_COUNT)
    expected = 4 * (100 + 60 * np.sin(hours * np.pi / 12)).sum()
    alarms = format_2.load_fixture().shard.get_open_alarms()
    (alarm,) = [alarm for alarm in alarms if alarm.kind == "silent"]
    assert alarm.expected == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("faults", "series_count", "noise"),
    [
        pytest.param([(4, 48, 0), (185, 48, 0.3)], 20, 0.2, id="outage in first days"),
        pytest.param([(141, 200, 0.05), (524, 4, 0)], 1, 0.05, id="outage in earlier weeks"),
    ],
)
def test_drop_after_earlier_outage_expects_about_highest_hour_at_most(faults, series_count, noise):
    matrix = make_daily_traffic(5 * HOURS_PER_WEEK, series_count, noise)[0]
    for start, hour_count, factor in faults:
        matrix[start : start + hour_count] *= factor
    max_traffic = {f"s{index}": value for index, value in enumerate(matrix.max(axis=0))}
    inflated_alarms = [
        alarm
        for alarm in detect_alarms(matrix, alarm_peers="none")
        if alarm.expected / ((alarm.end or len(matrix)) - alarm.start)
        > 1.1 * max_traffic[alarm.series_id]
    ]
    assert inflated_alarms == []


def test_outlier_in_an_earlier_week_does_not_inflate_a_long_drop():
    start, stop = MATURE_HOUR + 12, MATURE_HOUR + 12 * HOURS_PER_DAY
    matrix, _ = make_daily_traffic(stop, 5)
    removed = matrix[start:, 0].sum()
    matrix[start - HOURS_PER_WEEK + 2 * HOURS_PER_DAY, 0] *= 10_000
    matrix[start:, 0] *= 0.05
    alarms = [alarm for alarm in detect_alarms(matrix) if alarm.kind == "drop"]
    assert sum(alarm.expected for alarm in alarms) == pytest.approx(removed, rel=0.15)
