"""The messages of Prometheus's remote read protocol, with the fields that the viewer uses."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

EQUAL, NOT_EQUAL, MATCHES, DOES_NOT_MATCH = range(4)

# Each field is "number type name"; a * marks it as repeated.
_MESSAGES = {
    "LabelMatcher": ["1 int32 type", "2 string name", "3 string value"],
    "ReadHints": ["2 string func"],
    "Query": [
        "1 int64 start_ms",
        "2 int64 end_ms",
        "3 *LabelMatcher matchers",
        "4 ReadHints hints",
    ],
    "ReadRequest": ["1 *Query queries"],
    "Label": ["1 string name", "2 string value"],
    "Sample": ["1 double value", "2 int64 timestamp"],
    "TimeSeries": ["1 *Label labels", "2 *Sample samples"],
    "QueryResult": ["1 *TimeSeries timeseries"],
    "ReadResponse": ["1 *QueryResult results"],
}


def _build_message_classes(*names: str) -> list[Any]:
    file = descriptor_pb2.FileDescriptorProto(name="remote_read.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, kind, name in map(str.split, fields):
            field = message.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if kind[0] == "*" else field.LABEL_OPTIONAL
            if kind.islower():
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = field.TYPE_MESSAGE, "." + kind.lstrip("*")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


ReadRequest, ReadResponse = _build_message_classes("ReadRequest", "ReadResponse")
