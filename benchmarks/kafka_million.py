"""A large network through a real broker, two workers and the viewer, with one worker killed.

The other worker takes over. This is a load test with no peer, so `make bench` excludes it.
Allow 2 KB of disk for each series and hour, and 30 KB for each series' snapshots.
"""

import argparse
import json
import re
import sys
import time
import urllib.request
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from benchmarks.kafka_comparison import publish_traffic
from busyhour.simulator import Network
from tests.support.broker import Broker, find_free_port, wait_until
from tests.support.kafka_harness import (
    CLIENTS,
    KafkaHarness,
    WorkerProcess,
    format_hour,
    start_command,
)

SERIES_PER_PARTITION = 25_000
TIMEOUT_SECONDS = 1800


class ForecastKey(msgspec.Struct):
    """The fields that identify a forecast message."""

    series_id: str
    origin: str


def read_resident_bytes(pid: int, field: str = "VmRSS") -> int:
    """Return the memory `field` of /proc/PID/status for the process `pid`, in bytes."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


class Deployment(ExitStack):
    """The workers and viewer of a load test. They are killed when the context exits.

    Args:
        broker: The running Kafka broker.
        client: The name of the Kafka client library.
        series: The number of simulated series.
        first_hour: The first simulated hour that gets forecasts.
    """

    def __init__(self, broker: Broker, client: str, series: int, first_hour: int) -> None:
        super().__init__()
        self.network, self.sent_count = Network(series), 0
        partitions = max(2, series // SERIES_PER_PARTITION)
        self.harness = KafkaHarness(broker, client, partitions, emit_since=format_hour(first_hour))
        self.workers: list[WorkerProcess] = []
        consumer = broker.create_consumer(self.harness.kafka.group_id)
        self._group_consumer = self.enter_context(closing(consumer))
        self._partitions = broker.list_topic_partitions(self.harness.topic)

    def start_worker(self) -> None:
        """Start a worker, and wait until all workers are ready."""
        worker = self.enter_context(self.harness.spawn_worker())
        self.workers.append(worker)
        worker.wait_until(lambda: worker.find_log_events("live"), TIMEOUT_SECONDS)
        self.wait_until(self._are_workers_ready)

    def _are_workers_ready(self) -> bool:
        return all(worker.http_get("/readyz")[0] == 200 for worker in self.workers)

    def start_viewer(self) -> None:
        """Start the viewer, and wait until it is connected to Kafka."""
        self._viewer_address, kafka = f"127.0.0.1:{find_free_port()}", self.harness.kafka
        flags = ["--brokers", kafka.brokers, "--client", kafka.client]
        flags += ["--listen", self._viewer_address]
        flags += ["--history-hours", "24"]  # a week of a million series takes over 7 GB
        self.viewer = start_command("serve", *flags, "--output-topic", self.harness.output)
        self.callback(self.enter_context(self.viewer).kill)
        self.wait_until(lambda: self.read_viewer_metric("viewer_connected"))

    def read_viewer_metric(self, name: str) -> float:
        """Return the viewer's metric `name`, or 0 while its port is closed."""
        assert self.viewer.poll() is None, "the viewer process has exited"
        with (
            suppress(OSError),
            urllib.request.urlopen(f"http://{self._viewer_address}/metrics") as response,
        ):
            return float(re.search(rf"^busyhour_{name} (.*)", response.read().decode(), re.M)[1])
        return 0

    def send_traffic(self, first_hour: int, hours: int) -> None:
        """Publish `hours` hours of traffic from `first_hour`."""
        broker, topic = self.harness.broker, self.harness.topic
        self.sent_count += publish_traffic(broker, topic, self.network, first_hour, hours)

    def count_committed_records(self) -> int:
        """Return the sum of the group's committed offsets."""
        partitions = self._group_consumer.committed(self._partitions, 60)
        return sum(max(0, partition.offset) for partition in partitions)

    def wait_until(self, condition) -> None:
        """Wait until `condition` returns true, and fail if a worker exits."""

        def check_condition():
            time.sleep(0.2)  # polls less often, to leave the CPU to the workers
            for worker in self.workers:
                assert worker.process.poll() is None, worker.log
            return condition()

        wait_until(check_condition, TIMEOUT_SECONDS)

    def count_forecasts(self, hours: range) -> np.ndarray:
        """Return the committed message counts in `hours`, with shape (hours, series)."""
        row = {format_hour(hour): number for number, hour in enumerate(hours)}
        column = {name: number for number, name in enumerate(self.network.names)}
        counts = np.zeros((len(row), len(column)), np.int32)
        decode = msgspec.json.Decoder(ForecastKey).decode
        for message in self.harness.broker.iter_committed_messages(self.harness.output):
            forecast_key = decode(message.value())
            counts[row[forecast_key.origin], column[forecast_key.series_id]] += 1
        return counts


def run_load_test(deployment: Deployment, hours: range) -> dict[str, float]:
    """Send `hours` through `deployment`, and return latencies, memory use and message counts."""
    series, results, seconds = len(deployment.network), {}, []
    deployment.start_worker()
    # At this point the worker holds every partition, but no series.
    baseline_bytes = read_resident_bytes(deployment.workers[0].process.pid)
    deployment.start_worker()
    deployment.start_viewer()
    deployment.send_traffic(0, hours.start)
    deployment.wait_until(lambda: deployment.count_committed_records() == deployment.sent_count)
    warmup_count = deployment.sent_count
    for hour in hours:
        start_time, previous_count = time.monotonic(), deployment.sent_count
        is_kill_hour = hour == hours[len(hours) // 2]
        deployment.send_traffic(hour, 1)
        if is_kill_hour:
            deployment.workers.pop().kill_process()
            lag = deployment.sent_count - deployment.count_committed_records()
            results["uncommitted_share_at_kill"] = lag / (deployment.sent_count - previous_count)
        deployment.wait_until(lambda: deployment.count_committed_records() == deployment.sent_count)
        output_seconds = time.monotonic() - start_time
        deployment.wait_until(
            lambda: (
                deployment.read_viewer_metric("viewer_messages_total")
                >= deployment.sent_count - warmup_count
            )
        )
        viewer_seconds = time.monotonic() - start_time
        latencies = f"committed in {output_seconds:.1f} s, served in {viewer_seconds:.1f} s"
        print(f"hour {hour}: {latencies}", flush=True)
        if not is_kill_hour:
            seconds.append((output_seconds, viewer_seconds))
            continue
        (survivor,) = deployment.workers
        deployment.wait_until(
            lambda survivor=survivor: survivor.read_metric("series") >= 0.99 * series
        )
        results["seconds_with_kill"] = output_seconds
        series_bytes = read_resident_bytes(survivor.process.pid) - baseline_bytes
        results["worker_kb_per_series"] = series_bytes / series / 1e3
        results["worker_empty_gb"] = baseline_bytes / 1e9
        results["worker_peak_gb"] = read_resident_bytes(survivor.process.pid, "VmHWM") / 1e9
    output_seconds, viewer_seconds = np.array(seconds).T
    surplus = deployment.count_forecasts(hours)
    for row, hour in zip(surplus, hours, strict=True):
        row[deployment.network.generate_records(hour).series] -= 1
    return results | {
        "seconds_median": np.median(output_seconds),
        "seconds_max": output_seconds.max(),
        "viewer_seconds_max": viewer_seconds.max(),
        "viewer_series": deployment.read_viewer_metric("cells"),
        "viewer_peak_gb": read_resident_bytes(deployment.viewer.pid, "VmHWM") / 1e9,
        "forecasts_expected": deployment.sent_count - warmup_count,
        "lost": np.sum(surplus < 0),
        "duplicated": np.sum(surplus > 0),
    }


def main() -> None:
    """Run the load test, and exit with 1 if a forecast was lost or duplicated."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kafka_million", description=__doc__)
    parser.add_argument("series", nargs="?", type=int, default=1_000_000)
    parser.add_argument("--hours", type=int, default=6)
    parser.add_argument("--warmup", type=int, default=0, help="initial hours with no forecasts")
    parser.add_argument("--client", choices=CLIENTS, default="librdkafka")
    options = parser.parse_args()
    with (
        TemporaryDirectory() as directory,
        Broker(directory) as broker,
        Deployment(broker, options.client, options.series, options.warmup) as deployment,
    ):
        results = run_load_test(deployment, range(options.warmup, options.warmup + options.hours))
    print(json.dumps({name: round(float(n), 2) for name, n in results.items()}, indent=2))
    sys.exit(1 if results["lost"] or results["duplicated"] else 0)


if __name__ == "__main__":
    main()
