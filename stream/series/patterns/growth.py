"""Tracks steady growth or decline, which every candidate lags."""

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.series import tuning
from busyhour.stream.series.patterns.candidates import get_adjusted_history
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.holiday_table import SeriesCalendar
from busyhour.stream.series.state.state import clip_scalar, update_ewma


@jit_helper
def track_growth(
    history: StructuredRow, state: StructuredRow, calendar: SeriesCalendar, cube_root: float
) -> None:
    """Update the averages of the week-over-week change for each of the last two weeks.

    Args:
        history: The series' `HISTORY_ROW`.
        state: The series' `STATE` row.
        calendar: The calendar, with the series' holiday effects.
        cube_root: The cube root of the hour's traffic.
    """
    tracked, level = state.running[s.TRACKED], state.running[s.SCALARS, s.LEVEL] + s.TINY
    week_1 = get_adjusted_history(history, state, calendar, history.hour, 7, cube_root)
    week_2 = get_adjusted_history(history, state, calendar, history.hour, 14, week_1)
    for index, change in (s.GROWTH, cube_root - week_1), (s.GROWTH_BEFORE, week_1 - week_2):
        update_ewma(
            tracked, index, clip_scalar(change / level, tuning.GROWTH_CLIP), tuning.GROWTH_RATE
        )


@jit_helper
def get_steady_growth(state: StructuredRow) -> float:
    """Return the growth of `state` common to the last two weeks, which excludes a single step."""
    current = state.running[s.TRACKED, s.GROWTH]
    previous = state.running[s.TRACKED, s.GROWTH_BEFORE]
    return float(min(max(current, min(previous, 0.0)), max(previous, 0.0)))
