"""The inputs of the SVR and of the band, for 24 future hours of one series.

Inputs are in residual scales. Constant factors and offsets give each a mean near 0 and a scale near
1, since they share one penalty.
"""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_inline_helper
from busyhour.algorithms.kernels.lanes import (
    Lanes,
    broadcast_float,
    clip_symmetric,
    load,
    multiply_add,
    reduce_max,
    select_max,
    select_min,
    store_lanes,
    sum_adjacent,
)
from busyhour.stream.forecast import extrapolation, tuning
from busyhour.stream.series.learning.level_shifts import (
    compute_shift_confidence,
    compute_shift_factor,
    compute_shift_ratio,
    is_large_shift,
)
from busyhour.stream.series.patterns import residuals
from busyhour.stream.series.patterns.candidates import (
    compute_blend_weights,
    compute_relative_accuracy,
)
from busyhour.stream.series.patterns.profiles import FRIDAY
from busyhour.stream.series.patterns.residuals import get_persistence
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.state import SCALARS, clip_scalar, get_scale
from busyhour.stream.series.tuning import CONFIRMATION_HOURS, PERMANENT_HOURS, SPIKE_PEAK_RATIO
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK

# The first inputs are these candidates' gaps from the base.
GAP_CANDIDATES = np.array(
    [
        s.YESTERDAY,
        s.LAST_WEEK,
        s.MEDIAN_OF_WEEKS,
        s.ORDINARY_PROFILE,
        s.SCALED_WEEK_PROFILE - 1,
        s.SCALED_WEEK_PROFILE,
        s.SLOW_WEEK_PROFILE,
        s.FLAT,
    ]
)
_SCALED_WEEK_GAP = GAP_CANDIDATES.tolist().index(s.SCALED_WEEK_PROFILE)
LINEAR_INPUTS = len(GAP_CANDIDATES) + 21
(
    PAST_DAYS,
    PAST_LIKE_DAYS,
    WEEKDAY_BY_NIGHT,
    REGIME_WEEKDAY,
    CURVATURE,
    ROUGHNESS,
    RESIDUAL,
    RESIDUAL_PERSISTENT,
    QUICK_MEAN,
    QUICK_MEAN_PERSISTENT,
    SLOW_MEAN,
    DAY_BEFORE,
    DAY_BEFORE_PERSISTENT,
    DAY_BEFORE_ADJACENT,
    EFFECT,
    EFFECT_BY_LOAD,
    SPECIAL,
    SHIFT,
    SHIFT_SURVIVAL,
    DAY_OFF,
    CONSTANT,
) = range(len(GAP_CANDIDATES), LINEAR_INPUTS)

BAND_INPUTS = 12
(
    BAND_CONSTANT,
    BAND_MAGNITUDE_NOW,
    BAND_MAGNITUDE_RECENT,
    BAND_MAGNITUDE_SLOW,
    BAND_DAY_BEFORE,
    BAND_UPPER_TAIL,
    BAND_DISPERSION,
    BAND_SPECIAL,
    BAND_RELATIVE_LOAD,
    BAND_LAG_1,
    BAND_SHIFT,
    BAND_SHIFT_SIZE,
) = range(BAND_INPUTS)

DAYS_PER_WEEK = HOURS_PER_WEEK // HOURS_PER_DAY
HOURS_AHEAD = np.arange(1, HOURS_PER_WEEK + 1, dtype=np.float32)
# Indexed by hour of the week, and repeated for a second week.
_HOURS = np.arange(2 * HOURS_PER_WEEK)
NIGHT_COSINE = np.cos(_HOURS * 2 * np.pi / HOURS_PER_DAY).astype(np.float32)
IS_WEEKEND = (_HOURS // HOURS_PER_DAY % DAYS_PER_WEEK > FRIDAY).astype(np.float32)


@jit_inline_helper
def fill_inputs(
    sample: StructuredRow,
    window: Float32Array,
    features: StructuredRow,
    regime_weekday: Lanes,
    day_ahead: int,
) -> None:
    """Write a sample's inputs, and its base and residual scale as cube roots.

    Args:
        sample: The forecast's `SAMPLE` row.
        window: The candidates for 24 future hours, of shape `WINDOW_SHAPE`.
        features: The series' `FEATURE_ROW` at the forecast origin.
        regime_weekday: The weekday effect of the series' regimes, relative to their level.
        day_ahead: The index of the forecast day; 0 is the next 24 hours.
    """
    row, scalars, scale = sample.inputs, features.running[SCALARS], get_scale(features)
    noise, effect = load(window, (s.NOISE, 1)), load(window, (s.EFFECT, 1))
    normalizer = 1 / (noise * scale)
    base = _blend_candidates(sample, window, features, normalizer)
    base = select_min(base, tuning.MAX_BASE_PEAK_RATIO * features.running[s.TRACKED, s.PEAK])

    relative_load = 3 * clip_symmetric(base * (1 / (scalars[s.LEVEL] + scale)) - 1, 1)
    weekday = load(window, (s.ORDINARY_PROFILE, 1)) - load(window, (s.FIRST_PROFILE, 1))
    regime_gap = (regime_weekday * scalars[s.LEVEL] - weekday) * normalizer
    store_lanes(row, REGIME_WEEKDAY, clip_symmetric(regime_gap, tuning.TIGHT_CLIP))
    night = load(NIGHT_COSINE, features.of_week + day_ahead * HOURS_PER_DAY + 1)
    store_lanes(row, WEEKDAY_BY_NIGHT, load(row, _SCALED_WEEK_GAP) * night * 1.5)
    store_lanes(row, EFFECT, clip_symmetric(effect * normalizer, tuning.CLIP))
    store_lanes(row, EFFECT_BY_LOAD, load(row, EFFECT) * relative_load)
    store_lanes(row, SPECIAL, load(window, (s.SPECIAL, 1)))
    store_lanes(row, CONSTANT, 1)
    _fill_smoothing(row, window, base, normalizer)
    _fill_residuals(row, window, features, normalizer)

    hours_ahead = load(HOURS_AHEAD, day_ahead * HOURS_PER_DAY)
    day_off = extrapolation.extrapolate_day_off(features, window, base, hours_ahead)
    growth = extrapolation.extrapolate_growth(features, base, hours_ahead)
    store_lanes(row, DAY_OFF, clip_symmetric(day_off * normalizer, tuning.CLIP))
    # The explanation attributes a day off to the calendar.
    store_lanes(window, (s.EFFECT, 1), effect + day_off)
    store_lanes(sample.base, 0, base + effect + day_off + growth)
    store_lanes(sample.residual_scale, 0, noise * scale)
    _extrapolate_shift(sample, features, hours_ahead, normalizer)
    _limit_to_past_peak(sample, features, effect)
    _fill_past_days(row, features, load(sample.base, 0), normalizer, day_ahead)
    _fill_band_inputs(sample.band_inputs, row, features, relative_load)


@jit_helper
def _extrapolate_shift(
    sample: StructuredRow, features: StructuredRow, hours_ahead: Lanes, normalizer: Lanes
) -> None:
    row, scalars, base = sample.inputs, features.running[SCALARS], load(sample.base, 0)
    shift_hours, shift = scalars[s.SHIFT_HOURS], scalars[s.SHIFT]
    if not shift_hours:
        store_lanes(row, SHIFT, 0)
        store_lanes(row, SHIFT_SURVIVAL, 0)
        return
    if shift_hours > PERMANENT_HOURS:
        # A long outage: the profiles are preserved, but it is forecast as permanent.
        ratio = compute_shift_ratio(features)
        base, shift = base * ratio, 0.0
        store_lanes(sample.residual_scale, 0, load(sample.residual_scale, 0) * max(ratio, 1e-3))
    elif shift_hours == 1 and is_large_shift(features):
        shift = 0.0  # a single extreme hour may be a bad record
    full_shift = select_min(compute_shift_factor(features, base, shift), SPIKE_PEAK_RATIO) * shift
    survival = extrapolation.compute_shift_survival(features, hours_ahead)
    clipped = clip_symmetric(full_shift * normalizer, tuning.SHIFT_CLIP)
    confirmed = clipped * compute_shift_confidence(shift_hours)
    store_lanes(row, SHIFT, confirmed)
    store_lanes(row, SHIFT_SURVIVAL, confirmed * survival)
    extrapolated = full_shift if shift_hours > CONFIRMATION_HOURS else confirmed / normalizer
    store_lanes(sample.base, 0, multiply_add(extrapolated * survival, tuning.SHIFT_DAMPING, base))


@jit_helper
def _limit_to_past_peak(sample: StructuredRow, features: StructuredRow, effect: Lanes) -> None:
    """Limit the base by the past week's actual peak, since the learned state may predate a drop."""
    week_peak = reduce_max(load(features.past_peaks, 0))
    if week_peak >= 0 and not features.had_special_day:
        limit = select_max(effect, 0) + tuning.MAX_PEAK_RATIO * week_peak
        store_lanes(sample.base, 0, select_min(load(sample.base, 0), limit))


@jit_helper
def _fill_past_days(
    row: Float32Array, features: StructuredRow, base: Lanes, normalizer: Lanes, day_ahead: int
) -> None:
    """Write a robust mean gap from `base` of the past seven days, and of those of the same type."""
    hour_of_week = features.of_week + 1
    is_weekend = load(IS_WEEKEND, hour_of_week + day_ahead * HOURS_PER_DAY)
    total, weekend_total = broadcast_float(0), broadcast_float(0)
    for day in range(DAYS_PER_WEEK):
        roots = load(features.past_days, day)
        gap = clip_symmetric((roots - base) * normalizer, tuning.PAST_DAY_CLIP)
        gap *= broadcast_float(0) <= roots
        total += gap
        first_hour = hour_of_week + HOURS_PER_WEEK - (day + 1) * HOURS_PER_DAY
        weekend_total = multiply_add(gap, load(IS_WEEKEND, first_hour), weekend_total)
    store_lanes(row, PAST_DAYS, total * (2 / DAYS_PER_WEEK))
    working_mean = (total - weekend_total) * (2 / 5)
    store_lanes(row, PAST_LIKE_DAYS, working_mean + is_weekend * (weekend_total - working_mean))


@jit_inline_helper
def _predict_candidate(window: Float32Array, features: StructuredRow, candidate: int) -> Lanes:
    offset = features.running[s.OFFSET, candidate]
    if candidate == s.FLAT:
        return broadcast_float(offset)
    growth = offset * s.IS_MULTIPLICATIVE[candidate]
    return multiply_add(load(window, (candidate, 1)), np.float32(1) + growth, offset - growth)


@jit_inline_helper
def _blend_candidates(
    sample: StructuredRow, window: Float32Array, features: StructuredRow, normalizer: Lanes
) -> Lanes:
    """Return the base, and write the candidates' gaps from it and their dispersion."""
    errors = load(features.running, s.ERROR)
    weights, accuracy = compute_blend_weights(errors), compute_relative_accuracy(errors)
    base, dispersion = broadcast_float(0), broadcast_float(0)
    for candidate in range(s.CANDIDATE_COUNT):
        prediction = _predict_candidate(window, features, candidate)
        base = multiply_add(prediction, weights[candidate], base)
    for index, candidate in enumerate(GAP_CANDIDATES):
        gap = (_predict_candidate(window, features, candidate) - base) * normalizer
        gap = clip_symmetric(gap, tuning.CLIP)
        # Down-weight a candidate that is inaccurate for this series, regardless of other series.
        gap *= accuracy[candidate] * accuracy[candidate]
        store_lanes(sample.inputs, index, gap)
        dispersion += abs(gap)
    store_lanes(sample.band_inputs, BAND_DISPERSION, dispersion * (1 / len(GAP_CANDIDATES)))
    return base


@jit_helper
def _fill_smoothing(
    row: Float32Array, window: Float32Array, base: Lanes, normalizer: Lanes
) -> None:
    """Write the smoothing inputs: adjacent hours have a common signal but independent noise."""
    store_lanes(
        row,
        CURVATURE,
        clip_symmetric((sum_adjacent(base) * 0.5 - base) * normalizer, tuning.TIGHT_CLIP),
    )
    # The hour-of-day profile has little noise, so its curvature is signal.
    remainder = base - load(window, (s.FIRST_PROFILE, 1))
    adjacent_mean = sum_adjacent(remainder) * 0.5
    store_lanes(
        row, ROUGHNESS, clip_symmetric((adjacent_mean - remainder) * normalizer, tuning.TIGHT_CLIP)
    )


@jit_inline_helper
def _fill_residuals(
    row: Float32Array, window: Float32Array, features: StructuredRow, normalizer: Lanes
) -> None:
    """Write the residual inputs. A `*_PERSISTENT` input is scaled by excess autocorrelation."""
    scalars, inverse_scale = features.running[SCALARS], 1 / get_scale(features)
    tracked = clip_symmetric(load(features.running, s.TRACKED) * inverse_scale, tuning.CLIP)
    residual = clip_scalar(scalars[s.RESIDUAL] * inverse_scale, tuning.CLIP)
    store_lanes(row, RESIDUAL, residual)
    store_lanes(row, RESIDUAL_PERSISTENT, get_persistence(scalars) * residual)
    store_lanes(row, QUICK_MEAN, tracked[s.QUICK_MEAN])
    store_lanes(row, QUICK_MEAN_PERSISTENT, 8 * (scalars[s.LAG_MID] - 0.05) * tracked[s.QUICK_MEAN])
    store_lanes(row, SLOW_MEAN, tracked[s.SLOW_MEAN])

    day_before = clip_symmetric(load(window, (s.DAY_BEFORE, 1)) * normalizer, tuning.CLIP)
    store_lanes(row, DAY_BEFORE, clip_symmetric(day_before, 1))
    store_lanes(row, DAY_BEFORE_PERSISTENT, day_before * (5 * scalars[s.LAG_24]))
    store_lanes(
        row, DAY_BEFORE_ADJACENT, sum_adjacent(clip_symmetric(day_before, tuning.TIGHT_CLIP)) * 0.5
    )


@jit_inline_helper
def _fill_band_inputs(
    band_inputs: Float32Array, row: Float32Array, features: StructuredRow, relative_load: Lanes
) -> None:
    scalars, inverse_scale = features.running[SCALARS], 1 / get_scale(features)
    magnitude_now = min(scalars[s.MAGNITUDE_NOW] * inverse_scale, tuning.CLIP)
    magnitude_slow = min(scalars[s.MAGNITUDE_SLOW] * inverse_scale, tuning.CLIP / 2)
    store_lanes(band_inputs, BAND_CONSTANT, 1)
    store_lanes(
        band_inputs,
        BAND_MAGNITUDE_RECENT,
        min(scalars[s.MAGNITUDE_RECENT] * inverse_scale, tuning.CLIP) - 1,
    )
    store_lanes(band_inputs, BAND_DAY_BEFORE, abs(load(row, DAY_BEFORE_ADJACENT)) - 0.5)
    store_lanes(band_inputs, BAND_MAGNITUDE_NOW, magnitude_now - 1)
    store_lanes(band_inputs, BAND_MAGNITUDE_SLOW, magnitude_slow - 1)
    store_lanes(band_inputs, BAND_UPPER_TAIL, scalars[s.UPPER_TAIL] - residuals.DEFAULT_TAIL)
    effect_size = abs(load(row, EFFECT) + load(row, DAY_OFF))
    store_lanes(band_inputs, BAND_SPECIAL, load(row, SPECIAL) + 0.2 * effect_size)
    store_lanes(band_inputs, BAND_RELATIVE_LOAD, relative_load)
    store_lanes(band_inputs, BAND_LAG_1, get_persistence(scalars))
    store_lanes(band_inputs, BAND_SHIFT, load(row, SHIFT))
    store_lanes(band_inputs, BAND_SHIFT_SIZE, abs(load(row, SHIFT)))
