"""Candidate predictions of a future hour, and their weighted blend: the base of a forecast."""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_inline_helper
from busyhour.algorithms.kernels.lanes import Lanes, load, reduce_min, reduce_sum, select_max
from busyhour.stream.series import tuning
from busyhour.stream.series.outliers import get_outlier_threshold
from busyhour.stream.series.patterns.holidays import compute_holiday_effect
from busyhour.stream.series.patterns.profiles import (
    SUNDAY,
    get_profile_cell,
    get_tier_value,
    is_unseen_day_type,
)
from busyhour.stream.series.state.history import get_history_value
from busyhour.stream.series.state.holiday_table import SeriesCalendar
from busyhour.stream.series.state.outlier_mask import is_masked
from busyhour.stream.series.state.state import (
    CANDIDATE_COUNT,
    CANDIDATE_LANES,
    DAY_BEFORE,
    DAY_OFF_GAP,
    EFFECT,
    FIRST_PROFILE,
    IS_MULTIPLICATIVE,
    LAST_WEEK,
    LEVEL,
    MEDIAN_OF_WEEKS,
    NOISE,
    OFFSET,
    ORDINARY_PROFILE,
    SCALARS,
    SPECIAL,
    TIER_COUNT,
    TINY,
    VARIANT_COUNT,
    YESTERDAY,
    get_profile_candidate,
)
from busyhour.stream.time.calendar import subtract_local_days
from busyhour.stream.time.hours import HOURS_PER_DAY

PADDING_ERRORS = np.array(
    [0] * CANDIDATE_COUNT + [1e30] * (CANDIDATE_LANES - CANDIDATE_COUNT), np.float32
)


@jit_helper
def compute_relative_accuracy(errors: Lanes) -> Lanes:
    """Return the minimum of `errors` divided by each candidate's error, floored at 0.01."""
    errors += load(PADDING_ERRORS, 0) + TINY
    return select_max(reduce_min(errors) / errors, 0.01)


@jit_helper
def compute_blend_weights(errors: Lanes) -> Lanes:
    """Return weights that sum to 1, proportional to `errors` ** -8."""
    weights = compute_relative_accuracy(errors)
    for _ in range(3):
        weights *= weights
    return weights * (1 / reduce_sum(weights))


@jit_inline_helper
def get_adjusted_history(
    history: StructuredRow,
    state: StructuredRow,
    calendar: SeriesCalendar,
    hour: int,
    days_back: int,
    default: float,
) -> float:
    """Return the cube root of the same local hour on an earlier day, without holiday effects.

    Args:
        history: The series' `HISTORY_ROW`.
        state: The series' `STATE` row.
        calendar: The calendar, with the series' holiday effects.
        hour: An hour number.
        days_back: The number of local days before `hour`.
        default: Returned if that hour is missing, masked, an outlier or on a one-off day.
    """
    earlier_hour = subtract_local_days(calendar.hours, hour, days_back)
    cube_root = get_history_value(history, earlier_hour)
    if earlier_hour < state.shifted_at:
        cube_root *= state.shifted_by
    if (
        not cube_root <= get_outlier_threshold(state)
        or calendar.hours[earlier_hour].one_off
        or is_masked(state, earlier_hour)
    ):
        return default
    return (
        cube_root - compute_holiday_effect(state, calendar.holidays, calendar.hours[earlier_hour])
        if calendar.hours[earlier_hour].name
        else cube_root
    )


@jit_helper
def _compute_median_of_four(a: float, b: float, c: float, d: float) -> float:
    return (max(min(a, b), min(c, d)) + min(max(a, b), max(c, d))) / 2


@jit_helper
def fill_column(
    window: Float32Array,
    column: int,
    history: StructuredRow,
    state: StructuredRow,
    calendar: SeriesCalendar,
    hour: int,
) -> None:
    """Write the candidates, noise factor and calendar effects of a future `hour` to `window`.

    Args:
        window: The candidates for 24 future hours, of shape `WINDOW_SHAPE`.
        column: The window column, in hours after the newest hour.
        history: The series' `HISTORY_ROW`.
        state: The series' `STATE` row.
        calendar: The calendar, with the series' holiday effects.
        hour: An hour number.
    """
    calendar_hour = calendar.hours[hour]
    level = state.running[SCALARS, LEVEL]
    for variant in range(VARIANT_COUNT):
        first_row = get_profile_candidate(variant, 0)
        offset = state.running[OFFSET, first_row]
        value = float(level / (1 + offset) if IS_MULTIPLICATIVE[first_row] else level - offset)
        for tier in range(TIER_COUNT):
            value = get_tier_value(
                state, get_profile_cell(calendar_hour.of_week, tier), variant, tier, value
            )
            window[get_profile_candidate(variant, tier), column] = value

    by_hour, by_week = (
        np.float64(window[FIRST_PROFILE, column]),
        np.float64(window[ORDINARY_PROFILE, column]),
    )
    # The lag, in days, of the newest observation at this hour of day.
    min_days_back = (hour - history.hour + HOURS_PER_DAY - 1) // HOURS_PER_DAY
    if (
        subtract_local_days(calendar.hours, hour, min_days_back) > history.hour
    ):  # DST starts in between
        min_days_back += 1
    window[YESTERDAY, column] = get_adjusted_history(
        history, state, calendar, hour, min_days_back, by_hour
    )
    window[LAST_WEEK, column] = get_adjusted_history(history, state, calendar, hour, 7, by_week)
    window[MEDIAN_OF_WEEKS, column] = _compute_median_of_four(
        np.float64(window[LAST_WEEK, column]),
        get_adjusted_history(history, state, calendar, hour, 14, by_week),
        get_adjusted_history(history, state, calendar, hour, 21, by_week),
        get_adjusted_history(history, state, calendar, hour, 28, by_week),
    )

    hour_of_day = calendar_hour.of_week % HOURS_PER_DAY
    noise = (
        2 * state.noise[hour_of_day]
        + state.noise[hour_of_day - 1]
        + state.noise[(hour_of_day + 1) % HOURS_PER_DAY]
    )
    window[NOISE, column] = 1 + tuning.NOISE_SHRINKAGE * (noise / 4 - 1)
    window[DAY_BEFORE, column] = 0
    window[EFFECT, column] = (
        compute_holiday_effect(state, calendar.holidays, calendar_hour) if calendar_hour.name else 0
    )
    sunday = get_tier_value(
        state, get_profile_cell(SUNDAY * HOURS_PER_DAY + hour_of_day, 1), 0, 1, by_hour
    )
    day_type_value = window[FIRST_PROFILE + 1, column] + window[EFFECT, column]
    window[DAY_OFF_GAP, column] = 0 if calendar_hour.one_off else sunday - day_type_value
    is_special = calendar_hour.one_off or is_unseen_day_type(state, calendar_hour.of_week)
    window[SPECIAL, column] = (
        1.0 if is_special else tuning.MINOR_SPECIAL_WEIGHT * (calendar_hour.name != 0)
    )


@jit_helper
def refill_column(
    history: StructuredRow, state: StructuredRow, calendar: SeriesCalendar, column: int
) -> None:
    """Recompute one column of the series' window after its history has changed.

    Args:
        history: The series' `HISTORY_ROW`.
        state: The series' `STATE` row.
        calendar: The calendar, with the series' holiday effects.
        column: The window column, in hours after the newest hour.
    """
    day_before = state.window[DAY_BEFORE, column]
    fill_column(state.window, column, history, state, calendar, history.hour + column)
    state.window[DAY_BEFORE, column] = day_before
