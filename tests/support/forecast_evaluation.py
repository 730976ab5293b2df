"""Weekly forecast errors and the calibration of peaks, bands and totals on the real datasets."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from busyhour.consumers.sources.reader import read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.records import NEVER, Records, concat_forecasts
from busyhour.stream.results.aggregation import GroupAggregator
from busyhour.stream.results.peaks import compute_peak_risk
from busyhour.stream.results.totals import Grouping
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK, SECONDS_PER_HOUR
from tests.support.datasets import DATASETS, REAL_DATA_DIRECTORY

MAX_ERROR_RATIO = 10
WARMUP_DAYS = 14
LEVELS = 80, 50, 95
GROUP_COUNT = 20
MIN_CASES_PER_BIN = 200


def compute_error_ratios(traffic):
    """Return each 7-day window's day-ahead error, divided by the worse naive forecast's.

    The result has shape (windows, series of `traffic`). An hour is scored only if the model and
    both naive forecasts, "yesterday" and "last week", have a value for it.
    """
    first_hour = traffic.time.min() // (HOURS_PER_DAY * SECONDS_PER_HOUR) * HOURS_PER_DAY
    days, hours = np.divmod(traffic.time // SECONDS_PER_HOUR - first_hour, HOURS_PER_DAY)
    actual = np.full((days.max() + 2, HOURS_PER_DAY, len(traffic.names)), np.nan)
    actual[days, hours, traffic.series] = traffic.value

    def emit_at_midnight(closed_hours):
        hour_of_day = closed_hours.times // SECONDS_PER_HOUR % HOURS_PER_DAY
        return np.where(hour_of_day == HOURS_PER_DAY - 1, -NEVER, NEVER)

    shard = Shard(traffic.model, retire=False)
    results = (shard.process_records(batch, emit_at_midnight) for batch in traffic.iter_batches())
    forecasts = concat_forecasts([result.forecasts for result in results], traffic.names)
    predicted = np.full_like(actual, np.nan)
    target_days = (forecasts.origin // SECONDS_PER_HOUR + 1 - first_hour) // HOURS_PER_DAY
    predicted[target_days, :, forecasts.series] = forecasts.forecast

    yesterday, last_week = actual[WARMUP_DAYS - 1 : -1], actual[WARMUP_DAYS - 7 : -7]
    errors = abs(np.stack([predicted[WARMUP_DAYS:], yesterday, last_week]) - actual[WARMUP_DAYS:])
    daily_errors = np.where(np.isnan(errors).any(axis=0), 0, errors).sum(axis=2)
    weekly_errors = sliding_window_view(daily_errors, 7, axis=1).sum(axis=-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(weekly_errors[0] > 0, weekly_errors[0] / weekly_errors[1:].max(axis=0), 0)


def compute_max_calibration_error(probability, overloaded):
    """Return the largest gap between mean `probability` and the frequency of `overloaded`.

    Cases are binned by tenths of probability. Bins under MIN_CASES_PER_BIN cases are ignored.
    """
    bins = np.minimum(10 * probability, 9).astype(int)
    case_counts = np.bincount(bins)
    gaps = abs(np.bincount(bins, probability - overloaded) / case_counts.clip(1))
    return gaps[case_counts >= MIN_CASES_PER_BIN].max()


class Evaluation:
    """Forecasts of the dataset `name` from each hour of its last 12 weeks, at most half of it."""

    def __init__(self, name):
        self.model = ModelSettings(**DATASETS.get(name, {}))
        file_settings = FileSettings(value_column=["value"])
        traffic = read_traffic([REAL_DATA_DIRECTORY / f"{name}.parquet"], file_settings, self.model)
        self.start = traffic.time[0]
        hours = self._to_hour_index(traffic.time)
        shape = hours[-1] + 1 + HOURS_PER_DAY, len(traffic.names)
        self.values = np.full(shape, np.nan, np.float32)
        self.values[hours, traffic.series] = traffic.value
        first_scored_hour = max(hours[-1] + 1 - 12 * HOURS_PER_WEEK, hours[-1] // 2)
        self.since = self.start + SECONDS_PER_HOUR * first_scored_hour

        shard = Shard(self.model, retire=False)
        shard.add_bands(LEVELS[1:])
        records = next(traffic.iter_batches(len(traffic)))
        warmup_start = self.since - HOURS_PER_WEEK * SECONDS_PER_HOUR
        forecasts = shard.process_records(records, warmup_start).forecasts
        self._forecasts_with_warmup = forecasts
        self.forecasts = forecasts.select_rows(forecasts.origin >= self.since)
        self.origin_hours = self._to_hour_index(self.forecasts.origin)
        future_hours = self.origin_hours[:, None] + np.arange(1, HOURS_PER_DAY + 1)
        self.future_values = self.values[future_hours, self.forecasts.series[:, None]]
        self.is_complete = np.isfinite(self.future_values).all(axis=1)

    def score_peaks(self):
        """Return the shares of actual daily peaks above the forecast peak and inside its band."""
        peak_risk = compute_peak_risk(self.forecasts, LEVELS[0])
        actual = self.future_values.max(axis=1)
        is_inside = (peak_risk.peak_lower <= actual) & (actual <= peak_risk.peak_upper)
        return {
            "peak_above": (actual > peak_risk.peak)[self.is_complete].mean(),
            "peak_inside": is_inside[self.is_complete].mean(),
        }

    def score_bands(self):
        """Return the coverage of the hourly band at each of LEVELS, in ascending order."""
        forecasts, actual = self.forecasts, self.future_values
        edges = forecasts.lower, forecasts.upper, *forecasts.further_bands.swapaxes(0, 1)
        is_observed = np.isfinite(actual)
        return {
            f"inside_{level}": ((lower <= actual) & (actual <= upper))[is_observed].mean()
            for level, lower, upper in sorted(zip(LEVELS, edges[::2], edges[1::2], strict=True))
        }

    @cached_property
    def risks(self):
        """Each forecast's overload probability, and whether the next 24 hours were overloaded.

        Capacities are random: 0.8 to 1.8 times the 98th percentile of the series' past week.
        """
        windows = sliding_window_view(np.nan_to_num(self.values), HOURS_PER_WEEK, axis=0)
        past_weeks = windows[self.origin_hours - HOURS_PER_WEEK + 1, self.forecasts.series]
        percentile_98 = np.partition(past_weeks, -4, axis=1)[:, -4]
        capacity = percentile_98 * np.random.default_rng(0).uniform(0.8, 1.8, len(past_weeks))
        probability = compute_peak_risk(self.forecasts, LEVELS[0], capacity).exceed_chance
        is_overloaded = self.future_values.max(axis=1) > capacity
        return probability[self.is_complete], is_overloaded[self.is_complete]

    def score_totals(self):
        """Return the bias, coverage and relative error of day-ahead network and group totals.

        Groups are GROUP_COUNT seeded draws of 3 to 10 series. A missing value counts as zero, and
        an hour in which most series are missing is excluded.
        """
        rng, series_count = np.random.default_rng(0), len(self.forecasts.names)
        sizes = rng.integers(3, min(series_count, 10) + 1, GROUP_COUNT)
        members = [np.arange(series_count), *(rng.choice(series_count, n, False) for n in sizes)]
        group_names = [str(index) for index in range(len(members))]
        grouping = Grouping.from_members(group_names, members, series_count)
        actual_totals = grouping.sum_by_group(np.nan_to_num(self.values))
        actual_totals[np.isnan(self.values).mean(axis=1) > 0.5] = np.nan

        curves = np.full((3, *actual_totals.shape), np.nan)
        aggregator = GroupAggregator(self.forecasts.names, grouping, HOURS_PER_DAY, 1)
        forecasts = self._forecasts_with_warmup
        forecasts = replace(forecasts, further_bands=forecasts.further_bands[:, :0])
        for totals in aggregator.iter_totals(forecasts, self.since):
            target_hour = self._to_hour_index(totals.origin) + HOURS_PER_DAY
            curves[:, target_hour, totals.groups] = totals.curves[..., -1]

        results = {}
        for name, columns in ("total", slice(1)), ("groups", slice(1, None)):
            direct = self._forecast_sums_directly(actual_totals[:, columns])
            is_scored = np.isfinite(direct + actual_totals[:, columns] + curves[0, :, columns])
            mean, lower, upper = curves[..., columns][:, is_scored]
            actual = actual_totals[:, columns][is_scored]
            direct_error = abs(direct[is_scored] - actual).sum()
            results |= {
                f"{name}_bias": mean.sum() / actual.sum() - 1,
                f"{name}_inside": ((lower <= actual) & (actual <= upper)).mean(),
                f"{name}_wape_ratio": abs(mean - actual).sum() / direct_error,
            }
        return results

    def _to_hour_index(self, times):
        return (times - self.start) // SECONDS_PER_HOUR

    def _forecast_sums_directly(self, sums):
        """Return day-ahead forecasts of the columns of `sums`, each modelled as a series."""
        hours, series = np.nonzero(np.isfinite(sums))
        names = [str(column) for column in range(sums.shape[1])]
        times = self.start + SECONDS_PER_HOUR * hours
        records = Records(names, series.astype(np.int32), times, sums[hours, series])
        forecasts = Shard(self.model, retire=False).process_records(records, self.since).forecasts
        direct = np.full(sums.shape, np.nan)
        target_hours = self._to_hour_index(forecasts.origin) + HOURS_PER_DAY
        direct[target_hours, forecasts.series] = forecasts.forecast[:, -1]
        return direct
