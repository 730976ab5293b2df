from dataclasses import replace

import numpy as np
import pytest

from busyhour.stream.records import Reason, Records
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    MONDAY,
    SECONDS_PER_HOUR,
    assert_forecasts_equal,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
    records_from_tuples,
    to_epoch_seconds,
)


def make_trained_shard(hours=2 * HOURS_PER_WEEK, **settings):
    shard = make_shard(**settings)
    shard.process_records(records_from_matrix(make_daily_traffic(hours, 3)[0]))
    return shard


def get_rejection_reasons(result):
    return [rejection.reason for rejection in result.rejections]


def test_exact_duplicate_emits_nothing_and_leaves_state_unchanged():
    once, twice = make_trained_shard(), make_trained_shard()
    once.process_records(records_from_tuples(("s0", 2 * HOURS_PER_WEEK, 120.1)))
    record = ("s0", 2 * HOURS_PER_WEEK, 120.1)
    assert len(twice.process_records(records_from_tuples(record, record)).forecasts) == 1
    assert_forecasts_equal(once.forecast_latest(), twice.forecast_latest())


@pytest.mark.parametrize("wrong_value", [0, 90, 1e9])
def test_correction_of_newest_hour_matches_correct_input(wrong_value):
    reference, corrected = make_trained_shard(), make_trained_shard()
    expected = reference.process_records(
        records_from_tuples(("s0", 2 * HOURS_PER_WEEK, 120))
    ).forecasts
    forecasts = corrected.process_records(
        records_from_tuples(
            ("s0", 2 * HOURS_PER_WEEK, wrong_value), ("s0", 2 * HOURS_PER_WEEK, 120)
        )
    ).forecasts
    assert forecasts.revision.tolist() == [0, 1]
    np.testing.assert_array_equal(forecasts.forecast[1], expected.forecast[0])


def test_late_hour_updates_history_without_emitting():
    shard = make_trained_shard()
    result = shard.process_records(records_from_tuples(("s0", HOURS_PER_WEEK + 5, 777)))
    assert not len(result.forecasts)
    assert not result.rejections
    later = shard.process_records(
        records_from_tuples(*(("s0", 2 * HOURS_PER_WEEK + hour, 100) for hour in range(6)))
    ).forecasts
    assert later.last_week[5] == pytest.approx(777)


def test_hour_older_than_history_is_rejected():
    result = make_trained_shard(5 * HOURS_PER_WEEK).process_records(
        records_from_tuples(("s0", 5, 1))
    )
    assert get_rejection_reasons(result) == [Reason.TOO_LATE]


def test_invalid_records_are_rejected_with_original_bytes_and_create_no_series():
    invalid_records = records_from_tuples(
        ("a", 0, -1), ("b", 0, np.nan), ("c", 0, np.inf), ("d", 1e7, 1), ("e", 0, 1)
    )
    shard = make_shard()
    result = shard.process_records(
        replace(invalid_records, originals=[b"a", b"b", b"c", b"d", b"e"])
    )
    assert get_rejection_reasons(result) == [Reason.BAD_VALUE] * 3 + [Reason.BAD_TIME]
    assert [rejection.original for rejection in result.rejections] == [b"a", b"b", b"c", b"d"]
    assert len(shard) == 1


@pytest.mark.parametrize("start", [to_epoch_seconds(1900, 1, 1), to_epoch_seconds(2199, 12, 30)])
def test_earliest_and_latest_timestamps_are_accepted(start):
    result = make_shard(horizon=HOURS_PER_WEEK, holidays="US").process_records(
        records_from_matrix(make_daily_traffic(48)[0], start)
    )
    assert len(result.forecasts) == 48
    assert np.isfinite(result.forecasts.forecast).all()


def test_shard_at_max_series_rejects_only_new_series():
    result = make_shard(max_series=2).process_records(
        records_from_tuples(("a", 0, 1), ("b", 0, 1), ("c", 0, 1), ("a", 1, 1))
    )
    assert get_rejection_reasons(result) == [Reason.TOO_MANY_SERIES]
    assert len(result.forecasts) == 3


def test_mismatched_record_arrays_raise_value_error():
    with pytest.raises(ValueError, match="do not match"):
        make_shard().process_records(
            Records(["a"], np.array([1], np.int32), np.array([0]), np.array([1.0]))
        )


QUARTERS = records_from_tuples(("a", 0, 1), ("a", 0.25, 2), ("a", 0.5, 6), ("a", 0.75, 3))


def test_quarter_hours_are_rejected_with_hourly_interval():
    result = make_shard().process_records(QUARTERS)
    assert get_rejection_reasons(result) == [Reason.OFF_INTERVAL] * 3
    assert result.forecasts.actual.tolist() == [1]


@pytest.mark.parametrize(("rollup", "expected"), [("sum", 12), ("mean", 3), ("max", 6)])
def test_hour_closes_on_its_last_part(rollup, expected):
    forecasts = make_shard(interval_minutes=15, rollup=rollup).process_records(QUARTERS).forecasts
    assert (forecasts.origin.tolist(), forecasts.actual.tolist()) == ([MONDAY], [expected])


def test_hour_with_missing_parts_closes_later_and_is_revised():
    shard = make_shard(interval_minutes=15)
    assert not len(
        shard.process_records(records_from_tuples(("a", 0, 1), ("a", 0.25, 2))).forecasts
    )
    assert shard.forecast_provisional().actual.tolist() == [6]
    forecasts = shard.process_records(records_from_tuples(("a", 1, 5), ("a", 0.5, 6))).forecasts
    assert (forecasts.actual.tolist(), forecasts.revision.tolist()) == ([6, 12], [0, 1])
    assert not len(shard.finish_input().forecasts)
    assert shard.forecast_provisional().actual.tolist() == [20]


@pytest.mark.parametrize("minutes", [15, 60])
def test_local_hours_with_half_hour_offset_are_accepted(minutes):
    table = np.ones((2 * HOURS_PER_DAY * 60 // minutes, 1))
    shard = make_shard(timezone="Asia/Kolkata", interval_minutes=minutes)
    result = shard.process_records(records_from_matrix(table, MONDAY + 1800, minutes * 60))
    assert not result.rejections
    assert result.forecasts.origin.tolist() == [
        MONDAY + 1800 + h * SECONDS_PER_HOUR for h in range(2 * HOURS_PER_DAY)
    ]


def test_second_record_in_repeated_dst_hour_maps_to_second_hour():
    twice = records_from_tuples(
        ("a", -1, 1), ("a", 0, 2), ("a", 0, 3), ("a", 2, 4), start=to_epoch_seconds(2024, 10, 27)
    )
    shifts = np.array([0, SECONDS_PER_HOUR, SECONDS_PER_HOUR, 0], np.int32)
    forecasts = (
        make_shard(timezone="Europe/Rome")
        .process_records(replace(twice, repeat_shift=shifts))
        .forecasts
    )
    assert np.diff(forecasts.origin).tolist() == [SECONDS_PER_HOUR] * 3
    assert forecasts.actual.tolist() == [1, 2, 3, 4]
