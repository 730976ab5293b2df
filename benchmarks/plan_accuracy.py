"""Accuracy of plans on real traffic: error by pooling mode, and calibration of probabilities."""

import numpy as np

from busyhour.analysis.weekly import compute_weekly_loads
from busyhour.consumers.sources.reader import read_frame, read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.planning.backtest import compute_errors, iter_hindcasts
from busyhour.stream.planning.projection import project_loads
from busyhour.stream.planning.risk import compute_exceedance_probabilities
from busyhour.stream.planning.robust import FloatArray, count_valid
from busyhour.stream.settings import ModelSettings
from tests.support.datasets import REAL_DATA_DIRECTORY

DATASETS = ("lte_cells", "cesnet_flows", "auckland", "wikimedia_daily", "ixp_daily", "one_cell")
POOLINGS = ("alone", "pool", "regimes")
WEEKS, ORIGINS, DRAWS = 26, 15, 10
PROBABILITIES = (0.1, 0.5, 0.9)


def read_weekly_loads(name: str) -> FloatArray:
    """Return the weekly loads of the dataset `name`, with shape (series, weeks)."""
    path = REAL_DATA_DIRECTORY / f"{name}.parquet"
    traffic = read_traffic([path], FileSettings(), ModelSettings(), daily=True)
    if name == "ixp_daily":  # the years in which all nine exchanges report
        end_time = np.datetime64("2020-02-17", "s").astype(int)
        frame = traffic.to_frame().filter(traffic.time < end_time)
        traffic, _ = read_frame(frame, FileSettings(), ModelSettings(), daily=True)
    return compute_weekly_loads(traffic).loads


def choose_origins(loads: FloatArray, horizon_weeks: int) -> list[int]:
    """Return evenly spaced week indices of `loads`, each followed by `horizon_weeks` weeks."""
    return np.unique(np.linspace(10, loads.shape[1] - horizon_weeks, ORIGINS).astype(int)).tolist()


def compute_relative_error(loads: FloatArray, pooling: str) -> float:
    """Return the plan's error on `loads` under `pooling`, relative to last month's mean."""
    trials = compute_errors(
        iter_hindcasts(loads, choose_origins(loads, 13), WEEKS, 80, pooling=pooling)
    )
    return float(trials.plan.mean() / trials.last_month.mean())


def compute_observed_frequencies(loads: FloatArray) -> list[float]:
    """Return the exceedance frequency in `loads` for each of PROBABILITIES, within 0.05.

    Capacities are drawn uniformly from one to two times the last week's load.
    """
    rng, probabilities, exceeded = np.random.default_rng(0), [], []
    for _, past, future, *_ in iter_hindcasts(loads, choose_origins(loads, WEEKS), WEEKS, 80):
        projection = project_loads(past, WEEKS)
        forecast, scale = projection.forecast, projection.scale
        is_scorable = (past[:, -1] > 0) & (count_valid(future) >= 20)
        for capacity in past[:, -1] * rng.uniform(1, 2, (DRAWS, len(past))):
            by_week = compute_exceedance_probabilities(forecast, scale, capacity)
            probabilities.append(by_week[is_scorable, -1])
            exceeded.append((future > capacity[:, None]).any(axis=1)[is_scorable])
    probabilities, exceeded = np.concatenate(probabilities), np.concatenate(exceeded)
    return [
        exceeded[np.abs(probabilities - probability) <= 0.05].mean()
        for probability in PROBABILITIES
    ]


def run_benchmark() -> dict[str, float]:
    """Print a table by dataset, and return the gain of regimes over the other pooling modes."""
    if not REAL_DATA_DIRECTORY.is_dir():
        print(f"skipped: no real traffic in {REAL_DATA_DIRECTORY}")
        return {}
    print(
        "| set |",
        *(f"{pooling} |" for pooling in POOLINGS),
        *(f"{probability:.0%} |" for probability in PROBABILITIES),
    )
    rows = {}
    for name in DATASETS:
        loads = read_weekly_loads(name)
        rows[name] = [
            *(compute_relative_error(loads, pooling) for pooling in POOLINGS),
            *compute_observed_frequencies(loads),
        ]
    errors, shares = np.hsplit(np.array([*rows.values()]), 2)
    rows["all"] = [*np.exp(np.log(errors).mean(axis=0)), *shares.mean(axis=0)]
    for name, row in rows.items():
        print(f"| {name} |", *(f"{x:.3f} |" for x in row[:3]), *(f"{x:.0%} |" for x in row[3:]))
    alone, pool, regimes = rows["all"][:3]
    return {"plan_regimes_vs_alone": alone / regimes, "plan_regimes_vs_pool": pool / regimes}


if __name__ == "__main__":
    run_benchmark()
