"""The monitor's barrier, wire format and state, and the alarm events that it is given."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from busyhour.stream.errors import InputError
from busyhour.stream.records import NEVER, Alarm, AlarmPosition
from busyhour.stream.results.incidents.codec import decode_evidence, encode_evidence
from busyhour.stream.results.incidents.monitor import IncidentMonitor
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.hours import EPOCH
from tests.support.incidents import (
    CELL_COUNT,
    FAULT_HOUR,
    GROUPS,
    compute_evidence,
    describe_incidents,
    detect_incidents,
    get_final_states,
    make_network_traffic,
    select_evidence,
    slice_evidence,
    to_time,
)
from tests.support.traffic import make_shard, records_from_matrix, slice_records

SETTINGS = ModelSettings()


def to_hour_number(hours):
    return (to_time(hours) - EPOCH) // 3600


def find_first_row(evidence, hours):
    return int(np.searchsorted(evidence.rows["hour"], to_hour_number(hours)))


@pytest.fixture(scope="module")
def matrix():
    matrix = make_network_traffic()
    matrix[FAULT_HOUR : FAULT_HOUR + 8, :3] = 0
    matrix[FAULT_HOUR + 1 : FAULT_HOUR + 6, 12:24] *= 0.7
    matrix[FAULT_HOUR + 2 : FAULT_HOUR + 12, 27:30] = np.nan
    matrix[FAULT_HOUR + 3 :, 34] *= 0.1
    return matrix


@pytest.fixture(scope="module")
def evidence(matrix):
    return compute_evidence(matrix)[0]


def run_monitor(chunks, monitor=None, prepare=lambda monitor: monitor):
    """Return the incident changes, the alarm events and the open incidents of `chunks`."""
    monitor, updates = monitor or IncidentMonitor(SETTINGS, GROUPS), []
    for chunk, shard in chunks:
        monitor = prepare(monitor)
        monitor.add_evidence(chunk, shard)
        updates.append(monitor.advance())
    updates.append(monitor.advance(NEVER))
    incidents = [incident for update in updates for incident in update.incidents]
    alarms = [alarm for update in updates for alarm in update.alarms]
    return incidents, alarms, monitor.get_open_incidents()


@pytest.fixture(scope="module")
def reference(evidence):
    result = run_monitor([(evidence, "")])
    assert {incident.scope for incident in result[0]} == {"site=0", "hub=1", "site=9", "s34"}
    return result


def start_monitor(evidence, hours, settings=SETTINGS):
    """Return a monitor that has processed `evidence` up to `hours` after the fault."""
    monitor = IncidentMonitor(settings, GROUPS)
    monitor.add_evidence(slice_evidence(evidence, 0, find_first_row(evidence, hours)))
    monitor.advance(NEVER)
    return monitor


@pytest.mark.parametrize("batch_size", [7, 1000])
def test_batch_size_changes_nothing(matrix, reference, batch_size):
    records, shard = records_from_matrix(matrix), make_shard()
    bounds = [0, *range((FAULT_HOUR - 3) * CELL_COUNT, len(records), batch_size), len(records)]
    results = [shard.process_records(slice_records(records, *span)) for span in pairwise(bounds)]
    assert run_monitor((chunk, "") for r in results for chunk in r.evidence) == reference


@pytest.mark.parametrize("hours", [1, 3, 5])
def test_cutting_the_input_off_changes_no_earlier_incident(matrix, reference, hours):
    def get_incident_key(incident):
        return incident.incident, incident.scope, incident.start, incident.raised

    expected = {
        get_incident_key(incident) for incident in reference[0] if incident.raised < to_time(hours)
    }
    assert set(map(get_incident_key, detect_incidents(matrix[: FAULT_HOUR + hours])[0])) == expected


@pytest.mark.parametrize("max_bytes", [600, 10**6])
def test_encoded_evidence_gives_the_same_output(evidence, reference, max_bytes):
    messages = list(encode_evidence(evidence, max_bytes))
    assert max(map(len, messages)) <= max_bytes
    assert run_monitor((decode_evidence(message), "") for message in messages) == reference


def test_corrupt_message_is_rejected(evidence):
    with pytest.raises(InputError, match="not a shard's evidence"):
        decode_evidence(next(encode_evidence(evidence))[:-9])


def test_restoring_the_state_at_any_point_changes_nothing(evidence, reference):
    def restore_monitor(monitor):
        return IncidentMonitor.restore_state(SETTINGS, GROUPS, monitor.export_state())

    bounds = [0, *range(find_first_row(evidence, -2), len(evidence.rows), 25), len(evidence.rows)]
    chunks = [(slice_evidence(evidence, *span), "") for span in pairwise(bounds)]
    assert run_monitor(chunks, prepare=restore_monitor) == reference


def test_state_of_a_later_release_is_rejected():
    arrays = IncidentMonitor(SETTINGS).export_state() | {"version": np.array([99])}
    with pytest.raises(InputError, match="version 99"):
        IncidentMonitor.restore_state(SETTINGS, None, arrays)


def test_changed_groups_keep_open_incidents_and_calibration(evidence):
    groups = {name: (hub, f"vendor={name[-1]}") for name, (_, hub, _) in GROUPS.items()}
    monitor = IncidentMonitor.restore_state(
        SETTINGS, groups, start_monitor(evidence, 1).export_state()
    )
    rest = slice_evidence(evidence, find_first_row(evidence, 1), len(evidence.rows))
    changes = {i.scope: i for i in run_monitor([(rest, "")], monitor)[0]}
    assert (changes["site=0"].raised, changes["site=0"].end) == (to_time(0), to_time(8))
    assert changes["hub=1"].raised == to_time(1)


def test_added_series_join_their_groups_and_retired_ones_leave():
    matrix = make_network_traffic(12)
    matrix[:100, 3:6] = matrix[100:, 8] = np.nan
    matrix[FAULT_HOUR:, 3:8] = 0
    result = make_shard(retire_after_days=7).process_records(records_from_matrix(matrix), NEVER)
    changes, _, still_open = run_monitor((chunk, "") for chunk in result.evidence)
    assert (changes[0].scope, changes[0].kind) == ("s8", "silent")
    assert [(i.scope, i.cell_count) for i in still_open] == [("site=1", 3), ("site=2", 2)]


def split_into_shards(evidence):
    """Return four shards' evidence. The cells of a site are in different shards."""
    alarm_shards = np.array([evidence.names.index(a.series_id) % 4 for a in evidence.alarms])
    return {
        str(shard): select_evidence(
            evidence, evidence.rows["series"] % 4 == shard, alarm_shards == shard
        )
        for shard in range(4)
    }


def test_several_shards_equal_one(evidence, reference):
    shards, monitor = split_into_shards(evidence), IncidentMonitor(SETTINGS, GROUPS)
    monitor.add_shards(shards)
    queues = {name: [*encode_evidence(part, 2000)] for name, part in shards.items()}
    order = np.random.default_rng(0).permutation([n for n in queues for _ in queues[n]])
    chunks = [(decode_evidence(queues[name].pop(0)), name) for name in order.tolist()]
    incidents, alarms, still_open = run_monitor(chunks, monitor)
    assert (incidents, still_open) == (reference[0], reference[2])
    assert sorted(map(repr, alarms)) == sorted(map(repr, reference[1]))


def test_hour_is_processed_with_its_last_record_and_no_earlier(evidence):
    monitor, stop = IncidentMonitor(SETTINGS, GROUPS), find_first_row(evidence, 1)
    monitor.add_evidence(slice_evidence(evidence, 0, stop - 1))
    assert (monitor.advance().incidents, monitor.pending_time) == ([], to_time(1))
    monitor.add_evidence(slice_evidence(evidence, stop - 1, stop))
    assert [incident.scope for incident in monitor.advance().incidents] == ["site=0"]
    assert monitor.pending_time is None


def test_shard_that_misses_a_forced_hour_is_not_awaited_until_it_catches_up(evidence):
    shards, monitor = split_into_shards(evidence), IncidentMonitor(SETTINGS, GROUPS)

    def add_hours(names, first, stop):
        for name in names:
            span = (find_first_row(shards[name], hours) for hours in (first, stop))
            monitor.add_evidence(slice_evidence(shards[name], *span), name)
        return [incident.scope for incident in monitor.advance().incidents]

    add_hours("0123", -FAULT_HOUR, 0)
    assert add_hours("012", 0, 1) == []
    assert [i.scope for i in monitor.advance(monitor.pending_time).incidents] == ["site=0"]
    assert (add_hours("012", 1, 2), monitor.get_lagging_shards()) == (["hub=1"], ["3"])
    add_hours("3", 0, 2)
    add_hours("012", 2, 3)
    assert (monitor.get_lagging_shards(), monitor.pending_time) == ([], to_time(3))


def test_prefix_is_part_of_every_id(evidence):
    monitor = IncidentMonitor(SETTINGS, {f"lte/{name}": groups for name, groups in GROUPS.items()})
    monitor.add_evidence(evidence, "lte/0", prefix="lte/")
    update = monitor.advance(NEVER)
    assert {i.scope for i in update.incidents} == {"site=0", "hub=1", "site=9", "lte/s34"}
    (opening,) = [alarm for alarm in update.alarms if alarm.series_id == "lte/s34"]
    assert monitor.get_alarm_incident(opening) == monitor.get_open_incidents()[0].incident


def test_renamed_series_keeps_its_open_incident(evidence):
    monitor = start_monitor(evidence, 13)
    monitor.rename_series(lambda name: name.replace("s34", "new"))
    (opening,) = [alarm for alarm in evidence.alarms if alarm.series_id == "s34"]
    incident = monitor.get_alarm_incident(replace(opening, series_id="new"))
    assert incident == "drop-s34-2024-01-23T19Z"


def test_alarms_that_are_open_in_a_shard_get_incidents_at_the_first_step(matrix):
    records, shard = records_from_matrix(matrix), make_shard()
    cut, stop = np.searchsorted(records.time, [to_time(7), to_time(8)])
    shard.process_records(slice_records(records, 0, cut), NEVER)
    listing = shard.list_open_alarms()
    (chunk,) = shard.process_records(slice_records(records, cut, stop), NEVER).evidence
    _, alarms, still_open = run_monitor([(listing, ""), (chunk, "")])
    assert {i.scope: i.start for i in still_open} == {
        "site=0": to_time(0),
        "site=9": to_time(2),
        "s34": to_time(3),
    }
    assert len(alarms) == len(shard.get_open_alarms()) == 7


def test_monitor_follows_a_clock_that_is_set_back(evidence, reference):
    cut = find_first_row(evidence, -48)
    future = slice_evidence(evidence, cut - 3 * CELL_COUNT, cut)
    for field in "hour", "watermark":
        future.rows[field] += 10_000
    chunks = slice_evidence(evidence, 0, cut), future, slice_evidence(evidence, cut, 10**9)
    incidents = run_monitor((chunk, "") for chunk in chunks)[0]
    assert [i.incident for i in incidents] == [i.incident for i in reference[0]]


def make_alarm(cell, kind, start, raised, end=None, actual=0.0):
    times = to_time(start), to_time(raised), end and to_time(end)
    return Alarm(f"s{cell}", kind, *times, 50.0, actual, "", end and "recovery")


def add_alarms(chunk, alarms, hours, last_record_hours=0):
    """Return `chunk` with only `alarms`, which a row `hours` after the fault hour caused."""
    positions = [AlarmPosition(0, to_hour_number(hours))] * len(alarms)
    time = to_time(last_record_hours)
    return replace(chunk, alarms=alarms, alarm_positions=positions, last_record_time=time)


def test_alarms_within_an_hour_open_one_incident_before_the_hour_closes():
    matrix = make_network_traffic()
    matrix[FAULT_HOUR, 3:6] *= 0.5
    evidence, settings = compute_evidence(matrix)[0], ModelSettings(interval_minutes=15)
    monitor, empty = start_monitor(evidence, 0, settings), slice_evidence(evidence, 0, 0)
    for cell in 3, 4, 5, 20:
        monitor.add_evidence(add_alarms(empty, [make_alarm(cell, "drop", 0, 0.25)], -1, 0.25))
        assert monitor.advance().incidents == []
    monitor.add_evidence(add_alarms(empty, [], -1, 0.5))
    updates = [monitor.advance()]
    assert describe_incidents(updates[0].incidents) == [
        ("drop", "s20", "minor"),
        ("drop", "site=1", "critical"),
    ]
    closings = [make_alarm(cell, "drop", 0, 0.25, 0.5) for cell in (3, 4, 5, 20)]
    monitor.add_evidence(add_alarms(empty, closings, -1, 0.75))
    rest = slice_evidence(evidence, find_first_row(evidence, 0), 10**9)
    monitor.add_evidence(add_alarms(rest, [], 0))
    site, _ = get_final_states([*updates, monitor.advance(NEVER)], monitor)
    assert (site.start, site.raised, site.end) == (to_time(0), to_time(0.25), to_time(0.5))
    assert (site.expected, site.actual) == (150, 0)


@pytest.mark.parametrize("kind", ["stuck", "rescaled"])
def test_fault_of_the_whole_feed_is_one_incident(kind):
    matrix = make_network_traffic(8)
    matrix[FAULT_HOUR:] = matrix[FAULT_HOUR - 1] if kind == "stuck" else matrix[FAULT_HOUR:] / 1000
    evidence = compute_evidence(matrix)[0]
    monitor = start_monitor(evidence, 0)
    for hour in range(8):
        chunk = slice_evidence(evidence, *(find_first_row(evidence, hour + n) for n in (0, 1)))
        cells = {1: range(10), 2: range(10, CELL_COUNT)}.get(hour, ())
        alarms = [make_alarm(cell, kind, 0, hour, actual=20.0) for cell in cells]
        monitor.add_evidence(add_alarms(chunk, alarms, hour))
    alarms = monitor.advance(NEVER).alarms
    (incident,) = monitor.get_open_incidents()
    assert describe_incidents([incident]) == [(kind, "all", "major")]
    assert [alarm.incident for alarm in alarms] == [incident.incident] * CELL_COUNT
