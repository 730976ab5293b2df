"""Growth rate estimation. Slopes are shrunk toward zero according to their uncertainty."""

import numpy as np

from busyhour.stream.planning import tuning
from busyhour.stream.planning.components.regimes import Regimes
from busyhour.stream.planning.robust import (
    WEEKS_PER_QUARTER,
    WEEKS_PER_YEAR,
    FloatArray,
    compute_lagged_differences,
    compute_mean,
    compute_mean_absolute_difference,
    compute_median,
    compute_monthly_medians,
    count_valid,
    fill_nan,
)


def estimate_past_growth(logs: FloatArray) -> FloatArray:
    """Return the historical log growth per year of `logs` (series, weeks).

    Year-over-year changes take precedence over the slope where they are available.
    """
    yearly = compute_lagged_differences(logs, WEEKS_PER_YEAR)[:, -WEEKS_PER_YEAR:]
    weeks = count_valid(yearly).astype(np.float32)
    weighted_sum = weeks * fill_nan(compute_median(yearly)) + 2 * fill_nan(_estimate_slope(logs))
    return weighted_sum / (weeks + 2)


def forecast_growth(logs: FloatArray, regimes: Regimes) -> FloatArray:
    """Return the expected log growth per year of `logs` (series, weeks), pooled by `regimes`."""
    observed_weeks = regimes.count_observed_weeks(logs)
    yearly_weight = ((observed_weeks - WEEKS_PER_YEAR) / tuning.YEARLY_WEEKS).clip(0, 1)
    first_year_growth = _estimate_first_year_growth(
        logs, regimes, observed_weeks.clip(1, WEEKS_PER_YEAR)
    )
    return np.asarray(
        yearly_weight * _estimate_yearly_growth(logs, regimes)
        + (1 - yearly_weight) * first_year_growth
    )


def compute_cumulative_growth(
    rate: FloatArray, observed_weeks: FloatArray, horizons: FloatArray
) -> FloatArray:
    """Return the damped log growth, (series, horizons).

    Args:
        rate: Log growth per year, (series,).
        observed_weeks: Length of the history behind each rate.
        horizons: Lead times in weeks.
    """
    damping_weeks = tuning.DAMPING * observed_weeks[:, None]
    return rate[:, None] / WEEKS_PER_YEAR * damping_weeks * -np.expm1(-horizons / damping_weeks)


def estimate_growth_retention(logs: FloatArray, season: FloatArray, regimes: Regimes) -> float:
    """Return the median share, from 0 to 1, of earlier growth estimates that came true.

    Each hindcast adds a share of the growth estimated at its origin to the last month's level. The
    share with the least absolute error is 0 if last month's level alone was the best forecast.

    Args:
        logs: Log loads, (series, weeks).
        season: Their log season, with the same shape.
        regimes: The series' peer groups.
    """
    rows = np.random.default_rng(0).permutation(len(logs))[: tuning.HINDCAST_SERIES]
    logs, regimes = logs[rows], regimes.select_rows(rows)
    # A season fitted to a single year would absorb the very slowdown that is being tested for.
    is_season_known = regimes.count_observed_weeks(logs) > WEEKS_PER_YEAR
    adjusted = logs - season[rows] * is_season_known[:, None]
    shares = np.linspace(0, 1, 21, dtype=np.float32)
    retentions = []
    for lag in tuning.HINDCAST_LAGS:
        past = np.pad(logs[:, :-lag], ((0, 0), (lag, 0)), constant_values=np.nan)
        observed_weeks = regimes.count_observed_weeks(past)
        if observed_weeks.max() < tuning.HINDCAST_MIN_WEEKS:
            break
        # Last month's level is centred 1.5 weeks before the origin's last week.
        horizons = np.arange(lag, dtype=np.float32) + 2.5
        rate = forecast_growth(past, regimes)
        expected = compute_cumulative_growth(rate, observed_weeks.clip(1), horizons)
        actual = adjusted[:, -lag:] - compute_mean(adjusted[:, -lag - 4 : -lag])[:, None]
        mask = np.isfinite(actual)
        if growth_sum := np.abs(expected[mask]).sum():
            errors = np.abs(actual[mask] - shares[:, None] * expected[mask]).sum(axis=1)
            # A hindcast says little about growth that was small beside its errors.
            weight = growth_sum / (growth_sum + errors.min())
            retentions.append(float(1 - weight * (1 - shares[errors.argmin()])))
    return float(np.median(retentions or 1))


def _estimate_yearly_growth(logs: FloatArray, regimes: Regimes) -> FloatArray:
    """Return the median of three growth estimators, capped by the last quarter's growth."""
    yearly = compute_lagged_differences(logs, WEEKS_PER_YEAR)
    samples = (
        yearly[:, -WEEKS_PER_YEAR:],
        yearly[:, -WEEKS_PER_QUARTER:],
        compute_lagged_differences(logs, 8) * (WEEKS_PER_YEAR / 8),
    )
    estimates = np.stack([compute_median(sample) for sample in samples], axis=1)
    peer_estimates = fill_nan(regimes.estimate_from_peers(estimates))
    weeks = count_valid(logs).astype(np.float32)[:, None]
    series_weight = tuning.YEARLY_SERIES_WEIGHT * (weeks / WEEKS_PER_YEAR).clip(0, 1)
    deviations = fill_nan(estimates - peer_estimates)
    # A series with steady growth among flat peers must not be shrunk to their growth.
    noise = fill_nan(compute_mean_absolute_difference(yearly - estimates[:, :1]))
    deviation_uncertainty = tuning.DEVIATION_UNCERTAINTY * noise
    significance = _compute_shrinkage(compute_median(deviations), deviation_uncertainty)
    significance *= (count_valid(yearly) / WEEKS_PER_YEAR).clip(0, 1)
    deviation_weight = series_weight + (1 - series_weight) * significance[:, None]
    blended = peer_estimates + deviation_weight * deviations.clip(-0.5, 0.5)
    recent = tuning.RECENT_CAP * blended[:, 1]
    growth = compute_median(blended).clip(np.minimum(recent, 0), np.maximum(recent, 0))
    volatility = compute_mean_absolute_difference(yearly - growth[:, None])
    pooled_volatility = fill_nan(regimes.compute_pooled_median(volatility[:, None])[:, 0])
    volatility = fill_nan(volatility, pooled_volatility)
    decline_factor = np.where(growth < 0, tuning.YEARLY_DECLINE, 1)
    shrinkage = _compute_shrinkage(growth, tuning.YEARLY_UNCERTAINTY * volatility * decline_factor)
    return np.asarray(tuning.YEARLY_SHARE * growth * shrinkage, np.float32)


def _estimate_first_year_growth(
    logs: FloatArray, regimes: Regimes, weeks: FloatArray
) -> FloatArray:
    """Return the shrunk pooled slope. Within one year, a slope may be seasonal."""
    slopes = _estimate_slope(logs)[:, None]
    if regimes.memberships is not None:
        # The noisy slopes of new and renamed series must not outvote the established ones.
        lengths = count_valid(logs[:, -WEEKS_PER_YEAR:])
        slopes[lengths < np.quantile(lengths, 0.9) / 2] = np.nan
    pooled_slope = fill_nan(regimes.compute_pooled_median(slopes)[:, 0])
    steps = regimes.compute_pooled_median(compute_lagged_differences(logs, 4)[:, -WEEKS_PER_YEAR:])
    residuals = steps - pooled_slope[:, None] * 4 / WEEKS_PER_YEAR
    error = fill_nan(compute_mean(np.abs(residuals))) * WEEKS_PER_YEAR / np.sqrt(4 * weeks)
    agreement = np.abs(fill_nan(compute_mean(np.sign(slopes), 0))) ** tuning.EARLY_AGREEMENT
    uncertainty = np.hypot(error, tuning.UNOBSERVED_SEASON_AMPLITUDE * WEEKS_PER_YEAR / weeks)
    uncertainty = np.where(pooled_slope < 0, tuning.EARLY_DECLINE * uncertainty, uncertainty)
    shrinkage = _compute_shrinkage(pooled_slope, uncertainty) * agreement
    return (pooled_slope + fill_nan(regimes.estimate_from_peers(slopes)[:, 0])) / 2 * shrinkage


def _compute_shrinkage(growth: FloatArray, uncertainty: FloatArray) -> FloatArray:
    """Return a factor from 0 to 1, which is 0.5 where `abs(growth)` equals `uncertainty`."""
    return growth**2 / (growth**2 + uncertainty**2 + 1e-9)


def _estimate_slope(logs: FloatArray) -> FloatArray:
    """Return the Theil-Sen slope of `logs` over the last year."""
    levels = compute_monthly_medians(logs)
    first, second = np.triu_indices(levels.shape[1], 1)
    years = ((second - first) / levels.shape[1]).astype(np.float32)
    return compute_median((levels[:, second] - levels[:, first]) / years)
