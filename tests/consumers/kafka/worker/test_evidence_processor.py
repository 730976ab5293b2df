"""The merge of shards' evidence, and its timeouts, on a list in place of the evidence topic."""

import json
from functools import cache
from itertools import chain, zip_longest
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec import msgpack

from busyhour.consumers.kafka.worker.partition.evidence_topic import EvidencePublisher
from busyhour.consumers.kafka.worker.partition.incidents import announcer, backlog, timer
from busyhour.consumers.kafka.worker.partition.incidents.processor import (
    LOG_DECODER,
    EvidenceProcessor,
    IncidentConfig,
)
from busyhour.consumers.schema.evidence_message import EvidenceMessage, TimeoutMessage
from busyhour.simulator import DEFAULT_START
from busyhour.stream.records import EVIDENCE_ROW, NEVER, Records
from busyhour.stream.settings import ModelSettings
from busyhour.stream.sharding.shard_set import ShardSet
from tests.consumers.kafka.worker.incident_traffic import (
    CELL_COUNT,
    END_HOUR,
    FAULT_HOUR,
    GROUPS,
    OUTAGES,
    PARTITION_COUNT,
    get_partition,
    simulate_outages,
)
from tests.support.kafka_harness import format_hour

SHARDS = [f"traffic/{partition}" for partition in range(PARTITION_COUNT)]
TIMEOUT_SECONDS = 120


def get_time(hour):
    return DEFAULT_START + 3600 * hour


def build_records(messages, hour):
    names = [name for name, _ in messages]
    values = np.array([message["value"] for _, message in messages])
    series = np.arange(len(names), dtype=np.int32)
    return Records(names, series, np.full(len(names), get_time(hour)), values)


@cache
def encode_hours(partition, is_history=False):
    """Return the message of `partition` for each hour, and then its list of open alarms."""
    shard, publisher = ShardSet(ModelSettings()), EvidencePublisher(SHARDS[partition], "")
    encode = publisher.encode_history if is_history else publisher.encode_chunks
    values = []
    for hour in range(END_HOUR):
        records = build_records(simulate_outages(hour, hour + 1, [partition]), hour)
        values.append(encode(shard, shard.process_records(records, NEVER).evidence)[1])
    return [*values, publisher.encode_open_alarms(shard, False)[1]]


def get_messages(partitions=range(PARTITION_COUNT), first_hour=0, end_hour=END_HOUR):
    """Return the messages of `partitions` from `first_hour` to `end_hour`, ordered by hour."""
    hours = zip_longest(*(encode_hours(partition)[first_hour:end_hour] for partition in partitions))
    return list(chain.from_iterable(chain.from_iterable(hours)))


class EvidenceLog:
    """Appends messages to a list and processes them, as the task does."""

    def __init__(self, emit_since=None):
        self.values, self.outputs, self.fetch_count = [], [], 0
        self.config = IncidentConfig(
            model=ModelSettings(), groups=GROUPS, shards=SHARDS, emit_since=emit_since
        )
        self.processor = EvidenceProcessor(self.config, self.fetch_messages)
        self.timer = timer.EvidenceTimer(TIMEOUT_SECONDS)

    def fetch_messages(self, offsets):
        self.fetch_count += 1
        return {offset: self.values[offset] for offset in offsets}

    def append_messages(self, values, on_message=lambda: None):
        for value in values:
            self._process_value(value)
            on_message()
        while self.processor.has_work:
            self._process_value(msgpack.encode(TimeoutMessage()))
            on_message()
        return self

    def _process_value(self, value):
        if isinstance(message := LOG_DECODER.decode(value), EvidenceMessage):
            self.timer.record_message(message)
        self.values.append(value)
        self.outputs += self.processor.process_message(message, len(self.values) - 1, value)

    def process_timers(self):
        """Log the timeouts that are due, and return their count."""
        count = 0
        while message := self.timer.find_timeout(self.processor):
            self.append_messages([msgpack.encode(message)])
            count += 1
        return count

    def restore_state(self):
        arrays = {name: array.copy() for name, array in self.processor.export_state().items()}
        self.processor = EvidenceProcessor(self.config, self.fetch_messages, arrays)

    def read_topic(self, destination):
        return [json.loads(o.value) for o in self.outputs if o.destination == destination]

    def read_events(self):
        """Return the incidents in order, and the alarms in order within each series."""
        alarms = sorted(self.read_topic("alarms"), key=lambda alarm: alarm["series_id"])
        return self.read_topic("incidents"), alarms


@cache
def get_reference_events():
    incidents, alarms = EvidenceLog().append_messages(get_messages()).read_events()
    assert len(incidents) >= 5 and len(alarms) >= 14
    return incidents, alarms


@pytest.fixture
def clock(monkeypatch):
    """Replace the timer's clocks with one attribute, `now`."""
    clock = SimpleNamespace(now=get_time(END_HOUR + 1000))
    fake_time = SimpleNamespace(time=lambda: clock.now, monotonic=lambda: clock.now)
    monkeypatch.setattr(timer, "time", fake_time)
    return clock


def test_partitions_read_one_after_another_give_the_same_events_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(backlog, "_MAX_CACHE_BYTES", 2000)
    monkeypatch.setattr(backlog, "_READ_AHEAD_BYTES", 2000)
    log, row_counts, cached_bytes = EvidenceLog(), [], []

    def measure_memory():
        row_counts.append(len(log.processor.export_state()["monitor.barrier.rows.hour"]))
        cached_bytes.append(sum(map(len, log.processor._backlog._cache.values())))

    for partition in range(PARTITION_COUNT):
        log.append_messages(get_messages([partition]), measure_memory)
    assert log.read_events() == get_reference_events()
    assert log.fetch_count > 10
    assert max(row_counts) <= 6 * CELL_COUNT
    assert (
        max(cached_bytes)
        < 2000 + PARTITION_COUNT * 2500
        < CELL_COUNT * END_HOUR * EVIDENCE_ROW.itemsize
    )


def test_restore_after_any_message_changes_no_output(monkeypatch):
    monkeypatch.setattr(announcer, "_MAX_OUTPUT_COUNT", 3)
    start = get_messages(end_hour=FAULT_HOUR - 2)
    rest = [*get_messages([0, 1], FAULT_HOUR - 2), *get_messages([2, 3], FAULT_HOUR - 2)]
    expected = EvidenceLog().append_messages(start).append_messages(rest)
    log = EvidenceLog().append_messages(start)
    log.append_messages(rest, log.restore_state)
    assert log.outputs == expected.outputs
    assert log.read_events() == get_reference_events()


def test_emit_since_announces_what_is_open():
    since = FAULT_HOUR + 4
    log = EvidenceLog(get_time(since)).append_messages(get_messages())
    for actual, expected in zip(log.read_events(), get_reference_events(), strict=True):
        closings = [event for event in expected if (event["end"] or "") > format_hour(since)]
        assert [event for event in actual if event["end"]] == closings
        assert sum(event["end"] is None for event in actual) > len(closings) > 0


def test_emit_since_announces_nothing_that_has_closed():
    since = FAULT_HOUR + 20
    log = EvidenceLog(get_time(since)).append_messages(get_messages())
    for actual, expected in zip(log.read_events(), get_reference_events(), strict=True):
        assert actual == [event for event in expected if event["raised"] >= format_hour(since)]
        assert actual


def test_interrupted_history_counts_once_and_publishes_only_open_results():
    log = EvidenceLog()
    for partition in range(PARTITION_COUNT):
        values = list(chain.from_iterable(encode_hours(partition, is_history=True)))
        log.append_messages([*values[: FAULT_HOUR + 3], *values])
    log.append_messages([msgpack.encode(timer.build_flush_message())])
    incidents, alarms = get_reference_events()
    expected = {incident["incident"]: incident for incident in incidents}
    assert [incident["incident"] for incident in log.read_topic("incidents")] == [
        name for name, incident in expected.items() if incident["end"] is None
    ]
    expected = {(alarm["series_id"], alarm["raised"]): alarm for alarm in alarms}
    assert [(alarm["series_id"], alarm["raised"]) for alarm in log.read_events()[1]] == [
        key for key, alarm in expected.items() if alarm["end"] is None
    ]


@pytest.mark.parametrize("is_live", [True, False])
def test_only_a_backfill_awaits_a_partition_that_advances_slowly(clock, is_live):
    hour = FAULT_HOUR + 4
    log = EvidenceLog().append_messages(get_messages(end_hour=hour - 1))
    if is_live:
        clock.now = get_time(hour + 1)
    log.append_messages(get_messages([0, 1, 2], hour - 1, hour + 1))
    assert log.process_timers() == 0
    clock.now += TIMEOUT_SECONDS - 1
    log.append_messages(get_messages([3], hour - 1, hour))
    assert log.process_timers() == 0
    clock.now += 1
    assert log.process_timers() == is_live
    clock.now += TIMEOUT_SECONDS
    assert log.process_timers() == (not is_live)
    assert not log.processor.has_pending_output


def test_alarms_of_a_late_partition_are_written_after_the_timeout(clock):
    hour = FAULT_HOUR + 5
    log = EvidenceLog().append_messages(get_messages(end_hour=FAULT_HOUR))
    late_partition = get_partition(OUTAGES[0][0][0])
    others = [partition for partition in range(PARTITION_COUNT) if partition != late_partition]
    log.append_messages(get_messages(others, FAULT_HOUR, hour))
    for values in [], get_messages([late_partition], FAULT_HOUR, hour):
        log.append_messages(values)
        assert log.process_timers() == 0
        clock.now += TIMEOUT_SECONDS
        assert log.process_timers() == 1
    expected = EvidenceLog().append_messages(get_messages(end_hour=hour))
    assert len(log.read_topic("alarms")) == len(expected.read_topic("alarms"))
    # No later hour was completed to release them.
    log.append_messages(get_messages([late_partition], hour, hour + 1))
    assert log.processor.monitor.pending_time == get_time(hour + 1)


@pytest.mark.parametrize("series_index", [0, 5])
def test_series_with_a_fast_clock_forces_no_hour(clock, series_index):
    shard, publisher = ShardSet(ModelSettings()), EvidencePublisher(SHARDS[0], "")
    log = EvidenceLog()
    for hour in range(48):
        messages = simulate_outages(hour, hour + 1)
        records = build_records(messages, hour)
        records.time[series_index] += 3 * 3600
        log.append_messages(
            publisher.encode_chunks(shard, shard.process_records(records).evidence)[1]
        )
        for _ in range(5):
            clock.now += TIMEOUT_SECONDS
            log.process_timers()
    log.append_messages([msgpack.encode(timer.build_flush_message())])
    assert log.processor.monitor.pending_time == get_time(49)
