import numpy as np
import pytest

from busyhour.stream.records import Reason
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    MONDAY,
    SECONDS_PER_HOUR,
    assert_forecasts_equal,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
    records_from_tuples,
)

SEVENTY_YEARS = 70 * 365 * HOURS_PER_DAY


@pytest.mark.parametrize("series", [1, 5])
@pytest.mark.parametrize(("known", "ahead"), [(3, SEVENTY_YEARS), (99, SEVENTY_YEARS), (99, 200)])
def test_single_future_record_is_rejected_without_changing_state(series, known, ahead):
    table, _ = make_daily_traffic(known + HOURS_PER_DAY, series)
    disturbed, reference = make_shard(), make_shard()
    for shard in (disturbed, reference):
        shard.process_records(records_from_matrix(table[:known]))
    first = disturbed.process_records(records_from_tuples(("s0", known + ahead, 5)))
    rest = records_from_matrix(table[known:], MONDAY + known * SECONDS_PER_HOUR)
    second = disturbed.process_records(rest)
    assert [rejection.reason for rejection in first.rejections + second.rejections] == [
        Reason.AHEAD_OF_CLOCK
    ]
    assert_forecasts_equal(second.forecasts, reference.process_records(rest).forecasts)


def test_series_recovers_from_invalid_first_timestamp():
    shard = make_shard()
    shard.process_records(records_from_tuples(("s0", SEVENTY_YEARS, 5)))
    result = shard.process_records(records_from_matrix(make_daily_traffic(HOURS_PER_DAY, 3)[0]))
    assert len(result.forecasts) == 3 * HOURS_PER_DAY
    assert [rejection.reason for rejection in result.rejections] == [Reason.STRAY_HOURS]
    assert shard.watermark == MONDAY + (HOURS_PER_DAY - 1) * SECONDS_PER_HOUR


@pytest.mark.parametrize("survivors", [1, 2, 9])
def test_confirmed_jump_rejects_no_records(survivors):
    table, _ = make_daily_traffic(4 * HOURS_PER_WEEK, 9)
    table[HOURS_PER_WEEK : 3 * HOURS_PER_WEEK] = np.nan
    table[HOURS_PER_WEEK:, survivors:] = np.nan
    records, shard = records_from_matrix(table), make_shard()
    result = shard.process_records(records)
    assert not result.rejections
    np.testing.assert_array_equal(np.sort(result.forecasts.origin), records.time)
    assert 0 <= records.time[-1] - shard.watermark <= SECONDS_PER_HOUR


def test_end_of_input_resolves_quarantine():
    single_series, multi_series = make_shard(), make_shard()
    single_series.process_records(records_from_matrix(make_daily_traffic(HOURS_PER_DAY)[0]))
    multi_series.process_records(records_from_matrix(make_daily_traffic(HOURS_PER_DAY, 5)[0]))
    for shard in (single_series, multi_series):
        shard.process_records(records_from_tuples(("s0", HOURS_PER_WEEK, 5)))
        assert shard.quarantined_record_count == 1
    assert single_series.finish_input().forecasts.actual.tolist() == [5]
    assert [rejection.reason for rejection in multi_series.finish_input().rejections] == [
        Reason.AHEAD_OF_CLOCK
    ]


def test_lagging_series_is_accepted_and_does_not_delay_watermark():
    triples = [
        (name, h - 3 * (name == "slow"), 1 + h) for h in range(99) for name in ("a", "b", "slow")
    ]
    shard = make_shard()
    result = shard.process_records(records_from_tuples(*triples))
    assert (len(result.forecasts), result.rejections) == (len(triples), [])
    assert shard.watermark == MONDAY + 98 * SECONDS_PER_HOUR


def test_history_sorted_by_series_is_fully_accepted():
    triples = [
        (name, hour, 1 + hour % HOURS_PER_DAY)
        for name in "abc"
        for hour in range(3 * HOURS_PER_WEEK)
    ]
    shard = make_shard(retire_after_days=10)
    result = shard.process_records(records_from_tuples(*triples))
    assert (len(result.forecasts), result.rejections) == (len(triples), [])
    assert len(shard) == 3
