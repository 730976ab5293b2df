"""Decoding of Avro, Protobuf and batched JSON messages."""

import json
import random

import pytest

from busyhour.consumers.kafka.clients.interface import KafkaFault
from busyhour.consumers.kafka.input.dead_letters import DECODER_REASONS
from busyhour.consumers.kafka.input.decoder import Decoder
from busyhour.consumers.kafka.input.formats.parser import Encoding, build_registry_lookup
from busyhour.consumers.kafka.settings import KafkaSettings
from tests.support.broker import wait_until
from tests.support.cli import run_cli
from tests.support.kafka_harness import KafkaHarness, raises_input_error, simulate_messages
from tests.support.schema_registry import LOGIN
from tests.support.serialisers import (
    AVRO,
    PROTO,
    SERIALISERS,
    encode_avro,
    get_message_class,
    make_avro_serialiser,
    make_protobuf_serialiser,
    parse_record_timestamp,
)

NOON = 1_706_702_400
ROW = {"series_id": "a", "timestamp": "2024-01-31T12:00:00Z", "value": 1.5}
TELEGRAF = {"series_id": "tags.host,tags.port", "value": "fields.in", "where": {"name": "port"}}


def build_decoder(**options):
    settings = KafkaSettings(**options)
    return Decoder(
        settings.fields, "UTC", Encoding.from_settings(settings), build_registry_lookup(settings)
    )


def decode_values(decoder, *values):
    """Return the records that `decoder` finds in `values`, then each rejection's reason."""
    decoded = decoder.decode(
        [json.dumps(v).encode() if type(v) in (dict, list) else v for v in values]
    )
    records = decoded.records
    names = [records.names[number] for number in records.series]
    rows = zip(names, records.time.tolist(), records.value.tolist(), strict=True)
    return [*rows, *(rejection.reason for rejection in decoded.rejections)]


def make_metric(name, port, value):
    return {
        "name": name,
        "tags": {"host": "r1", "port": port},
        "fields": {"in": value},
        "timestamp": NOON,
    }


def test_telegraf_batch_is_split_and_filtered_by_where():
    cpu = {"name": "cpu", "fields": {"idle": 99}}
    batch = {
        "metrics": [
            make_metric("port", 1, 5),
            cpu,
            make_metric("port", 2, "x"),
            make_metric("port", 3, "7.5"),
        ]
    }
    assert decode_values(
        build_decoder(fields=TELEGRAF), batch, cpu, {"metrics": [cpu]}, make_metric("port", 4, 0)
    ) == [
        ("r1/1", NOON, 5),
        ("r1/3", NOON, 7.5),
        ("r1/4", NOON, 0),
        "bad_value",
    ]


def test_all_record_lists_in_message_are_decoded():
    lte, nr = [{"series_id": "a", "value": 1}], [{"series_id": "b", "value": 2}]
    actual = decode_values(build_decoder(), {"timestamp": NOON, "lte": lte, "nr": nr})
    assert actual == [("a", NOON, 1), ("b", NOON, 2)]


def test_list_items_inherit_top_level_fields():
    cells = [
        {"series_id": "a", "value": 1},
        {"series_id": "b", "value": 2, "timestamp": NOON + 3600},
    ]
    message = {"timestamp": NOON, "notes": [{"text": "x"}], "cells": cells}
    assert decode_values(build_decoder(), message, [ROW]) == [
        ("a", NOON, 1),
        ("b", NOON + 3600, 2),
        ("a", NOON, 1.5),
    ]


def test_registry_messages_are_decoded_with_writer_schema(registry):
    wider = AVRO | {"fields": [{"name": "vendor", "type": "string"}, *reversed(AVRO["fields"])]}
    values = [
        make_avro_serialiser(registry)(ROW),
        make_avro_serialiser(registry, wider)(ROW | {"vendor": "x"}),
        make_protobuf_serialiser(registry)(ROW),
        make_protobuf_serialiser(registry, "Export")(
            {"tags": {"a": "b"}, "rows": [parse_record_timestamp(ROW)] * 2}
        ),
        ROW,
    ]
    assert decode_values(build_decoder(**registry.settings), *values) == [("a", NOON, 1.5)] * 6


def test_text_schemas_with_references_are_resolved(registry):
    registry.register_schema("kpi", {"schemaType": "PROTOBUF", "schema": PROTO})
    text = 'syntax = "proto3"; import "x/kpi.proto"; message Sent { repeated kpi.Traffic all = 2; }'
    reference = {"name": "x/kpi.proto", "subject": "kpi", "version": 1}
    registry.register_schema(
        "sent", {"schemaType": "PROTOBUF", "schema": text, "references": [reference]}
    )
    registry.register_schema("row", {"schema": json.dumps(AVRO)})
    array_schema = json.dumps({"type": "array", "items": "Traffic"})
    reference = {"name": "Traffic", "subject": "row", "version": 1}
    registry.register_schema("rows", {"schema": array_schema, "references": [reference]})

    protobuf = (
        b"\0\0\0\0\2\0"
        + get_message_class("Export")(rows=[parse_record_timestamp(ROW)]).SerializeToString()
    )
    avro = b"\0\0\0\0\4" + encode_avro(
        {"type": "array", "items": AVRO}, [parse_record_timestamp(ROW)]
    )
    assert (
        decode_values(build_decoder(**registry.settings), protobuf, avro) == [("a", NOON, 1.5)] * 2
    )


def test_schema_file_decodes_messages_without_header(tmp_path):
    (avro := tmp_path / "kpi.avsc").write_text(json.dumps(AVRO))
    (proto := tmp_path / "kpi.proto").write_text(PROTO)
    payload = encode_avro(AVRO, parse_record_timestamp(ROW))
    assert decode_values(build_decoder(schema_file=avro), payload, payload + b"x") == [
        ("a", NOON, 1.5),
        "bad_avro",
    ]
    idle = get_message_class("Traffic")(
        **parse_record_timestamp(ROW | {"value": 0})
    ).SerializeToString()
    assert decode_values(build_decoder(schema_file=proto, schema_message="Traffic"), idle) == [
        ("a", NOON, 0)
    ]
    with raises_input_error(
        "--schema-message to one of the schema's message types: Export, Traffic"
    ):
        build_decoder(schema_file=proto)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": "null"},
        {"type": "record", "name": "Link", "fields": [{"name": "next", "type": ["null", "Link"]}]},
        "nonsense",
    ],
)
def test_unbounded_or_invalid_schema_is_rejected(schema, registry):
    registry.register_schema("traffic", {"schema": json.dumps(schema)})
    assert decode_values(
        build_decoder(**registry.settings), b"\0\0\0\0\1" + b"\xfe" * 9 + b"\0"
    ) == ["bad_schema"]


def test_unknown_schema_is_dead_letter_and_other_registry_errors_raise(registry):
    payload = make_avro_serialiser(registry)(ROW)
    assert decode_values(build_decoder(**registry.settings), b"\0\0\0\7\7" + payload[5:]) == [
        "unknown_schema"
    ]
    with raises_input_error("rejected the credentials"):
        decode_values(build_decoder(schema_registry=registry.url), payload)
    with pytest.raises(KafkaFault, match="HTTP 404"):
        decode_values(
            build_decoder(**registry.settings | {"schema_registry": f"{registry.url}/wrong"}),
            payload,
        )


@pytest.mark.parametrize("kind", SERIALISERS)
def test_corrupted_message_yields_record_or_known_reason(kind, registry):
    payload, rng, values = SERIALISERS[kind](registry)(ROW), random.Random(0), []
    for _ in range(3000):
        index = rng.randrange(5, len(payload))
        values.append(
            payload[:index] + rng.randbytes(rng.randrange(9)) + payload[index + rng.randrange(4) :]
        )
    decoded = build_decoder(**registry.settings).decode(values)
    assert sorted(
        decoded.message_indices + [rejection.message_index for rejection in decoded.rejections]
    ) == [*range(3000)]
    assert {rejection.reason for rejection in decoded.rejections} <= set(DECODER_REASONS)


def read_forecasts_without_shard(harness):
    return sorted(
        json.dumps(message | {"shard": ""}) for message in harness.read_forecast_messages()
    )


def test_json_avro_and_protobuf_give_the_same_forecasts(broker, registry):
    outputs = []
    for serialiser in SERIALISERS.values():
        harness = KafkaHarness(broker, "librdkafka", **registry.settings)
        serialise = serialiser(registry)
        harness.send((key, serialise(record)) for key, record in simulate_messages(5, 0, 60))
        harness.run()
        outputs.append(read_forecasts_without_shard(harness))
    assert len(outputs[0]) == 300
    assert outputs[0] == outputs[1] == outputs[2]


def test_worker_retries_until_registry_is_available(broker, registry, caplog):
    harness = KafkaHarness(broker, "librdkafka", **registry.settings)
    serialise = make_avro_serialiser(registry)
    harness.send((key, serialise(record)) for key, record in simulate_messages(5, 0, 2))
    registry.is_unavailable = True
    with harness.run_in_thread() as worker:
        wait_until(lambda: "schema registry" in (worker.status.get_not_ready_reason() or ""))
        registry.is_unavailable = False
        worker.wait_for_records(10)
    assert (len(harness.read_forecast_messages()), harness.read_dead_letters()) == (10, [])
    assert LOGIN.partition(":")[2] not in caplog.text


def test_rekey_splits_batched_messages_by_series(broker, registry):
    rows = [record for _, record in simulate_messages(6, 0, 30)]
    keyed = KafkaHarness(broker, "librdkafka", 2)
    keyed.send(simulate_messages(6, 0, 30))
    keyed.run()
    batched = KafkaHarness(
        broker, "librdkafka", 2, rekey=True, batch_records=7, **registry.settings
    )
    serialise = make_protobuf_serialiser(registry, "Export")
    rows.insert(4, ROW | {"series_id": ""})
    batched.send(
        (None, serialise({"rows": map(parse_record_timestamp, rows[index : index + 20])}), 0)
        for index in range(0, 181, 20)
    )
    batched.run()
    assert read_forecasts_without_shard(batched) == read_forecasts_without_shard(keyed)
    (dead_letter,) = batched.read_dead_letters()
    assert (dead_letter["reason"], json.loads(dead_letter["value"])["value"]) == ("bad_id", 1.5)


def test_check_reports_topic_contents_and_creates_no_topic(broker, capsys):
    harness = KafkaHarness(broker, "librdkafka")
    harness.send([*simulate_messages(7, 0, 5), ("a", b"{oops")])
    flags = "--check", "--brokers", broker.address, "--output-topic", harness.output
    run_cli("run", "--topic", harness.topic, *flags)
    stdout = capsys.readouterr().out
    for expected in (
        "series   7: ",
        "records  35, ",
        "step     3600 s",
        "rejected 1 as bad_json",
        "{oops",
    ):
        assert expected in stdout
    assert not [
        name for name in broker.admin.list_topics(timeout=60).topics if harness.output in name
    ]
    assert "no records" in run_cli("run", "--topic", broker.create_topic(), *flags, exits=2)
