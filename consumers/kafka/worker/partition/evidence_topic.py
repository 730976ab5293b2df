"""Encodes a shard's messages for the evidence topic."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import msgpack, structs

from busyhour.consumers.kafka.messages import KeyedMessages
from busyhour.consumers.schema.evidence_message import EvidenceMessage
from busyhour.stream.records import NEVER, Evidence
from busyhour.stream.results.incidents.codec import encode_evidence
from busyhour.stream.sharding.shard_set import ShardSet
from busyhour.stream.time.hours import EPOCH, SECONDS_PER_HOUR


class EvidencePublisher:
    """Encodes the evidence of the shard `shard_name`, whose series ids have `prefix`."""

    def __init__(self, shard_name: str, prefix: str) -> None:
        self._template = EvidenceMessage(shard_name, prefix, b"")
        self._history_count = 0

    def encode_chunks(self, shard: ShardSet, chunks: Sequence[Evidence]) -> KeyedMessages:
        """Return the messages for the evidence `chunks` that `shard` has just emitted."""
        return self._encode_messages(self._iter_messages(shard, chunks))

    def encode_history(self, shard: ShardSet, chunks: Sequence[Evidence]) -> KeyedMessages:
        """Return the messages for the next evidence `chunks` of the history file of `shard`."""
        messages = list(self._iter_messages(shard, chunks))
        for message in messages:
            message.history_index = self._history_count
            self._history_count += 1
        return self._encode_messages(messages)

    def encode_open_alarms(self, shard: ShardSet, is_announced: bool) -> KeyedMessages:
        """Return messages that list the open alarms of `shard`, and whether each `is_announced`."""
        listings = shard.list_open_alarms()
        if shard.alarms_muted:  # by an earlier release; it emits them when that ends
            listings = [replace(listing, alarms=(), alarm_positions=()) for listing in listings]
        messages = self._iter_messages(shard, listings)
        return self._encode_messages(
            structs.replace(message, is_announced=is_announced) for message in messages
        )

    def _iter_messages(
        self, shard: ShardSet, chunks: Sequence[Evidence]
    ) -> Iterator[EvidenceMessage]:
        reached_time = -NEVER if shard.watermark is None else shard.watermark + SECONDS_PER_HOUR
        needs_record_time = shard.settings.interval_seconds < SECONDS_PER_HOUR
        last_shard = next((chunk.shard for chunk in reversed(chunks) if len(chunk.rows)), "")
        for evidence in chunks:
            rows, first_time = evidence.rows, NEVER
            if len(rows):
                first_hour = int(np.maximum(rows["hour"], rows["watermark"]).min())
                first_time = EPOCH + first_hour * SECONDS_PER_HOUR
            elif not (evidence.alarms or evidence.resets_alarms or needs_record_time):
                continue
            for payload in encode_evidence(evidence):
                yield structs.replace(
                    self._template,
                    payload=payload,
                    first_time=first_time,
                    reached_time=reached_time,
                    is_partial=evidence.shard != last_shard,
                )

    def _encode_messages(self, messages: Iterable[EvidenceMessage]) -> KeyedMessages:
        values = list(map(msgpack.encode, messages))
        return [self._template.shard.encode()] * len(values), values
