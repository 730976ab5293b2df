"""The API reports a real shard's alarms and late hours, from a local feed and from Kafka."""

from contextlib import closing
from dataclasses import replace
from datetime import datetime

import polars as pl
import pytest
from fastapi.testclient import TestClient
from polars.testing import assert_frame_equal

from busyhour import Forecaster
from busyhour.consumers.engine import Engine
from busyhour.consumers.kafka.tail import Tail
from busyhour.consumers.sources.reader import read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.consumers.viewer.kafka_feed import poll_into_view
from busyhour.consumers.viewer.local_feed import LocalFeed
from busyhour.stream.records import NEVER
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard
from busyhour.web.app import create_app
from tests.support.broker import wait_until
from tests.support.cli import run_cli
from tests.support.kafka_harness import KafkaHarness, format_hour, make_message, simulate_messages
from tests.support.viewer import get_validated_json, make_view

FAULT_HOUR = 24 * 9 + 12
COLUMNS = ("series_id", "kind", "raised", "expected", "actual")


def simulate_faults(hour_count):
    """From FAULT_HOUR on, the first cell sends nothing, and the second sends zeros."""
    messages = simulate_messages(6, 0, hour_count)
    silent_id, zero_id = messages[0][0], messages[1][0]
    start = format_hour(FAULT_HOUR)
    faulty_messages = [
        (name, message | {"value": 0.0} if name == zero_id and is_faulty else message)
        for name, message in messages
        if not ((is_faulty := message["timestamp"] >= start) and name == silent_id)
    ]
    return silent_id, sorted(faulty_messages, key=lambda pair: (pair[1]["timestamp"], pair[0]))


def load_traffic(messages, directory):
    pl.DataFrame([message for _, message in messages]).write_csv(path := directory / "in.csv")
    return read_traffic([path], FileSettings(), ModelSettings())


def compute_reference_alarms(traffic):
    """Return the open alarms of a shard that has learned `traffic`."""
    shard = Shard(ModelSettings())
    for records in traffic.iter_batches():
        shard.process_records(records, NEVER)
    alarms = shard.get_open_alarms()
    assert {"silent", "drop"} <= {alarm.kind for alarm in alarms}
    return sorted(tuple(getattr(alarm, name) for name in COLUMNS) for alarm in alarms)


def create_client(view):
    return TestClient(create_app(view), "http://127.0.0.1:8050")


def fetch_open_alarms(client):
    rows = get_validated_json(client, "alarms", open=True)["alarms"]
    for row in rows:
        row["raised"] = datetime.fromisoformat(row["raised"]).timestamp()
    return sorted(tuple(row[name] for name in COLUMNS) for row in rows)


def start_viewer(harness):
    """Return a client of a new viewer that has read all of the harness's output."""
    view = make_view()
    with closing(Tail(harness.kafka)) as tail:
        wait_until(lambda: poll_into_view(tail, view) or (view.store and not view.feed.loading))
    assert view.feed.unreadable_count == 0
    with view.read(fresh=True):
        return create_client(view)


def assert_listed_as_silent(client, series_id):
    (row,) = get_validated_json(client, "series", order="silence")["series"]
    assert row["series_id"] == series_id
    assert get_validated_json(client, "network")["silent"] == 1


@pytest.mark.parametrize("silent_hours", [14, 24 * 9])
def test_local_feed_reports_the_shards_open_alarms_at_any_age(silent_hours, tmp_path):
    silent_id, messages = simulate_faults(FAULT_HOUR + silent_hours)
    traffic, engine, view = load_traffic(messages, tmp_path), Engine(ModelSettings()), make_view()
    feed = LocalFeed(view, "file", engine, {})
    engine.process_traffic(traffic, feed, feed.compute_first_origin(traffic))
    engine.finish_input(feed)
    feed.publish_report()
    with view.read(fresh=True):
        client = create_client(view)
    assert fetch_open_alarms(client) == compute_reference_alarms(traffic)
    assert_listed_as_silent(client, silent_id)
    assert_serves_the_commands_incidents(client, tmp_path)


def test_local_feed_reports_each_partition_as_a_shard(tmp_path):
    silent_id, messages = simulate_faults(FAULT_HOUR + 14)
    model = ModelSettings(partitions=3)
    traffic, engine, view = (
        replace(load_traffic(messages, tmp_path), model=model),
        Engine(model),
        make_view(),
    )
    feed = LocalFeed(view, "file", engine, {})
    engine.process_traffic(traffic, feed, feed.compute_first_origin(traffic))
    engine.finish_input(feed)
    assert feed.publish_report().summary.series == 6
    with view.read(fresh=True):
        client = create_client(view)
    shards = get_validated_json(client, "network")["shards"]
    assert len(shards) > 1
    regimes = [get_validated_json(client, "regimes", shard=shard)["regimes"] for shard in shards]
    assert sum(regime["series"] for listing in regimes for regime in listing) == 6
    assert len(get_validated_json(client, "alarms", open=True)["alarms"]) == 2
    assert_listed_as_silent(client, silent_id)


def assert_serves_the_commands_incidents(client, directory):
    run_cli("incidents", directory / "in.csv", "--out", directory / "incidents.parquet")
    expected = pl.read_parquet(directory / "incidents.parquet").filter(pl.col("end").is_null())
    served = pl.DataFrame(get_validated_json(client, "incidents", open=True)["incidents"])
    columns = ["incident", "scope", "kind", "severity", "series_count", "expected", "actual"]
    assert sorted(served.select(columns).rows()) == sorted(expected.select(columns).rows()) != []
    alarms = get_validated_json(client, "alarms", open=True)["alarms"]
    assert {alarm["incident"] for alarm in alarms} == set(served["incident"])


def test_restarted_viewer_reports_a_nine_day_silence_with_its_full_loss(broker, tmp_path):
    silent_id, messages = simulate_faults(FAULT_HOUR + 24 * 9)
    harness = KafkaHarness(broker, "librdkafka")
    harness.send(messages)
    # No forecast of the silent cell is on the topic, as after a week's retention.
    harness.run(emit_since=format_hour(FAULT_HOUR + 24), batch_records=200)
    client = start_viewer(harness)
    assert fetch_open_alarms(client) == compute_reference_alarms(load_traffic(messages, tmp_path))
    assert_listed_as_silent(client, silent_id)
    assert_serves_the_commands_incidents(client, tmp_path)


def test_history_file_alarms_are_served_before_the_feed_and_no_hour_counts_twice(broker, tmp_path):
    _, messages = simulate_faults(FAULT_HOUR + 60)
    recovered_id = messages[-1][0]
    for name, message in messages:
        if name == recovered_id and format_hour(FAULT_HOUR) <= message["timestamp"] < format_hour(
            FAULT_HOUR + 8
        ):
            message["value"] = 0.0
    history = [pair for pair in messages if pair[1]["timestamp"] < format_hour(FAULT_HOUR + 50)]
    traffic, harness = load_traffic(history, tmp_path), KafkaHarness(broker, "librdkafka")
    harness.run(history=lambda: traffic)
    client = start_viewer(harness)
    assert fetch_open_alarms(client) == compute_reference_alarms(traffic)
    ended = get_validated_json(client, "alarms", series_id=recovered_id)["alarms"]
    assert format_hour(FAULT_HOUR + 8) in [alarm["end"] for alarm in ended]

    harness.send(messages[len(history) :])
    harness.run()
    expected = compute_reference_alarms(load_traffic(messages, tmp_path))
    assert fetch_open_alarms(start_viewer(harness)) == expected


def test_late_and_corrected_hours_on_kafka_reach_the_chart(broker):
    messages = simulate_messages(3, 0, 30)
    name, harness = messages[0][0], KafkaHarness(broker, "librdkafka")
    harness.send(
        [pair for pair in messages if (pair[0], pair[1]["timestamp"]) != (name, format_hour(27))]
    )
    harness.send([make_message(name, 27, 111.0), make_message(name, 26, 222.0)])
    harness.run()
    hours = get_validated_json(start_viewer(harness), "forecast", series_id=name)["hours"]
    actual = {hour["timestamp"]: hour["actual"] for hour in hours}
    assert (actual[format_hour(27)], actual[format_hour(26)]) == (111, 222)


def test_command_python_topic_and_api_give_the_same_alarms(broker, tmp_path):
    _, messages = simulate_faults(FAULT_HOUR + 14)
    factors = {messages[-1][0]: 0, messages[-2][0]: 6}  # these two recover
    for name, message in messages:
        if format_hour(FAULT_HOUR - 24) <= message["timestamp"] < format_hour(FAULT_HOUR - 20):
            message["value"] *= factors.get(name, 1)
    load_traffic(messages, tmp_path)
    run_cli("alarms", tmp_path / "in.csv", "--out", tmp_path / "alarms.parquet")
    expected = pl.read_parquet(tmp_path / "alarms.parquet")
    assert set(expected["kind"]) == {"drop", "rise", "silent"}
    assert 0 < expected["end"].null_count() < len(expected)

    def parse_rows(rows):
        times = pl.col("start", "raised", "end").cast(pl.String).str.to_datetime(time_zone="UTC")
        return pl.DataFrame(rows).with_columns(times).select(expected.columns)

    assert_frame_equal(Forecaster().update(tmp_path / "in.csv").alarms(), expected)
    harness = KafkaHarness(broker, "librdkafka")
    harness.send(messages)
    harness.run()
    served = get_validated_json(start_viewer(harness), "alarms", order="raised")["alarms"]
    assert_frame_equal(parse_rows(served), expected)
    # An opening has the figures of its first hour, and a closing the final ones.
    events = parse_rows(broker.read_json(harness.kafka.alarms_topic))
    key = ["raised", "series_id", "kind"]
    openings = events.filter(pl.col("end").is_null())
    assert openings["raised"].is_sorted()
    assert_frame_equal(openings.sort(key)[key], expected[key])
    assert_frame_equal(events.drop_nulls("end").sort(key), expected.drop_nulls("end"))
