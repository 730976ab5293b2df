"""The opening, closing and traffic sums of drop and rise alarms."""

import numpy as np
import pytest

from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    detect_alarms,
    forecast_matrix,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
    records_from_tuples,
    to_hour_offsets,
)

ONSET = 3 * HOURS_PER_WEEK + 16  # an afternoon


def make_traffic(series=6, weeks=6, noise=0.05, seed=0):
    return make_daily_traffic(weeks * HOURS_PER_WEEK, series, noise, seed)[0]


@pytest.mark.parametrize("noise", [0.02, 0.15, 0.5])
def test_fault_free_traffic_raises_few_alarms(noise):
    assert len(detect_alarms(make_traffic(30, 9, noise))) < 30 * 2 * 0.5  # half an alarm a month


@pytest.mark.parametrize(
    ("factor", "hours", "kind"), [(0, 2, "drop"), (0.2, 4, "drop"), (3, 3, "rise")]
)
def test_sudden_fault_opens_immediately_with_expected_traffic(factor, hours, kind):
    matrix = make_traffic()
    normal_total = matrix[ONSET : ONSET + hours, 0].sum()
    matrix[ONSET : ONSET + hours, 0] *= factor
    (alarm,) = detect_alarms(matrix)
    assert (alarm.series_id, alarm.kind, alarm.closed_by) == ("s0", kind, "recovery")
    assert (alarm.start, alarm.raised, alarm.end) == (ONSET, ONSET, ONSET + hours)
    assert alarm.actual == pytest.approx(factor * normal_total)
    assert alarm.expected == pytest.approx(normal_total, rel=0.15)


def test_gradual_drop_opens_within_two_days():
    matrix = make_traffic(noise=0.2)
    matrix[ONSET : ONSET + 4 * HOURS_PER_DAY, 0] *= 0.68
    (alarm,) = [alarm for alarm in detect_alarms(matrix) if alarm.series_id == "s0"]
    assert ONSET < alarm.raised < ONSET + 2 * HOURS_PER_DAY
    assert abs(alarm.start - ONSET) < HOURS_PER_DAY
    assert abs(alarm.end - ONSET - 4 * HOURS_PER_DAY) < HOURS_PER_DAY


@pytest.mark.parametrize("noise", [0.03, 0.3])
@pytest.mark.parametrize("factor", [0, 0.1])
def test_long_drop_is_one_alarm_with_no_rise_on_recovery(factor, noise):
    matrix, hours = make_traffic(weeks=7, noise=noise), 10 * HOURS_PER_DAY
    normal_total = matrix[ONSET : ONSET + hours, 0].sum()
    matrix[ONSET : ONSET + hours, 0] *= factor
    (alarm,) = [alarm for alarm in detect_alarms(matrix) if alarm.series_id == "s0"]
    assert (alarm.raised, alarm.end) == (ONSET, ONSET + hours)
    assert alarm.expected == pytest.approx(normal_total, rel=0.15)
    forecasts = forecast_matrix(matrix)
    flagged = np.flatnonzero(abs(forecasts.anomaly[:, 0]) >= 1)
    np.testing.assert_array_equal(flagged, np.arange(ONSET, ONSET + hours))
    np.testing.assert_array_equal(flagged, np.flatnonzero(np.isfinite(forecasts.expected[:, 0])))


@pytest.mark.parametrize("factor", [0.1, 0.65, 3])
def test_level_shift_closes_as_new_normal_after_two_weeks(factor):
    matrix = make_traffic(weeks=9)
    matrix[ONSET:, 0] *= factor
    (alarm,) = detect_alarms(matrix)
    assert (alarm.end - alarm.start, alarm.closed_by) == (2 * HOURS_PER_WEEK, "new_normal")


def test_partial_drop_to_zero_escalates_to_new_alarm():
    matrix = make_traffic()
    matrix[ONSET : ONSET + 2 * HOURS_PER_DAY, 0] *= 0.5
    matrix[ONSET + HOURS_PER_DAY : ONSET + 2 * HOURS_PER_DAY, 0] = 0
    partial, escalated = detect_alarms(matrix)
    assert (partial.end, partial.closed_by) == (ONSET + HOURS_PER_DAY, "escalation")
    assert (escalated.raised, escalated.end, escalated.actual) == (
        ONSET + HOURS_PER_DAY,
        ONSET + 2 * HOURS_PER_DAY,
        0,
    )


def test_recurring_fault_raises_alarm_each_time():
    matrix, faults = make_traffic(weeks=8), range(ONSET, 8 * HOURS_PER_WEEK, 4 * HOURS_PER_DAY)
    for hour in faults:
        matrix[hour : hour + 3, 0] *= 0.2
    assert [alarm.raised for alarm in detect_alarms(matrix)] == [*faults]


def test_sparse_series_raises_alarm_only_on_large_spike():
    matrix = np.random.default_rng(0).poisson(0.03, (6 * HOURS_PER_WEEK, 10)).astype(float)
    matrix[5 * HOURS_PER_WEEK, 0] = 200
    alarms = [
        (a.series_id, a.kind, a.raised)
        for a in detect_alarms(matrix)
        if a.raised > 2 * HOURS_PER_WEEK
    ]
    assert alarms == [("s0", "rise", 5 * HOURS_PER_WEEK)]


def test_extreme_outlier_does_not_mask_later_drop():
    matrix = make_traffic()
    matrix[ONSET - 5 * HOURS_PER_DAY, 0] = 2.0**64
    matrix[ONSET : ONSET + 4, 0] *= 0.2
    alarms = [(alarm.kind, alarm.raised, alarm.end) for alarm in detect_alarms(matrix)]
    assert alarms == [
        ("rise", ONSET - 5 * HOURS_PER_DAY, ONSET - 5 * HOURS_PER_DAY + 1),
        ("drop", ONSET, ONSET + 4),
    ]


def test_higher_threshold_raises_fewer_alarms():
    matrix = make_traffic(20, noise=0.3)
    counts = [len(detect_alarms(matrix, alarm_threshold=value)) for value in (0.5, 0.7, 1.5)]
    assert counts[0] > counts[1] > counts[2] == 0


def test_correction_retracts_or_opens_alarm():
    matrix, shard = make_traffic(weeks=4)[: ONSET + 1], make_shard()
    correct_value, matrix[ONSET, 0] = matrix[ONSET, 0], 0
    (opened,) = to_hour_offsets(shard.process_records(records_from_matrix(matrix)).alarms)
    assert not shard.process_records(records_from_tuples(("s0", ONSET, 0.5))).alarms
    result = shard.process_records(
        records_from_tuples(("s0", ONSET, correct_value), ("s1", ONSET, 0))
    )
    retracted, raised = to_hour_offsets(result.alarms)
    assert (retracted.raised, retracted.closed_by) == (opened.raised, "correction")
    assert (raised.series_id, raised.raised, raised.end) == ("s1", ONSET, None)
    assert [abs(score) >= 1 for score in result.forecasts.anomaly] == [False, True]
