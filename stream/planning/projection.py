"""The forecast of weekly loads: level, damped growth and season, in logarithms."""

from dataclasses import dataclass

import numpy as np

from busyhour.algorithms.kernels.array_types import Float64Array
from busyhour.stream.planning import tuning
from busyhour.stream.planning.components.growth import (
    compute_cumulative_growth,
    estimate_growth_retention,
    forecast_growth,
)
from busyhour.stream.planning.components.level import forecast_levels
from busyhour.stream.planning.components.regimes import Pooling, Regimes
from busyhour.stream.planning.components.season import estimate_yearly_season
from busyhour.stream.planning.components.shifts import remove_level_shift
from busyhour.stream.planning.risk import compute_error_scales
from busyhour.stream.planning.robust import (
    WEEKS_PER_YEAR,
    FloatArray,
    compute_median,
    fill_nan,
)

MAX_HISTORY_YEARS = 3  # older loads are ignored


@dataclass(frozen=True)
class Projection:
    """Projected weekly loads. Column h is week h + 1 after the history."""

    forecast: FloatArray
    """The median load, (series, weeks)."""
    scale: FloatArray
    """The scale of the log error, (series, weeks)."""
    growth: FloatArray
    """Seasonally adjusted growth over the next year; 0.2 means 20%."""


def project_loads(
    loads: FloatArray, weeks: int, growth: Float64Array | None = None, pooling: Pooling = "regimes"
) -> Projection:
    """Forecast weekly loads.

    Args:
        loads: History, (series, weeks). Each series must have a load in the last year.
        weeks: Forecast horizon in weeks.
        growth: Growth per year of each series. Values other than NaN replace the estimate, and are
            not damped.
        pooling: How series share information.
    """
    typical, logs = _to_relative_logs(loads)
    logs = remove_level_shift(logs)
    regimes = Regimes.from_logs(logs, pooling)
    season, rate = estimate_yearly_season(logs, regimes), forecast_growth(logs, regimes)
    past_season = np.tile(season, logs.shape[1] // WEEKS_PER_YEAR)
    years_ago = np.arange(logs.shape[1], dtype=np.float32)[::-1] / WEEKS_PER_YEAR
    rate = rate * estimate_growth_retention(logs, past_season, regimes)
    adjusted = logs - past_season + rate[:, None] * years_ago

    horizons = np.arange(1, max(weeks, WEEKS_PER_YEAR) + 1, dtype=np.float32)
    observed_weeks = regimes.count_observed_weeks(logs)
    cumulative_growth = compute_cumulative_growth(rate, observed_weeks, horizons)
    if growth is not None:
        cumulative_growth = fill_nan(
            np.log1p(growth).astype(np.float32)[:, None] * horizons / WEEKS_PER_YEAR,
            cumulative_growth,
        )
    horizons = horizons[:weeks]
    level = np.exp(forecast_levels(adjusted, rate, horizons)) - tuning.OFFSET
    level *= np.exp(cumulative_growth[:, :weeks] + season[:, np.arange(weeks) % WEEKS_PER_YEAR])
    return Projection(
        forecast=typical * np.where(level > tuning.OFFSET / 1000, level, 0),
        scale=compute_error_scales(adjusted, rate, regimes, horizons),
        growth=np.expm1(cumulative_growth[:, WEEKS_PER_YEAR - 1]),
    )


def _to_relative_logs(loads: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each series' median load, and its log relative loads padded to full years."""
    years = min(max(-(-loads.shape[1] // WEEKS_PER_YEAR), 2), MAX_HISTORY_YEARS)
    padded = np.full((len(loads), years * WEEKS_PER_YEAR), np.nan, np.float32)
    padded[:, -loads.shape[1] :] = loads[:, -years * WEEKS_PER_YEAR :]
    recent = padded[:, -WEEKS_PER_YEAR:]
    typical = fill_nan(compute_median(np.where(recent > 0, recent, np.nan)))[:, None]
    return typical, np.log(padded / np.where(typical > 0, typical, 1) + tuning.OFFSET)
