"""Messages as Kafka Connect, Confluent's and Apicurio's serialisers and gnmic write them."""

import json
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.timestamp_pb2 import Timestamp
from google.type.date_pb2 import Date
from kafka import KafkaProducer

from busyhour.consumers.kafka.clients.interface import KafkaFault
from busyhour.consumers.kafka.input.decoder import Decoder
from busyhour.consumers.kafka.input.formats.parser import Encoding, build_registry_lookup
from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.consumers.kafka.worker.check import check_topics
from busyhour.consumers.kafka.worker.job import prepare_job
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import format_message
from busyhour.stream.settings import ModelSettings
from tests.support.kafka_harness import KafkaHarness, raises_input_error
from tests.support.schema_registry import LOGIN
from tests.support.serialisers import AVRO, PROTO, encode_avro, get_message_class

NOON = 1_706_702_400
NOON_TIME = datetime.fromtimestamp(NOON, UTC)
CONNECT_PROTO = """syntax = "proto3";
import "confluent/meta.proto";
import "confluent/type/decimal.proto";
import "google/protobuf/timestamp.proto";
import "google/type/date.proto";
import "google/type/timeofday.proto";
message ConnectDefault1 {
  string series_id = 1;
  google.protobuf.Timestamp timestamp = 2;
  confluent.type.Decimal value = 3 [(confluent.field_meta) = {
    params: [{key: "scale", value: "2"}]
  }];
  google.type.Date day = 4;
  google.type.TimeOfDay clock = 5;
  repeated TagsEntry tags = 6;
  message TagsEntry { option map_entry = true; string key = 1; string value = 2; }
}"""


def encode_field(number, content):
    """Return a length-delimited Protobuf field of under 128 bytes."""
    return bytes([number << 3 | 2, len(content)]) + content


def encode_connect_row(name):
    fields = {
        1: name.encode(),
        2: Timestamp(seconds=NOON).SerializeToString(),
        3: decimal_pb2.Decimal(value=(150).to_bytes(2), scale=2).SerializeToString(),
        4: Date(year=2024, month=1, day=31).SerializeToString(),
        6: encode_field(1, b"site") + encode_field(2, b"rome"),
    }
    return b"".join(map(encode_field, fields, fields.values(), strict=True))


def make_row(name):
    return {"series_id": name, "timestamp": NOON_TIME, "value": 1.5}


def frame_body(schema_id, body):
    return b"\0" + schema_id.to_bytes(4) + body


def register_schema(registry, schema, **fields):
    if isinstance(schema, str):
        fields |= {"schemaType": "PROTOBUF", "schema": schema}
    return registry.register_schema("any", {"schema": json.dumps(schema)} | fields)["id"]


def make_avro_schema(**types):
    types = {"series_id": "string", "timestamp": "long", "value": "double"} | types
    fields = [{"name": name, "type": field_type} for name, field_type in types.items()]
    return {"type": "record", "name": "Traffic", "fields": fields}


def encode_raw_avro(registry, logical_types, **changes):
    """Encode a row with plain types, and register its schema with `logical_types` by field."""
    row = {"series_id": "a", "timestamp": NOON, "value": 1.5} | changes
    schema_id = register_schema(registry, make_avro_schema(**logical_types))
    plain_types = {name: field_type["type"] for name, field_type in logical_types.items()}
    return frame_body(schema_id, encode_avro(make_avro_schema(**plain_types), row))


def decode_message(value, headers=None, timezone="UTC", **options):
    """Return the records in one message, then each rejection as "reason: detail"."""
    settings = KafkaSettings(**options)
    encoding, lookup = Encoding.from_settings(settings), build_registry_lookup(settings)
    decoded = Decoder(settings.fields, timezone, encoding, lookup).decode(
        [value], get_headers=lambda _: headers
    )
    records = decoded.records
    names = [records.names[number] for number in records.series]
    return [
        *zip(names, records.time.tolist(), records.value.tolist(), strict=True),
        *(f"{r.reason}: {format_message(r.detail)}" for r in decoded.rejections),
    ]


def serialise_with_id_in_header(serialiser_type, *arguments, record):
    config = {
        "subject.name.strategy": topic_subject_name_strategy,
        "schema.id.serializer": header_schema_id_serializer,
    }
    context = SerializationContext("any", MessageField.VALUE, headers := [])
    return serialiser_type(*arguments, conf=config)(record, context), headers


def build_readable_messages(registry, topic):
    """Return a value and headers by series id. Each holds 1.5 at noon."""
    traffic_type = get_message_class("Traffic")
    connect_id = register_schema(registry, CONNECT_PROTO)
    protobuf_id = register_schema(registry, PROTO)

    def encode_apicurio(name, indexes):
        type_name = encode_field(1, b"Traffic")
        message = traffic_type(**make_row(name)).SerializeToString()
        return frame_body(protobuf_id, bytes([len(type_name)]) + type_name + indexes + message)

    # The default context has another schema with this id, and another "row" subject.
    registry.register_schema("row", {"schema": json.dumps(make_avro_schema())})
    registry.context_schemas[":.dc2:row"] = {"id": 900, "schema": json.dumps(AVRO)}
    registry.context_schemas[f":.dc2:{topic}-value"] = {
        "id": connect_id + 2,
        "schema": json.dumps({"type": "array", "items": "Traffic"}),
        "references": [{"name": "Traffic", "subject": "row", "version": 1}],
    }
    in_context = encode_avro({"type": "array", "items": AVRO}, [make_row("context")])
    nanos = {"timestamp": {"type": "long", "logicalType": "local-timestamp-nanos"}}
    unused_types = {
        "updated": {"type": "long", "logicalType": "timestamp-millis"},
        "trace": {"type": "string", "logicalType": "uuid"},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 5},
    }
    unused_values = {"updated": 2**62, "trace": "n/a", "price": b"\1"}
    bad_default = make_avro_schema()
    bad_default["fields"][0]["default"] = None
    row = {"series_id": "default", "timestamp": NOON, "value": 1.5}
    decimal_id = {
        "series_id": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    }
    values = {
        "connect": frame_body(connect_id, b"\0" + encode_connect_row("connect")),
        "apicurio": encode_apicurio("apicurio", b""),
        "apicurio-indexes": encode_apicurio("apicurio-indexes", b"\2\2"),
        "context": frame_body(connect_id + 2, in_context),
        "nanos": encode_raw_avro(
            registry, nanos, series_id="nanos", timestamp=(NOON + 3600) * 10**9
        ),
        "unused": encode_raw_avro(registry, unused_types, series_id="unused", **unused_values),
        "default": frame_body(
            register_schema(registry, bad_default), encode_avro(make_avro_schema(), row)
        ),
        "412": encode_raw_avro(registry, decimal_id, series_id=(41200).to_bytes(3)),
    }
    return {name: (value, None) for name, value in values.items()} | {
        "avro-header": serialise_with_id_in_header(
            AvroSerializer, registry.client, json.dumps(AVRO), record=make_row("avro-header")
        ),
        "protobuf-header": serialise_with_id_in_header(
            ProtobufSerializer,
            traffic_type,
            registry.client,
            record=traffic_type(**make_row("protobuf-header")),
        ),
    }


def build_rejected_messages(registry):
    """Return a value, headers, the expected reason and a part of the expected detail, by key."""
    body = encode_avro(AVRO, make_row("a"))
    reference = {"name": "Traffic", "subject": "deleted", "version": 1}
    orphan_id = register_schema(
        registry, {"type": "array", "items": "Traffic"}, references=[reference]
    )
    registry.responses_by_path["/schemas/ids/422"] = (
        422,
        {"error_code": 42201, "message": "Invalid"},
    )
    global_id = (1).to_bytes(8)
    return {
        "00-ff": (b"\0\xff\0\0\1" + body, None, "unknown_schema", "no schema 4278190081"),
        "01-ff": (b"\1" + b"\xff" * 16 + body, None, "unknown_schema", "no schema ffffffff-"),
        "40401": (frame_body(orphan_id, body), None, "bad_schema", "version 1 of 'deleted'"),
        "422": (frame_body(422, body), None, "bad_schema", "Invalid"),
        "8-bytes": (b"\0" + global_id + body, None, "unknown_schema", "Apicurio"),
        "global": (body, [("apicurio.value.globalId", global_id)], "unknown_schema", "Apicurio"),
        "header": (body, [("__value_schema_id", b"\1\2")], "unknown_schema", "not a schema id"),
    }


@pytest.mark.parametrize("rekey", [False, True])
def test_worker_reads_or_rejects_each_framing_and_continues(rekey, broker, client, registry):
    harness = KafkaHarness(broker, client, rekey=rekey, **registry.settings)
    readable = build_readable_messages(registry, harness.topic)
    rejected = build_rejected_messages(registry)
    producer = broker.create_producer()
    for key, (value, headers, *_) in (rejected | readable).items():
        producer.produce(harness.topic, value, key, headers=headers or [])
    assert producer.flush(60) == 0
    harness.run(model={"timezone": "Europe/Rome"})

    dead_letters = harness.read_dead_letters()
    assert [letter["key"].decode() for letter in dead_letters] == list(rejected)
    for letter, (_, _, reason, detail) in zip(dead_letters, rejected.values(), strict=True):
        assert (letter["reason"], detail in letter["detail"]) == (reason, True), letter
    forecasts = harness.read_forecast_messages()
    assert sorted((f["series_id"], f["origin"], f["actual"]) for f in forecasts) == sorted(
        (name, "2024-01-31T12:00:00Z", 1.5) for name in readable
    )


def test_header_name_that_is_not_utf8_does_not_stop_worker(broker, registry):
    class InvalidName(str):
        def encode(self, *_):
            return b"\xff\xfe"

    harness = KafkaHarness(broker, "librdkafka", **registry.settings)
    value = frame_body(register_schema(registry, AVRO), encode_avro(AVRO, make_row("a")))
    with closing(KafkaProducer(bootstrap_servers=broker.address)) as producer:
        producer.send(harness.topic, value, headers=[(InvalidName("ab"), b"x")]).get(60)
    harness.run()
    assert len(harness.read_forecast_messages()) == 1


def test_connect_schema_file_resolves_builtin_imports(tmp_path):
    (path := tmp_path / "row.proto").write_text(
        CONNECT_PROTO.replace("option map_entry = true;", "")
    )
    assert decode_message(encode_connect_row("a"), schema_file=path) == [("a", NOON, 1.5)]


def test_map_as_printed_by_registry_is_addressed_by_key(registry):
    value = frame_body(register_schema(registry, CONNECT_PROTO), b"\0" + encode_connect_row("a"))
    actual = decode_message(value, fields={"series_id": "tags.site"}, **registry.settings)
    assert actual == [("rome", NOON, 1.5)]


def test_invalid_logical_value_in_used_field_is_rejected_by_name(registry):
    millis = {"timestamp": {"type": "long", "logicalType": "timestamp-millis"}}
    value = encode_raw_avro(registry, millis, timestamp=2**62)
    (rejection,) = decode_message(value, **registry.settings)
    assert rejection.startswith("bad_time: 'timestamp'")


def test_fractional_decimal_is_read_as_id_and_value(registry):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 1}
    schema = make_avro_schema(series_id=decimal, value=decimal)
    row = {"series_id": Decimal("41.2"), "timestamp": NOON, "value": Decimal("1.5")}
    value = frame_body(register_schema(registry, schema), encode_avro(schema, row))
    assert decode_message(value, **registry.settings) == [("41.2", NOON, 1.5)]


def test_without_registry_json_is_read_in_any_framing_and_avro_is_named():
    text = json.dumps({"series_id": "a", "timestamp": NOON, "value": 1.5}).encode()
    headers = [("__value_schema_id", b"\1" + bytes(range(16)))]
    assert decode_message(b"\0" + (7).to_bytes(8) + text) == [("a", NOON, 1.5)]
    assert decode_message(text, headers) == [("a", NOON, 1.5)]
    (rejection,) = decode_message(encode_avro(AVRO, make_row("a")), headers)
    assert rejection.startswith("avro: ")


def test_wrong_oauth_secret_stops_worker(broker, registry):
    value = frame_body(register_schema(registry, AVRO), encode_avro(AVRO, make_row("a")))
    harness = KafkaHarness(broker, "librdkafka", **registry.build_oauth_settings("wrong"))
    harness.send([("a", value)])
    with raises_input_error(
        r"OAuth server rejected .*invalid_client.*bearer\.auth\.client\.secret"
    ):
        harness.run()
    settings = registry.build_oauth_settings(LOGIN.partition(":")[2])
    assert decode_message(value, **settings) == [("a", NOON, 1.5)]


@pytest.mark.parametrize(
    ("path", "status", "response"),
    [
        ("/token", 503, {}),
        ("/token", 400, {"error": "temporarily_unavailable"}),
        ("/schemas/ids/1", 429, {"error_code": 42901}),
        ("/schemas/ids/1", 500, {"error_code": 50001}),
        ("/schemas/ids/1", 200, {"status": "maintenance"}),
    ],
)
def test_transient_failure_is_retriable(path, status, response, registry):
    registry.responses_by_path[path] = status, response
    with pytest.raises(KafkaFault, match="unavailable"):
        decode_message(b"\0\0\0\0\1x", **registry.build_oauth_settings(LOGIN.partition(":")[2]))


def make_gnmic_event(leaf, value):
    tags = {"source": "leaf-1", "interface_name": "e1"}
    return {"name": "sub1", "timestamp": NOON * 10**9, "tags": tags, "values": {leaf: value}}


def test_gnmic_events_with_one_leaf_each_give_no_dead_letter(broker):
    fields = {
        "series_id": "tags.source,tags.interface_name",
        "value": "values.in,values.out,values.typo",
    }
    harness = KafkaHarness(broker, "librdkafka", fields=fields)
    deletion = {"name": "sub1", "tags": {"source": "leaf-1"}, "deletes": ["/interfaces"]}
    events = [make_gnmic_event("in", "5"), make_gnmic_event("oper-status", "UP"), deletion]
    split_events = [make_gnmic_event("in-errors", 0), make_gnmic_event("out", 7)]
    harness.send([(None, json.dumps(events)), *((None, event) for event in split_events)])
    harness.run()
    assert harness.read_dead_letters() == []
    assert {f["series_id"]: f["actual"] for f in harness.read_forecast_messages()} == {
        "leaf-1/e1/values.in": 5,
        "leaf-1/e1/values.out": 7,
    }
    (sample,) = check_topics(prepare_job(harness.kafka, ModelSettings(), FileSettings()))
    (warning,) = (line for line in sample.describe() if "no record has" in line)
    assert "'values.typo'" in warning


def test_record_needs_only_one_of_its_measures():
    def decode_record(**measures):
        record = {"series_id": "a", "timestamp": NOON, **measures}
        return decode_message(json.dumps(record).encode(), fields={"value": "up,down"})

    assert decode_record(down=2) == [("a/down", NOON, 2)]
    assert decode_record(other=2) == [
        "missing_field: the message has no field 'up' or 'down': set its path in kafka.fields"
    ]
