"""Holiday effects of one series: a prior from the calendar, plus learned effects by name."""

from busyhour.algorithms.kernels.array_types import StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.series import tuning
from busyhour.stream.series.patterns.profiles import get_weekly_profile
from busyhour.stream.series.state.state import (
    LEVEL,
    ORDINARY_OFFSET,
    SCALARS,
    SCALE,
    clip_scalar,
)
from busyhour.stream.time.hours import HOURS_PER_DAY

QUANTIZATION_STEPS = 80.0  # an effect is stored as int8, in this many steps per level
UNKNOWN = -128


@jit_helper
def _find_holiday_index(holidays: StructuredArray, holiday_key: int) -> int:
    for holiday_index in range(len(holidays)):
        if holidays[holiday_index].holiday_key == holiday_key:
            return holiday_index
        if not holidays[holiday_index].holiday_key:
            break
    return -1


@jit_helper
def _reset_holiday(holiday: StructuredRow, holiday_key: int, steps: int) -> None:
    holiday.holiday_key, holiday.holiday_day = holiday_key, 0
    for hour_of_day in range(HOURS_PER_DAY):
        holiday.holiday_effects[hour_of_day] = steps


@jit_helper
def clear_holidays(holidays: StructuredArray) -> None:
    """Zero the used entries among a series' `holidays`. Writing the others would allocate them."""
    for holiday_index in range(len(holidays)):
        if not holidays[holiday_index].holiday_key:
            break
        _reset_holiday(holidays[holiday_index], 0, 0)


@jit_helper
def _compute_day_type_effect(state: StructuredRow, calendar_hour: StructuredRow) -> float:
    level = state.running[SCALARS, LEVEL]
    similar_profile = get_weekly_profile(state, calendar_hour.like, level)
    gap = similar_profile - get_weekly_profile(state, calendar_hour.of_week, level)
    return float(calendar_hour.day_type_weight * gap)


@jit_helper
def compute_holiday_effect(
    state: StructuredRow, holidays: StructuredArray, calendar_hour: StructuredRow
) -> float:
    """Return the effect of the special `calendar_hour` on the cube root of a series.

    `state` is the series' `STATE` row, and `holidays` are its `HOLIDAY` entries.
    """
    expected = _compute_day_type_effect(state, calendar_hour)
    holiday_index = _find_holiday_index(holidays, calendar_hour.name)
    hour = calendar_hour.of_week % HOURS_PER_DAY
    if holiday_index < 0:
        return expected
    effects = holidays[holiday_index].holiday_effects
    if effects[hour] == UNKNOWN:
        return expected
    hour_effect = float(effects[hour])
    window_sum, count = 0.0, 0
    for adjacent_hour in range(max(hour - 2, 0), min(hour + 3, HOURS_PER_DAY)):
        if effects[adjacent_hour] != UNKNOWN:
            window_sum += effects[adjacent_hour]
            count += 1
    step_size = state.running[SCALARS, LEVEL] / QUANTIZATION_STEPS
    smoothed = window_sum / count * step_size
    detail = (hour_effect - window_sum / count) * step_size
    # A single past hour is noisy, so apply soft thresholds.
    detail -= clip_scalar(detail, tuning.DETAIL_THRESHOLD * state.running[SCALARS, SCALE])
    smoothed -= clip_scalar(smoothed, tuning.SMOOTH_THRESHOLD * state.running[SCALARS, SCALE])
    return float(expected + smoothed + detail)


@jit_helper
def learn_holiday_effect(
    state: StructuredRow,
    holidays: StructuredArray,
    calendar_hour: StructuredRow,
    hour: int,
    cube_root: float,
) -> None:
    """Update the stored effect of a special day, evicting the least recently seen one if full.

    Args:
        state: The series' `STATE` row.
        holidays: Its `HOLIDAY` entries.
        calendar_hour: The hour's `CALENDAR_HOUR` row.
        hour: An hour number.
        cube_root: The cube root of the hour's traffic.
    """
    level = state.running[SCALARS, LEVEL]
    if not level > 0:
        return
    holiday_index = _find_holiday_index(holidays, calendar_hour.name)
    if holiday_index < 0:
        holiday_index = 0
        for other_index in range(len(holidays)):
            if holidays[other_index].holiday_day < holidays[holiday_index].holiday_day:
                holiday_index = other_index
        _reset_holiday(holidays[holiday_index], calendar_hour.name, UNKNOWN)
    # In units of two days, to fit in two bytes.
    holidays[holiday_index].holiday_day = hour // (2 * HOURS_PER_DAY)
    effects = holidays[holiday_index].holiday_effects
    ordinary = (
        get_weekly_profile(state, calendar_hour.of_week, level)
        + state.running[SCALARS, ORDINARY_OFFSET]
    )
    effect = cube_root - ordinary - _compute_day_type_effect(state, calendar_hour)
    steps = effect / level * QUANTIZATION_STEPS
    hour_of_day = calendar_hour.of_week % HOURS_PER_DAY
    stored_steps = effects[hour_of_day]
    if stored_steps == UNKNOWN:
        steps *= calendar_hour.shrinkage
    else:
        rate = min(tuning.HOLIDAY_RATE, calendar_hour.shrinkage)
        steps = stored_steps + rate * (steps - stored_steps)
    effects[hour_of_day] = round(clip_scalar(steps, 127.0))
