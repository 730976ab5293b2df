"""A compact weekly profile of each series, which gives the expected traffic of silent hours.

The series stage runs ahead of the alarm stage, so its state may already include the end of a
silence. The alarm stage therefore records the model's expectation for each of the last 168 hours,
relative to a level that follows the model's. Neither changes during a silence, so the expected
traffic of any span of it is the same whenever it is computed.

Throughout, `state` is a LIVENESS_STATE row.
"""

import math

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.alarms import tuning
from busyhour.stream.series.state.state import TINY, clip_scalar
from busyhour.stream.time.calendar import subtract_local_days
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK, SECONDS_PER_HOUR

# An entry is ZERO_CODE + CODES_PER_LOG_UNIT * log(cube root / level), as a uint16.
UNKNOWN_CODE = 0
ZERO_CODE = 1 << 15
CODES_PER_LOG_UNIT = 1024


@jit_helper
def reset_profile(state: StructuredRow) -> None:
    """Mark every entry of `state`'s profile as unknown."""
    state.log_level = 0
    for index in range(HOURS_PER_WEEK):
        state.profile[index] = UNKNOWN_CODE


@jit_helper
def update_profile_level(state: StructuredRow, expectation: StructuredRow, normal: float) -> None:
    """Move `state`'s level toward `normal`, the cube root expected of its newest hour.

    `expectation` gives the calendar effect, and the model's level, which damps low-load hours.
    """
    previous, current = _decode_entry(state, state.hour), max(normal - expectation.effect, 0.0)
    if previous >= 0:
        divisor = max((previous + current) / 2, float(expectation.level)) + TINY
        state.log_level += tuning.PROFILE_LEVEL_RATE * (current - previous) / divisor


@jit_helper
def update_profile_entry(
    state: StructuredRow, row: StructuredRow, expectation: StructuredRow, normal: float, learn: bool
) -> None:
    """Write the entry of a closed hour, without its calendar effect.

    Args:
        state: The liveness state to update.
        row: The closed hour.
        expectation: Its actual cube root, calendar effect and residual scale.
        normal: The cube root that was expected before the model learned the hour.
        learn: Whether to move the entry toward the actual value, as the model does.
    """
    cube_root = normal - expectation.effect
    if learn:
        week_count = 1 + (row.observed - 1) // HOURS_PER_WEEK
        # In the first week, the model's expectation has no weekly pattern yet.
        bound = tuning.PROFILE_CLIP * expectation.residual_scale
        bound = max(bound, expectation.level) if week_count == 1 else bound
        rate = max(tuning.PROFILE_RATE, 1 / week_count)
        cube_root += rate * clip_scalar(expectation.actual - normal, bound)
    offset = CODES_PER_LOG_UNIT * (math.log(max(cube_root, TINY)) - state.log_level)
    state.profile[row.hour % HOURS_PER_WEEK] = ZERO_CODE + round(clip_scalar(offset, ZERO_CODE - 1))


@jit_helper
def compute_expected_traffic(state: StructuredRow, calendar: StructuredArray, hour: int) -> float:
    """Return the traffic expected in `hour`, which follows `state`'s newest hour.

    `calendar` gives local time, and the weekday that each special day resembles.
    """
    calendar_hour = calendar[hour]
    week_count = (hour - state.hour + HOURS_PER_WEEK - 1) // HOURS_PER_WEEK
    source_hour = subtract_local_days(calendar, hour, 7 * week_count)
    cube_root = _get_cube_root(state, source_hour)
    if calendar_hour.name:
        similar_hour = source_hour + np.int64(calendar_hour.like) - calendar_hour.of_week
        gap = _get_cube_root(state, similar_hour) - cube_root
        cube_root += calendar_hour.day_type_weight * gap
    return float(max(cube_root, 0.0) ** 3)


@jit_helper
def sum_expected_traffic(
    alarm: StructuredRow, state: StructuredRow, calendar: StructuredArray, stop_time: int
) -> None:
    """Set the expected traffic and the duration of a silent alarm.

    Args:
        alarm: An ALARM row, updated in place.
        state: Its series' liveness state.
        calendar: The calendar's hours.
        stop_time: The end of the sum, in seconds since `EPOCH`.
    """
    start_time = int(alarm.start) * SECONDS_PER_HOUR + alarm.start_offset
    alarm.expected, alarm.hour_count = 0, (stop_time - start_time) / SECONDS_PER_HOUR
    for hour in range(alarm.start, (stop_time - 1) // SECONDS_PER_HOUR + 1):
        hour_start = hour * SECONDS_PER_HOUR
        seconds = min(hour_start + SECONDS_PER_HOUR, stop_time) - max(hour_start, start_time)
        fraction = max(seconds, 0) / SECONDS_PER_HOUR
        alarm.expected += fraction * compute_expected_traffic(state, calendar, hour)


@jit_helper
def _get_cube_root(state: StructuredRow, hour: int) -> float:
    """Return the entry of `hour` or, if it is unknown, of the nearest earlier day; or else 0."""
    for hours_back in range(0, HOURS_PER_WEEK, HOURS_PER_DAY):
        cube_root = _decode_entry(state, hour - hours_back)
        if cube_root >= 0:
            return cube_root
    return 0.0


@jit_helper
def _decode_entry(state: StructuredRow, hour: int) -> float:
    code = float(state.profile[hour % HOURS_PER_WEEK])
    if code == UNKNOWN_CODE:
        return np.nan
    return math.exp((code - ZERO_CODE) / CODES_PER_LOG_UNIT + state.log_level)
