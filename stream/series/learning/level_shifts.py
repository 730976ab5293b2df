"""Level shifts: runs of hours far from the series' level, such as outages.

During a shift, the series learns from its traffic minus the shift, and forecasts add the shift
back. If it ends, its hours are masked from the candidates. If it persists, it becomes the level.
"""

import math

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import Lanes, load, store_lanes
from busyhour.stream.series import tuning
from busyhour.stream.series.patterns.candidates import refill_column
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.history import get_history_value
from busyhour.stream.series.state.holiday_table import SeriesCalendar
from busyhour.stream.series.state.outlier_mask import set_masked
from busyhour.stream.series.state.state import SCALARS, clip_scalar, get_scale
from busyhour.stream.time.hours import HISTORY_HOURS, HOURS_PER_DAY, HOURS_PER_WEEK

MIN_SHIFT_FACTOR = 0.2  # bounds the shift inferred from an hour with near-zero traffic


@jit_helper
def compute_shift_factor[CubeRoots: (float, Lanes)](
    state: StructuredRow, base: CubeRoots, direction: float
) -> CubeRoots:
    """Return the multiplier of a shift for an hour, mostly proportional to its traffic.

    Args:
        state: The series' `STATE` row.
        base: The hour's expected cube root, as a scalar or as lanes.
        direction: Positive for an upward shift, which also has an additive part.
    """
    level = float(state.running[SCALARS, s.LEVEL])
    # The shape of a noisy series is too uncertain to scale a rise by.
    additive = tuning.ADDITIVE_SCALES * get_scale(state) + tuning.ADDITIVE_SHARE * level
    additive = additive * (direction > 0) + s.TINY
    return (base + additive) * (1 / (level + additive))


@jit_helper
def compute_shift_ratio(state: StructuredRow) -> float:
    """Return the ratio of the shifted level to the level of `state`, as cube roots."""
    scalars = state.running[SCALARS]
    return float(max(1 + scalars[s.SHIFT] / (scalars[s.LEVEL] + s.TINY), 0.0))


@jit_helper
def is_large_shift(state: StructuredRow) -> bool:
    """Return whether `state` has an active shift beyond `LARGE_SHIFT_RATIO` in either direction."""
    within_bounds = (
        1 / tuning.LARGE_SHIFT_RATIO < compute_shift_ratio(state) < tuning.LARGE_SHIFT_RATIO
    )
    return bool(state.running[SCALARS, s.SHIFT_HOURS] and not within_bounds)


@jit_helper
def compute_shift_confidence(shift_hours: float) -> float:
    """Return the confidence, from 0 to 1, in a shift that has lasted `shift_hours`."""
    return min(max((shift_hours - 1) / (tuning.CONFIRMATION_HOURS - 1), 0.0), 1.0)


@jit_helper
def track_shift(
    history: StructuredRow,
    state: StructuredRow,
    cube_root: float,
    residual: float,
    residual_scale: float,
    is_outlier: bool,
) -> float:
    """Start, update or end a shift. Return the part of `residual` that an active shift explains.

    Args:
        history: The series' `HISTORY_ROW`.
        state: The series' `STATE` row.
        cube_root: The cube root of the hour's traffic.
        residual: The actual minus the expected cube root.
        residual_scale: The expected magnitude of the hour's residual, as a cube root.
        is_outlier: Whether the hour exceeds the outlier threshold.
    """
    scalars, expected = state.running[SCALARS], cube_root - residual
    residual_scale = max(residual_scale, tuning.SHIFT_MIN_SCALE * scalars[s.LEVEL])
    shift, shift_hours = scalars[s.SHIFT], scalars[s.SHIFT_HOURS]
    shift_factor = max(compute_shift_factor(state, expected, shift), MIN_SHIFT_FACTOR)
    margin = (residual * shift > 0) * residual_scale
    if shift_hours and abs(residual - shift * shift_factor) < abs(residual) + margin:
        change = clip_scalar(residual / shift_factor - shift, max(abs(shift), scalars[s.LEVEL]))
        scalars[s.SHIFT] += change * max(1 / (shift_hours + 1), tuning.SHIFT_RATE)
        _count_shift_hour(scalars, shift_factor)
        if abs(scalars[s.SHIFT]) * shift_factor > tuning.SHIFT_END_THRESHOLD * residual_scale:
            return float(compute_shift_confidence(shift_hours) * shift * shift_factor)
    reset_shift(scalars)
    if (
        abs(residual) > tuning.SHIFT_START_THRESHOLD * residual_scale
        and (is_outlier or scalars[s.AGE] > tuning.MIN_AGE_FOR_SHIFT)
        and not _has_precedent(history, cube_root, tuning.PRECEDENT_TOLERANCE * abs(residual))
    ):
        shift_factor = max(compute_shift_factor(state, expected, residual), MIN_SHIFT_FACTOR)
        scalars[s.SHIFT] = residual / shift_factor
        _count_shift_hour(scalars, shift_factor)
    return 0.0


@jit_helper
def _has_precedent(history: StructuredRow, cube_root: float, tolerance: float) -> bool:
    day_ago = get_history_value(history, history.hour - HOURS_PER_DAY)
    week_ago = get_history_value(history, history.hour - HOURS_PER_WEEK)
    return abs(cube_root - day_ago) < tolerance or abs(cube_root - week_ago) < tolerance


@jit_helper
def _count_shift_hour(scalars: Float32Array, shift_factor: float) -> None:
    scalars[s.SHIFT_HOURS] += 1
    scalars[s.SHIFT_EXPOSURE] += min(shift_factor * shift_factor * shift_factor, 1.0)


@jit_helper
def reset_shift(scalars: Float32Array) -> None:
    """End the active shift in `scalars`, the SCALARS row of a series' state."""
    scalars[s.SHIFT] = scalars[s.SHIFT_HOURS] = scalars[s.SHIFT_EXPOSURE] = 0


@jit_helper
def _is_permanent(state: StructuredRow, shift_hours: int, ratio: float) -> bool:
    if state.shifted_at and shift_hours >= tuning.RETURN_HOURS:
        net_log_ratio = math.log(ratio * state.shifted_by + s.TINY)
        remaining_share = net_log_ratio / math.log(state.shifted_by + s.TINY)
        if abs(remaining_share) < tuning.RETURN_TOLERANCE:
            return True
    return shift_hours >= (
        tuning.PERMANENT_HOURS if ratio > tuning.NEAR_ZERO_RATIO else tuning.NEAR_ZERO_HOURS
    )


@jit_helper
def resolve_shift(history: StructuredRow, state: StructuredRow, calendar: SeriesCalendar) -> int:
    """Mask the active shift's hours or make it permanent, once its newest hour is final.

    Return the number of hours to relearn from if the shift is too large to rescale; otherwise 0.

    Args:
        history: The series' `HISTORY_ROW`.
        state: The series' `STATE` row.
        calendar: The calendar, with the series' holiday effects.
    """
    shift_hours, ratio = int(state.running[SCALARS, s.SHIFT_HOURS]), compute_shift_ratio(state)
    changed_hour_count = 0
    if _is_permanent(state, shift_hours, ratio):
        is_spiky = (
            state.running[s.TRACKED, s.PEAK]
            > tuning.SPIKE_PEAK_RATIO * state.running[SCALARS, s.LEVEL]
        )
        max_ratio = tuning.LARGE_SHIFT_RATIO if is_spiky else tuning.NEW_SERIES_RATIO
        if not 1 / max_ratio < ratio < max_ratio:
            return shift_hours
        _rescale_state(state, ratio)
        for hour in range(history.hour - HISTORY_HOURS + 1, history.hour + 1):
            if hour < state.shifted_at or hour > history.hour - shift_hours:
                set_masked(state, hour, hour < state.shifted_at)
        state.shifted_at, state.shifted_by = history.hour - shift_hours + 1, ratio
        changed_hour_count = HOURS_PER_DAY
    elif shift_hours >= tuning.MASKED_HOURS or is_large_shift(state):
        changed_hour_count = shift_hours if shift_hours < tuning.MASKED_HOURS + 1 else 1
        for hours_back in range(changed_hour_count):
            set_masked(state, history.hour - hours_back, True)
    for hours_back in range(changed_hour_count):
        refill_column(history, state, calendar, HOURS_PER_DAY - hours_back)
    return 0


@jit_helper
def _rescale_state(state: StructuredRow, ratio: float) -> None:
    """Rescale `state` by `ratio`. Noise scales sublinearly, up to `LARGE_SHIFT_RATIO`."""
    running, is_multiplicative = state.running, load(s.IS_MULTIPLICATIVE, 0)
    noise_ratio = ratio / math.sqrt(
        min(max(ratio, 1 / tuning.LARGE_SHIFT_RATIO), tuning.LARGE_SHIFT_RATIO)
    )
    for cell in range(s.PROFILE_CELLS):
        for variant in range(s.VARIANT_COUNT):
            state.profiles[cell, variant] *= ratio
    store_lanes(
        running, s.OFFSET, load(running, s.OFFSET) * (ratio + (1 - ratio) * is_multiplicative)
    )
    store_lanes(running, s.ERROR, load(running, s.ERROR) * noise_ratio)
    store_lanes(state.window, (s.DAY_BEFORE, 1), 0)
    for index in range(s.TRACKER_COUNT):
        running[s.TRACKED, index] *= min(noise_ratio, 1.0)
    for index in range(s.PEAK, s.DAILY_PEAKS + s.PEAK_DAYS):
        running[s.TRACKED, index] *= ratio
    for index in s.LEVEL, s.NEWEST_ROOT, s.ORDINARY_OFFSET:
        running[SCALARS, index] *= ratio
    for index in s.SCALE, s.RESIDUAL, s.MAGNITUDE_NOW, s.MAGNITUDE_RECENT, s.MAGNITUDE_SLOW:
        running[SCALARS, index] *= noise_ratio
    reset_shift(running[SCALARS])
