"""Schedules a partition's snapshots, which bound its restore time and never change output."""

import time
import zlib

from busyhour.consumers.kafka.clients.interface import Batch
from busyhour.consumers.kafka.settings import KafkaSettings

_RECORDS_PER_SERIES = 20
_CATCH_UP_MULTIPLIER = 5
_MAX_AGE_SECONDS = 24 * 3600
_COOLDOWN_MULTIPLIER = 20  # limits age-triggered snapshots to 1/20 of the elapsed time


class SnapshotSchedule:
    """Triggers a snapshot by record count, by age or on request.

    Args:
        shard: The shard's name, which seeds the jitter.
        settings: Provides `snapshot_records`.
        retention_seconds: The input topic's retention, which bounds a snapshot's age.
    """

    def __init__(self, shard: str, settings: KafkaSettings, retention_seconds: float) -> None:
        self._record_threshold = settings.snapshot_records
        self._max_age_seconds = min(_MAX_AGE_SECONDS, retention_seconds / 4)
        # Jitter, so that the partitions of a topic do not all snapshot at the same time.
        self._jitter_factor = 0.75 + zlib.crc32(shard.encode()) / 2**34
        self._first_sent_at: float | None = None
        self.record_snapshot(0)

    def record_batch(self, batch: Batch, row_count: int = 0) -> None:
        """Count the messages of `batch` and their `row_count`, and track the first send time."""
        self._records_since_snapshot += len(batch) + row_count
        if self._first_sent_at is None:
            now = time.time()
            self._first_sent_at = min(now, batch.timestamps[0] / 1000) if len(batch) else now

    def request_snapshot(self) -> None:
        """Mark a snapshot as due, regardless of record count and age."""
        self._requested = True

    def is_due(self, series_count: int, lag: int) -> bool:
        """Return whether to snapshot a shard with `series_count` series and consumer `lag`."""
        if self._requested:
            return True
        threshold = (
            max(self._record_threshold, _RECORDS_PER_SERIES * series_count) * self._jitter_factor
        )
        if lag > threshold:
            threshold *= _CATCH_UP_MULTIPLIER
        if self._records_since_snapshot >= threshold:
            return True
        # Snapshot before retention deletes the records that a restore would replay.
        is_expired = (
            self._first_sent_at is not None
            and time.time() - self._first_sent_at > self._max_age_seconds
        )
        return is_expired and time.monotonic() >= self._cooldown_until

    def record_snapshot(self, duration_seconds: float) -> None:
        """Reset the schedule after a snapshot that took `duration_seconds`."""
        self._records_since_snapshot, self._requested = 0, False
        self._first_sent_at = None
        self._cooldown_until = time.monotonic() + _COOLDOWN_MULTIPLIER * duration_seconds
