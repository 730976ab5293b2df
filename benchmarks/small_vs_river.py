"""Ten series over two years: learn each hour and forecast the next 24, against river.

The shard is timed on large batches, as from a file or a backlog, and on one hour per call.
"""

import numpy as np
from river.time_series import HoltWinters

from benchmarks.timing import measure_min_seconds
from busyhour.simulator import Network
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard

CELLS, HOURS = 10, 2 * 365 * 24


def run_benchmark() -> dict[str, float]:
    """Return the speedup over river at each batch size."""
    network = Network(CELLS)
    table = network.generate_traffic(0, HOURS).tolist()
    backlog, hourly = (list(network.iter_batches(0, HOURS, size)) for size in (20_000, CELLS))

    def run_shard(batches):
        shard = Shard(ModelSettings())
        forecast_count = sum(len(shard.process_records(records).forecasts) for records in batches)
        assert forecast_count == CELLS * HOURS

    def run_river():
        models = [HoltWinters(alpha=0.1, beta=1e-3, gamma=0.15, seasonality=24) for _ in table[0]]
        for hour, values in enumerate(table):
            for model, value in zip(models, values, strict=True):
                model.learn_one(value)
                if hour >= 48:
                    model.forecast(24)

    seconds = measure_min_seconds(lambda: run_shard(backlog), lambda: run_shard(hourly), run_river)
    batch_us, hourly_us, river_us = 1e6 * np.array(seconds) / (CELLS * HOURS)
    print(f"us per series-hour: batch {batch_us:.1f}, hourly {hourly_us:.1f}, river {river_us:.1f}")
    return {"small_vs_river": river_us / batch_us, "small_hourly_vs_river": river_us / hourly_us}


if __name__ == "__main__":
    print(run_benchmark())
