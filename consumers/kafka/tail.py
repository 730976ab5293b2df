"""Follows the workers' topics for a viewer, and reads past forecasts newest first."""

import logging
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from busyhour.consumers.kafka.clients import connect_client
from busyhour.consumers.kafka.clients.interface import Batch, KafkaFault, Partition, TopicMetadata
from busyhour.consumers.kafka.clients.scan import scan_partition
from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.stream.errors import InputError

log = logging.getLogger(__name__)

_CHUNK_MESSAGES = 10_000
_METADATA_REFRESH_SECONDS = 2.0


@dataclass
class TailBatch:
    """The message values from one poll, by topic."""

    new: list[bytes] = field(default_factory=list)
    older: dict[int, list[bytes]] = field(default_factory=dict)
    """By partition, the forecast messages that precede those last returned."""
    summaries: list[bytes] = field(default_factory=list)
    alarms: list[bytes] = field(default_factory=list)
    incidents: list[bytes] = field(default_factory=list)
    history: list[bytes] = field(default_factory=list)
    is_reset: bool = False
    """A topic was recreated, so all earlier batches are obsolete."""


class Tail:
    """Reads committed messages, in no consumer group. It waits for missing topics and brokers.

    Args:
        settings: The brokers and the output topic.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self.connected = False
        self._settings = settings
        self._exit_stack: ExitStack | None = None
        self._positions: dict[Partition, int] = {}
        self._backfill_ends: dict[Partition, int] = {}
        self._catch_up_ends: dict[Partition, int] = {}
        self._topic_ids: dict[str, str] = {}
        self._unauthorized_topics: set[str] = set()
        self._last_refresh_at: float | None = None

    @property
    def backfilling(self) -> bool:
        """Whether messages written before the start remain to be read."""
        return self._last_refresh_at is None or bool(self._backfill_ends or self._catch_up_ends)

    def stop_backfill(self, partition: int) -> None:
        """Stop the backfill of the output topic's `partition`. New messages are still read."""
        self._backfill_ends.pop(Partition(self._settings.output_topic, partition), None)

    def list_shards(self, topics: Iterable[str]) -> set[str]:
        """Return the name of each partition of those input `topics` that can be described."""
        try:
            counts = self._client.fetch_partition_counts(list(topics))
        except KafkaFault, InputError:
            return set()
        return {
            str(Partition(topic, number))
            for topic, count in counts.items()
            for number in range(count)
        }

    def poll(self, timeout: float) -> TailBatch:
        """Return new messages and a chunk of older ones, waiting up to `timeout` seconds."""
        tail_batch = TailBatch()
        try:
            if self._exit_stack is None:
                self._open_readers(tail_batch)
            elif time.monotonic() - (self._last_refresh_at or 0) > _METADATA_REFRESH_SECONDS:
                self._find_partitions(tail_batch)
            self.connected = True
            self._poll_new_messages(0.01 if self._backfill_ends else timeout, tail_batch)
            self._catch_up_ends = {
                partition: end
                for partition, end in self._catch_up_ends.items()
                if self._positions.get(partition, end) < end
            }
            self._backfill_chunk(tail_batch)
        except KafkaFault as fault:
            log.warning("%s", fault)
            self.close()
            time.sleep(timeout)
        return tail_batch

    def close(self) -> None:
        """Close the connections. The next `poll` reopens them."""
        self.connected = False
        if self._exit_stack is not None:
            self._exit_stack.close()
            self._exit_stack = None

    def _open_readers(self, tail_batch: TailBatch) -> None:
        self._exit_stack = ExitStack()
        self._client = self._exit_stack.enter_context(closing(connect_client(self._settings)))
        self._live_reader = self._exit_stack.enter_context(closing(self._client.open_reader()))
        self._backfill_reader = self._exit_stack.enter_context(closing(self._client.open_reader()))
        # Retention may have passed a position meanwhile, or a topic may have been deleted.
        partitions = self._list_partitions(tail_batch)
        earliest = self._client.fetch_offsets(partitions, "earliest")
        latest = self._client.fetch_offsets(partitions, "latest")
        self._positions = {
            partition: max(earliest[partition], offset)
            for partition, offset in self._positions.items()
            if offset <= latest.get(partition, -1)
        }
        self._backfill_ends = {
            partition: end
            for partition, end in self._backfill_ends.items()
            if partition in self._positions
        }
        self._live_reader.assign_partitions(self._positions)
        self._find_partitions(tail_batch)

    def _list_partitions(self, tail_batch: TailBatch) -> list[Partition]:
        settings = self._settings
        topics = self._client.describe([settings.output_topic, settings.regimes_topic])
        for topic in settings.alarms_topic, settings.incidents_topic, settings.history_topic:
            topics |= self._describe_topic_if_authorized(topic)
        ids = {topic: metadata.id for topic, metadata in topics.items()}
        if any(self._topic_ids.get(topic, id_) != id_ for topic, id_ in ids.items()):
            tail_batch.is_reset, self._topic_ids = True, ids
            self._positions, self._backfill_ends = {}, {}
            raise KafkaFault("a topic was deleted and recreated, so the viewer discards its state")
        self._topic_ids |= ids
        return [
            Partition(topic, number)
            for topic, metadata in topics.items()
            for number in range(metadata.partition_count)
        ]

    def _describe_topic_if_authorized(self, topic: str) -> dict[str, TopicMetadata]:
        try:
            return self._client.describe([topic])
        except InputError as error:
            if topic not in self._unauthorized_topics:
                log.warning("continuing without %s: %s", topic, error)
            self._unauthorized_topics.add(topic)
            return {}

    def _find_partitions(self, tail_batch: TailBatch) -> None:
        partitions = self._list_partitions(tail_batch)
        new_partitions = [partition for partition in partitions if partition not in self._positions]
        if new_partitions:
            earliest = self._client.fetch_offsets(new_partitions, "earliest")
            stable = self._client.fetch_offsets(new_partitions, "stable")
            for partition in new_partitions:
                if partition.topic == self._settings.output_topic:
                    self._positions[partition] = self._backfill_ends[partition] = stable[partition]
                else:
                    self._positions[partition] = earliest[partition]
                    self._catch_up_ends[partition] = stable[partition]
            self._live_reader.assign_partitions(self._positions)
        self._last_refresh_at = time.monotonic()

    def _poll_new_messages(self, timeout: float, tail_batch: TailBatch) -> None:
        if not self._positions:
            time.sleep(timeout)
            return
        values_by_topic = {
            self._settings.output_topic: tail_batch.new,
            self._settings.regimes_topic: tail_batch.summaries,
            self._settings.alarms_topic: tail_batch.alarms,
            self._settings.incidents_topic: tail_batch.incidents,
            self._settings.history_topic: tail_batch.history,
        }
        for partition, batch in self._live_reader.poll(timeout, _CHUNK_MESSAGES).items():
            self._positions[partition] = batch.position
            values_by_topic[partition.topic].extend(_get_values(batch))

    def _backfill_chunk(self, tail_batch: TailBatch) -> None:
        """Read one chunk, round-robin. The summaries are read first, since they list the shards."""
        pending_topics = {partition.topic for partition in self._catch_up_ends}
        if self._settings.regimes_topic in pending_topics or not self._backfill_ends:
            return
        partition, end = next(iter(self._backfill_ends.items()))
        earliest = self._client.fetch_offsets([partition], "earliest")[partition]
        start = max(earliest, end - _CHUNK_MESSAGES)
        batches = scan_partition(self._backfill_reader, partition, start, end)
        if values := [value for batch in batches for value in _get_values(batch)]:
            tail_batch.older[partition.number] = values
        self._backfill_reader.assign_partitions({})
        del self._backfill_ends[partition]
        if start > earliest:
            self._backfill_ends[partition] = start


def _get_values(batch: Batch) -> list[bytes]:
    return [value for value in batch.values if value is not None]
