"""The real traffic that variants are scored on, and the score of one case.

A case is one shard: a sample of a dataset's series, or the dataset's total as a single series.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from busyhour.stream.records import Records
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK, SECONDS_PER_HOUR
from tests.support.datasets import DATASETS, read_dataset

HELD_OUT = "geant", "lte_57_cells", "core_kpis", "ms_cloud"
"""No choice is made on these sets, or on their totals: they only check the outcome."""
_TOTALS = "lte_cells", "milan_cells", "cesnet_flows", "auckland", "geant", "lte_57_cells"
MAX_SERIES, MAX_RECORDS = 60, 100_000
WARMUP_HOURS = 2 * HOURS_PER_WEEK


class Case(NamedTuple):
    """The traffic of one shard."""

    name: str
    calendar: dict[str, str]
    first_hour: int
    values: np.ndarray
    """(hours, series), with NaN where missing."""

    @property
    def is_held_out(self) -> bool:
        """Whether the case comes from a dataset in HELD_OUT."""
        return self.name.removesuffix(" total") in HELD_OUT

    def build_records(self) -> Records:
        """Return the known values as records, in order of time."""
        hours, series = np.nonzero(np.isfinite(self.values))
        names = [str(column) for column in range(self.values.shape[1])]
        times = (self.first_hour + hours) * SECONDS_PER_HOUR
        return Records(names, series.astype(np.int32), times, self.values[hours, series])


def load_cases() -> list[Case]:
    """Return a case for each dataset, of at most MAX_RECORDS, and one for each of _TOTALS."""
    cases = []
    for name in dict.fromkeys([*DATASETS, *HELD_OUT]):
        frame, calendar = read_dataset(name), DATASETS.get(name, {})
        hours = frame["timestamp"].dt.epoch("s").to_numpy() // SECONDS_PER_HOUR
        series = frame["series_id"].cast(pl.String).rank("dense").to_numpy() - 1
        values = np.full((np.ptp(hours) + 1, series.max() + 1), np.nan)
        values[hours - hours.min(), series] = frame["value"]
        sample = values[:, np.random.default_rng(0).permutation(values.shape[1])[:MAX_SERIES]]
        if name != "ms_cloud":  # whose series cover different months
            sample = sample[-MAX_RECORDS // sample.shape[1] :]
        cases.append(Case(name, calendar, hours.max() + 1 - len(sample), sample))
        if name in _TOTALS:
            total = np.nansum(values, axis=1, keepdims=True)
            total[np.isfinite(values).mean(axis=1) < 0.5] = np.nan
            cases.append(Case(f"{name} total", calendar, hours.min(), total))
    return cases


def score_case(case: Case, settings: dict[str, object]) -> tuple[float, float, float]:
    """Return the MASE, the band's interval score and its coverage, under the model `settings`.

    Every origin after WARMUP_HOURS counts, 1 to 24 hours ahead. Errors are divided by the series'
    mean absolute day-on-day change.
    """
    shard = Shard(ModelSettings(**case.calendar | settings), retire=False)
    since = (case.first_hour + WARMUP_HOURS) * SECONDS_PER_HOUR
    forecasts = shard.process_records(case.build_records(), since).forecasts
    changes = abs(case.values[HOURS_PER_DAY:] - case.values[:-HOURS_PER_DAY])
    scales = np.nansum(changes, axis=0) / np.isfinite(changes).sum(axis=0).clip(1)
    padded = np.pad(case.values.T, [(0, 0), (0, HOURS_PER_DAY)], constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded.astype("f4"), HOURS_PER_DAY, axis=1)
    actual = windows[forecasts.series, forecasts.origin // SECONDS_PER_HOUR - case.first_hour + 1]
    is_known = np.isfinite(actual)
    weights = np.divide(1, scales, where=scales > 0, out=np.zeros_like(scales))[forecasts.series]

    def compute_mean(errors: np.ndarray) -> float:
        return float(errors.sum(axis=1, where=is_known) @ weights / is_known.sum())

    excess = np.maximum(forecasts.lower - actual, actual - forecasts.upper).clip(0)
    return (
        compute_mean(abs(forecasts.forecast - actual)),
        compute_mean(forecasts.upper - forecasts.lower + 10 * excess),
        float((excess == 0).sum() / is_known.sum()),
    )
