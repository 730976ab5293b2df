"""What the commit protocol needs from the task of any partition."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

from busyhour.consumers.kafka.clients.interface import Batch, Partition
from busyhour.consumers.kafka.state.checkpoints import Checkpoint
from busyhour.consumers.kafka.state.schedule import SnapshotSchedule
from busyhour.consumers.kafka.topics import Feed, Topics
from busyhour.consumers.kafka.worker.job import Job
from busyhour.consumers.kafka.worker.partition.outbox import Outbox


class BaseTask(ABC):
    """State that is a function of one partition's messages, its position, and its pending output.

    Args:
        job: The worker's settings.
        feed: The partition's topic.
        partition: The partition.
        committed: The partition's last committed checkpoint. The state is that of its snapshot.
    """

    def __init__(self, job: Job, feed: Feed, partition: Partition, committed: Checkpoint) -> None:
        self._job, self.feed, self.partition, self.committed = job, feed, partition, committed
        self.name = feed.get_shard_name(partition.number)
        self.position = committed.snapshot.offset if committed.snapshot else committed.offset
        self.outbox = Outbox()
        self.schedule = SnapshotSchedule(self.name, job.kafka, feed.retention_seconds)

    @property
    def uncommitted(self) -> bool:
        """Whether there is output or progress to commit."""
        return bool(self.outbox) or self.position != self.committed.offset

    @property
    @abstractmethod
    def series_count(self) -> int:
        """The number of series in the state."""

    @abstractmethod
    def process_batch(self, batch: Batch, replaying: bool = False) -> None:
        """Process `batch`, and queue its output unless `replaying` committed messages."""

    @abstractmethod
    def process_timers(self) -> None:
        """Queue the output that the wall clock triggers. Call this when there is no lag."""

    @abstractmethod
    def apply_current_rules(self) -> None:
        """Switch from the snapshot's settings to the configured ones, after a replay.

        A change requests a snapshot, so that no replay crosses it.
        """

    @abstractmethod
    def dump_snapshot(self) -> Iterator[bytes]:
        """Return the chunks of a snapshot of the state."""

    def prepare_commit(self) -> Checkpoint:
        """Complete the outbox, and return the checkpoint to commit with it."""
        return self.committed.model_copy(update={"offset": self.position})

    def sync_topics(self, topics: Topics) -> None:
        """Adapt to the current `topics`, after a restore, a rebalance or a fault."""
        snapshot_topic_id = topics.get_feed(self.partition.topic).snapshot_topic_id
        if snapshot_topic_id != self.feed.snapshot_topic_id:  # it has been recreated
            self.feed = replace(self.feed, snapshot_topic_id=snapshot_topic_id)
            self.schedule.request_snapshot()
