"""Incidents on the real broker."""

import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from busyhour import Forecaster
from busyhour.consumers.kafka.worker.partition.incidents import backlog
from busyhour.consumers.sources.reader import read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.settings import ModelSettings
from tests.consumers.kafka.worker.incident_traffic import (
    CELLS_PER_SITE,
    END_HOUR,
    FAULT_HOUR,
    NAMES,
    OUTAGES,
    PARTITION_COUNT,
    get_partition,
    simulate_outages,
)
from tests.support.kafka_harness import (
    KafkaHarness,
    ThreadWorker,
    format_hour,
    group_values_by_key,
    write_groups_file,
)


class Killed(BaseException):
    """Terminates a worker thread immediately, without a final commit or snapshot."""


@pytest.fixture(scope="module")
def groups(tmp_path_factory):
    return write_groups_file(tmp_path_factory.mktemp("groups"), NAMES, CELLS_PER_SITE)


@pytest.fixture(scope="module")
def reference(broker, groups):
    """A harness whose one worker has read all traffic from four partitions."""
    harness = KafkaHarness(broker, "librdkafka", PARTITION_COUNT)
    harness.send(simulate_outages())
    harness.run(groups=groups)
    return harness


def write_traffic(messages, directory):
    pl.DataFrame([message for _, message in messages]).write_csv(path := directory / "in.csv")
    return path


def assert_same_events(harness, reference):
    assert harness.read_incidents() == reference.read_incidents()
    actual, expected = (
        group_values_by_key(source.broker.read(source.kafka.alarms_topic))
        for source in (harness, reference)
    )
    renamed = {
        key: [value.replace(harness.topic.encode(), reference.topic.encode()) for value in values]
        for key, values in actual.items()
    }
    assert renamed == expected


def list_alarm_events(harness):
    events = harness.read_alarms()
    return sorted((a["series_id"], a["kind"], a["raised"], a["end"] or "") for a in events)


def test_four_partitions_give_the_incidents_of_the_file(reference, groups, tmp_path):
    assert all(len({*map(get_partition, names)}) > 1 for names, _ in OUTAGES if len(names) > 1)
    forecaster = Forecaster(groups=groups).update(write_traffic(simulate_outages(), tmp_path))
    expected = forecaster.incidents()
    assert {"site=S1", NAMES[17], "site=S3"} <= {*expected["scope"]}

    def parse_events(events):
        times = pl.col("start", "raised", "end").cast(pl.String).str.to_datetime(time_zone="UTC")
        return pl.DataFrame(events, infer_schema_length=None).with_columns(times)

    events = parse_events(reference.read_incidents())
    assert events.unique("incident", keep="first", maintain_order=True)["raised"].is_sorted()
    # Series in one partition learn from each other, so the expected traffic differs slightly.
    columns = [name for name in expected.columns if name not in ("expected", "actual")]
    actual = events.unique("incident", keep="last").select(columns)
    assert actual.sort("incident").rows() == expected.select(columns).sort("incident").rows()
    alarms = parse_events(reference.read_alarms())
    assert {*alarms.select("series_id", "incident").rows()} == {
        *forecaster.alarms().select("series_id", "incident").rows()
    }


def test_kill_and_rebalance_during_an_uneven_backfill_change_nothing(
    make_harness, groups, reference, monkeypatch
):
    monkeypatch.setattr(backlog, "_MAX_CACHE_BYTES", 0)
    harness = make_harness(PARTITION_COUNT, batch_records=400, snapshot_records=3000)
    harness.send(messages := simulate_outages(0, END_HOUR, [0, 1]))
    harness.send(slow_messages := simulate_outages(0, FAULT_HOUR + 4, [2, 3]))
    with pytest.raises(Killed), harness.run_in_thread(groups=groups) as first:
        first.wait_for_records(len(messages + slow_messages))
        first.wait_until(harness.read_incidents)
        first.inject_fatal_error(Killed)
    harness.send(simulate_outages(FAULT_HOUR + 4, FAULT_HOUR + 9, [2, 3]))
    with harness.run_in_thread(groups=groups) as second:
        second.wait_for_records(1)
        with harness.run_in_thread(groups=groups) as third:
            third.wait_until(lambda: third.status.get_not_ready_reason() is None)
            harness.send(simulate_outages(FAULT_HOUR + 9, END_HOUR, [2, 3]))
            alarm_count = len(reference.read_alarms())
            third.wait_until(lambda: len(harness.read_alarms()) >= alarm_count)
    assert_same_events(harness, reference)


def test_idle_partition_delays_by_the_timeout_which_a_replay_repeats(
    make_harness, groups, reference, caplog
):
    timeout_seconds, (failed_names, _) = 2, OUTAGES[0]
    idle = get_partition(failed_names[0])
    active = [partition for partition in range(PARTITION_COUNT) if partition != idle]
    harness = make_harness(PARTITION_COUNT, incident_timeout_seconds=timeout_seconds)
    harness.send(messages := simulate_outages(0, FAULT_HOUR))

    def is_outage_announced():
        return any(event["start"] == format_hour(FAULT_HOUR) for event in harness.read_incidents())

    with pytest.raises(Killed), harness.run_in_thread(groups=groups) as worker:
        worker.wait_for_records(len(messages))
        sent_at = time.time()
        harness.send(simulate_outages(FAULT_HOUR, FAULT_HOUR + 5, active))
        worker.wait_until(is_outage_announced)
        worker.inject_fatal_error(Killed)
    delay = harness.broker.read(harness.kafka.incidents_topic)[-1].timestamp()[1] / 1000 - sent_at
    assert (
        caplog.text.count("excludes a lagging shard") == 1
        and f"{harness.topic}/{idle}" in caplog.text
    )
    assert timeout_seconds <= delay < 2 * timeout_seconds + 3
    harness.send(simulate_outages(FAULT_HOUR, FAULT_HOUR + 5, [idle]))
    harness.send(simulate_outages(FAULT_HOUR + 5))
    harness.run(groups=groups)
    assert list_alarm_events(harness) == list_alarm_events(reference)
    events = [(e["incident"], e["severity"], e["end"]) for e in harness.read_incidents()]
    assert len(events) == len(set(events))


def test_history_warms_incidents_for_several_workers_that_run_until_idle(
    make_harness, groups, reference, tmp_path
):
    history_end = FAULT_HOUR + 4
    path = write_traffic(simulate_outages(0, history_end), tmp_path)
    harness = make_harness(PARTITION_COUNT)
    # One series misses the last hour, which therefore only a flush completes.
    harness.send(simulate_outages(history_end)[:-1])

    def read_history():
        return read_traffic([path], FileSettings(), ModelSettings())

    workers = [ThreadWorker(harness, groups=groups, history=read_history) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda worker: worker.run(until_idle=True), workers))

    def get_last_events(source):
        events = {event["incident"]: event for event in source.read_incidents()}
        return {
            name: (event["severity"], event["end"])
            for name, event in events.items()
            if event["end"] is None or event["end"] >= format_hour(history_end)
        }

    assert get_last_events(harness) == get_last_events(reference)
    assert all(event["end"] is None for event in harness.read_incidents()[:2])
    assert list_alarm_events(harness) == [
        event for event in list_alarm_events(reference) if event[2] >= format_hour(FAULT_HOUR)
    ]


@pytest.mark.thorough
def test_deleted_evidence_topic_is_recreated_and_open_alarms_close_once(
    make_harness, broker, groups, reference
):
    harness = make_harness(PARTITION_COUNT)
    topic = harness.kafka.evidence_topic
    harness.send(messages := simulate_outages(0, FAULT_HOUR + 5))
    with harness.run_in_thread(groups=groups) as worker:
        worker.wait_for_records(len(messages))
        alarm_count = sum(
            alarm["raised"] < format_hour(FAULT_HOUR + 5) and alarm["end"] is None
            for alarm in reference.read_alarms()
        )
        worker.wait_until(
            lambda: sum(a["end"] is None for a in harness.read_alarms()) == alarm_count
        )
        snapshot_count = worker.read_metric("snapshot_seconds_count")
        broker.admin.delete_topics([topic])[topic].result(60)
        worker.wait_until(
            lambda: worker.read_metric("snapshot_seconds_count") >= snapshot_count + PARTITION_COUNT
        )
    harness.send(simulate_outages(FAULT_HOUR + 5))
    harness.run(groups=groups)
    assert list_alarm_events(harness) == list_alarm_events(reference)
