"""Agrees on the routes of renamed and split cells with the group's other workers."""

import logging
import time
from collections.abc import Callable, Sequence

from busyhour.consumers.kafka.clients.interface import Assignment
from busyhour.consumers.kafka.clients.scan import scan_partition
from busyhour.consumers.kafka.input.changes import count_stored_hours
from busyhour.consumers.kafka.state.routes import RouteTable
from busyhour.consumers.kafka.topics import Feed
from busyhour.consumers.kafka.worker.group.session import Session
from busyhour.consumers.kafka.worker.job import Job
from busyhour.consumers.kafka.worker.partition.task import Task
from busyhour.consumers.kafka.worker.status import Status

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
# A waiting worker is ready at first, or a rolling restart would never reach the awaited workers.
_READY_TIMEOUT_SECONDS = 120.0


class RouteNegotiator:
    """Brings a worker's shards to the configured changes, for one assignment.

    Args:
        job: The worker's settings.
        session: Its connections.
        status: Receives readiness updates.
        assignment: Fences the commits.
        on_progress: Called often. It raises an exception once `assignment` has ended.
    """

    def __init__(
        self,
        job: Job,
        session: Session,
        status: Status,
        assignment: Assignment,
        on_progress: Callable[[], None],
    ) -> None:
        self._job, self._session, self._status = job, session, status
        self._assignment, self._on_progress = assignment, on_progress

    def negotiate_routes(self, feed: Feed, tasks: Sequence[Task]) -> RouteTable:
        """Return the routes of `feed` once all its shards have claimed their cells.

        `tasks` are this worker's shards of `feed`. They claim theirs, and then apply the changes.
        """
        session, model = self._session, self._job.build_model_settings(feed)
        routes = RouteTable(feed.routes_topic, feed.partition_count, model)
        # Fetched first: while a claim is missing, nothing is copied under the new changes.
        partitions = [task.partition for task in tasks]
        end_offsets = session.client.fetch_offsets(partitions, "stable") if tasks else {}
        routes.read_claims(session.client, session.scanner, self._on_progress)
        if awaited := routes.find_awaited_partitions():
            for task in tasks:
                self._process_backlog(task, end_offsets[task.partition])
                if (number := task.partition.number) in awaited:
                    claims = routes.encode_claims(number, count_stored_hours(task.shard, model))
                    task.outbox.add_messages(routes.topic, claims)
                    session.committer.commit([task], self._assignment)
            self._wait_for_claims(feed, routes)
        for task in tasks:
            task.apply_changes(routes.partitions)
        return routes

    def _process_backlog(self, task: Task, end_offset: int) -> None:
        """Process the records before `end_offset`, which were routed under the previous changes."""
        session = self._session
        limit = session.sizer.get_item_limit("records", self._job.kafka.batch_records)
        for batch in scan_partition(
            session.scanner, task.partition, task.position, end_offset, self._on_progress, limit
        ):
            self._status.report_readiness(None)
            if task.schedule.is_due(task.series_count, end_offset - task.position):
                session.committer.commit([task], self._assignment)
                session.committer.write_snapshot(task, self._assignment)
            task.process_batch(batch)
            session.committer.commit([task], self._assignment)

    def _wait_for_claims(self, feed: Feed, routes: RouteTable) -> None:
        session, deadline = self._session, time.monotonic() + _READY_TIMEOUT_SECONDS
        while True:
            routes.read_claims(session.client, session.scanner, self._on_progress)
            if not (awaited := routes.find_awaited_partitions()):
                return
            cause = (
                f"waiting for the shard {feed.get_shard_name(awaited[0])}, whose worker is "
                "restoring it or has other changes: restart all workers with the same changes"
            )
            is_overdue = time.monotonic() > deadline
            self._status.report_readiness(cause if is_overdue else None)
            if self._job.warning_throttle.try_acquire("routes"):
                log.log(logging.WARNING if is_overdue else logging.INFO, "%s", cause)
            self._on_progress()
            time.sleep(_POLL_SECONDS)
