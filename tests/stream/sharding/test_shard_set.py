"""A set of shards gives the results of separate shards, however it is batched, run or stored."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from busyhour.stream.measures import Measure
from busyhour.stream.records import NEVER, Records, concat_forecasts
from busyhour.stream.settings import ModelSettings
from busyhour.stream.sharding import partitioner
from busyhour.stream.sharding.partitioner import choose_partition_counts, compute_java_hash
from busyhour.stream.sharding.shard_set import ShardSet
from busyhour.stream.snapshot import dump_shard, load
from tests.support.traffic import (
    HOURS_PER_DAY,
    assert_forecasts_equal,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
    slice_records,
)

MEASURES = {"calls": Measure(), "dl_gb": Measure()}
CELL_COUNT, PARTITION_COUNT = 30, 3


def make_records(days=12):
    """Return both measures of each cell, with gaps and an outage."""
    table = make_daily_traffic(days * HOURS_PER_DAY, 2 * CELL_COUNT, noise=0.1)[0]
    table[np.random.default_rng(0).random(table.shape) < 0.02] = np.nan
    table[-30:-10, :12] = 0
    names = [f"c{cell:02}/{measure}" for cell in range(CELL_COUNT) for measure in MEASURES]
    return replace(records_from_matrix(table), names=names)


def make_shard_set(records, **settings):
    shards = ShardSet(ModelSettings(measures=MEASURES, partitions=PARTITION_COUNT, **settings))
    shards.set_partition_counts(records.names, records.series)
    return shards


def slice_batches(records, *boundaries):
    return [slice_records(records, *span) for span in pairwise([0, *boundaries, len(records)])]


def test_hash_is_that_of_the_java_producer():
    # From the tests of Apache Kafka's Utils.murmur2, as signed integers.
    for key, signed_hash in (b"21", -973932308), (b"foobar", -790332482), (b"abc", 479470107):
        assert compute_java_hash(key) == signed_hash & 0x7FFFFFFF


def test_each_measure_in_each_partition_equals_a_shard_of_its_own():
    records = make_records()
    result = make_shard_set(records).process_records(records)
    assert result.alarms
    np.testing.assert_array_equal(result.forecasts.series, records.series)
    cells, measures = np.array([name.split("/") for name in records.names]).T
    partitions = np.array([compute_java_hash(cell.encode()) % PARTITION_COUNT for cell in cells])
    for measure, partition in {*zip(measures, partitions, strict=True)}:
        rows = ((measures == measure) & (partitions == partition))[records.series]
        columns = records.series[rows], records.time[rows], records.value[rows]
        expected = make_shard().process_records(Records(records.names, *columns))
        actual = result.forecasts.select_rows(rows)
        regime = np.where(actual.regime < 0, -1, actual.regime - 12 * (measure == "dl_gb"))
        assert_forecasts_equal(replace(actual, regime=regime), expected.forecasts)
        names = {records.names[code] for code in columns[0]}
        assert [alarm for alarm in result.alarms if alarm.series_id in names] == expected.alarms


@pytest.mark.parametrize("thread_count", [1, 3])
def test_output_is_independent_of_batches_threads_and_restores(thread_count):
    records = make_records()
    expected = make_shard_set(records).process_records(records)
    shards, results = make_shard_set(records), []
    for batch in slice_batches(records, 1, 7, 5000, 10_001, 10_002):
        shards.thread_count = thread_count
        results.append(shards.process_records(batch))
        shards = load(dump_shard(shards)).shard
    assert_forecasts_equal([result.forecasts for result in results], expected.forecasts)
    assert {alarm for result in results for alarm in result.alarms} == {*expected.alarms}


def test_regime_summaries_describe_the_regimes_of_the_forecasts():
    shards = make_shard_set(records := make_records())
    shards.process_records(records, NEVER)
    summary = shards.get_summary()
    assert (summary.series, summary.records) == (2 * CELL_COUNT, len(records))
    assert 0 < summary.error[0] < 0.2
    for partition in range(PARTITION_COUNT):
        names = np.array(records.names)[shards.get_partitions(records.names) == partition].tolist()
        forecasts, regimes = shards.forecast_latest(names), shards.get_regime_summaries(partition)
        assert sum(regime.series for regime in regimes) == len(names)
        assert sum(regime.share for regime in regimes) == pytest.approx(1)
        for regime in regimes:
            members = forecasts.series[forecasts.regime == regime.regime]
            assert len(members) == regime.series
            measure = regime.name.partition(":")[0]
            assert all(forecasts.names[code].endswith(measure) for code in members)


@pytest.mark.parametrize("partition_count", [1, 5])
def test_another_partition_count_moves_the_series_with_their_history_and_alarms(partition_count):
    records = make_records()
    first, rest = slice_batches(records, len(records) - 15 * 2 * CELL_COUNT)
    reference = make_shard_set(records)
    reference.process_records(first, NEVER)
    settings = reference.settings.model_copy(update={"partitions": partition_count})
    shards = load(dump_shard(reference), settings).shard
    shards.set_partition_counts(rest.names, rest.series)
    for key, shard in shards.shards.items():
        hashes = [compute_java_hash(name[:3].encode()) for name in shard.names]
        assert all(key_hash % partition_count == key.partition for key_hash in hashes)
    assert sorted(shards.names) == records.names
    assert {*shards.get_open_alarms()} == {*reference.get_open_alarms()} != set()
    actual, expected = shards.process_records(rest), reference.process_records(rest)
    assert shards.watermark == reference.watermark
    assert {(a.series_id, a.kind, a.start, a.end) for a in actual.alarms} == {
        (a.series_id, a.kind, a.start, a.end) for a in expected.alarms
    }
    actual, expected = (concat_forecasts([r.forecasts], rest.names) for r in (actual, expected))
    assert abs(actual.forecast - expected.forecast).sum() < 0.05 * expected.forecast.sum()


def test_partition_count_follows_each_measures_own_repeated_ids(monkeypatch):
    monkeypatch.setattr(partitioner, "SERIES_PER_PARTITION", 10)
    names = [f"{n}/dl_gb" for n in range(25)] + [f"{n}/calls" for n in range(500)]
    series = np.r_[:525, :30].astype(np.int32)
    settings = ModelSettings(measures=MEASURES)
    assert choose_partition_counts(settings, {}, names, series) == {"dl_gb": 4, "calls": 1}
    assert choose_partition_counts(settings, {"dl_gb": 1}, names, series)["dl_gb"] == 1


@pytest.mark.parametrize("batch_size", [500, 10**6])
def test_measure_that_stops_is_retired_and_its_alarms_close(batch_size):
    table = make_daily_traffic(20 * HOURS_PER_DAY, 5)[0]
    table[14 * HOURS_PER_DAY - 12 :, 0] = 0
    table[14 * HOURS_PER_DAY :, :2] = np.nan
    names = ["a/calls", "b/calls", "a/dl_gb", "b/dl_gb", "c/dl_gb"]
    records = replace(records_from_matrix(table), names=names)
    shards = ShardSet(ModelSettings(measures=MEASURES, retire_after_days=5))
    batches = slice_batches(records, *range(batch_size, len(records), batch_size))
    events = [alarm for batch in batches for alarm in shards.process_records(batch).alarms]
    assert [(a.series_id, a.closed_by) for a in events] == [
        ("a/calls", None),
        ("a/calls", "retirement"),
    ]
    assert shards.names == names[2:]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("batch_size", [100, 10**6])
def test_measure_that_backfills_its_history_is_not_retired(batch_size):
    table = make_daily_traffic(20 * HOURS_PER_DAY, 2)[0]
    live = replace(records_from_matrix(table), names=["a/dl_gb", "b/dl_gb"])
    backfill = replace(live, names=["a/calls", "b/calls"])
    shards = ShardSet(ModelSettings(measures=MEASURES, retire_after_days=5))
    shards.process_records(slice_records(live, 0, len(live) - 20), NEVER)
    boundaries = range(batch_size, len(backfill), batch_size)
    for index, batch in enumerate(slice_batches(backfill, *boundaries), len(live) - 20):
        shards.process_records(batch, NEVER)
        shards = load(dump_shard(shards.copy())).shard
        shards.process_records(slice_records(live, index, index + 1), NEVER)
    assert shards.get_summary().series_retired == 0
    traffic = shards.get_recent_history(backfill.names, len(table))[1]
    np.testing.assert_allclose(traffic, table.T, rtol=1e-3)


def test_measure_added_to_stored_state_changes_no_result_of_the_first():
    records = make_records()
    rows = records.series % 2 == 0
    first_measure = Records(
        records.names, records.series[rows], records.time[rows], records.value[rows]
    )
    early, late = slice_batches(first_measure, len(first_measure) - 20 * CELL_COUNT)
    reference = ShardSet(ModelSettings(measures={"calls": Measure()}))
    reference.process_records(early, NEVER)
    shards = load(dump_shard(reference), ModelSettings(measures=MEASURES)).shard
    assert_forecasts_equal(
        shards.process_records(late).forecasts, reference.process_records(late).forecasts
    )
