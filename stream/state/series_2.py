"""The migration to version 2 of the `series` part: outlier thresholds and days off."""

import numpy as np

from busyhour.algorithms.kernels.pages import allocate_paged_zeros, iter_and_free_chunks
from busyhour.stream.series.learning.common_stats import COMMON_HOUR, COMMON_HOURS
from busyhour.stream.series.tuning import OUTLIER_PEAK_MULTIPLE
from busyhour.stream.tables import StoredState, get_field_views
from busyhour.stream.time.hours import HOURS_PER_DAY

# Indices in version 2's layout.
_WINDOW_SHAPE = 22, 25
_ERROR_ROWS, _TRACKED, _SCALARS = slice(2), 3, 4
_PEAKS = slice(10, 19)
_WAS_DAY_OFF, _SHIFT_HOURS, _SHIFT_EXPOSURE, _UNSEEN_HOURS = 5, 7, 22, 23


def migrate_series(stored: StoredState) -> None:
    """Migrate the `series` part of `stored` from version 1 to 2, in place."""
    part = stored["series"]
    old_window, profiles = part["states.window"], part["states.profiles"]
    window = allocate_paged_zeros([len(old_window), *_WINDOW_SHAPE], old_window.dtype)
    for row_slice in iter_and_free_chunks(old_window):
        window[row_slice, : old_window.shape[1]] = old_window[row_slice]
    part["states.window"] = window
    part["states.revised"] = np.zeros(len(window), np.bool_)
    common, indices = np.zeros(COMMON_HOURS, COMMON_HOUR), part["common.hour"] % COMMON_HOURS
    has_samples = part["common.count"] > 0
    for field in "hour", "count", "size":
        common[field][indices[has_samples]] = part[f"common.{field}"][has_samples]
    part |= get_field_views(common=common)

    peak = np.fmax.reduce(stored["history"]["histories.cube_roots"], axis=1, initial=0)[:, None]
    upper_bound = OUTLIER_PEAK_MULTIPLE * peak[:, None]
    # In version 1, a single outlier could affect the profiles for months.
    np.clip(profiles, -upper_bound, upper_bound, out=profiles)
    for running in part["states.running"], part["states.running_before"]:
        errors, scalars = running[:, _ERROR_ROWS], running[:, _SCALARS]
        np.minimum(errors, upper_bound, out=errors)
        running[:, _TRACKED, _PEAKS] = peak
        scalars[:, _WAS_DAY_OFF] = 0
        scalars[:, _SHIFT_EXPOSURE] = scalars[:, _SHIFT_HOURS]
        scalars[:, _UNSEEN_HOURS] = (part["states.counts"][:, :HOURS_PER_DAY] == 0).sum(axis=1)
