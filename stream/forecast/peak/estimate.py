"""Estimates the next day's peak from its hourly distributions and the series' past peaks.

The peak is measured from the highest 0.9 quantile, in half-widths of the band at that hour. Three
regressions give its median and each side's width, and an error histogram gives each quantile.
"""

import math

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import (
    Lanes,
    load,
    reduce_max,
    reduce_sum,
    select_max,
    select_min,
    store_lanes,
)
from busyhour.stream.forecast import tuning
from busyhour.stream.forecast.model import (
    ABOVE,
    BELOW,
    CENTRE,
    PEAK_INPUTS,
    compute_band_edges,
    cube_lanes,
)
from busyhour.stream.records import PEAK_PROBABILITIES
from busyhour.stream.series.learning.level_shifts import compute_shift_ratio
from busyhour.stream.series.patterns.residuals import DEFAULT_TAIL, get_persistence
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.state import SCALARS, TINY, get_scale

(
    CONSTANT,
    CANDIDATE_HOURS,  # the effective number of hours that could be the peak
    SKEW,
    # The past week's daily peaks, relative to this estimate.
    PAST_TYPICAL,
    PAST_ABOVE,
    PAST_BELOW,
    PAST_HIGHEST,
    PAST_HIGHEST_ABOVE,
    PAST_HIGHEST_BELOW,
    YESTERDAY,
    # The series' residuals.
    PERSISTENCE,
    UPPER_TAIL,
    RESIDUAL,
    MAGNITUDE,
    SHIFT_SIZE,
) = range(PEAK_INPUTS)
_UPPER_HALF = (PEAK_PROBABILITIES >= 0.5).astype("f4")
_UPPER_TAIL_WEIGHT = ((PEAK_PROBABILITIES - 0.5) / 0.4).clip(0, 1).astype("f4")
_LOWER_TAIL_WEIGHT = ((0.5 - PEAK_PROBABILITIES) / 0.4).clip(0, 1).astype("f4")
_DECILE, _MEDIAN = PEAK_PROBABILITIES.searchsorted([0.1, 0.5]).tolist()


@jit_helper
def _soft_clip(value: float, bound: float) -> float:
    return value / (1 + abs(value) / bound)


@jit_helper
def estimate_peak(sample: StructuredRow, day_model: StructuredRow, features: StructuredRow) -> None:
    """Write the peak's median and widths to `sample`, whose hours must already be forecast.

    Args:
        sample: The forecast's `SAMPLE` row.
        day_model: The `DAY_AHEAD` weights of the forecast day.
        features: The series' `FEATURE_ROW` at the forecast origin.
    """
    median, inputs = load(sample.median, 0), sample.peak_inputs
    lower, upper = compute_band_edges(sample, day_model.deciles, median)
    max_upper, upper_width = reduce_max(upper), upper - median + TINY
    proximity = upper_width / (upper_width + (max_upper - upper))
    hour_weights = proximity * proximity * proximity * proximity
    weight_sum = reduce_sum(hour_weights)
    scale = reduce_sum(hour_weights * (upper - lower)) / (2 * weight_sum) + TINY
    store_lanes(inputs, 0, 0)
    inputs[CONSTANT], inputs[CANDIDATE_HOURS] = 1, math.sqrt(weight_sum) - 2
    inputs[SKEW] = 2 * (reduce_sum(hour_weights * upper_width) / (weight_sum * scale) - 1)
    if features.age:
        _fill_past_peak_inputs(inputs, load(features.past_peaks, 0), max_upper - scale / 2, scale)
        _fill_residual_inputs(inputs, features)
    sample.peak_top, sample.peak_scale = max_upper, scale
    for term in range(len(day_model.peak_weights)):
        fitted = reduce_sum(load(day_model.peak_weights, term) * load(inputs, 0))
        sample.peak[term] = fitted if term == CENTRE else max(fitted, tuning.MIN_WIDTH)


@jit_helper
def _fill_past_peak_inputs(
    inputs: Float32Array, peaks: Lanes, peak_estimate: float, scale: float
) -> None:
    valid_mask = 1 - (peaks < 0)
    gaps = (peaks - peak_estimate) * (1 / scale) * valid_mask
    day_weight = 1 / (reduce_sum(valid_mask) + 1)
    damped_gaps, positive_gaps = gaps / (1 + 0.5 * abs(gaps)), select_max(gaps, 0)
    inputs[PAST_TYPICAL], inputs[YESTERDAY] = reduce_sum(damped_gaps) * day_weight, damped_gaps[0]
    inputs[PAST_ABOVE] = (
        reduce_sum(positive_gaps / (1 + positive_gaps * (1 / tuning.PAST_PEAK_CLIP))) * day_weight
    )
    inputs[PAST_BELOW] = reduce_sum(select_max(0 - damped_gaps, 0)) * day_weight
    max_gap = (reduce_max(peaks) - peak_estimate) / scale
    inputs[PAST_HIGHEST] = _soft_clip(max_gap, 1.0)
    inputs[PAST_HIGHEST_ABOVE] = _soft_clip(max(max_gap, 0.0), tuning.PAST_PEAK_CLIP) / 3
    inputs[PAST_HIGHEST_BELOW] = _soft_clip(max(0.5 - max_gap, 0.0), 3.0)


@jit_helper
def _fill_residual_inputs(inputs: Float32Array, features: StructuredRow) -> None:
    scalars, inverse_scale = features.running[SCALARS], 1 / get_scale(features)
    inputs[PERSISTENCE] = get_persistence(scalars)
    inputs[UPPER_TAIL] = scalars[s.UPPER_TAIL] - DEFAULT_TAIL
    inputs[RESIDUAL] = _soft_clip(scalars[s.RESIDUAL] * inverse_scale, 3.0) / 2
    inputs[MAGNITUDE] = _soft_clip(
        (scalars[s.MAGNITUDE_RECENT] + TINY) / (scalars[s.MAGNITUDE_SLOW] + TINY) - 1, 2.0
    )
    inputs[SHIFT_SIZE] = _soft_clip(abs(scalars[s.SHIFT]) * inverse_scale, 3.0) / 3


@jit_helper
def has_dropped_below(features: StructuredRow, share: float) -> bool:
    """Return whether a multi-hour shift in `features` leaves under `share` of the traffic."""
    root_ratio = compute_shift_ratio(features)
    return bool(
        features.running[SCALARS, s.SHIFT_HOURS] > 1
        and root_ratio * root_ratio * root_ratio < share
    )


@jit_helper
def compute_peak_quantiles(
    sample: StructuredRow, day_model: StructuredRow, features: StructuredRow
) -> Lanes:
    """Return the peak's quantiles at `PEAK_PROBABILITIES`, in units of traffic.

    Args:
        sample: The forecast's `SAMPLE` row.
        day_model: The `DAY_AHEAD` weights of the forecast day.
        features: The series' `FEATURE_ROW` at the forecast origin.
    """
    errors, median = load(day_model.peak_errors, 0), load(sample.median, 0)
    deviation = (
        select_min(errors, 0) * sample.peak[BELOW] + select_max(errors, 0) * sample.peak[ABOVE]
    )
    roots = sample.peak_top + (sample.peak[CENTRE] + deviation) * sample.peak_scale
    peaks = load(features.past_peaks, 0)
    day_count = reduce_sum(1 - (peaks < 0))
    typical_peak = reduce_sum(select_max(peaks, 0)) / day_count if day_count else sample.peak_top
    # A noisy series that is forecast above its typical peak may revert to it.
    width = (roots[_MEDIAN] - roots[_DECILE]) ** 2
    uncertainty = width / (
        width + (tuning.UNCERTAIN_PEAK_WIDTH * roots[_MEDIAN]) ** 2 + TINY * TINY
    )
    roots = roots - select_max(roots - typical_peak, 0) * load(_LOWER_TAIL_WEIGHT, 0) * uncertainty
    if has_dropped_below(features, tuning.DROPPED_SHARE):
        # The band is wide because traffic may recover, but only to its previous peaks.
        typical_peak = min(typical_peak, sample.peak_top)
        roots = select_min(
            roots, typical_peak + (reduce_max(peaks) - typical_peak) * load(_UPPER_TAIL_WEIGHT, 0)
        )
    # The median of the maximum is at least the median of any single hour.
    return cube_lanes(select_max(roots, reduce_max(median) * load(_UPPER_HALF, 0)))
