"""Pooled evidence: each series' recent residuals, and their calibrated sums over each pool.

A series' evidence is a shift and its precision, the inverse of its variance. A pool's shift is the
precision-weighted mean, so a shallow loss that all members share stands out.
"""

import math

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_kernel_no_alloc
from busyhour.stream.records import ALARM_KINDS, EvidenceStatus
from busyhour.stream.results.incidents.tracking import tuning
from busyhour.stream.results.incidents.tracking.tuning import (
    HISTORY_HOURS,
    WINDOW_COUNT,
    WINDOW_HOURS,
)
from busyhour.stream.time.hours import EPOCH, HOURS_PER_DAY, HOURS_PER_WEEK, SECONDS_PER_HOUR

NO_INCIDENT = 0
KIND_BITS = {kind: 1 << index for index, kind in enumerate(ALARM_KINDS)}
_DROP, _SILENT, _STUCK, _RESCALED = (KIND_BITS[k] for k in ("drop", "silent", "stuck", "rescaled"))
_TINY = 1e-30
# A code is _ZERO_CODE + _CODES_PER_LOG_UNIT * log(traffic), which halves the weekly profile's size.
_ZERO_CODE, _CODES_PER_LOG_UNIT, _MIN_CODED_TRAFFIC = 1 << 15, 512, 1e-24

SERIES_STATE = np.dtype(
    [
        # The life cycle sets these. An incident is referred to by its number.
        ("owner", "i8"),  # the one open incident that accounts for the series
        ("outer_owner", "i8"),  # a wider one, which takes it when `owner` closes
        ("last_owner", "i8"),  # its newest closed incident
        ("released_at", "i8"),  # that incident's end
        ("alarms", "u1"),  # the KIND_BITS of its open alarms
        ("symptoms", "u1"),  # the KIND_BITS of the faults that its newest hour is consistent with
        ("is_active", "?"),  # it has reported, and is not retired
        ("is_unknown", "?"),  # its shard is lagging
        ("phase", "i4"),
        ("last_traffic", "f4"),
        ("variance", "f4"),  # of its residual, in squared residual scales
        # The last hours, newest first.
        ("precision", "f4", HISTORY_HOURS),
        ("weighted_shift", "f4", HISTORY_HOURS),  # shift times precision; a rise is clipped
        ("clipped_shift", "f4", HISTORY_HOURS),  # the same, with a drop clipped too
        ("expected", "f4", HISTORY_HOURS),  # traffic
        ("actual", "f4", HISTORY_HOURS),
        ("daily_expected", "f4", HOURS_PER_DAY),  # by hour of the day, for unscored hours
        ("weekly_expected", "u2", HOURS_PER_WEEK),  # coded, for hours with no record; 0 if unknown
    ],
    align=True,
)

CALIBRATION = np.dtype(
    [
        ("quantiles", "f4", WINDOW_COUNT),  # of the pool's z-score in the harmful direction
        ("hour_count", "f4"),
        ("outage_hours", "f4"),  # a decaying count of its hours near zero
        ("mean_expected", "f4"),  # traffic of one member in an hour
        ("harmful_sign", "i4"),
        ("is_network", "?"),
    ],
    align=True,
)

# One hour of one pool.
POOL_HOUR = np.dtype(
    [
        ("precision", "f8", WINDOW_COUNT),
        ("clipped_shift", "f8", WINDOW_COUNT),
        ("expected", "f8"),  # of the members that have a scored record
        ("actual", "f8"),
        ("member_count", "i4"),
        ("scored_count", "i4"),
        ("owned_count", "i4"),
        ("near_zero_count", "i4"),
        ("scores", "f4", 2),  # the highest calibrated z-score of a drop, and of a rise
        ("windows", "i4", 2),  # the windows of those scores
        ("is_outage", "?"),
        ("is_rare_outage", "?"),  # every member is near zero, which is unusual for the pool
        ("is_triggered", "?"),  # in the harmful direction, without the help of an alarm
    ],
    align=True,
)


@jit_kernel_no_alloc
def load_rows(rows: StructuredArray, latest_rows: StructuredArray, series: StructuredArray) -> int:
    """Copy evidence `rows` to `latest_rows`, and return how many of `series` become active."""
    activated_count = 0
    for index in range(len(rows)):
        state = series[rows[index].series]
        latest_rows[rows[index].series] = rows[index]
        activated_count += not state.is_active
        state.is_active, state.phase = True, rows[index].phase
    return activated_count


@jit_kernel_no_alloc
def record_hour(
    series: StructuredArray, latest_rows: StructuredArray, hour: int, elapsed_hours: int
) -> int:
    """Add an hour to each series' history, and return muted minus unmuted rows.

    Args:
        series: The SERIES_STATE table.
        latest_rows: Each series' latest evidence row.
        hour: The hour number.
        elapsed_hours: The hours since the previous call, from 1 to HISTORY_HOURS.
    """
    muted_margin = 0
    for index in range(len(series)):
        state, row = series[index], latest_rows[index]
        _age_history(state, elapsed_hours)
        state.symptoms = 0
        if row.hour == hour:
            muted_margin += 1 if row.is_muted else -1
            _record_traffic(state, row)
            if row.status == EvidenceStatus.SCORED.value:
                _record_residual(state, row)
        elif state.is_active and not state.is_unknown:
            state.symptoms, state.expected[0] = _SILENT, _estimate_silent_hour(state, hour)
    return muted_margin


@jit_helper
def _estimate_silent_hour(state: StructuredRow, hour: int) -> float:
    """Return the expected traffic of `hour` a week earlier or, in the first week, a day earlier."""
    code = state.weekly_expected[hour % HOURS_PER_WEEK]
    if not code:
        return float(state.daily_expected[hour % HOURS_PER_DAY])
    return math.exp((float(code) - _ZERO_CODE) / _CODES_PER_LOG_UNIT)


@jit_helper
def _age_history(state: StructuredRow, elapsed_hours: int) -> None:
    for age in range(HISTORY_HOURS - 1, -1, -1):
        source, weight = max(age - elapsed_hours, 0), np.float32(age >= elapsed_hours)
        state.precision[age] = weight * state.precision[source]
        state.weighted_shift[age] = weight * state.weighted_shift[source]
        state.clipped_shift[age] = weight * state.clipped_shift[source]
        state.expected[age] = weight * state.expected[source]
        state.actual[age] = weight * state.actual[source]


@jit_helper
def _record_traffic(state: StructuredRow, row: StructuredRow) -> None:
    # The shard does not score an hour while it suspects the feed, but that hour has symptoms.
    is_scored = row.status == EvidenceStatus.SCORED.value
    if is_scored:
        state.daily_expected[row.hour % HOURS_PER_DAY] = float(row.expected) ** 3
        offset = _CODES_PER_LOG_UNIT * math.log(max(float(row.expected) ** 3, _MIN_CODED_TRAFFIC))
        state.weekly_expected[row.hour % HOURS_PER_WEEK] = _ZERO_CODE + round(offset)
    expected, actual = float(state.daily_expected[row.hour % HOURS_PER_DAY]), float(row.traffic)
    if is_scored or state.alarms & (_SILENT | _STUCK | _RESCALED):
        state.expected[0], state.actual[0] = expected, actual
    state.symptoms = (
        _DROP * (is_scored and actual <= tuning.NEAR_ZERO_RATIO * expected)
        | _STUCK * (row.traffic == state.last_traffic)
        | _RESCALED * (max(actual, expected) > tuning.RESCALED_RATIO * min(actual, expected) > 0)
    )
    state.last_traffic = row.traffic


@jit_helper
def _record_residual(state: StructuredRow, row: StructuredRow) -> None:
    hour_start = EPOCH + row.hour * SECONDS_PER_HOUR + row.phase
    is_released = state.last_owner != NO_INCIDENT and state.released_at > hour_start
    # A faulty feed says nothing of traffic, and a closed incident accounts for its partial hour.
    if state.alarms & (_STUCK | _RESCALED) or is_released:
        return
    reference = row.expected if state.owner != NO_INCIDENT else row.forecast
    scale = row.scale * math.sqrt(state.variance)
    residual, signal = (float(row.traffic) ** (1 / 3) - reference) / scale, reference / scale
    state.precision[0] = signal * signal
    limit = max(tuning.RESIDUAL_CLIP, tuning.MIN_CLIP_SHIFT * signal)
    state.weighted_shift[0] = signal * min(residual, limit)
    state.clipped_shift[0] = max(state.weighted_shift[0], -signal * limit)
    surprise = min(residual * residual, tuning.MAX_SQUARED_RESIDUAL) - 1
    variance = state.variance * (1 + tuning.VARIANCE_RATE * surprise)
    state.variance = min(max(variance, tuning.MIN_VARIANCE), tuning.MAX_VARIANCE)


@jit_kernel_no_alloc
def score_pools(
    series: StructuredArray,
    series_pools: NDArray[np.int32],
    calibrations: StructuredArray,
    pool_hours: StructuredArray,
) -> int:
    """Score each pool's newest hour, and return how many pools are triggered.

    Args:
        series: The SERIES_STATE table.
        series_pools: (series, levels): each series' pools.
        calibrations: A CALIBRATION for each pool.
        pool_hours: Output, initially zero: a POOL_HOUR for each pool.
    """
    for index in range(len(series)):
        state = series[index]
        is_scored = state.precision[0] > 0
        for level in range(series_pools.shape[1]):
            pool = pool_hours[series_pools[index, level]]
            pool.member_count += state.is_active
            pool.expected += is_scored * state.expected[0]
            pool.actual += is_scored * state.actual[0]
            pool.scored_count += is_scored
            pool.near_zero_count += is_scored and state.symptoms & _DROP != 0
            pool.owned_count += is_scored and state.owner != NO_INCIDENT
        precision = clipped_shift = 0.0
        for window in range(WINDOW_COUNT):
            for age in range(WINDOW_HOURS[window - 1] if window else 0, WINDOW_HOURS[window]):
                precision += state.precision[age]
                clipped_shift += state.clipped_shift[age]
            for level in range(series_pools.shape[1]):
                pool = pool_hours[series_pools[index, level]]
                pool.precision[window] += precision
                pool.clipped_shift[window] += clipped_shift
    triggered_count = 0
    for index in range(1, len(pool_hours)):
        if pool_hours[index].scored_count:
            _score_pool(pool_hours[index], calibrations[index])
            triggered_count += pool_hours[index].is_triggered
    return triggered_count


@jit_helper
def _compute_z_score(pool: StructuredRow, window: int) -> float:
    return float(pool.clipped_shift[window] / math.sqrt(pool.precision[window] + _TINY))


@jit_helper
def _score_pool(pool: StructuredRow, calibration: StructuredRow) -> None:
    for window in range(WINDOW_COUNT):
        shift = pool.clipped_shift[window] / pool.precision[window]
        score = abs(_compute_z_score(pool, window)) * tuning.TAIL_Z_SCORE
        score /= calibration.quantiles[window]
        is_rise, is_harmful = int(shift > 0), shift * calibration.harmful_sign > 0
        if not window and is_harmful and not is_rise and score > 1:
            pool.is_outage = pool.actual < tuning.NEAR_ZERO_RATIO * pool.expected
        is_material = not is_harmful or abs(shift) > tuning.MIN_SHIFT
        if calibration.hour_count < tuning.MIN_CALIBRATION_HOURS or not is_material:
            continue
        if score > pool.scores[is_rise]:
            pool.scores[is_rise], pool.windows[is_rise] = score, window
        # `all` is a single test, so a deep loss needs no allowance for multiple tests.
        is_deep = calibration.is_network and abs(shift) > tuning.NETWORK_SHIFT
        threshold = tuning.WIDEN_Z_SCORE if is_deep else tuning.OPEN_Z_SCORE
        if is_harmful and score > threshold and pool.scored_count > 1:
            pool.is_triggered = True
    if pool.is_outage and calibration.outage_hours < 1:
        pool.scores[0], pool.windows[0], pool.is_triggered = np.inf, 0, True
        pool.is_rare_outage = pool.near_zero_count == pool.member_count


@jit_kernel_no_alloc
def calibrate_pools(calibrations: StructuredArray, pool_hours: StructuredArray) -> None:
    """Move `calibrations` toward `pool_hours`, by a bounded step."""
    for index in range(1, len(pool_hours)):
        pool, calibration = pool_hours[index], calibrations[index]
        calibration.outage_hours *= 1 - tuning.OUTAGE_DECAY
        if not pool.scored_count:
            continue
        calibration.hour_count += 1
        calibration.outage_hours += pool.is_outage
        rate = 1 / min(calibration.hour_count, 7 * HOURS_PER_DAY)
        error = pool.expected / pool.scored_count - calibration.mean_expected
        calibration.mean_expected += rate * error
        if 2 * pool.owned_count > pool.scored_count:  # a long fault would inflate the quantiles
            continue
        step = tuning.WARMUP_HOURS / (calibration.hour_count + 1)
        step = min(max(step, tuning.MIN_QUANTILE_STEP), tuning.MAX_QUANTILE_STEP)
        for window in range(WINDOW_COUNT):
            quantile = calibration.quantiles[window]
            exceeds = calibration.harmful_sign * _compute_z_score(pool, window) > quantile
            quantile *= 1 + step * (exceeds - tuning.TAIL_PROBABILITY)
            calibration.quantiles[window] = max(quantile, tuning.TAIL_Z_SCORE / 2)
