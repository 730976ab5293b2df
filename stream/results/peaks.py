"""The peak of the next 24 hours, the risk of overload, and the channels needed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy import float32
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float32Array, Float64Array, Int64Array
from busyhour.algorithms.kernels.jit import jit_helper, kernel
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.records import PEAK_PROBABILITIES, Forecasts
from busyhour.stream.results.forecasts import get_series_ids
from busyhour.stream.results.levels import iter_band_columns
from busyhour.stream.time.columns import to_utc_times
from busyhour.stream.time.hours import HOURS_PER_DAY, SECONDS_PER_HOUR

MIN_NOTABLE_PROBABILITY = 0.05
MAX_ERLANGS = 1e7
_T_DECILE = 1.533


@dataclass(frozen=True)
class PeakRisk:
    """One entry for each forecast row, over its next 24 hours."""

    busy_hour: Int64Array
    """The start of the hour with the highest forecast."""
    busy_load: Float32Array
    """That hour's median. The peak is higher, since any of the hours may turn out highest."""
    peak: Float32Array
    peak_lower: Float32Array
    peak_upper: Float32Array
    exceed_chance: Float32Array
    """The probability that the peak exceeds the capacity, to three decimals; NaN with none."""
    hours_to_exceed: NDArray[np.int32]
    """Hours from the origin by which half of that probability has accrued; -1 if it is under 5%."""
    channels: NDArray[np.int32]
    """The channels needed for `busy_load`; -1 with no grade of service, or above MAX_ERLANGS."""


def check_grade_of_service(share: float | None) -> None:
    """Raise InputError unless `share` is None or a blocking probability."""
    if share is not None and not 0 < share < 1:
        raise InputError(
            t"{Setting('grade_of_service')} is the share of calls to block, such as 0.02"
        )


def compute_peak_risk(
    forecasts: Forecasts,
    level: float,
    capacity: Float64Array | None = None,
    grade_of_service: float | None = None,
) -> PeakRisk:
    """Return the peak and the risk of overload for each forecast row.

    Args:
        forecasts: The rows.
        level: The level of the peak's band, in percent.
        capacity: Each row's capacity, with NaN where unknown.
        grade_of_service: The blocking probability from which to compute `channels`.
    """
    row_count = len(forecasts)
    busy_index = forecasts.next_day[:, 0].argmax(axis=1)
    load = forecasts.next_day[np.arange(row_count), 0, busy_index]
    probability = np.full(row_count, np.nan, dtype=float32)
    hours = np.full(row_count, -1, dtype=np.int32)
    if capacity is not None:
        _fill_risk(
            forecasts.peak_quantiles,
            forecasts.next_day,
            forecasts.down,
            capacity,
            probability,
            hours,
        )
    channels = np.full(row_count, -1, dtype=np.int32)
    if grade_of_service is not None:
        _fill_channels(load, grade_of_service, channels)
    peak = _interpolate_peak_quantile(forecasts, 0.5), *compute_peak_band(forecasts, level)
    return PeakRisk(
        forecasts.origin + (busy_index + 1) * SECONDS_PER_HOUR,
        load,
        *peak,
        probability,
        hours,
        channels,
    )


def compute_forecast_columns(
    forecasts: Forecasts,
    level: float,
    capacity: Float64Array | None = None,
    grade_of_service: float | None = None,
) -> dict[str, Any]:
    """Return the columns of `forecasts` and of their `PeakRisk`, by name.

    `level`, `capacity` and `grade_of_service` are as in `compute_peak_risk`.
    """
    row_count = len(forecasts)
    return {
        **vars(forecasts),
        **vars(compute_peak_risk(forecasts, level, capacity, grade_of_service)),
        "series_id": [forecasts.names[code] for code in forecasts.series.tolist()],
        "level": np.full(row_count, level, np.float64),
        "capacity": np.full(row_count, np.nan) if capacity is None else capacity,
        "provisional": np.zeros(row_count, np.bool_),
    }


def compute_peak_band(forecasts: Forecasts, level: float) -> tuple[Float32Array, Float32Array]:
    """Return the lower and the upper edge of the peaks of `forecasts`, at `level` percent."""
    lower = _interpolate_peak_quantile(forecasts, 0.5 - level / 200)
    upper = _interpolate_peak_quantile(forecasts, 0.5 + level / 200)
    return lower, upper


def _interpolate_peak_quantile(forecasts: Forecasts, probability: float) -> Float32Array:
    index = round(
        float(np.interp(probability, PEAK_PROBABILITIES, np.arange(len(PEAK_PROBABILITIES)))), 6
    )
    lower, upper = forecasts.peak_quantiles[:, [math.floor(index), math.ceil(index)]].T
    return np.asarray(lower + float32(index % 1) * (upper - lower))


@kernel
def compute_erlang_b_channels(erlangs: float, blocking: float) -> int:
    """Return the minimum channel count that blocks at most `blocking` of a load of `erlangs`."""
    if not erlangs <= MAX_ERLANGS:
        return -1
    if erlangs <= 0:
        return 0
    # The recurrence converges from any initial value, so it can start just below the result.
    channels = max(0, int(erlangs * (1 - blocking) - 10 * math.sqrt(erlangs)))
    loss_probability = 1 - channels / erlangs
    while loss_probability > blocking:
        channels += 1
        loss_probability = erlangs * loss_probability / (channels + erlangs * loss_probability)
    return channels


@kernel
def _fill_channels(load: Float32Array, blocking: float, channels: NDArray[np.int32]) -> None:
    for row in range(len(load)):
        channels[row] = compute_erlang_b_channels(float(load[row]), blocking)


@jit_helper
def _compute_exceed_probability(quantiles: Float32Array, limit: float) -> float:
    below_count = 0
    for quantile in quantiles:
        below_count += quantile <= limit
    if below_count == 0 or below_count == len(quantiles):
        return 0.0 if below_count else 1.0
    fraction = (limit - quantiles[below_count - 1]) / (
        quantiles[below_count] - quantiles[below_count - 1]
    )
    return float(
        1
        - (1 - fraction) * PEAK_PROBABILITIES[below_count - 1]
        - fraction * PEAK_PROBABILITIES[below_count]
    )


@jit_helper
def _compute_hours_to_exceed(day: Float32Array, limit: float, cumulative_risk: Float64Array) -> int:
    """Return the number of hours by which half of the risk of exceeding `limit` has accrued.

    Only the hours' relative risks matter here. So they are taken from Student's t with
    four degrees of freedom on the square root of traffic, which needs no exponential.
    """
    min_survival, other_survival = 1.0, 1.0
    for hour in range(HOURS_PER_DAY):
        centre = math.sqrt(day[0, hour])
        gap, width = math.sqrt(limit) - centre, (math.sqrt(day[1, hour]) - centre) / _T_DECILE
        x = gap / math.sqrt(4 * width * width + gap * gap + 1e-60)
        survival = 0.5 + 0.25 * x * (3 - x * x)
        # Adjacent hours are correlated, so all but the riskiest count for a quarter.
        other_survival *= max(min_survival, survival)
        min_survival = min(min_survival, survival)
        cumulative_risk[hour] = 1 - min_survival * math.sqrt(math.sqrt(other_survival))
    hour = 0
    while cumulative_risk[hour] < cumulative_risk[-1] / 2:
        hour += 1
    return hour + 1


@kernel
def _fill_risk(
    quantiles: Float32Array,
    next_day: Float32Array,
    down: NDArray[np.bool_],
    capacity: Float64Array,
    probability: Float32Array,
    hours: NDArray[np.int32],
) -> None:
    cumulative_risk = np.empty(HOURS_PER_DAY)
    for row in range(len(capacity)):
        if capacity[row] >= 0:
            limit = float(float32(capacity[row]))
            row_probability = _compute_exceed_probability(quantiles[row], limit)
            # A series that is down is at risk only if it is expected back, and above its capacity.
            row_probability *= row_probability > 0.5 or not down[row]
            probability[row] = round(row_probability * 1000) / 1000
            if probability[row] >= MIN_NOTABLE_PROBABILITY:
                hours[row] = _compute_hours_to_exceed(next_day[row], limit, cumulative_risk)


def build_peak_table(
    forecasts: Forecasts,
    levels: Sequence[float],
    capacities: Mapping[str, float],
    grade_of_service: float | None = None,
) -> pl.DataFrame:
    """Return a row for each forecast row, with its peak and its risk of overload.

    Args:
        forecasts: The rows.
        levels: The levels of the peak's bands, in percent.
        capacities: Each series' capacity, by id.
        grade_of_service: The blocking probability from which to compute `channels`.
    """
    ids = get_series_ids(forecasts)
    known_capacities = {name: capacities[name] for name in ids.unique() if name in capacities}
    capacity = ids.replace_strict(known_capacities, default=None, return_dtype=pl.Float64)
    risk = compute_peak_risk(
        forecasts, levels[0], capacity.to_numpy(writable=True), grade_of_service
    )
    edges = (edge for level in levels for edge in compute_peak_band(forecasts, level))
    bands = dict(zip(iter_band_columns(levels), edges, strict=True))
    table = pl.DataFrame(
        {
            "series_id": ids,
            "origin": to_utc_times(forecasts.origin),
            "busy_hour": to_utc_times(risk.busy_hour),
            "peak": risk.peak,
            "lower": bands.pop("lower"),
            "upper": bands.pop("upper"),
            "capacity": capacity,
            "exceed_chance": risk.exceed_chance,
            "hours_to_exceed": risk.hours_to_exceed,
            "channels": risk.channels,
        }
        | bands
    )
    return table.with_columns(
        pl.col("exceed_chance").fill_nan(None),
        pl.col("hours_to_exceed", "channels").replace(-1, None),
    )
