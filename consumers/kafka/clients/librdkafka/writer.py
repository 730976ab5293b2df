"""The librdkafka writer, transactional or only idempotent."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

from confluent_kafka import (
    KafkaError,
    TopicPartition,
)

from busyhour.consumers.kafka.clients import interface
from busyhour.consumers.kafka.clients.interface import (
    REQUEST_TIMEOUT_SECONDS,
    Assignment,
    Commit,
    KafkaFault,
    Partition,
)
from busyhour.consumers.kafka.clients.librdkafka.calls import to_exception, translate_errors
from busyhour.consumers.kafka.clients.timeouts import close_ignoring_errors, run_with_timeout

_BY_KEY = -1  # the partition number that selects the library's partitioner


class Writer:
    """The `interface.Writer` implementation for librdkafka.

    Args:
        producer: Destroyed with its last reference, so never bind it to a local variable, which a
            traceback could retain.
        failures: The list to which the producer's delivery callback appends errors.
        timeout_seconds: The timeout of a flush or a commit.
    """

    def __init__(self, producer: Any, failures: list[KafkaError], timeout_seconds: float) -> None:
        self._producer = producer
        self._failures = failures
        self._timeout_seconds = timeout_seconds

    def init_producer(self, topic: str, transactional: bool) -> None:
        """Connect by fetching the metadata of `topic`, and init transactions if `transactional`."""
        with translate_errors():
            self._producer.list_topics(topic, REQUEST_TIMEOUT_SECONDS)
            if transactional:
                run_with_timeout(
                    REQUEST_TIMEOUT_SECONDS,
                    lambda: self._producer.init_transactions(REQUEST_TIMEOUT_SECONDS),
                )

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
        """Queue `keys`, `values` and `headers` for `partitions` of `topic`, or else by key."""
        with translate_errors():
            if headers is None and partitions is None:
                for key, value in zip(keys, values, strict=True):
                    self._producer.produce(topic, value, key)
            else:
                columns = keys, values, headers or repeat(None), partitions or repeat(_BY_KEY)
                for key, value, message_headers, number in zip(*columns, strict=False):
                    self._producer.produce(topic, value, key, number, headers=message_headers)

    def send(
        self,
        partition: Partition,
        key: bytes | None,
        value: bytes | None,
        headers: Mapping[str, bytes] | None = None,
    ) -> None:
        """Queue one message with `key`, `value` and `headers` for `partition`."""
        with translate_errors():
            self._producer.produce(
                partition.topic, value, key, partition.number, headers=dict(headers or {})
            )

    def flush(self) -> None:
        """Block until all queued messages are acknowledged, and raise if any failed."""
        with translate_errors():
            unsent_count = self._producer.flush(self._timeout_seconds)
        if self._failures:
            raise to_exception(self._failures[0])
        if unsent_count:
            raise KafkaFault(f"flush timed out with {unsent_count} messages unacknowledged")

    def commit(self, offsets: Mapping[Partition, Commit], assignment: Assignment) -> None:
        """Commit the transaction with input `offsets`, fenced by the `assignment` generation."""
        self.flush()
        group_offsets = [
            TopicPartition(*partition, *commit) for partition, commit in offsets.items()
        ]

        def commit_transaction() -> None:
            self._producer.send_offsets_to_transaction(
                group_offsets, assignment.generation, self._timeout_seconds
            )
            self._producer.commit_transaction(self._timeout_seconds)

        with translate_errors():
            run_with_timeout(self._timeout_seconds, commit_transaction)

    def close(self) -> None:
        """Close the underlying library client."""

        def destroy_producer() -> None:
            self._producer.purge()
            del self._producer

        close_ignoring_errors(destroy_producer)
