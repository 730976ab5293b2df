"""Decodes one partition's messages into records for its shard, and dead letters."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from busyhour.consumers.kafka.clients.interface import Batch
from busyhour.consumers.kafka.clients.partitioners import PartitionerValidator
from busyhour.consumers.kafka.input.dead_letters import (
    DeadLetter,
    OriginalMessage,
    OriginalMessages,
)
from busyhour.consumers.kafka.input.decoder import Decoder
from busyhour.consumers.kafka.input.formats.documents import UnreadableError
from busyhour.consumers.kafka.input.formats.parser import Encoding
from busyhour.consumers.kafka.settings import Fields
from busyhour.consumers.schema.ids import normalize_id
from busyhour.stream.errors import Setting
from busyhour.stream.records import Records

_WRONG_PARTITION_ERROR = UnreadableError(
    "wrong_partition",
    t"this key was hashed differently from the partition's other keys, which can split a series: "
    t"use the same partitioner in every producer, run with {Setting('rekey')} in a new "
    t"{Setting('group')}, or set kafka.trust_keys if each series has only one producer",
)


class DecodingRules(BaseModel, frozen=True):
    """Decoding settings. Snapshots store them, so that a replay decodes as the first pass did."""

    fields: Fields
    trust_keys: bool
    encoding: Encoding = Encoding()

    def strip_name_padding(self, name: str) -> str:
        """Migrate a stored series `name`: strip the whitespace that 0.1.0 kept around id fields."""
        is_composite = len(self.fields.series_id) > 1
        cell, slash, measure = name, "", ""
        if len(self.fields.value) > 1:
            cell, slash, measure = name.rpartition("/")
        id_fields = cell.split("/") if is_composite else [cell]
        return "/".join(map(normalize_id, id_fields)) + slash + measure

    def renames_all_series(self, previous_rules: DecodingRules) -> bool:
        """Return whether these rules give every series another id than `previous_rules` did.

        An id consists of the id fields in order, then the value path if there are several.
        """
        current, previous = self.fields, previous_rules.fields
        if len(current.series_id) != len(previous.series_id):
            return True
        is_reordered = current.series_id != previous.series_id
        if is_reordered and set(current.series_id) == set(previous.series_id):
            return True
        if len(current.value) > 1 and len(previous.value) > 1:
            return set(current.value).isdisjoint(previous.value)
        return len(current.value) != len(previous.value)


@dataclass(frozen=True)
class DecodedBatch:
    """A batch's records, the capacity of each (NaN if absent), and its dead letters."""

    records: Records
    capacity: NDArray[np.float64]
    dead_letters: list[DeadLetter]
    skipped_count: int
    """The number of entries of other measurements, which are not dead letters."""


class SourcePartition(NamedTuple):
    """The partition that a `PartitionDecoder` reads."""

    topic: str
    """The user's topic, even if this is a partition of its internal copy."""
    number: int
    partition_count: int
    """1 if keys are not validated, as with `rekey`."""
    is_copy: bool = False


class PartitionDecoder:
    """Decodes batches, and validates their keys if the topic has several partitions.

    Args:
        source: The partition.
        rules: The rules that `decoder` was built from.
        decoder: Converts message values to records.
        first_keys: The stored `first_keys` of an earlier decoder of this partition.
    """

    def __init__(
        self,
        source: SourcePartition,
        rules: DecodingRules,
        decoder: Decoder,
        first_keys: Iterable[str] = (),
    ) -> None:
        self.rules, self._source, self._decoder = rules, source, decoder
        self._partitioner_validator = None
        if source.partition_count > 1 and not rules.trust_keys:
            self._partitioner_validator = PartitionerValidator(
                source.number, source.partition_count, first_keys
            )

    @property
    def first_keys(self) -> list[str]:
        """Return the key sample that identifies the partitioner, for snapshots."""
        return self._partitioner_validator.sample if self._partitioner_validator else []

    def decode_batch(self, batch: Batch) -> DecodedBatch:
        """Return the records and dead letters of `batch`."""
        source, values, keys = self._source, batch.values, batch.keys
        if source.is_copy:
            messages = [OriginalMessage.from_bytes(value or b"") for value in values]
            values = [message.value for message in messages]
            keys = [m.key if m.partition == source.number else None for m in messages]
        # Parse first: a registry fault must leave the partitioner validator unchanged.
        entries = self._decoder.parse_entries(values, source.topic, batch.headers)
        if self._partitioner_validator:
            entries.reject_messages(
                self._partitioner_validator.find_misplaced_keys(keys), _WRONG_PARTITION_ERROR
            )
        # A copy's key was compared with its series id when it was copied.
        compares_keys = self._partitioner_validator and not source.is_copy
        decoded = self._decoder.decode_entries(entries, keys if compares_keys else None)
        originals = OriginalMessages(None if source.is_copy else source.number, batch, entries)
        dead_letters = [
            DeadLetter(source.topic, originals.pack_entry(message, entry), reason, detail)
            for message, entry, reason, detail in decoded.rejections
        ]
        send_times = np.array(batch.timestamps, np.int64)[decoded.message_indices] // 1000
        records = replace(
            decoded.records,
            originals=originals.pack_entries_lazily(decoded.entry_indices),
            sent=send_times,
        )
        return DecodedBatch(records, decoded.capacity, dead_letters, entries.skipped_count)
