"""The values that the detector expects of an hour, and the levels that they derive from.

Throughout, `state` is a DETECTOR_STATE row, `expectation` is the hour's EXPECTATION row, and
`age` is the series' age in hours. `traffic` and the sums are in traffic units; other values are
cube roots.
"""

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.alarms import tuning
from busyhour.stream.series.expectation import EARLIER_WEEKS
from busyhour.stream.series.state.state import TINY, clip_scalar
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK


@jit_helper
def compute_expectations(
    state: StructuredRow, expectation: StructuredRow
) -> tuple[float, float, float]:
    """Return the expected cube roots for the fast windows, the slow window and an open alarm.

    During `state`'s cooldown, an actual value between the model's `expectation` and the pre-fault
    level has no residual.
    """
    slow = adjust_baseline(state, expectation)
    fast = compute_fast_expectation(expectation, slow)
    if state.alarm.raised:
        return fast, slow, estimate_fault_free_level(state, expectation, slow)
    if state.hour >= state.cooldown_end:
        return fast, slow, fast
    pre_fault = estimate_fault_free_level(state, expectation, slow)
    return (
        _clamp_between(expectation.actual, fast, pre_fault),
        _clamp_between(expectation.actual, slow, pre_fault),
        pre_fault,
    )


@jit_helper
def compute_fast_expectation(expectation: StructuredRow, slow: float) -> float:
    """Return the weighted mean of `expectation.blend` and the adjusted baseline `slow`."""
    return float(expectation.blend + tuning.BASELINE_SHARE * (slow - expectation.blend))


@jit_helper
def _clamp_between(actual: float, first_bound: float, second_bound: float) -> float:
    return min(max(actual, min(first_bound, second_bound)), max(first_bound, second_bound))


@jit_helper
def adjust_baseline(state: StructuredRow, expectation: StructuredRow) -> float:
    """Return `expectation.baseline` times `state.level_factor`, bounded by the high quantile.

    A factor learned while the baseline was too low, as after an outage, outlasts that error.
    """
    baseline = expectation.baseline
    return float(min(baseline * state.level_factor, max(baseline, state.high)))


@jit_helper
def estimate_fault_free_level(
    state: StructuredRow, expectation: StructuredRow, baseline: float
) -> float:
    """Return the hour's cube root without `state`'s fault, which the model may have learned.

    It derives from `expectation`'s weeks before the fault, or from `baseline` if there are none.
    """
    duration = max(state.hour - state.fault_start, 0)
    weekly_median = compute_weekly_median(expectation, duration // HOURS_PER_WEEK)
    if not weekly_median >= 0:
        return baseline if duration < HOURS_PER_DAY else float(state.normal_level)
    # A long fault leaves one or two earlier weeks, which are too few to exclude an outlier.
    weekly_median = min(weekly_median, tuning.MAX_HIGH_RATIO * max(state.high, state.normal_level))
    growth = min(max((state.normal_level + TINY) / (state.weeks_level + TINY), 0.5), 2.0)
    # A fault in the earlier weeks also looks like growth, but only in the hours that it affected.
    # Large growth therefore applies only as far as both baselines confirm it for this hour, and
    # no growth lifts an hour above the series' high quantile.
    confirmed = min(baseline, expectation.baseline) - expectation.effect
    growth_limit = max(tuning.MAX_UNCONFIRMED_GROWTH * weekly_median, confirmed)
    upper_bound = max(weekly_median, min(growth_limit, state.high))
    return float(max(min(weekly_median * growth, upper_bound) + expectation.effect, 0.0))


@jit_helper
def compute_weekly_median(expectation: StructuredRow, skipped_weeks: int) -> float:
    """Return the median of `expectation`'s earlier weeks but the newest `skipped_weeks`."""
    low, high, total, count = np.inf, 0.0, 0.0, 0
    for week in range(skipped_weeks, EARLIER_WEEKS):
        value = float(expectation.earlier_weeks[week])
        if value >= 0:
            low, high, total, count = min(low, value), max(high, value), total + value, count + 1
    return total - low - high if count == EARLIER_WEEKS else total / count if count else np.nan


@jit_helper
def update_levels(
    state: StructuredRow, expectation: StructuredRow, age: float, scale: float
) -> None:
    """Update `state`'s levels from `expectation`, given the series' `age` and residual `scale`."""
    slow = adjust_baseline(state, expectation)
    rate = max(tuning.LEVEL_RATE, 1 / (age + 2))
    if state.hour >= state.cooldown_end:
        _update_normal_level(state, expectation, slow, age)
    elif (expectation.actual - slow) * (
        estimate_fault_free_level(state, expectation, slow) - slow
    ) > 0:
        rate = tuning.COOLDOWN_LEVEL_RATE  # only toward normal, or it would learn a new fault
    update_level_factor(state, expectation, scale, rate)


@jit_helper
def _update_normal_level(
    state: StructuredRow, expectation: StructuredRow, baseline: float, age: float
) -> None:
    """Update the moving averages of the baseline and of the earlier weeks' median."""
    rate, weekly_median = max(tuning.WEEKS_RATE, 1 / age), compute_weekly_median(expectation, 0)
    state.normal_level += rate * (baseline - expectation.effect - state.normal_level)
    weekly_median = (
        min(weekly_median, 2 * baseline + expectation.level)
        if weekly_median >= 0
        else baseline - expectation.effect
    )
    state.weeks_level += rate * (weekly_median - state.weeks_level)


@jit_helper
def update_level_factor(
    state: StructuredRow, expectation: StructuredRow, scale: float, rate: float
) -> None:
    """Move `state.level_factor` toward `expectation.actual` at `rate`, clipped by `scale`."""
    residual = expectation.actual - expectation.baseline * state.level_factor
    adjustment = rate * clip_scalar(residual, 2 * scale) / (expectation.level + scale)
    state.level_factor = min(max(state.level_factor * (1 + adjustment), 0.3), 3.0)
