"""Advances one series in time: initialization, the step to a new hour, and relearning."""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import load, store_lanes
from busyhour.stream.series import tuning
from busyhour.stream.series.learning.corrections import (
    save_undo_state,
    undo_last_update,
    update_steady_value,
)
from busyhour.stream.series.learning.level_shifts import resolve_shift
from busyhour.stream.series.learning.update import learn_hour, skip_hour
from busyhour.stream.series.outliers import (
    compute_first_day_threshold,
    get_max_valid_root,
    get_outlier_threshold,
)
from busyhour.stream.series.patterns.candidates import fill_column
from busyhour.stream.series.patterns.days_off import end_day, mask_day_off
from busyhour.stream.series.patterns.holidays import clear_holidays, learn_holiday_effect
from busyhour.stream.series.patterns.residuals import initialize_statistics
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.history import get_history_value
from busyhour.stream.series.state.holiday_table import SeriesCalendar
from busyhour.stream.series.state.outlier_mask import set_masked
from busyhour.stream.series.state.weekly_loads import aggregate_evicted_hours
from busyhour.stream.time.hours import HISTORY_HOURS, HOURS_PER_DAY, HOURS_PER_WEEK


@jit_helper
def begin_hour(
    history: StructuredRow,
    state: StructuredRow,
    calendar: SeriesCalendar,
    row: StructuredRow,
    cube_root: float,
    common_stats: StructuredArray,
    scratch: Float32Array,
) -> None:
    """Make a closed hour the series' newest, in preparation for `learn_hour`.

    Args:
        history: The series' `HISTORY_ROW`.
        state: The series' `STATE` row.
        calendar: The calendar, with the series' holiday effects.
        row: The closed hour's `CLOSED_HOUR` row.
        cube_root: The cube root of the hour's traffic.
        common_stats: The shard's ring buffer of `COMMON_HOUR` rows.
        scratch: A buffer of `CANDIDATE_LANES` floats.
    """
    is_restart = row.observed == 1 and row.hour > history.hour
    aggregate_evicted_hours(history, calendar.hours, row.hour + HISTORY_HOURS * is_restart)
    if row.observed == 1:
        history.value = history.steady_value = row.value
        for index in range(HISTORY_HOURS):
            history.cube_roots[index] = np.nan
        clear_holidays(calendar.holidays)
        _initialize_series(history, state, calendar, row.hour, cube_root)
    if row.hour == history.hour:
        undo_last_update(state, calendar.hours[row.hour].of_week)
    else:
        update_steady_value(history, history.value)
        relearn_hours, max_root = _finalize_hour(history, state, calendar), np.inf
        scalars = state.running[s.SCALARS]
        if not scalars[s.AGE] and state.counts[calendar.hours[row.hour].of_week % HOURS_PER_DAY]:
            # The first day is complete, so its outliers can now be identified.
            max_root = compute_first_day_threshold(history.cube_roots)
            relearn_hours = HISTORY_HOURS * (
                state.revised or state.running[s.TRACKED, s.PEAK] > max_root
            )
        elif scalars[s.LEVEL] > get_outlier_threshold(state):
            # The level was learned from a surge that has ended.
            relearn_hours, max_root = HOURS_PER_WEEK, get_outlier_threshold(state)
        if relearn_hours:
            relearn_series(history, state, calendar, relearn_hours, max_root, common_stats, scratch)
        for new_hour in range(max(history.hour, row.hour - HISTORY_HOURS) + 1, row.hour + 1):
            history.cube_roots[new_hour % HISTORY_HOURS] = np.nan
        _advance_window(history, state, calendar, row.hour)
        save_undo_state(state, calendar.hours[row.hour].of_week)
    history.value = row.value


@jit_helper
def relearn_series(
    history: StructuredRow,
    state: StructuredRow,
    calendar: SeriesCalendar,
    hour_count: int,
    max_root: float,
    common_stats: StructuredArray,
    scratch: Float32Array,
) -> None:
    """Reinitialize the series, and learn it again from its history.

    Args:
        history: The series' `HISTORY_ROW`.
        state: The series' `STATE` row.
        calendar: The calendar, with the series' holiday effects.
        hour_count: The number of newest hours to learn.
        max_root: Hours with a higher cube root are skipped.
        common_stats: The shard's ring buffer of `COMMON_HOUR` rows.
        scratch: A buffer of `CANDIDATE_LANES` floats.
    """
    newest_hour, observed_count = history.hour, 0
    steady_hours = state.running[s.TRACKED, s.STEADY_HOURS]
    for hour in range(newest_hour - min(hour_count, HISTORY_HOURS) + 1, newest_hour + 1):
        cube_root = np.float64(history.cube_roots[hour % HISTORY_HOURS])
        if cube_root <= max_root:
            if not observed_count:
                _initialize_series(history, state, calendar, hour, cube_root)
            observed_count += 1
            _advance_window(history, state, calendar, hour)
            learn_hour(history, state, calendar, cube_root, observed_count, common_stats, scratch)
    if history.hour < newest_hour:
        _advance_window(history, state, calendar, newest_hour)
        skip_hour(history, state, calendar)
    state.running[s.TRACKED, s.STEADY_HOURS] = steady_hours


@jit_helper
def _initialize_series(
    history: StructuredRow,
    state: StructuredRow,
    calendar: SeriesCalendar,
    hour: int,
    cube_root: float,
) -> None:
    """Reset the learned state, as if every earlier hour had the value `cube_root`."""
    for index in range(HISTORY_HOURS):
        set_masked(state, index, True)
    state.shifted_at, state.revised = 0, False
    for cell in range(s.PROFILE_CELLS):
        state.counts[cell] = 0
    for row in range(s.RUNNING_ROWS):
        store_lanes(state.running, row, 0)
    store_lanes(state.noise, 0, 1)
    state.running[s.OFFSET, s.FLAT] = cube_root
    scalars = state.running[s.SCALARS]
    scalars[s.LEVEL], scalars[s.SCALE] = cube_root, tuning.INITIAL_SCALE * cube_root
    scalars[s.UNSEEN_HOURS] = HOURS_PER_DAY
    initialize_statistics(scalars)
    history.hour = hour - 1
    for column in range(HOURS_PER_DAY):
        fill_column(state.window, column + 1, history, state, calendar, hour + column)


@jit_helper
def _finalize_hour(history: StructuredRow, state: StructuredRow, calendar: SeriesCalendar) -> int:
    """Learn holiday effects and masks from the final newest hour. Return as `resolve_shift`."""
    calendar_hour, cube_root = (
        calendar.hours[history.hour],
        get_history_value(history, history.hour),
    )
    if calendar_hour.name and cube_root <= get_max_valid_root(state):
        learn_holiday_effect(state, calendar.holidays, calendar_hour, history.hour, cube_root)
    mask_day_off(history, state, calendar)
    return resolve_shift(history, state, calendar) if state.running[s.SCALARS, s.SHIFT_HOURS] else 0


@jit_helper
def _advance_window(
    history: StructuredRow, state: StructuredRow, calendar: SeriesCalendar, hour: int
) -> None:
    """Shift the window forward to `hour`, skipping any missing hours."""
    if hour - history.hour > calendar.hours[hour].of_week % HOURS_PER_DAY:
        end_day(state, calendar.hours[history.hour])
    for new_hour in range(max(history.hour, hour - HISTORY_HOURS) + 1, hour + 1):
        set_masked(state, new_hour, False)
    history.hour = max(history.hour, hour - HOURS_PER_DAY - 1)
    while True:
        history.hour += 1
        for row in range(s.WINDOW_ROWS):
            store_lanes(state.window, row, load(state.window, (row, 1)))
        if history.hour == hour:
            break
        skip_hour(history, state, calendar)
