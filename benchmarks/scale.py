"""One shard from ten to a million series, and 1,000 series over two years.

Each result is CPU time per series-hour, forecasts and refreshes included. A million series need
13 GB of memory; with less, that size is skipped.
"""

import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor

from busyhour.simulator import Network
from busyhour.stream.records import NEVER
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard

HOURS_PER_DAY, HOURS_PER_WEEK = 24, 168
SIZES = (10, 1000, 10_000, 100_000, 1_000_000)
BYTES_PER_SERIES = 16_000  # including the simulator and the output


def _get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _time_series_hour(shard, network, first_hour, hours):
    cpu_seconds = 0.0
    for records in network.iter_batches(first_hour, hours):
        start = time.process_time()
        shard.process_records(records)
        cpu_seconds += time.process_time() - start
    return 1e6 * cpu_seconds / hours / len(network)


def _benchmark_size(cells):
    network, shard = Network(cells), Shard(ModelSettings())
    if cells <= 10_000:
        warmup_hours = timed_hours = 2 * HOURS_PER_WEEK
    else:
        warmup_hours, timed_hours = 4 * HOURS_PER_DAY, HOURS_PER_DAY
    for records in network.iter_batches(0, warmup_hours):
        shard.process_records(records, NEVER)
    microseconds = _time_series_hour(shard, network, warmup_hours, timed_hours)
    print(
        f"{cells:9,} series: {microseconds:5.2f} us each, "
        f"{microseconds * cells / 1e6:8.4f} s per hour; state "
        f"{shard.nbytes / 1e6:7,.0f} MB, peak memory {_get_peak_megabytes():6,.0f} MB",
        flush=True,
    )
    return microseconds


def _benchmark_two_years():
    network, shard = Network(1000), Shard(ModelSettings(holidays="IT"))
    results, quarter_hours = [], 13 * HOURS_PER_WEEK
    for quarter in range(8):
        microseconds = _time_series_hour(shard, network, quarter * quarter_hours, quarter_hours)
        results.append((microseconds, _get_peak_megabytes()))
        print(
            f"quarter {quarter + 1}: {microseconds:.2f} us, state {shard.nbytes / 1e6:.1f} MB, "
            f"peak memory {_get_peak_megabytes():.0f} MB",
            flush=True,
        )
    return [last / first for first, last in zip(results[1], results[-1], strict=True)]


def _run_in_subprocess(job, *arguments):
    """Call `job` with `arguments` in a new process, which isolates its peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def run_benchmark() -> dict[str, float]:
    """Return microseconds per series-hour by size, and time and memory growth over two years."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    sizes = [cells for cells in SIZES if cells * BYTES_PER_SERIES < memory]
    results = {
        f"shard_us_at_{cells}": _run_in_subprocess(_benchmark_size, cells) for cells in sizes
    }
    time_ratio, memory_ratio = _run_in_subprocess(_benchmark_two_years)
    return results | {"two_years_time_growth": time_ratio, "two_years_memory_growth": memory_ratio}


if __name__ == "__main__":
    print(run_benchmark())
