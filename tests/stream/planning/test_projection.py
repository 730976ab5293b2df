import numpy as np
import pytest
from scipy import stats

from busyhour.stream.planning import robust, tuning
from busyhour.stream.planning.projection import project_loads
from busyhour.stream.planning.risk import (
    compute_band,
    compute_exceedance_probabilities,
    find_overload_weeks,
)

pytestmark = pytest.mark.filterwarnings("error")


def add_noise(clean, series=1, noise=0.03, seed=0):
    clean = np.broadcast_to(clean, (series, np.shape(clean)[-1]))
    return (clean * np.random.default_rng(seed).lognormal(0, noise, clean.shape)).astype(np.float32)


def generate_seasonal_loads(weeks, height=1.0):
    return 100 * np.exp(height * np.exp(-(((np.arange(weeks) % 52 - 30) / 5) ** 2)))


def test_median_and_mean_match_numpy():
    values = add_noise(np.ones(9), 200, noise=1)
    values[:, 1:][values[:, 1:] > 1.3] = np.nan
    for axis in 0, 1:
        np.testing.assert_allclose(
            robust.compute_median(values, axis), np.nanmedian(values, axis), 1e-6
        )
        np.testing.assert_allclose(
            robust.compute_mean(values, axis), np.nanmean(values, axis), 1e-5
        )


@pytest.mark.parametrize("yearly", [1.3, 0.6])
def test_steady_growth_is_extrapolated_with_damping(yearly):
    clean = 100 * yearly ** (np.arange(156) / 52)
    projection = project_loads(add_noise(clean[:104], 30), 52)
    growth_fraction = np.log(projection.forecast[:, -1] / clean[103]) / np.log(yearly)
    assert 0.6 < np.median(growth_fraction) < 1


def test_single_growing_series_retains_growth_among_flat_peers():
    loads = add_noise(np.full(104, 100), 30)
    loads[0] *= 1.6 ** (np.arange(-103, 1) / 52)
    growing_forecast, *flat = project_loads(loads, 52).forecast[:, -1]
    assert 130 < growing_forecast < 160
    np.testing.assert_allclose(flat, 100, rtol=0.05)


def test_random_walk_persists_and_white_noise_reverts_to_mean():
    steps = np.random.default_rng(0).normal(0, 0.05, (2, 100, 40))
    logs = np.r_[steps[0].cumsum(axis=1), steps[1]]
    last = logs[:, -3:].mean(axis=1) - logs.mean(axis=1)
    forecast = project_loads(np.exp(logs, dtype=np.float32), 8).forecast[:, -1]
    ahead = np.log(forecast) - logs.mean(axis=1)
    slopes = (np.polyfit(last[rows], ahead[rows], 1)[0] for rows in np.s_[:100, 100:])
    random_walk_slope, white_noise_slope = slopes
    assert random_walk_slope > 0.7 > 0.4 > white_noise_slope


def test_ended_growth_is_not_extrapolated():
    clean = 100 * 1.5 ** (np.arange(156).clip(0, 80) / 52)
    ratios = project_loads(add_noise(clean, 30), 52).forecast / clean[-1]
    assert 0.95 < np.median(ratios) < ratios.max() < 1.06


def test_unsustained_first_year_growth_is_damped():
    clean = 100 * np.exp(np.arange(40).clip(0, 20) / 20)
    assert np.median(project_loads(add_noise(clean, 30), 52).growth) < 0.3
    # The same total growth, had it continued.
    clean = 100 * np.exp(np.arange(40) / 40)
    assert np.median(project_loads(add_noise(clean, 30), 52).growth) > 1


def test_overload_starts_with_four_weeks_above_limit():
    demand = np.float32([[2, 0, 2, 2, 2, 0, 0], [2, 0, 2, 2, 2, 2, 0], [0, 0, 0, 0, 0, 2, 2]])
    assert find_overload_weeks(demand, np.ones(3)).tolist() == [7, 2, 7]
    assert find_overload_weeks(demand, np.full(3, np.nan)).tolist() == [7, 7, 7]


def test_single_series_first_year_slope_is_not_growth():
    loads = add_noise(np.full(30, 100), 30)
    loads[0] *= np.linspace(1, 1.3, 30)
    assert project_loads(loads, 52).growth[0] < 0.05


@pytest.mark.parametrize("factor", [0, 0.1, 5, 2.0**60])
@pytest.mark.parametrize("weeks", [slice(-1, None), slice(-9, -6), slice(-50, -48)])
@pytest.mark.parametrize("series", [1, 20])
def test_outages_and_surges_do_not_change_projection(factor, weeks, series):
    loads = add_noise(np.full(104, 100), series)
    loads[0, weeks] *= factor
    projection = project_loads(loads, 52)
    np.testing.assert_allclose(projection.forecast, 100, rtol=0.12)
    assert compute_band(projection.forecast, projection.scale, 80)[1].max() < 200


@pytest.mark.parametrize("factor", [0.4, 2])
@pytest.mark.parametrize("weeks_ago", [6, 30, 60])
def test_level_shift_is_retained_without_growth(factor, weeks_ago):
    loads = add_noise(np.full(104, 100), 20)
    loads[0, -weeks_ago:] *= factor
    np.testing.assert_allclose(project_loads(loads, 52).forecast[0], 100 * factor, rtol=0.08)


def test_repeating_season_is_estimated_per_series():
    clean = generate_seasonal_loads(156)
    loads = np.r_[add_noise(clean[:104]), add_noise(np.full(104, 100), 20)]
    np.testing.assert_allclose(project_loads(loads, 52).forecast[0], clean[104:], rtol=0.15)


def test_noisy_and_new_series_use_regime_season():
    clean = np.r_[
        np.tile(generate_seasonal_loads(156, 0.6), (40, 1)),
        np.tile(generate_seasonal_loads(156, -0.4), (60, 1)),
    ]
    loads = add_noise(clean[:, :104], 100, noise=0.2)
    loads[0, :70] = np.nan

    def compute_errors(pooling):
        return np.abs(np.log(project_loads(loads, 52, pooling=pooling).forecast / clean[:, 104:]))

    regimes = compute_errors("regimes")
    assert regimes.mean() < 0.8 * min(compute_errors("pool").mean(), compute_errors("alone").mean())
    assert regimes[0, 28:33].mean() < 0.5 * compute_errors("alone")[0, 28:33].mean()


@pytest.mark.parametrize("seed", range(8))
def test_random_history_gives_ordered_band_and_monotonic_probabilities(seed):
    random = np.random.default_rng(seed)
    shape = random.choice([1, 3, 40]), random.choice([8, 45, 60, 200])
    loads = random.lognormal(0, random.choice([0, 0.1, 3]), shape).astype(np.float32)
    loads[random.random(shape) < random.choice([0, 0.3, 1])] = 0
    loads[:, :-1][random.random(shape)[:, 1:] < random.choice([0, 0.5, 1])] = np.nan
    projection = project_loads(loads, 104)
    lower, upper = compute_band(projection.forecast, projection.scale, 99)
    assert ((lower >= 0) & (lower <= projection.forecast) & (projection.forecast <= upper)).all()
    assert np.isfinite(upper).all()
    probabilities = compute_exceedance_probabilities(
        projection.forecast, projection.scale, np.full(len(loads), 1.5)
    )
    assert (np.diff(probabilities, prepend=0, append=1) >= 0).all()
    np.testing.assert_allclose(
        project_loads(loads * 2**60, 104).forecast, projection.forecast * 2**60, 1e-5
    )


def test_band_and_first_week_probability_match_student_t():
    forecast, scale = np.float32([[50]]), np.float32([[0.2]])
    lower, upper = compute_band(forecast, scale, 90)
    assert np.log(upper / 50) == pytest.approx(
        stats.t.ppf(0.95, 4) * 0.2 * tuning.UPPER_SCALE, 1e-5
    )
    for limit, probability in (lower, 0.95), (forecast, 0.5), (upper, 0.05):
        assert compute_exceedance_probabilities(forecast, scale, limit[0]) == pytest.approx(
            probability, abs=1e-4
        )
