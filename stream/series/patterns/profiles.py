"""Running seasonal profiles of one series: by hour, by hour and type of day, by hour of week."""

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import Lanes
from busyhour.stream.series import tuning
from busyhour.stream.series.state.state import (
    DAY_TYPES,
    TIER_COUNT,
    VARIANT_COUNT,
    clip_scalar,
    get_profile_candidate,
)
from busyhour.stream.time.hours import HOURS_PER_DAY

# By (variant, tier): 0 if the tier stores a value, 1 if an offset from the previous tier.
INHERITED = np.array([[0, 0, 0], [0, 0, 0], [0, 1, 1]], np.float32)
FRIDAY, SUNDAY = 4, 6
FIRST_SATURDAY_CELL = 2 * HOURS_PER_DAY  # Sunday's cells follow Saturday's


@jit_helper
def get_profile_cell(hour_of_week: int, tier: int) -> int:
    """Return the row index in `state.profiles` of `hour_of_week` in `tier`."""
    if tier == 0:
        return hour_of_week % HOURS_PER_DAY
    if tier == 1:
        return (
            HOURS_PER_DAY * (1 + max(hour_of_week // HOURS_PER_DAY - FRIDAY, 0))
            + hour_of_week % HOURS_PER_DAY
        )
    return HOURS_PER_DAY * (1 + DAY_TYPES) + hour_of_week


@jit_helper
def _get_fallback_cell(cell: int) -> int:
    """Return the other weekend day's cell if `cell` is on a weekend; otherwise `cell`."""
    if not FIRST_SATURDAY_CELL <= cell < FIRST_SATURDAY_CELL + 2 * HOURS_PER_DAY:
        return cell
    return FIRST_SATURDAY_CELL + (cell - FIRST_SATURDAY_CELL + HOURS_PER_DAY) % (2 * HOURS_PER_DAY)


@jit_helper
def is_unseen_day_type(state: StructuredRow, hour_of_week: int) -> bool:
    """Return whether `state` has no observation for the hour and day type of `hour_of_week`."""
    return bool(state.counts[get_profile_cell(hour_of_week, 1)] == 0)


@jit_helper
def get_tier_value(
    state: StructuredRow, cell: int, variant: int, tier: int, parent_value: float
) -> float:
    """Return the value of one profile cell.

    Args:
        state: The series' `STATE` row.
        cell: The row index in `state.profiles`.
        variant: The index of the profile variant.
        tier: 0 for hour of day, 1 for hour and day type, 2 for hour of week.
        parent_value: The previous tier's value, which is the fallback for an unobserved cell.
    """
    if state.counts[cell] == 0:
        cell = _get_fallback_cell(cell)
        if state.counts[cell] == 0:
            return parent_value
    return float(state.profiles[cell, variant] + INHERITED[variant, tier] * parent_value)


@jit_helper
def get_weekly_profile(state: StructuredRow, hour_of_week: int, default: float) -> float:
    """Return the unadjusted profile of `state` at `hour_of_week`, or `default` if unobserved."""
    value = default
    for tier in range(TIER_COUNT):
        value = get_tier_value(state, get_profile_cell(hour_of_week, tier), 0, tier, value)
    return value


@jit_helper
def _get_learning_rate(variant: int, tier: int, sample_count: int) -> float:
    return float(
        max(
            tuning.PROFILE_RATE[variant, tier],
            1 / (sample_count + 1 + tuning.PARENT_PRIOR_COUNT[variant, tier]),
        )
    )


@jit_helper
def learn_profiles(
    state: StructuredRow, calendar_hour: StructuredRow, targets: Lanes, residual_scale: float
) -> None:
    """Move each profile's cell for the hour toward its lane of `targets`.

    Args:
        state: The series' `STATE` row.
        calendar_hour: The hour's `CALENDAR_HOUR` row.
        targets: One lane per candidate: the hour's cube root without that candidate's level offset.
        residual_scale: The expected magnitude of the hour's residual, as a cube root.
    """
    for variant in range(VARIANT_COUNT):
        parent_value = 0.0
        for tier in range(TIER_COUNT):
            cell = get_profile_cell(calendar_hour.of_week, tier)
            sample_count = state.counts[cell]
            inherited = INHERITED[variant, tier] * parent_value
            value = get_tier_value(state, cell, variant, tier, parent_value)
            error = targets[get_profile_candidate(variant, tier)] - value
            if sample_count >= 2:
                error = clip_scalar(error, tuning.PROFILE_CLIP[variant] * residual_scale)
            is_frozen = calendar_hour.one_off or (
                calendar_hour.name and variant == 0 and tier == TIER_COUNT - 1
            )
            if not (is_frozen and sample_count):
                value += _get_learning_rate(variant, tier, sample_count) * error
                state.profiles[cell, variant] = value - inherited
            parent_value = value
    for tier in range(TIER_COUNT):
        cell = get_profile_cell(calendar_hour.of_week, tier)
        # A one-off day may initialize a cell of tier 0 only.
        if not calendar_hour.one_off or (tier == 0 and state.counts[cell] == 0):
            state.counts[cell] += state.counts[cell] < 255


@jit_helper
def unlearn_profiles(
    state: StructuredRow, calendar_hour: StructuredRow, targets: Lanes, residual_scale: float
) -> None:
    """Invert `learn_profiles` for an ordinary hour that was the last to update its cells.

    Args:
        state: The series' `STATE` row.
        calendar_hour: The hour's `CALENDAR_HOUR` row.
        targets: One lane per candidate: the hour's cube root without that candidate's level offset.
        residual_scale: The expected magnitude of the hour's residual, as a cube root.
    """
    for variant in range(VARIANT_COUNT):
        parent_value, old_parent_value = 0.0, 0.0
        for tier in range(TIER_COUNT):
            cell = get_profile_cell(calendar_hour.of_week, tier)
            sample_count = state.counts[cell] - 1
            old_value = value = get_tier_value(state, cell, variant, tier, parent_value)
            if sample_count > 0:
                rate = _get_learning_rate(variant, tier, sample_count)
                error = (targets[get_profile_candidate(variant, tier)] - value) / (1 - rate)
                bound = (
                    tuning.PROFILE_CLIP[variant] * residual_scale if sample_count >= 2 else np.inf
                )
                parent_change = INHERITED[variant, tier] * (parent_value - old_parent_value)
                old_value = value - parent_change - rate * clip_scalar(error, bound)
                state.profiles[cell, variant] = (
                    old_value - INHERITED[variant, tier] * old_parent_value
                )
            parent_value, old_parent_value = value, old_value
    for tier in range(TIER_COUNT):
        cell = get_profile_cell(calendar_hour.of_week, tier)
        state.counts[cell] -= state.counts[cell] > 0
