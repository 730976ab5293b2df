"""`publish` and `run` as subprocesses, from 10 to 100,000 series in one partition.

Also measures the worker's peak resident memory, including snapshots and a restore, and the time to
restore a partition of 10,000 series after a kill, with the longest replay that the defaults allow.
"""

import re
import time
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.kafka_comparison import publish_traffic
from busyhour.simulator import Network
from busyhour.stream.time.columns import to_utc_times
from tests.support.broker import Broker, wait_until
from tests.support.kafka_harness import CLIENTS, KafkaHarness, WorkerProcess, run_command

RECORDS = 400_000


def write_traffic(path: Path, network: Network, hours: int) -> None:
    """Write the first `hours` hours of `network` to the Parquet file `path`."""
    records = network.generate_records(0, hours)
    ids = pl.Series(network.names).gather(records.series)
    columns = {"series_id": ids, "timestamp": to_utc_times(records.time), "value": records.value}
    pl.DataFrame(columns).write_parquet(path)


def wait_for_exit(worker: WorkerProcess) -> float:
    """Wait for `worker` to exit, and return its peak resident memory in GB.

    This reads /proc, because getrusage would include the parent's peak.
    """
    status, peak = Path(f"/proc/{worker.process.pid}/status"), 0
    while worker.process.poll() is None:
        if match := re.search(r"VmHWM:\s*(\d+)", status.read_text()):
            peak = int(match[1])
        time.sleep(0.02)
    assert worker.process.returncode == 0, worker.log
    return peak * 1024 / 1e9


def benchmark_commands(
    broker: Broker, client: str, cells: int, directory: Path
) -> dict[str, float]:
    """Time `publish` and `run` of `cells` series on `broker` with the Kafka library `client`.

    The input file goes to `directory`.
    """
    harness, file = KafkaHarness(broker, client), directory / f"{cells}.parquet"
    write_traffic(file, Network(cells), RECORDS // cells)
    start_time = time.perf_counter()
    kafka = "--brokers", broker.address, "--client", client, "--topic", harness.topic
    assert run_command("publish", file, *kafka)[0] == 0
    publish_end_time = time.perf_counter()
    peak = wait_for_exit(harness.spawn_worker("--until-idle"))
    results = {
        "publish_seconds": publish_end_time - start_time,
        "run_seconds": time.perf_counter() - publish_end_time,
    }
    if cells == 100_000:
        publish_traffic(broker, harness.topic, Network(cells), RECORDS // cells, 1)
        results["run_peak_gb"] = max(peak, wait_for_exit(harness.spawn_worker("--until-idle")))
    return {f"{name}_{cells}_{client}": value for name, value in results.items()}


def count_group_members(broker: Broker, group_id: str) -> int:
    """Return the number of members that `broker` has in the consumer group `group_id`."""
    return len(broker.admin.describe_consumer_groups([group_id])[group_id].result(60).members)


def benchmark_restore(broker: Broker, directory: Path) -> dict[str, float]:
    """Return each client's seconds to restore from `broker`. Files go to `directory`."""
    network, history_hours, replay_hours = Network(10_000), 24 * 29, 20
    harness = KafkaHarness(broker, "librdkafka", session_seconds=3, transaction_seconds=3)
    write_traffic(history := directory / "history.parquet", network, history_hours)
    publish_traffic(broker, harness.topic, network, history_hours, replay_hours)
    with harness.spawn_worker("--history", history, snapshot_records=10**9) as worker:
        record_count = replay_hours * len(network)
        worker.wait_until(lambda: worker.read_metric("records_total") == record_count, 600)
    results = {}
    for client in CLIENTS:
        # The killed worker's session must expire first, or the timing would include it.
        wait_until(lambda: count_group_members(broker, harness.kafka.group_id) == 0)
        with harness.spawn_worker(client=client, snapshot_records=10**9) as worker:
            worker.wait_until(lambda worker=worker: worker.find_log_events("live"))
        # Timed from the connection, which slightly precedes the partition assignment.
        joined, live = (worker.find_log_events(name)[0]["time"] for name in ("connected", "live"))
        seconds = (datetime.fromisoformat(live) - datetime.fromisoformat(joined)).total_seconds()
        results[f"restore_seconds_10000_{client}"] = seconds
    return results


def run_benchmark() -> dict[str, float]:
    """Return the restore times, command times and peak memory for each client."""
    with TemporaryDirectory() as temp_directory, Broker(Path(temp_directory, "kafka")) as broker:
        results = benchmark_restore(broker, Path(temp_directory))
        for cells in (10, 1000, 100_000):
            for client in CLIENTS:
                results |= benchmark_commands(broker, client, cells, Path(temp_directory))
    print(f"Each publish and run processed {RECORDS:,} records.")
    return results


if __name__ == "__main__":
    for name, value in run_benchmark().items():
        print(f"{name:44}{value:8.2f}")
