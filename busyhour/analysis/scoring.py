"""Accumulation of forecast errors, by series and by horizon."""

from typing import NamedTuple

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, Float64Array, Int64Array
from busyhour.algorithms.kernels.jit import kernel
from busyhour.analysis.history import History, find_hour_index
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK

# Columns of the sums over forecast hours with known traffic. SCALED_* exclude series without a
# MASE scale, and weight each hour so that all series have equal weight.
HOURS, TRAFFIC, ERROR, SIGNED_ERROR, BELOW_BAND, ABOVE_BAND, SCALED_HOURS, SCALED_ERROR = range(8)
SCALE_HOURS = 8 * HOURS_PER_WEEK


class Metrics(NamedTuple):
    """Accuracy metrics. A metric is NaN where its denominator is 0."""

    mase: Float64Array
    wape: Float64Array
    bias: Float64Array
    below: Float64Array
    above: Float64Array

    @property
    def coverage(self) -> Float64Array:
        """The fraction of hours inside the band."""
        return 1 - self.below - self.above


def compute_metrics(sums: Float64Array) -> Metrics:
    """Return the metrics of `sums`, whose last axis holds the sum columns."""

    def divide_columns(numerator: int, denominator: int) -> Float64Array:
        divisor = sums[..., denominator]
        return np.asarray(sums[..., numerator] / np.where(divisor, divisor, np.nan))

    return Metrics(
        divide_columns(SCALED_ERROR, SCALED_HOURS),
        divide_columns(ERROR, TRAFFIC),
        divide_columns(SIGNED_ERROR, TRAFFIC),
        divide_columns(BELOW_BAND, HOURS),
        divide_columns(ABOVE_BAND, HOURS),
    )


class EvaluationSet(NamedTuple):
    """The actual traffic and the series weights that all methods are scored with."""

    history: History
    scale: Float64Array
    """Each series' MASE denominator, or 0."""
    weight: Float64Array
    """The inverse of each series' scored hour count; 0 excludes a series without traffic."""
    tier: Int64Array
    """For each series, how many of the nested samples it is in."""


class Origins(NamedTuple):
    """The series and the history record of each forecast's origin."""

    series: Int64Array
    record: Int64Array
    """Record indices in the history."""


class Scores(NamedTuple):
    """The error sums of one method."""

    by_series: Float64Array
    by_horizon: Float64Array
    """Shape (tiers, horizon, sums)."""


def allocate_scores(cases: EvaluationSet, horizon: int) -> Scores:
    """Return zeroed sums for the series of `cases` and for `horizon` lead times."""
    column_count = SCALED_ERROR + 1
    return Scores(
        np.zeros((len(cases.tier), column_count)),
        np.zeros((cases.tier.max() + 1, horizon, column_count)),
    )


@kernel
def accumulate_errors(
    scores: Scores,
    cases: EvaluationSet,
    origins: Origins,
    forecast: Float32Array,
    lower: Float32Array,
    upper: Float32Array,
) -> None:
    """Add the errors of a batch of forecasts to the sums.

    Args:
        scores: Updated in place.
        cases: Actual traffic and series weights.
        origins: Origin of each forecast.
        forecast: Point forecasts, (origins, horizon).
        lower: Lower bounds of the band.
        upper: Upper bounds of the band.
    """
    hours, values = cases.history.hour, cases.history.value
    by_series, by_horizon = scores.by_series, scores.by_horizon
    for row in range(len(origins.series)):
        series, origin = origins.series[row], origins.record[row]
        tier, scale = cases.tier[series], cases.scale[series]
        weight = cases.weight[series] * (scale > 0)
        for target in range(origin + 1, cases.history.starts[series + 1]):
            h = hours[target] - hours[origin] - 1
            if h >= forecast.shape[1]:
                break
            actual = np.float64(values[target])
            signed_error = forecast[row, h] - actual
            terms = (
                1.0,
                actual,
                abs(signed_error),
                signed_error,
                1.0 * (actual < lower[row, h]),
                1.0 * (actual > upper[row, h]),
                weight,
                weight * abs(signed_error) / scale if weight else 0.0,
            )
            for k in range(len(terms)):
                by_series[series, k] += terms[k]
                by_horizon[tier, h, k] += terms[k] * (cases.weight[series] > 0)


@kernel
def compute_series_weights(cases: EvaluationSet, first_origin: int, horizon: int) -> None:
    """Fill the scales and weights of `cases` for forecasts of `horizon` hours.

    A series with fewer than 24 day-over-day changes before the hour `first_origin` is scaled by its
    later hours too.
    """
    history = cases.history
    for series in range(len(cases.scale)):
        first, stop = history.starts[series], history.starts[series + 1]
        change, count, earlier_scale = 0.0, 0, 0.0
        origin, hours, traffic = first, 0, 0.0
        for record in range(first, stop):
            hour, value = history.hour[record], history.value[record]
            if hour >= first_origin - SCALE_HOURS:
                earlier = find_hour_index(history.hour, first, record, hour - HOURS_PER_DAY)
                if earlier >= 0:
                    change, count = change + abs(value - history.value[earlier]), count + 1
                if hour < first_origin and count >= HOURS_PER_DAY:
                    earlier_scale = change / count
            while origin < record and history.hour[origin] < max(first_origin, hour - horizon):
                origin += 1
            hours, traffic = hours + record - origin, traffic + value * (record - origin)
        cases.scale[series] = earlier_scale or change / max(count, 1)
        cases.weight[series] = 1 / hours if traffic else 0.0


@kernel
def locate_records(
    history: History, series: Int64Array, hours: Int64Array, records: Int64Array
) -> None:
    """Write to `records` the index in `history` of each pair of `series` and `hours`, or -1."""
    for row in range(len(series)):
        first, stop = history.starts[series[row]], history.starts[series[row] + 1]
        records[row] = find_hour_index(history.hour, first, stop, hours[row])
