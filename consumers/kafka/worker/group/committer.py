"""The commit protocol: output, offsets and snapshots are written here, in transactions."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Literal

from busyhour.consumers.kafka.clients.interface import (
    Assignment,
    Client,
    Commit,
    KafkaFault,
    Partition,
    Writer,
)
from busyhour.consumers.kafka.input.dead_letters import DeadLetter
from busyhour.consumers.kafka.metrics import WorkerMetrics
from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.consumers.kafka.state.checkpoints import CHECKPOINT_KEY, Checkpoint, Manifest
from busyhour.consumers.kafka.topics import Topics
from busyhour.consumers.kafka.worker.group.transaction_size import TransactionSize, TransactionSizer
from busyhour.consumers.kafka.worker.partition.base_task import BaseTask
from busyhour.consumers.kafka.worker.partition.outbox import Outbox
from busyhour.consumers.kafka.worker.partition.task import Task
from busyhour.consumers.kafka.worker.rekey import RekeyedBatch
from busyhour.consumers.kafka.worker.throttle import Throttle

log = logging.getLogger(__name__)

_CHUNKS_PER_TRANSACTION = 32


class Committer:
    """Runs a worker's transactions.

    After a KafkaFault, create a new instance, and read the offsets to learn what was committed. A
    new instance with the same id resolves the previous transaction, and inherits no error state.

    Args:
        client: Opens the transactional writer.
        settings: Names the output topics.
        topics: The worker's topics.
        metrics: Counts what is committed.
        sizer: Receives the size and the duration of each transaction.
        transactional_id: The writer's id.
    """

    def __init__(
        self,
        client: Client,
        settings: KafkaSettings,
        topics: Topics,
        metrics: WorkerMetrics,
        sizer: TransactionSizer,
        transactional_id: str,
    ) -> None:
        self._client, self._settings = client, settings
        self._topics, self._metrics, self._sizer = topics, metrics, sizer
        self._writer = client.open_writer(transactional_id)
        self._warning_throttle = Throttle()

    def close(self) -> None:
        """Close the writer."""
        self._writer.close()

    def commit(self, tasks: Sequence[BaseTask], assignment: Assignment) -> None:
        """Commit the outboxes and offsets of `tasks` atomically, fenced by `assignment`."""
        checkpoints = {task: task.prepare_commit() for task in tasks}

        def measure_size() -> TransactionSize:
            record_count = sum(task.outbox.consumed_count for task in tasks)
            byte_count = sum(task.outbox.nbytes for task in tasks)
            return TransactionSize("records", record_count, byte_count)

        def send_messages(writer: Writer) -> None:
            for task, checkpoint in checkpoints.items():
                for topic, (keys, values) in task.outbox.messages:
                    writer.send_keyed(topic, keys, values)
                for keys, values in task.outbox.iter_forecast_messages():
                    writer.send_keyed(self._settings.output_topic, keys, values)
                self._send_dead_letters(writer, task.outbox.dead_letters)
                if task.outbox.summary:
                    regimes = Partition(self._settings.regimes_topic, 0)
                    writer.send(regimes, task.name.encode(), task.outbox.summary)
                _send_checkpoint(writer, task, checkpoint)

        offsets = {
            task.partition: checkpoint.to_offset_commit()
            for task, checkpoint in checkpoints.items()
        }
        self._run_transaction(send_messages, offsets, assignment, measure_size)
        for task, checkpoint in checkpoints.items():
            self.confirm_commit(task, checkpoint)

    def confirm_commit(self, task: BaseTask, checkpoint: Checkpoint) -> None:
        """Record that `task` is committed up to `checkpoint`, and clear its outbox."""
        if isinstance(task, Task):
            self._metrics.records.inc(task.outbox.consumed_count)
        self._metrics.forecasts.inc(sum(count for count, _ in task.outbox.forecasts))
        for kind, count in task.outbox.raised_alarm_counts.items():
            self._metrics.alarms.labels(kind).inc(count)
        self._count_dead_letters(task.outbox.dead_letters)
        task.outbox, task.committed = Outbox(), checkpoint

    def commit_rekeyed(self, rekeyed: RekeyedBatch, assignment: Assignment) -> None:
        """Commit the `rekeyed` copies and their source offsets, fenced by `assignment`."""

        def send_messages(writer: Writer) -> None:
            columns = rekeyed.keys, rekeyed.values, rekeyed.headers, rekeyed.partitions
            writer.send_keyed(rekeyed.feed.topic, *columns)
            if rekeyed.new_routes[0]:
                writer.send_keyed(rekeyed.feed.routes_topic, *rekeyed.new_routes)
            self._send_dead_letters(writer, rekeyed.dead_letters)

        payloads = [*rekeyed.values, *(dead_letter.packed for dead_letter in rekeyed.dead_letters)]
        size = TransactionSize("copies", len(payloads), sum(map(len, payloads)))
        self._run_transaction(send_messages, rekeyed.offsets, assignment, lambda: size)
        self._count_dead_letters(rekeyed.dead_letters)

    def write_snapshot(self, task: BaseTask, assignment: Assignment) -> None:
        """Write a snapshot of `task`, whose outbox must be empty, fenced by `assignment`.

        A large snapshot takes several transactions, and is valid once the last commits its
        manifest. Each commits the offset, since that is what fences a worker that has lost the
        partition.
        """
        started_at = time.monotonic()
        partition = task.feed.get_snapshot_partition(task.partition)
        previous = task.committed.snapshot
        slot: Literal["a", "b"] = "b" if previous and previous.slot == "a" else "a"
        start = self._client.fetch_offsets([partition], "latest")[partition]
        manifest = Manifest(offset=task.position, start=start, slot=slot, pieces=0)
        chunks = task.dump_snapshot()
        while True:
            max_chunks = self._sizer.get_item_limit("pieces", _CHUNKS_PER_TRANSACTION)
            chunk_batch = {
                manifest.get_chunk_key(index): chunk
                for index, chunk in enumerate(islice(chunks, max_chunks), manifest.pieces)
            }
            manifest = manifest.model_copy(update={"pieces": manifest.pieces + len(chunk_batch)})
            if len(chunk_batch) < max_chunks:
                break
            self._write_chunks(task, chunk_batch, task.committed, assignment)
        tombstones = (
            dict.fromkeys(map(previous.get_chunk_key, range(previous.pieces))) if previous else {}
        )
        checkpoint = task.committed.model_copy(
            update={"topic_id": task.feed.topic_id, "offset": task.position, "snapshot": manifest}
        )
        self._write_chunks(task, {**chunk_batch, **tombstones}, checkpoint, assignment)
        task.committed = checkpoint
        task.schedule.record_snapshot(seconds := time.monotonic() - started_at)
        if isinstance(task, Task):
            self._metrics.snapshot_seconds.observe(seconds)

    def _write_chunks(
        self,
        task: BaseTask,
        chunks: Mapping[bytes, bytes | None],
        checkpoint: Checkpoint,
        assignment: Assignment,
    ) -> None:
        def send_messages(writer: Writer) -> None:
            for key, chunk in chunks.items():
                writer.send(task.feed.get_snapshot_partition(task.partition), key, chunk)
            _send_checkpoint(writer, task, checkpoint)

        sizes = [len(chunk) for chunk in chunks.values() if chunk]
        size = TransactionSize("pieces", len(sizes), sum(sizes))
        self._run_transaction(
            send_messages, {task.partition: checkpoint.to_offset_commit()}, assignment, lambda: size
        )

    def _run_transaction(
        self,
        send_messages: Callable[[Writer], None],
        offsets: Mapping[Partition, Commit],
        assignment: Assignment,
        measure_size: Callable[[], TransactionSize],
    ) -> None:
        started_at = time.monotonic()
        try:
            self._writer.begin_transaction()
            send_messages(self._writer)
            self._writer.commit(offsets, assignment)
        except KafkaFault:
            self._metrics.aborts.inc()
            self._sizer.record_transaction(
                measure_size(), time.monotonic() - started_at, committed=False
            )
            raise
        self._sizer.record_transaction(
            measure_size(), time.monotonic() - started_at, committed=True
        )

    def _send_dead_letters(self, writer: Writer, dead_letters: Sequence[DeadLetter]) -> None:
        partition = Partition(self._settings.dead_letter_topic, 0)
        for dead_letter in dead_letters:
            dead_letter.send(writer, partition, self._topics.max_dead_letter_bytes)

    def _count_dead_letters(self, dead_letters: Sequence[DeadLetter]) -> None:
        details = {dead_letter.reason: dead_letter.detail for dead_letter in dead_letters}
        for reason, count in Counter(dead_letter.reason for dead_letter in dead_letters).items():
            self._metrics.dead_letters.labels(reason).inc(count)
            if self._warning_throttle.try_acquire(reason):
                log_fields = {
                    "reason": reason,
                    "count": count,
                    "to": self._settings.dead_letter_topic,
                }
                log.warning("rejected: %s", details[reason], extra=log_fields)


def _send_checkpoint(writer: Writer, task: BaseTask, checkpoint: Checkpoint) -> None:
    partition = task.feed.get_snapshot_partition(task.partition)
    writer.send(partition, CHECKPOINT_KEY, checkpoint.model_dump_json().encode())
