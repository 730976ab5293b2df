"""Serialises test records as Avro and Protobuf, with confluent-kafka's serialisers."""

import io
import json
from datetime import datetime
from functools import cache

import fastavro
from confluent_kafka.schema_registry import topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import message_factory

from busyhour.consumers.kafka.input.formats.protobuf import compile_text

AVRO = {
    "type": "record",
    "name": "Traffic",
    "fields": [
        {"name": "series_id", "type": "string"},
        {"name": "timestamp", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "value", "type": ["null", "double"]},
    ],
}
PROTO = """syntax = "proto3";
package kpi;
import "google/protobuf/timestamp.proto";
message Export { map<string, string> tags = 1; repeated Traffic rows = 2; }
message Traffic {
  string series_id = 1;
  google.protobuf.Timestamp timestamp = 2;
  double value = 3;
}"""
_CONFIG = {"subject.name.strategy": topic_subject_name_strategy}
_CONTEXT = SerializationContext("traffic", MessageField.VALUE)


@cache
def get_message_class(name):
    return message_factory.GetMessages(compile_text(PROTO))[f"kpi.{name}"]


def parse_record_timestamp(record):
    return record | {"timestamp": datetime.fromisoformat(record["timestamp"])}


def encode_avro(schema, record):
    fastavro.schemaless_writer(stream := io.BytesIO(), schema, record)
    return stream.getvalue()


def make_avro_serialiser(registry, schema=AVRO):
    serialise = AvroSerializer(registry.client, json.dumps(schema), conf=_CONFIG)
    return lambda record: serialise(parse_record_timestamp(record), _CONTEXT)


def make_protobuf_serialiser(registry, name="Traffic"):
    message_type = get_message_class(name)
    serialise = ProtobufSerializer(message_type, registry.client, _CONFIG)
    return lambda record: serialise(
        message_type(**record if "rows" in record else parse_record_timestamp(record)), _CONTEXT
    )


SERIALISERS = {
    "json": lambda _: lambda record: json.dumps(record).encode(),
    "avro": make_avro_serialiser,
    "protobuf": make_protobuf_serialiser,
}
