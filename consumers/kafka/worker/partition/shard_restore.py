"""Creates the task of an input partition: from its snapshot, from a history file, or empty."""

import logging
from collections.abc import Callable
from contextlib import closing

from pydantic import ValidationError

from busyhour.consumers.kafka.clients.interface import (
    Client,
    Member,
    Partition,
    Reader,
    Writer,
)
from busyhour.consumers.kafka.clients.partitioners import EVIDENCE_BITS
from busyhour.consumers.kafka.state.checkpoints import Manifest
from busyhour.consumers.kafka.topics import Topics
from busyhour.consumers.kafka.worker.job import Job
from busyhour.consumers.kafka.worker.partition.evidence_topic import EvidencePublisher
from busyhour.consumers.kafka.worker.partition.history import History
from busyhour.consumers.kafka.worker.partition.restore import Restorer
from busyhour.consumers.kafka.worker.partition.task import Task, TaskMetadata
from busyhour.consumers.schema.units import check_units, get_units
from busyhour.consumers.sources.rejections import RejectionSummary, reject_undeclared_counters
from busyhour.stream.errors import InputError, Setting, format_message
from busyhour.stream.records import NEVER, Alarm
from busyhour.stream.results.alarms import AlarmLog
from busyhour.stream.sharding.shard_set import ShardSet
from busyhour.stream.snapshot import load
from busyhour.stream.state.container import SnapshotError
from busyhour.stream.time.hours import HOURS_PER_WEEK, SECONDS_PER_HOUR

log = logging.getLogger(__name__)


class ShardRestorer(Restorer):
    """Restores the `Task` of an input partition.

    Args:
        job: The worker's settings.
        topics: The worker's topics.
        partition: The input partition.
        clients: The connections to read with.
        on_progress: Called often. It may raise an exception to cancel the restore.
        history: Is learned first by a shard that has no snapshot.
    """

    def __init__(
        self,
        job: Job,
        topics: Topics,
        partition: Partition,
        clients: tuple[Client, Member, Reader],
        on_progress: Callable[[], None],
        history: History | None,
    ) -> None:
        super().__init__(job, topics, partition, clients, on_progress)
        self._history = history

    def _build_task(self, manifest: Manifest | None) -> Task:
        return self._load_snapshot(manifest) if manifest else self._start_new_task()

    def _load_snapshot(self, manifest: Manifest) -> Task:
        chunks = self._iter_chunks(manifest)
        restored = load(chunks, self._job.model, self._job.kafka.relearn, replaying=True)
        try:
            metadata = TaskMetadata.model_validate(restored.notes)
        except ValidationError:
            raise SnapshotError("the snapshot was not written by `busyhour run`") from None
        if self._job.rules.renames_all_series(metadata.rules):
            stored_fields = metadata.rules.fields
            field_names = ", ".join(stored_fields.series_id + stored_fields.value)
            raise SnapshotError(
                f"the stored series are named after the fields {field_names}, and kafka.fields "
                "would rename them all: restore its previous value"
            )
        try:
            check_units(metadata.units, get_units(self._job.model))
        except InputError as error:
            raise SnapshotError(error.message) from None
        restored.shard.rename_series(metadata.rules.strip_name_padding)
        metadata.capacities = {
            metadata.rules.strip_name_padding(name): capacity
            for name, capacity in metadata.capacities.items()
        }
        task = self._create_shard_task(restored.shard, metadata)
        if restored.relearned:
            log.info("relearned from the snapshot's history", extra={"shard": task.name})
            task.schedule.request_snapshot()
        return task

    def _start_new_task(self) -> Task:
        shard = self._job.create_shard(self._feed)
        metadata = TaskMetadata(rules=self._job.rules)
        if self._history is None:
            task = self._create_shard_task(shard, metadata)
        else:
            # Outside any transaction: a shard that learns the history again repeats the messages.
            with closing(self._client.open_writer()) as writer:
                closed_alarms = self._learn_history(self._history, shard, metadata, writer)
                task = self._create_shard_task(shard, metadata)
                self._publish_history(task, closed_alarms, writer)
        task.schedule.request_snapshot()
        return task

    def _learn_history(
        self, history: History, shard: ShardSet, metadata: TaskMetadata, writer: Writer
    ) -> list[Alarm]:
        """Train `shard` on its part of `history`, and return the last week's closed alarms."""
        feeds, number = list(self._topics.feeds.values()), self._partition.number
        partition_history = history.select_partition(
            self._feed, number, feeds, self._client, self._reader
        )
        distinct_keys = list(dict.fromkeys(partition_history.keys))
        metadata.first_keys = [key.hex() for key in distinct_keys[:EVIDENCE_BITS]]
        rejections, alarm_log = RejectionSummary(), AlarmLog()
        publisher = EvidencePublisher(self._feed.get_shard_name(number), self._feed.prefix)
        for records in partition_history.batches:
            self._on_progress()
            result = shard.process_records(records, NEVER)
            rejections.add_rejections(result.rejections)
            alarm_log.add_alarms(result.alarms)
            evidence = publisher.encode_history(shard, result.evidence)
            writer.send_keyed(self._topics.evidence.topic, *evidence)
            writer.flush()
        try:
            counters = shard.find_undeclared_counters()
            reject_undeclared_counters(counters, shard.names, shard.settings)
        except InputError as error:
            raise InputError(t"{Setting('history')}: {error}") from None
        for line in format_message(rejections.describe()).splitlines():
            log.warning("in the history: %s", line)
        log_fields = {
            "partition": str(self._partition),
            "series": len(shard),
            "refused": rejections.counts.total(),
        }
        log.info("read the history", extra=log_fields)
        series_ids = (self._feed.prefix + name for name in shard.names)
        self._job.id_matcher.expect_ids("history", series_ids)
        alarm_log.evict_ended_incidents((shard.watermark or 0) - HOURS_PER_WEEK * SECONDS_PER_HOUR)
        return alarm_log.get_closed_alarms()

    def _publish_history(self, task: Task, closed_alarms: list[Alarm], writer: Writer) -> None:
        publisher = task.history_publisher
        batches = publisher.iter_initial_state(task.shard, closed_alarms, task.build_encoder)
        for keys, values in batches:
            self._on_progress()
            writer.send_keyed(self._job.kafka.history_topic, keys, values)
            writer.flush()

    def _create_shard_task(self, shard: ShardSet, metadata: TaskMetadata) -> Task:
        return Task(self._job, self._feed, self._partition, shard, metadata, self.committed)
