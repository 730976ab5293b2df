"""Pending series: new series in a shard that has reached `MAX_SINGLE_RECORD_SERIES`."""

import numpy as np
import pytest

from busyhour.stream.ingest import state
from busyhour.stream.records import NEVER, Reason, Records
from busyhour.stream.snapshot import dump_shard, load
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    MONDAY,
    SECONDS_PER_HOUR,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
    records_from_tuples,
)


def make_unique_id_records(count, hour=0):
    names = [f"call-{number}" for number in range(count)]
    times = np.full(count, MONDAY + hour * SECONDS_PER_HOUR)
    return Records(names, np.arange(count, dtype=np.int32), times, 1.0 + np.arange(count))


@pytest.fixture(autouse=True)
def low_single_record_limit(monkeypatch):
    monkeypatch.setattr(state, "MAX_SINGLE_RECORD_SERIES", 5)


def test_pending_series_is_forecast_and_uses_few_bytes_until_evicted():
    table, _ = make_daily_traffic(2 * HOURS_PER_WEEK, 3)
    shard = make_shard()
    shard.process_records(records_from_matrix(table[:HOURS_PER_DAY]), NEVER)
    before = shard.nbytes
    forecasts = shard.process_records(make_unique_id_records(20_000, HOURS_PER_DAY)).forecasts
    np.testing.assert_allclose(np.sort(forecasts.forecast[:, 0]), 1 + np.arange(20_000), rtol=1e-4)
    assert shard.nbytes - before < 100 * 20_000
    shard = load(dump_shard(shard)).shard
    assert len(shard.forecast_latest(["call-19999"])) == 1
    later = shard.process_records(
        records_from_matrix(table[HOURS_PER_DAY:], MONDAY + HOURS_PER_DAY * SECONDS_PER_HOUR)
    )
    assert (len(later.forecasts), later.rejections) == (table[HOURS_PER_DAY:].size, [])
    assert shard.get_summary().series_retired == 20_000 - 5


@pytest.mark.parametrize("parts", [1, 4])
def test_pending_series_emit_each_hour_exactly_once(parts):
    table = np.repeat(make_daily_traffic(3, 30)[0], parts, axis=0)
    shard = make_shard(interval_minutes=60 // parts, rollup="mean")
    forecasts = shard.process_records(
        records_from_matrix(table, step=SECONDS_PER_HOUR // parts)
    ).forecasts
    order = np.lexsort((forecasts.series, forecasts.origin))
    np.testing.assert_allclose(forecasts.actual[order], table[::parts].ravel(), rtol=1e-6)
    assert np.isfinite(shard.export_state()["history"]["histories.cube_roots"]).sum() == 90


def test_new_ids_beyond_max_series_are_rejected_and_known_ids_accepted():
    shard = make_shard(max_series=50)
    assert [
        rejection.reason
        for rejection in shard.process_records(make_unique_id_records(60)).rejections
    ] == [Reason.TOO_MANY_SERIES] * 10
    assert len(shard.process_records(records_from_tuples(("call-49", 1, 5))).forecasts) == 1


def test_pending_series_without_full_hour_are_reported_at_end_of_input():
    shard = make_shard(interval_minutes=15)
    shard.process_records(make_unique_id_records(60))
    assert [
        (rejection.reason, rejection.count) for rejection in shard.finish_input().rejections
    ] == [(Reason.SEEN_ONCE, 55)]


@pytest.mark.parametrize("size", [1, 3])
def test_pending_duplicate_is_ignored_and_correction_is_revised_at_any_batch_size(size):
    shard, sent = make_shard(), [("late", 0, 5), ("late", 0, 5), ("late", 0, 7)]
    shard.process_records(make_unique_id_records(5))
    revisions = []
    for start in range(0, 3, size):
        batch = records_from_tuples(*sent[start : start + size])
        forecasts = shard.process_records(batch).forecasts
        revisions += zip(forecasts.actual, forecasts.revision, strict=True)
    assert revisions == [(5, 0), (7, 1)]
