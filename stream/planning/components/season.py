"""The yearly season: the regime's estimate, blended with the series' own if that repeats."""

import numpy as np

from busyhour.stream.planning import tuning
from busyhour.stream.planning.components.growth import estimate_past_growth
from busyhour.stream.planning.components.regimes import Regimes
from busyhour.stream.planning.robust import (
    WEEKS_PER_YEAR,
    FloatArray,
    compute_lagged_differences,
    compute_mean,
    compute_median,
    count_valid,
    fill_nan,
)


def estimate_yearly_season(logs: FloatArray, regimes: Regimes) -> FloatArray:
    """Return the log season (series, 52) of `logs`, pooled by `regimes`.

    Column 0 is the first week after the history.
    """
    years = _compute_seasonal_deviations(logs)
    flat = years.reshape(len(logs), -1)
    peer_season = fill_nan(_average_years(regimes.estimate_from_peers(flat).reshape(years.shape)))
    series_season = fill_nan(_average_years(years), peer_season)

    paired_weeks = count_valid(compute_lagged_differences(flat, WEEKS_PER_YEAR)).astype(np.float32)
    repeatability = _estimate_repeatability(flat)
    evidence = paired_weeks / (paired_weeks + tuning.REPEAT_WEEKS)
    peer_repeatability = regimes.estimate_from_peers(repeatability[:, None])[:, 0]
    observed = fill_nan((repeatability + peer_repeatability) / 2)
    peers = 0 if regimes.memberships is None else len(logs) - 1
    peer_weight = peers / (peers + tuning.SEASON_PEERS)
    expected = evidence * observed + (1 - evidence) * tuning.SEASON_PRIOR * peer_weight
    share = (tuning.SEASON_SHARE * peer_weight + tuning.SEASON_GAIN * expected).clip(0, 1)
    peer_season *= share[:, None]

    series_weight = fill_nan(repeatability) * (paired_weeks / (WEEKS_PER_YEAR / 2)).clip(0, 1)
    repeatability_range = tuning.SERIES_SEASON_HIGH - tuning.SERIES_SEASON_LOW
    series_weight = (series_weight - tuning.SERIES_SEASON_LOW) / repeatability_range
    season = peer_season + series_weight.clip(0, 1)[:, None] * (series_season - peer_season)
    adjacent_mean = (np.roll(season, 1, axis=1) + np.roll(season, -1, axis=1)) / 2
    return np.asarray(season + tuning.SEASON_SMOOTHING * (adjacent_mean - season))


def _average_years(years: FloatArray) -> FloatArray:
    """Return the mean over `years`, clipped near the smallest amplitude to exclude one-offs."""
    min_amplitude = np.fmin.reduce(np.abs(years), axis=1)
    max_amplitude = tuning.SEASON_MAX_RATIO * min_amplitude + tuning.SEASON_MARGIN
    return np.asarray(compute_mean(years, 1).clip(-max_amplitude, max_amplitude))


def _compute_seasonal_deviations(logs: FloatArray) -> FloatArray:
    """Return each week's deviation from its year's trend, (series, years, 52)."""
    elapsed_years = np.arange(logs.shape[1], dtype=np.float32) / WEEKS_PER_YEAR
    level = logs - estimate_past_growth(logs)[:, None] * elapsed_years
    # Clip a single outlier week to the range of its neighbours, plus a margin for holidays.
    before, after = level[:, :-2], level[:, 2:]
    low = np.fmin(before, after) - tuning.OUTLIER_WEEK_CLIP
    high = np.fmax(before, after) + tuning.OUTLIER_WEEK_CLIP
    level[:, 1:-1] = fill_nan(level[:, 1:-1].clip(low, high), level[:, 1:-1])
    years = level.reshape(len(logs), -1, WEEKS_PER_YEAR)
    last = years[:, -1:]
    year_offsets = fill_nan(compute_median(years - last))[..., None]
    years = years - year_offsets - compute_median(last)[..., None]
    years[count_valid(logs) < tuning.SEASON_WEEKS] = np.nan
    return years.clip(-tuning.SEASON_CLIP, tuning.SEASON_CLIP)


def _estimate_repeatability(deviations: FloatArray) -> FloatArray:
    """Return a robust correlation of each year of `deviations` with the previous year."""
    nan_mask = 0 * compute_lagged_differences(deviations, WEEKS_PER_YEAR)
    later = deviations[:, WEEKS_PER_YEAR:] + nan_mask
    earlier = deviations[:, :-WEEKS_PER_YEAR] + nan_mask
    later, earlier = later - compute_mean(later)[:, None], earlier - compute_mean(earlier)[:, None]
    size = compute_mean(np.abs(later)) ** 2 + compute_mean(np.abs(earlier)) ** 2
    return 1 - (compute_mean(np.abs(later - earlier)) ** 2 + 1e-9) / (size + 1e-9)
