"""Alarms and incidents from records shorter than an hour, before the hour closes."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from busyhour.stream.changes import NetworkChange
from busyhour.stream.events import Event
from busyhour.stream.records import NEVER, Records
from busyhour.stream.results.incidents.monitor import IncidentMonitor
from busyhour.stream.shard import Shard
from tests.support.cli import run_cli
from tests.support.incidents import CELL_COUNT, FAULT_HOUR, GROUPS, get_final_states, to_time
from tests.support.traffic import (
    HOURS_PER_DAY,
    SECONDS_PER_HOUR,
    assert_forecasts_equal,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
    slice_records,
)

STEP = 300
STEPS_PER_HOUR = SECONDS_PER_HOUR // STEP
STEPS_PER_DAY = HOURS_PER_DAY * STEPS_PER_HOUR
ONSET = FAULT_HOUR * STEPS_PER_HOUR


def make_matrix(series_count=6):
    """Return five-minute traffic that ends eight hours after ONSET."""
    hourly = make_daily_traffic(FAULT_HOUR + 8, series_count)[0]
    matrix = np.repeat(hourly / STEPS_PER_HOUR, STEPS_PER_HOUR, axis=0)
    return matrix * np.random.default_rng(0).lognormal(0, 0.1, matrix.shape)


def to_records(matrix):
    return records_from_matrix(matrix, step=STEP)


def reorder_records(records, delays):
    """Return `records` in order of arrival, given each one's delay in seconds."""
    order = np.argsort(records.time + delays, kind="stable")
    return Records(records.names, records.series[order], records.time[order], records.value[order])


def compute_events(records, **settings):
    return make_shard(interval_minutes=5, **settings).process_records(records, NEVER).alarms


def to_step(time):
    """Return the number of steps from ONSET to `time`."""
    return time and (time - to_time(0)) / STEP


def describe_events(events):
    return [(e.series_id, e.kind, *map(to_step, (e.start, e.raised, e.end))) for e in events]


@pytest.mark.parametrize("duration", [2, 7, 38])
@pytest.mark.parametrize("first", [0, 5, 10, 11])
def test_total_loss_is_one_alarm_from_its_second_record(first, duration):
    matrix = make_matrix()
    loss = matrix[ONSET + first : ONSET + first + duration, 0]
    lost_traffic, loss[:] = loss.sum(), 0
    opening, closing = events = compute_events(to_records(matrix))
    assert describe_events(events) == [
        ("s0", "drop", first, first + 1, None),
        ("s0", "drop", first, first + 1, first + duration),
    ]
    assert (opening.actual, closing.closed_by) == (0, "recovery")
    assert closing.expected - closing.actual == pytest.approx(lost_traffic, rel=0.3)


def test_alarm_uses_no_later_record_and_is_listed_as_open():
    matrix = make_matrix()[: ONSET + 5]
    matrix[-2:, 0] *= 0.05
    shard = make_shard(interval_minutes=5)
    events = shard.process_records(to_records(matrix), NEVER).alarms
    assert describe_events(events) == [("s0", "drop", 3, 4, None)]
    assert shard.get_open_alarms() == events


def test_hour_that_confirms_its_last_record_gives_one_alarm():
    hourly = make_daily_traffic(FAULT_HOUR + 8, 6)[0]
    matrix = np.repeat(hourly, 2, axis=0)
    matrix[2 * FAULT_HOUR + 1 : 2 * FAULT_HOUR + 8, 0] = 0
    shard = make_shard(interval_minutes=30)
    events = shard.process_records(records_from_matrix(matrix, step=1800), NEVER).alarms
    assert describe_events(events) == [("s0", "drop", 6, 6, None), ("s0", "drop", 6, 6, 48)]


def test_total_loss_escalates_a_partial_drop():
    matrix = make_matrix()
    matrix[ONSET - 3 * STEPS_PER_HOUR :, 0] *= 0.4
    matrix[ONSET + 4 :, 0] = 0
    _, closing, opening = compute_events(to_records(matrix))
    assert (closing.closed_by, to_step(closing.end)) == ("escalation", 5)
    assert describe_events([opening]) == [("s0", "drop", 4, 5, None)]


def test_correction_of_the_confirming_hour_keeps_the_alarm():
    matrix = make_matrix()
    matrix[ONSET + 2 : ONSET + 36, 0] = 0
    shard, records = make_shard(interval_minutes=5), to_records(matrix)
    split = (ONSET + STEPS_PER_HOUR) * 6
    correction = slice_records(records, ONSET * 6, ONSET * 6 + 1)
    batches = (
        slice_records(records, 0, split),
        replace(correction, value=1.1 * correction.value),
        slice_records(records, split, len(records)),
    )
    events = [event for batch in batches for event in shard.process_records(batch, NEVER).alarms]
    assert describe_events(events) == [("s0", "drop", 2, 3, None), ("s0", "drop", 2, 3, 36)]


def test_stalled_counter_is_raised_by_its_second_reading():
    matrix = make_matrix()
    matrix[ONSET + 3 : ONSET + 30, 0] = 0
    readings = matrix.cumsum(axis=0) - matrix + 1e6
    assert describe_events(compute_events(to_records(readings), counter=64)) == [
        ("s0", "drop", 3, 5, None),
        ("s0", "drop", 3, 5, 30),
    ]


@pytest.mark.parametrize("duration", [4, 60])
def test_silence_is_one_alarm_from_its_third_step(duration):
    matrix = make_matrix()
    gap = matrix[ONSET + 4 : ONSET + 4 + duration, 0]
    lost_traffic, gap[:] = gap.sum(), np.nan
    events = compute_events(to_records(matrix))
    assert describe_events(events) == [
        ("s0", "silent", 4, 6, None),
        ("s0", "silent", 4, 6, 4 + duration),
    ]
    assert events[1].expected == pytest.approx(lost_traffic, rel=0.2)


@pytest.mark.parametrize("value", [0, np.nan])
@pytest.mark.parametrize("is_periodic", [False, True])
def test_series_with_frequent_dropouts_raises_nothing(value, is_periodic):
    matrix = make_matrix()
    steps = np.arange(len(matrix))
    is_random_dropout = np.random.default_rng(1).random(len(matrix)) < 0.2
    is_daily_dropout = (steps - ONSET) % STEPS_PER_DAY < 5
    matrix[is_daily_dropout if is_periodic else is_random_dropout, 0] = value
    events = compute_events(to_records(matrix))
    assert [event for event in events if event.raised % SECONDS_PER_HOUR] == []


def test_stop_of_the_whole_feed_raises_nothing():
    matrix = make_matrix()
    matrix[ONSET + 2 : ONSET + 20] = np.nan
    assert compute_events(to_records(matrix)) == []


@pytest.mark.parametrize("schedule", ["delayed", "hourly_upload", "backfill"])
def test_late_poller_is_not_silent(schedule):
    records = to_records(make_matrix())
    is_stopped = (records.time >= to_time(0)) & (records.time < to_time(2))
    delays = {
        "delayed": (records.series < 2) * 4 * STEP,
        "hourly_upload": (records.series < 2) * (-records.time % SECONDS_PER_HOUR),
        "backfill": is_stopped * (to_time(2) - 10 + records.series - records.time),
    }
    assert compute_events(reorder_records(records, delays[schedule])) == []


@pytest.mark.parametrize("value", [0, np.nan])
def test_new_series_and_maintenance_raise_no_alarm(value):
    matrix = make_matrix()
    matrix[: ONSET - 2 * STEPS_PER_DAY, 0] = np.nan
    matrix[ONSET + 2 : ONSET + 8, :3] = value
    start, end = (datetime.fromtimestamp(to_time(hours), UTC) for hours in (0, 1))
    work = Event(name="work", kind="maintenance", start=start, end=end, series=["s1"])
    events = compute_events(to_records(matrix), events=(work,))
    assert {event.series_id for event in events} == {"s2"}


def test_retired_and_split_cells_raise_nothing_and_hide_no_loss():
    matrix, day = make_matrix(), datetime.fromtimestamp(to_time(0), UTC).date()
    midnight = ONSET - ONSET % STEPS_PER_DAY
    matrix[midnight:, :2] = matrix[:midnight, 2] = np.nan
    matrix[ONSET + 2 : ONSET + 8, 3] = 0
    changes = (
        NetworkChange(date=day, change="retire", series_id="s0"),
        NetworkChange(date=day, change="split", series_id="s1", successor="s2"),
    )
    events = compute_events(to_records(matrix), changes=changes)
    assert describe_events(events) == [("s3", "drop", 2, 3, None), ("s3", "drop", 2, 3, 8)]


def test_change_of_unit_is_not_an_early_drop():
    matrix = make_matrix()
    matrix[ONSET - STEPS_PER_DAY :, 0] /= 1000
    assert {event.kind for event in compute_events(to_records(matrix))} == {"rescaled"}


def test_output_is_independent_of_batches_and_restores():
    matrix, rng = make_matrix(200)[-6 * STEPS_PER_DAY :], np.random.default_rng(2)
    for series in range(0, 200, 2):
        first = rng.integers(4 * STEPS_PER_DAY, len(matrix))
        matrix[first : first + rng.integers(2, 50), series] = rng.choice([0, np.nan])
    records = to_records(matrix)
    records = reorder_records(records, rng.choice([0, 2 * STEP], len(records), p=[0.999, 0.001]))
    expected = make_shard(interval_minutes=5).process_records(records)
    early_kinds = {event.kind for event in expected.alarms if event.raised % SECONDS_PER_HOUR}
    assert early_kinds == {"drop", "silent"}
    shard, results = make_shard(interval_minutes=5), []
    splits = np.sort(rng.integers(len(records) * 2 // 3, len(records), 60)).tolist()
    for first, stop in pairwise([0, *splits, len(records)]):
        results.append(shard.process_records(slice_records(records, first, stop)))
        shard = Shard.restore_state(shard.settings, shard.export_state())
    assert [event for result in results for event in result.alarms] == expected.alarms
    assert_forecasts_equal([result.forecasts for result in results], expected.forecasts)


SITE_FAULTS = [(0, "drop", "critical", 1), (np.nan, "silent", "major", 2)]


@pytest.mark.parametrize("value", [0, np.nan])
def test_site_incident_includes_its_last_partial_hour_if_its_alarms_differ(value):
    matrix, shard = make_matrix(CELL_COUNT), make_shard(interval_minutes=5)
    total_traffic = matrix.sum()
    matrix[ONSET : ONSET + 20, 3:5] = matrix[ONSET - 1 : ONSET + 20, 5] = value
    monitor = IncidentMonitor(shard.settings, GROUPS)
    for evidence in shard.process_records(to_records(matrix), NEVER).evidence:
        monitor.add_evidence(evidence)
    incidents = get_final_states([monitor.advance(NEVER)], monitor)
    (site,) = [incident for incident in incidents if incident.scope == "site=1"]
    lost_traffic = total_traffic - np.nansum(matrix)
    assert site.expected - site.actual == pytest.approx(lost_traffic, rel=0.1)


@pytest.mark.parametrize("first", [0, 11])
@pytest.mark.parametrize(("value", "kind", "severity", "delay"), SITE_FAULTS)
def test_site_fault_on_two_shards_is_one_incident_within_steps(first, value, kind, severity, delay):
    matrix = make_matrix(CELL_COUNT)
    matrix[ONSET + first : ONSET + 40, 3:6] = value
    shards, updates = [make_shard(interval_minutes=5) for _ in range(2)], []
    monitor = IncidentMonitor(shards[0].settings, GROUPS)
    monitor.add_shards("01")
    records, reported_step = to_records(matrix), None
    boundaries = np.searchsorted(records.time, to_time(0) + STEP * np.arange(20)).tolist()
    for start, stop in pairwise([0, *boundaries, len(records)]):
        batch = slice_records(records, start, stop)
        for index, shard in enumerate(shards):
            mask = batch.series % 2 == index
            part = Records(batch.names, batch.series[mask], batch.time[mask], batch.value[mask])
            for evidence in shard.process_records(part, NEVER).evidence:
                monitor.add_evidence(evidence, str(index))
        updates.append(monitor.advance())
        if reported_step is None and updates[-1].incidents:
            reported_step = to_step(batch.time[-1])
    (incident,) = get_final_states(updates, monitor)
    assert (incident.kind, incident.scope, incident.severity) == (kind, "site=1", severity)
    times = incident.start, incident.raised, incident.end
    assert [*map(to_step, times)] == [first, first + delay, 40]
    assert reported_step == first + delay + 1
    lost_traffic = make_matrix(CELL_COUNT)[ONSET + first : ONSET + 40, 3:6].sum()
    assert incident.expected - incident.actual == pytest.approx(lost_traffic, rel=0.15)


@pytest.mark.parametrize(("value", "kind", "severity", "delay"), SITE_FAULTS)
def test_incidents_command_reports_a_site_within_its_hour(tmp_path, value, kind, severity, delay):
    matrix = make_matrix(12)[: ONSET + 3 + delay + 1]
    matrix[ONSET + 3 :, 3:6] = value
    records = to_records(matrix)
    names = pl.Series("series_id", records.names)
    times = pl.from_epoch(pl.Series("timestamp", records.time))
    traffic, groups, output = (tmp_path / f"{name}.csv" for name in ("in", "groups", "out"))
    pl.DataFrame(
        [names.gather(records.series), times, pl.Series("value", records.value)]
    ).write_csv(traffic)
    pl.DataFrame([names, pl.Series("site", [f"A{i // 3}" for i in range(12)])]).write_csv(groups)
    run_cli("incidents", traffic, "--groups", groups, "--out", output)
    ((*fields, raised),) = pl.read_csv(output, try_parse_dates=True)[
        "scope", "kind", "severity", "raised"
    ].rows()
    assert (*fields, to_step(raised.timestamp())) == ("site=A1", kind, severity, 3 + delay)
