"""`forecast` on 100,000 series of two weeks: wall time on one core over that on two.

`python -m benchmarks.file_two_cores 20000` runs another size. CPU affinity requires Linux.
"""

import os
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.files import HOURS, simulate_traffic, time_command

ROUNDS = 3


def run_benchmark(cells: int = 100_000) -> dict[str, float]:
    """Return the median speedup from a second core on `cells` series."""
    cpu_ids, ratios = sorted(os.sched_getaffinity(0)), []
    with TemporaryDirectory() as temp_directory:
        path = Path(temp_directory, "in.parquet")
        output_path = Path(temp_directory, "out.parquet")
        arguments = "forecast", path, "--out", output_path
        simulate_traffic(10, 0, HOURS).write_parquet(path)
        time_command("filling the kernel cache", *arguments)
        simulate_traffic(cells, 0, HOURS).write_parquet(path)

        def run_on_cores(cores: int) -> tuple[float, pl.DataFrame]:
            os.sched_setaffinity(0, cpu_ids[:cores])  # the command inherits it
            seconds, _ = time_command(f"on {cores} of the cores", *arguments)
            return seconds, pl.read_parquet(output_path)

        for _ in range(ROUNDS):
            one_core_seconds, expected = run_on_cores(1)
            two_core_seconds, actual = run_on_cores(2)
            assert expected.equals(actual)
            ratios.append(one_core_seconds / two_core_seconds)
    print(f"from {min(ratios):.2f} to {max(ratios):.2f}")
    return {"file_two_cores": median(ratios)}


if __name__ == "__main__":
    print(run_benchmark(*map(int, sys.argv[1:])))
