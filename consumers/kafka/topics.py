"""Creates and validates the topics that a worker needs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from busyhour.consumers.kafka.clients.interface import (
    MAX_REQUEST_BYTES,
    Client,
    KafkaFault,
    Partition,
    TopicMetadata,
)
from busyhour.consumers.kafka.prefixes import register_prefixes
from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.stream.changes import NetworkChange
from busyhour.stream.errors import InputError, Setting

log = logging.getLogger(__name__)

_DAY_MS = 86_400_000
_MIB = 1024 * 1024
_MIN_ISR_SETTING = "min.insync.replicas"
# Only closed segments are compacted, so they must close.
_COMPACTED_CONFIG = {"cleanup.policy": "compact", "segment.ms": str(_DAY_MS)}
_SNAPSHOT_CONFIG = _COMPACTED_CONFIG | {
    "segment.bytes": str(128 * _MIB),
    "max.message.bytes": str(_MIB),
}
_CLAIMS_CONFIG = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_COPY_CONFIG = _CLAIMS_CONFIG | {"retention.ms": str(7 * _DAY_MS)}
_HISTORY_CONFIG = _CLAIMS_CONFIG | {"retention.ms": str(14 * _DAY_MS)}
_EVIDENCE_CONFIG = _CLAIMS_CONFIG | {
    "retention.ms": str(30 * _DAY_MS),
    "max.message.bytes": str(_MIB),
}
_ALARMS_CONFIG = {"cleanup.policy": "delete", "retention.ms": str(30 * _DAY_MS)}
_DEAD_LETTER_CONFIG = {
    "cleanup.policy": "delete",
    "retention.ms": str(30 * _DAY_MS),
    "max.message.bytes": str(_MIB),
}


class MissingTopic(KafkaFault):
    """An input topic does not exist. Its producer may still create it."""


class DeletedTopic(KafkaFault):
    """An output topic was deleted. The worker recreates it, and writes new snapshots."""


@dataclass(frozen=True)
class Feed:
    """A topic that tasks read, with its snapshot topic and any internal copy."""

    source: str
    topic: str
    """The topic that the shards read: the source, or its rekeyed or routed copy."""
    topic_id: str
    partition_count: int
    snapshot_topic: str
    snapshot_topic_id: str
    prefix: str
    retention_seconds: float
    routes_topic: str = ""
    """Empty unless the source has a copy."""
    routed_source_id: str = ""
    """The source's topic id if its copy keeps the producer's partitions; otherwise empty."""

    @property
    def is_copied(self) -> bool:
        """Whether the shards read an internal copy of the source."""
        return self.topic != self.source

    def get_shard_name(self, partition_number: int) -> str:
        """Return the name in messages and logs of the task that reads `partition_number`."""
        return f"{self.source}/{partition_number}"

    def get_snapshot_partition(self, partition: Partition) -> Partition:
        """Return the partition that stores the snapshots of the input `partition`."""
        return Partition(self.snapshot_topic, partition.number)


@dataclass(frozen=True)
class Topics:
    """The topics of a worker, as they were at its start."""

    feeds: dict[str, Feed]
    """Keyed by the topic that the shards read."""
    evidence: Feed
    output_topic_ids: dict[str, str]
    """The id of each topic that the worker writes to."""
    max_dead_letter_bytes: int

    @property
    def subscribed(self) -> list[str]:
        """The topics that the consumer subscribes to."""
        sources = (feed.source for feed in self.feeds.values())
        return sorted({*self.feeds, *sources, self.evidence.topic})

    @property
    def evidence_partition(self) -> Partition:
        """The evidence topic's only partition."""
        return Partition(self.evidence.topic, 0)

    def get_feed(self, topic: str) -> Feed:
        """Return the feed whose tasks read `topic`, or did before it got a routed copy."""
        for feed in self.evidence, *self.feeds.values():
            if topic == feed.topic:
                return feed
            if topic == feed.source:
                return replace(feed, topic=topic, topic_id=feed.routed_source_id)
        raise KeyError(topic)

    def list_shard_names(self) -> list[str]:
        """Return the names of all of the group's shards, sorted."""
        return sorted(
            feed.get_shard_name(number)
            for feed in self.feeds.values()
            for number in range(feed.partition_count)
        )

    def check_unchanged(self, client: Client) -> None:
        """Raise an error if `client` finds a topic deleted, or a partition count changed.

        Call it between reading records and processing them: a new count maps keys to other shards.
        """
        feeds = self.feeds | {f.source: f for f in self.feeds.values() if f.routed_source_id}
        metadata_by_topic = client.describe([*feeds, *self.output_topic_ids.keys() - feeds.keys()])
        for topic, feed in feeds.items():
            if topic not in metadata_by_topic:
                raise MissingTopic(f"the topic {topic} no longer exists")
            _check_partition_count(
                topic, feed.partition_count, metadata_by_topic[topic].partition_count
            )
        for topic, known_id in self.output_topic_ids.items():
            if topic not in metadata_by_topic or metadata_by_topic[topic].id != known_id:
                raise DeletedTopic(f"the topic {topic} was deleted: recreating it")


class _TopicCreator:
    """Creates missing topics, with the replication settings of the input."""

    def __init__(self, client: Client, inputs: Mapping[str, TopicMetadata]) -> None:
        self._client = client
        self._reference_topic = max(inputs, key=lambda topic: inputs[topic].replica_count)
        self._replica_count = inputs[self._reference_topic].replica_count
        self.ids: dict[str, str] = {}

    def ensure_topic(self, topic: str, partitions: int, config: Mapping[str, str]) -> TopicMetadata:
        if topic not in (metadata_by_topic := self._client.describe([topic])):
            if self._replica_count > 1:
                in_sync = int(
                    self._client.fetch_topic_config(self._reference_topic)[_MIN_ISR_SETTING]
                )
                config = {**config, _MIN_ISR_SETTING: str(min(in_sync, self._replica_count))}
            replicas = self._replica_count if self._replica_count > 1 else None
            self._client.create_topic(topic, partitions, config, replicas)
            if topic not in (metadata_by_topic := self._client.describe([topic])):
                raise KafkaFault(f"the new topic {topic} has not propagated to every broker yet")
        if (metadata := metadata_by_topic[topic]).replica_count < self._replica_count:
            log.warning(
                "%s has fewer replicas than %s (%d < %d), so a broker failure may lose its data: "
                "add replicas with kafka-reassign-partitions",
                *(topic, self._reference_topic, metadata.replica_count, self._replica_count),
            )
        self.ids[topic] = metadata.id
        return metadata


def prepare_topics(
    client: Client, settings: KafkaSettings, changes: Sequence[NetworkChange] = ()
) -> Topics:
    """Validate the input topics in `settings`, and create the other topics with `client`.

    An input of several partitions gets a routed copy once `changes` give any of its cells a new id.
    """
    inputs = client.describe(settings.topics)
    if missing := [topic for topic in settings.topics if topic not in inputs]:
        raise MissingTopic(
            f"there is no topic {missing[0]}: check its name, or publish to it first"
        )
    if not all(int(metadata.id, 16) for metadata in inputs.values()):
        raise InputError(
            "Busyhour needs Kafka 2.8 or later, with inter.broker.protocol.version to match: "
            "this cluster has no topic ids, and before 2.5 it cannot fence a departed worker"
        )
    creator = _TopicCreator(client, inputs)
    max_partition_count = max(metadata.partition_count for metadata in inputs.values())
    creator.ensure_topic(settings.output_topic, max_partition_count, {"cleanup.policy": "delete"})
    creator.ensure_topic(settings.dead_letter_topic, 1, _DEAD_LETTER_CONFIG)
    creator.ensure_topic(settings.alarms_topic, 1, _ALARMS_CONFIG)
    creator.ensure_topic(settings.incidents_topic, 1, _ALARMS_CONFIG)
    creator.ensure_topic(settings.regimes_topic, 1, _COMPACTED_CONFIG)
    creator.ensure_topic(settings.history_topic, 1, _HISTORY_CONFIG)
    creator.ensure_topic(settings.inputs_topic, 1, _CLAIMS_CONFIG)
    prefixes = register_prefixes(client, settings)
    if any(prefixes.values()):
        log.info("series ids start with their topic's prefix", extra={"prefixes": prefixes})
    feeds = [
        _prepare_input(client, creator, settings, topic, inputs[topic], prefixes[topic], changes)
        for topic in inputs
    ]
    evidence = _prepare_evidence(client, creator, settings.evidence_topic)
    max_bytes = int(client.fetch_topic_config(settings.dead_letter_topic)["max.message.bytes"])
    return Topics(
        {feed.topic: feed for feed in feeds},
        evidence,
        creator.ids,
        min(max_bytes, MAX_REQUEST_BYTES),
    )


def _prepare_input(
    client: Client,
    creator: _TopicCreator,
    settings: KafkaSettings,
    source: str,
    metadata: TopicMetadata,
    prefix: str,
    changes: Sequence[NetworkChange],
) -> Feed:
    topic, routes_topic, routed_source_id = source, "", ""
    routed_topic, source_count = settings.get_routed_topic(source), metadata.partition_count
    has_new_ids = any(
        change.series_id.startswith(prefix) and change.successor not in (None, change.series_id)
        for change in changes
    )
    if settings.rekey:
        topic = settings.get_rekeyed_topic(source)
    elif source_count > 1 and (has_new_ids or client.describe([routed_topic])):
        topic, routed_source_id = routed_topic, metadata.id
    if topic != source:
        metadata = creator.ensure_topic(topic, source_count, _COPY_CONFIG)
        routes_topic = settings.get_routes_topic(source)
        creator.ensure_topic(routes_topic, 1, _COMPACTED_CONFIG)
    # The snapshot topic has a partition for each shard, so it records the original count.
    snapshot_topic = settings.get_snapshot_topic(source)
    snapshot_metadata = _ensure_snapshot_topic(client, creator, snapshot_topic, metadata)
    if routed_source_id:
        _check_partition_count(source, snapshot_metadata.partition_count, source_count)
    _check_partition_count(topic, snapshot_metadata.partition_count, metadata.partition_count)
    config = client.fetch_topic_config(topic)
    if "compact" in config["cleanup.policy"] and not settings.accept_gap:
        raise InputError(
            t"{topic} is compacted, so it loses the records that a restore replays: set its "
            t"cleanup.policy to delete, or run with {Setting('rekey')}"
        )
    return Feed(
        source,
        topic,
        metadata.id,
        metadata.partition_count,
        snapshot_topic,
        snapshot_metadata.id,
        prefix,
        _get_retention_seconds(config),
        routes_topic,
        routed_source_id,
    )


def _prepare_evidence(client: Client, creator: _TopicCreator, topic: str) -> Feed:
    metadata = creator.ensure_topic(topic, 1, _EVIDENCE_CONFIG)
    config = client.fetch_topic_config(topic)
    if metadata.partition_count != 1 or config["cleanup.policy"] != "delete":
        raise InputError(f"{topic} must have one partition, and the cleanup.policy delete")
    snapshot_topic = f"{topic}.snapshots"
    snapshot_id = _ensure_snapshot_topic(client, creator, snapshot_topic, metadata).id
    retention_seconds = _get_retention_seconds(config)
    return Feed(topic, topic, metadata.id, 1, snapshot_topic, snapshot_id, "", retention_seconds)


def _ensure_snapshot_topic(
    client: Client, creator: _TopicCreator, topic: str, input_metadata: TopicMetadata
) -> TopicMetadata:
    metadata = creator.ensure_topic(topic, input_metadata.partition_count, _SNAPSHOT_CONFIG)
    if client.fetch_topic_config(topic)["cleanup.policy"] != "compact":
        raise InputError(f"{topic} would lose snapshots: set its cleanup.policy to compact")
    return metadata


def _get_retention_seconds(config: Mapping[str, str]) -> float:
    retention_seconds = int(config["retention.ms"]) / 1000
    return retention_seconds if retention_seconds >= 0 else float("inf")


def _check_partition_count(topic: str, previous_count: int, current_count: int) -> None:
    if previous_count != current_count:
        raise InputError(
            t"the partition count of {topic} changed from {previous_count} to {current_count}, "
            t"which would split series across shards: start a new {Setting('group')} with "
            t"{Setting('rekey')}, and with {Setting('emit_since')} to skip the hours that already "
            t"have forecasts"
        )
