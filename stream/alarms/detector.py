"""The drop and rise detector: it scores an hour, and opens, updates and closes an alarm.

Throughout, `state` is a DETECTOR_STATE row, `expectation` is the hour's EXPECTATION row, and
`age` is the series' age in hours. `traffic` and the sums are in traffic units; other values are
cube roots.
"""

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.alarms import tuning
from busyhour.stream.alarms.evidence import (
    accumulate_evidence,
    compute_alarm_penalty,
    compute_residual_scale,
    compute_threshold,
    count_alarm,
    detect_near_zero,
    is_above_bursts,
    is_material,
    track_burst,
    track_high_quantile,
    track_quantum,
    update_evidence_quantiles,
    weight_residual,
)
from busyhour.stream.alarms.peers import clear_peer_contribution, estimate_peer_effect
from busyhour.stream.alarms.reference import (
    compute_expectations,
    compute_weekly_median,
    update_level_factor,
    update_levels,
)
from busyhour.stream.alarms.state import (
    COUNT,
    DROP,
    ESCALATION,
    FAST,
    NEW_NORMAL,
    OPEN,
    RECOVERY,
    RISE,
    SIZE,
    SLOW,
    WINDOW_COUNT,
)
from busyhour.stream.series.state.state import TINY, clip_scalar
from busyhour.stream.time.hours import HOURS_PER_WEEK

MAX_UNFLAGGED_SCORE = 0.99  # the largest score of an hour with no alarm


@jit_helper
def reset_detector(detector_states: StructuredArray, slot: int) -> None:
    """Initialize `detector_states[slot]` for a new or restarted series."""
    state = detector_states[slot]
    state.alarm.raised = state.hour = state.regime = state.cooldown_end = 0
    state.burst = state.near_zero_run = state.near_zero_hours = 0
    state.covariance = state.variance = 0
    state.normal_level = state.weeks_level = state.anomaly = 0
    state.high = state.quantum = state.last_traffic = 0
    state.recent_alarms[DROP] = state.recent_alarms[RISE] = 0
    state.ceiling = state.ratio_scale = state.ratio_hours = 0
    state.level_factor, state.expected, state.is_deferred = 1, np.nan, False
    _clear_evidence(state)
    for window in range(WINDOW_COUNT):
        state.quantiles[0, window] = state.quantiles[1, window] = tuning.INITIAL_QUANTILES[window]


@jit_helper
def convert_detector(state: StructuredRow, root_factor: float) -> None:
    """Convert `state` to a new unit, whose cube roots are `root_factor` times the old ones."""
    state.normal_level *= root_factor
    state.weeks_level *= root_factor
    state.high *= root_factor
    state.burst = min(state.burst * root_factor, state.high)
    state.quantum = state.last_traffic = state.near_zero_run = state.cooldown_end = 0
    _clear_evidence(state)


@jit_helper
def _clear_evidence(state: StructuredRow) -> None:
    state.last_excess = 0
    for window in range(WINDOW_COUNT):
        state.evidence[window] = 0
    for age in range(tuning.RATIO_HOURS):
        state.ratio_residuals[age] = state.degradations[0, age] = state.degradations[1, age] = 0


@jit_helper
def is_suppressed(state: StructuredRow, expectation: StructuredRow, planned_share: float) -> bool:
    """Return whether planned work excludes the hour of `expectation` from scoring.

    `planned_share` is the fraction of normal traffic that is planned, or NaN without planned work.
    If `state` has an open alarm, only a share of 0 suppresses the hour.
    """
    min_traffic = tuning.PLANNED_MARGIN * planned_share * expectation.blend**3
    return bool(
        planned_share == 0 or (not state.alarm.raised and expectation.actual**3 >= min_traffic)
    )


@jit_helper
def skip_hour(state: StructuredRow) -> None:
    """Leave `state`'s newest hour unscored, with no peer contribution."""
    clear_peer_contribution(state)
    if not state.alarm.raised:
        state.anomaly = 0


@jit_helper
def score_hour(
    state: StructuredRow,
    expectation: StructuredRow,
    age: float,
    peers: StructuredArray,
    threshold_multiplier: float,
    traffic: float,
) -> int:
    """Score the newest hour, which may open an alarm. Return OPEN, or a close reason.

    After a close reason, the caller closes the alarm in the previous state and scores again.

    Args:
        state: The detector state to update.
        expectation: The hour's expected and actual cube roots.
        age: The series' age in hours.
        peers: The PEER_HOUR ring buffer.
        threshold_multiplier: The factor on every threshold.
        traffic: The hour's actual traffic.
    """
    fast, slow, expected = compute_expectations(state, expectation)
    scale = compute_residual_scale(state, expectation, fast)
    denominator = fast + 0.1 * expectation.level + TINY  # of the relative residuals

    relative_residual = clip_scalar(
        (expectation.actual - fast) / denominator, tuning.MAX_PEER_EFFECT
    )
    fast_peer_effect, slow_peer_effect, peer_dispersion = estimate_peer_effect(
        peers, state, state.hour, relative_residual
    )
    state.peer_contribution[FAST] = relative_residual
    state.peer_contribution[COUNT] = 1
    state.peer_contribution[SLOW] = clip_scalar(
        (expectation.actual - slow) / denominator, tuning.MAX_PEER_EFFECT
    )
    state.peer_contribution[SIZE] = (
        min(abs(expectation.actual - fast) / scale, tuning.SIZE_CLIP) - tuning.TYPICAL_SIZE
    )
    widened_scale = scale + min(
        tuning.DISPERSION_WEIGHT * peer_dispersion * scale, tuning.MAX_DISPERSION * denominator
    )
    near_zero = detect_near_zero(state, expectation, expected)

    if state.alarm.raised:
        duration = state.hour - state.alarm.start
        if duration > tuning.MAX_ALARM_HOURS_AS_PEER:
            clear_peer_contribution(state)
        if duration > HOURS_PER_WEEK:  # converge before the alarm closes as NEW_NORMAL
            update_level_factor(state, expectation, scale, tuning.COOLDOWN_LEVEL_RATE)
        close_reason = _update_alarm(state, expectation, expected, widened_scale, near_zero)
        if close_reason == OPEN:
            add_alarm_hour(state, expected**3, traffic)
            scaled_residual = abs(expectation.actual - expected) / widened_scale
            flag_hour(state, scaled_residual / threshold_multiplier, expected)
        return close_reason

    residual = weight_residual(
        state,
        expectation,
        expectation.actual - fast - fast_peer_effect * denominator,
        fast,
        denominator,
    )
    weekly_median = compute_weekly_median(expectation, 0)
    weekly_median = max(weekly_median + expectation.effect, 0.0) if weekly_median >= 0 else fast
    threshold_multiplier *= (
        1 + max(tuning.MIN_AGE_FULL_SENSITIVITY - age, 0) / tuning.MIN_AGE_FULL_SENSITIVITY
    )
    for kind in DROP, RISE:
        state.recent_alarms[kind] *= 1 - tuning.RECENT_ALARM_DECAYS[kind]
    exceeds_burst = is_above_bursts(state, expectation.actual - fast)
    score, triggered_window = 0.0, -1
    for window in range(WINDOW_COUNT):
        if window == tuning.FAST_WINDOW_COUNT:
            residual = expectation.actual - slow - slow_peer_effect * denominator
            exceeds_burst = True
        window_expected = fast if window < tuning.FAST_WINDOW_COUNT else slow
        window_score = (
            accumulate_evidence(
                state,
                window,
                residual / widened_scale,
                window_expected**3,
                weekly_median**3,
                traffic,
            )
            / threshold_multiplier
        )
        window_score /= compute_alarm_penalty(state, RISE if window_score > 0 else DROP)
        if triggered_window < 0 and abs(window_score) > abs(score):
            score = window_score
        if (
            triggered_window < 0
            and abs(window_score) >= 1
            and (window_score < 0 or exceeds_burst)
            and is_material(state, window)
        ):
            score, triggered_window = window_score, window
    if near_zero:
        score, triggered_window = min(score, -1.0), 0
        state.run_expected[0] = expected**3

    state.anomaly = clip_scalar(score, MAX_UNFLAGGED_SCORE)
    state.expected = np.nan
    if triggered_window >= 0 and (
        age > tuning.MIN_AGE_FULL_SENSITIVITY
        or (age > tuning.MIN_AGE_HOURS and expectation.special < 1)
    ):
        open_alarm(state, triggered_window, RISE if score > 0 else DROP)
        if not near_zero:
            count_alarm(state, expectation)
        state.anomaly, state.expected = score, max(expected, fast) ** 3
    update_evidence_quantiles(state, age)
    track_burst(state, expectation, fast)
    track_high_quantile(state, expectation, age)
    update_levels(state, expectation, age, scale)
    track_quantum(state, traffic)
    return OPEN


@jit_helper
def open_alarm(state: StructuredRow, window: int, kind: int) -> None:
    """Open an alarm of `kind` in `state`, for the run of hours behind `window`'s evidence."""
    alarm = state.alarm
    alarm.kind = kind
    alarm.start = state.run_start[window]
    alarm.raised = state.hour
    alarm.start_offset = alarm.raised_offset = 0
    alarm.expected = state.run_expected[window]
    alarm.actual = state.run_actual[window]
    state.depth = min((alarm.actual / (alarm.expected + TINY)) ** (1 / 3), 3.0)
    alarm.hour_count = state.run_hours[window]
    state.recovery = state.recovery_expected = state.recovery_actual = state.recovery_hours = 0
    if state.hour >= state.cooldown_end or state.hour - state.fault_start > HOURS_PER_WEEK:
        state.fault_start = alarm.start


@jit_helper
def _update_alarm(
    state: StructuredRow, expectation: StructuredRow, expected: float, scale: float, near_zero: bool
) -> int:
    """Update the sequential test of recovery against fault. Return OPEN, or a close reason."""
    alarm = state.alarm
    gap = clip_scalar(state.depth - 1, tuning.MAX_RECOVERY_GAP) * expected
    # A noisy series with a deep drop is often near zero, which alone is no escalation.
    has_worsened = (
        expectation.actual < tuning.NEAR_ZERO_RATIO * state.depth * expected
        and state.near_zero_run > 1
    )
    if (
        near_zero
        and state.depth > tuning.MIN_ESCALATION_RATIO
        and (has_worsened or expectation.actual == 0)
    ):
        if not state.recovery:
            state.recovery_start = state.hour
        return ESCALATION
    log_likelihood_ratio = (expected + gap / 2 - expectation.actual) * gap / (scale * scale)
    close_reason = update_recovery(state, log_likelihood_ratio)
    if close_reason == OPEN and not state.recovery:
        weight = tuning.DEPTH_RATE * min(expected / (expectation.level + TINY), 1.0)
        state.depth += weight * (min(expectation.actual / (expected + TINY), 3.0) - state.depth)
        state.depth = min(state.depth, 1) if alarm.kind == DROP else max(state.depth, 1)
    return close_reason


@jit_helper
def update_recovery(state: StructuredRow, log_likelihood_ratio: float) -> int:
    """Add `log_likelihood_ratio` to `state`'s recovery test. Return OPEN, or a close reason."""
    if not state.recovery:
        state.recovery_start = state.hour
    duration = state.hour - state.alarm.start
    recovery_threshold = min(
        tuning.RECOVERY_THRESHOLD + tuning.RECOVERY_GROWTH * duration, tuning.MAX_RECOVERY_THRESHOLD
    )
    step_size = min(max(log_likelihood_ratio, -tuning.RECOVERY_THRESHOLD), 2 * recovery_threshold)
    state.recovery = max(state.recovery + step_size + tuning.RECOVERY_DRIFT, 0)
    if state.recovery > recovery_threshold:
        return RECOVERY
    return NEW_NORMAL if duration >= tuning.NEW_NORMAL_HOURS else OPEN


@jit_helper
def add_alarm_hour(state: StructuredRow, expected: float, actual: float) -> None:
    """Add `expected` and `actual` to `state`'s alarm or, during a recovery, to pending sums."""
    if state.recovery:
        state.recovery_expected += expected
        state.recovery_actual += actual
        state.recovery_hours += 1
    else:
        state.alarm.expected += state.recovery_expected + expected
        state.alarm.actual += state.recovery_actual + actual
        state.alarm.hour_count += state.recovery_hours + 1
        state.recovery_expected = state.recovery_actual = state.recovery_hours = 0


@jit_helper
def flag_hour(state: StructuredRow, residual: float, expected: float) -> None:
    """Set `state`'s scores in an open alarm, from the scaled `residual` and the root `expected`."""
    magnitude = max(residual / compute_threshold(state, state.alarm.kind, 0), 1.0)
    state.anomaly = magnitude if state.alarm.kind == RISE else -magnitude
    state.expected = expected**3


@jit_helper
def close_alarm(state: StructuredRow, close_reason: int) -> None:
    """Close `state`'s alarm, and start a cooldown if `close_reason` needs one."""
    duration = state.hour - state.alarm.start
    if close_reason in (ESCALATION, RECOVERY):
        # Until the model has unlearned the fault, the recovery would look like a new fault.
        state.cooldown_end = state.hour + min(2 * duration, tuning.MAX_COOLDOWN_HOURS)
    state.alarm.raised = 0
    _clear_evidence(state)
