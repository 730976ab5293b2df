"""Cold-start forecasts, for hours of day that a series has never reported.

During its first day, a series uses the typical week of the regime that fits it best.
"""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import (
    Lanes,
    broadcast_float,
    load,
    reduce_max,
    select_max,
    store_lanes,
)
from busyhour.stream.forecast import tuning
from busyhour.stream.forecast.model import ABOVE, BELOW, Model, set_band
from busyhour.stream.series.outliers import compute_first_day_threshold
from busyhour.stream.series.state import state as s
from busyhour.stream.time.hours import HOURS_PER_DAY


@jit_helper
def _fit_regime_shape(
    past_day: Float32Array, origin: int, calendar: StructuredArray, model: Model, regime: int
) -> tuple[float, float]:
    """Fit `past_day` to the shape of `regime` (-1: flat). Return level and relative SSE."""
    cross_product, shape_energy, series_energy = 0.0, 0.0, 0.0
    for index in range(HOURS_PER_DAY):
        hour, cube_root = origin - HOURS_PER_DAY + 1 + index, float(past_day[index])
        if cube_root >= 0:
            shape = model.typical_weeks[regime, calendar[hour].of_week] if regime >= 0 else 1.0
            cross_product = cross_product + cube_root * shape
            shape_energy = shape_energy + shape * shape
            series_energy += cube_root * cube_root
    level = cross_product / (shape_energy + 1e-9)
    return level, (series_energy - level * cross_product) / (level * level + 1e-30)


@jit_helper
def forecast_first_day(
    sample: StructuredRow,
    model: Model,
    day_ahead: int,
    features: StructuredRow,
    origin: int,
    calendar: StructuredArray,
) -> int:
    """Write the median and band of a series in its first day. Return the regime used, or -1.

    Args:
        sample: The forecast's `SAMPLE` row.
        model: The shard's model weights.
        day_ahead: The index of the forecast day; 0 is the next 24 hours.
        features: The series' `FEATURE_ROW` at the forecast origin.
        origin: The hour number of the forecast origin.
        calendar: The `CALENDAR_HOUR` table, indexed by hour number.
    """
    past_day = features.past_days[0]
    threshold = compute_first_day_threshold(past_day)
    for hour in range(0 if day_ahead else HOURS_PER_DAY):
        if past_day[hour] > threshold:
            past_day[hour] = np.nan
    best_regime, best_odds = -1, 0.0
    for regime in range(len(model.shares)):
        if model.shares[regime]:
            misfit = _fit_regime_shape(past_day, origin, calendar, model, regime)[1]
            misfit_penalty = 1 + misfit / (4 * tuning.TYPICAL_MISFIT)
            odds = model.shares[regime] / (misfit_penalty * misfit_penalty * misfit_penalty)
            if odds > best_odds:
                best_regime, best_odds = regime, odds
    level = _fit_regime_shape(past_day, origin, calendar, model, best_regime)[0]
    for lane in range(HOURS_PER_DAY):
        hour = origin + day_ahead * HOURS_PER_DAY + lane + 1
        estimate = level * (
            model.typical_weeks[best_regime, calendar[hour].of_week] if best_regime >= 0 else 1.0
        )
        observed_root = float(past_day[lane])
        sample.median[lane] = (
            estimate + tuning.OBSERVED_HOUR_WEIGHT * (observed_root - estimate)
            if observed_root >= 0
            else estimate
        )
    store_lanes(sample.residual_scale, 0, tuning.FIRST_DAY_SPREAD * level)
    for side in range(2):
        store_lanes(sample.width, side, 1)
    set_band(sample, model.days[day_ahead], load(sample.median, 0))
    if best_regime < 0:
        _widen_band(
            sample,
            model.days[day_ahead],
            1 - (broadcast_float(0) <= load(past_day, 0)),
            reduce_max(select_max(load(past_day, 0), 0)),
        )
    return best_regime


@jit_helper
def widen_unseen_hours(
    sample: StructuredRow, day_model: StructuredRow, features: StructuredRow
) -> bool:
    """Widen the band at hours of day that were never observed. Return whether there are any.

    Args:
        sample: The forecast's `SAMPLE` row.
        day_model: The `DAY_AHEAD` weights of the forecast day.
        features: The series' `FEATURE_ROW` at the forecast origin.
    """
    if not features.running[s.SCALARS, s.UNSEEN_HOURS]:
        return False
    _widen_band(sample, day_model, load(features.unseen, 0), features.running[s.TRACKED, s.PEAK])
    return True


@jit_helper
def _widen_band(
    sample: StructuredRow, day_model: StructuredRow, unseen_mask: Lanes, peak: float
) -> None:
    """Widen the 80% band of the hours in `unseen_mask` to span from 0 to above `peak`."""
    median, residual_scale = load(sample.median, 0), load(sample.residual_scale, 0) + s.TINY
    for side, span in (BELOW, median * 1.01), (ABOVE, tuning.UNSEEN_PEAK_RATIO * peak - median):
        width = unseen_mask * span / (residual_scale * load(day_model.deciles, side))
        store_lanes(sample.width, side, select_max(width, load(sample.width, side)))
    set_band(sample, day_model, median)
