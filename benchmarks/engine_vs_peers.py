"""10,000 simulated series: learn an hour and forecast the next 24, against river and mlforecast.

The shard is timed over a full week, one hour per batch, so its time includes the bands, the
CF-tree, seven refreshes and a reclustering. River's runs are interleaved with it, and both report
their mean. The peers compute no band, and mlforecast does not learn.
"""

import time

import numpy as np
import polars as pl
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean
from river.time_series import HoltWinters
from threadpoolctl import threadpool_limits

from benchmarks.timing import measure_min_seconds
from busyhour.simulator import Network
from busyhour.stream.records import NEVER
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard

CELLS, HOURS_PER_WEEK = 10_000, 168
WARMUP_HOURS = 3 * HOURS_PER_WEEK
TRAINING_CELLS = 300
RIVER_HOURS = 8  # per simulated day, which takes about as long as the shard's 24 hours


def _make_river_job(network):
    """Return a function that learns and forecasts the next hour of each series in `network`."""
    models = [HoltWinters(alpha=0.1, beta=1e-3, gamma=0.15, seasonality=24) for _ in range(CELLS)]
    hours = iter(network.generate_traffic(0, 48 + 7 * RIVER_HOURS).tolist())
    for _ in range(48):
        for model, value in zip(models, next(hours), strict=True):
            model.learn_one(value)

    def process_hour():
        for model, value in zip(models, next(hours), strict=True):
            model.learn_one(value)
            model.forecast(24)

    return process_hour


def _make_mlforecast_job(network):
    """Return a function that predicts 24 hours of `network`, with trees fitted on a subset."""
    records = network.generate_records(0, 2 * HOURS_PER_WEEK + 48)
    times = (records.time * 1000).astype("datetime64[ms]")
    frame = pl.DataFrame({"unique_id": records.series, "ds": times, "y": records.value})
    trees = LGBMRegressor(objective="l1", n_estimators=300, num_leaves=63, n_jobs=1, verbose=-1)
    model = MLForecast(
        [trees],
        freq="1h",
        lags=[1, 2, 3, 4, 6, 12, 23, 24, 25, 48, 72, 168],
        lag_transforms={1: [RollingMean(24), RollingMean(168)]},
        date_features=["hour", "weekday"],
    )
    model.fit(frame.filter(pl.col("unique_id") < TRAINING_CELLS))
    model.preprocess(frame)  # loads every series, without refitting the trees
    assert len(model.predict(1)) == CELLS
    return lambda: model.predict(24)


def run_benchmark() -> dict[str, float]:
    """Return the shard's speedup over each peer."""
    network, shard = Network(CELLS), Shard(ModelSettings())
    for records in network.iter_batches(0, WARMUP_HOURS):
        shard.process_records(records, NEVER)
    river, mlforecast = _make_river_job(network), _make_mlforecast_job(network)
    reclusterings, shard_seconds, river_seconds = shard.get_summary().reclusterings, [], []
    for day in range(WARMUP_HOURS, WARMUP_HOURS + HOURS_PER_WEEK, 24):
        hours = list(network.iter_batches(day, 24, CELLS))
        with threadpool_limits(1):
            start = time.process_time()
            assert all(len(shard.process_records(records).forecasts) == CELLS for records in hours)
            shard_seconds.append((time.process_time() - start) / 24)
        for _ in range(RIVER_HOURS):
            river_seconds += measure_min_seconds(river, rounds=1)
    assert shard.get_summary().reclusterings > reclusterings

    seconds = {"busyhour": np.mean(shard_seconds), "river": np.mean(river_seconds)}
    (seconds["mlforecast"],) = measure_min_seconds(mlforecast, rounds=2)
    for name, elapsed in seconds.items():
        print(f"{name:12}{1e6 * elapsed / CELLS:8.2f} us per series-hour")
    busyhour_seconds = seconds.pop("busyhour")
    return {f"engine_vs_{peer}": elapsed / busyhour_seconds for peer, elapsed in seconds.items()}


if __name__ == "__main__":
    print(run_benchmark())
