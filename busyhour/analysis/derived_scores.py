"""Backtest scores of means, next-day peaks, overload probabilities and totals."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, Float64Array, Int64Array
from busyhour.algorithms.kernels.jit import kernel
from busyhour.analysis.history import History, find_hour_index
from busyhour.analysis.scoring import Origins
from busyhour.consumers.inventory.capacities import to_capacity_array
from busyhour.stream.records import Forecasts
from busyhour.stream.results.aggregation import GroupAggregator, Totals
from busyhour.stream.results.groups import Groups, build_grouping
from busyhour.stream.results.peaks import compute_peak_risk
from busyhour.stream.settings import MAX_HORIZON, ModelSettings
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK, SECONDS_PER_HOUR

FloatArray = Float32Array | Float64Array
SUM_COLUMNS = CASES, TRAFFIC, SIGNED_ERROR, ERROR, ABOVE, INSIDE = range(6)
PROBABILITY_BINS = 10
MIN_REPORTED_SHARE = 0.99
"""A total's hour is scored if the reporting members account for this fraction of its traffic."""


class DerivedScores:
    """Accumulated errors of the results that are derived from forecasts.

    Args:
        history: Actual hourly traffic.
        names: Series names.
        model: Settings of the engine.
        since: First origin, in Unix seconds.
        capacities: Capacity by series name.
        groups: Group names by series name.
    """

    def __init__(
        self,
        history: History,
        names: Sequence[str],
        model: ModelSettings,
        since: int,
        capacities: Mapping[str, float],
        groups: Groups,
    ) -> None:
        self._history, self._level, self._since = history, model.level, since
        self._capacity = to_capacity_array(names, capacities)
        self.grouping = build_grouping(names, model.measures, groups, model)
        self._aggregator = GroupAggregator(names, self.grouping, model.horizon, 1)
        self._aggregator.load_history(names, self._get_traffic, since - SECONDS_PER_HOUR)
        self._get_cached_total = lru_cache(2 * MAX_HORIZON)(self._compute_reported_total)
        first, last = history.starts[:-1], history.starts[1:] - 1
        self._spans = history.hour[first], history.hour[last] + HOURS_PER_WEEK
        self._mean_traffic = np.add.reduceat(history.value, first, dtype=float) / (last - first + 1)
        self.means, self.peaks = np.zeros((2, len(names), len(SUM_COLUMNS)))
        """The `SUM_COLUMNS` of each series."""
        self.totals = np.zeros((len(self.grouping.names), len(SUM_COLUMNS)))
        self.calibration = np.zeros((3, PROBABILITY_BINS))
        """For each probability bin: the case count, the probability sum and the overload count."""

    def add_forecasts(self, forecasts: Forecasts, origins: Origins) -> None:
        """Accumulate the errors of `forecasts`, whose history positions are `origins`."""
        horizon, series = forecasts.mean.shape[1], origins.series
        future = np.full((len(forecasts), max(horizon, HOURS_PER_DAY)), np.nan, np.float32)
        _fill_future_values(self._history, origins, future)
        band = forecasts.lower, forecasts.upper
        np.add.at(self.means, series, _sum_errors(future[:, :horizon], forecasts.mean, *band))

        peak_risk = compute_peak_risk(forecasts, self._level, self._capacity[series])
        actual = future[:, :HOURS_PER_DAY].max(axis=1)  # NaN for a day with a gap
        columns = actual, peak_risk.peak, peak_risk.peak_lower, peak_risk.peak_upper
        np.add.at(self.peaks, series, _sum_errors(*(column[:, None] for column in columns)))
        is_scored = np.isfinite(actual + peak_risk.exceed_chance)
        probability = peak_risk.exceed_chance[is_scored]
        overloaded = (actual > self._capacity[series])[is_scored]
        bins = np.minimum(PROBABILITY_BINS * probability, PROBABILITY_BINS - 1).astype(int)
        self.calibration += [
            np.bincount(bins, weights, PROBABILITY_BINS)
            for weights in (None, probability, overloaded)
        ]
        self._score_totals(self._aggregator.iter_totals(forecasts, self._since))

    def _score_totals(self, origins: Iterable[Totals]) -> None:
        for origin, groups, curves in origins:
            first_hour = origin // SECONDS_PER_HOUR + 1
            hours = range(first_hour, first_hour + curves.shape[2])
            actual = np.array([self._get_cached_total(hour)[groups] for hour in hours]).T
            self.totals[groups] += _sum_errors(actual, *curves)

    def _compute_reported_total(self, hour: int) -> Float64Array:
        (traffic,) = self._get_traffic(np.array([hour * SECONDS_PER_HOUR]))
        expected_traffic = self._mean_traffic * ((self._spans[0] <= hour) & (hour < self._spans[1]))
        expected_traffic *= ~self.grouping.find_ended(hour * SECONDS_PER_HOUR)
        parts = np.stack(
            [np.nan_to_num(traffic), expected_traffic * np.isfinite(traffic), expected_traffic]
        )
        total, reported, expected = self.grouping.sum_by_group(parts)
        total /= self.grouping.compute_divisors(np.isfinite(traffic))
        return np.where(reported >= MIN_REPORTED_SHARE * expected, total, np.nan)

    def _get_traffic(self, times: Int64Array) -> Float32Array:
        traffic = np.full((len(times), len(self._capacity)), np.nan, np.float32)
        _fill_hours(self._history, times // SECONDS_PER_HOUR, traffic)
        return traffic


@kernel
def _fill_future_values(history: History, origins: Origins, future: Float32Array) -> None:
    for row, origin in enumerate(origins.record):
        stop = min(history.starts[origins.series[row] + 1], origin + 1 + future.shape[1])
        for record in range(origin + 1, stop):
            step = history.hour[record] - history.hour[origin] - 1
            if step < future.shape[1]:
                future[row, step] = history.value[record]


@kernel
def _fill_hours(history: History, hours: Int64Array, traffic: Float32Array) -> None:
    for series in range(traffic.shape[1]):
        for row, hour in enumerate(hours):
            record = find_hour_index(
                history.hour, history.starts[series], history.starts[series + 1], hour
            )
            if record >= 0:
                traffic[row, series] = history.value[record]


def _sum_errors(
    actual: FloatArray, forecast: FloatArray, lower: FloatArray, upper: FloatArray
) -> Float64Array:
    """Return each row's `SUM_COLUMNS`, over the columns where `actual` is not NaN."""
    signed_error = np.nan_to_num(forecast - actual)
    inside = (lower <= actual) & (actual <= upper)
    terms = (
        np.isfinite(actual),
        np.nan_to_num(actual),
        signed_error,
        abs(signed_error),
        signed_error < 0,
        inside,
    )
    return np.stack([term.sum(axis=1, dtype=float) for term in terms], axis=1)
