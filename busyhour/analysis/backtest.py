"""Rolling-origin evaluation of the engine and of baselines on the same origins."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from busyhour.algorithms.kernels.array_types import Float64Array, Int64Array
from busyhour.analysis import baselines, day_curves, scoring
from busyhour.analysis.derived_scores import DerivedScores
from busyhour.analysis.history import get_distinct_times, iter_histories, roll_up_hourly
from busyhour.analysis.scoring import ERROR, TRAFFIC, EvaluationSet, Origins, Scores
from busyhour.consumers.engine import Engine
from busyhour.consumers.sinks.interface import ForecastSink
from busyhour.consumers.sources.rejections import RejectionSummary
from busyhour.consumers.sources.traffic import Traffic
from busyhour.simulator import Network
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.records import Forecasts
from busyhour.stream.results.groups import Groups
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import Shard
from busyhour.stream.time.hours import HOURS_PER_DAY, HOURS_PER_WEEK, SECONDS_PER_HOUR

ENGINE = "busyhour"
SEASONAL_PERIODS = {"last week": HOURS_PER_WEEK, "yesterday": HOURS_PER_DAY}
SCORED_HOURS = 4 * HOURS_PER_WEEK
HOLT_WINTERS_SAMPLE, SVR_SAMPLE = 200, 10

Baseline = Callable[[baselines.DenseSeries, int], Float64Array]
Progress = Callable[[str, float], AbstractContextManager[Callable[[float], None]]]


@dataclass
class Method:
    """A forecasting method with its accumulated errors and CPU time."""

    name: str
    scores: Scores
    tier: int = 0
    """The method ran on the series whose tier is at least this value."""
    seconds: float = 0.0


class Backtest:
    """The evaluation set and the scores of each method.

    Args:
        traffic: Input records.
        model: Settings of the engine.
        since: First origin in Unix seconds. None selects the last four weeks, or the last quarter
            of a shorter input.
        sample_sizes: Sizes of the nested, seeded series samples for slow baselines.
        capacities: Capacity by series name, for scoring the overload probability.
        groups: Group names by series name, for scoring totals.
    """

    def __init__(
        self,
        traffic: Traffic,
        model: ModelSettings,
        since: int | None,
        sample_sizes: list[int],
        capacities: Mapping[str, float],
        groups: Groups,
    ) -> None:
        hourly = roll_up_hourly(traffic, model)
        self._traffic, self.model, self.names = traffic, model, hourly.names
        times = get_distinct_times(hourly)
        if since is None:
            since = int(times[-min(SCORED_HOURS, len(times) // 4) - 1])
        self.origin_times = times[times >= since]
        if len(self.origin_times) < 2:
            raise InputError(
                t"too few hours to score: use a longer file, or an earlier {Setting('since')}"
            )

        history = next(iter_histories(hourly, len(hourly)))
        scale, weight = np.empty((2, len(self.names)))
        tier = np.zeros(len(self.names), np.int64)
        self.cases = EvaluationSet(history, scale, weight, tier)
        scoring.compute_series_weights(
            self.cases, int(self.origin_times[0]) // SECONDS_PER_HOUR, model.horizon
        )
        (active,) = np.nonzero(weight)
        shuffled = np.random.default_rng(0).permutation(active)
        self._tiers = {size: 0 for size in sample_sizes if size >= len(active)}
        subset_sizes = sorted({*sample_sizes} - {*self._tiers}, reverse=True)
        for tier_index, size in enumerate(subset_sizes, 1):
            tier[shuffled[:size]] = self._tiers[size] = tier_index

        self.methods = [self._create_method(name) for name in (ENGINE, *SEASONAL_PERIODS)]
        self.curves = day_curves.allocate_day_curves(
            len(self.names), self.origin_times // SECONDS_PER_HOUR
        )
        first_origin = int(self.origin_times[0])
        self.derived_scores = DerivedScores(
            history, self.names, model, first_origin, capacities, groups
        )
        self.is_origin = np.zeros(len(history.hour), bool)
        self.rejections = RejectionSummary()

    def _create_method(self, name: str, tier: int = 0) -> Method:
        return Method(name, scoring.allocate_scores(self.cases, self.model.horizon), tier)

    def run_engine(self, advance: Callable[[float], None]) -> None:
        """Score the engine and the seasonal baselines, reporting progress through `advance`."""
        self._warm_up()
        engine, sink = Engine(self.model), ForecastSink(self._score_forecasts)
        first_origin = int(self.origin_times[0])
        self.methods[0].seconds -= time.process_time()
        engine.process_traffic(
            replace(self._traffic, model=self.model), sink, first_origin, advance
        )
        engine.finish_input(sink, first_origin)
        self.methods[0].seconds += time.process_time()
        self.rejections = engine.rejections

    def _warm_up(self) -> None:
        """Load or compile the kernels, so that this is excluded from the measured CPU time."""
        Shard(ModelSettings()).process_records(Network(8).generate_records(0, 3 * HOURS_PER_WEEK))
        no_indices, no_curves = np.zeros(0, np.int64), np.zeros((0, 1), np.float32)
        baselines.forecast_seasonal_naive(
            self.cases.history, Origins(no_indices, no_indices), HOURS_PER_DAY, no_curves
        )

    def _score_forecasts(self, forecasts: Forecasts) -> None:
        engine, history = self.methods[0], self.cases.history
        engine.seconds += time.process_time()
        series, hours = self._get_series_indices(forecasts), forecasts.origin // SECONDS_PER_HOUR
        origins = Origins(series, np.empty_like(series))
        scoring.locate_records(history, series, hours, origins.record)
        assert (origins.record >= 0).all(), (
            "the engine closed an hour that the input does not contain"
        )
        self.is_origin[origins.record] = True
        curves = map(np.ascontiguousarray, (forecasts.forecast, forecasts.lower, forecasts.upper))
        forecast, lower, upper = curves
        scoring.accumulate_errors(engine.scores, self.cases, origins, forecast, lower, upper)
        day_curves.store_forecasts(self.curves, series, hours, forecast, lower, upper)
        self.derived_scores.add_forecasts(forecasts, origins)
        naive = np.empty_like(forecast)
        for method, season in zip(self.methods[1:], SEASONAL_PERIODS.values(), strict=True):
            started = time.process_time()
            baselines.forecast_seasonal_naive(history, origins, season, naive)
            method.seconds += time.process_time() - started
            scoring.accumulate_errors(method.scores, self.cases, origins, naive, naive, naive)
        engine.seconds -= time.process_time()

    def _get_series_indices(self, forecasts: Forecasts) -> Int64Array:
        if forecasts.names is self.names:
            return forecasts.series.astype(np.int64)
        index_by_name = {name: index for index, name in enumerate(self.names)}
        return np.array([index_by_name.get(name, -1) for name in forecasts.names])[forecasts.series]

    def compute_relative_errors(self, method: Method) -> Float64Array:
        """Return each series' error under `method`, divided by that of its better naive baseline.

        The result is NaN for a series without traffic.
        """
        sums = method.scores.by_series
        naive = np.min(
            [baseline.scores.by_series[:, ERROR] for baseline in self.methods[1:3]], axis=0
        )
        epsilon = 1e-4 * sums[:, TRAFFIC]  # avoids 0 / 0 for a constant series
        return np.asarray((sums[:, ERROR] + epsilon) / np.where(epsilon, naive + epsilon, np.nan))

    def get_sample(self, size: int) -> Int64Array:
        """Return the series indices of the sample of `size` series."""
        return np.flatnonzero(self.cases.tier >= self._tiers[size])

    def run_baseline(
        self, name: str, baseline: Baseline, size: int, advance: Callable[[float], None]
    ) -> None:
        """Score a baseline on a sample of the series, and append it to `methods`.

        Args:
            name: Display name.
            baseline: Forecasts one series from all its origins.
            size: One of `sample_sizes`.
            advance: Progress callback, called once per series.
        """
        method, history = self._create_method(name, self._tiers[size]), self.cases.history
        self.methods.append(method)
        for series in self.get_sample(size):
            span = history.get_slice(series)
            hours, values = history.hour[span].astype(np.int64), history.value[span]
            # Skip origins with no target in the horizon: they may be invalid, far-future times.
            scored = np.diff(hours) <= self.model.horizon
            records = np.flatnonzero(self.is_origin[span][:-1] & scored)
            if len(records):
                dense_series = baselines.DenseSeries(hours, values.astype(float), hours[records])
                started = time.process_time()
                predictions = baseline(dense_series, self.model.horizon)
                forecast = np.maximum(predictions, 0).astype(np.float32)
                method.seconds += time.process_time() - started
                origins = Origins(np.full(len(records), series), records + span.start)
                scoring.accumulate_errors(
                    method.scores, self.cases, origins, forecast, forecast, forecast
                )
            advance(1)


def compute_backtest(
    traffic: Traffic,
    since: int | None,
    svr: bool,
    sample: int | None,
    progress: Progress,
    capacities: Mapping[str, float] | None = None,
    groups: Groups | None = None,
) -> Backtest:
    """Run the engine and all baselines, and return their scores.

    Args:
        traffic: Input records and model settings.
        since: First origin in Unix seconds, or None for the default.
        svr: Whether to include the batch SVR baselines.
        sample: Series count for slow baselines, or None for their defaults.
        progress: Creates a progress indicator from a label and a total.
        capacities: Capacity by series name.
        groups: Group names by series name.
    """
    baseline_specs: list[tuple[str, Baseline, int]] = [
        ("Holt-Winters", baselines.forecast_holt_winters, sample or HOLT_WINTERS_SAMPLE)
    ]
    if svr:
        baseline_specs += [
            (name, baseline, sample or SVR_SAMPLE)
            for name, baseline in build_svr_baselines().items()
        ]
    backtest = Backtest(
        traffic,
        traffic.model,
        since,
        [size for _, _, size in baseline_specs],
        capacities or {},
        groups or {},
    )
    with progress("Forecasting", len(traffic)) as advance:
        backtest.run_engine(advance)
    if not backtest.methods[0].scores.by_series.any():
        cause = (
            "no forecast can be scored: the input has no actual value within any forecast's horizon"
        )
        raise InputError(f"{cause}\n{backtest.rejections.describe()}".strip())
    for name, baseline, size in baseline_specs:
        with progress(name, len(backtest.get_sample(size))) as advance:
            backtest.run_baseline(name, baseline, size, advance)
    return backtest


def build_svr_baselines() -> dict[str, Baseline]:
    """Return the batch SVR baselines by name, with their kernels already loaded."""
    from sklearn.svm import SVR

    from busyhour.estimators.clustered_svr import ClusteredSVR

    warm_up = np.random.default_rng(0).normal(size=(200, 2))
    ClusteredSVR().fit(warm_up, warm_up[:, 0]).predict(warm_up)
    return {
        "Clustered SVR": partial(baselines.forecast_with_regressor, ClusteredSVR()),
        "one SVR": partial(baselines.forecast_with_regressor, SVR()),
    }
