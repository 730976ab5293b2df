"""The processing of one input partition."""

import logging
from collections.abc import Iterator, Mapping

from pydantic import BaseModel

from busyhour.consumers.kafka.clients.interface import Batch, Partition
from busyhour.consumers.kafka.input.capacity import Capacities
from busyhour.consumers.kafka.input.changes import find_rerouted_cells, rename_records, retire_cells
from busyhour.consumers.kafka.input.dead_letters import DeadLetter
from busyhour.consumers.kafka.input.partition_decoder import (
    DecodingRules,
    PartitionDecoder,
    SourcePartition,
)
from busyhour.consumers.kafka.messages import encode_forecasts
from busyhour.consumers.kafka.state.checkpoints import Checkpoint
from busyhour.consumers.kafka.topics import Feed, Topics
from busyhour.consumers.kafka.worker.job import Job
from busyhour.consumers.kafka.worker.partition.base_task import BaseTask
from busyhour.consumers.kafka.worker.partition.evidence_topic import EvidencePublisher
from busyhour.consumers.kafka.worker.partition.history_topic import HistoryPublisher
from busyhour.consumers.kafka.worker.partition.idle_series import IdleSeriesTracker
from busyhour.consumers.kafka.worker.partition.outbox import Encoder, Outbox
from busyhour.consumers.kafka.worker.rekey import restore_send_times
from busyhour.consumers.schema.units import get_units
from busyhour.stream.errors import format_message
from busyhour.stream.records import NEVER, Forecasts
from busyhour.stream.settings import ModelSettings
from busyhour.stream.sharding.shard_set import ShardSet
from busyhour.stream.snapshot import copy_replayed_settings, dump_shard

log = logging.getLogger(__name__)


class TaskMetadata(BaseModel):
    """The part of a task's state that lies outside its shard."""

    rules: DecodingRules
    first_keys: list[str] = []
    capacities: dict[str, float] = {}
    units: dict[str, str] = {}
    evidence_topic_id: str = ""
    """The evidence topic that has the shard's open alarms."""


class Task(BaseTask):
    """A partition's shard, its position, and its uncommitted output.

    Args:
        job: The worker's settings.
        feed: The input topic.
        partition: The input partition.
        shard: The model, as of the snapshot in `committed`.
        metadata: The rest of that snapshot's state.
        committed: The partition's last committed checkpoint.
    """

    def __init__(
        self,
        job: Job,
        feed: Feed,
        partition: Partition,
        shard: ShardSet,
        metadata: TaskMetadata,
        committed: Checkpoint,
    ) -> None:
        job = job.complete_settings(shard.settings, feed)
        super().__init__(job, feed, partition, committed)
        self.shard, self._has_matched_record = shard, False
        self.history_publisher = HistoryPublisher(self.name, feed.prefix, job.emit_since)
        self._evidence_publisher = EvidencePublisher(self.name, feed.prefix)
        self._evidence_topic_id = metadata.evidence_topic_id
        self._units = metadata.units | get_units(job.model)
        self._decoder = self._build_decoder(metadata.rules, metadata.first_keys)
        self._capacities = Capacities(
            job.capacities, feed.prefix, job.model.max_series, metadata.capacities
        )
        self._idle_tracker = None
        if (minutes := job.model.interval_minutes) < 60:
            idle_timeout = job.kafka.provisional_seconds or 1.5 * 60 * minutes
            self._idle_tracker = IdleSeriesTracker(idle_timeout, shard.names)

    @property
    def series_count(self) -> int:
        """The number of series in the shard."""
        return len(self.shard)

    def process_batch(self, batch: Batch, replaying: bool = False) -> None:
        """Decode and learn `batch`, and queue its output unless `replaying` committed records."""
        outbox = Outbox() if replaying else self.outbox
        decoded = self._decoder.decode_batch(
            restore_send_times(batch) if self.feed.is_copied else batch
        )
        outbox.consumed_count += len(batch)
        self._has_matched_record |= bool(decoded.records)
        if (
            decoded.skipped_count
            and not self._has_matched_record
            and self._job.warning_throttle.try_acquire("where")
        ):
            log.warning(
                "no record so far matches kafka.fields.where and value: try `busyhour run --check`"
            )
        outbox.dead_letters += decoded.dead_letters
        renamed = rename_records(decoded.records, self.shard.settings)
        for records in self._capacities.split_on_changes(renamed, decoded.capacity):
            result = self.shard.process_records(
                records, NEVER if replaying else self._job.emit_since
            )
            self._queue_forecasts(result.forecasts)
            if not replaying:
                self.history_publisher.add_result(result)
                evidence = self._evidence_publisher.encode_chunks(self.shard, result.evidence)
                outbox.add_messages(self._job.kafka.evidence_topic, evidence)
            for rejection in result.rejections:
                if rejection.original:
                    outbox.dead_letters.append(
                        DeadLetter.from_rejection(self.feed.source, rejection)
                    )
                elif not replaying:
                    explanation = format_message(rejection.reason.explanation)
                    log.warning("%s", explanation, extra={"series": rejection.series_id})
        self.position = batch.position
        self.schedule.record_batch(batch)
        self._job.id_matcher.match_ids(self.feed.prefix, renamed.names)
        if self._idle_tracker:
            self._idle_tracker.record_arrival(renamed.names)

    def prepare_commit(self) -> Checkpoint:
        """Queue the late hours and the changes to open alarms, and return the checkpoint."""
        for messages in self.history_publisher.iter_changes(self.shard, self.build_encoder):
            self.outbox.add_messages(self._job.kafka.history_topic, messages)
        return super().prepare_commit()

    def process_timers(self) -> None:
        """Queue forecasts for series that have stopped in mid-hour, without updating the shard."""
        if self._idle_tracker and (names := self._idle_tracker.pop_idle_series()):
            forecasts = self.shard.forecast_provisional(names)
            emit_mask = forecasts.origin >= (self._job.emit_since or -NEVER)
            self._queue_forecasts(forecasts.select_rows(emit_mask), True)

    def sync_topics(self, topics: Topics) -> None:
        """Adapt to the current `topics`, and list the open alarms on a new evidence topic."""
        super().sync_topics(topics)
        if self._evidence_topic_id != topics.evidence.topic_id:
            self._evidence_topic_id = topics.evidence.topic_id
            is_announced = self.committed.snapshot is not None
            messages = self._evidence_publisher.encode_open_alarms(self.shard, is_announced)
            self.outbox.add_messages(topics.evidence.topic, messages)
            self.schedule.request_snapshot()

    def apply_current_rules(self) -> None:
        """Switch from the snapshot's decoding rules and events to the configured ones.

        If the feed has routes, the shard keeps its changes until `apply_changes`.
        """
        if self.shard.alarms_muted:  # by an earlier release, maybe with another emit_since
            self.shard.schedule_alarm_resync(self._job.emit_since)
        if self._decoder.rules != self._job.rules:
            self._decoder = self._build_decoder(self._job.rules, self._decoder.first_keys)
            self.schedule.request_snapshot()
        settings = copy_replayed_settings(
            self.shard.settings, self._job.build_model_settings(self.feed)
        )
        if self.feed.routes_topic:
            settings = settings.model_copy(update={"changes": self.shard.settings.changes})
        self._apply_settings(settings)

    def apply_changes(self, routes: Mapping[str, int]) -> None:
        """Switch to the configured changes, and end the cells that `routes` send elsewhere."""
        previous, watermark = self.shard.settings, self.shard.watermark or 0
        changes = self._job.build_model_settings(self.feed).changes
        settings = previous.model_copy(update={"changes": changes})
        rerouted = find_rerouted_cells(self.shard, settings, routes, self.partition.number)
        ended_cells = {previous.split_id(name)[0] for name in self.shard.find_ended_series()}
        if new_cells := sorted(rerouted.keys() - ended_cells):
            for cell in new_cells:
                log.warning(
                    "a change was declared after its successor's first record: the cell continues "
                    "in the shard that has more of its last four weeks, without this one's hours",
                    extra={"series": self.feed.prefix + cell, "shard": self.name},
                )
            # First under the stored ids, or their alarms would reopen under the new ones.
            self._apply_settings(retire_cells(previous, new_cells, watermark))
        self._apply_settings(retire_cells(settings, set(rerouted.values()), watermark))

    def move_to_copy(self, feed: Feed) -> None:
        """Continue at the start of the routed copy in `feed`. Write a snapshot next."""
        self.feed, self.position = feed, 0
        self.partition = Partition(feed.topic, self.partition.number)
        self._decoder = self._build_decoder(self._decoder.rules, self._decoder.first_keys)

    def _apply_settings(self, settings: ModelSettings) -> None:
        if settings != (previous := self.shard.settings):
            self.shard = self.shard.copy(settings)
            self._capacities.rename_series(self.shard.migrate_changes(previous, reopen_alarms=True))
            evidence = self._evidence_publisher.encode_chunks(
                self.shard, self.shard.drain_evidence()
            )
            self.outbox.add_messages(self._job.kafka.evidence_topic, evidence)
            self.schedule.request_snapshot()

    def dump_snapshot(self) -> Iterator[bytes]:
        """Return the chunks of a snapshot of the shard and its metadata."""
        decoder, capacities = self._decoder, self._capacities.from_messages
        metadata = TaskMetadata(
            rules=decoder.rules,
            first_keys=decoder.first_keys,
            capacities=capacities,
            units=self._units,
            evidence_topic_id=self._evidence_topic_id,
        )
        return dump_shard(self.shard, metadata.model_dump(mode="json"))

    def build_encoder(self, forecasts: Forecasts, provisional: bool = False) -> Encoder:
        """Return a function that encodes rows of `forecasts`, marked `provisional` if set."""
        # Read the capacities now, since a later record may change them.
        capacity = self._capacities.get_capacities(forecasts)
        # Capturing `self` would create a reference cycle.
        job, name, prefix = self._job, self.name, self.feed.prefix
        return lambda rows: encode_forecasts(
            forecasts.select_rows(rows),
            name,
            job.model.level,
            None if capacity is None else capacity[rows],
            job.kafka.grade_of_service,
            provisional,
            prefix,
        )

    def _build_decoder(self, rules: DecodingRules, first_keys: list[str]) -> PartitionDecoder:
        feed = self.feed
        partition_count = 1 if self._job.kafka.rekey else feed.partition_count
        source = SourcePartition(
            feed.source, self.partition.number, partition_count, feed.is_copied
        )
        return PartitionDecoder(
            source, rules, self._job.build_decoder(rules, feed.is_copied), first_keys
        )

    def _queue_forecasts(self, forecasts: Forecasts, provisional: bool = False) -> None:
        if len(forecasts):
            self.outbox.forecasts.append(
                (len(forecasts), self.build_encoder(forecasts, provisional))
            )
