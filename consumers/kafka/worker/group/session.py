"""A worker's Kafka connections and group membership."""

import random
import time
import uuid
from contextlib import closing
from functools import cached_property

from busyhour.consumers.kafka.clients import connect_client
from busyhour.consumers.kafka.clients.interface import (
    Client,
    KafkaFault,
    Member,
    Partition,
    Reader,
)
from busyhour.consumers.kafka.messages import encode_timeout
from busyhour.consumers.kafka.metrics import WorkerMetrics
from busyhour.consumers.kafka.state.checkpoints import read_checkpoint
from busyhour.consumers.kafka.topics import Topics, prepare_topics
from busyhour.consumers.kafka.worker.group.committer import Committer
from busyhour.consumers.kafka.worker.group.config_validation import (
    ConfigConflict,
    GroupConfigValidator,
)
from busyhour.consumers.kafka.worker.group.transaction_size import TransactionSizer
from busyhour.consumers.kafka.worker.job import Job
from busyhour.consumers.kafka.worker.partition.incidents.timer import build_flush_message


class Session:
    """Connections for `job`, which record their transactions in `metrics`.

    Each opens lazily, so a fault while connecting is retried like any other.
    """

    def __init__(self, job: Job, metrics: WorkerMetrics) -> None:
        self._settings, self._changes, self._metrics = job.kafka, job.model.changes, metrics
        self._config_validator = GroupConfigValidator(job)
        self.sizer = TransactionSizer(job.kafka.transaction_seconds)
        # Stable across reconnects, so that a new writer aborts its predecessor's transaction.
        self._transactional_id = f"{job.kafka.group_id}.{uuid.uuid4().hex[:12]}"
        self._target_offsets: dict[str, dict[Partition, int]] = {}

    @cached_property
    def client(self) -> Client:
        """Return the admin client, which also opens the readers and writers."""
        return connect_client(self._settings)

    @cached_property
    def topics(self) -> Topics:
        """Return the job's topics, creating those that are missing."""
        return prepare_topics(self.client, self._settings, self._changes)

    @cached_property
    def committer(self) -> Committer:
        """Return the transactional committer."""
        return Committer(
            self.client,
            self._settings,
            self.topics,
            self._metrics,
            self.sizer,
            self._transactional_id,
        )

    @cached_property
    def member(self) -> Member:
        """Return the group member, validating the group's settings before joining."""
        topics = self.topics.subscribed
        self._config_validator.validate_group(self.client)
        return self.client.join_group(topics, self._config_validator.client_id_suffix)

    @cached_property
    def reader(self) -> Reader:
        """Return the reader of the assigned partitions."""
        return self.client.open_reader()

    @cached_property
    def scanner(self) -> Reader:
        """Return the reader of bounded ranges: snapshots, replays and topics to copy."""
        return self.client.open_reader()

    def check_group(self) -> None:
        """Validate the group after an assignment, and leave it on a conflict."""
        routed_topics = [
            self._settings.get_routed_topic(feed.source)
            for feed in self.topics.feeds.values()
            if feed.partition_count > 1 and not feed.is_copied
        ]
        if routed_topics and (created := self.client.describe(routed_topics)):
            self.close()
            raise KafkaFault(f"another worker has created {min(created)}: subscribing to it")
        try:
            self._config_validator.validate_group(self.client)
        except ConfigConflict:
            self._close_resources("member")
            time.sleep(random.random())  # jitter: if both workers left, one must rejoin first
            raise
        self._config_validator.reset_conflict_timer()

    def is_drained(self) -> bool:
        """Return whether the group has written all output for the input as of the first call.

        Incidents and alarms that only await more input are flushed.
        """
        feeds, evidence = self.topics.feeds, self.topics.evidence_partition
        sources = [feed.source for feed in feeds.values() if feed.is_copied]
        if not self._are_topics_committed([*sources, *feeds, evidence.topic]):
            return False
        checkpoint = read_checkpoint(self.member.fetch_commit(evidence))
        if checkpoint is None or not checkpoint.has_pending_output:
            return True
        with closing(self.client.open_writer()) as writer:
            writer.send_keyed(evidence.topic, *encode_timeout(build_flush_message()))
            writer.flush()
        del self._target_offsets[evidence.topic]
        return False

    def _are_topics_committed(self, topics: list[str]) -> bool:
        # In order: a topic's end offsets are final only once the previous ones are committed.
        for topic in topics:
            if topic not in self._target_offsets:
                partition_count = self.client.fetch_partition_counts([topic]).get(topic, 0)
                partitions = [Partition(topic, number) for number in range(partition_count)]
                earliest = self.client.fetch_offsets(partitions, "earliest")
                ends = self.client.fetch_offsets(partitions, "latest")
                # A shard with no input also commits, once it has learned any history.
                self._target_offsets[topic] = {
                    partition: end
                    for partition, end in ends.items()
                    if end > earliest[partition] or topic in self.topics.feeds
                }
            for partition, end in list(self._target_offsets[topic].items()):
                commit = self.member.fetch_commit(partition)
                if commit is None or commit.offset < end:
                    return False
                del self._target_offsets[topic][partition]
        return True

    def reset_connections(self) -> None:
        """Close the connections that an outage may have stalled, but keep the group membership."""
        self._close_resources("reader", "scanner", "committer", "client")

    def invalidate_topics(self) -> None:
        """Discard the cached topic metadata, so that the next access prepares the topics again."""
        vars(self).pop("topics", None)
        self._target_offsets.pop(self._settings.evidence_topic, None)

    def close(self) -> None:
        """Close all connections and leave the group. A later access reconnects."""
        self.reset_connections()
        self._close_resources("member")
        self.invalidate_topics()

    def _close_resources(self, *names: str) -> None:
        for name in names:
            if resource := vars(self).pop(name, None):
                resource.close()
