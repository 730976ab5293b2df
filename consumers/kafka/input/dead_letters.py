"""Rejected messages, with their original bytes, source offset and reason."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from busyhour.consumers.kafka.clients.interface import Batch, Partition, Writer
from busyhour.consumers.kafka.input.entries import Entries
from busyhour.stream.errors import Message, format_message
from busyhour.stream.records import Reason, Rejection

DECODER_REASONS = (
    "avro",
    "bad_avro",
    "bad_id",
    "bad_json",
    "bad_key",
    "bad_protobuf",
    "bad_schema",
    "bad_time",
    "bad_value",
    "empty",
    "missing_field",
    "protobuf",
    "too_deep",
    "too_large",
    "unknown_schema",
    "wrong_partition",
)
REASONS = sorted({*DECODER_REASONS, *(reason.label for reason in Reason if reason.is_record_level)})

_HEADER_STRUCT = struct.Struct("<iqi")
_NO_KEY = -1
_MAX_KEY_BYTES = 4096
_RESERVED_HEADER_BYTES = 16 * 1024


@dataclass(frozen=True)
class OriginalMessage:
    """An input message, serialisable for a shard's quarantine or an internal topic."""

    partition: int
    offset: int
    key: bytes | None
    value: bytes

    def to_bytes(self) -> bytes:
        """Return the packed form: a fixed header, the key (truncated if long) and the value."""
        key = (self.key or b"")[:_MAX_KEY_BYTES]
        size = _NO_KEY if self.key is None else len(key)
        return _HEADER_STRUCT.pack(self.partition, self.offset, size) + key + self.value

    @classmethod
    def from_bytes(cls, packed: bytes) -> Self:
        """Return the message that `to_bytes` serialised as `packed`."""
        if len(packed) < _HEADER_STRUCT.size:  # a record from a history file has no message
            return cls(-1, -1, None, packed)
        partition, offset, size = _HEADER_STRUCT.unpack_from(packed)
        start = _HEADER_STRUCT.size + max(size, 0)
        key = None if size == _NO_KEY else packed[_HEADER_STRUCT.size : start]
        return cls(partition, offset, key, packed[start:])


class OriginalMessages:
    """Packs the original message of an entry on demand.

    Args:
        partition: The partition number; None for an internal copy, whose values are already packed.
        batch: The input messages.
        entries: The entries parsed from `batch`.
    """

    def __init__(self, partition: int | None, batch: Batch, entries: Entries) -> None:
        self._partition, self._batch, self._entries = partition, batch, entries

    def pack_entry(
        self, message_index: int, entry_index: int | None, as_json: bool = False
    ) -> bytes:
        """Return the packed original of one entry.

        Args:
            message_index: The message's index in the batch.
            entry_index: The entry's index; None to pack the full message. An entry of a multi-entry
                message is packed alone, as JSON.
            as_json: Whether to pack the entry as JSON even if it is the message's only one.
        """
        batch, value = self._batch, self._batch.values[message_index] or b""
        if self._partition is None:
            return value
        if entry_index is not None and (as_json or message_index in self._entries.split_messages):
            value = self._entries.encode_json(entry_index)
        return OriginalMessage(
            self._partition, batch.offsets[message_index], batch.keys[message_index], value
        ).to_bytes()

    def pack_entries_lazily(self, entry_indices: Sequence[int]) -> Sequence[bytes]:
        """Return a sequence that packs the entry at each of `entry_indices` when it is accessed."""
        return _LazySequence(
            lambda entry: self.pack_entry(self._entries.message_indices[entry], entry),
            entry_indices,
        )


class _LazySequence(Sequence[bytes]):
    def __init__(self, factory: Callable[[int], bytes], arguments: Sequence[int]) -> None:
        self._factory, self._arguments = factory, arguments

    def __len__(self) -> int:
        return len(self._arguments)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _LazySequence(self._factory, self._arguments[index])
        return self._factory(self._arguments[index])


@dataclass(frozen=True)
class DeadLetter:
    """A rejected message: its input topic, packed original, reason label and explanation."""

    topic: str
    packed: bytes
    reason: str
    detail: Message

    @classmethod
    def from_rejection(cls, topic: str, rejection: Rejection) -> Self:
        """Return the dead letter for a shard's `rejection` of a record from `topic`."""
        return cls(topic, rejection.original, rejection.reason.label, rejection.reason.explanation)

    def send(self, writer: Writer, partition: Partition, max_bytes: int) -> None:
        """Send the dead letter to `partition` with `writer`, truncated to fit in `max_bytes`.

        The broker would reject a larger message, which would block the input partition permanently.
        """
        original = OriginalMessage.from_bytes(self.packed)
        max_value_bytes = max(0, max_bytes - _RESERVED_HEADER_BYTES)
        headers = {
            "reason": self.reason,
            "detail": format_message(self.detail),
            "topic": self.topic,
            "partition": original.partition,
            "offset": original.offset,
        }
        if len(original.value) > max_value_bytes:
            headers["truncated_from"] = len(original.value)
        encoded = {name: str(text).encode() for name, text in headers.items()}
        writer.send(partition, original.key, original.value[:max_value_bytes], encoded)
