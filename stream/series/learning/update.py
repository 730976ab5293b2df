"""The update of a series' learned state from one closed hour."""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import (
    Lanes,
    clip_symmetric,
    load,
    reduce_sum,
    select_max,
    select_min,
    store_lanes,
)
from busyhour.stream.series import tuning
from busyhour.stream.series.learning.common_stats import get_common_evidence
from busyhour.stream.series.learning.level_shifts import is_large_shift, track_shift
from busyhour.stream.series.outliers import get_outlier_threshold, resolve_outlier, track_peak
from busyhour.stream.series.patterns.candidates import compute_blend_weights, fill_column
from busyhour.stream.series.patterns.days_off import compute_one_off_share, update_day_off_evidence
from busyhour.stream.series.patterns.growth import get_steady_growth, track_growth
from busyhour.stream.series.patterns.profiles import is_unseen_day_type, learn_profiles
from busyhour.stream.series.patterns.residuals import (
    decay_residuals,
    track_magnitude,
    track_residual,
    track_shape,
)
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.holiday_table import SeriesCalendar
from busyhour.stream.series.state.state import (
    SCALARS,
    clip_scalar,
    get_scale,
    make_lane_array,
    update_ewma,
)
from busyhour.stream.time.hours import HISTORY_HOURS, HOURS_PER_DAY, HOURS_PER_WEEK

USES_DAY_TYPE = make_lane_array(*[0, 1, 1] * 3, 1)
IS_UNADJUSTED_PROFILE = make_lane_array(*[0] * s.FIRST_PROFILE, *[1] * s.TIER_COUNT)


@jit_helper
def learn_hour(
    history: StructuredRow,
    state: StructuredRow,
    calendar: SeriesCalendar,
    cube_root: float,
    observed_count: int,
    common_stats: StructuredArray,
    scratch: Float32Array,
) -> float:
    """Learn from the newest hour, and return its standardised residual.

    Args:
        history: The series' `HISTORY_ROW`.
        state: The series' `STATE` row.
        calendar: The calendar, with the series' holiday effects.
        cube_root: The cube root of the hour's traffic.
        observed_count: The number of hours observed since the series' last start.
        common_stats: The shard's ring buffer of `COMMON_HOUR` rows.
        scratch: A buffer of `CANDIDATE_LANES` floats.
    """
    calendar_hour = calendar.hours[history.hour]
    window, scalars = state.window, state.running[SCALARS]
    history.cube_roots[history.hour % HISTORY_HOURS] = cube_root
    is_seen_hour = state.counts[calendar_hour.of_week % HOURS_PER_DAY] > 0
    cube_root -= window[s.EFFECT, 0]
    store_lanes(scratch, 0, 0)
    for candidate in range(s.FLAT):
        scratch[candidate] = window[candidate, 0]
    offset, is_multiplicative = load(state.running, s.OFFSET), load(s.IS_MULTIPLICATIVE, 0)
    factor, addend = 1 + offset * is_multiplicative, offset - offset * is_multiplicative
    candidates = load(scratch, 0) * factor + addend
    expected = reduce_sum(compute_blend_weights(load(state.running, s.ERROR)) * candidates)
    scale, noise = get_scale(state), window[s.NOISE, 0]

    is_outlier = cube_root > get_outlier_threshold(state) and (is_seen_hour or scalars[s.AGE] > 0)
    day_off_effect = 0.0
    if is_seen_hour and not is_outlier:
        # At midnight, the shard's evidence is about the previous day.
        common_evidence = (calendar_hour.of_week % HOURS_PER_DAY > 0) * get_common_evidence(
            common_stats, history.hour - 1, state.running[s.TRACKED, s.EVIDENCE]
        )
        day_off_effect = update_day_off_evidence(
            state, calendar_hour, expected, cube_root - expected, scale * noise, common_evidence
        )
    residual = cube_root - expected - day_off_effect
    shift_effect = track_shift(
        history, state, cube_root - day_off_effect, residual, scale * noise, is_outlier
    )
    cube_root = (
        resolve_outlier(history, state, cube_root) if is_outlier else cube_root - shift_effect
    )
    residual = cube_root - expected - day_off_effect
    if np.isnan(cube_root) or is_large_shift(state):
        if scalars[s.SHIFT] > 0 and not is_outlier:
            # A burst below the outlier threshold must still widen the band.
            track_magnitude(scalars, residual / noise, scale)
        skip_hour(history, state, calendar)
        return 0.0

    residual_scale = max(scale * noise, tuning.MIN_RESIDUAL_SCALE * abs(residual))
    track_peak(
        state, cube_root, is_seen_hour and scalars[s.AGE] % HOURS_PER_DAY == HOURS_PER_DAY - 1
    )
    cube_root -= day_off_effect * compute_one_off_share(state)
    candidate_errors = cube_root - candidates
    hour_of_day = calendar_hour.of_week % HOURS_PER_DAY
    is_new_day_type = is_unseen_day_type(state, calendar_hour.of_week)
    scalars[s.AGE] += is_seen_hour
    scalars[s.UNSEEN_HOURS] -= not is_seen_hour
    learn_profiles(state, calendar_hour, (cube_root - addend) / factor, residual_scale)
    update_ewma(scalars, s.LEVEL, max(cube_root, 0.0), max(tuning.LEVEL_RATE, 1 / observed_count))
    scalars[s.NEWEST_ROOT] = cube_root
    standardised = 0.0
    if is_seen_hour:
        standardised = clip_scalar(residual / (scale * noise), tuning.RESIDUAL_CLIP)
        _update_candidates(
            state, calendar_hour, candidate_errors, factor, residual_scale, is_new_day_type
        )
        magnitude = min(abs(residual), tuning.SCALE_CLIP * residual_scale)
        update_ewma(
            scalars, s.SCALE, magnitude / noise, max(tuning.SCALE_RATE, 1 / (scalars[s.AGE] + 2))
        )
        rate = max(tuning.NOISE_RATE, 1 / (state.counts[hour_of_day] + 4))
        update_ewma(state.noise, hour_of_day, min(magnitude / scale, tuning.NOISE_CLIP), rate)
        track_residual(state, residual / noise, residual_scale / noise, standardised)
        track_magnitude(scalars, residual / noise, scale)
        track_shape(scalars, calendar_hour.of_week, cube_root)
        if not calendar_hour.name:
            track_growth(history, state, calendar, cube_root)
    elif observed_count > 1:
        state.running[s.OFFSET, s.FLAT] += candidate_errors[s.FLAT] / observed_count
        update_ewma(scalars, s.SCALE, abs(cube_root - scalars[s.LEVEL]), 1 / observed_count)

    fill_column(window, HOURS_PER_DAY, history, state, calendar, history.hour + HOURS_PER_DAY)
    window[s.DAY_BEFORE, HOURS_PER_DAY] = (
        clip_scalar(residual, 4 * residual_scale) if is_seen_hour else 0
    )
    return standardised


@jit_helper
def skip_hour(history: StructuredRow, state: StructuredRow, calendar: SeriesCalendar) -> None:
    """Advance the candidates and decay the residuals without learning from the newest hour.

    Args:
        history: The series' `HISTORY_ROW`.
        state: The series' `STATE` row.
        calendar: The calendar, with the series' holiday effects.
    """
    fill_column(state.window, HOURS_PER_DAY, history, state, calendar, history.hour + HOURS_PER_DAY)
    decay_residuals(state)


@jit_helper
def _update_candidates(
    state: StructuredRow,
    calendar_hour: StructuredRow,
    candidate_errors: Lanes,
    factor: Lanes,
    residual_scale: float,
    is_new_day_type: bool,
) -> None:
    """Update each candidate's mean error and level offset from `candidate_errors`."""
    running, scalars = state.running, state.running[SCALARS]
    warmup_rate = tuning.WARMUP_HOURS / (scalars[s.AGE] + tuning.WARMUP_HOURS)
    lane_weights = 1 - load(USES_DAY_TYPE, 0) * (is_new_day_type * (1 - tuning.NEW_DAY_TYPE_WEIGHT))
    magnitude = select_min(abs(candidate_errors), tuning.ERROR_CLIP * residual_scale)
    error = load(running, s.ERROR)
    error_rate = max(tuning.ERROR_RATE, warmup_rate)
    store_lanes(running, s.ERROR, error + (magnitude - error) * error_rate * lane_weights)

    offset_rates = load(tuning.OFFSET_RATE, 0) * lane_weights
    offset_step = (
        clip_symmetric(candidate_errors, tuning.OFFSET_CLIP * residual_scale) * offset_rates
    )
    growth = clip_symmetric(
        offset_step * factor * (1 / (scalars[s.LEVEL] + residual_scale)), tuning.MAX_HOURLY_GROWTH
    )
    growth_factor = select_max(factor + growth, 1 / tuning.MAX_GROWTH_FACTOR)
    growth_offset = select_min(growth_factor, tuning.MAX_GROWTH_FACTOR) - 1
    # Holidays and days off are measured against the unadjusted profiles, which must not lag growth.
    drift = get_steady_growth(state) * scalars[s.LEVEL] / HOURS_PER_WEEK
    offset, is_multiplicative = load(running, s.OFFSET), load(s.IS_MULTIPLICATIVE, 0)
    additive_offset = offset + offset_step + drift * load(IS_UNADJUSTED_PROFILE, 0)
    store_lanes(
        running,
        s.OFFSET,
        is_multiplicative * growth_offset + (1 - is_multiplicative) * additive_offset,
    )
    if not calendar_hour.name:
        profile_error = (candidate_errors + offset)[s.ORDINARY_PROFILE]
        ordinary_error = profile_error - scalars[s.ORDINARY_OFFSET]
        scalars[s.ORDINARY_OFFSET] += tuning.ORDINARY_RATE * clip_scalar(
            ordinary_error, tuning.RESIDUAL_CLIP * residual_scale
        )
    scalars[s.ORDINARY_OFFSET] += drift
