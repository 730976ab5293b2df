"""A series' last four weeks of traffic. They persist across model versions, for relearning.

Traffic is stored as its cube root, which stabilizes the variance and preserves the median.
"""

import numpy as np

from busyhour.algorithms.kernels.array_types import (
    Float32Array,
    Float64Array,
    Int64Array,
    StructuredArray,
    StructuredRow,
)
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import (
    broadcast_float,
    load,
    reduce_max,
    reduce_sum,
    select_max,
    store_lanes,
)
from busyhour.stream.series.state.weekly_loads import WEEKLY_FIELDS
from busyhour.stream.time.hours import HISTORY_HOURS, HOURS_PER_DAY, HOURS_PER_WEEK

HISTORY_ROW = np.dtype(
    [
        ("hour", "i4"),  # the newest hour number
        ("value", "f8"),  # of the newest hour
        ("steady_value", "f8"),  # the value of all earlier hours; NaN once they differ
        *WEEKLY_FIELDS,
        ("cube_roots", "f4", HISTORY_HOURS),  # at hour % HISTORY_HOURS; NaN where missing
    ],
    align=True,
)


@jit_helper
def get_history_value(history: StructuredRow, hour: int) -> float:
    """Return the cube root at `hour` in `history`, or NaN if missing, evicted or in the future."""
    if history.hour - HISTORY_HOURS < hour <= history.hour:
        return float(history.cube_roots[hour % HISTORY_HOURS])
    return np.nan


def get_history_traffic(histories: StructuredArray, hours: Int64Array) -> Float32Array:
    """Return the traffic of `histories` at `hours`, of shape (hours, series); NaN if unknown."""
    age = histories["hour"] - hours[:, None]
    cube_roots = histories["cube_roots"][:, hours % HISTORY_HOURS].T
    return np.where((age >= 0) & (age < HISTORY_HOURS), cube_roots**3, np.float32(np.nan))


def get_recent_traffic(
    histories: StructuredArray, slots: Int64Array, hour_count: int
) -> Float64Array:
    """Return the most recent traffic of some series, of shape (series, hours).

    Args:
        histories: The `HISTORY_ROW` table, indexed by slot.
        slots: The slots of the series.
        hour_count: The number of hours, ending with each series' newest.
    """
    hours = histories["hour"][slots, None] + np.arange(1 - hour_count, 1)
    return (
        np.asarray(histories["cube_roots"][slots[:, None], hours % HISTORY_HOURS], np.float64) ** 3
    )


@jit_helper
def summarize_past_week(history: StructuredRow, days: Float32Array, peaks: Float32Array) -> float:
    """Return the mean traffic of the known hours among the last 168 of `history`.

    Args:
        history: The series' `HISTORY_ROW`.
        days: Receives those hours' cube roots, of shape (7, 24), with the newest day first.
        peaks: Receives each day's highest cube root, or -1 for a day without data.
    """
    traffic, known_count = broadcast_float(0), broadcast_float(0)
    for day in range(HOURS_PER_WEEK // HOURS_PER_DAY):
        start_index = (history.hour - (day + 1) * HOURS_PER_DAY + 1) % HISTORY_HOURS
        if start_index <= HISTORY_HOURS - HOURS_PER_DAY:
            store_lanes(days, day, load(history.cube_roots, start_index))
        else:
            for hour in range(HOURS_PER_DAY):
                days[day, hour] = history.cube_roots[(start_index + hour) % HISTORY_HOURS]
        roots = select_max(load(days, day), -1)
        peaks[day] = reduce_max(roots)
        traffic = traffic + select_max(roots * roots * roots, 0)
        known_count = known_count + (1 - (roots < 0))
    return reduce_sum(traffic) / max(reduce_sum(known_count), 1)
