"""Baseline forecasters for the backtest. None of them uses data after its origin."""

from typing import Any

import numpy as np
from river.time_series import HoltWinters

from busyhour.algorithms.kernels.array_types import Float32Array, Float64Array, Int64Array
from busyhour.algorithms.kernels.jit import kernel
from busyhour.algorithms.svr.standardiser import Standardiser
from busyhour.analysis.history import History, find_hour_index
from busyhour.analysis.scoring import Origins
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK

MAX_LOOKBACK_SEASONS = 8
HOURS_PER_YEAR = 365 * HOURS_PER_DAY
MAX_LAG_HOURS = 3 * HOURS_PER_WEEK


@kernel
def forecast_seasonal_naive(
    history: History, origins: Origins, season: int, forecast: Float32Array
) -> None:
    """Forecast the latest value a multiple of `season` hours earlier, or else the origin's.

    Args:
        history: Hourly records.
        origins: Series and record index of each forecast.
        season: Period in hours.
        forecast: Output, (origins, horizon).
    """
    for row in range(len(origins.series)):
        first, origin = history.starts[origins.series[row]], origins.record[row]
        for h in range(forecast.shape[1]):
            hour = history.hour[origin] + h + 1 - (h // season + 1) * season
            source = -1
            for season_offset in range(MAX_LOOKBACK_SEASONS):
                source = find_hour_index(
                    history.hour, first, origin + 1, hour - season_offset * season
                )
                if source >= 0:
                    break
            forecast[row, h] = history.value[source if source >= 0 else origin]


class DenseSeries:
    """A gap-free hourly series, starting about a year before its first origin.

    A missing hour is filled from the previous day or, on the first day, the previous hour.

    Args:
        hours: Observed hours since 1970, ascending.
        values: Value of each observed hour.
        origin_hours: Forecast origins, in hours since 1970.
    """

    def __init__(self, hours: Int64Array, values: Float64Array, origin_hours: Int64Array) -> None:
        first_hour = origin_hours[0] - HOURS_PER_YEAR - MAX_LAG_HOURS
        recent = (hours >= first_hour) & (hours <= origin_hours[-1])
        self.start = int(hours[recent][0])
        self.origins = origin_hours - self.start
        self.values = np.full(self.origins[-1] + 1, np.nan)
        self.values[hours[recent] - self.start] = values[recent]
        self.observed = ~np.isnan(self.values)
        for hour in np.flatnonzero(~self.observed).tolist():
            self.values[hour] = self.values[hour - (HOURS_PER_DAY if hour >= HOURS_PER_DAY else 1)]

    def forecast_naive(self, horizon: int) -> Float64Array:
        """Return each origin's value repeated `horizon` times, (origins, horizon)."""
        return np.repeat(self.values[self.origins, None], horizon, axis=1)


def forecast_holt_winters(series: DenseSeries, horizon: int) -> Float64Array:
    """Return additive Holt-Winters forecasts of `series`, (origins, `horizon`)."""
    forecast, values = series.forecast_naive(horizon), series.values.tolist()
    model = HoltWinters(alpha=0.1, beta=1e-12, gamma=0.15, seasonality=HOURS_PER_DAY)
    for value in values[:HOURS_PER_DAY]:
        model.learn_one(value)
    # river requires a trend and initialises it from the first day. A zero trend is more accurate.
    assert model.trend is not None
    model.trend.append(0.0)
    learned_count = HOURS_PER_DAY
    for row, origin in enumerate(series.origins.tolist()):
        if origin + 1 >= HOURS_PER_DAY:
            for value in values[learned_count : origin + 1]:
                model.learn_one(value)
            forecast[row], learned_count = model.forecast(horizon), origin + 1
    return forecast


class RegressionDataset:
    """Standardised samples of `series`, one per hour of the year before its first origin.

    One regressor serves all lead times, so each sample has a random lead time up to `horizon`.
    """

    def __init__(self, series: DenseSeries, horizon: int) -> None:
        self._series, self._horizon, self._roots = series, horizon, np.sqrt(series.values)
        (targets,) = np.nonzero(series.observed[: series.origins[0] + 1])
        targets = targets[(targets >= horizon) & (targets > series.origins[0] - HOURS_PER_YEAR)]
        lead_hours = np.random.default_rng(0).integers(1, horizon + 1, len(targets))
        self.has_enough_samples = len(targets) >= HOURS_PER_DAY
        if self.has_enough_samples:
            features = self._build_features(targets - lead_hours, lead_hours)
            table = np.c_[features, self._roots[targets]]
            self._standardiser = Standardiser(table)
            table = self._standardiser(table)
            self.samples, self.targets = table[:, :-1], table[:, -1]

    def _build_features(self, origin: Int64Array, lead_hours: Int64Array) -> Float64Array:
        def get_root(hour: Int64Array) -> Float64Array:
            return self._roots[np.where(hour >= 0, hour, origin)]

        target = origin + lead_hours
        yesterday = target - HOURS_PER_DAY * -(-lead_hours // HOURS_PER_DAY)
        sums, first = np.r_[0, self._roots.cumsum()], np.maximum(origin + 1 - HOURS_PER_DAY, 0)
        phases = [
            2 * np.pi * (target + self._series.start) / period
            for period in (HOURS_PER_DAY, HOURS_PER_WEEK)
        ]
        return np.column_stack(
            [
                get_root(yesterday),
                get_root(yesterday - HOURS_PER_DAY),
                *(
                    get_root(target - lag)
                    for lag in range(HOURS_PER_WEEK, MAX_LAG_HOURS + 1, HOURS_PER_WEEK)
                ),
                (sums[origin + 1] - sums[first]) / (origin + 1 - first),
                (get_root(origin) - get_root(origin - HOURS_PER_DAY)) / np.sqrt(lead_hours),
                (get_root(origin) - get_root(origin - HOURS_PER_WEEK)) / np.sqrt(lead_hours),
                *(basis_function(phase) for phase in phases for basis_function in (np.sin, np.cos)),
            ]
        )

    def predict(self, regressor: Any) -> Float64Array:
        """Return the forecasts of the fitted `regressor`, (origins, horizon)."""
        origins, horizon = self._series.origins, self._horizon
        lead_hours = np.tile(np.arange(1, horizon + 1), len(origins))
        features = self._standardiser(self._build_features(origins.repeat(horizon), lead_hours))
        roots = self._standardiser.unscale_target(regressor.predict(features))
        return np.asarray(np.square(np.maximum(roots, 0)).reshape(-1, horizon))


def forecast_with_regressor(regressor: Any, series: DenseSeries, horizon: int) -> Float64Array:
    """Fit `regressor` once at the first origin of `series`, and forecast `horizon` hours."""
    dataset = RegressionDataset(series, horizon)
    if not dataset.has_enough_samples:
        return series.forecast_naive(horizon)
    return dataset.predict(regressor.fit(dataset.samples, dataset.targets))
