"""Removal of level shifts, which would otherwise be estimated as growth or season."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from busyhour.stream.planning import tuning
from busyhour.stream.planning.robust import (
    WEEKS_PER_YEAR,
    FloatArray,
    compute_lagged_differences,
    compute_median,
    fill_nan,
    forward_fill,
)

WINDOW_WEEKS = 4  # weeks before and after a step
# The fraction of a step that must remain at the end, and relative to the preceding half year.
MIN_PERSISTENT_FRACTION = 0.6


def remove_level_shift(logs: FloatArray) -> FloatArray:
    """Return `logs` with each series' largest persistent step added to the weeks before it."""
    noise = fill_nan(compute_median(np.abs(compute_lagged_differences(logs, 1))))
    min_shift = np.maximum(tuning.SHIFT_NOISE_MULTIPLE * noise, tuning.MIN_SHIFT)
    # A step can start only at a week with a large change from the previous week.
    changes = compute_lagged_differences(forward_fill(logs), 1)
    rows, weeks = np.nonzero(np.abs(changes) > min_shift[:, None] / 2)
    weeks += 1
    too_recent = weeks > logs.shape[1] - tuning.SHIFT_WEEKS
    rows, weeks = rows[~too_recent], weeks[~too_recent]

    padded = np.pad(logs, ((0, 0), (WEEKS_PER_YEAR + 2 * WINDOW_WEEKS, 0)), constant_values=np.nan)

    def compute_level(start: int, length: int) -> FloatArray:
        windows = sliding_window_view(padded, length, axis=1)
        return compute_median(windows[rows, weeks + WEEKS_PER_YEAR + 2 * WINDOW_WEEKS + start])

    before, after = compute_level(-WINDOW_WEEKS, WINDOW_WEEKS), compute_level(0, WINDOW_WEEKS)
    step = after - before
    latest = compute_median(logs[:, -WINDOW_WEEKS:])[rows]
    previous_half_year = compute_level(-WEEKS_PER_YEAR // 2, WEEKS_PER_YEAR // 2)
    last_year_after = compute_level(2 - WEEKS_PER_YEAR, WINDOW_WEEKS)
    last_year_before = compute_level(-2 - WINDOW_WEEKS - WEEKS_PER_YEAR, WINDOW_WEEKS)
    with np.errstate(divide="ignore", invalid="ignore"):
        is_persistent = (latest - before) / step > MIN_PERSISTENT_FRACTION
        is_new = (after - previous_half_year) / step > MIN_PERSISTENT_FRACTION
        seasonal = (last_year_after - last_year_before) / step > 0.5
    is_shift = (np.abs(step) > min_shift[rows]) & is_persistent & is_new & ~seasonal
    sharpness = np.abs(step + fill_nan(logs[rows, weeks] - logs[rows, weeks - 1]))
    order = np.flatnonzero(is_shift)[np.argsort(sharpness[is_shift], kind="stable")]
    shift_week, shift_size = np.zeros(len(logs), np.int64), np.zeros(len(logs), np.float32)
    # For a repeated row, the last assignment (the sharpest step) takes effect.
    shift_week[rows[order]] = weeks[order]
    shift_size[rows[order]] = step[order]
    return logs + shift_size[:, None] * (np.arange(logs.shape[1]) < shift_week[:, None])
