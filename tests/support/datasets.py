"""Simulated and real traffic for tests and benchmarks."""

from pathlib import Path

import polars as pl
import pytest

from busyhour.simulator import Network
from busyhour.stream.time.columns import to_utc_times

REAL_DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
needs_real_traffic = pytest.mark.skipif(
    not REAL_DATA_DIRECTORY.is_dir(), reason=f"no real traffic in {REAL_DATA_DIRECTORY}"
)

_ITALY = {"timezone": "Europe/Rome", "holidays": "IT"}
_CZECHIA = {"timezone": "Europe/Prague", "holidays": "CZ"}
# The calendar settings of each real hourly dataset that forecasts are scored on.
DATASETS = {
    "lte_cells": {},
    "milan_cells": _ITALY,
    "milan_city": _ITALY,
    "cesnet_flows": _CZECHIA,
    "cesnet_bytes": _CZECHIA,
    "m4_hourly": {},
    "auckland": {"holidays": "NZ-AUK"},
    "geant": {},
    "one_cell": {},
    "ficix": {},
    "lte_57_cells": {},
}


def read_dataset(name):
    """Read the real dataset `name` as a frame whose timestamps are in UTC."""
    in_utc = pl.selectors.datetime().dt.epoch("us").cast(pl.Datetime("us", "UTC"))
    return pl.read_parquet(REAL_DATA_DIRECTORY / f"{name}.parquet").with_columns(in_utc)


def simulate_frame(cells, days):
    """Return a frame of simulated hourly records for `cells` series over `days` days."""
    records = Network(cells).generate_records(0, 24 * days)
    return pl.DataFrame(
        {
            "series_id": pl.Series(records.names).gather(records.series),
            "timestamp": to_utc_times(records.time),
            "value": records.value,
        }
    ).sort("timestamp", "series_id")
