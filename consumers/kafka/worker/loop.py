"""The worker's main loop: reconcile the assignment, poll, forecast and commit."""

import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from threading import Event

from busyhour.consumers.kafka.clients.interface import Assignment, KafkaFault, Partition
from busyhour.consumers.kafka.gc_tuning import raise_gc_threshold
from busyhour.consumers.kafka.metrics import WorkerMetrics
from busyhour.consumers.kafka.topics import DeletedTopic, MissingTopic
from busyhour.consumers.kafka.worker.group.routing import RouteNegotiator
from busyhour.consumers.kafka.worker.group.session import Session
from busyhour.consumers.kafka.worker.job import Job
from busyhour.consumers.kafka.worker.partition.base_task import BaseTask
from busyhour.consumers.kafka.worker.partition.history import History
from busyhour.consumers.kafka.worker.partition.incidents.restore import IncidentRestorer
from busyhour.consumers.kafka.worker.partition.restore import Restorer
from busyhour.consumers.kafka.worker.partition.shard_restore import ShardRestorer
from busyhour.consumers.kafka.worker.partition.task import Task
from busyhour.consumers.kafka.worker.rekey import Rekeyer
from busyhour.consumers.kafka.worker.reporter import Reporter
from busyhour.consumers.kafka.worker.status import Status
from busyhour.stream.errors import InputError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1  # also the minimum interval between commits at low throughput
_CHECK_INTERVAL_SECONDS = 1.0
_MAX_BACKOFF_SECONDS = 2.0
_RETRY_TIMEOUT_SECONDS = 60.0
_READ_TIMEOUT_SECONDS = 60.0


class _RestoreCancelled(Exception):
    """The partition was revoked, or the worker is stopping, during a restore."""


class Worker:
    """One member of the consumer group, with a task for each assigned partition.

    Args:
        job: The configuration shared by all tasks.
        metrics: The Prometheus metrics to update.
        status: Receives liveness and readiness updates.
        history: Warm-starts the shards that have no snapshot.
    """

    def __init__(
        self, job: Job, metrics: WorkerMetrics, status: Status, history: History | None = None
    ) -> None:
        self._job, self._metrics, self._status, self._history = job, metrics, status, history
        self._session, self._reporter = Session(job, metrics), Reporter(metrics)
        self._failing_since: float | None = None
        self._tasks: dict[Partition, BaseTask] = {}
        self._rekeyers: list[Rekeyer] = []
        self._reconciled_assignment: Assignment | None = None
        self._end_offsets: dict[Partition, int] = {}
        self._next_check_at = self._last_progress_at = 0.0

    def run(self, stop: Event, until_idle: bool = False) -> None:
        """Process records until `stop` is set or, with `until_idle`, the backlog is committed.

        Raise KafkaFault if the brokers are unreachable at startup. Later faults are retried.
        """
        self._stop_event = stop
        with raise_gc_threshold(), closing(self._session):
            self._session.client.fetch_partition_counts(self._job.kafka.topics)
            log.info("connected", extra={"group": self._job.kafka.group_id})
            while not stop.is_set():
                try:
                    is_idle = not self._run_iteration() and self._reconciled_assignment is not None
                    if until_idle and is_idle and self._session.is_drained():
                        break
                except _RestoreCancelled:
                    pass
                except KafkaFault as fault:
                    self._recover_from_fault(fault, until_idle)
            self._status.report_readiness("stopping")
            with suppress(KafkaFault):
                self._snapshot_on_shutdown()

    def _recover_from_fault(self, fault: KafkaFault, until_idle: bool) -> None:
        if until_idle and isinstance(fault, MissingTopic):
            raise InputError(str(fault)) from None
        self._reconciled_assignment, now = None, time.monotonic()
        self._failing_since = self._failing_since or now
        if now - self._failing_since > _RETRY_TIMEOUT_SECONDS:
            if until_idle:
                raise fault
            self._failing_since = now
            self._session.close()  # a client may have failed permanently
        if isinstance(fault, DeletedTopic):
            self._session.invalidate_topics()
        self._session.reset_connections()
        log.warning("trying again: %s", fault)
        self._status.report_readiness(str(fault))
        self._stop_event.wait(min(_MAX_BACKOFF_SECONDS, 0.05 + now - self._failing_since))

    def _run_iteration(self) -> bool:
        """Run one iteration of the loop, and return whether more work is pending."""
        session = self._session
        committer = session.committer  # first: opening it aborts a transaction left open by a fault
        if (assignment := session.member.poll()) is None:
            self._status.report_readiness("waiting for the group")
            return False
        if assignment is not self._reconciled_assignment:
            self._reconcile_assignment(assignment)
            return True
        started_at = time.monotonic()
        if started_at >= self._next_check_at:
            self._run_periodic_checks()
        # Not a periodic check: under continuous input, lag against a fresh end offset is never 0.
        for task in self._tasks.values():
            if not self._get_lag(task):
                task.process_timers()
        self._commit_tasks(assignment)
        self._status.report_readiness(None)
        self._failing_since = None
        for task in self._tasks.values():
            if task.schedule.is_due(task.series_count, self._get_lag(task)):
                committer.write_snapshot(task, assignment)
                return True
        rekey_pending = [self._rekey_batch(rekeyer, assignment) for rekeyer in self._rekeyers]
        busy = self._process_batches(assignment) or any(rekey_pending)
        if not busy:
            self._stop_event.wait(started_at + _POLL_SECONDS - time.monotonic())
        return busy

    def _process_batches(self, assignment: Assignment) -> bool:
        limit = self._session.sizer.get_item_limit("records", self._job.kafka.batch_records)
        batches = self._session.reader.poll(_POLL_SECONDS, limit) if self._tasks else {}
        if not batches:
            return False
        started_at = time.monotonic()
        with self._status.track_request():
            self._session.topics.check_unchanged(self._session.client)
        for partition, batch in batches.items():
            self._tasks[partition].process_batch(batch)
        self._commit_tasks(assignment)
        self._last_progress_at = time.monotonic()
        self._metrics.batch_seconds.observe(self._last_progress_at - started_at)
        batches.pop(self._session.topics.evidence_partition, None)
        self._reporter.count_messages(count := sum(map(len, batches.values())))
        return count >= limit // 2 or any(map(self._get_lag, self._tasks.values()))

    def _rekey_batch(self, rekeyer: Rekeyer, assignment: Assignment) -> bool:
        with self._status.track_request():
            rekeyer.refresh_offsets()
        limit = self._session.sizer.get_item_limit("copies", self._job.kafka.batch_records)
        if rekeyed := rekeyer.read_batch(limit):
            with self._status.track_request():
                self._session.topics.check_unchanged(self._session.client)
            self._session.committer.commit_rekeyed(rekeyed, assignment)
        return any(rekeyer.lag.values())

    def _commit_tasks(self, assignment: Assignment) -> None:
        if tasks := [task for task in self._tasks.values() if task.uncommitted]:
            self._session.committer.commit(tasks, assignment)

    def _get_shard_tasks(self) -> list[Task]:
        return [task for task in self._tasks.values() if isinstance(task, Task)]

    def _get_lag(self, task: BaseTask) -> int:
        return max(0, self._end_offsets.get(task.partition, 0) - task.position)

    def _run_periodic_checks(self) -> None:
        client, earliest = self._session.client, {}
        with self._status.track_request():
            self._session.topics.check_unchanged(client)
            if self._tasks:
                earliest = client.fetch_offsets(list(self._tasks), "earliest")
                self._end_offsets = client.fetch_offsets(list(self._tasks), "stable")
        lags: dict[Partition, int] = {}
        for rekeyer in self._rekeyers:
            lags |= rekeyer.lag
        for partition, task in self._tasks.items():
            lags[partition] = self._get_lag(task)
            if (manifest := task.committed.snapshot) and manifest.offset < earliest[partition]:
                if task.position < earliest[partition]:
                    raise KafkaFault(f"retention deleted unread records of {partition}")
                task.schedule.request_snapshot()
        self._check_read_progress()
        self._job.id_matcher.warn_if_unmatched()
        if self._reporter.is_summary_due:
            self._reporter.update_summaries(self._get_shard_tasks())
        self._reporter.report_lag(lags)
        self._next_check_at = time.monotonic() + _CHECK_INTERVAL_SECONDS

    def _check_read_progress(self) -> None:
        """Raise KafkaFault if the reader has stalled, which it can do without an error."""
        if not any(map(self._get_lag, self._tasks.values())):
            self._last_progress_at = time.monotonic()
        elif time.monotonic() - self._last_progress_at > _READ_TIMEOUT_SECONDS:
            raise KafkaFault(f"lag is positive, but no record arrived in {_READ_TIMEOUT_SECONDS} s")

    def _reconcile_assignment(self, assignment: Assignment) -> None:
        """Align tasks with `assignment` and the committed offsets, after a rebalance or fault."""
        session, feeds = self._session, self._session.topics.feeds
        self._reconciled_assignment, self._rekeyers = None, []
        session.topics.check_unchanged(session.client)
        session.check_group()
        session.reader.assign_partitions({})
        # Shards first: their errors name the user's topic.
        partitions = sorted(
            partition for partition in assignment.partitions if partition.topic in feeds
        )
        partitions += assignment.partitions & {session.topics.evidence_partition}
        for partition in self._tasks.keys() - partitions:
            self._reporter.remove_task(self._tasks.pop(partition))
        too_large = session.sizer.is_oversized(sum(t.outbox.nbytes for t in self._tasks.values()))
        for partition in partitions:
            self._reconcile_partition(partition, assignment, resend=not too_large)
        if self._history:
            self._history.release_traffic()
        self._negotiate_routes(assignment)
        session.scanner.assign_partitions({})
        positions = {partition: task.position for partition, task in self._tasks.items()}
        session.reader.assign_partitions(positions)
        self._reconciled_assignment = assignment
        self._next_check_at = 0.0
        self._last_progress_at = time.monotonic()
        log.info("live", extra={"shards": [task.name for task in self._get_shard_tasks()]})

    def _negotiate_routes(self, assignment: Assignment) -> None:
        """Apply the changes to the shards of copied topics, and start the assigned rekeyers."""

        def check_assignment() -> None:
            if self._stop_event.is_set() or session.member.poll() is not assignment:
                raise _RestoreCancelled

        job, session, rekeyers = self._job, self._session, []
        negotiator = RouteNegotiator(job, session, self._status, assignment, check_assignment)
        # In the same order in every worker, since each waits for the others.
        for topic, feed in sorted(session.topics.feeds.items()):
            tasks = [task for task in self._get_shard_tasks() if task.partition.topic == topic]
            is_rekeyer = Partition(feed.source, 0) in assignment.partitions
            if feed.is_copied and (tasks or is_rekeyer):
                routes = negotiator.negotiate_routes(feed, tasks)
                if is_rekeyer:
                    clients = session.client, session.member, session.scanner
                    rekeyers.append(Rekeyer(job, feed, routes, clients))
        self._rekeyers = rekeyers

    def _reconcile_partition(
        self, partition: Partition, assignment: Assignment, resend: bool
    ) -> None:
        """Resume or restore the task of `partition` in `assignment`.

        If `resend` is false, a task with uncommitted output is restored to its last commit, so that
        its input is processed again in smaller batches.
        """
        started_at, session = time.monotonic(), self._session
        on_progress = partial(self._poll_during_restore, partition)
        on_progress()
        restorer = self._build_restorer(partition, on_progress)
        if task := self._tasks.get(partition):
            if restorer.can_resume(task):
                # Either the last commit succeeded, or its output is still in the outbox to resend.
                if restorer.committed.offset == task.position != task.committed.offset:
                    session.committer.confirm_commit(task, restorer.committed)
                task.committed = restorer.committed
                task.sync_topics(session.topics)
                if resend or not task.outbox.consumed_count:
                    return
            self._reporter.remove_task(self._tasks.pop(partition))
            del task  # so that two copies of a shard are never in memory
        if restorer.committed.topic_id == session.topics.get_feed(partition.topic).routed_source_id:
            task = self._move_shard(partition, assignment, on_progress)
        else:
            task = restorer.restore_task()
        self._tasks[partition] = task
        task.sync_topics(session.topics)
        seconds = time.monotonic() - started_at
        if not isinstance(task, Task):
            log_fields = {"offset": task.position, "seconds": round(seconds, 2)}
            log.info("writing incidents and alarms", extra=log_fields)
            return
        self._metrics.restore_seconds.observe(seconds)
        log_fields = {
            "series": len(task.shard),
            "offset": task.position,
            "seconds": round(seconds, 2),
        }
        message = "restored" if task.committed.snapshot else "started"
        log.info(message, extra={"shard": task.name, **log_fields})

    def _move_shard(
        self, partition: Partition, assignment: Assignment, on_progress: Callable[[], None]
    ) -> Task:
        """Restore a shard from its source partition, and move it to the routed `partition`.

        That is still empty: nothing is copied until all shards have moved and claimed their cells.
        The rekeyer then starts at the source offsets that the shards have reached.
        """
        session, feed = self._session, self._session.topics.feeds[partition.topic]
        source = Partition(feed.source, partition.number)
        task = self._build_restorer(source, on_progress).restore_task()
        assert isinstance(task, Task)
        session.committer.commit([task], assignment)
        task.move_to_copy(feed)
        session.committer.write_snapshot(task, assignment)
        return task

    def _build_restorer(self, partition: Partition, on_progress: Callable[[], None]) -> Restorer:
        job, session, topics = self._job, self._session, self._session.topics
        clients = session.client, session.member, session.scanner
        if partition == topics.evidence_partition:
            return IncidentRestorer(job, topics, clients, on_progress, lambda: session.client)
        return ShardRestorer(job, topics, partition, clients, on_progress, self._history)

    def _poll_during_restore(self, partition: Partition) -> None:
        self._status.report_readiness(f"restoring {partition}")
        assignment = self._session.member.poll()
        if self._stop_event.is_set() or (assignment and partition not in assignment.partitions):
            raise _RestoreCancelled

    def _snapshot_on_shutdown(self) -> None:
        """Snapshot each task at its position, so that the next owner has nothing to replay."""
        if (assignment := self._reconciled_assignment) is not None:
            self._reporter.update_summaries(self._get_shard_tasks())
            self._commit_tasks(assignment)
            for task in self._tasks.values():
                manifest = task.committed.snapshot
                if manifest is None or manifest.offset != task.position:
                    self._session.committer.write_snapshot(task, assignment)
