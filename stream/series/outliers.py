"""The outlier threshold of a series, which bounds the influence of any one record.

It is a multiple of the highest hour learned in the last eight days. An hour above it is stored in
the history unchanged, but is neither learned nor used as a candidate, so a correction has nothing
to undo. Real growth passes the threshold by persisting, as a level shift, or by recurring.
"""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.series import tuning
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.history import get_history_value
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK


@jit_helper
def get_outlier_threshold(state: StructuredRow) -> float:
    """Return the cube root above which an hour is an outlier for `state`."""
    return float(tuning.OUTLIER_PEAK_MULTIPLE * state.running[s.TRACKED, s.PEAK])


@jit_helper
def get_max_valid_root(state: StructuredRow) -> float:
    """Return a higher threshold for `state`, which admits spikes but not counter wraparounds."""
    return float(tuning.MAX_PEAK_MULTIPLE * state.running[s.TRACKED, s.PEAK])


@jit_helper
def resolve_outlier(history: StructuredRow, state: StructuredRow, cube_root: float) -> float:
    """Return the cube root to learn instead of an outlier, or NaN to skip the hour.

    The outlier is learned, clipped to the threshold, if the same hour also exceeded it a day or a
    week earlier. That raises the threshold by one step.

    Args:
        history: The series' `HISTORY_ROW`.
        state: The series' `STATE` row.
        cube_root: The cube root of the hour's traffic.
    """
    threshold = get_outlier_threshold(state)
    for hours_back in (HOURS_PER_DAY, HOURS_PER_WEEK):
        precedent = get_history_value(history, history.hour - hours_back)
        if precedent > threshold:
            return threshold if threshold else min(cube_root, precedent)
    return np.nan


@jit_helper
def compute_first_day_threshold(cube_roots: Float32Array) -> float:
    """Return an outlier threshold from the upper quartile of `cube_roots`.

    `cube_roots` has at most 24 values that are not NaN. Their maximum does not affect the result.
    """
    count, quartile = 0, np.inf
    for cube_root in cube_roots:
        count += cube_root >= 0
    for cube_root in cube_roots:
        if cube_root < quartile:
            rank = 0
            for other in cube_roots:
                rank += other <= cube_root
            if rank > 3 * (count - 1) // 4:
                quartile = cube_root
    return float(tuning.FIRST_DAY_QUARTILE_MULTIPLE * quartile)


@jit_helper
def track_peak(state: StructuredRow, cube_root: float, is_new_day: bool) -> None:
    """Update the series' daily peaks and their maximum.

    Args:
        state: The series' `STATE` row.
        cube_root: The cube root of the hour's traffic.
        is_new_day: Whether to start a new day. A day is 24 learned hours, so the peak persists
            through a gap or an outage.
    """
    tracked = state.running[s.TRACKED]
    tracked[s.DAILY_PEAKS] = max(tracked[s.DAILY_PEAKS], cube_root)
    tracked[s.PEAK] = max(tracked[s.PEAK], cube_root)
    if is_new_day:
        tracked[s.PEAK] = 0
        for day in range(s.DAILY_PEAKS + s.PEAK_DAYS - 1, s.DAILY_PEAKS, -1):
            tracked[day] = tracked[day - 1]
            tracked[s.PEAK] = max(tracked[s.PEAK], tracked[day])
        tracked[s.DAILY_PEAKS] = 0
