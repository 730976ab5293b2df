"""The schema registries' wire formats: where a message names its schema and its Protobuf type."""

from typing import Literal
from uuid import UUID

from busyhour.consumers.kafka.clients.interface import Headers
from busyhour.consumers.kafka.input.formats.documents import UnreadableError

SchemaId = int | UUID
"""A schema's id within its registry context, or its globally unique id."""

_ID_SIZES = {0: 4, 1: 16}  # by magic byte
_CONFLUENT_HEADER = "__value_schema_id"
_APICURIO_HEADERS = {
    f"apicurio.value.{name}" for name in ("globalId", "contentId", "contentHash", "artifactId")
}
# The magic byte and the high bytes of an 8-byte id. A 4-byte id would be 0, and ids start at 1.
_APICURIO_PREFIX = bytes(6)
_APICURIO_PREFIX_SIZE = 9
_TYPE_NAME_TAG = b"\x0a"
_MIN_FIELD_TAG = b"\x08"


def split_schema_id(
    value: bytes, headers: Headers | None
) -> tuple[SchemaId | Literal["apicurio"] | None, bytes]:
    """Return the schema id of the message with `value` and `headers`, and the bytes after it.

    The id is None if the message has none, and "apicurio" if only Apicurio's own API resolves it.
    """
    for name, content in headers or ():
        if name in _APICURIO_HEADERS:
            return "apicurio", value
        if name == _CONFLUENT_HEADER and content:
            # The header holds exactly the bytes that would otherwise precede the value.
            if len(content) <= _ID_SIZES.get(content[0], len(content)):
                raise UnreadableError("unknown_schema", f"the header {name} is not a schema id")
            value = content + value
            break
    if value.startswith(_APICURIO_PREFIX):
        return "apicurio", value[_APICURIO_PREFIX_SIZE:]
    if (size := _ID_SIZES.get(value[0])) is None or len(value) <= 1 + size:
        return None, value
    id_bytes, body = value[1 : 1 + size], value[1 + size :]
    return UUID(bytes=id_bytes) if value[0] else int.from_bytes(id_bytes), body


def split_message_type(body: bytes) -> tuple[str | bytes, bytes]:
    """Return the Protobuf message type that starts `body`, and the serialised message.

    The type is Apicurio's name, or Confluent's path of zigzag-coded indexes. Both may be sent.
    """
    name = None
    if body[1:2] == _TYPE_NAME_TAG and len(body) > 2 and body[0] == body[2] + 2:
        name, body = body[3 : 1 + body[0]].decode(errors="replace"), body[1 + body[0] :]
        if body >= _MIN_FIELD_TAG:
            return name, body
    end = 1 + body[0] // 2 if body else 0  # a count, then the indexes. Zero means the first type
    return name or body[1:end] or b"\0", body[end:]
