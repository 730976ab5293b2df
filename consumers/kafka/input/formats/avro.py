"""Deserialises Avro messages with their writer schema."""

import io
import json
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

from busyhour.consumers.kafka.input.formats.documents import (
    MAX_NESTING,
    DocumentReader,
    UnreadableError,
    normalize_decimal,
)

# fastavro's table of logical types is global, so the lenient readers have their own names.
_LENIENT_SUFFIX = "-busyhour"
_NAIVE_EPOCH = datetime(1970, 1, 1)


def _read_local_nanoseconds(nanoseconds: int, *_schemas: Any) -> datetime:
    return _NAIVE_EPOCH + timedelta(microseconds=nanoseconds // 1000)


def _convert_logical_value(read: Callable[..., Any], datum: Any, *schemas: Any) -> Any:
    """Convert `datum` with `read`. If it is invalid, only a field that is used is rejected."""
    try:
        value = read(datum, *schemas)
    except Exception:  # fastavro has no common exception class
        return datum if isinstance(datum, str) else None
    return normalize_decimal(value) if type(value) is Decimal else value


LOGICAL_READERS.update(
    (name + _LENIENT_SUFFIX, partial(_convert_logical_value, read))
    for name, read in {
        **LOGICAL_READERS,
        "long-local-timestamp-nanos": _read_local_nanoseconds,
    }.items()
)


def _relax_schema_node(node: dict[str, Any]) -> dict[str, Any]:
    """Select the lenient logical type of `node`, and drop its default: decoding never uses it."""
    node.pop("default", None)
    if isinstance(node.get("logicalType"), str):
        node["logicalType"] += _LENIENT_SUFFIX
    return node


def build_avro_reader(schema: str, references: Sequence[str] = ()) -> DocumentReader:
    """Return a reader for `schema`, whose `references` are schemas in dependency order."""
    named_schemas: dict[str, Any] = {}
    load_schema = partial(json.loads, object_hook=_relax_schema_node)
    try:
        for text in references:
            parse_schema(load_schema(text), named_schemas)
        # fastavro caches a parsed schema only if it is a record, so wrap it in one.
        fields = [{"name": "body", "type": load_schema(schema)}]
        parsed = parse_schema(
            {"type": "record", "name": "_Message", "fields": fields}, named_schemas
        )
    except Exception as error:  # fastavro has no common exception class
        raise ValueError(f"invalid Avro schema ({error})") from None
    _check_schema_bounds(parsed, named_schemas, {}, 0)

    def read_document(body: bytes) -> Any:
        stream = io.BytesIO(body)
        try:
            document: Any = schemaless_reader(stream, parsed)
        except Exception:  # fastavro has no common exception class
            raise UnreadableError("bad_avro", "the message does not match its schema") from None
        if stream.tell() != len(body):
            raise UnreadableError("bad_avro", "the message has trailing bytes after its Avro datum")
        return document["body"]

    return read_document


def _check_schema_bounds(
    schema: Any, named_schemas: dict[str, Any], checked: dict[str, bool], depth: int
) -> bool:
    """Return whether a value of `schema` occupies at least one byte.

    Raise ValueError if a short message could cause unbounded recursion or an unbounded item count.
    """
    if depth > MAX_NESTING:
        raise ValueError(f"the schema is recursive, or nested more than {MAX_NESTING} deep")

    def check_child(child: Any) -> bool:
        return _check_schema_bounds(child, named_schemas, checked, depth + 1)

    if isinstance(schema, str):
        if schema in named_schemas and schema not in checked:
            checked[schema] = check_child(named_schemas[schema])
        return checked.get(schema, schema != "null")
    if isinstance(schema, list):
        return bool([check_child(branch) for branch in schema])
    match schema["type"]:
        case "record" | "error":
            return sum(check_child(field["type"]) for field in schema["fields"]) > 0
        case "array" if not check_child(schema["items"]):
            raise ValueError("the schema has an array of zero-length items")
        case "map":
            check_child(schema["values"])
        case "fixed":
            return bool(schema["size"])
        case "null":
            return False
    return True
