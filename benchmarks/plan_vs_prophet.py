"""`busyhour plan` on 10,000 series of two years of days, timed end to end, against Prophet.

Prophet is in the dependency group `prophet`. `python -m benchmarks.plan_vs_prophet 100000` times
only `plan`, at other sizes.
"""

import logging
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.files import time_command

DAYS, SERIES, PROPHET_SERIES = 731, 10_000, 8


def make_daily_peaks(series: int) -> pl.DataFrame:
    """Simulate `series` series with growth, yearly and weekly seasons, a random walk and noise."""
    rng, days = np.random.default_rng(0), np.arange(DAYS, dtype=np.float32)
    growth, amplitude, size = rng.uniform(0, [[0.5], [0.3], [5]], (3, series)).astype(np.float32)
    logs = 0.01 * rng.standard_normal((series, DAYS), np.float32).cumsum(axis=1)
    logs += 0.1 * rng.standard_normal((series, DAYS), np.float32) + 0.1 * (days % 7 < 5)
    logs += size[:, None] + np.outer(growth, days / 365) + np.outer(amplitude, np.sin(days / 58.1))
    rows = pl.int_range(series * DAYS, dtype=pl.UInt32, eager=True)
    names = [f"cell-{number:06}" for number in range(series)]
    dates = pl.Series(np.datetime64("2023-01-02") + np.arange(DAYS))
    return pl.DataFrame(
        {
            "series_id": pl.Series(names, dtype=pl.Categorical).gather(rows // DAYS),
            "timestamp": dates.gather(rows % DAYS),
            "value": np.exp(logs).ravel(),
        }
    )


def get_cpu_seconds() -> float:
    """Return the CPU seconds of this process and its children. Prophet fits in a child."""
    return sum(os.times()[:4])


def time_plan(series: int) -> float:
    """Return the CPU seconds of `plan` on `series` series, with capacities and all outputs."""
    with TemporaryDirectory() as temp_directory:
        rows, directory = make_daily_peaks(series), Path(temp_directory)
        rows.write_parquet(traffic := directory / "traffic.parquet")
        capacities = rows[DAYS - 1 :: DAYS].select("series_id", capacity=1.5 * pl.col("value"))
        capacities.write_csv(capacity_path := directory / "capacity.csv")
        del rows
        options = "--capacity-file", capacity_path, "--out", directory / "plan.parquet"
        start = get_cpu_seconds()
        time_command(f"plan, {series:,} series", "plan", traffic, *options)
        return get_cpu_seconds() - start


def time_prophet() -> float:
    """Return Prophet's median CPU seconds to fit a series and forecast a year, with defaults."""
    from prophet import Prophet

    logging.getLogger("cmdstanpy").disabled = True
    seconds = []
    for series_frame in make_daily_peaks(PROPHET_SERIES).partition_by("series_id"):
        history = series_frame.select(ds="timestamp", y="value").to_pandas()
        start = get_cpu_seconds()
        model = Prophet().fit(history)
        model.predict(model.make_future_dataframe(364, include_history=False))
        seconds.append(get_cpu_seconds() - start)
    print(f"{'Prophet, one series':44}{np.median(seconds):9.3f} s of CPU")
    return float(np.median(seconds))


def run_benchmark() -> dict[str, float]:
    """Return the speedup per series over Prophet."""
    time_plan(20)  # fills the kernel cache
    seconds = time_plan(SERIES)
    return {"plan_vs_prophet": time_prophet() / (seconds / SERIES)}


if __name__ == "__main__":
    if not sys.argv[1:]:
        print(run_benchmark())
    for size in sys.argv[1:]:
        time_plan(int(size))
