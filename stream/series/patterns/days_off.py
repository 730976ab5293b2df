"""Detects unscheduled days off: working days whose traffic matches the Sunday profile.

Each hour updates the likelihood ratio of the Sunday profile to the ordinary forecast, per series
and across the shard. The resulting weight moves the rest of the day's forecast toward Sunday, and
its effect is subtracted before learning, so that the next week is unaffected.
"""

import math

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import Lanes, broadcast_float, load, select_max, select_min
from busyhour.stream.series import tuning
from busyhour.stream.series.patterns.candidates import refill_column
from busyhour.stream.series.patterns.profiles import FRIDAY
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.holiday_table import SeriesCalendar
from busyhour.stream.series.state.outlier_mask import is_masked, set_masked
from busyhour.stream.series.state.state import SCALARS, TRACKED, clip_scalar, update_ewma
from busyhour.stream.time.hours import HOURS_PER_DAY

_MIN_LOG_ODDS = math.log(tuning.PROBABILITY_MARGIN / (1 - tuning.PROBABILITY_MARGIN))


@jit_helper
def compute_day_off_weight(
    days_off_share: float, calendar_hour: StructuredRow, evidence: float
) -> float:
    """Return the weight, from 0 to 1, with which a day is treated as a day off.

    Days off rarely occur in runs, except on special days without a `day_type_weight`.

    Args:
        days_off_share: The share of days off among recent working days.
        calendar_hour: The hour's `CALENDAR_HOUR` row.
        evidence: The log-likelihood ratio of a day off.
    """
    in_season = calendar_hour.name != 0 and calendar_hour.day_type_weight == 0
    run_weight = days_off_share * (1.0 if in_season else 0.5 * days_off_share)
    log_odds = (
        tuning.DAY_OFF_PRIOR
        + tuning.IN_SEASON_LOG_ODDS * in_season
        + tuning.DAYS_OFF_LOG_ODDS * run_weight
    )
    log_odds += evidence
    if log_odds < _MIN_LOG_ODDS:  # the common case; avoids the exponential
        return 0.0
    probability = 1 / (1 + math.exp(-log_odds))
    weight = (probability - tuning.PROBABILITY_MARGIN) / (1 - 2 * tuning.PROBABILITY_MARGIN)
    return min(max(weight, 0.0), 1.0)


@jit_helper
def compute_next_days_off_share(state: StructuredRow, calendar_hour: StructuredRow) -> float:
    """Return the `DAYS_OFF_SHARE` of `state` after counting the day of `calendar_hour`."""
    days_off_share = state.running[TRACKED, s.DAYS_OFF_SHARE]
    today = state.running[SCALARS, s.WAS_DAY_OFF]
    rate = tuning.DAYS_OFF_RATE * (
        calendar_hour.of_week // HOURS_PER_DAY <= FRIDAY and not calendar_hour.one_off
    )
    return float(days_off_share + rate * (today - days_off_share))


@jit_helper
def compute_sunday_gap(
    state: StructuredRow, window: Float32Array, column: int, base: Lanes
) -> Lanes:
    """Return the remaining difference from `base` to the Sunday profile, as cube roots.

    Args:
        state: The series' `STATE` row.
        window: The candidates for 24 future hours, of shape `WINDOW_SHAPE`.
        column: The window column of the first lane.
        base: The expected cube roots, which may already include part of the difference.
    """
    gap = load(window, (s.DAY_OFF_GAP, column))
    sunday = (
        load(window, (s.ORDINARY_PROFILE, column)) + state.running[SCALARS, s.ORDINARY_OFFSET] + gap
    )
    return select_min(select_max(sunday - base, select_min(gap, 0)), select_max(gap, 0))


@jit_helper
def update_day_off_evidence(
    state: StructuredRow,
    calendar_hour: StructuredRow,
    expected: float,
    residual: float,
    residual_scale: float,
    common_evidence: float,
) -> float:
    """Update the day-off evidence with the newest hour, and return the estimated day-off effect.

    The likelihood is Student's t.

    Args:
        state: The series' `STATE` row.
        calendar_hour: The hour's `CALENDAR_HOUR` row.
        expected: The hour's expected cube root.
        residual: The actual minus the expected cube root.
        residual_scale: The expected magnitude of the hour's residual, as a cube root.
        common_evidence: The shard's mean evidence one hour earlier.
    """
    tracked, scalars = state.running[TRACKED], state.running[SCALARS]
    gap = compute_sunday_gap(state, state.window, 0, broadcast_float(expected))[0]
    min_scale = tuning.DAY_OFF_MIN_SCALE * scalars[s.LEVEL]
    tail = tuning.EVIDENCE_TAIL * max(residual_scale, min_scale) ** 2
    evidence = 2 * math.log((tail + residual**2) / (tail + (residual - gap) ** 2))
    # far below the Sunday profile
    if (expected + residual) * tuning.LARGE_SHIFT_RATIO < expected + gap:
        evidence = gap = 0.0
    tracked[s.EVIDENCE] *= tuning.EVIDENCE_DECAY
    tracked[s.EVIDENCE] += clip_scalar(evidence, tuning.EVIDENCE_CLIP)
    combined_evidence = (
        tuning.SERIES_EVIDENCE_WEIGHT * tracked[s.EVIDENCE]
        + tuning.COMMON_EVIDENCE_WEIGHT * common_evidence
    )
    tracked[s.DAY_OFF] = compute_day_off_weight(
        tracked[s.DAYS_OFF_SHARE], calendar_hour, combined_evidence
    )
    # An hour that is alike on both types of day would only repeat the prior.
    relevance = gap * gap / (gap * gap + tail)
    update_ewma(scalars, s.WAS_DAY_OFF, tracked[s.DAY_OFF], tuning.DAY_OFF_RATE * relevance)
    return float(tracked[s.DAY_OFF] * gap)


@jit_helper
def compute_one_off_share(state: StructuredRow) -> float:
    """Return the share of a day-off effect that `state` does not learn; it falls during a run."""
    return float(tuning.UNLEARNED_SHARE * (1 - state.running[TRACKED, s.DAYS_OFF_SHARE]))


@jit_helper
def mask_day_off(history: StructuredRow, state: StructuredRow, calendar: SeriesCalendar) -> None:
    """Mask today's hours from the candidates if today is probably an isolated day off.

    Args:
        history: The series' `HISTORY_ROW`.
        state: The series' `STATE` row.
        calendar: The calendar, with the series' holiday effects.
    """
    hour_of_week = calendar.hours[history.hour].of_week
    is_one_off = (
        state.running[TRACKED, s.DAY_OFF] * compute_one_off_share(state) > tuning.MASK_THRESHOLD
    )
    if not is_one_off or hour_of_week // HOURS_PER_DAY > FRIDAY:
        return
    for hours_back in range(hour_of_week % HOURS_PER_DAY + 1):
        if not is_masked(state, history.hour - hours_back):
            set_masked(state, history.hour - hours_back, True)
            refill_column(history, state, calendar, HOURS_PER_DAY - hours_back)


@jit_helper
def end_day(state: StructuredRow, calendar_hour: StructuredRow) -> None:
    """Count the day of `calendar_hour` in `state`, and reset the day-off evidence."""
    tracked = state.running[TRACKED]
    tracked[s.DAYS_OFF_SHARE] = compute_next_days_off_share(state, calendar_hour)
    tracked[s.EVIDENCE] = tracked[s.DAY_OFF] = state.running[SCALARS, s.WAS_DAY_OFF] = 0
