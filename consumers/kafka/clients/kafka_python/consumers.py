"""The kafka-python reader and group member."""

from collections.abc import Mapping, Sequence
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    TopicPartition,
)
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor

from busyhour.consumers.kafka.clients.interface import (
    Assignment,
    Batch,
    Commit,
    KafkaFault,
    Partition,
)
from busyhour.consumers.kafka.clients.kafka_python.calls import (
    METADATA_TERMINATOR,
    REQUEST_TIMEOUT_MS,
    translate_errors,
)
from busyhour.consumers.kafka.clients.timeouts import close_ignoring_errors


class Reader:
    """The `interface.Reader` implementation on a KafkaConsumer, `consumer`."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._positions: dict[Any, int] = {}

    def assign_partitions(self, offsets: Mapping[Partition, int]) -> None:
        """Replace the assignment with the partitions in `offsets`, each at its offset."""
        self._positions = {
            TopicPartition(*partition): offset for partition, offset in offsets.items()
        }
        with translate_errors():
            self._consumer.assign(list(self._positions))
            for partition, offset in self._positions.items():
                self._consumer.seek(partition, offset)

    def poll(self, timeout: float, limit: int) -> dict[Partition, Batch]:
        """Return at most `limit` messages by partition, waiting at most `timeout` seconds."""
        batches = {}
        with translate_errors():
            polled = self._consumer.poll(timeout * 1000, limit)
            for partition, previous_position in self._positions.items():
                records = polled.get(partition, [])
                position = self._consumer.position(partition, 0) or previous_position
                if position < previous_position:
                    raise KafkaFault(f"the log of {Partition(*partition)} was truncated")
                if position > previous_position:
                    self._positions[partition] = position
                    batches[Partition(*partition)] = _build_batch(records, position)
        return batches

    def close(self) -> None:
        """Close the underlying library client."""
        close_ignoring_errors(lambda: self._consumer.close(timeout_ms=1000))


def _build_batch(records: list[Any], position: int) -> Batch:
    return Batch(
        [record.key for record in records],
        [record.value for record in records],
        [record.offset for record in records],
        [record.timestamp for record in records],
        position,
        lambda index: records[index].headers,
    )


class RoundRobinAssignor(RoundRobinPartitionAssignor):  # type: ignore[misc]
    """Falls back to range assignment if subscriptions differ, where the base raises KeyError."""

    @classmethod
    def assign(cls, cluster: Any, members: Any) -> Any:
        """Return the assignment of the partitions in `cluster` to `members`."""
        same_subscriptions = len({frozenset(member.metadata.topics) for member in members}) == 1
        assignor = RoundRobinPartitionAssignor if same_subscriptions else RangePartitionAssignor
        return assignor.assign(cluster, members)


class Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """The `interface.Member` implementation, which subscribes `consumer` to `topics`."""

    def __init__(self, consumer: Any, topics: Sequence[str]) -> None:
        self._consumer = consumer
        self._assignment: Assignment | None = None
        consumer.subscribe(list(topics), listener=self)

    # The callbacks run on the library's I/O thread, so they only store the assignment.
    def on_partitions_assigned(self, assigned: Any) -> None:
        """Store the `assigned` partitions with the current group generation."""
        partitions = frozenset(Partition(*partition) for partition in assigned)
        self._assignment = Assignment(partitions, self._consumer.group_metadata())

    def on_partitions_revoked(self, revoked: Any) -> None:
        """Clear the assignment: the eager protocol always lists every partition in `revoked`."""
        self._assignment = None

    def poll(self) -> Assignment | None:
        """Return the current assignment, or None during a rebalance."""
        with translate_errors():
            # The group membership step of KafkaConsumer.poll. It returns once the group is stable.
            stable = self._consumer._coordinator.poll(timeout_ms=1000)
        return self._assignment if stable else None

    def fetch_commit(self, partition: Partition) -> Commit | None:
        """Return the committed offset of `partition`, or None if it has none."""
        with translate_errors():
            commit = self._consumer.committed(TopicPartition(*partition), True, REQUEST_TIMEOUT_MS)
        if not commit:
            return None
        return Commit(commit.offset, (commit.metadata or "").rstrip(METADATA_TERMINATOR))

    def close(self) -> None:
        """Close the underlying library client."""
        close_ignoring_errors(lambda: self._consumer.close(timeout_ms=1000))
