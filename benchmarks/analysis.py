"""`cluster` and `backtest` at 10, 1,000 and 100,000 series of two weeks each, timed end to end.

`python -m benchmarks.analysis 10 1000` runs other sizes.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.files import HOURS, simulate_traffic, time_command


def benchmark_size(cells: int) -> dict[str, tuple[float, float]]:
    """Return each command's seconds and peak megabytes on `cells` series."""
    print(f"-- {cells:,} series, {cells * HOURS:,} records")
    with TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        series, table = directory / "series.parquet", directory / "table.csv"
        rows = simulate_traffic(cells, 0, HOURS)
        rows.write_parquet(series)
        days = rows["value"].to_numpy().reshape(cells, HOURS)[:, :24]
        pl.DataFrame(np.round(days / days.mean(axis=1, keepdims=True), 3)).write_csv(table)
        del rows, days
        output_flags = "--out", directory / "out.csv", "--report", directory / "out.html"
        time_command("cluster --table, 24 columns", "cluster", table, "--table", *output_flags)
        commands = "cluster", "backtest"
        return {name: time_command(name, name, series, *output_flags) for name in commands}


def run_benchmark() -> dict[str, float]:
    """Return ten times the base cost divided by the cost at ten times the size; 1 is linear."""
    benchmark_size(3)  # fills the kernel cache
    *_, base, scaled = map(benchmark_size, (10, 1_000, 10_000, 100_000))
    return {
        f"{name}_{cost}_vs_linear_in_series": 10 * before / after
        for name in base
        for cost, before, after in zip(("time", "memory"), base[name], scaled[name], strict=True)
    }


if __name__ == "__main__":
    if not sys.argv[1:]:
        print(run_benchmark())
    for size in sys.argv[1:]:
        benchmark_size(int(size))
