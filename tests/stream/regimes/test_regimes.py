import numpy as np
import pytest
from numba import njit
from sklearn.metrics import homogeneity_score

from busyhour.simulator import CellKind, Network
from busyhour.stream.records import NEVER
from busyhour.stream.regimes.tuning import MAX_LEAVES
from busyhour.stream.series.patterns.candidates import _compute_median_of_four
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    MONDAY,
    SECONDS_PER_HOUR,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
)


@pytest.fixture(scope="module")
def trained_network():
    network, shard = Network(150, incidents=False), make_shard()
    shard.process_records(network.generate_records(0, 5 * HOURS_PER_WEEK), NEVER)
    return network, shard


def test_regimes_separate_cell_kinds_and_are_named_by_shape(trained_network):
    network, shard = trained_network
    regimes, summaries = shard.forecast_latest().regime, shard.get_regime_summaries()
    assert homogeneity_score(network.kind, regimes) > 0.98
    assert sum(summary.series for summary in summaries) == len(network)
    assert len({summary.name for summary in summaries}) == len(summaries)
    for regime in regimes[network.kind == CellKind.BUSINESS]:
        assert summaries[regime].name.startswith("daytime peak, quiet weekends")
    for regime in regimes[network.kind == CellKind.RESIDENTIAL]:
        assert np.argmax(summaries[regime].typical_day) in (20, 21)


def test_summary_counts_match_input_and_error_is_below_baseline(trained_network):
    network, shard = trained_network
    summary = shard.get_summary()
    assert summary.records == summary.hours_closed == 5 * HOURS_PER_WEEK * len(network)
    assert summary.refreshes == 5 * 7 - 1
    assert 0 < summary.leaves <= MAX_LEAVES
    assert all(np.less(summary.error, summary.baseline_error))
    np.testing.assert_allclose(summary.coverage, 0.8, atol=0.04)


def test_reclustering_follows_schedule_and_runs_early_on_drift():
    table, _ = make_daily_traffic(5 * HOURS_PER_WEEK, 30)
    shifted = table.copy()
    shifted[3 * HOURS_PER_WEEK + HOURS_PER_DAY :] = make_daily_traffic(
        2 * HOURS_PER_WEEK - HOURS_PER_DAY, 30, peak=8
    )[0]
    stable, drifting = make_shard(), make_shard()
    stable.process_records(records_from_matrix(table), NEVER)
    drifting.process_records(records_from_matrix(shifted), NEVER)
    assert (stable.get_summary().reclusterings, stable.get_summary().drifts) == (7 + 3, 0)
    assert drifting.get_summary().drifts >= 1
    assert drifting.get_summary().reclusterings > stable.get_summary().reclusterings


def test_state_is_under_14_kb_per_series_and_constant_over_time():
    shard = make_shard()
    shard.process_records(records_from_matrix(np.ones((1, 20_000))), NEVER)
    assert (shard.nbytes - make_shard().nbytes) / 20_000 < 14_000

    # With fewer series, the shard would retain a week of samples.
    table, _ = make_daily_traffic(20 * HOURS_PER_WEEK, 70)
    shard = make_shard()
    shard.process_records(records_from_matrix(table[: 4 * HOURS_PER_WEEK]), NEVER)
    initial_bytes = shard.nbytes
    shard.process_records(
        records_from_matrix(
            table[4 * HOURS_PER_WEEK :], MONDAY + 4 * HOURS_PER_WEEK * SECONDS_PER_HOUR
        ),
        NEVER,
    )
    assert shard.nbytes < 1.02 * initial_bytes


def test_median_of_four_matches_numpy():
    median = njit(lambda v: _compute_median_of_four(v[0], v[1], v[2], v[3]))
    for values in np.random.default_rng(0).integers(0, 9, (2000, 4)).astype(float):
        assert median(values) == np.median(values)
