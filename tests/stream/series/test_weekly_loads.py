from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from busyhour.stream import snapshot
from busyhour.stream.series.state.weekly_loads import RETAINED_WEEKS
from busyhour.stream.state.container import iter_chunks
from tests.support.traffic import (
    HOURS_PER_WEEK,
    MONDAY,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
    records_from_tuples,
)


def compute_loads_with_pandas(table, zone="UTC"):
    times = pd.date_range(pd.Timestamp(MONDAY, unit="s", tz="UTC"), periods=len(table), freq="h")
    peaks = pd.DataFrame(table, times.tz_convert(zone)).resample("D").max().resample("W-SUN")
    return peaks.mean().where(peaks.count() >= 5).to_numpy().T


def make_trained_shard(table, **settings):
    shard = make_shard(retire=False, **settings)
    shard.process_records(records_from_matrix(table), 2**62)
    return shard


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Auckland"])
def test_weekly_load_is_mean_of_local_daily_peaks_despite_gaps(zone):
    table, _ = make_daily_traffic(40 * HOURS_PER_WEEK + 30, 3, noise=0.3)
    table[np.random.default_rng(1).random(table.shape) < 0.2] = np.nan
    table[3 * HOURS_PER_WEEK : 3 * HOURS_PER_WEEK + 80, 0] = np.nan
    table[9 * HOURS_PER_WEEK : 15 * HOURS_PER_WEEK, 1] = np.nan
    table[12 * HOURS_PER_WEEK + 50 : 30 * HOURS_PER_WEEK, 2] = np.nan  # restarts the series
    weekly_loads = make_trained_shard(table, timezone=zone).get_weekly_loads()
    np.testing.assert_allclose(
        weekly_loads.loads, compute_loads_with_pandas(table, zone), rtol=1e-5
    )
    assert str(weekly_loads.get_week_starts(np.array([1]))[0]) == "2024-10-21"


def test_snapshot_retains_two_years_of_loads_in_500_bytes():
    table, _ = make_daily_traffic(130 * HOURS_PER_WEEK)
    restored = snapshot.load(snapshot.dump_shard(make_trained_shard(table))).shard
    expected = compute_loads_with_pandas(table)[:, -RETAINED_WEEKS:]
    np.testing.assert_allclose(restored.get_weekly_loads().loads, expected, rtol=1e-5)
    assert RETAINED_WEEKS > 106
    (shard,) = restored.shards.values()
    assert sum(array.nbytes for array in shard.export_state()["weeks"].values()) <= 500


def test_corrections_and_late_hours_update_weekly_loads():
    table, _ = make_daily_traffic(10 * HOURS_PER_WEEK)
    faulty = table[: 5 * HOURS_PER_WEEK].copy()
    outlier_hour, missing = (
        2 * HOURS_PER_WEEK + 5,
        range(3 * HOURS_PER_WEEK, 3 * HOURS_PER_WEEK + 72),
    )
    faulty[outlier_hour], faulty[missing] = 2.0**64, np.nan
    shard = make_trained_shard(faulty)
    assert shard.get_weekly_loads().loads[0, 2] > 1e15
    shard.process_records(
        records_from_tuples(*(("s0", hour, table[hour, 0]) for hour in (outlier_hour, *missing)))
    )
    shard.process_records(
        records_from_matrix(table[5 * HOURS_PER_WEEK :], MONDAY + 5 * HOURS_PER_WEEK * 3600), 2**62
    )
    np.testing.assert_allclose(
        shard.get_weekly_loads().loads, compute_loads_with_pandas(table), rtol=1e-5
    )


def test_format_1_snapshot_initializes_weekly_loads_from_history():
    fixture_path = Path(__file__).parents[1] / "state" / "format-1.snapshot"
    with fixture_path.open("rb") as file:
        loads = snapshot.load(iter_chunks(file)).shard.get_weekly_loads().loads
    assert 1 <= np.isfinite(loads).sum(axis=1).max() <= 5
    assert np.nanmax(loads) > 0
