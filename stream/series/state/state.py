"""The layout of one series' learned state. Traffic is stored as its cube root."""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import get_padded_size
from busyhour.stream.time.hours import HISTORY_HOURS, HOURS_PER_DAY, HOURS_PER_WEEK

# Candidates: alternative predictions of a future hour. Each has a lane and a window row.
YESTERDAY, LAST_WEEK, MEDIAN_OF_WEEKS = range(3)
# Running profiles come in variants, each by hour, by hour and type of day, and by hour of week.
VARIANT_COUNT, TIER_COUNT = 3, 3
FIRST_PROFILE = 3
# The unadjusted hour-of-week profile, which special days do not update.
ORDINARY_PROFILE = FIRST_PROFILE + 2
SCALED_WEEK_PROFILE = ORDINARY_PROFILE + TIER_COUNT  # with a fast multiplicative offset
# Of the variant with a slow additive offset, only the hour of week is a candidate.
SLOW_WEEK_PROFILE = SCALED_WEEK_PROFILE + 1
FLAT = SLOW_WEEK_PROFILE + 1  # only an offset, with no window row
CANDIDATE_COUNT = FLAT + 1
CANDIDATE_LANES = get_padded_size(CANDIDATE_COUNT)
# The window's other rows.
NOISE, DAY_BEFORE, EFFECT, SPECIAL, DAY_OFF_GAP = range(FLAT, FLAT + 5)
WINDOW_ROWS = DAY_OFF_GAP + 1
WINDOW_SHAPE = (WINDOW_ROWS, 1 + get_padded_size(HOURS_PER_DAY))


def make_lane_array(*values: float) -> Float32Array:
    """Return `values` as float32, zero-padded to `CANDIDATE_LANES`."""
    return np.array(values + (0,) * (CANDIDATE_LANES - len(values)), np.float32)


@jit_helper
def get_profile_candidate(variant: int, tier: int) -> int:
    """Return the candidate that holds the offset of the profile `variant` in `tier`."""
    return min(FIRST_PROFILE + TIER_COUNT * variant + tier, SLOW_WEEK_PROFILE)


# 1 where a candidate's offset is a relative growth; 0 where it is additive.
IS_MULTIPLICATIVE = make_lane_array(0, 1, 0, 0, 0, 0, 1, 1, 1)

DAY_TYPES = 3
PROFILE_CELLS = HOURS_PER_DAY + DAY_TYPES * HOURS_PER_DAY + HOURS_PER_WEEK

# Rows of `running`: an error and a level offset per candidate, then two rows of scalars.
ERROR, OFFSET, TRACKED, SCALARS = range(4)
RUNNING_ROWS = SCALARS + 1
(
    SCALE,  # the mean residual magnitude; times an hour's noise factor, its residual scale
    LEVEL,
    NEWEST_ROOT,
    AGE,  # hours learned, excluding the first at each hour of day
    RESIDUAL,
    WAS_DAY_OFF,  # the running mean of today's DAY_OFF
    SHIFT,
    SHIFT_HOURS,
    ORDINARY_OFFSET,
    MAGNITUDE_NOW,
    MAGNITUDE_RECENT,
    MAGNITUDE_SLOW,
    UPPER_TAIL,
    LAG_1,
    LAG_MID,
    LAG_24,
    DAY_COSINE,
    DAY_SINE,
    WEEKEND,
    SHIFT_EXPOSURE,  # SHIFT_HOURS, weighted by relative traffic
    UNSEEN_HOURS,  # the number of hours of day never observed
) = range(21)
# The TRACKED row begins with the trackers of the residual.
QUICK_MEAN, SLOW_MEAN = range(TRACKER_COUNT := 2)
PEAK_DAYS = 8
(
    STEADY_HOURS,  # hours since the value last changed
    EVIDENCE,  # the log-likelihood ratio that today is a day off, from this series alone
    DAY_OFF,  # the weight of today being a day off, from 0 to 1
    DAYS_OFF_SHARE,  # the share of days off among recent working days
    GROWTH,  # since a week ago, as a share of the level
    GROWTH_BEFORE,  # the same for the preceding week
    PEAK,  # the highest of the DAILY_PEAKS
    DAILY_PEAKS,  # PEAK_DAYS values, newest first
) = range(TRACKER_COUNT, TRACKER_COUNT + 8)
TINY = 1e-9
MIN_SCALE = 2e-4  # of the level

STATE = np.dtype(
    [
        ("running", "f4", (RUNNING_ROWS, CANDIDATE_LANES)),
        # Column 0 is the newest closed hour, and column h lies h hours ahead of it.
        ("window", "f4", WINDOW_SHAPE),
        # The values before the newest hour's update, so that a correction can undo it.
        ("running_before", "f4", (RUNNING_ROWS, CANDIDATE_LANES)),
        ("cells_before", "f4", (TIER_COUNT, VARIANT_COUNT + 1)),  # each variant, then the counts
        ("noise_before", "f4"),
        ("noise", "f4", HOURS_PER_DAY),  # residual magnitude by local hour, relative to SCALE
        ("profiles", "f4", (PROFILE_CELLS, VARIANT_COUNT)),
        ("counts", "u1", PROFILE_CELLS),
        ("outlier_mask", "u1", HISTORY_HOURS // 8),
        ("shifted_at", "i4"),  # history before this hour is multiplied by `shifted_by`
        ("shifted_by", "f4"),
        ("revised", "?"),  # a late hour has changed its first day
    ],
    align=True,
)


@jit_helper
def clip_scalar(value: float, bound: float) -> float:
    """Return `value` clipped to [-`bound`, `bound`]."""
    return min(max(value, -bound), bound)


@jit_helper
def update_ewma(values: Float32Array, index: int, value: float, rate: float) -> None:
    """Update an exponentially weighted moving average in place.

    Args:
        values: The array that holds the average.
        index: The average's index in `values`.
        value: The new observation.
        rate: The weight of the new observation.
    """
    values[index] += rate * (value - values[index])


@jit_helper
def get_scale(state: StructuredRow) -> float:
    """Return the residual scale of `state` plus a floor that keeps it positive."""
    scalars = state.running[SCALARS]
    return float(scalars[SCALE] + MIN_SCALE * scalars[LEVEL] + TINY)
