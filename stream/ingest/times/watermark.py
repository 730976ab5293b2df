"""The shard's watermark: the median hour that its series have reached. It schedules refreshes.

In each round, a series reports its last closed hour. A round ends when most active series have
passed the watermark, or have closed `STALL_HOURS` hours on average without passing it.
"""

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_inline_helper
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK

STALL_HOURS = 3  # hours closed by each active series
MIN_HOURS_PER_REFRESH = 1500  # closed hours; a small shard waits up to a week for them
# Each week beyond this age allows one more day between refreshes.
DAILY_REFRESH_MAX_AGE = 8 * HOURS_PER_WEEK

WATERMARK = np.dtype(
    [
        ("hour", "i8"),  # 0 before the first record
        ("max_event_hour", "i8"),  # the latest hour of any series, since the last refresh
        ("elapsed", "i8"),  # total hours advanced; a jump counts as at most one day
        ("refresh_at", "i8"),  # the earliest next refresh, in elapsed hours
        ("round", "i8"),
        ("active", "i8"),  # the series count of the last round, or of this one if larger
        ("reporting", "i8"),
        ("ahead", "i8"),
        ("closings", "i8"),
    ],
    align=True,
)


@jit_helper
def _compute_lower_median(reports: NDArray[np.int32], count: int, lower_bound: int) -> int:
    """Return the lower median of the first `count` `reports` above `lower_bound`.

    Uses bisection, because reports nearly always span only one or two hours.
    """
    low, high, valid_count = 1 << 31, 0, 0
    for i in range(count):
        if reports[i] > lower_bound:
            low, high, valid_count = min(low, reports[i]), max(high, reports[i]), valid_count + 1
    while low < high:
        middle, below_count = (low + high) // 2, 0
        for i in range(count):
            below_count += lower_bound < reports[i] <= middle
        low, high = (low, middle) if 2 * below_count >= valid_count else (middle + 1, high)
    return low


@jit_helper
def is_refresh_due(watermark: StructuredRow) -> bool:
    """Return whether a refresh is due at `watermark`.

    Refreshes are daily, but less frequent in a small, mature shard: they have a fixed cost, and one
    day adds few samples.
    """
    mature_weeks = max((watermark.elapsed - DAILY_REFRESH_MAX_AGE) // HOURS_PER_WEEK, 0)
    extra_days = min(
        MIN_HOURS_PER_REFRESH // (HOURS_PER_DAY * watermark.active),
        mature_weeks,
        HOURS_PER_WEEK // HOURS_PER_DAY - 1,
    )
    return bool(watermark.elapsed >= watermark.refresh_at + extra_days * HOURS_PER_DAY)


@jit_inline_helper
def count_hour(
    watermark: StructuredRow, reports: NDArray[np.int32], cursor: StructuredRow, hour: int
) -> bool:
    """Count a closed hour toward the current round, and return whether the round ended.

    Args:
        watermark: The shard's `WATERMARK` row.
        reports: The last closed hour of each series that has reported in this round.
        cursor: The series' `CURSOR` row.
        hour: An hour number.
    """
    if cursor.round != watermark.round + 1:
        cursor.round, cursor.report = watermark.round + 1, watermark.reporting
        reports[cursor.report] = 0
        watermark.reporting += 1
        watermark.active = max(watermark.active, watermark.reporting)
    watermark.ahead += reports[cursor.report] <= watermark.hour < hour
    reports[cursor.report] = hour
    watermark.closings += 1
    majority_ahead = 2 * watermark.ahead > watermark.active
    if not majority_ahead and watermark.closings < STALL_HOURS * watermark.active:
        return False
    median_hour = _compute_lower_median(
        reports, watermark.reporting, watermark.hour if majority_ahead else 0
    )
    if watermark.hour:
        watermark.elapsed += min(max(median_hour - watermark.hour, 0), HOURS_PER_DAY)
    watermark.hour, watermark.active = median_hour, watermark.reporting
    watermark.round += 1
    watermark.reporting = watermark.ahead = watermark.closings = 0
    return True
