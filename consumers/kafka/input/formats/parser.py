"""Selects each message's deserialiser: JSON, a schema file or a registry schema."""

import base64
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal, Self

from pydantic import BaseModel
from pydantic_core import from_json

from busyhour.consumers.kafka.clients.interface import Headers
from busyhour.consumers.kafka.input.formats.detection import detect_binary_format
from busyhour.consumers.kafka.input.formats.documents import (
    MAX_NESTING,
    DocumentReader,
    UnreadableError,
)
from busyhour.consumers.kafka.input.formats.framing import SchemaId, split_schema_id
from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.stream.errors import InputError, Message, Setting

MAX_MESSAGE_BYTES = 8 * 1024 * 1024
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_OPENING_BRACE = ord("{")
_APICURIO_DETAIL = (
    t"the schema id is in Apicurio's Kafka headers or its 8-byte format, which "
    t"{Setting('schema_registry')} cannot resolve: configure the producer to write a 4-byte "
    t"content id before each value, as Apicurio 3 does by default"
)

SchemaLookup = Callable[[SchemaId, str, frozenset[str]], DocumentReader | None]
"""Returns the reader for a registry schema id, a topic and the required field names."""
HeaderLookup = Callable[[int], Headers | None]
"""Returns the Kafka headers of the message at an index."""


class Encoding(BaseModel, frozen=True):
    """A message format. It embeds the schema file, so that a replay uses the original schema."""

    kind: Literal["json", "registry", "avro", "protobuf"] = "json"
    definition: str = ""
    """An Avro schema, or a set of Protobuf descriptors in base64."""
    message: str | None = None

    @classmethod
    def from_settings(cls, settings: KafkaSettings) -> Self:
        """Return the encoding that `settings` selects, loading and validating its schema file."""
        if (path := settings.schema_file) is None:
            return cls(kind="registry" if settings.schema_registry else "json")
        try:
            if path.suffix.lower() in (".avsc", ".json"):
                encoding = cls(kind="avro", definition=path.read_text("utf-8-sig"))
            else:
                from busyhour.consumers.kafka.input.formats.protobuf import read_descriptors

                packed = base64.b64encode(read_descriptors(path)).decode()
                encoding = cls(kind="protobuf", definition=packed, message=settings.schema_message)
            encoding.build_reader(())
        except (OSError, ValueError) as error:
            raise InputError(t"cannot use the schema in {path}: {error}") from None
        return encoding

    def build_reader(self, field_names: Collection[str]) -> DocumentReader | None:
        """Return the schema file's reader of `field_names`, or None if there is no schema file."""
        if self.kind == "avro":
            with _require_schemas_extra():
                from busyhour.consumers.kafka.input.formats.avro import build_avro_reader
            return build_avro_reader(self.definition)
        if self.kind == "protobuf":
            from busyhour.consumers.kafka.input.formats.protobuf import build_descriptor_reader

            return build_descriptor_reader(
                base64.b64decode(self.definition), self.message, field_names
            )
        return None


def build_registry_lookup(settings: KafkaSettings) -> SchemaLookup | None:
    """Return a cached lookup in `settings.schema_registry`, or None if it is not set."""
    if not settings.schema_registry:
        return None
    with _require_schemas_extra():
        from busyhour.consumers.kafka.input.formats.registry import Registry
    return cache(Registry(settings.schema_registry, settings.registry_options).fetch_reader)


@contextmanager
def _require_schemas_extra() -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise InputError(
            'Avro and Protobuf require optional dependencies: pip install ".[schemas]"'
        ) from None


class Parser:
    """Deserialises message values into documents.

    Args:
        encoding: The message format.
        field_names: The keys that callers access. A reader may omit other fields.
        lookup: Resolves schema ids. Required if `encoding` uses a registry.
    """

    def __init__(
        self, encoding: Encoding, field_names: Collection[str], lookup: SchemaLookup | None
    ) -> None:
        if encoding.kind == "registry" and lookup is None:
            raise InputError(
                t"the group must replay messages that require {Setting('schema_registry')}"
            )
        self._field_names = frozenset(field_names)
        self._lookup = lookup if encoding.kind == "registry" else None
        self._schema_file_reader = encoding.build_reader(self._field_names)

    def parse_messages(
        self, values: Sequence[bytes | None], topic: str, get_headers: HeaderLookup
    ) -> list[Any]:
        """Return a document or an `UnreadableError` for each message.

        Raise KafkaFault if the schema registry is unavailable.

        Args:
            values: The message values.
            topic: The messages' topic, which identifies their registry context.
            get_headers: Returns a message's headers, which may hold its schema id.
        """
        # Cached per batch: a missing schema may be registered later.
        get_reader = cache(lambda schema_id: self._get_reader(schema_id, topic))
        documents = []
        for index, value in enumerate(values):
            try:
                if not value:
                    raise UnreadableError("empty", "the message has no value")
                if len(value) > MAX_MESSAGE_BYTES:
                    raise UnreadableError(
                        "too_large", f"the message exceeds {MAX_MESSAGE_BYTES:,} bytes"
                    )
                if self._schema_file_reader:
                    document = self._schema_file_reader(value)
                elif self._lookup is None and value[0] == _OPENING_BRACE:
                    document = _parse_json(value)
                else:
                    document = _read_framed_message(value, get_headers(index), get_reader)
                documents.append(document)
            except UnreadableError as error:
                documents.append(UnreadableError(error.reason, self._add_hint(error.detail, value)))
        return documents

    def _add_hint(self, detail: Message, value: bytes | None) -> Message:
        if self._schema_file_reader and value and value[0] == 0:
            return (
                t"{detail}: if the message has a registry header, use {Setting('schema_registry')}"
            )
        return detail

    def _get_reader(
        self, schema_id: SchemaId, topic: str
    ) -> DocumentReader | UnreadableError | None:
        try:
            return self._lookup(schema_id, topic, self._field_names) if self._lookup else None
        except UnreadableError as error:
            return error


def _read_framed_message(
    value: bytes,
    headers: Headers | None,
    get_reader: Callable[[SchemaId], DocumentReader | UnreadableError | None],
) -> Any:
    schema_id, body = split_schema_id(value, headers)
    if schema_id == "apicurio":
        try:
            return from_json(body)
        except ValueError:
            raise UnreadableError("unknown_schema", _APICURIO_DETAIL) from None
    read = None if schema_id is None else get_reader(schema_id)
    if isinstance(read, UnreadableError):
        raise UnreadableError(read.reason, read.detail)
    return read(body) if read else _parse_json(body, has_schema_id=schema_id is not None)


def _parse_json(text: bytes, has_schema_id: bool = False) -> Any:
    try:
        return from_json(text.removeprefix(_BYTE_ORDER_MARK))
    except ValueError as error:
        if "recursion limit" in str(error):
            raise UnreadableError(
                "too_deep", f"the message is nested more than {MAX_NESTING} deep"
            ) from None
        if kind := detect_binary_format(text, has_schema_id):
            detail = (
                t"the message looks like {kind.title()}: "
                t"set {Setting('schema_registry')} or {Setting('schema_file')}"
            )
            raise UnreadableError(kind, detail) from None
        raise UnreadableError("bad_json", f"the message is not JSON: {error}") from None
