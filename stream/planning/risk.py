"""Error scales, bands and exceedance probabilities. Log errors follow Student's t with 4 df."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.stream.planning import tuning
from busyhour.stream.planning.components.regimes import Regimes
from busyhour.stream.planning.robust import (
    WEEKS_PER_QUARTER,
    WEEKS_PER_YEAR,
    FloatArray,
    compute_lagged_differences,
    compute_mean_absolute_difference,
    compute_median,
    count_valid,
    fill_nan,
)

SUSTAINED_WEEKS = 4  # consecutive weeks above the limit that make an overload
_DEFAULT_SCALES = np.array([0.15, 0.15, 0.25], np.float32)


def compute_error_scales(
    adjusted: FloatArray, growth: FloatArray, regimes: Regimes, horizons: FloatArray
) -> FloatArray:
    """Return the scale of the log error, (series, horizons).

    Args:
        adjusted: Log loads without growth and season, (series, weeks).
        growth: Log growth per year, (series,).
        regimes: Peer groups that supply the prior.
        horizons: Lead times in weeks.
    """
    weekly = compute_lagged_differences(adjusted, 1)
    samples = (
        weekly[:, -WEEKS_PER_YEAR:],
        weekly[:, -tuning.RECENT_WEEKS :],
        compute_lagged_differences(adjusted, 8),
    )
    series_scales = np.stack(
        [compute_mean_absolute_difference(sample) for sample in samples], axis=1
    )
    weeks = np.stack([count_valid(sample) for sample in samples], axis=1).astype(np.float32)
    peer_scales = fill_nan(regimes.estimate_from_peers(series_scales), _DEFAULT_SCALES)
    prior = tuning.CHANGE_PRIOR
    shrunk_scales = (weeks * fill_nan(series_scales) + prior * peer_scales) / (weeks + prior)
    noise, recent, drift = shrunk_scales.T[..., None]

    noise = noise + tuning.RECENT_SHARE * (recent - noise)
    half_year_level = compute_median(adjusted[:, -WEEKS_PER_YEAR // 2 :])
    level_deviation = compute_median(adjusted[:, -3:]) - half_year_level
    variance = (
        np.square(tuning.NOISE * noise)
        + np.square(tuning.DRIFT * drift) * horizons / WEEKS_PER_QUARTER
        + np.square(tuning.LEVEL_ERROR * fill_nan(level_deviation).clip(-1, 1))[:, None]
        + np.square(tuning.GROWTH_ERROR * growth[:, None] * horizons / WEEKS_PER_YEAR)
        + tuning.SHOCK_SCALE**2 * horizons / WEEKS_PER_QUARTER
    )
    short_history_factor = 1 + tuning.SHORT_HISTORY_WEEKS / count_valid(adjusted).astype(np.float32)
    return np.asarray(np.sqrt(variance) * short_history_factor[:, None])


def compute_band(
    forecast: FloatArray, scale: FloatArray, level: float
) -> tuple[FloatArray, FloatArray]:
    """Return the bounds of the central `level` percent band around `forecast`.

    `scale` is the scale of the log error.
    """
    root = math.sqrt(1 - (level / 100) ** 2)
    half_width = 2 * math.sqrt(math.cos(math.acos(root) / 3) / root - 1) * scale
    lower, upper = (
        np.minimum(half_width * side, 20) for side in (tuning.LOWER_SCALE, tuning.UPPER_SCALE)
    )
    return forecast * np.exp(-lower), forecast * np.exp(upper)


def compute_exceedance_probabilities(
    forecast: FloatArray, scale: FloatArray, limit: Float64Array
) -> FloatArray:
    """Return the probability that the load has exceeded its limit by each week.

    Args:
        forecast: Median loads, (series, weeks).
        scale: Scale of the log error, (series, weeks).
        limit: Limit of each series; NaN gives NaN probabilities.
    """
    tiny = np.float32(1e-30)
    log_margin = np.log(limit.astype(np.float32) + tiny)[:, None] - np.log(forecast + tiny)
    width = scale * np.where(
        log_margin > 0, np.float32(tuning.UPPER_SCALE), np.float32(tuning.LOWER_SCALE)
    )
    x = log_margin / np.hypot(2 * width, log_margin)
    survival = np.where(forecast > 0, 0.5 + x * (3 - x * x) / 4, 1 + 0 * log_margin).clip(tiny, 1)
    # Weekly errors are correlated, so all weeks but the riskiest count as less than one trial.
    min_log_survival = np.log(np.minimum.accumulate(survival, axis=1))
    others = (min_log_survival - np.log(survival).cumsum(axis=1)).clip(0) / tuning.SATURATION
    probabilities = -np.expm1(
        min_log_survival - tuning.OTHER_WEEKS_WEIGHT * tuning.SATURATION * np.log1p(others)
    )
    return np.asarray(np.maximum.accumulate(probabilities.clip(0, 1), axis=1) + 0)


def find_first_weeks(probabilities: FloatArray, probability: float) -> Int64Array:
    """Return the first column where each row of `probabilities` reaches `probability`.

    A row that never reaches it gets the column count.
    """
    return np.asarray(probabilities.shape[1] - (probabilities >= probability).sum(axis=1))


def find_overload_weeks(demand: FloatArray, limit: Float64Array) -> Int64Array:
    """Return the column at which each row of `demand` first stays above its `limit`.

    It must stay there for `SUSTAINED_WEEKS` weeks. A row that never does gets the column count.
    """
    is_above = np.pad(demand > limit[:, None], ((0, 0), (0, SUSTAINED_WEEKS - 1)))
    is_start = sliding_window_view(is_above, SUSTAINED_WEEKS, axis=1).all(axis=2)
    return np.where(is_start.any(axis=1), is_start.argmax(axis=1), demand.shape[1])
