"""Invalid stored state raises an error that names the fix, and never resets a shard silently."""

import json

import pytest
from confluent_kafka import TopicPartition

from busyhour.stream.state import container
from tests.support.broker import make_unique_name, wait_until
from tests.support.kafka_harness import (
    KafkaHarness,
    format_hour,
    raises_input_error,
    simulate_messages,
)


@pytest.fixture
def harness(harness):
    """Return a harness that has processed 40 hours of 3 cells, with 5 more hours unread."""
    harness.send(simulate_messages(3, 0, 40))
    harness.run()
    harness.send(simulate_messages(3, 40, 5))
    return harness


def set_offset(harness, offset, metadata=""):
    """Commit `offset` and `metadata`, as `kafka-consumer-groups --reset-offsets` does."""
    consumer = harness.broker.create_consumer(harness.kafka.group_id)
    consumer.commit(
        offsets=[TopicPartition(harness.topic, 0, offset, metadata)], asynchronous=False
    )
    consumer.close()


def delete_records_before(broker, topic, offset):
    for future in broker.admin.delete_records([TopicPartition(topic, 0, offset)]).values():
        future.result(60)


def test_changed_settings_raise_error_unless_relearn_is_set(harness):
    with raises_input_error(r"timezone = 'UTC', not 'Europe/Rome'.*new --group"):
        harness.run(model={"timezone": "Europe/Rome"})
    with raises_input_error("would rename them all"):
        harness.run(fields={"value": "value,other"})
    with raises_input_error(r"horizon = 24, not 48.*--relearn"):
        harness.run(model={"horizon": 48})
    harness.run(model={"horizon": 48}, relearn=True)
    harness.run(model={"horizon": 48})
    horizons = [len(message["forecast"]) for message in harness.read_forecast_messages()]
    assert horizons == [24] * 120 + [48] * 15


def test_field_changes_that_rename_all_series_are_rejected(make_harness):
    fields = {"series_id": "site,cell", "value": "dl,ul"}
    harness = make_harness(fields=fields)
    harness.send([("7", {"site": 7, "cell": "A", "timestamp": format_hour(0), "dl": 2, "ul": 1})])
    harness.run()
    for change in ({"value": "down,up"}, {"series_id": "cell,site"}):
        with raises_input_error("would rename them all"):
            harness.run(fields=fields | change)
    harness.run(fields={"series_id": "site,sector", "value": "voice,ul,dl"})


def test_corrupt_snapshot_is_rejected_and_new_group_recovers(harness, broker):
    topic = harness.kafka.get_snapshot_topic(harness.topic)
    stored = broker.read(topic)
    checkpoint = json.loads(stored[-1].value())
    chunks = [m for m in stored if m.key().startswith(b"b/")]
    broker.send(topic, [(m.key(), m.value()[: -1 if m is chunks[-1] else None]) for m in chunks])
    checkpoint["snapshot"]["start"] = stored[-1].offset()
    set_offset(harness, 120, json.dumps(checkpoint))
    with raises_input_error(r"corrupt: a checksum.*new --group"):
        harness.run()
    checkpoint["snapshot"]["slot"] = "a"
    set_offset(harness, 120, json.dumps(checkpoint))
    with raises_input_error("chunk 0 is missing from"):
        harness.run()
    harness.run(group=make_unique_name("again"), emit_since=format_hour(40))
    harness.assert_matches_reference_run()


def test_state_in_newer_format_raises_upgrade_error(harness, monkeypatch):
    newer_version = container.FORMAT_VERSION + 1
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", newer_version)
        harness.run()
    with raises_input_error(rf"unsupported snapshot format {newer_version}.*upgrade"):
        harness.run()
    set_offset(harness, 135, '{"busyhour":2}')
    with raises_input_error("later release"):
        harness.run()


def test_offset_rewind_is_rejected_and_deleted_offsets_resume_from_checkpoint(
    harness, broker, caplog
):
    set_offset(harness, 30)
    with raises_input_error(r"reset to 30.*learned up to 120"):
        harness.run()
    broker.admin.delete_consumer_groups([harness.kafka.group_id])[harness.kafka.group_id].result(60)
    harness.run()
    assert "offset was deleted" in caplog.text
    harness.assert_matches_reference_run()


def test_records_deleted_by_retention_require_accept_gap(harness, broker):
    delete_records_before(broker, harness.topic, 126)
    with raises_input_error(r"removed offsets 120 to 125.*--accept-gap"):
        harness.run()
    harness.run(accept_gap=True)
    harness.run()
    assert [m["origin"] for m in harness.read_forecast_messages()[::3]] == [
        format_hour(h) for h in (*range(40), 42, 43, 44)
    ]


def test_worker_snapshots_when_log_start_passes_last_snapshot(harness, broker):
    with harness.run_in_thread() as worker:
        worker.wait_for_records(15)
        assert worker.read_metric("snapshot_seconds_count") == 0
        delete_records_before(broker, harness.topic, 130)
        worker.wait_until(lambda: worker.read_metric("snapshot_seconds_count") == 1)


def test_recreated_input_topic_is_rejected(harness, broker):
    broker.admin.delete_topics([harness.topic])[harness.topic].result(60)
    wait_until(lambda: not broker.list_topic_partitions(harness.topic))
    with raises_input_error("there is no topic"):
        harness.run()
    broker.create_topic(name=harness.topic)
    harness.send(simulate_messages(3, 100, 50))
    with raises_input_error("deleted and recreated"):
        harness.run()


def test_topics_with_unsafe_cleanup_policy_are_rejected(make_harness, broker):
    with raises_input_error("is compacted"):
        make_harness(topic=broker.create_topic(cleanup_policy="compact")).run()
    harness = make_harness()
    broker.create_topic(name=harness.kafka.get_snapshot_topic(harness.topic))
    with raises_input_error("would lose snapshots"):
        harness.run()


def test_changed_unit_is_rejected(broker):
    harness = KafkaHarness(broker, "librdkafka")
    harness.send(simulate_messages(3, 0, 2))
    harness.run(model={"unit": "Mb/s"})
    with raises_input_error("has its traffic in Mb/s, and this run in Gb/s"):
        harness.run(model={"unit": "Gb/s"})
