"""Updates a worker's metrics, shard summaries and progress log."""

import logging
import time
from collections.abc import Iterable, Mapping

from busyhour.consumers.kafka.clients.interface import Partition
from busyhour.consumers.kafka.messages import encode_summary
from busyhour.consumers.kafka.metrics import WorkerMetrics
from busyhour.consumers.kafka.worker.partition.base_task import BaseTask
from busyhour.consumers.kafka.worker.partition.task import Task

log = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 10.0
_COOLDOWN_MULTIPLIER = 50  # summaries take at most a fiftieth of the time


class Reporter:
    """Reports on a worker's tasks.

    Args:
        metrics: The metrics to update.
    """

    def __init__(self, metrics: WorkerMetrics) -> None:
        self._metrics = metrics
        self._summary_positions: dict[Partition, int] = {}
        self._lag_partitions: set[Partition] = set()
        self._last_logged_at, self._message_count = time.monotonic(), 0
        self._cooldown_until = 0.0

    @property
    def is_summary_due(self) -> bool:
        """Whether the cooldown has passed. A summary visits every series, so it is rate-limited."""
        return time.monotonic() >= self._cooldown_until

    def update_summaries(self, tasks: Iterable[Task]) -> None:
        """Queue a summary, for the next commit, of each of `tasks` whose position has changed."""
        started_at = time.monotonic()
        for task in tasks:
            if self._summary_positions.get(task.partition) != task.position:
                self._summary_positions[task.partition] = task.position
                summary, regimes = task.shard.get_summary(), task.shard.get_regime_summaries()
                labels = task.feed.source, task.partition.number
                self._metrics.shards.update(*labels, summary, regimes, task.shard.nbytes)
                task.outbox.summary = encode_summary(task.name, summary, regimes)
        self._cooldown_until = started_at + _COOLDOWN_MULTIPLIER * (time.monotonic() - started_at)

    def remove_task(self, task: BaseTask) -> None:
        """Remove the metrics of `task`."""
        self._summary_positions.pop(task.partition, None)
        self._metrics.shards.remove_shard(task.feed.source, task.partition.number)

    def count_messages(self, message_count: int) -> None:
        """Add `message_count` to the count in the next progress line."""
        self._message_count += message_count

    def report_lag(self, lags: Mapping[Partition, int]) -> None:
        """Publish `lags`, in records by partition, and log progress periodically."""
        for removed_partition in self._lag_partitions - lags.keys():
            self._metrics.lag.remove(*map(str, removed_partition))
        self._lag_partitions = set(lags)
        for partition, lag in lags.items():
            self._metrics.lag.labels(*map(str, partition)).set(lag)
        if self._message_count and time.monotonic() - self._last_logged_at >= _LOG_INTERVAL_SECONDS:
            log.info(
                "forecasting", extra={"records": self._message_count, "lag": sum(lags.values())}
            )
            self._last_logged_at, self._message_count = time.monotonic(), 0
