"""Detects output partitions on which an open transaction blocks `read_committed` readers."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from threading import Event, Thread

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from busyhour.consumers.kafka.clients import connect_client
from busyhour.consumers.kafka.clients.interface import Client, KafkaFault, Partition
from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.stream.errors import InputError

log = logging.getLogger(__name__)

# In transaction timeouts. The threshold plus two intervals is below 2.
_STALL_THRESHOLD = 1.5
_SAMPLE_INTERVAL = 0.125
_JOIN_TIMEOUT_SECONDS = 2.0


class StallMonitor(Collector):
    """Reports each partition whose last stable offset stays fixed below the end of its log.

    Args:
        settings: The brokers, the transaction timeout and the output topics. Missing and
            unauthorized topics are ignored.
        extra_topics: Topics to monitor besides those that a viewer reads.
    """

    def __init__(self, settings: KafkaSettings, extra_topics: Sequence[str] = ()) -> None:
        self._settings = settings
        self._topics = [settings.output_topic, settings.alarms_topic, settings.regimes_topic]
        self._topics += [settings.history_topic, settings.incidents_topic, *extra_topics]
        self._first_seen_at: dict[tuple[Partition, int], float] = {}
        self._stalled_offsets: dict[Partition, int] = {}

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Sample the offsets in a thread, since the stall may block the caller's own reads."""
        stop = Event()
        thread = Thread(
            target=self._run_sampling_loop, args=(stop,), name="stall-monitor", daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(_JOIN_TIMEOUT_SECONDS)

    def get_not_ready_reason(self) -> str | None:
        """Return a description of the first stalled partition, or None if none is stalled."""
        for partition, offset in self._stalled_offsets.items():
            return _describe_stall(partition, offset)
        return None

    def collect(self) -> Iterator[Metric]:
        """Yield the gauge of stalled partitions."""
        help_text = "Output partitions whose readers are blocked by an open transaction."
        yield GaugeMetricFamily(
            "busyhour_stalled_partitions", help_text, len(self._stalled_offsets)
        )

    def record_offsets(
        self, latest: dict[Partition, int], stable: dict[Partition, int], now: float
    ) -> None:
        """Update the stalled partitions from one sample, and log each change.

        Args:
            latest: Each partition's log end offset.
            stable: Each partition's last stable offset, fetched after `latest`.
            now: The sample's monotonic time, in seconds.
        """
        # An open transaction is identified by its partition and first offset.
        self._first_seen_at = {
            (partition, offset): self._first_seen_at.get((partition, offset), now)
            for partition, offset in stable.items()
            if offset < latest[partition]
        }
        threshold_seconds = _STALL_THRESHOLD * self._settings.transaction_seconds
        stalled_offsets = {
            partition: offset
            for (partition, offset), first_seen_at in self._first_seen_at.items()
            if now - first_seen_at >= threshold_seconds
        }
        for partition in sorted(stalled_offsets.keys() - self._stalled_offsets.keys()):
            log.error("%s", _describe_stall(partition, stalled_offsets[partition]))
        for partition in sorted(self._stalled_offsets.keys() - stalled_offsets.keys()):
            log.info("%s is no longer stalled", partition)
        self._stalled_offsets = stalled_offsets

    def _run_sampling_loop(self, stop: Event) -> None:
        interval_seconds = _SAMPLE_INTERVAL * self._settings.transaction_seconds
        while not stop.wait(interval_seconds):
            # The caller's own client reports an outage or wrong credentials.
            with (
                suppress(KafkaFault, InputError),
                closing(connect_client(self._settings)) as client,
            ):
                self._sample_offsets(client)
                while not stop.wait(interval_seconds):
                    self._sample_offsets(client)

    def _sample_offsets(self, client: Client) -> None:
        partitions: list[Partition] = []
        for topic in self._topics:
            with suppress(InputError):
                partition_count = client.fetch_partition_counts([topic]).get(topic, 0)
                partitions += (Partition(topic, number) for number in range(partition_count))
        latest = client.fetch_offsets(partitions, "latest") if partitions else {}
        stable = client.fetch_offsets(partitions, "stable") if partitions else {}
        self.record_offsets(latest, stable, time.monotonic())


def _describe_stall(partition: Partition, offset: int) -> str:
    return (
        f"{partition} is stalled: a transaction left open at offset {offset} blocks its readers. "
        "List it with kafka-transactions.sh describe-producers, then abort it"
    )
