"""The kafka-python writer, transactional or only idempotent."""

import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

from kafka import (
    OffsetAndMetadata,
    TopicPartition,
)

from busyhour.consumers.kafka.clients import interface
from busyhour.consumers.kafka.clients.interface import Assignment, Commit, KafkaFault, Partition
from busyhour.consumers.kafka.clients.kafka_python.calls import (
    METADATA_TERMINATOR,
    call_with_timeout,
    translate_errors,
)
from busyhour.consumers.kafka.clients.partitioners import Murmur2Cache
from busyhour.consumers.kafka.clients.timeouts import close_ignoring_errors


class Writer:
    """The `interface.Writer` implementation on `producer`, with `timeout_seconds` per commit."""

    def __init__(self, producer: Any, timeout_seconds: float) -> None:
        self._producer = producer
        self._timeout_seconds = timeout_seconds
        self._pending_futures: list[Any] = []
        self._hashes = Murmur2Cache()

    def begin_transaction(self) -> None:
        """Begin a transaction."""
        with translate_errors():
            self._producer.begin_transaction()

    def send_keyed(
        self,
        topic: str,
        keys: Sequence[bytes],
        values: Sequence[bytes],
        headers: Sequence[interface.Headers] | None = None,
        partitions: Sequence[int] | None = None,
    ) -> None:
        """Queue `keys`, `values` and `headers` for `partitions` of `topic`, or else by key.

        `KafkaProducer.send` spends half its time on checks that are constant for a partition. Only
        a partition's first message uses it, which adds the partition to the transaction. Later
        messages are appended directly to the accumulator.
        """
        producer, hashes, futures = self._producer, self._hashes, self._pending_futures
        append, now = producer._accumulator.append, int(time.time() * 1000)
        added_partitions: dict[int, Any] = {}
        with translate_errors():
            partition_count = len(producer.partitions_for(topic))
            all_headers: Iterable[interface.Headers] = headers or repeat([])
            numbers: Iterable[int] = partitions or (
                [hashes[key] % partition_count for key in keys]
                if partition_count > 1
                else repeat(0)
            )
            columns = keys, values, all_headers, numbers
            for key, value, message_headers, partition_number in zip(*columns, strict=False):
                if topic_partition := added_partitions.get(partition_number):
                    future, _, is_new_batch, _ = append(
                        topic_partition, now, key, value, message_headers
                    )
                    if is_new_batch:
                        producer._sender.wakeup()
                else:
                    future = producer.send(
                        topic, value, key, message_headers, partition_number, now
                    )
                    added_partitions[partition_number] = TopicPartition(topic, partition_number)
                futures.append(future)

    def send(
        self,
        partition: Partition,
        key: bytes | None,
        value: bytes | None,
        headers: Mapping[str, bytes] | None = None,
    ) -> None:
        """Queue one message with `key`, `value` and `headers` for `partition`."""
        header_pairs = list(headers.items()) if headers else None
        try:
            with translate_errors():
                future = self._producer.send(
                    partition.topic, value, key, header_pairs, partition.number
                )
        except ValueError as error:  # the partition no longer exists
            raise KafkaFault(f"cannot write to {partition}: {error}") from None
        self._pending_futures.append(future)

    def flush(self) -> None:
        """Block until all queued messages are acknowledged, and raise if any failed."""
        futures, self._pending_futures = self._pending_futures, []
        with translate_errors():
            self._producer.flush(self._timeout_seconds)
            # Check each future: the library commits a transaction even if one of its sends failed.
            for future in futures:
                if future.value is None:
                    future.get(self._timeout_seconds)

    def commit(self, offsets: Mapping[Partition, Commit], assignment: Assignment) -> None:
        """Commit the transaction with input `offsets`, fenced by the `assignment` generation."""
        self.flush()
        group_offsets = {
            TopicPartition(*partition): OffsetAndMetadata(
                commit.offset, commit.metadata + METADATA_TERMINATOR
            )
            for partition, commit in offsets.items()
        }

        def commit_transaction() -> None:
            self._producer.send_offsets_to_transaction(group_offsets, assignment.generation)
            self._producer.commit_transaction()

        call_with_timeout(commit_transaction, self._timeout_seconds)

    def close(self) -> None:
        """Close the underlying library client."""
        close_ignoring_errors(lambda: self._producer.close(0.5))
        # With unsent records, `close` times out and leaves the sender thread retrying them.
        if not self._producer._closed:
            self._producer._sender.force_close()
            self._producer._closed = True
