"""Invalid timestamps are reported, and never affect another series."""

from dataclasses import replace

import numpy as np
import pytest

from busyhour.stream.records import Reason, Records, Source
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

YEAR = 365 * HOURS_PER_DAY


def get_forecast_origins(forecasts):
    hours = ((forecasts.origin - MONDAY) // SECONDS_PER_HOUR).tolist()
    return {
        (forecasts.names[code], hour) for code, hour in zip(forecasts.series, hours, strict=True)
    }


def make_shifted_records(table, shifts, live=False):
    """Return records offset by `shifts` hours. If `live`, each is sent when its true hour ends."""
    original = records_from_matrix(table)
    time = original.time + SECONDS_PER_HOUR * shifts[~np.isnan(table)]
    return replace(
        original, time=time, sent=original.time + SECONDS_PER_HOUR + 90 if live else None
    )


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    ("cells", "hours", "shift_hours", "reason"),
    [
        (1, 30, -24 * YEAR, Reason.TOO_LATE),
        (12, 1, 14 * HOURS_PER_DAY, Reason.AHEAD_OF_CLOCK),
        (20, 6, 14 * HOURS_PER_DAY, Reason.AHEAD_OF_CLOCK),
        (1, 1, HOURS_PER_DAY, Reason.AHEAD_OF_CLOCK),
    ],
)
def test_invalid_timestamps_are_rejected_without_affecting_other_forecasts(
    cells, hours, shift_hours, reason, live
):
    table, _ = make_daily_traffic(HOURS_PER_WEEK, 20)
    shifts = np.zeros(table.shape, int)
    shifts[100 : 100 + hours, :cells] = shift_hours
    result = make_shard().process_records(make_shifted_records(table, shifts, live))
    assert [rejection.reason for rejection in result.rejections] == [reason] * (cells * hours)
    assert get_forecast_origins(result.forecasts) == {
        (f"s{s}", h) for h, s in np.argwhere(shifts == 0)
    }


def test_timestamps_after_send_time_are_rejected_without_changing_state():
    table, _ = make_daily_traffic(2 * HOURS_PER_WEEK, 5)
    shifts = np.zeros(table.shape, int)
    shifts[100:200, :4] = 14 * HOURS_PER_DAY
    result = make_shard().process_records(make_shifted_records(table, shifts, live=True))
    table[shifts > 0] = np.nan
    assert len(result.rejections) == 400
    assert_forecasts_equal(
        result.forecasts,
        make_shard().process_records(make_shifted_records(table, shifts, live=True)).forecasts,
    )


def test_uncontradicted_jump_is_accepted_and_return_from_it_is_reported():
    table, _ = make_daily_traffic(HOURS_PER_WEEK)
    shifts = np.zeros(table.shape, int)
    shifts[100:130] = 14 * HOURS_PER_DAY
    result = make_shard().process_records(make_shifted_records(table, shifts))
    assert [(rejection.reason, rejection.count) for rejection in result.rejections] == [
        (Reason.BEHIND_ITS_SERIES, 0)
    ]


@pytest.mark.parametrize(("first", "live"), [(0, True), (100, False)])
def test_series_recovers_after_jump_of_years(first, live):
    table, _ = make_daily_traffic(HOURS_PER_WEEK)
    shifts = np.zeros(table.shape, int)
    shifts[first:130] = 5 * YEAR
    result = make_shard().process_records(make_shifted_records(table, shifts, live))
    assert {("s0", hour) for hour in range(132, HOURS_PER_WEEK)} <= get_forecast_origins(
        result.forecasts
    )
    assert result.rejections[-1].reason == Reason.STRAY_HOURS


@pytest.mark.parametrize("live_first", [False, True])
def test_backfill_after_partial_outage_recovery_is_accepted(live_first):
    table, _ = make_daily_traffic(2 * HOURS_PER_WEEK, 100)
    outage_end, backfill_end = (HOURS_PER_WEEK + days * HOURS_PER_DAY for days in (3, 5))
    initial_traffic = table[:backfill_end].copy()
    backfill = table[HOURS_PER_WEEK:backfill_end].copy()
    initial_traffic[HOURS_PER_WEEK:outage_end] = np.nan
    initial_traffic[HOURS_PER_WEEK:, 5:] = np.nan
    backfill[:, :5] = np.nan
    shard = make_shard()
    first = shard.process_records(records_from_matrix(initial_traffic))
    assert len(first.forecasts) == np.isfinite(initial_traffic).sum()
    current_hour = HOURS_PER_WEEK + 5 * HOURS_PER_DAY
    steps = [
        records_from_matrix(backfill, MONDAY + HOURS_PER_WEEK * SECONDS_PER_HOUR),
        records_from_matrix(
            table[current_hour : current_hour + 1], MONDAY + current_hour * SECONDS_PER_HOUR
        ),
    ]
    for batch in steps[::-1] if live_first else steps:
        assert not shard.process_records(batch).rejections
    remainder = shard.process_records(
        records_from_matrix(
            table[current_hour + 1 :], MONDAY + (current_hour + 1) * SECONDS_PER_HOUR
        )
    )
    assert not first.rejections + remainder.rejections
    history_roots = shard.export_state()["history"]["histories.cube_roots"]
    assert np.isfinite(history_roots).sum() == table.size - 5 * 3 * HOURS_PER_DAY


@pytest.mark.parametrize("new_series_count", [2, 30])
def test_on_time_series_joining_delayed_feed_are_accepted(new_series_count):
    table, _ = make_daily_traffic(HOURS_PER_WEEK, 10 + new_series_count)
    table[:100, 10:] = np.nan
    shifts = np.zeros(table.shape, int)
    shifts[:, :10] = -60
    shard = make_shard()
    result = shard.process_records(make_shifted_records(table, shifts, live=True))
    assert (len(result.forecasts), result.rejections) == (np.isfinite(table).sum(), [])
    assert not shard.find_stale_series()


def test_gap_matching_send_times_is_accepted_immediately():
    table, _ = make_daily_traffic(HOURS_PER_WEEK + 1)
    table[HOURS_PER_DAY:HOURS_PER_WEEK] = np.nan
    result = make_shard().process_records(
        make_shifted_records(table, np.zeros(table.shape, int), live=True)
    )
    assert len(result.forecasts) == HOURS_PER_DAY + 1


@pytest.mark.parametrize("published", [False, True])
def test_live_feed_after_old_history_is_accepted_immediately(published):
    shard, current_hour = make_shard(), MONDAY + (5 * HOURS_PER_WEEK + 1) * SECONDS_PER_HOUR
    history = records_from_matrix(make_daily_traffic(HOURS_PER_WEEK)[0])
    shard.process_records(
        replace(history, sent=np.full(HOURS_PER_WEEK, current_hour) if published else None)
    )
    record = replace(
        records_from_tuples(("s0", 5 * HOURS_PER_WEEK, 5)), sent=np.array([current_hour])
    )
    assert len(shard.process_records(record).forecasts)


def test_recurring_nightly_gap_is_accepted_immediately():
    shard = make_shard()
    shard.process_records(
        records_from_tuples(
            *(("a", day * HOURS_PER_DAY + hour, 5) for day in range(3) for hour in range(8, 17))
        )
    )
    morning = records_from_tuples(("a", 3 * HOURS_PER_DAY + 8, 5))
    assert len(shard.process_records(morning).forecasts) == 1


def test_series_always_ahead_of_send_time_is_accepted():
    table, _ = make_daily_traffic(HOURS_PER_WEEK)
    table[100:110] = np.nan
    records = records_from_matrix(table)
    result = make_shard().process_records(
        replace(records, sent=np.full(len(records), MONDAY + HOURS_PER_DAY * SECONDS_PER_HOUR))
    )
    assert (len(result.forecasts), result.rejections) == (len(records), [])


@pytest.mark.parametrize("seed", range(40))
def test_random_faults_affect_no_other_series_and_faulty_series_recover(seed):
    rng = np.random.default_rng(seed)
    count, length, parts = int(rng.integers(1, 12)), 10 * HOURS_PER_DAY, rng.choice([1, 4])
    live, is_faulty = seed % 4 > 0, rng.random(count) < rng.choice([0.1, 0.5, 0.9, 1])
    value = np.repeat(make_daily_traffic(length, count, seed=seed)[0], parts, axis=0)
    original = (
        MONDAY + np.arange(len(value))[:, None] * SECONDS_PER_HOUR // parts + np.zeros(count, int)
    )
    delay = SECONDS_PER_HOUR * rng.choice([0, 0, 5, 60, length], count)
    stamped_late = delay * rng.integers(0, 2, count)
    time, correct = original.copy(), np.ones((length, count), bool)
    for series in np.flatnonzero(is_faulty):
        starts = np.arange(2 * HOURS_PER_DAY, 9 * HOURS_PER_DAY, 2 * HOURS_PER_DAY)
        for start in starts + rng.integers(0, 6, 4):
            kind = rng.choice(["brief", "past", "value", "future"][: 3 + live])
            hours = rng.integers(1, 3 if kind == "brief" else 36)
            fault_span = slice(start * parts, (start + hours) * parts), series
            correct[start : start + hours, series] = False
            shift_hours = rng.choice(
                [1, 2, 3, 5, HOURS_PER_DAY, 14 * HOURS_PER_DAY, YEAR, 70 * YEAR]
            )
            if kind == "value":
                value[fault_span] = rng.choice([0, 2.0**32, 2.0**64, -1, np.nan], hours * parts)
            else:
                sign = rng.choice([-1, 1]) if kind == "brief" else 1
                time[fault_span] += SECONDS_PER_HOUR * (
                    -24 * YEAR if kind == "past" else sign * shift_hours
                )
                time[fault_span] += (stamped_late[series] + SECONDS_PER_HOUR) * (kind == "future")
    sent = original + SECONDS_PER_HOUR // parts + delay
    order = np.lexsort((rng.random(original.size), sent.ravel()))
    records = Records(
        [f"s{series}" for series in range(count)],
        (order % count).astype(np.int32),
        time.ravel()[order],
        value.ravel()[order],
        sent=(sent - delay + stamped_late).ravel()[order] if live else None,
    )
    forecasts = make_shard(interval_minutes=60 // parts).process_records(records).forecasts
    recovered = correct & np.roll(correct, 1, axis=0) & np.roll(correct, 2, axis=0)
    assert not {(f"s{s}", hour) for hour, s in np.argwhere(recovered)} - get_forecast_origins(
        forecasts
    )
    assert np.isfinite(forecasts.forecast).all()
    late = (forecasts.origin > MONDAY + 4 * HOURS_PER_DAY * SECONDS_PER_HOUR) & (
        forecasts.origin < MONDAY + length * SECONDS_PER_HOUR
    )
    assert Source.RECENT_LEVEL not in forecasts.source[late]  # no series restarted
