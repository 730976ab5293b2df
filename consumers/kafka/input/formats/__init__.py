"""Deserialises JSON, Avro and Protobuf messages into documents."""
