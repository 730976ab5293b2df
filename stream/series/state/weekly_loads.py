"""Weekly busy-hour loads: the mean of each week's daily peaks, retained beyond the history.

An hour is aggregated only when it is evicted from the history, and can no longer be corrected.
"""

from typing import Any

import numpy as np

from busyhour.algorithms.kernels.array_types import (
    Float32Array,
    Int64Array,
    StructuredArray,
    StructuredRow,
)
from busyhour.algorithms.kernels.jit import jit_helper, jit_kernel_no_alloc
from busyhour.stream.time.hours import HISTORY_HOURS, HOURS_PER_DAY

RETAINED_WEEKS = 112
MIN_DAYS_PER_WEEK = 5  # a week with fewer observed days has no load

WEEKLY_FIELDS: list[Any] = [
    ("day", "i4"),  # the local day being aggregated; 0 before the first
    ("day_peak", "f4"),  # its highest cube root so far
    ("week_days", "i4"),  # the number of completed days in its week
    ("week_sum", "f4"),  # the sum of their peaks
    ("weekly_loads", "f4", RETAINED_WEEKS),  # at week % RETAINED_WEEKS; NaN where missing
]


@jit_helper
def aggregate_evicted_hours(
    history: StructuredRow, calendar: StructuredArray, newest_hour: int
) -> None:
    """Add the hours that are about to be evicted from the history to the weekly loads.

    Args:
        history: The series' `HISTORY_ROW`.
        calendar: The `CALENDAR_HOUR` table, indexed by hour number.
        newest_hour: The hour number that the history is advancing to.
    """
    last_hour = min(newest_hour - HISTORY_HOURS, history.hour) if history.hour else -HISTORY_HOURS
    for hour in range(history.hour - HISTORY_HOURS + 1, last_hour + 1):
        cube_root = history.cube_roots[hour % HISTORY_HOURS]
        if cube_root >= 0:
            day = (hour + calendar[hour].offset) // HOURS_PER_DAY
            if day != history.day:
                _begin_day(history, day)
            history.day_peak = max(history.day_peak, cube_root)


@jit_helper
def _begin_day(history: StructuredRow, day: int) -> None:
    week = history.day // 7
    if history.day:
        history.week_days += 1
        history.week_sum += float(history.day_peak) ** 3
        if history.week_days >= MIN_DAYS_PER_WEEK:
            history.weekly_loads[week % RETAINED_WEEKS] = history.week_sum / history.week_days
    if day // 7 != week:
        for weeks_back in range(max(1, min(day // 7 - week, RETAINED_WEEKS))):
            history.weekly_loads[(day // 7 - weeks_back) % RETAINED_WEEKS] = np.nan
        history.week_days = history.week_sum = 0
    history.day, history.day_peak = day, 0


@jit_kernel_no_alloc
def _aggregate_all_hours(histories: StructuredArray, calendar: StructuredArray) -> None:
    for slot in range(len(histories)):
        history = histories[slot]
        aggregate_evicted_hours(history, calendar, history.hour + HISTORY_HOURS)
        _begin_day(history, history.day)


def compute_weekly_loads(
    histories: StructuredArray, calendar: StructuredArray
) -> tuple[Int64Array, Float32Array]:
    """Return each series' newest week number and its loads, without modifying `histories`.

    The loads have shape (series, `RETAINED_WEEKS`), and are indexed by week % `RETAINED_WEEKS`.

    Args:
        histories: The `HISTORY_ROW` table, indexed by slot.
        calendar: The `CALENDAR_HOUR` table, indexed by hour number.
    """
    newest_weeks = np.zeros(len(histories), np.int64)
    loads = np.zeros((len(histories), RETAINED_WEEKS), np.float32)
    for start in range(0, len(histories), 4096):
        rows = slice(start, start + 4096)
        _aggregate_all_hours(copies := histories[rows].copy(), calendar)
        newest_weeks[rows], loads[rows] = copies["day"] // 7, copies["weekly_loads"]
    loads[newest_weeks == 0] = np.nan
    return newest_weeks, loads
