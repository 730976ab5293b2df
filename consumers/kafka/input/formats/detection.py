"""Detects Avro and Protobuf messages, so that a rejection can name the format."""

from collections.abc import Iterator
from itertools import islice
from operator import length_hint

from busyhour.consumers.kafka.input.formats.framing import split_message_type

_AVRO_MAGIC_BYTES = (b"Obj\x01", b"\xc3\x01")
_FIXED_SIZES = {1: 8, 5: 4}


def detect_binary_format(data: bytes, has_schema_id: bool) -> str | None:
    """Return "avro" or "protobuf" if `data` appears to have that format, and otherwise None.

    With `has_schema_id`, `data` is the part of a message that follows its schema id.
    """
    if has_schema_id:
        return "protobuf" if _is_protobuf(split_message_type(data)[1]) else "avro"
    if data.startswith(_AVRO_MAGIC_BYTES):
        return "avro"
    return "protobuf" if _is_protobuf(data) and not _is_text(data) else None


def _is_text(data: bytes) -> bool:
    return data.isascii() and all(word.isprintable() for word in data.decode().split())


def _is_protobuf(data: bytes) -> bool:
    """Return whether `data` is a sequence of complete, well-formed Protobuf fields."""
    stream = iter(data)
    try:
        while True:
            field, wire_type = divmod(_read_varint(stream), 8)
            if field == 0 or wire_type not in (0, 1, 2, 5):
                return False
            size = _FIXED_SIZES.get(wire_type) or _read_varint(stream)
            if wire_type != 0 and (size > len(data) or len(bytes(islice(stream, size))) < size):
                return False
            if length_hint(stream) == 0:
                return True
    except ValueError:
        return False


def _read_varint(stream: Iterator[int]) -> int:
    number = 0
    for index, byte in enumerate(islice(stream, 10)):
        number |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return number
    raise ValueError("unterminated varint")
