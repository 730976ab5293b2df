"""Alarms on real traffic."""

from datetime import timedelta

import polars as pl
import pytest

from tests.support.alarm_evaluation import (
    compute_holiday_ratio,
    compute_monthly_rate,
    detect_alarms,
)
from tests.support.datasets import needs_real_traffic, read_dataset

pytestmark = needs_real_traffic


@pytest.mark.parametrize("name", ["lte_cells", "milan_cells"])
def test_real_cells_have_low_alarm_rate(name):
    traffic = read_dataset(name)
    assert compute_monthly_rate(traffic, detect_alarms(traffic, name)) < 1.5


def test_declared_holiday_at_most_doubles_alarm_rate():
    traffic = read_dataset("auckland")
    assert compute_holiday_ratio(traffic, detect_alarms(traffic, "auckland"), "NZ-AUK") <= 2


def test_long_90_percent_drop_on_noisy_cells_is_one_alarm():
    traffic, week = read_dataset("lte_cells"), timedelta(days=7)
    first = traffic["timestamp"].min() + timedelta(days=40, hours=10)
    start = first + pl.col("series_id").rank("dense") * pl.duration(days=21)
    traffic = traffic.with_columns(fault_start=start)
    in_fault = pl.col("timestamp").is_between(
        "fault_start", pl.col("fault_start") + week + timedelta(days=1)
    )
    faulty = traffic.select("series_id", "timestamp", pl.col("value") * (1 - 0.9 * in_fault))
    alarms = detect_alarms(faulty, "lte_cells").join(traffic.unique("series_id"), on="series_id")
    drops = alarms.filter(kind="drop")
    early = drops.filter(pl.col("raised") < pl.col("fault_start") + timedelta(days=1))
    lasting = drops.filter(pl.col("end") > pl.col("fault_start") + week)
    # One cell has a real outage during its fault, which may escalate the alarm.
    is_same_alarm = pl.col("raised") == pl.col("raised_right")
    is_escalation = pl.col("end") == pl.col("raised_right")
    long_drops = early.join(lasting, on="series_id").filter(is_same_alarm | is_escalation)
    assert sorted(long_drops["series_id"]) == sorted(traffic["series_id"].unique())
    assert len(long_drops.filter(~is_same_alarm)) <= 1
