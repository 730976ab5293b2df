"""Restores a task to its committed offset: a snapshot, then a replay with no output."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from busyhour.consumers.kafka.clients.interface import Client, KafkaFault, Member, Partition, Reader
from busyhour.consumers.kafka.clients.scan import scan_partition
from busyhour.consumers.kafka.state.checkpoints import Checkpoint, CheckpointReader, Manifest
from busyhour.consumers.kafka.state.gaps import resolve_start_offset
from busyhour.consumers.kafka.topics import Feed, MissingTopic, Topics
from busyhour.consumers.kafka.worker.job import Job
from busyhour.consumers.kafka.worker.partition.base_task import BaseTask
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.state.container import SnapshotError

_RESTART_HINT = (
    t"To relearn from the topic's records, start a new {Setting('group')}, with "
    t"{Setting('emit_since')} to skip the hours that already have forecasts"
)


class Restorer(ABC):
    """Reads one partition's checkpoint, and restores its task.

    Args:
        job: The worker's settings.
        topics: The worker's topics.
        partition: The partition that the task reads.
        clients: The connections to read with.
        on_progress: Called often. It may raise an exception to cancel the restore.
    """

    def __init__(
        self,
        job: Job,
        topics: Topics,
        partition: Partition,
        clients: tuple[Client, Member, Reader],
        on_progress: Callable[[], None],
    ) -> None:
        self._job, self._topics, self._partition = job, topics, partition
        self._on_progress = on_progress
        self._feed: Feed = topics.get_feed(partition.topic)
        self._client, _, self._reader = clients
        self._checkpoints = CheckpointReader(*clients, on_progress)
        self._earliest_offset = self._client.fetch_offsets([partition], "earliest")[partition]
        try:
            self.committed = self._find_checkpoint()
        except SnapshotError as error:
            raise self._build_restore_error(error) from None

    def can_resume(self, task: BaseTask) -> bool:
        """Return whether `task`, which is already in memory, is consistent with the checkpoint."""
        return (
            self.committed.offset in (task.position, task.committed.offset)
            and task.position >= self._earliest_offset
            and task.committed.topic_id == self._fetch_topic_id()
        )

    def restore_task(self) -> BaseTask:
        """Return a task at the committed offset."""
        self._check_log_identity()
        try:
            task = self._build_task(self.committed.snapshot)
        except SnapshotError as error:
            if self._find_checkpoint() != self.committed:
                raise KafkaFault(
                    f"another worker has committed a later offset on {self._partition}"
                ) from None
            raise self._build_restore_error(error) from None
        self._replay_messages(task)
        task.apply_current_rules()
        return task

    def _find_checkpoint(self) -> Checkpoint:
        return self._checkpoints.find_checkpoint(self._feed, self._partition, self._earliest_offset)

    def _fetch_topic_id(self) -> str:
        topic = self._partition.topic
        if topic not in (metadata_by_topic := self._client.describe([topic])):
            raise MissingTopic(f"the topic {topic} no longer exists")
        return metadata_by_topic[topic].id

    def _check_log_identity(self) -> None:
        partition = self._partition
        offset, manifest = self.committed.offset, self.committed.snapshot
        if self.committed.topic_id != self._fetch_topic_id():
            raise self._build_restore_error(
                t"the group has read another topic: {self._feed.source} was deleted and "
                t"recreated, or {Setting('rekey')} was enabled or disabled"
            )
        if offset > (end := self._client.fetch_offsets([partition], "latest")[partition]):
            raise self._build_restore_error(
                f"the group is at offset {offset}, but the log ends at {end}"
            )
        if manifest and offset < manifest.offset:
            raise self._build_restore_error(
                f"the group's offset was reset to {offset}, but the shard has learned up to "
                f"{manifest.offset}: reset it to that or later"
            )

    def _replay_messages(self, task: BaseTask) -> None:
        accept_gap = self._job.kafka.accept_gap
        start = resolve_start_offset(
            self._partition, task.position, self._earliest_offset, accept_gap
        )
        if start != task.position:
            task.position = start
            task.schedule.request_snapshot()
        for batch in scan_partition(
            self._reader, self._partition, start, self.committed.offset, self._on_progress
        ):
            task.process_batch(batch, replaying=True)

    def _iter_chunks(self, manifest: Manifest) -> Iterator[bytes]:
        partition = self._feed.get_snapshot_partition(self._partition)
        return self._checkpoints.iter_chunks(partition, manifest)

    @abstractmethod
    def _build_task(self, manifest: Manifest | None) -> BaseTask:
        """Return the task in the snapshot that `manifest` locates, or a new one if it is None."""

    def _build_restore_error(self, cause: object) -> InputError:
        return InputError(t"cannot restore {self._partition}: {cause}. {_RESTART_HINT}.")
