"""A file's traffic as weekly busy-hour loads."""

from collections.abc import Iterator

import numpy as np

from busyhour.analysis.history import (
    check_for_counters,
    get_distinct_times,
    has_counters,
    roll_up_hourly,
)
from busyhour.consumers.schema.times import to_wall_clocks
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.planning.loads import DayRecords, WeeklyLoads
from busyhour.stream.time.hours import EPOCH, HOURS_PER_DAY, SECONDS_PER_HOUR
from busyhour.stream.zones import load_zone


def compute_weekly_loads(traffic: Traffic) -> WeeklyLoads:
    """Return the weekly loads of `traffic`. A daily record is treated as its day's peak."""
    if traffic.report.interval_minutes < HOURS_PER_DAY * 60:
        check_for_counters(traffic)
        traffic = roll_up_hourly(traffic, traffic.model)
    elif has_counters(traffic.model):
        raise InputError(
            t"{Setting('counter')} needs readings at least hourly: supply daily increases instead"
        )
    times = get_distinct_times(traffic)
    local_times = to_wall_clocks(times, load_zone(traffic.model.timezone))
    days = (local_times - EPOCH) // (HOURS_PER_DAY * SECONDS_PER_HOUR)

    def iter_batches() -> Iterator[DayRecords]:
        for records in traffic.iter_batches():
            record_days = days[times.searchsorted(records.time)]
            yield DayRecords(records.series, record_days, records.time, records.value)

    return WeeklyLoads.from_days(traffic.names, np.unique(days), iter_batches, traffic.model)
