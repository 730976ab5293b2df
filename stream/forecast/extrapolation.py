"""Extrapolates a current day off, steady growth or a level shift into the base forecast.

These are too rare for a small shard's SVRs to learn. Each is in cube roots, for 24 future hours.
"""

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import (
    Lanes,
    broadcast_float,
    select_max,
    select_min,
)
from busyhour.stream.forecast import tuning
from busyhour.stream.series.learning.level_shifts import compute_shift_factor
from busyhour.stream.series.patterns.days_off import compute_sunday_gap
from busyhour.stream.series.patterns.growth import get_steady_growth
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.state import SCALARS, TRACKED, clip_scalar, get_scale
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK


@jit_helper
def extrapolate_day_off(
    features: StructuredRow, window: Float32Array, base: Lanes, hours_ahead: Lanes
) -> Lanes:
    """Return the effect of an unscheduled day off today or tomorrow, as cube roots.

    Args:
        features: The series' `FEATURE_ROW` at the forecast origin.
        window: The candidates for 24 future hours, of shape `WINDOW_SHAPE`.
        base: The base forecast for 24 hours, as cube roots.
        hours_ahead: The horizon of each lane, in hours.
    """
    if not (features.running[TRACKED, s.DAY_OFF] or features.off_tomorrow):
        return broadcast_float(0)
    midnight = HOURS_PER_DAY - features.of_week % HOURS_PER_DAY
    today = hours_ahead < midnight
    tomorrow = (hours_ahead < midnight + HOURS_PER_DAY) - today
    weight: Lanes = today * features.running[TRACKED, s.DAY_OFF] + tomorrow * features.off_tomorrow
    return weight * compute_sunday_gap(features, window, 1, base)


@jit_helper
def extrapolate_growth(features: StructuredRow, base: Lanes, hours_ahead: Lanes) -> Lanes:
    """Return the effect of steady growth, as cube roots.

    A residual that keeps its sign for days indicates lag, which increases if growth is steady.

    Args:
        features: The series' `FEATURE_ROW` at the forecast origin.
        base: The base forecast for 24 hours, as cube roots.
        hours_ahead: The horizon of each lane, in hours.
    """
    scale, rate = get_scale(features), get_steady_growth(features)
    noise = scale / (features.running[SCALARS, s.LEVEL] + scale)
    noise_bound = tuning.GROWTH_NOISE_FLOOR + tuning.GROWTH_NOISE * noise
    confidence = min(max(abs(rate) / noise_bound - 1, 0.0), 1.0)
    if not confidence:
        return broadcast_float(0)
    lag = clip_scalar(features.running[TRACKED, s.SLOW_MEAN], tuning.CLIP * scale)
    lag_effect = compute_shift_factor(features, base, 1.0) * (tuning.LAG_DAMPING * lag)
    return confidence * (
        lag_effect + base * hours_ahead * (rate * tuning.GROWTH_DAMPING / HOURS_PER_WEEK)
    )


@jit_helper
def compute_shift_survival(features: StructuredRow, hours_ahead: Lanes) -> Lanes:
    """Return the share of an active level shift to forecast at each horizon.

    The median remaining duration is proportional to the duration so far, weighted by traffic: a
    shift seen only in low-traffic hours, such as night maintenance, is weak evidence for busy ones.

    Args:
        features: The series' `FEATURE_ROW` at the forecast origin.
        hours_ahead: The horizon of each lane, in hours.
    """
    median_duration = tuning.SHIFT_DURATION_RATIO * features.running[SCALARS, s.SHIFT_EXPOSURE]
    probability = median_duration / (median_duration + hours_ahead)
    return select_min(select_max(2 * probability - 0.5, 0), 1)
