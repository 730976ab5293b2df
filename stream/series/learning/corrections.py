"""Corrections and late hours.

The update for the newest hour is undone exactly. An earlier hour is replaced in the history and,
within a day, in the profiles. Its effect on the running statistics was clipped, and decays.
"""

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import load, store_lanes
from busyhour.stream.series import tuning
from busyhour.stream.series.outliers import get_outlier_threshold
from busyhour.stream.series.patterns.candidates import refill_column
from busyhour.stream.series.patterns.profiles import (
    get_profile_cell,
    get_weekly_profile,
    learn_profiles,
    unlearn_profiles,
)
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.holiday_table import SeriesCalendar
from busyhour.stream.series.state.outlier_mask import is_masked, set_masked
from busyhour.stream.time.hours import HISTORY_HOURS, HOURS_PER_DAY


@jit_helper
def apply_late_hour(
    history: StructuredRow,
    state: StructuredRow,
    calendar: SeriesCalendar,
    row: StructuredRow,
    cube_root: float,
) -> None:
    """Apply a late hour to the history, the profiles and the candidates that depend on them.

    Args:
        history: The series' `HISTORY_ROW`.
        state: The series' `STATE` row.
        calendar: The calendar, with the series' holiday effects.
        row: The closed hour's `CLOSED_HOUR` row.
        cube_root: The cube root of the hour's traffic.
    """
    old_root = float(history.cube_roots[row.hour % HISTORY_HOURS])
    if old_root == np.float32(cube_root):
        return
    history.cube_roots[row.hour % HISTORY_HOURS] = cube_root
    update_steady_value(history, row.value)
    state.running[s.TRACKED, s.STEADY_HOURS] = state.running_before[s.TRACKED, s.STEADY_HOURS] = 0
    if not state.running[s.SCALARS, s.AGE]:
        state.revised = True
    elif row.hour >= state.shifted_at:
        _replace_in_profiles(
            history, state, calendar.hours[row.hour], row.hour, old_root, cube_root
        )
    refill_column(history, state, calendar, (row.hour - history.hour - 1) % HOURS_PER_DAY + 1)


@jit_helper
def _replace_in_profiles(
    history: StructuredRow,
    state: StructuredRow,
    calendar_hour: StructuredRow,
    hour: int,
    old_root: float,
    new_root: float,
) -> None:
    scalars = state.running[s.SCALARS]
    residual_scale = s.get_scale(state) * state.noise[calendar_hour.of_week % HOURS_PER_DAY]
    typical_root = (
        get_weekly_profile(state, calendar_hour.of_week, scalars[s.LEVEL])
        + scalars[s.ORDINARY_OFFSET]
    )
    was_learned = old_root <= get_outlier_threshold(state) and not is_masked(state, hour)
    shift_scale = max(residual_scale, tuning.SHIFT_MIN_SCALE * scalars[s.LEVEL])
    if abs(new_root - typical_root) < tuning.SHIFT_START_THRESHOLD * shift_scale:
        set_masked(state, hour, False)
    if calendar_hour.name or history.hour - hour >= HOURS_PER_DAY:
        return
    offset, is_multiplicative = load(state.running, s.OFFSET), load(s.IS_MULTIPLICATIVE, 0)
    factor, addend = 1 + offset * is_multiplicative, offset - offset * is_multiplicative
    if was_learned:
        unlearn_profiles(state, calendar_hour, (old_root - addend) / factor, residual_scale)
    if new_root <= get_outlier_threshold(state) and not is_masked(state, hour):
        learn_profiles(state, calendar_hour, (new_root - addend) / factor, residual_scale)


@jit_helper
def update_steady_value(history: StructuredRow, value: float) -> None:
    """Set the `steady_value` of `history` to NaN if `value` differs from it."""
    if value != history.steady_value:
        history.steady_value = np.nan


@jit_helper
def save_undo_state(state: StructuredRow, hour_of_week: int) -> None:
    """Save the fields of `state` that `learn_hour` will overwrite at `hour_of_week`."""
    for row in range(s.RUNNING_ROWS):
        store_lanes(state.running_before, row, load(state.running, row))
    for tier in range(s.TIER_COUNT):
        cell = get_profile_cell(hour_of_week, tier)
        for k in range(s.VARIANT_COUNT):
            state.cells_before[tier, k] = state.profiles[cell, k]
        state.cells_before[tier, s.VARIANT_COUNT] = state.counts[cell]
    state.noise_before = state.noise[hour_of_week % HOURS_PER_DAY]


@jit_helper
def undo_last_update(state: StructuredRow, hour_of_week: int) -> None:
    """Restore the fields of `state` that `save_undo_state` saved at `hour_of_week`."""
    for row in range(s.RUNNING_ROWS):
        store_lanes(state.running, row, load(state.running_before, row))
    for tier in range(s.TIER_COUNT):
        cell = get_profile_cell(hour_of_week, tier)
        for k in range(s.VARIANT_COUNT):
            state.profiles[cell, k] = state.cells_before[tier, k]
        state.counts[cell] = state.cells_before[tier, s.VARIANT_COUNT]
    state.noise[hour_of_week % HOURS_PER_DAY] = state.noise_before
