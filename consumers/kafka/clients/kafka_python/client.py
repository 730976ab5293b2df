"""The kafka-python admin client, and the factory for its consumers and producers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from kafka import (
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    TopicPartition,
    errors,
)
from kafka.admin import ConfigResource, OffsetSpec

from busyhour.consumers.kafka.clients import interface
from busyhour.consumers.kafka.clients.interface import KafkaFault, OffsetBoundary, Partition
from busyhour.consumers.kafka.clients.kafka_python.calls import (
    REQUEST_TIMEOUT_MS,
    call_with_timeout,
    propagate_login_errors,
    translate_errors,
)
from busyhour.consumers.kafka.clients.kafka_python.consumers import (
    Member,
    Reader,
    RoundRobinAssignor,
)
from busyhour.consumers.kafka.clients.kafka_python.writer import Writer
from busyhour.consumers.kafka.clients.options import coerce_option, to_kafka_python_options
from busyhour.consumers.kafka.clients.timeouts import close_ignoring_errors
from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.stream.errors import InputError, Setting

_CLIENT_CLASSES = (KafkaAdminClient, KafkaConsumer, KafkaProducer)


def _build_typed_options(settings: KafkaSettings) -> dict[str, Any]:
    defaults = {
        name: value
        for client_class in _CLIENT_CLASSES
        for name, value in client_class.DEFAULT_CONFIG.items()
    }
    options: dict[str, Any] = {}
    for name, value in to_kafka_python_options(settings.options).items():
        if name not in defaults:
            raise InputError(
                t"kafka.options: kafka-python has no setting {name}: "
                t"try {Setting('client', 'librdkafka')}"
            )
        option_type = int if name.endswith(("_ms", "_bytes", "retries")) else type(defaults[name])
        if option_type in (int, bool):
            options[name] = coerce_option(name, value, option_type)
        else:
            options[name] = value if name == "ssl_context" else str(value)
    return options


class KafkaPythonClient(interface.Client):
    """The `interface.Client` implementation for kafka-python, configured by `settings`."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._options = _build_typed_options(settings)
        with propagate_login_errors():
            self._admin = self._create_client(KafkaAdminClient)

    def _create_client(
        self, client_class: Any, client_id_suffix: str = "", **overrides: Any
    ) -> Any:
        config = {
            "bootstrap_servers": self._settings.brokers.replace(" ", "").split(","),
            "client_id": interface.CLIENT_ID,
            "bootstrap_timeout_ms": REQUEST_TIMEOUT_MS,
            "reconnect_backoff_max_ms": 1000,
            "retry_backoff_ms": 10,
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
            "enable_auto_commit": False,
            "isolation_level": "read_committed",
            "auto_offset_reset": "none",
        }
        config |= overrides | self._options
        config["client_id"] = f"{config['client_id']}{client_id_suffix}"
        supported = {name: config[name] for name in config.keys() & client_class.DEFAULT_CONFIG}
        try:
            with translate_errors():
                return client_class(**supported)
        except KafkaFault as fault:
            raise interface.build_unreachable_error(self._settings.brokers, fault) from None
        except ValueError as error:
            raise InputError(f"check kafka.brokers and kafka.options: {error}") from None

    def describe(self, topics: Sequence[str]) -> dict[str, interface.TopicMetadata]:
        """Fetch uncached metadata for `topics`, omitting those that do not exist."""
        metadata_by_topic = {}
        for topic in call_with_timeout(lambda: self._admin.describe_topics(list(topics))):
            error = errors.for_code(topic["error_code"])
            if error is errors.NoError:
                metadata_by_topic[topic["name"]] = interface.TopicMetadata(
                    UUID(str(topic.get("topic_id") or UUID(int=0))).hex,
                    len(topic["partitions"]),
                    min(len(partition["replica_nodes"]) for partition in topic["partitions"]),
                )
            elif error is not errors.UnknownTopicOrPartitionError:
                with translate_errors():
                    raise error(topic["name"])
        return metadata_by_topic

    def create_topic(
        self, topic: str, partitions: int, config: Mapping[str, str], replicas: int | None = None
    ) -> None:
        """Create `topic` with `partitions`, `config` and `replicas`, and wait for its metadata."""
        layout = {"num_partitions": partitions, "replication_factor": replicas or -1}

        def create_topic_and_wait() -> None:
            with suppress(errors.TopicAlreadyExistsError):
                self._admin.create_topics({topic: {**layout, "configs": dict(config)}})
            self._admin.wait_for_topics([topic])

        call_with_timeout(create_topic_and_wait)

    def fetch_topic_config(self, topic: str) -> dict[str, str]:
        """Return the effective configuration of `topic`."""
        resources = [ConfigResource("topic", topic)]
        configs = call_with_timeout(
            lambda: self._admin.describe_configs(resources, config_filter="all")
        )
        return {name: entry["value"] for name, entry in configs["topic"][topic].items()}

    def list_group_members(self, group: str) -> list[str]:
        """Return the client ids of the members of `group`."""
        description = call_with_timeout(lambda: self._admin.describe_groups([group]))[group]
        if description["error"] and "GroupIdNotFound" not in description["error"]:
            error_class = InputError if "Authorization" in description["error"] else KafkaFault
            raise error_class(f"cannot describe the group {group}: {description['error']}")
        return [member["client_id"] for member in description["members"]]

    def fetch_offsets(
        self, partitions: Sequence[Partition], boundary: OffsetBoundary
    ) -> dict[Partition, int]:
        """Return the offset at `boundary` for each of `partitions`."""
        spec = OffsetSpec.EARLIEST if boundary == "earliest" else OffsetSpec.LATEST
        request = {TopicPartition(*partition): spec for partition in partitions}
        isolation = "read_committed" if boundary == "stable" else "read_uncommitted"
        response = call_with_timeout(lambda: self._admin.list_partition_offsets(request, isolation))
        return interface.validate_offsets(
            {Partition(*partition): result.offset for partition, result in response.items()}
        )

    def open_reader(self) -> interface.Reader:
        """Return a new reader with no assignment."""
        return Reader(
            self._create_client(
                KafkaConsumer,
                fetch_max_wait_ms=100,
                max_partition_fetch_bytes=interface.FETCH_BYTES,
            )
        )

    def join_group(self, topics: Sequence[str], client_id_suffix: str) -> interface.Member:
        """Subscribe to `topics` as a group member whose client id ends in `client_id_suffix`."""
        session_ms = int(self._settings.session_seconds * 1000)
        consumer = self._create_client(
            KafkaConsumer,
            client_id_suffix,
            group_id=self._settings.group_id,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 4),
            partition_assignment_strategy=(RoundRobinAssignor,),
        )
        try:
            # Fetch metadata first: a group leader without it would assign no partitions.
            call_with_timeout(lambda: [consumer.partitions_for_topic(topic) for topic in topics])
        except BaseException:
            close_ignoring_errors(consumer.close)
            raise
        return Member(consumer, topics)

    def open_writer(self, transactional_id: str | None = None) -> interface.Writer:
        """Return a new writer, aborting any open transaction with the same `transactional_id`."""
        timeout_seconds = self._settings.transaction_seconds
        producer = self._create_client(
            KafkaProducer,
            transactional_id=transactional_id,
            enable_idempotence=True,
            transaction_timeout_ms=int(timeout_seconds * 1000),
            batch_size=interface.PRODUCE_BATCH_BYTES,
            linger_ms=500,
            max_request_size=interface.MAX_REQUEST_BYTES,
            max_block_ms=REQUEST_TIMEOUT_MS,
        )
        writer = Writer(producer, timeout_seconds)
        if transactional_id:
            try:
                call_with_timeout(producer.init_transactions)
            except BaseException:
                writer.close()
                raise
        return writer

    def close(self) -> None:
        """Close the underlying library client."""
        close_ignoring_errors(self._admin.close)
