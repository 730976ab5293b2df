"""The output of the series stage: each series' features at a closed hour."""

from typing import NamedTuple

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_inline_helper
from busyhour.algorithms.kernels.lanes import get_padded_size, load, reduce_sum, store_lanes
from busyhour.stream.series.descriptor import DESCRIPTOR_PADDED_SIZE, write_descriptor
from busyhour.stream.series.expectation import EXPECTATION
from busyhour.stream.series.feed.status import FEED_CHECK
from busyhour.stream.series.outliers import get_max_valid_root
from busyhour.stream.series.patterns.candidates import fill_column
from busyhour.stream.series.patterns.days_off import (
    compute_day_off_weight,
    compute_next_days_off_share,
)
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.history import get_history_value, summarize_past_week
from busyhour.stream.series.state.holiday_table import SeriesCalendar
from busyhour.stream.series.state.outlier_mask import is_masked
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK

FEATURE_ROW = np.dtype(
    [
        ("descriptor", "f4", DESCRIPTOR_PADDED_SIZE),
        ("age", "f4"),
        ("expectation", EXPECTATION),  # of a new or corrected hour
        ("feed", FEED_CHECK),  # likewise
        # The remaining fields are written only for an hour that is a forecast origin.
        ("last_week", "f4"),  # traffic, or NaN
        ("of_week", "i4"),
        ("off_tomorrow", "f4"),  # the weight of tomorrow being an unscheduled day off
        ("week_mean", "f4"),  # mean traffic per hour
        ("had_special_day", "?"),  # in the past week
        ("constant", "?"),  # the value has never changed, or not for over a week
        ("running", "f4", (s.RUNNING_ROWS, s.CANDIDATE_LANES)),
        # Daily peaks as cube roots, newest first; -1 where missing.
        ("past_peaks", "f4", get_padded_size(HOURS_PER_WEEK // HOURS_PER_DAY)),
        # 1 for each future hour whose hour of day was never observed; written only if one exists.
        ("unseen", "f4", HOURS_PER_DAY),
        # Cube roots, with NaN where missing. Day 0 ends with this hour.
        ("past_days", "f4", (HOURS_PER_WEEK // HOURS_PER_DAY, HOURS_PER_DAY)),
    ],
    align=True,
)


class Features(NamedTuple):
    """The features of one batch of closed hours."""

    rows: StructuredArray
    """One `FEATURE_ROW` per closed hour."""
    windows: Float32Array
    """(hours, days ahead, *WINDOW): the candidates for each future hour."""


@jit_inline_helper
def write_features(
    features: Features,
    row_index: int,
    row: StructuredRow,
    day_mask: int,
    history: StructuredRow,
    state: StructuredRow,
    calendar: SeriesCalendar,
) -> None:
    """Write the features of the series' newest hour.

    Args:
        features: The batch's output buffers.
        row_index: The row's index in the batch.
        row: The closed hour's `CLOSED_HOUR` row.
        day_mask: One bit for each day ahead to forecast. If 0, only the descriptor and age are
            written.
        history: The series' `HISTORY_ROW`.
        state: The series' `STATE` row.
        calendar: The calendar, with the series' holiday effects.
    """
    feature_row = features.rows[row_index]
    write_descriptor(feature_row.descriptor, state, calendar.hours[history.hour])
    feature_row.age = state.running[s.SCALARS, s.AGE]
    if not day_mask:
        return
    week_ago = get_history_value(history, history.hour - HOURS_PER_WEEK)
    feature_row.last_week = week_ago**3
    feature_row.of_week = calendar.hours[history.hour].of_week
    days_off_share = compute_next_days_off_share(state, calendar.hours[history.hour])
    feature_row.off_tomorrow = compute_day_off_weight(
        days_off_share, calendar.hours[history.hour + HOURS_PER_DAY], 0.0
    )
    always_constant = row.observed > 1 and history.value == history.steady_value
    is_steady = state.running[s.TRACKED, s.STEADY_HOURS] > HOURS_PER_WEEK
    is_stuck = is_masked(state, history.hour)
    feature_row.constant = always_constant or (is_steady and not is_stuck)
    for state_row in range(s.RUNNING_ROWS):
        store_lanes(feature_row.running, state_row, load(state.running, state_row))
    for hour in range(HOURS_PER_DAY if state.running[s.SCALARS, s.UNSEEN_HOURS] else 0):
        feature_row.unseen[hour] = (
            state.counts[calendar.hours[history.hour + hour + 1].of_week % HOURS_PER_DAY] == 0
        )
    if state.running[s.SCALARS, s.UNSEEN_HOURS]:  # a late record may have filled one
        feature_row.running[s.SCALARS, s.UNSEEN_HOURS] = reduce_sum(load(feature_row.unseen, 0))
    store_lanes(feature_row.past_peaks, 0, -1)
    feature_row.week_mean = summarize_past_week(
        history, feature_row.past_days, feature_row.past_peaks
    )
    feature_row.had_special_day = False
    for days_back in range(HOURS_PER_WEEK // HOURS_PER_DAY):
        if calendar.hours[history.hour - days_back * HOURS_PER_DAY].name:
            feature_row.had_special_day = True
        if feature_row.past_peaks[days_back] > get_max_valid_root(state):
            feature_row.past_peaks[days_back] = -1
    for state_row in range(s.WINDOW_ROWS):
        store_lanes(
            features.windows, (row_index, 0, state_row, 1), load(state.window, (state_row, 1))
        )
    for day_ahead in range(1, features.windows.shape[1]):
        for column in range(1, HOURS_PER_DAY + 1 if day_mask >> day_ahead & 1 else 0):
            hour = history.hour + day_ahead * HOURS_PER_DAY + column
            fill_column(
                features.windows[row_index, day_ahead], column, history, state, calendar, hour
            )
