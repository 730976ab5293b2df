"""The librdkafka admin client, and the factory for its consumers and producers."""

import logging
import struct
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    NewTopic,
    OffsetSpec,
)

from busyhour.consumers.kafka.clients import interface
from busyhour.consumers.kafka.clients.interface import (
    REQUEST_TIMEOUT_SECONDS,
    KafkaFault,
    OffsetBoundary,
    Partition,
)
from busyhour.consumers.kafka.clients.librdkafka.calls import (
    OPERATOR_ERRORS,
    get_result_or_none,
    to_exception,
    translate_errors,
)
from busyhour.consumers.kafka.clients.librdkafka.consumers import Member, Reader
from busyhour.consumers.kafka.clients.librdkafka.writer import Writer
from busyhour.consumers.kafka.clients.options import to_librdkafka_options
from busyhour.consumers.kafka.settings import KafkaSettings


class LibrdkafkaClient(interface.Client):
    """The `interface.Client` implementation for librdkafka, configured by `settings`."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._options = to_librdkafka_options(settings.options)
        errors: list[KafkaError] = []
        self._admin = self._create_client(AdminClient, {"error_cb": errors.append})
        # Only the callback receives the cause of a connection failure, such as a wrong password.
        deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
        while True:
            with suppress(KafkaException):
                self._admin.list_topics(settings.output_topic, timeout=1)
                break
            self._admin.poll(0)
            for error in errors:
                if error.code() in OPERATOR_ERRORS:
                    raise to_exception(error)
            if time.monotonic() > deadline:
                raise interface.build_unreachable_error(
                    settings.brokers, errors[0].str() if errors else ""
                )
        self._errors = errors

    def _create_client(
        self, client_class: Any, overrides: dict[str, Any], client_id_suffix: str = ""
    ) -> Any:
        config = {
            "bootstrap.servers": self._settings.brokers,
            "client.id": interface.CLIENT_ID,
            "allow.auto.create.topics": False,
            "reconnect.backoff.max.ms": 1000,
            "retry.backoff.ms": 10,
            # An idle client that re-bootstraps may never reconnect.
            "metadata.recovery.strategy": "none",
            # After seeing a leaderless partition, a client may wait this long to refresh metadata.
            "topic.metadata.refresh.interval.ms": 10_000,
            "socket.nagle.disable": True,
            "enable.metrics.push": False,
            "logger": logging.getLogger("librdkafka"),
        }
        config |= overrides | self._options
        with translate_errors():
            return client_class(config | {"client.id": f"{config['client.id']}{client_id_suffix}"})

    def _open_consumer(self, overrides: dict[str, Any], client_id_suffix: str = "") -> Any:
        config = {
            "group.id": self._settings.group_id,
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "auto.offset.reset": "error",
            "session.timeout.ms": int(self._settings.session_seconds * 1000),
        }
        return self._create_client(Consumer, config | overrides, client_id_suffix)

    def describe(self, topics: Sequence[str]) -> dict[str, interface.TopicMetadata]:
        """Fetch uncached metadata for `topics`, omitting those that do not exist."""
        self._admin.poll(0)
        self._errors.clear()
        request, metadata_by_topic = TopicCollection(list(dict.fromkeys(topics))), {}
        with translate_errors():
            futures = self._admin.describe_topics(request, request_timeout=REQUEST_TIMEOUT_SECONDS)
            for name, future in futures.items():
                if topic := get_result_or_none(future, KafkaError.UNKNOWN_TOPIC_OR_PART):
                    uuid = topic.topic_id
                    halves = uuid.get_most_significant_bits(), uuid.get_least_significant_bits()
                    metadata_by_topic[name] = interface.TopicMetadata(
                        struct.pack(">qq", *halves).hex(),
                        len(topic.partitions),
                        min(len(partition.replicas) for partition in topic.partitions),
                    )
        return metadata_by_topic

    def create_topic(
        self, topic: str, partitions: int, config: Mapping[str, str], replicas: int | None = None
    ) -> None:
        """Create `topic` with `partitions`, `config` and `replicas`, and wait for its metadata."""
        new_topic = NewTopic(topic, partitions, replicas or -1, config=dict(config))
        with translate_errors():
            get_result_or_none(
                self._admin.create_topics([new_topic])[topic], KafkaError.TOPIC_ALREADY_EXISTS
            )
        deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
        while not self.fetch_partition_counts([topic]):
            if time.monotonic() > deadline:
                raise KafkaFault(f"timed out waiting for the metadata of the new topic {topic}")
            time.sleep(0.02)

    def fetch_topic_config(self, topic: str) -> dict[str, str]:
        """Return the effective configuration of `topic`."""
        resource = ConfigResource("topic", topic)
        with translate_errors():
            entries = self._admin.describe_configs([resource])[resource].result(
                REQUEST_TIMEOUT_SECONDS
            )
        return {name: entry.value for name, entry in entries.items()}

    def list_group_members(self, group: str) -> list[str]:
        """Return the client ids of the members of `group`."""
        with translate_errors():
            futures = self._admin.describe_consumer_groups(
                [group], request_timeout=REQUEST_TIMEOUT_SECONDS
            )
            description = get_result_or_none(futures[group], KafkaError.GROUP_ID_NOT_FOUND)
        return [member.client_id for member in description.members] if description else []

    def fetch_offsets(
        self, partitions: Sequence[Partition], boundary: OffsetBoundary
    ) -> dict[Partition, int]:
        """Return the offset at `boundary` for each of `partitions`."""
        if not partitions:
            return {}
        spec = OffsetSpec.earliest() if boundary == "earliest" else OffsetSpec.latest()  # type: ignore[no-untyped-call]
        stable = boundary == "stable"
        with translate_errors():
            futures = self._admin.list_offsets(
                {TopicPartition(*partition): spec for partition in partitions},
                isolation_level=IsolationLevel["READ_COMMITTED" if stable else "READ_UNCOMMITTED"],
                request_timeout=REQUEST_TIMEOUT_SECONDS,
            )
            offsets = {}
            for key, future in futures.items():
                result = future.result(REQUEST_TIMEOUT_SECONDS)
                offsets[Partition(key.topic, key.partition)] = result.offset
        return interface.validate_offsets(offsets)

    def open_reader(self) -> interface.Reader:
        """Return a new reader with no assignment."""
        config = {
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,
            "max.partition.fetch.bytes": interface.FETCH_BYTES,
            "check.crcs": True,
        }
        return Reader(self._open_consumer(config))

    def join_group(self, topics: Sequence[str], client_id_suffix: str) -> interface.Member:
        """Subscribe to `topics` as a group member whose client id ends in `client_id_suffix`."""
        session_ms = int(self._settings.session_seconds * 1000)
        config = {
            "group.protocol": "classic",
            "heartbeat.interval.ms": min(1000, session_ms // 4),
            "partition.assignment.strategy": "roundrobin",
        }
        return Member(self._open_consumer(config, client_id_suffix), topics)

    def open_writer(self, transactional_id: str | None = None) -> interface.Writer:
        """Return a new writer, aborting any open transaction with the same `transactional_id`."""
        timeout_seconds = self._settings.transaction_seconds
        config: dict[str, Any] = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "linger.ms": 50,
            "batch.size": interface.PRODUCE_BATCH_BYTES,
            "message.max.bytes": interface.MAX_REQUEST_BYTES,
            "queue.buffering.max.messages": 10_000_000,
        }
        if transactional_id:
            config["transactional.id"] = transactional_id
            config["transaction.timeout.ms"] = int(timeout_seconds * 1000)
        failures: list[KafkaError] = []
        config["delivery.report.only.error"] = True
        config["on_delivery"] = lambda error, _: failures.append(error)
        writer = Writer(self._create_client(Producer, config), failures, timeout_seconds)
        try:
            writer.init_producer(self._settings.output_topic, transactional_id is not None)
        except BaseException:
            writer.close()  # otherwise it keeps retrying, and fences the next writer
            raise
        return writer

    def close(self) -> None:
        """Close the underlying library client."""
        del self._admin
