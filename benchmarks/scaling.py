"""Checks that ten times the series or the history costs at most twelve times the time and memory.

Each row is one process, timed end to end with cached kernels. The histories are short, so that
100,000 series take seconds. The second largest size also runs with ten times the history.
`python -m benchmarks.scaling --rows incidents prometheus --sizes 10 1000` runs a selection.
"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack, chdir
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl

from benchmarks.files import simulate_traffic, time_process
from tests.support.prometheus import PrometheusServer

MAX_RATIO = 12
SIZES = 10, 1_000, 10_000, 100_000
HOURS, PROMETHEUS_HOURS = 30, 12
INCIDENT_HOURS = 80  # a series is scored from its fourth day
FIRST_HOURS, LATER_FILE_COUNT = 3, 3  # of the followed directory, which gets a file an hour

_COMMAND, _OUTPUT = ("-m", "busyhour"), ("--out", "out.parquet")
_JOB = "-m", "benchmarks.scaling_jobs"
_HISTORY = "history/traffic.parquet"
# The arguments of Python for each row. `{url}`, `{until}` and `{days}` describe the Prometheus.
ROWS = {
    "incidents": (*_COMMAND, "incidents", "long.parquet", "--groups", "groups.parquet", *_OUTPUT),
    "changes": (*_COMMAND, "forecast", "changed.parquet", "--changes", "changes.csv", *_OUTPUT),
    "kpis": (*_COMMAND, "incidents", "kpis.parquet", "--groups", "kpi_groups.parquet", *_OUTPUT,
             "--value-column", "volume_gb", "--value-column", "success_rate"),
    "cross_validate": (*_JOB, "cross_validate"),
    "serve_follow": (*_JOB, "start_service"),
    "publish_follow": (*_JOB, "read_for_publisher"),
    "directory": (*_JOB, "follow_directory"),
    "prometheus": (*_COMMAND, "forecast", "--prometheus", "{url}", "--query", "load",
                   "--until", "{until}", "--history-days", "{days}", *_OUTPUT),
    "prometheus_follow": (*_JOB, "follow_prometheus", "{url}", "{until}", "{days}"),
}  # fmt: skip


class Size(NamedTuple):
    """The number of series, and the multiple of the base history."""

    series_count: int
    history_multiple: int = 1

    def __str__(self) -> str:
        return f"{self.series_count:,} series" + ", 10 x history" * (self.history_multiple > 1)


def _write_changes(traffic: pl.DataFrame, cells: pl.DataFrame, midnight: datetime) -> None:
    """Write changes of 0.3% of `cells` at `midnight`, and `traffic` as it is with those changes."""
    cell = pl.col("series_id")
    kinds = pl.DataFrame(
        {"change": ["rename", "split", "split", "retire"], "suffix": ["n", "a", "b", None]}
    )
    changes = (
        pl.concat(
            cells.gather_every(1000, offset).with_columns(change=pl.lit(change))
            for offset, change in enumerate(["rename", "split", "retire"])
        )
        .join(kinds, on="change")
        .select(cell, "change", date=midnight.date(), successor=cell + pl.col("suffix"))
    )
    changes.write_csv("changes.csv")
    is_changed = cell.is_in(changes["series_id"].implode()) & (pl.col("timestamp") >= midnight)
    successors = traffic.filter(is_changed).join(changes.drop_nulls(), on="series_id")
    successors = successors.with_columns(series_id="successor").select(traffic.columns)
    pl.concat([traffic.filter(~is_changed), successors]).write_parquet("changed.parquet")


def _write_files(size: Size) -> None:
    """Write the input files of `size` to the current directory."""
    hours, cell = HOURS * size.history_multiple, pl.col("series_id")
    traffic = simulate_traffic(size.series_count, 0, hours)
    times, cells = traffic["timestamp"][:hours], traffic.select(cell.gather_every(hours))
    for name in "history", "exports", "later":
        Path(name).mkdir()
    traffic.write_parquet(_HISTORY)
    long_hours = INCIDENT_HOURS * size.history_multiple
    simulate_traffic(size.series_count, 0, long_hours).write_parquet("long.parquet")
    groups = cells.with_columns(site=pl.row_index() // 3, region=pl.row_index() // 300)
    groups.write_parquet("groups.parquet")

    # Two measures of half of the cells are the same number of series.
    groups.head(len(groups) // 2).write_parquet("kpi_groups.parquet")
    kpis = traffic.head(len(traffic) // 2).rename({"value": "volume_gb"})
    kpis.with_columns(success_rate=99 + pl.col("volume_gb").sin()).write_parquet("kpis.parquet")

    _write_changes(traffic, cells, times[24])

    first_times = times[: FIRST_HOURS + LATER_FILE_COUNT * size.history_multiple]
    first_hours = traffic.filter(pl.col("timestamp") <= first_times[-1])
    for hour, time in enumerate(first_times):
        directory = "exports" if hour < FIRST_HOURS else "later"
        first_hours.filter(timestamp=time).write_csv(f"{directory}/{hour:03}.csv")


def _start_prometheus(size: Size, servers: ExitStack) -> dict[str, object]:
    """Start a server of `size` that `servers` will stop, and return the placeholders of `ROWS`."""
    hours = PROMETHEUS_HOURS * size.history_multiple
    traffic = simulate_traffic(size.series_count, 0, hours)
    labels = pl.col("series_id"), pl.row_index() // (3 * hours)
    samples = traffic.select(
        pl.format('load{{cell="{}",site="{}"}}', *labels).alias("selector"),
        pl.col("timestamp").dt.epoch("s"),
        pl.col("value"),
    )
    server = servers.enter_context(PrometheusServer(Path.cwd(), samples.iter_rows()))
    until = traffic["timestamp"][-1] + timedelta(hours=1)
    return {"url": server.url, "until": until.isoformat(), "days": hours // 24 + 1}


def _iter_costs(rows: list[str], size: Size) -> Iterator[tuple[str, tuple[float, float, float]]]:
    """Yield each of `rows` with its wall seconds, CPU seconds and megabytes at `size`."""
    with TemporaryDirectory() as directory, chdir(directory), ExitStack() as servers:
        _write_files(size)
        placeholders = {}
        for row in rows:
            if "{url}" in ROWS[row] and not placeholders:
                placeholders = _start_prometheus(size, servers)
            arguments = [argument.format(**placeholders) for argument in ROWS[row]]
            yield row, time_process(f"{row}, {size}", *arguments)


def measure_ratios(rows: list[str], series_counts: list[int]) -> dict[str, float]:
    """Return the largest ratios of time and of memory over a tenfold step, for each of `rows`.

    The steps are those among `series_counts`, and one of the history.
    """
    sizes = [Size(count) for count in sorted(series_counts)]
    steps = [(a, b) for a in sizes for b in sizes if b.series_count == 10 * a.series_count]
    base = sizes[-2:][0]
    steps.append((base, base._replace(history_multiple=10)))
    print("-- warming the caches")
    list(_iter_costs(rows, Size(10)))
    costs = {}
    for size in *sizes, steps[-1][1]:
        print(f"-- {size}")
        costs[size] = dict(_iter_costs(rows, size))
    ratios: dict[str, float] = {}
    for small, large in steps:
        print(f"-- {large} over {small}: time, CPU time, memory")
        for row in rows:
            pairs = zip(costs[large][row], costs[small][row], strict=True)
            seconds, cpu, memory = (after / before for after, before in pairs)
            print(f"{row:44}{seconds:9.1f}{cpu:11.1f}{memory:18.1f}")
            for name, ratio in (f"{row}_time_ratio", seconds), (f"{row}_memory_ratio", memory):
                ratios[name] = max(ratios.get(name, 0), ratio)
    return ratios


def run_benchmark() -> dict[str, float]:
    """Return the ratios of every row at the default sizes."""
    return measure_ratios([*ROWS], [*SIZES])


def main() -> None:
    """Run the selected rows and sizes, and exit with 1 if a ratio is over `MAX_RATIO`."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=[*ROWS])
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES, metavar="SERIES")
    options = parser.parse_args()
    ratios = measure_ratios(options.rows, options.sizes)
    if failed := [name for name, ratio in ratios.items() if ratio > MAX_RATIO]:
        sys.exit(f"over {MAX_RATIO}: {', '.join(failed)}")


if __name__ == "__main__":
    main()
