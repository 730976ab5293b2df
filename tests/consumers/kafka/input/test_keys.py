"""Each series is processed by exactly one shard, regardless of the input's keys."""

import polars as pl
import pytest
from confluent_kafka.admin import NewPartitions

from busyhour.consumers.sources.reader import read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.settings import ModelSettings
from tests.support.broker import wait_until
from tests.support.kafka_harness import (
    format_hour,
    make_message,
    raises_input_error,
    simulate_messages,
)


def read_sorted_forecasts(harness):
    """Return the forecasts sorted by series id, with the topic removed from `shard`."""
    messages = sorted(harness.read_forecast_messages(), key=lambda message: message["series_id"])
    return [message | {"shard": message["shard"].rpartition("/")[2]} for message in messages]


def test_unkeyed_records_on_multiple_partitions_are_rejected(make_harness, caplog):
    harness = make_harness(2)
    harness.send(
        [(None, make_message("a", 0, 1.0)[1], 0), ("collector-1", make_message("a", 1, 1.0)[1], 1)]
    )
    harness.run()
    assert harness.read_forecast_messages() == []
    assert [dead_letter["reason"] for dead_letter in harness.read_dead_letters()] == ["bad_key"] * 2
    assert "--rekey" in caplog.text


def test_keys_from_second_partitioner_are_rejected(make_harness):
    harness = make_harness(2)
    harness.send(simulate_messages(100, 0, 1))
    harness.run()
    harness.send(simulate_messages(100, 1, 1), partitioner="consistent_random")
    harness.run()
    assert len({(m["series_id"], m["shard"]) for m in harness.read_forecast_messages()}) == 100
    dead_letters = harness.read_dead_letters()
    assert {dead_letter["reason"] for dead_letter in dead_letters} == {"wrong_partition"}
    assert len(dead_letters) + len(harness.read_forecast_messages()) == 200


def test_changed_partition_count_stops_worker(make_harness, broker):
    harness = make_harness(2)
    harness.send(simulate_messages(20, 0, 2))
    raises_changed = raises_input_error(r"changed from 2 to 3.*--rekey")
    with raises_changed, harness.run_in_thread() as worker:
        worker.wait_for_records(40)
        broker.admin.create_partitions([NewPartitions(harness.topic, 3)])[harness.topic].result(60)
        wait_until(lambda: len(broker.list_topic_partitions(harness.topic)) == 3)
        harness.send(simulate_messages(20, 2, 2))
        worker.wait_for_records(41)
    with raises_changed:
        harness.run()
    harness.run(group=f"{harness.output}-2", rekey=True, emit_since=format_hour(2))
    hours = sorted((m["series_id"], m["origin"]) for m in harness.read_forecast_messages())
    assert hours == sorted((name, m["timestamp"]) for name, m in simulate_messages(20, 0, 4))


def test_rekeyed_backlog_matches_keyed_backlog(make_harness):
    keyed, unkeyed, messages = (
        make_harness(3),
        make_harness(3, rekey=True),
        simulate_messages(11, 0, 60),
    )
    keyed.send(messages)
    keyed.run()
    scattered = [(None, message, n // 11 % 3) for n, (_, message) in enumerate(messages)]
    unkeyed.send([*scattered[:330], (None, b"junk", 1), (None, make_message("x", 0, -1)[1], 2)])
    unkeyed.run(batch_records=100)
    unkeyed.send(scattered[330:])
    unkeyed.run()
    assert read_sorted_forecasts(unkeyed) == read_sorted_forecasts(keyed)
    dead_letters = unkeyed.read_dead_letters()
    assert [(d["reason"], d["topic"], d["partition"], d["offset"]) for d in dead_letters] == [
        ("bad_json", unkeyed.topic, "1", "110"),
        ("bad_value", unkeyed.topic, "2", "110"),
    ]
    with raises_input_error("--rekey was enabled or disabled"):
        unkeyed.run(rekey=False)


def make_history_reader(messages, tmp_path):
    path = tmp_path / "history.csv"
    pl.DataFrame([message for _, message in messages]).write_csv(path)
    return lambda: read_traffic([path], FileSettings(), ModelSettings())


@pytest.mark.parametrize("partitioner", ["murmur2_random", "consistent_random"])
def test_history_warm_start_matches_consuming_backlog(make_harness, partitioner, tmp_path):
    history_messages = sorted(simulate_messages(12, 0, 50), key=lambda m: (m[1]["timestamp"], m[0]))
    warmed, reference = make_harness(2), make_harness(2)
    reference.send([*history_messages, *simulate_messages(12, 50, 4)], partitioner=partitioner)
    reference.run(emit_since=format_hour(50))
    for hour in (50, 52):  # the second run has snapshots, and must not warm again
        warmed.send(simulate_messages(12, hour, 2), partitioner=partitioner)
        warmed.run(history=make_history_reader(history_messages, tmp_path))
    assert read_sorted_forecasts(warmed) == read_sorted_forecasts(reference)
    assert len(read_sorted_forecasts(warmed)) == 12 * 4


def test_history_with_unknown_key_scheme_is_rejected(make_harness, tmp_path):
    harness = make_harness(2, trust_keys=True)
    harness.send(("region-1", message) for _, message in simulate_messages(3, 5, 1))
    with raises_input_error(r"--history cannot determine.*--rekey"):
        harness.run(history=make_history_reader(simulate_messages(3, 0, 5), tmp_path))
