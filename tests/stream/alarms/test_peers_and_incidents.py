"""Alarm behaviour that depends on other series: peers, incidents and silence."""

import numpy as np
import pytest

from busyhour.stream.snapshot import dump_shard, load
from tests.support.incidents import detect_incidents
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    detect_alarms,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
    slice_records,
    to_hour_offsets,
)

ONSET = 3 * HOURS_PER_WEEK + 16


def make_traffic(series, noise=0.05, hours=4 * HOURS_PER_WEEK):
    return make_daily_traffic(hours, series, noise)[0]


def test_shallow_drop_shared_by_peers_raises_no_alarm():
    isolated_drop, common_drop = make_traffic(30), make_traffic(30)
    isolated_drop[ONSET : ONSET + 2 * HOURS_PER_DAY, 0] *= 0.75
    common_drop[ONSET : ONSET + 2 * HOURS_PER_DAY] *= 0.75
    assert [alarm.series_id for alarm in detect_alarms(isolated_drop)] == ["s0"]
    assert detect_alarms(common_drop) == []
    assert len(detect_alarms(common_drop, alarm_peers="none")) == 30


@pytest.mark.parametrize(("factor", "max_delay"), [(0, 0), (0.1, 1), (0.4, 6)])
def test_network_wide_fault_forms_one_incident(factor, max_delay):
    matrix = make_traffic(30)
    matrix[ONSET : ONSET + HOURS_PER_DAY] *= factor
    alarms = detect_alarms(matrix)
    assert sorted(alarm.series_id for alarm in alarms) == sorted(records_from_matrix(matrix).names)
    assert all(ONSET <= alarm.raised <= ONSET + max_delay for alarm in alarms)
    assert len({alarm.incident for alarm in detect_incidents(matrix, {})[1]}) == 1


@pytest.mark.parametrize("factor", [0, 0.2, np.nan])
def test_simultaneous_faults_raise_no_alarms_on_other_series(factor):
    matrix = make_traffic(300, 0.15, ONSET + 2 * HOURS_PER_DAY)
    matrix[ONSET : ONSET + HOURS_PER_DAY, :200] *= factor
    alarms = [
        alarm for alarm in detect_alarms(matrix) if ONSET <= alarm.raised < ONSET + HOURS_PER_DAY
    ]
    failed = [alarm for alarm in alarms if int(alarm.series_id[1:]) < 200]
    assert len(failed) == 200
    assert len(alarms) - len(failed) <= 2
    assert sum(incident.severity != "minor" for incident in detect_incidents(matrix, {})[0]) <= 1


def test_faults_one_day_apart_form_two_incidents():
    matrix = make_traffic(8)
    matrix[ONSET : ONSET + 3 * HOURS_PER_DAY, :3] = 0
    matrix[ONSET + HOURS_PER_DAY : ONSET + 3 * HOURS_PER_DAY, 3:5] = 0
    groups = {f"s{cell}": (f"site={cell // 3}",) for cell in range(5)}
    incidents = [alarm.incident for alarm in detect_incidents(matrix, groups)[1] if not alarm.end]
    assert incidents == 3 * ["drop-site=0-2024-01-29T16Z"] + 2 * ["drop-site=1-2024-01-30T16Z"]


def test_outage_incident_excludes_earlier_drift():
    matrix = make_traffic(100, 0.02)
    matrix[ONSET : ONSET + HOURS_PER_DAY, :3] = 0
    matrix[ONSET - 12 :, 7] *= 0.88
    matrix[ONSET + 2 :, 7] *= 0.85
    alarms = to_hour_offsets(detect_incidents(matrix, {})[1])
    assert any(alarm.start < ONSET - 4 and alarm.raised > ONSET for alarm in alarms)
    outages = {alarm.incident for alarm in alarms if alarm.actual == 0}
    assert outages
    assert all(alarm.incident not in outages for alarm in alarms if alarm.actual)


def test_silent_alarm_opens_after_three_hours_and_closes_on_next_record():
    matrix = make_traffic(5)
    normal_total = matrix[ONSET : ONSET + HOURS_PER_DAY, 0].sum()
    matrix[ONSET : ONSET + HOURS_PER_DAY, 0] = matrix[ONSET : ONSET + 2, 1] = np.nan
    (alarm,) = detect_alarms(matrix)
    assert (alarm.kind, alarm.start, alarm.raised, alarm.end) == (
        "silent",
        ONSET,
        ONSET + 2,
        ONSET + HOURS_PER_DAY,
    )
    assert (alarm.expected, alarm.actual) == (pytest.approx(normal_total, rel=0.15), 0)


@pytest.mark.parametrize(
    ("zero_hours", "expected"),
    [(1, [("silent", 0, 7)]), (3, [("silent", 0, 7), ("drop", 7, 9)])],
)
def test_first_hour_after_silence_belongs_to_it_if_it_has_no_traffic(zero_hours, expected):
    matrix, start = make_traffic(5), ONSET - 3
    matrix[start : start + 6, 0], matrix[start + 6 : start + 6 + zero_hours, 0] = np.nan, 0
    assert [(a.kind, a.start - start, a.end - start) for a in detect_alarms(matrix)] == expected


@pytest.mark.parametrize(("hour_count", "alarm_count"), [(1, 0), (12, 1)])
def test_shallow_drop_must_last(hour_count, alarm_count):
    matrix = make_traffic(5, noise=0.01)
    matrix[ONSET : ONSET + hour_count, 0] *= 0.78
    assert len(detect_alarms(matrix)) == alarm_count


def test_recurring_gaps_and_feed_outage_raise_no_silent_alarm():
    matrix = make_traffic(5)
    matrix[np.arange(len(matrix)) % HOURS_PER_DAY < 10, 0] = matrix[ONSET : ONSET + 30] = np.nan
    assert detect_alarms(matrix) == []


def test_retired_series_closes_alarms_with_its_own_id():
    matrix = make_traffic(5, hours=5 * HOURS_PER_WEEK)
    matrix[ONSET, 1], matrix[ONSET + 1 :, 1] = 0, np.nan
    alarm_events = [
        (a.series_id, a.kind, a.closed_by) for a in detect_alarms(matrix, retire_after_days=3)
    ]
    assert alarm_events == [("s1", "drop", "retirement"), ("s1", "silent", "retirement")]


@pytest.mark.parametrize("seed", range(3))
def test_alarms_are_independent_of_batching_and_restores(seed):
    random = np.random.default_rng(seed)
    matrix = make_daily_traffic(4 * HOURS_PER_WEEK, 12, 0.2, seed)[0]
    for _ in range(25):
        hour, hours = random.integers(HOURS_PER_WEEK, 4 * HOURS_PER_WEEK), random.integers(1, 60)
        matrix[hour : hour + hours, random.integers(12)] *= random.choice([0, 0.3, 5, np.nan])
    records = records_from_matrix(matrix)
    expected = make_shard().process_records(records).alarms
    assert {alarm.kind for alarm in expected} == {"drop", "rise", "silent"}
    shard, alarm_events = make_shard(), []
    boundaries = [0, *np.sort(random.integers(len(records), size=300)).tolist(), len(records)]
    for batch_index, start_index in enumerate(boundaries[:-1]):
        alarm_events += shard.process_records(
            slice_records(records, start_index, boundaries[batch_index + 1])
        ).alarms
        shard = load(dump_shard(shard)).shard if batch_index % 60 == 0 else shard
    assert alarm_events == expected


def test_resync_emits_each_open_alarm_once():
    matrix, shard = make_traffic(3, hours=ONSET + 3), make_shard()
    matrix[ONSET:, 0] = 0
    records = records_from_matrix(matrix)
    shard.process_records(slice_records(records, 0, -6))
    shard.schedule_alarm_resync()
    (alarm,) = to_hour_offsets(
        load(dump_shard(shard)).shard.process_records(slice_records(records, -6, None)).alarms
    )
    assert (alarm.raised, alarm.end) == (ONSET, None)
