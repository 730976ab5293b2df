"""The highest weekly day-ahead error of any series, relative to the worse of two naive forecasts.

A mean over series hides one whose forecasts diverge. This scores every 7-day window after a
dataset's first two weeks, forecast from each midnight in UTC, against "yesterday" and "last week".
It fails if any ratio exceeds MAX_ERROR_RATIO.
"""

import sys

import numpy as np

from busyhour.consumers.sources.reader import read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.settings import ModelSettings
from tests.support.datasets import DATASETS, REAL_DATA_DIRECTORY
from tests.support.forecast_evaluation import MAX_ERROR_RATIO, WARMUP_DAYS, compute_error_ratios


def run_benchmark() -> dict[str, float]:
    """Print each dataset's highest error ratio, and return the highest of all."""
    if not REAL_DATA_DIRECTORY.is_dir():
        print(f"Skipped: no real traffic in {REAL_DATA_DIRECTORY}")
        return {}
    print("| set | worst series | from day | ratio |")
    max_ratio = 0.0
    for name, calendar in DATASETS.items():
        settings = ModelSettings(**calendar)
        traffic = read_traffic([REAL_DATA_DIRECTORY / f"{name}.parquet"], FileSettings(), settings)
        ratios = compute_error_ratios(traffic)
        window, series = np.unravel_index(ratios.argmax(), ratios.shape)
        print(f"| {name} | {traffic.names[series]} | {WARMUP_DAYS + window} | {ratios.max():.1f} |")
        max_ratio = max(max_ratio, ratios.max())
    if max_ratio > MAX_ERROR_RATIO:
        sys.exit(f"a weekly error ratio of {max_ratio:.1f} exceeds the limit of {MAX_ERROR_RATIO}")
    return {"worst_week_ratio": max_ratio}


if __name__ == "__main__":
    run_benchmark()
