"""The processing of the evidence topic's one partition."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby
from operator import attrgetter

import msgspec
from pydantic import BaseModel

from busyhour.consumers.kafka.clients.interface import Batch, Client, Partition
from busyhour.consumers.kafka.clients.scan import scan_partition
from busyhour.consumers.kafka.messages import encode_timeout
from busyhour.consumers.kafka.state.checkpoints import Checkpoint
from busyhour.consumers.kafka.state.gaps import resolve_start_offset
from busyhour.consumers.kafka.topics import Topics
from busyhour.consumers.kafka.worker.job import Job
from busyhour.consumers.kafka.worker.partition.base_task import BaseTask
from busyhour.consumers.kafka.worker.partition.incidents.announcer import Output
from busyhour.consumers.kafka.worker.partition.incidents.processor import (
    LOG_DECODER,
    EvidenceProcessor,
    IncidentConfig,
)
from busyhour.consumers.kafka.worker.partition.incidents.timer import EvidenceTimer
from busyhour.consumers.schema.evidence_message import EvidenceMessage, TimeoutMessage
from busyhour.stream.state.container import (
    ArraySpec,
    SnapshotError,
    SnapshotReader,
    describe_arrays,
    encode_snapshot,
    translate_decode_errors,
)
from busyhour.stream.state.descriptions import merge_descriptions

log = logging.getLogger(__name__)

_MESSAGES_PER_POLL = 200
_SNAPSHOT_VERSION = 1


class _VersionHeader(BaseModel):
    version: int


class _SnapshotHeader(_VersionHeader):
    config: IncidentConfig
    arrays: dict[str, ArraySpec]


class IncidentTask(BaseTask):
    """Writes a group's incidents and alarms.

    Args:
        job: The worker's settings.
        topics: The worker's topics.
        committed: The last committed checkpoint of the evidence topic.
        chunks: The chunks of its snapshot; None for a new group.
        get_client: Returns the worker's current client, to read queued evidence again.
    """

    def __init__(
        self,
        job: Job,
        topics: Topics,
        committed: Checkpoint,
        chunks: Iterator[bytes] | None,
        get_client: Callable[[], Client],
    ) -> None:
        super().__init__(job, topics.evidence, topics.evidence_partition, committed)
        self.is_consistent = True
        """False if a fault has interrupted a batch, so that the task must be restored."""
        self._logged_shards: set[str] = set()
        self._config = IncidentConfig.model_construct(
            model=job.model,
            groups=dict(job.groups),
            shards=topics.list_shard_names(),
            emit_since=job.emit_since,
        )
        self._fetch_messages = partial(
            _fetch_messages, get_client, self.partition, job.kafka.accept_gap
        )
        if chunks is None:
            self._processor = EvidenceProcessor(self._config, self._fetch_messages)
            self.schedule.request_snapshot()
        else:
            self._processor = self._load_snapshot(chunks)
        self._restart_timer()

    @property
    def series_count(self) -> int:
        """The number of series in the groups file, as an estimate of those in the state."""
        return len(self._config.groups)

    def process_batch(self, batch: Batch, replaying: bool = False) -> None:
        """Process the evidence in `batch`, and queue its output unless `replaying`."""
        self.is_consistent, processor = False, self._processor
        previous_row_count = processor.row_count
        outputs: list[Output] = []
        for offset, value in zip(batch.offsets, batch.values, strict=True):
            try:
                message = LOG_DECODER.decode(value or b"")
            except msgspec.DecodeError as error:
                log.warning("skipping offset %d of %s: %s", offset, self.partition, error)
                continue
            if isinstance(message, EvidenceMessage):
                self._timer.record_message(message)
            else:
                self._awaits_timeout = False
            new_outputs = processor.process_message(message, offset, value or b"")
            outputs += () if replaying else new_outputs
        if not replaying:
            self.outbox.consumed_count += len(batch)
            self._queue_outputs(outputs)
            self._log_lagging_shards()
        self.position, self.is_consistent = batch.position, True
        self.schedule.record_batch(batch, processor.row_count - previous_row_count)

    def process_timers(self) -> None:
        """Queue a message for the evidence topic, if output is overdue or work is left."""
        if self._awaits_timeout:
            return
        processor = self._processor
        if (
            message := TimeoutMessage()
            if processor.has_work
            else self._timer.find_timeout(processor)
        ):
            self.outbox.add_messages(self.partition.topic, encode_timeout(message))
            self._awaits_timeout = True

    def apply_current_rules(self) -> None:
        """Switch from the snapshot's groups and settings to the configured ones."""
        stored = self._processor.config
        model = merge_descriptions(stored.model, self._job.model)
        self._config = self._config.model_copy(update={"model": model})
        if stored.model_dump() != self._config.model_dump():
            arrays = self._processor.export_state()
            self._processor = EvidenceProcessor(self._config, self._fetch_messages, arrays)
            self.schedule.request_snapshot()

    def dump_snapshot(self) -> Iterator[bytes]:
        """Return the chunks of a snapshot of the monitor, its queues and its settings."""
        arrays = self._processor.export_state()
        header = _SnapshotHeader(
            version=_SNAPSHOT_VERSION, config=self._processor.config, arrays=describe_arrays(arrays)
        )
        return encode_snapshot(header, arrays.values())

    def prepare_commit(self) -> Checkpoint:
        """Return the checkpoint to commit, which tells other workers whether output is pending."""
        update = {"has_pending_output": self._processor.has_pending_output}
        return super().prepare_commit().model_copy(update=update)

    def sync_topics(self, topics: Topics) -> None:
        """Adapt to the current `topics`. A recreated evidence topic is read from its start."""
        super().sync_topics(topics)
        if self.committed.topic_id != topics.evidence.topic_id:
            log.warning("%s was deleted, with any evidence that was unread", self.partition.topic)
            self._processor.discard_backlog()
            # The checkpoint keeps the old id until the snapshot is committed.
            self.feed, self.position = topics.evidence, 0
            self.committed = self.committed.model_copy(update={"offset": 0})
            self.schedule.request_snapshot()
        # The shards of this worker have not been running either.
        self._restart_timer()

    def _log_lagging_shards(self) -> None:
        lagging_shards = set(self._processor.monitor.get_lagging_shards())
        for shard in sorted(lagging_shards - self._logged_shards):
            log.warning(
                "incident detection excludes a lagging shard: an hour timed out without its "
                "evidence",
                extra={"shard": shard},
            )
        for shard in sorted(self._logged_shards - lagging_shards):
            log.info("incident detection includes the shard again", extra={"shard": shard})
        self._logged_shards = lagging_shards

    def _restart_timer(self) -> None:
        self._timer = EvidenceTimer(self._job.kafka.incident_timeout_seconds)
        self._awaits_timeout = False

    def _load_snapshot(self, chunks: Iterator[bytes]) -> EvidenceProcessor:
        reader = SnapshotReader(chunks)
        with translate_decode_errors():
            text = reader.read_header()
            if (version := _VersionHeader.model_validate_json(text).version) > _SNAPSHOT_VERSION:
                raise SnapshotError(
                    f"unsupported snapshot version {version}, expected at most "
                    f"{_SNAPSHOT_VERSION}: upgrade Busyhour to the release that wrote it"
                )
            header = _SnapshotHeader.model_validate_json(text)
            arrays = reader.read_arrays(header.arrays)
            reader.check_exhausted()
            return EvidenceProcessor(header.config, self._fetch_messages, arrays)

    def _queue_outputs(self, outputs: list[Output]) -> None:
        kafka, get_destination = self._job.kafka, attrgetter("destination")
        topics = {
            "incidents": kafka.incidents_topic,
            "alarms": kafka.alarms_topic,
            "history": kafka.history_topic,
        }
        for destination, group in groupby(sorted(outputs, key=get_destination), get_destination):
            _, keys, values, raised_kinds = map(list, zip(*group, strict=True))
            self.outbox.add_messages(topics[destination], (keys, values))
            self.outbox.raised_alarm_counts.update(filter(None, raised_kinds))


def _fetch_messages(
    get_client: Callable[[], Client], partition: Partition, accept_gap: bool, offsets: Sequence[int]
) -> dict[int, bytes]:
    client, requested = get_client(), set(offsets)
    earliest = client.fetch_offsets([partition], "earliest")[partition]
    start = resolve_start_offset(partition, offsets[0], earliest, accept_gap)
    # A reader of its own, since this can be called in the middle of a replay's scan.
    with closing(client.open_reader()) as reader:
        batches = scan_partition(
            reader, partition, start, offsets[-1] + 1, limit=_MESSAGES_PER_POLL
        )
        return {
            offset: value
            for batch in batches
            for offset, value in zip(batch.offsets, batch.values, strict=True)
            if offset in requested and value
        }
