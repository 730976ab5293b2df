"""The detector for `quality` and `error` measures, which alarm in their bad direction only.

A value is scored as its merit, which is higher when it is better: the negative cube root of an
error or of a success rate's failures, or the cube root of any other quality, such as a throughput.

Throughout, `state` is a DETECTOR_STATE row, `expectation` is the hour's EXPECTATION row, and
`bad_kind` is DROP for a quality measure and RISE for an error measure.
"""

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.alarms import tuning
from busyhour.stream.alarms.detector import (
    MAX_UNFLAGGED_SCORE,
    add_alarm_hour,
    flag_hour,
    open_alarm,
    update_recovery,
)
from busyhour.stream.alarms.evidence import (
    accumulate_evidence,
    compute_threshold,
    update_evidence_quantiles,
)
from busyhour.stream.alarms.reference import compute_fast_expectation, compute_weekly_median
from busyhour.stream.alarms.state import DROP, OPEN, RISE, WINDOW_COUNT
from busyhour.stream.series.state.state import TINY, clip_scalar
from busyhour.stream.time.hours import HOURS_PER_WEEK

_RUN_WINDOW = 1  # its run gives the start of an alarm that the first window raises
_SLOW_WINDOW = WINDOW_COUNT - 1


@jit_helper
def estimate_normal_ratio(state: StructuredRow, expectation: StructuredRow) -> float:
    """Return the cube root that `expectation` gives without the fault of `state`, if any."""
    if not state.alarm.raised:
        return compute_fast_expectation(expectation, expectation.baseline)
    weekly_median = compute_weekly_median(
        expectation, (state.hour - state.alarm.start) // HOURS_PER_WEEK
    )
    return weekly_median if weekly_median >= 0 else float(state.normal_level)


@jit_helper
def score_ratio(
    state: StructuredRow,
    expectation: StructuredRow,
    age: float,
    bad_kind: int,
    threshold_multiplier: float,
    value: float,
) -> int:
    """Score the newest hour, as `score_hour` does for traffic. Return OPEN, or a close reason.

    Args:
        state: The detector state to update.
        expectation: The hour's expected cube roots.
        age: The series' age in hours.
        bad_kind: The kind of alarm that the measure can raise.
        threshold_multiplier: The factor on every threshold.
        value: The hour's actual value.
    """
    if not state.alarm.raised and (age <= tuning.MIN_AGE_HOURS or not state.ratio_hours):
        state.ceiling = _infer_ceiling(expectation.level**3) if bad_kind == DROP else 0
    expected = estimate_normal_ratio(state, expectation) ** 3
    expected_merit = _compute_merit(state, bad_kind, expected)
    residual = _compute_merit(state, bad_kind, value) - expected_merit
    # Few attempts make a ratio noisy, so the hours of the day with little traffic count for less.
    noise = expectation.noise
    scale = np.hypot(state.ratio_scale * noise, tuning.MIN_RATIO_SCALE * expected_merit) + TINY

    if state.alarm.raised:
        log_likelihood_ratio = (state.depth / 2 - residual) * state.depth / (scale * scale)
        close_reason = update_recovery(state, log_likelihood_ratio)
        if close_reason == OPEN:
            if not state.recovery:
                state.depth += tuning.DEPTH_RATE * (min(residual, 0.0) - state.depth)
            add_alarm_hour(state, expected, value)
            flag_hour(state, abs(residual) / scale / threshold_multiplier, expected ** (1 / 3))
        return close_reason

    scaled_residual = clip_scalar(residual / scale, tuning.RESIDUAL_CLIP)
    # The return from an improvement to the values of the earlier weeks is not a fault.
    weekly_median = compute_weekly_median(expectation, 0) ** 3
    mean_residual = _record_hour(
        state,
        scaled_residual,
        _compute_degradation(state, bad_kind, value, expected),
        _compute_degradation(
            state, bad_kind, value, weekly_median if weekly_median >= 0 else expected
        ),
    )
    # One hour's ratio may rest on a single attempt, so the first window holds a mean of hours.
    accumulate_evidence(state, 0, mean_residual, expected, 0.0, value)
    accumulate_evidence(state, _RUN_WINDOW, scaled_residual, expected, 0.0, value)
    slow_score = accumulate_evidence(state, _SLOW_WINDOW, scaled_residual, expected, 0.0, value)
    slow_score /= threshold_multiplier
    threshold = tuning.RATIO_THRESHOLD * threshold_multiplier * compute_threshold(state, DROP, 0)
    score = mean_residual / threshold
    is_triggered = min(score, slow_score) <= -1 and _is_degraded(state, tuning.RATIO_HOURS)
    # Errors are often so few that a faulty hour has none, so two far worse hours are enough.
    pair_score = max(state.ratio_residuals[0], state.ratio_residuals[1]) / threshold
    if bad_kind == RISE and pair_score <= -tuning.ERROR_PAIR_MULTIPLE and _is_degraded(state, 2):
        score, is_triggered = pair_score, True
    window = _RUN_WINDOW if score <= -1 else _SLOW_WINDOW
    score, sign = min(score, slow_score, 0.0), 1 if bad_kind == DROP else -1
    state.anomaly, state.expected = sign * max(score, -MAX_UNFLAGGED_SCORE), np.nan
    if is_triggered and state.ratio_hours > tuning.MIN_RATIO_HOURS:
        open_alarm(state, window, bad_kind)
        state.depth = residual
        state.anomaly, state.expected = sign * score, expected

    state.ratio_hours += 1
    update_evidence_quantiles(state, state.ratio_hours)
    rate = max(tuning.RATIO_SCALE_RATE, 1 / state.ratio_hours)
    magnitude = min(abs(residual), tuning.RESIDUAL_CLIP * scale) / noise
    state.ratio_scale += rate * (magnitude - state.ratio_scale)
    state.normal_level += rate * (expectation.baseline - state.normal_level)
    return OPEN


@jit_helper
def _infer_ceiling(typical_value: float) -> float:
    """Return 1 or 100 if `typical_value` is that of a success rate on that scale; otherwise 0."""
    if tuning.MIN_SUCCESS_FRACTION < typical_value < 1.01:
        return 1.0
    return 100.0 if tuning.MIN_SUCCESS_PERCENTAGE < typical_value < 101 else 0.0


@jit_helper
def _compute_merit(state: StructuredRow, bad_kind: int, value: float) -> float:
    if state.ceiling:
        failure_share = max(1 - value / state.ceiling, 0.0)
        return -float((failure_share + tuning.FAILURE_OFFSET) ** (1 / 3))
    if bad_kind == RISE:
        return -float((value + tuning.ERROR_OFFSET * state.normal_level**3) ** (1 / 3))
    return float(value ** (1 / 3))


@jit_helper
def _compute_degradation(
    state: StructuredRow, bad_kind: int, value: float, normal_value: float
) -> float:
    """Return how much worse `value` is than `normal_value`, where 1 is just material."""
    is_failure_scale = state.ceiling > 0 or bad_kind == RISE
    min_share = tuning.MIN_FAILURE_RISE if is_failure_scale else tuning.MIN_QUALITY_DROP
    normal_merit = _compute_merit(state, bad_kind, normal_value)
    gap = normal_merit - _compute_merit(state, bad_kind, value)
    return float(gap / (min_share * abs(normal_merit) + TINY))


@jit_helper
def _record_hour(
    state: StructuredRow, residual: float, from_model: float, from_weeks: float
) -> float:
    """Add a scaled `residual` and two degradations to the last hours. Return the mean residual."""
    residuals, degradations, total = state.ratio_residuals, state.degradations, residual
    for age in range(tuning.RATIO_HOURS - 1, 0, -1):
        residuals[age] = residuals[age - 1]
        degradations[0, age] = degradations[0, age - 1]
        degradations[1, age] = degradations[1, age - 1]
        total += residuals[age]
    residuals[0], degradations[0, 0], degradations[1, 0] = residual, from_model, from_weeks
    return total / tuning.RATIO_HOURS


@jit_helper
def _is_degraded(state: StructuredRow, hour_count: int) -> bool:
    """Return whether the last `hour_count` hours are each worse, and materially so on average."""
    model_sum = weeks_sum = 0.0
    for age in range(hour_count):
        from_model, from_weeks = state.degradations[0, age], state.degradations[1, age]
        if from_model <= 0.5 or from_weeks <= 0:
            return False
        model_sum, weeks_sum = model_sum + from_model, weeks_sum + from_weeks
    return min(model_sum, weeks_sum) > hour_count
