"""A shard's state and output are a function of its sequence of records."""

import numpy as np
import pytest

from busyhour.stream.records import NEVER, Records, Source, concat_forecasts
from busyhour.stream.shard import Shard
from busyhour.stream.state.relearning import drop_state_part
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    MONDAY,
    SECONDS_PER_HOUR,
    assert_forecasts_equal,
    forecast_matrix,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
    slice_records,
)


def make_faulty_records(seed, minutes):
    """Return records with gaps, duplicates, corrections, delays, bad timestamps and outages."""
    rng = np.random.default_rng(seed)
    slots = 60 // minutes
    table = np.repeat(
        make_daily_traffic(17 * HOURS_PER_DAY, 6, noise=0.2, seed=seed)[0], slots, axis=0
    )
    table[rng.random(table.shape) < 0.05] = np.nan
    table[2 * HOURS_PER_DAY * slots :, 1] = np.nan
    table[9 * HOURS_PER_DAY * slots : 12 * HOURS_PER_DAY * slots] = np.nan
    original = records_from_matrix(table, step=minutes * 60)
    copies = np.repeat(np.arange(len(original)), rng.choice([1, 2], len(original), p=[0.95, 0.05]))
    delay = rng.choice([0, 10, 200], len(copies), p=[0.96, 0.03, 0.01])
    order = copies[np.argsort(np.arange(len(copies)) + delay, kind="stable")]
    value = original.value[order] * rng.choice([1, 1.5, -1], len(order), p=[0.97, 0.02, 0.01])
    ahead = rng.choice([0, 500 * SECONDS_PER_HOUR, 1300], len(order), p=[0.994, 0.003, 0.003])
    return Records(original.names, original.series[order], original.time[order] + ahead, value)


def process_in_batches(shard, records, size):
    results = [
        shard.process_records(slice_records(records, start, start + size))
        for start in range(0, len(records), size)
    ]
    results.append(shard.finish_input())
    return split_results(results)


def split_results(results):
    rejections = [rejection for result in results for rejection in result.rejections]
    return [result.forecasts for result in results], rejections


CASES = [(0, 60, 24), (1, 60, 60), (2, 30, 24)]


@pytest.mark.parametrize(("seed", "minutes", "horizon"), CASES)
def test_output_is_independent_of_batch_size(seed, minutes, horizon):
    records = make_faulty_records(seed, minutes)
    settings = {"interval_minutes": minutes, "horizon": horizon, "retire_after_days": 5}
    expected, expected_rejections = process_in_batches(
        make_shard(**settings), records, len(records)
    )
    assert len({rejection.reason for rejection in expected_rejections}) >= 3
    for size in (1, 7):
        actual, rejections = process_in_batches(make_shard(**settings), records, size)
        assert_forecasts_equal(actual, expected)
        assert rejections == expected_rejections


@pytest.mark.parametrize(("seed", "minutes", "horizon"), CASES)
def test_output_is_unchanged_by_restore_at_any_point(seed, minutes, horizon):
    records = make_faulty_records(seed, minutes)
    settings = {"interval_minutes": minutes, "horizon": horizon, "retire_after_days": 5}
    expected, expected_rejections = process_in_batches(
        make_shard(**settings), records, len(records)
    )
    shard, results = make_shard(**settings), []
    for start in range(0, len(records), 53):
        results.append(shard.process_records(slice_records(records, start, start + 53)))
        # These queries must not change the state.
        shard.forecast_latest()
        shard.forecast_provisional()
        shard.get_summary()
        shard.get_regime_summaries()
        shard = Shard.restore_state(shard.settings, shard.export_state())
    results.append(shard.finish_input())
    forecasts, rejections = split_results(results)
    assert_forecasts_equal(forecasts, expected)
    assert rejections == expected_rejections


def test_learned_state_is_independent_of_emitted_forecasts():
    records, emitting, non_emitting = make_faulty_records(3, 60), make_shard(), make_shard()
    emitting.process_records(records)
    assert not len(non_emitting.process_records(records, NEVER).forecasts)
    assert_forecasts_equal(non_emitting.forecast_latest(), emitting.forecast_latest())


def test_retiring_idle_series_does_not_change_forecasts():
    records = make_faulty_records(4, 60)
    retiring = make_shard(retire_after_days=4)
    retaining = make_shard(retire=False, retire_after_days=4)
    assert_forecasts_equal(
        retiring.process_records(records).forecasts, retaining.process_records(records).forecasts
    )
    assert len(retiring) == len(retaining) - 1
    assert retiring.get_summary().series_retired >= 1


def test_forecast_is_independent_of_later_records():
    table, _ = make_daily_traffic(2 * HOURS_PER_WEEK, 4)
    np.testing.assert_array_equal(
        forecast_matrix(table[:200]).forecast, forecast_matrix(table).forecast[:200]
    )


def test_longer_horizon_does_not_change_first_day():
    table, clean = make_daily_traffic(4 * HOURS_PER_WEEK, 4)
    week = forecast_matrix(table, horizon=HOURS_PER_WEEK).forecast
    np.testing.assert_array_equal(week[..., :HOURS_PER_DAY], forecast_matrix(table).forecast)
    np.testing.assert_allclose(
        week[3 * HOURS_PER_WEEK - 1], clean[3 * HOURS_PER_WEEK :].T, rtol=0.1
    )


def test_model_relearned_from_history_is_accurate():
    table, clean = make_daily_traffic(6 * HOURS_PER_WEEK + HOURS_PER_DAY + 1, 5)
    shard, records = make_shard(), records_from_matrix(table)
    shard.process_records(slice_records(records, 0, 6 * HOURS_PER_WEEK * 5), NEVER)
    stored = shard.export_state()
    drop_state_part(stored, "series")
    relearned = Shard.restore_state(shard.settings, stored)
    forecasts = concat_forecasts(
        [
            relearned.process_records(
                slice_records(records, 6 * HOURS_PER_WEEK * 5 - 5, 6 * HOURS_PER_WEEK * 5 + 5)
            ).forecasts
        ],
        (),
    )
    assert forecasts.origin.tolist() == [MONDAY + 6 * HOURS_PER_WEEK * SECONDS_PER_HOUR] * 5
    assert set(forecasts.source) == {Source.MODEL}
    np.testing.assert_allclose(forecasts.forecast, clean[-HOURS_PER_DAY:].T, rtol=0.08)
