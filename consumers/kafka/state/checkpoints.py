"""A task's checkpoint: its committed offset, and the snapshot to replay from.

Each transaction stores the checkpoint twice: as offset metadata, which a restore reads, and in the
snapshot topic, where it survives the expiry or reset of the offset.
"""

import logging
import operator
from collections.abc import Callable, Iterator
from typing import Literal

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from busyhour.consumers.kafka.clients.interface import (
    Client,
    Commit,
    KafkaFault,
    Member,
    Partition,
    Reader,
)
from busyhour.consumers.kafka.clients.scan import scan_partition
from busyhour.consumers.kafka.topics import Feed
from busyhour.stream.state.container import SnapshotError

log = logging.getLogger(__name__)

CHECKPOINT_KEY = b"checkpoint"
_CHUNKS_PER_POLL = 16


class Manifest(BaseModel, frozen=True):
    """The location of a snapshot in the snapshot topic. Field names are stored keys."""

    offset: NonNegativeInt
    """The input offset that the snapshot had reached."""
    start: NonNegativeInt
    """The offset in the snapshot topic at or after which its chunks are stored."""
    slot: Literal["a", "b"]
    """Alternates, so that compaction retains the previous snapshot while the next is written."""
    pieces: NonNegativeInt
    """The chunk count."""

    def get_chunk_key(self, chunk_index: int) -> bytes:
        """Return the message key of the chunk at `chunk_index`."""
        return f"{self.slot}/{chunk_index}".encode()


class Checkpoint(BaseModel, frozen=True):
    """A partition's committed input offset and latest snapshot. Field names are stored keys."""

    busyhour: Literal[1] = 1
    """The version of this format."""
    topic_id: str
    offset: NonNegativeInt
    snapshot: Manifest | None = None
    has_pending_output: bool = Field(False, exclude_if=operator.not_)
    """Whether incidents or alarms from before `offset` are still to be written."""

    def to_offset_commit(self) -> Commit:
        """Return the offset commit that has this checkpoint as its metadata."""
        return Commit(self.offset, self.model_dump_json())


class CheckpointReader:
    """Reads checkpoints and snapshots.

    Args:
        client: Fetches offset ranges.
        member: Fetches committed offsets.
        reader: Reads the snapshot topic.
        on_progress: Called before each poll of a long read.
    """

    def __init__(
        self, client: Client, member: Member, reader: Reader, on_progress: Callable[[], None]
    ) -> None:
        self._client, self._member, self._reader = client, member, reader
        self._on_progress = on_progress

    def find_checkpoint(self, feed: Feed, partition: Partition, earliest: int) -> Checkpoint:
        """Return the checkpoint of `partition` of `feed`.

        If none is stored, return a new one at the committed offset, or else at `earliest`.
        """
        try:
            commit = self._member.fetch_commit(partition)
        except KafkaFault as fault:
            raise KafkaFault(
                f"no committed offset for {partition} ({fault}): its broker is unavailable, or a "
                "transaction is still open"
            ) from fault
        if (
            (stored := read_checkpoint(commit)) is None
            and (stored := self._find_latest_checkpoint(feed.get_snapshot_partition(partition)))
            and not (feed.is_copied and stored.topic_id == feed.routed_source_id)
        ):
            log.warning(
                "the group's offset was %s; resuming from the last snapshot",
                "reset" if commit else "deleted",
                extra={"partition": str(partition)},
            )
        if stored is None:
            return Checkpoint(topic_id=feed.topic_id, offset=commit.offset if commit else earliest)
        return stored.model_copy(update={"offset": commit.offset}) if commit else stored

    def iter_chunks(self, partition: Partition, manifest: Manifest) -> Iterator[bytes]:
        """Yield the chunks that `manifest` lists, from `partition` of the snapshot topic."""
        start, end = self._fetch_offset_range(partition)
        chunk_index, start = 0, max(start, manifest.start)
        for batch in scan_partition(
            self._reader, partition, start, end, self._on_progress, _CHUNKS_PER_POLL
        ):
            for key, value in zip(batch.keys, batch.values, strict=True):
                if key == manifest.get_chunk_key(chunk_index) and value is not None:
                    yield value
                    if (chunk_index := chunk_index + 1) == manifest.pieces:
                        return
        raise SnapshotError(
            f"the snapshot is corrupt: chunk {chunk_index} is missing from {partition}"
        )

    def _find_latest_checkpoint(self, partition: Partition) -> Checkpoint | None:
        first, end = self._fetch_offset_range(partition)
        while end > first:
            start = max(first, end - _CHUNKS_PER_POLL)
            checkpoints = [
                value
                for batch in scan_partition(self._reader, partition, start, end, self._on_progress)
                for key, value in zip(batch.keys, batch.values, strict=True)
                if key == CHECKPOINT_KEY and value
            ]
            if checkpoints:
                return _parse_checkpoint(checkpoints[-1])
            end = start
        return None

    def _fetch_offset_range(self, partition: Partition) -> tuple[int, int]:
        start = self._client.fetch_offsets([partition], "earliest")[partition]
        end = self._client.fetch_offsets([partition], "latest")[partition]
        return start, end


def read_checkpoint(commit: Commit | None) -> Checkpoint | None:
    """Return the checkpoint in the metadata of `commit`, or None if no worker committed it."""
    if commit and commit.metadata.startswith('{"busyhour":'):
        return _parse_checkpoint(commit.metadata)
    return None


def _parse_checkpoint(text: str | bytes) -> Checkpoint:
    try:
        return Checkpoint.model_validate_json(text)
    except ValidationError:
        raise SnapshotError(
            "the checkpoint is corrupt, or from a later release: upgrade Busyhour to that release"
        ) from None
