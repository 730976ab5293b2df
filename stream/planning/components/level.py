"""The level of each series after removing its growth and season."""

import numpy as np

from busyhour.stream.planning import tuning
from busyhour.stream.planning.robust import (
    FloatArray,
    compute_lagged_differences,
    compute_mean_absolute_difference,
    compute_median,
    fill_nan,
)


def forecast_levels(adjusted: FloatArray, growth: FloatArray, horizons: FloatArray) -> FloatArray:
    """Return a weighted mean of trailing medians, (series, horizons).

    Longer windows have more weight at longer horizons. The effect of a surge or an outage therefore
    decays, while a level shift reaches each window in turn.

    Args:
        adjusted: Log loads without growth and season, (series, weeks).
        growth: Log growth per year, (series,).
        horizons: Lead times in weeks.
    """
    missing_first_order = np.argsort(~np.isnan(adjusted), axis=1, kind="stable")
    recent = np.take_along_axis(adjusted, missing_first_order, axis=1)
    medians = np.stack([compute_median(recent[:, -weeks:]) for weeks in tuning.WINDOWS], axis=1)
    bound = tuning.NEWEST_CLIP * fill_nan(
        compute_median(np.abs(compute_lagged_differences(recent, 1)))
    )
    medians[:, 0] = medians[:, 0].clip(medians[:, 1] - bound, medians[:, 1] + bound)
    reference_level, max_deviation = medians[:, 2:3], tuning.REVERSION_CLIP
    medians[:, 3:] = medians[:, 3:].clip(
        reference_level - max_deviation, reference_level + max_deviation
    )

    windows = np.array(tuning.WINDOWS, np.float32)
    log_ratios = np.log(windows)[:, None] - tuning.WINDOW_GROWTH * np.log(horizons)
    weights = np.exp(-np.square(log_ratios / tuning.WINDOW_SPREAD) / 2)
    # Fast growth and persistent changes both reduce the weight of long windows.
    relevance = windows ** -_estimate_persistence(adjusted)[:, None]
    relevance /= 1 + np.abs(growth)[:, None] * windows / tuning.WINDOW_DECAY_SCALE
    return np.asarray((medians * relevance) @ weights / (relevance @ weights))


def _estimate_persistence(adjusted: FloatArray) -> FloatArray:
    """Return a robust log variance ratio, which is positive for above-typical persistence."""
    short, long = (
        compute_mean_absolute_difference(compute_lagged_differences(adjusted, weeks)) + 1e-4
        for weeks in (1, 8)
    )
    return fill_nan(np.log(long / short / tuning.TYPICAL_PERSISTENCE)).clip(-1, 1)
