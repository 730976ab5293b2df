"""Restores the task of the evidence topic."""

from collections.abc import Callable

from busyhour.consumers.kafka.clients.interface import Client, Member, Reader
from busyhour.consumers.kafka.state.checkpoints import Manifest
from busyhour.consumers.kafka.topics import Topics
from busyhour.consumers.kafka.worker.job import Job
from busyhour.consumers.kafka.worker.partition.base_task import BaseTask
from busyhour.consumers.kafka.worker.partition.incidents.task import IncidentTask
from busyhour.consumers.kafka.worker.partition.restore import Restorer


class IncidentRestorer(Restorer):
    """Restores an `IncidentTask`. It outlives a deleted evidence topic, unlike a shard its input.

    Args:
        job: The worker's settings.
        topics: The worker's topics.
        clients: The connections to read with.
        on_progress: Called often. It may raise an exception to cancel the restore.
        get_client: Returns the worker's current client, which is replaced after a fault.
    """

    def __init__(
        self,
        job: Job,
        topics: Topics,
        clients: tuple[Client, Member, Reader],
        on_progress: Callable[[], None],
        get_client: Callable[[], Client],
    ) -> None:
        super().__init__(job, topics, topics.evidence_partition, clients, on_progress)
        self._get_client = get_client
        self._is_log_replaced = self.committed.topic_id != self._feed.topic_id

    def can_resume(self, task: BaseTask) -> bool:
        """Return whether `task`, which is already in memory, is consistent with the checkpoint."""
        if not (isinstance(task, IncidentTask) and task.is_consistent):
            return False
        if self._is_log_replaced:
            return self.committed.offset == task.position
        return super().can_resume(task)

    def _check_log_identity(self) -> None:
        if not self._is_log_replaced:
            super()._check_log_identity()

    def _replay_messages(self, task: BaseTask) -> None:
        if not self._is_log_replaced:
            super()._replay_messages(task)

    def _build_task(self, manifest: Manifest | None) -> IncidentTask:
        chunks = self._iter_chunks(manifest) if manifest else None
        return IncidentTask(self._job, self._topics, self.committed, chunks, self._get_client)
