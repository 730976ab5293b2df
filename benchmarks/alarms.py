"""Alarm rate and detection delay on real traffic, for each value of `alarm_peers`.

`faults.parquet` lists the faults to inject. Each multiplies some hours of one series by a factor.
"""

import numpy as np
import polars as pl

from tests.support.alarm_evaluation import (
    compute_holiday_ratio,
    compute_monthly_rate,
    detect_alarms,
)
from tests.support.datasets import read_dataset

DATASET_NAMES = ("lte_cells", "milan_cells", "cesnet_flows", "auckland")
FAULT_KINDS = ("outage", "collapse", "degraded", "leak", "surge")


def compute_detection_delays(traffic, name, faults, **settings):
    """Inject `faults` into `traffic`, and return each fault's delay in hours, or null if missed.

    The delay runs from the fault's start to the end of the hour that raised its alarm. The model
    uses the calendar of the dataset `name`, and any further `settings`.
    """
    fault_hours = faults.select(
        "series_id", "factor", timestamp=pl.datetime_ranges("start", "end", "1h")
    ).explode("timestamp")
    faulty = traffic.join(fault_hours, on=["series_id", "timestamp"], how="left").select(
        "series_id", "timestamp", pl.col("value") * pl.col("factor").fill_null(1)
    )
    alarms = detect_alarms(faulty, name, **settings).select("series_id", "kind", "raised")
    has_same_direction = (pl.col("kind") == "drop") == (pl.col("factor") < 1)
    is_match = pl.col("raised").is_between("start", "end") & has_same_direction
    delay = (pl.col("raised") - pl.col("start")).dt.total_hours() + 1
    pairs = faults.join(alarms, on="series_id", how="left")
    return pairs.group_by("series_id", "start", "fault").agg(delay=delay.filter(is_match).min())


def format_report(name, alarm_peers):
    """Return one line of results for the dataset `name` under the setting `alarm_peers`."""
    traffic = read_dataset(name)
    faults = read_dataset("faults").filter(set=name)
    alarms = detect_alarms(traffic, name, alarm_peers=alarm_peers)
    is_injected = pl.col("series_id").is_in(faults["series_id"].implode())
    rate = compute_monthly_rate(traffic.filter(is_injected), alarms.filter(is_injected))
    outcomes = pl.concat(
        compute_detection_delays(traffic, name, fault_set, alarm_peers=alarm_peers)
        for fault_set in faults.partition_by("copy")
    )
    delays_by_kind = {kind: outcomes.filter(fault=kind)["delay"] for kind in FAULT_KINDS}
    detection_rate = np.mean([delays.is_not_null().mean() for delays in delays_by_kind.values()])
    line = f"{name:13} {alarm_peers:7} {rate:.2f} per month, {detection_rate:.2f} detected; "
    line += "median delay in hours:"
    line += "".join(f" {kind} {delays.median()}" for kind, delays in delays_by_kind.items())
    if name == "auckland":
        holiday_ratio = compute_holiday_ratio(traffic, alarms, "NZ-AUK")
        line += f"; a holiday has {holiday_ratio:.2f} times the alarms"
    return line


if __name__ == "__main__":
    for dataset_name in DATASET_NAMES:
        for peer_mode in ("regime", "shard", "none"):
            print(format_report(dataset_name, peer_mode), flush=True)
