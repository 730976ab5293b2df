import numpy as np
import pytest
from scipy.stats import norm

from busyhour.stream.results.totals import (
    Grouping,
    LatestForecasts,
    compute_group_means,
    compute_group_totals,
    compute_weekly_changes,
)
from tests.support.traffic import HOURS_PER_WEEK, SECONDS_PER_HOUR

NOW = 1000 * SECONDS_PER_HOUR


def make_network_grouping(count):
    return Grouping.from_members(["all"], [np.arange(count)], count)


def make_latest_forecasts(mean, half_width=1.0, lag_hours=0):
    """`mean` is (horizon, series)."""
    curves = np.stack([mean, mean - half_width, mean + half_width, mean]).astype(np.float32)
    return LatestForecasts(
        NOW - SECONDS_PER_HOUR * np.broadcast_to(lag_hours, mean.shape[1]), curves
    )


def simulate_two_weeks(correlation, count):
    random = np.random.default_rng(0)
    common, individual = (
        random.normal(size=(2, HOURS_PER_WEEK, 1)),
        random.normal(size=(2, HOURS_PER_WEEK, count)),
    )
    return 100 + np.sqrt(correlation) * common + np.sqrt(1 - correlation) * individual


@pytest.mark.parametrize("count", [1, 5, 400])
@pytest.mark.parametrize("correlation", [0, 0.3, 1])
def test_band_matches_a_sum_of_correlated_normal_errors(correlation, count):
    grouping, decile = make_network_grouping(count), norm.ppf(0.9)
    past = compute_weekly_changes(*simulate_two_weeks(correlation, count), grouping)
    mean, lower, upper = compute_group_totals(
        make_latest_forecasts(np.full((24, count), 100.0), decile), past, grouping, NOW
    )
    exact = decile * np.sqrt(count + count * (count - 1) * correlation)
    np.testing.assert_allclose(mean, 100 * count)
    np.testing.assert_allclose([mean - lower, upper - mean], exact, rtol=0.3 if count > 1 else 0.01)


def test_one_outlier_hour_changes_the_band_little():
    grouping, week, members = (
        make_network_grouping(20),
        simulate_two_weeks(0, 20),
        make_latest_forecasts(np.full((24, 20), 100.0)),
    )
    widths = []
    for week[0, 50, 3] in 100, 2.0**64:
        _, lower, upper = compute_group_totals(
            members, compute_weekly_changes(*week, grouping), grouping, NOW
        )
        widths.append(upper - lower)
    np.testing.assert_allclose(*widths, rtol=0.15)


@pytest.mark.parametrize("horizon", [24, 48])
@pytest.mark.parametrize("lag_hours", [-2, 0, 1, 23, 30, 167])
def test_stopped_member_repeats_its_daily_shape(lag_hours, horizon):
    day = np.arange(1, horizon + 1)[:, None]
    members = make_latest_forecasts((day - [0, lag_hours]) % 24 + 1.0, lag_hours=[0, lag_hours])
    np.testing.assert_array_equal(
        compute_group_means(members, make_network_grouping(2), NOW), 2 * (day.T % 24 + 1)
    )


def test_member_stopped_for_a_week_is_excluded():
    members = make_latest_forecasts(np.full((6, 3), 5.0), lag_hours=[0, 100, HOURS_PER_WEEK])
    np.testing.assert_array_equal(
        compute_group_means(members, make_network_grouping(3), NOW), [[10] * 6]
    )
