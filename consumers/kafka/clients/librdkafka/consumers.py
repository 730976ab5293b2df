"""The librdkafka reader and group member."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import methodcaller
from typing import Any

from confluent_kafka import (
    KafkaError,
    Message,
    TopicPartition,
)

from busyhour.consumers.kafka.clients.interface import (
    REQUEST_TIMEOUT_SECONDS,
    Assignment,
    Batch,
    Commit,
    Headers,
    Partition,
)
from busyhour.consumers.kafka.clients.librdkafka.calls import (
    to_exception,
    translate_errors,
)
from busyhour.consumers.kafka.clients.timeouts import close_ignoring_errors


class Reader:
    """The `interface.Reader` implementation on a confluent-kafka `consumer`."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._positions: dict[Partition, int] = {}

    def assign_partitions(self, offsets: Mapping[Partition, int]) -> None:
        """Replace the assignment with the partitions in `offsets`, each at its offset."""
        with translate_errors():
            # Fetch metadata now: otherwise leader discovery waits up to a second for a timer.
            for topic in {partition.topic for partition in offsets.keys() - self._positions.keys()}:
                self._consumer.list_topics(topic, REQUEST_TIMEOUT_SECONDS)
            self._positions = dict(offsets)
            self._consumer.assign(
                [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
            )

    def poll(self, timeout: float, limit: int) -> dict[Partition, Batch]:
        """Return at most `limit` messages by partition, waiting at most `timeout` seconds."""
        with translate_errors():
            messages = self._consumer.consume(limit, timeout)
            positions = self._consumer.position(
                [TopicPartition(*topic_partition) for topic_partition in self._positions]
            )
        if errors := list(filter(None, map(Message.error, messages))):
            # The library requires a group id and looks it up, although a reader never uses it.
            for error in errors:
                if error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                    raise to_exception(error)
            messages = [message for message in messages if not message.error()]
        grouped: dict[tuple[Any, Any], list[Any]] = defaultdict(list)
        if len(self._positions) == 1:
            grouped[next(iter(self._positions))] = messages
        else:
            for message in messages:
                grouped[message.topic(), message.partition()].append(message)
        batches = {}
        for topic_partition in positions:
            partition = Partition(topic_partition.topic, topic_partition.partition)
            partition_messages = grouped[partition]
            position = max(
                topic_partition.offset,
                partition_messages[-1].offset() + 1 if partition_messages else 0,
            )
            if position > self._positions[partition]:
                self._positions[partition] = position
                batches[partition] = _build_batch(partition_messages, position)
        return batches

    def close(self) -> None:
        """Close the underlying library client."""
        close_ignoring_errors(self._consumer.close)


def _build_batch(messages: list[Any], position: int) -> Batch:
    return Batch(
        [message.key() for message in messages],
        [message.value() for message in messages],
        [message.offset() for message in messages],
        [message.timestamp()[1] for message in messages],
        position,
        lambda index: _get_headers(messages[index]),
    )


def _get_headers(message: Any) -> Headers | None:
    # For a name that is not UTF-8, the library returns with an exception set. Only a call from C
    # checks for that: after a direct call, the exception would surface in unrelated code.
    try:
        headers: Headers | None = methodcaller("headers")(message)
    except SystemError, UnicodeDecodeError:
        return None
    return headers


class Member:
    """The `interface.Member` implementation, which subscribes `consumer` to `topics`."""

    def __init__(self, consumer: Any, topics: Sequence[str]) -> None:
        self._consumer = consumer
        self._assignment: Assignment | None = None
        consumer.subscribe(list(topics), on_assign=self._on_assign, on_revoke=self._on_revoke)

    def _on_assign(self, consumer: Any, assigned: Any) -> None:
        partitions = frozenset(
            Partition(partition.topic, partition.partition) for partition in assigned
        )
        self._assignment = Assignment(partitions, consumer.consumer_group_metadata())
        consumer.assign([])

    def _on_revoke(self, consumer: Any, revoked: Any) -> None:
        self._assignment = None

    def poll(self) -> Assignment | None:
        """Return the current assignment, or None during a rebalance."""
        with translate_errors():
            event = self._consumer.poll(0 if self._assignment else 0.05)
        if event is not None and event.error():
            raise to_exception(event.error())
        return self._assignment

    def fetch_commit(self, partition: Partition) -> Commit | None:
        """Return the committed offset of `partition`, or None if it has none."""
        with translate_errors():
            (commit,) = self._consumer.committed(
                [TopicPartition(*partition)], REQUEST_TIMEOUT_SECONDS
            )
        if commit.error:
            raise to_exception(commit.error)
        return Commit(commit.offset, commit.metadata or "") if commit.offset >= 0 else None

    def close(self) -> None:
        """Close the underlying library client."""
        close_ignoring_errors(self._consumer.close)
