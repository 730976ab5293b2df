"""Rolling-origin evaluation of the plan: its errors beside two baselines, and its overloads."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.stream.planning.components.regimes import Pooling
from busyhour.stream.planning.measures import PlannedMeasure
from busyhour.stream.planning.plan import MIN_HISTORY_WEEKS, compute_current_loads, has_recent_load
from busyhour.stream.planning.projection import project_loads
from busyhour.stream.planning.risk import compute_band, find_overload_weeks
from busyhour.stream.planning.robust import (
    WEEKS_PER_QUARTER,
    WEEKS_PER_YEAR,
    FloatArray,
    compute_mean,
    compute_median,
    count_valid,
    fill_nan,
    forward_fill,
)

MAX_ORIGINS, SAMPLE_SIZE = 4, 500
OUTLIER_RATIO = 5  # weeks above this multiple of the recent load would dominate the mean error
_VOLUME = PlannedMeasure("", "volume", np.inf)


class Hindcast(NamedTuple):
    """A plan from an earlier origin. Loads have the shape (series, weeks)."""

    rows: Int64Array
    """The indices of the series that were active at the origin."""
    past: FloatArray
    actual: FloatArray
    forecast: FloatArray
    lower: FloatArray
    upper: FloatArray


class PlanErrors(NamedTuple):
    """One entry per series, origin and target week. Errors are relative to the recent load."""

    ahead: Int64Array
    plan: FloatArray
    bias: FloatArray
    """The plan's error with its sign: positive where the plan was too high."""
    last_month: FloatArray
    trend_line: FloatArray
    in_band: FloatArray


class OverloadScores(NamedTuple):
    """How the hindcasts' overloads compare with the real ones, counted by series and origin."""

    hit_count: int
    false_count: int
    """Predicted, but did not happen."""
    missed_count: int
    median_delay: float
    """Weeks by which a hit came after its predicted week; NaN with no hit."""


def backtest_plan(
    loads: FloatArray, limits: Float64Array, weeks: int, level: float, measure: PlannedMeasure
) -> tuple[PlanErrors | None, OverloadScores]:
    """Evaluate a sample of `loads` from up to `MAX_ORIGINS` origins in the last year.

    Args:
        loads: Weekly loads, (series, weeks).
        limits: Each series' limit in the unit of `loads`, or NaN, (series,).
        weeks: Forecast horizon in weeks.
        level: Coverage of the band, in percent.
        measure: The series' measure.
    """
    (observed,) = np.nonzero(count_valid(loads, 0))
    sample = np.sort(np.random.default_rng(0).permutation(len(loads))[:SAMPLE_SIZE])
    loads = loads[sample, observed[0] : observed[-1] + 1]
    first, last = max(MIN_HISTORY_WEEKS, loads.shape[1] - WEEKS_PER_YEAR), loads.shape[1] - 4
    origins = np.unique(np.linspace(first, last, MAX_ORIGINS * (first <= last)).astype(int))
    hindcasts = list(iter_hindcasts(loads, origins, weeks, level, measure))
    return compute_errors(hindcasts), _score_overloads(hindcasts, limits[sample], measure)


def iter_hindcasts(
    loads: FloatArray,
    origins: Iterable[int],
    weeks: int,
    level: float,
    measure: PlannedMeasure = _VOLUME,
    pooling: Pooling = "regimes",
) -> Iterator[Hindcast]:
    """Yield a plan from each origin at which a series is active.

    Args:
        loads: Weekly loads, (series, weeks).
        origins: Index of the first forecast week of each plan.
        weeks: Forecast horizon in weeks.
        level: Coverage of the band, in percent.
        measure: The series' measure.
        pooling: How series share information.
    """
    for origin in origins:
        if len(rows := np.flatnonzero(has_recent_load(loads[:, :origin]))):
            past, actual = loads[rows, :origin], loads[rows, origin : origin + weeks]
            projection = project_loads(measure.to_demand(past), actual.shape[1], pooling=pooling)
            edges = map(
                measure.from_demand, compute_band(projection.forecast, projection.scale, level)
            )
            forecast = measure.from_demand(projection.forecast)
            yield Hindcast(rows, past, actual, forecast, *np.sort([*edges], axis=0))


def compute_errors(hindcasts: Iterable[Hindcast]) -> PlanErrors | None:
    """Return the errors of `hindcasts` and the baselines, or None if no week can be scored."""
    results = []
    for _, past, actual, forecast, lower, upper in hindcasts:
        recent = compute_median(past[:, -WEEKS_PER_QUARTER:])[:, None]
        last_month = compute_mean(past[:, -4:])[:, None]
        trend_line = _extrapolate_trend(past[:, -26:], actual.shape[1])
        has_history = (count_valid(past) >= MIN_HISTORY_WEEKS)[:, None]
        is_bounded = np.fmax.reduce(past[:, -26:], 1)[:, None] <= OUTLIER_RATIO**2 * recent
        scorable = has_history & is_bounded & (recent > 0) & (last_month >= 0)
        rows, ahead = np.nonzero(scorable & (actual <= OUTLIER_RATIO * recent))
        bias, *baselines = (
            (curve - actual)[rows, ahead] / recent[rows, 0]
            for curve in (forecast, last_month, trend_line)
        )
        in_band = ((lower <= actual) & (actual <= upper))[rows, ahead].astype(np.float32)
        results.append((ahead + 1, abs(bias), bias, *map(abs, baselines), in_band))
    if not any(len(ahead) for ahead, *_ in results):
        return None
    return PlanErrors(*map(np.concatenate, zip(*results, strict=True)))


def _score_overloads(
    hindcasts: Iterable[Hindcast], limits: Float64Array, measure: PlannedMeasure
) -> OverloadScores:
    """Score the series that were within their limit at the origin."""
    delays, false_count, missed_count = [], 0, 0
    for rows, past, actual, forecast, *_ in hindcasts:
        limit = measure.to_demand(limits[rows]).astype(np.float64)
        mask = measure.to_demand(compute_current_loads(past)) <= limit
        predicted_week, actual_week = (
            find_overload_weeks(measure.to_demand(curve[mask]), limit[mask])
            for curve in (forecast, forward_fill(actual))
        )
        is_predicted, is_actual = predicted_week < actual.shape[1], actual_week < actual.shape[1]
        delays += (actual_week - predicted_week)[is_predicted & is_actual].tolist()
        false_count += int((is_predicted & ~is_actual).sum())
        missed_count += int((~is_predicted & is_actual).sum())
    median_delay = float(np.median(delays)) if delays else np.nan
    return OverloadScores(len(delays), false_count, missed_count, median_delay)


def _extrapolate_trend(loads: FloatArray, weeks: int) -> FloatArray:
    """Extrapolate the least-squares line through `loads` by `weeks` weeks."""
    times = np.arange(1 - loads.shape[1], 1) + 0 * loads.astype(np.float64)
    centre, level = compute_mean(times)[:, None], compute_mean(loads)[:, None]
    time_variance = compute_mean(np.square(times - centre))[:, None]
    covariance = fill_nan(compute_mean((times - centre) * (loads - level)))[:, None]
    slope = covariance / np.maximum(time_variance, 1e-9)
    return np.asarray((level + slope * (np.arange(1, weeks + 1) - centre)).clip(0), np.float32)
