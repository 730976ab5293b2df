"""The interface that each Kafka client library implements.

Every call returns in bounded time. It raises KafkaFault for a retriable failure, and InputError for
one that the operator must fix, such as a wrong password.
"""

import uuid
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

# The assignor sorts members by client id, so one id per process keeps assignments stable.
CLIENT_ID = f"busyhour-{uuid.uuid4().hex[:12]}"
REQUEST_TIMEOUT_SECONDS = 10.0
MAX_REQUEST_BYTES = 960_000  # some brokers close the connection on a request over 1 MB
FETCH_BYTES = 4 * 1024 * 1024
PRODUCE_BATCH_BYTES = 460_000

OffsetBoundary = Literal["earliest", "stable", "latest"]
"""`stable` is the last stable offset, which an open transaction keeps below `latest`."""
Headers = list[tuple[str, bytes]]


class KafkaFault(ConnectionError):
    """A call failed or timed out. Whether it took effect is unknown."""


def build_unreachable_error(brokers: str, cause: object) -> KafkaFault:
    """Return the fault for a connection to `brokers` that failed with `cause`."""
    return KafkaFault(
        f"cannot reach Kafka at {brokers} ({cause}): check the brokers' address, and the TLS and "
        "SASL settings in kafka.options"
    )


class Partition(NamedTuple):
    """A topic name and a partition number."""

    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.number}"


def validate_offsets(offsets: dict[Partition, int]) -> dict[Partition, int]:
    """Return `offsets`, or raise KafkaFault if one is negative.

    While a partition has no leader, a response can contain a negative offset and no error code.
    """
    if unknown := [partition for partition, offset in offsets.items() if offset < 0]:
        raise KafkaFault(f"Kafka returned no offset for {unknown[0]}")
    return offsets


class TopicMetadata(NamedTuple):
    """A topic's id, partition count and minimum replica count."""

    id: str
    """Hexadecimal; zero before Kafka 2.8. A recreated topic has a new id."""
    partition_count: int
    replica_count: int


class Commit(NamedTuple):
    """A committed offset and its metadata string."""

    offset: int
    metadata: str


@dataclass(frozen=True)
class Batch:
    """Consecutive committed messages of one partition."""

    keys: list[bytes | None]
    values: list[bytes | None]
    offsets: list[int]
    timestamps: list[int]
    """Kafka message timestamps (create or append time) in milliseconds since 1970; -1 if absent."""
    position: int
    """The next offset to read. Transaction markers advance it even if there are no messages."""
    headers: Callable[[int], Headers | None] = lambda message: None
    """Returns the headers of the message at an index. Lazy, because few callers need them."""

    def __len__(self) -> int:
        return len(self.offsets)

    def truncate_before(self, end_offset: int) -> Batch:
        """Return the batch without the messages at or after `end_offset`."""
        if self.position <= end_offset:
            return self
        count = bisect_left(self.offsets, end_offset)
        columns = self.keys[:count], self.values[:count], self.offsets[:count]
        return Batch(*columns, self.timestamps[:count], end_offset, self.headers)


@dataclass(frozen=True, eq=False)
class Assignment:
    """The partitions that one rebalance assigned to this member."""

    partitions: frozenset[Partition]
    generation: object
    """The group metadata at assignment. A later generation would not fence revoked partitions."""


class Reader(Protocol):
    """Reads committed messages. An offset that is out of range is a fault, never skipped."""

    def assign_partitions(self, offsets: Mapping[Partition, int]) -> None:
        """Replace the assignment with the partitions in `offsets`, each at its offset."""

    def poll(self, timeout: float, limit: int) -> dict[Partition, Batch]:
        """Return a batch for each partition whose position advanced.

        Wait at most `timeout` seconds, and return at most `limit` messages in total.
        """

    def close(self) -> None:
        """Close the consumer."""


class Member(Protocol):
    """A member of the consumer group. It fetches no messages."""

    def poll(self) -> Assignment | None:
        """Return the assignment: the same object until the next rebalance, and None during one."""

    def fetch_commit(self, partition: Partition) -> Commit | None:
        """Return the committed offset of `partition`, or None if it has none.

        Block while an open transaction has a pending offset for the partition.
        """

    def close(self) -> None:
        """Leave the group and close the consumer."""


class Writer(Protocol):
    """An idempotent producer. After a fault it must be closed."""

    def begin_transaction(self) -> None:
        """Begin a transaction."""

    def send_keyed(
        self,
        topic: str,
        keys: Sequence[bytes],
        values: Sequence[bytes],
        headers: Sequence[Headers] | None = None,
        partitions: Sequence[int] | None = None,
    ) -> None:
        """Queue messages, by default partitioned by the murmur2 hash of their keys, as in Java.

        Args:
            topic: The destination topic.
            keys: One key for each message.
            values: One value for each message.
            headers: One list of headers for each message, or None.
            partitions: One partition number for each message, or None.
        """

    def send(
        self,
        partition: Partition,
        key: bytes | None,
        value: bytes | None,
        headers: Mapping[str, bytes] | None = None,
    ) -> None:
        """Queue one message with `key`, `value` and `headers` for `partition`."""

    def flush(self) -> None:
        """Block until all queued messages are acknowledged, and raise if any failed."""

    def commit(self, offsets: Mapping[Partition, Commit], assignment: Assignment) -> None:
        """Commit the transaction with input `offsets`, fenced by the `assignment` generation."""

    def close(self) -> None:
        """Close the producer, without flushing it."""


class Client(Protocol):
    """An admin client, and a factory for readers, writers and group members."""

    def describe(self, topics: Sequence[str]) -> dict[str, TopicMetadata]:
        """Fetch uncached metadata for `topics`, omitting those that do not exist."""

    def fetch_partition_counts(self, topics: Sequence[str]) -> dict[str, int]:
        """Return the partition count of each of `topics` that exists."""
        return {
            topic: topic_metadata.partition_count
            for topic, topic_metadata in self.describe(topics).items()
        }

    def create_topic(
        self, topic: str, partitions: int, config: Mapping[str, str], replicas: int | None = None
    ) -> None:
        """Create a topic, unless it already exists.

        Args:
            topic: The topic's name.
            partitions: The partition count.
            config: Topic configuration, such as `cleanup.policy`.
            replicas: The replication factor; None for the cluster's default.
        """

    def fetch_topic_config(self, topic: str) -> dict[str, str]:
        """Return the effective configuration of `topic`."""

    def fetch_offsets(
        self, partitions: Sequence[Partition], boundary: OffsetBoundary
    ) -> dict[Partition, int]:
        """Return the offset at `boundary` for each of `partitions`."""

    def open_reader(self) -> Reader:
        """Return a new reader with no assignment."""

    def join_group(self, topics: Sequence[str], client_id_suffix: str) -> Member:
        """Subscribe to `topics` as a group member whose client id ends in `client_id_suffix`."""

    def list_group_members(self, group: str) -> list[str]:
        """Return the client ids of the members of `group`."""

    def open_writer(self, transactional_id: str | None = None) -> Writer:
        """Return a new writer, aborting any open transaction with the same `transactional_id`."""

    def close(self) -> None:
        """Close the admin client. Readers, writers and members stay open."""
