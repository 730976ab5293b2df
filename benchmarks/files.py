"""`forecast`, the reader and `Forecaster` at 10, 1,000 and 100,000 series of two weeks each.

The files are stored series by series. Commands are timed end to end, including start-up, with
cached kernels. `python -m benchmarks.files 10 1000` runs other sizes.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from busyhour import Forecaster
from busyhour.consumers.sources.reader import read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.simulator import Network
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.columns import to_utc_times
from tests.support.datasets import REAL_DATA_DIRECTORY

HOURS = 336
LTE_CELLS = REAL_DATA_DIRECTORY / "lte_cells.parquet"
_REPOSITORY = Path(__file__).resolve().parents[1]
# A child inherits its parent's peak RSS, so a small wrapper process starts the command.
_RESOURCE_WRAPPER = """
import resource, subprocess, sys, time
start = time.perf_counter()
process = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
if process.returncode:
    sys.exit(process.stderr.decode())
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def time_process(label: str, *arguments: object, rounds: int = 1) -> tuple[float, float, float]:
    """Run Python with `arguments`, and return its wall seconds, CPU seconds and peak megabytes.

    The result is the fastest of `rounds` runs, and is printed with `label`.
    """
    argv = [sys.executable, "-c", _RESOURCE_WRAPPER, sys.executable, *map(str, arguments)]
    search_path = filter(None, [str(_REPOSITORY), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}
    runs = [subprocess.check_output(argv, env=environment).split() for _ in range(rounds)]
    seconds, cpu, peak = min(tuple(map(float, run)) for run in runs)
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{label:44}{seconds:9.2f} s {cpu:8.2f} s of CPU {megabytes:8,.0f} MB", flush=True)
    return seconds, cpu, megabytes


def time_command(label: str, *arguments: object, rounds: int = 1) -> tuple[float, float]:
    """Run `busyhour` with `arguments`, and return its wall seconds and peak megabytes.

    `label` and `rounds` are as in `time_process`.
    """
    seconds, _, megabytes = time_process(label, "-m", "busyhour", *arguments, rounds=rounds)
    return seconds, megabytes


def time_call(label: str, job: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the mean wall seconds of `repeat_count` calls of `job`, and print it with `label`."""
    start = time.perf_counter()
    for _ in range(repeat_count):
        job()
    seconds = (time.perf_counter() - start) / repeat_count
    print(f"{label:44}{1000 * seconds:11,.2f} ms", flush=True)
    return seconds


def simulate_traffic(cells: int, first_hour: int, hours: int) -> pl.DataFrame:
    """Return `hours` hours of `cells` series from `first_hour`, ordered by series."""
    network = Network(cells, seed=11)
    times = to_utc_times(Network(1).generate_records(first_hour, hours).time)
    rows = pl.int_range(cells * hours, dtype=pl.UInt32, eager=True)
    return pl.DataFrame(
        {
            "series_id": pl.Series(network.names).gather(rows // hours),
            "timestamp": times.gather(rows % hours),
            "value": network.generate_traffic(first_hour, hours).T.ravel(),
        }
    )


def benchmark_size(cells: int, directory: Path) -> None:
    """Print the timings for `cells` series, with input and output files in `directory`."""
    print(f"-- {cells:,} series, {cells * HOURS:,} records")
    history, hour = simulate_traffic(cells, 0, HOURS), simulate_traffic(cells, HOURS, 1)
    parquet, csv, latest = directory / "in.parquet", directory / "in.csv", directory / "hour.csv"
    history.write_parquet(parquet)
    history.write_csv(csv)
    hour.write_csv(latest)
    output, state = ("--out", directory / "out.parquet"), ("--state", directory / f"state{cells}")
    last_day = "--since", history["timestamp"][-24].isoformat()
    time_command("forecast, Parquet", "forecast", parquet, *output)
    time_command("forecast, CSV to CSV", "forecast", csv, "--out", directory / "out.csv")
    time_command(
        "forecast --since the last day, --state", "forecast", parquet, *output, *last_day, *state
    )
    time_command("forecast --state, one more hour", "forecast", latest, *output, *state)
    for path in parquet, csv:
        time_call(
            f"reading {path.suffix}",
            lambda p=path: read_traffic([p], FileSettings(), ModelSettings()),
        )

    forecaster, name, in_pandas = Forecaster(), hour["series_id"][0], hour.to_pandas()
    time_call("Forecaster.update, the history", lambda: forecaster.update(history))
    time_call("Forecaster.update, an hour in pandas", lambda: forecaster.update(in_pandas))
    time_call("Forecaster.forecast", forecaster.forecast)
    time_call("Forecaster.forecast, one series", lambda: forecaster.forecast(name), 10)
    records = simulate_traffic(cells, HOURS + 1, -(-1000 // cells)).sort("timestamp").iter_rows()
    time_call("Forecaster.update_one", lambda: forecaster.update_one(*next(records)), 1000)
    time_call("Forecaster.save", lambda: forecaster.save(directory / "saved"))
    time_call("Forecaster.load", lambda: Forecaster.load(directory / "saved"))


def measure_scaling(directory: Path) -> dict[str, float]:
    """Return the scaling efficiency of `forecast` in series count and in history length.

    Each is ten times the base cost divided by the cost at ten times the size, so 1 is linear. Files
    go to `directory`.
    """
    costs = {}
    for cells, hours in (5_000, HOURS), (50_000, HOURS), (5_000, 10 * HOURS):
        simulate_traffic(cells, 0, hours).write_parquet(path := directory / "in.parquet")
        label = f"forecast, {cells:,} series of {hours:,} hours"
        costs[cells, hours] = time_command(
            label, "forecast", path, "--out", directory / "out.parquet"
        )
    base, *larger = costs.values()
    return {
        f"forecast_{cost}_vs_linear_in_{dimension}": 10 * before / after
        for dimension, scaled in zip(("series", "history"), larger, strict=True)
        for cost, before, after in zip(("time", "memory"), base, scaled, strict=True)
    }


def benchmark_startup(directory: Path) -> None:
    """Print the start-up times with and without cached kernels. Files go to `directory`."""
    simulate_traffic(10, 0, HOURS).write_parquet(small := directory / "in.parquet")
    output = "--out", directory / "out.parquet"
    time_command("--help", "--help", rounds=5)
    os.environ["NUMBA_CACHE_DIR"] = str(directory / "kernels")
    time_command("forecast, compiling", "forecast", small, *output)
    del os.environ["NUMBA_CACHE_DIR"]
    # Loads the kernels for files and for frames.
    Forecaster().update(small).update(simulate_traffic(10, HOURS, 1).to_pandas()).forecast()
    if LTE_CELLS.exists():
        time_command("forecast, lte_cells", "forecast", LTE_CELLS, *output, rounds=3)


def run_benchmark() -> dict[str, float]:
    """Print all timings, and return the results of `measure_scaling`."""
    with TemporaryDirectory() as temp_directory:
        benchmark_startup(Path(temp_directory))
        for cells in 10, 1_000, 100_000:
            benchmark_size(cells, Path(temp_directory))
        return measure_scaling(Path(temp_directory))


if __name__ == "__main__":
    if not sys.argv[1:]:
        print(run_benchmark())
    for size in sys.argv[1:]:
        with TemporaryDirectory() as temp_directory:
            benchmark_size(int(size), Path(temp_directory))
