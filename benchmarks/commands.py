"""Each command and input format at 10 to 100,000 series, end to end, with cached kernels.

Hourly files hold two weeks, and the plan's file two years of days. `serve` is timed until its page
is ready. Last, 10,000 series get ten times the history.
`python -m benchmarks.commands 10 1000` runs other sizes.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.files import HOURS, simulate_traffic, time_call, time_command
from benchmarks.kafka_million import read_resident_bytes
from busyhour.consumers.sources.reader import read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.settings import ModelSettings
from tests.support.kafka_harness import start_command

DAYS = 730


def _make_daily_traffic(cells: int, days: int) -> pl.DataFrame:
    rng, rows = np.random.default_rng(3), pl.int_range(cells * days, eager=True)
    growth = rng.normal(0.2, 0.2, (cells, 1)) * np.arange(days) / 365
    values = 100 * np.exp(growth + rng.normal(0, 0.1, (cells, days)))
    dates = pl.Series(np.datetime64("2025-01-01") - np.arange(days, 0, -1).astype("m8[D]"))
    columns = {"series_id": rows // days, "timestamp": dates.gather(rows % days)}
    return pl.DataFrame(columns | {"value": values.ravel()})


def _write_text_formats(day: pl.DataFrame, directory: Path) -> dict[str, Path]:
    """Write the traffic `day` to `directory` in each text format, and return paths by name."""
    paths = {name: directory / name for name in ("units.csv", "nested.json", "query_range.json")}
    day.with_columns(pl.format("{} Gb/s", pl.col("value").round(2))).write_csv(paths["units.csv"])
    paths["nested.json"].write_text(f'{{"data": {{"rows": {day.write_json()}}}}}')
    pairs = pl.concat_list(pl.col("timestamp").dt.epoch("s").cast(str), pl.col("value").cast(str))
    result = [
        {"metric": {"cell": name}, "values": [[int(time), value] for time, value in values]}
        for name, values in day.group_by("series_id").agg(pairs).iter_rows()
    ]
    response = {"status": "success", "data": {"resultType": "matrix", "result": result}}
    paths["query_range.json"].write_text(json.dumps(response))
    return paths


def _time_serve(*arguments: object) -> float:
    start, flags = time.perf_counter(), ("--listen", "127.0.0.1:0")
    with start_command("serve", *arguments, *flags, stderr=subprocess.PIPE) as process:
        assert any("http://127.0.0.1:" in line for line in process.stderr)
        seconds, peak = time.perf_counter() - start, read_resident_bytes(process.pid, "VmHWM")
        process.terminate()
    print(f"{'serve':44}{seconds:9.2f} s {peak / 2**20:26,.0f} MB", flush=True)
    return seconds


def benchmark_size(cells: int, directory: Path, history_multiple: int = 1) -> dict[str, float]:
    """Return the seconds of each command and reader on `cells` series.

    Input files go to `directory`, and `history_multiple` scales their time span.
    """
    hours = history_multiple * HOURS
    print(f"-- {cells:,} series of {hours:,} hours")
    hourly = directory / "hourly.parquet"
    daily = directory / "daily.parquet"
    groups = directory / "groups.parquet"
    simulate_traffic(cells, 0, hours).write_parquet(hourly)
    _make_daily_traffic(cells, history_multiple * DAYS).write_parquet(daily)
    day = simulate_traffic(cells, 0, history_multiple * 24)
    series_ids = day.select(pl.col("series_id").unique())
    series_ids.with_columns(site=pl.int_range(cells) // 3).write_parquet(groups)
    output_flags = "--out", directory / "out.parquet"
    command_arguments = {
        "alarms": (hourly, *output_flags),
        "peaks": (hourly, *output_flags),
        "totals": (hourly, "--groups", groups, *output_flags),
        "plan": (daily, *output_flags),
    }
    seconds = {}
    for name, arguments in command_arguments.items():
        seconds[name], _ = time_command(name, name, *arguments)
    seconds["serve"] = _time_serve(hourly, "--groups", groups)
    for name, path in _write_text_formats(day, directory).items():
        seconds[name] = time_call(
            f"reading {name}",
            lambda p=path: read_traffic([p], FileSettings(), ModelSettings()),
        )
    return {f"seconds_of_{name}_at_{cells}": elapsed for name, elapsed in seconds.items()}


def run_benchmark(*sizes: int) -> dict[str, float]:
    """Return the timings at each series count in `sizes`, or at the default counts."""
    results = {}
    with TemporaryDirectory() as temp_directory:
        for cells in (10, *(sizes or (10, 1_000, 10_000, 100_000))):  # the first fills the cache
            results |= benchmark_size(cells, Path(temp_directory))
        benchmark_size(10_000, Path(temp_directory), history_multiple=10)
    return results


if __name__ == "__main__":
    run_benchmark(*map(int, sys.argv[1:]))
