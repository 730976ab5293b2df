"""Shared set-up of the topic-to-topic comparisons: one backlog on a local Kafka broker."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import numpy as np

from busyhour.consumers.kafka.publish import Publisher
from busyhour.consumers.kafka.settings import KafkaSettings
from busyhour.consumers.kafka.worker.loop import Worker
from busyhour.simulator import Network
from tests.support.broker import Broker, make_unique_name
from tests.support.kafka_harness import KafkaHarness, ThreadWorker

CELLS, HOURS = 500, 400
RECORDS = CELLS * HOURS
ROUNDS = 5

Seconds = tuple[float, float]
"""Wall time and process CPU time."""
Runner = Callable[[str], Seconds]


def publish_traffic(
    broker: Broker, topic: str, network: Network, first_hour: int, hours: int
) -> int:
    """Publish `hours` hours of `network` from `first_hour` to `topic` on `broker`.

    Return the number of records.
    """
    record_count = 0
    with Publisher(KafkaSettings(brokers=broker.address, client="librdkafka"), topic) as publisher:
        for records in network.iter_batches(first_hour, hours):
            publisher.send(records)
            record_count += len(records)
    return record_count


@contextmanager
def create_backlog() -> Iterator[tuple[Broker, str]]:
    """Start a broker, and yield it with the name of a topic that holds RECORDS records."""
    with (
        TemporaryDirectory() as directory,
        Broker(directory, "log.segment.delete.delay.ms=0") as broker,
    ):
        topic = broker.create_topic()
        publish_traffic(broker, topic, Network(CELLS), 0, HOURS)
        yield broker, topic


class Stopwatch(logging.Handler):
    """A wall and CPU timer. As a log handler, it resets when a worker logs `live`."""

    def __init__(self) -> None:
        super().__init__()
        self.reset_timer()

    def reset_timer(self) -> None:
        """Restart the timer from zero."""
        self._start_times = time.perf_counter(), time.process_time()

    def emit(self, record: logging.LogRecord) -> None:
        """Reset the timer if the log `record` reports that a partition is live."""
        if record.msg == "live":
            self.reset_timer()

    def read_seconds(self) -> Seconds:
        """Return the wall and CPU seconds since the last reset."""
        wall_start, cpu_start = self._start_times
        return time.perf_counter() - wall_start, time.process_time() - cpu_start


def time_worker(harness: KafkaHarness) -> Seconds:
    """Time a worker of `harness` from its first record to its exit, including its snapshots."""
    worker, stopwatch = ThreadWorker(harness), Stopwatch()
    log = logging.getLogger(Worker.__module__)
    log.setLevel(logging.INFO)
    log.addHandler(stopwatch)
    worker.run(until_idle=True)
    log.removeHandler(stopwatch)
    assert worker.read_metric("forecasts_total") == RECORDS
    return stopwatch.read_seconds()


def compare_runners(broker: Broker, name: str, runners: Mapping[str, Runner]) -> dict[str, float]:
    """Return the median and range of the throughput ratio of two `runners`, first to second.

    Each runner writes to the topic on `broker` that it is passed. Result keys start with `name`.
    The first round warms the broker's JVM, and is discarded.
    """
    rounds: dict[str, list[tuple[float, ...]]] = {runner: [] for runner in runners}
    for _ in range(1 + ROUNDS):
        for runner, run in runners.items():
            target = broker.create_topic(name=make_unique_name("output"))
            cpu_start = broker.read_cpu_seconds()
            rounds[runner].append((*run(target), broker.read_cpu_seconds() - cpu_start))
            assert sum(1 for _ in broker.iter_committed_messages(target)) == RECORDS
            # Otherwise the OS would flush the topic to disk during the next runner's timing.
            broker.admin.delete_topics([target])[target].result(60)
    busyhour_seconds, peer_seconds = (np.array(timings[1:]) for timings in rounds.values())
    for runner, seconds in zip(runners, (busyhour_seconds, peer_seconds), strict=True):
        wall, cpu, broker_cpu = np.median(seconds, axis=0) / RECORDS * 1e6
        print(f"{runner:14}{1e6 / wall:8,.0f} records/s; CPU per record: {cpu:.1f} µs", end=", ")
        print(f"and {broker_cpu:.1f} in the broker")
    ratios = peer_seconds[:, 0] / busyhour_seconds[:, 0]
    return {
        name: np.median(ratios),
        f"{name}_min": ratios.min(),
        f"{name}_max": ratios.max(),
        # The ratio on a single core, which the client's threads and the broker would share.
        f"{name}_by_cpu": np.median(
            peer_seconds[:, 1:].sum(axis=1) / busyhour_seconds[:, 1:].sum(axis=1)
        ),
    }
