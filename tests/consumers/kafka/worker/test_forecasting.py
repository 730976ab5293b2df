"""From input messages to forecast messages, on the real broker."""

import json
import time

import numpy as np
import polars as pl
import pytest

from busyhour.consumers.kafka.worker.loop import Worker
from busyhour.simulator import Network
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard
from tests.support.kafka_harness import format_hour, make_message, run_command, simulate_messages

CURVES = ["forecast", "lower", "upper"]


@pytest.mark.each_client
def test_publish_and_run_match_forecast_command(broker, client, tmp_path):
    file, output_path, topic = tmp_path / "traffic.csv", tmp_path / "out.parquet", f"file-{client}"
    rows = pl.DataFrame([message for _, message in simulate_messages(5, 0, 24 * 10)])
    rows.sort("series_id", "timestamp").write_csv(file)
    kafka = "--brokers", broker.address, "--client", client, "--topic", topic
    assert run_command("publish", file, *kafka)[0] == 0
    code, log = run_command("run", *kafka, "--output-topic", f"{topic}-out", "--until-idle")
    assert code == 0, log
    assert json.loads(log.splitlines()[-1])["forecasts"] == len(rows)
    assert run_command("forecast", file, "--since", "2000-01-01", "--out", output_path)[0] == 0

    sent = broker.read(topic)
    assert abs(sent[0].timestamp()[1] / 1000 - time.time()) < 600
    messages = broker.read(f"{topic}-out")
    assert [m.key() for m in messages] == [m.key() for m in sent]
    actual = pl.DataFrame([json.loads(m.value()) for m in messages], infer_schema_length=None)
    actual = actual.explode(CURVES)
    expected = pl.read_parquet(output_path)
    assert actual["origin"].str.to_datetime(time_zone="UTC").equals(expected["origin"])
    assert actual.select("series_id", "source", pl.col(CURVES).cast(pl.Float32)).equals(
        expected.select("series_id", "source", *CURVES)
    )


def test_small_batches_match_shard_forecasts_metrics_and_regimes(harness, broker):
    harness.send(simulate_messages(20, 0, 24 * 9))
    worker = harness.run(batch_records=700)
    shard = Shard(ModelSettings())
    expected = shard.process_records(Network(20).generate_records(0, 24 * 9)).forecasts
    messages = harness.read_forecast_messages()
    for curve in CURVES:
        sent = np.array([message[curve] for message in messages], np.float32)
        np.testing.assert_array_equal(sent, getattr(expected, curve))
    labels = {"topic": harness.topic, "partition": "0"}
    assert worker.read_metric("records_total") == len(expected)
    assert worker.read_metric("forecasts_total") == len(expected)
    assert worker.read_metric("tree_leaves", **labels) == shard.get_summary().leaves > 0
    assert worker.read_metric("forecast_error_ratio", horizon="1", **labels) > 0
    last = broker.read_json(harness.kafka.regimes_topic)[-1]
    assert (last["shard"], last["summary"]["records"]) == (f"{harness.topic}/0", len(expected))
    assert [r["name"] for r in last["regimes"]] == [r.name for r in shard.get_regime_summaries()]


def test_invalid_messages_become_dead_letters_with_bytes_offset_and_reason(harness):
    def encode_with_value(text):
        timestamp = format_hour(90).encode()
        return b'{"series_id": "a", "timestamp": "%s", "value": %s}' % (timestamp, text)

    invalid_messages = [
        (b'{"series_id": ', "bad_json"),
        (b'{"series_id": "\xff\xfe"}', "bad_json"),
        (None, "empty"),
        (encode_with_value(b"null"), "bad_value"),
        (encode_with_value(b"NaN"), "bad_value"),
        (encode_with_value(b"-1"), "bad_value"),
        (encode_with_value(b"true"), "bad_value"),
        (b"\0\0\0\0\x07\x02a\x80\x80\x80", "avro"),
        (b"\x0a\x01a\x10\x96\x01", "protobuf"),
        (encode_with_value(b"1" + b"," * 300_000), "bad_json"),
    ]
    for hour, (value, _) in enumerate(invalid_messages):
        harness.send([make_message("a", hour, 5.0), ("a", value)])
    worker = harness.run()
    assert [m["origin"] for m in harness.read_forecast_messages()] == [
        format_hour(hour) for hour in range(len(invalid_messages))
    ]
    dead_letters = sorted(
        harness.read_dead_letters(), key=lambda dead_letter: int(dead_letter["offset"])
    )
    assert [
        (dead_letter["value"] or None, dead_letter["reason"]) for dead_letter in dead_letters
    ] == invalid_messages
    assert [int(dead_letter["offset"]) for dead_letter in dead_letters] == list(
        range(1, 2 * len(invalid_messages), 2)
    )
    assert {(d["key"], d["topic"], d["partition"]) for d in dead_letters} == {
        (b"a", harness.topic, "0")
    }
    assert worker.read_metric("dead_letters_total", reason="bad_value") == 4
    assert harness.run().read_metric("records_total") == 0


def test_far_future_record_is_rejected_across_restart(harness):
    future_message = make_message("office-0001", 70 * 8766, 5.0)
    harness.send([*simulate_messages(5, 0, 30), future_message])
    harness.run()
    harness.send(simulate_messages(5, 30, 30))
    harness.run()
    assert len(harness.read_forecast_messages()) == 5 * 60
    (dead_letter,) = harness.read_dead_letters()
    assert (dead_letter["reason"], dead_letter["offset"]) == ("ahead_of_clock", "150")
    assert json.loads(dead_letter["value"]) == future_message[1]


def test_duplicate_emits_nothing_and_correction_emits_revision(harness):
    harness.send([make_message("a", 0, 5.0), make_message("a", 0, 5.0), make_message("a", 0, 6.0)])
    harness.run()
    assert [(m["actual"], m["revision"]) for m in harness.read_forecast_messages()] == [
        (5, 0),
        (6, 1),
    ]


def test_incomplete_hour_gets_one_provisional_forecast(harness):
    """Also, no record is rejected from a cell that lags by three hours."""
    quarters = [q / 4 for q in range(4 * 8 + 2)]
    harness.send(
        message
        for hour in quarters
        for message in (
            make_message("a", hour + 3, 1.0),
            make_message("b", hour + 3, 1.0),
            make_message("slow", hour, 2.0),
        )
    )
    with harness.run_in_thread(model={"interval_minutes": 15}, provisional_seconds=0.1) as worker:
        worker.wait_until(lambda: worker.read_metric("forecasts_total") == 3 * 9)
        harness.send([make_message("slow", 8.5, 2.0), make_message("slow", 8.75, 4.0)])
        worker.wait_for_records(3 * len(quarters) + 2)
    slow = [m for m in harness.read_forecast_messages() if m["series_id"] == "slow"]
    assert [(m["origin"], m["actual"], m["provisional"]) for m in slow] == [
        *((format_hour(hour), 8, False) for hour in range(8)),
        (format_hour(8), 8, True),
        (format_hour(8), 10, False),
    ]
    assert harness.read_dead_letters() == []


def test_continuous_input_does_not_block_provisional_forecasts(harness, monkeypatch):
    run_periodic_checks = Worker._run_periodic_checks

    def send_record_then_check(worker):
        harness.send([make_message("steady", 0, 1.0)])
        run_periodic_checks(worker)

    monkeypatch.setattr(Worker, "_run_periodic_checks", send_record_then_check)
    harness.send([make_message("stopped", 0, 1.0)])
    with harness.run_in_thread(model={"interval_minutes": 15}, provisional_seconds=0.1) as worker:
        worker.wait_until(
            lambda: any(m["series_id"] == "stopped" for m in harness.read_forecast_messages())
        )
    assert all(message["provisional"] for message in harness.read_forecast_messages())


def test_custom_fields_with_multiple_measures_in_half_hour_zone(harness):
    harness.send(
        (
            "7",
            {
                "ne": {"site": 7, "cell": "A"},
                "start": f"2025-04-07 {hour:02}:{minute:02}",
                "kpi": {"dl": 10 + minute, "ul": 1},
            },
        )
        for hour in (9, 10)
        for minute in range(0, 60, 5)
    )
    fields = {"series_id": "ne.site,ne.cell", "timestamp": "start", "value": "kpi.dl,kpi.ul"}
    model = {"timezone": "Asia/Kolkata", "interval_minutes": 5, "rollup": "max"}
    harness.run(fields=fields, model=model)
    assert [
        (m["series_id"], m["origin"], m["actual"]) for m in harness.read_forecast_messages()
    ] == [
        (f"7/A/kpi.{measure}", f"2025-04-07T{start}:00Z", peak)
        for start in ("03:30", "04:30")
        for measure, peak in (("dl", 65), ("ul", 1))
    ]


def test_capacity_from_messages_or_file_gives_exceedance_and_channels(harness, tmp_path):
    (file := tmp_path / "capacity.csv").write_text("Series_ID;Capacity\nfull;8\nsent;1\n")
    harness.send([make_message("sent", 0, 10.0, capacity=50)])
    harness.run(capacity_file=file)
    harness.send(
        make_message(name, h, 10.0) for h in range(1, 30) for name in ("full", "sent", "unknown")
    )
    harness.run(capacity_file=file, grade_of_service=0.02)
    full, sent, unknown = harness.read_forecast_messages()[-3:]
    assert (full["capacity"], full["exceed_chance"], full["hours_to_exceed"]) == (8, 1, 1)
    assert (sent["capacity"], sent["exceed_chance"], sent["hours_to_exceed"]) == (50, 0, None)
    assert (unknown["capacity"], unknown["exceed_chance"]) == (None, None)
    assert full["busy_load"] == pytest.approx(10)
    assert full["channels"] == 17  # Erlang B tables: 16 carry 9.83 E at 2%, and 17 carry 10.66


def test_emit_since_suppresses_earlier_forecasts(harness):
    harness.send(simulate_messages(3, 0, 60))
    harness.run(emit_since=format_hour(50))
    reference = harness.clone_with_new_output()
    reference.run()
    assert harness.read_forecast_messages() == reference.read_forecast_messages()[3 * 50 :]


def test_series_of_different_topics_never_share_a_key(harness, broker):
    second = broker.create_topic(2)
    harness.send([make_message("a", 0, 1.0)])
    harness.run()
    harness.send([make_message("a", 1, 1.0)])
    broker.send(second, [make_message("a", 1, 2.0)])
    harness.run(topics=[harness.topic, second])
    seen = sorted(
        (m.key().decode(), json.loads(m.value())["actual"]) for m in broker.read(harness.output)
    )
    assert seen == [("a", 1), ("a", 1), (f"{second}/a", 2)]


@pytest.mark.each_client
@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_input_batches_are_decoded(harness, broker, codec):
    messages = simulate_messages(20, 0, 5)
    harness.send(messages, compression_type=codec, linger_ms=1000)
    # A producer falls back to no compression silently, so check the size of the stored log.
    uncompressed_bytes = sum(len(json.dumps(message)) for _, message in messages)
    assert 0 < broker.get_log_bytes(harness.topic) < uncompressed_bytes * 0.75
    harness.run()
    actual = [(m["series_id"], m["origin"], m["actual"]) for m in harness.read_forecast_messages()]
    assert actual == [(name, m["timestamp"], pytest.approx(m["value"])) for name, m in messages]


@pytest.mark.each_client
def test_aborted_input_and_trailing_transaction_marker_are_skipped(harness, broker):
    producer = broker.create_producer(transactional_id=harness.topic)
    producer.init_transactions(60)
    for hour, end in enumerate([producer.commit_transaction, producer.abort_transaction] * 2):
        producer.begin_transaction()
        producer.produce(harness.topic, json.dumps(make_message("a", hour, 1.0)[1]), "a")
        producer.flush(60)
        end(60)
    harness.run()
    harness.send([make_message("a", 4, 1.0)])
    harness.run()
    assert [m["origin"] for m in harness.read_forecast_messages()] == [
        format_hour(0),
        format_hour(2),
        format_hour(4),
    ]
