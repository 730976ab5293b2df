"""Records at any step and phase, late parts, and cumulative counters."""

from dataclasses import replace

import numpy as np
import pytest

from busyhour.stream.records import NEVER, Reason, Records
from busyhour.stream.settings import ModelSettings
from busyhour.stream.snapshot import dump_shard, load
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
    to_epoch_seconds,
)


def make_poll_records(times, values, name="a"):
    times = MONDAY + np.round(times).astype(np.int64)
    return Records([name], np.zeros(len(times), np.int32), times, np.asarray(values, float))


def aggregate_hours(records, **settings):
    """Return the final value of each hour of `records`, and the rejection reasons."""
    shard = make_shard(**settings)
    results = shard.process_records(records), shard.finish_input()
    values, reasons = {}, []
    for result in results:
        hours = (result.forecasts.origin - MONDAY) / SECONDS_PER_HOUR
        values.update(zip(hours, result.forecasts.actual, strict=True))
        reasons += [rejection.reason for rejection in result.rejections]
    return values, reasons


def get_stored_traffic(shard):
    return shard.export_state()["history"]["histories.cube_roots"].astype(float) ** 3


@pytest.mark.parametrize(
    ("step", "phase", "jitter"),
    [
        (10, 3, 2),
        (60, 0, 4),
        (60, 30, 12),
        (300, 240, 20),
        (900, 0, 5),
        (3600, 0, 30),
        (3600, 1020, 200),
    ],
)
def test_polls_aggregate_to_their_hour_and_missed_polls_are_compensated(step, phase, jitter):
    rng = np.random.default_rng(step)
    marks = np.arange(0, 30 * SECONDS_PER_HOUR, step)
    marks = marks[rng.random(len(marks)) > (0.1 if step < SECONDS_PER_HOUR else 0)]
    traffic = make_daily_traffic(30)[0][:, 0]
    times = marks + phase + rng.uniform(-jitter, jitter, len(marks))
    records = make_poll_records(times, traffic[marks // SECONDS_PER_HOUR] * step / SECONDS_PER_HOUR)
    hours, reasons = aggregate_hours(records, interval_minutes=step / 60)
    assert (hours, reasons) == (pytest.approx(dict(enumerate(traffic))), [])


@pytest.mark.parametrize("period", [420, 2700])
def test_step_that_does_not_divide_hour_is_aggregated(period):
    times = np.arange(0, HOURS_PER_DAY * SECONDS_PER_HOUR, period)
    hours, reasons = aggregate_hours(
        make_poll_records(times, np.full(len(times), period)), interval_minutes=period / 60
    )
    assert (list(hours.values()), reasons) == (pytest.approx([SECONDS_PER_HOUR] * len(hours)), [])
    assert len(hours) >= HOURS_PER_DAY


def test_grid_tracks_poller_drift_and_phase_change():
    times = np.arange(1000) * 302 + 140 * (np.arange(1000) > 500)
    hours, reasons = aggregate_hours(make_poll_records(times, np.ones(1000)), interval_minutes=5)
    assert hours == pytest.approx(dict.fromkeys(range(83), 12))  # hour 83 is unfinished
    assert len(reasons) <= 1


@pytest.mark.parametrize("step", [300, 600, 1800])
def test_records_shorter_than_interval_are_rejected(step):
    times = np.arange(0, 5 * SECONDS_PER_HOUR, step)
    hours, reasons = aggregate_hours(make_poll_records(times, times % SECONDS_PER_HOUR + 1))
    assert hours == dict.fromkeys(range(5), 1)
    assert reasons == [Reason.OFF_INTERVAL] * (len(times) - 5)


def test_utc_aligned_series_keeps_utc_hours_in_half_hour_zone():
    hours, reasons = aggregate_hours(
        records_from_matrix(np.ones((HOURS_PER_DAY, 1)), MONDAY + 2), timezone="Asia/Kolkata"
    )
    assert (list(hours), reasons) == (list(range(HOURS_PER_DAY)), [])


@pytest.mark.parametrize("rollup", ["sum", "mean", "max"])
@pytest.mark.parametrize(("late", "tolerance"), [(4, 1e-6), (27 * HOURS_PER_DAY, 1e-3)])
def test_late_and_corrected_quarter_hours_update_history(rollup, late, tolerance):
    correct_values = np.random.default_rng(0).uniform(1, 100, (4 * 28 * HOURS_PER_DAY, 1))
    sent, index = correct_values.copy(), len(correct_values) - 4 * late
    sent[index], sent[index + 5], sent[index + 8 : index + 12] = np.nan, 2.0**64, np.nan
    clean, corrected = (make_shard(interval_minutes=15, rollup=rollup) for _ in range(2))
    clean.process_records(records_from_matrix(correct_values, step=900))
    corrected.process_records(records_from_matrix(sent, step=900))
    corrections = np.where(sent == correct_values, np.nan, correct_values)
    restored = load(dump_shard(corrected)).shard
    assert not restored.process_records(records_from_matrix(corrections, step=900)).rejections
    corrected.process_records(records_from_matrix(corrections, step=900))
    np.testing.assert_allclose(
        get_stored_traffic(corrected), get_stored_traffic(clean), rtol=tolerance
    )


def test_duplicate_quarter_hours_leave_state_unchanged():
    records = records_from_matrix(
        np.repeat(make_daily_traffic(HOURS_PER_WEEK, 2)[0], 4, axis=0), step=900
    )
    shard = make_shard(interval_minutes=15)
    shard.process_records(records)
    before = shard.forecast_latest()
    result = shard.process_records(records)
    assert (len(result.forecasts), result.rejections) == (0, [])
    assert_forecasts_equal(shard.forecast_latest(), before)


def test_rollup_is_resolved_per_measure():
    names = ["a/b/volume", "a/b/PRB_Util", "a/b/dl/Mbps", "a/b/users"]
    measures = {"volume": {}, "PRB_Util": {}, "dl/Mbps": {}, "users": {"rollup": "max"}}
    records = replace(
        records_from_matrix(np.array([[50.0, 60, 70, 54]] * 4).T, step=900), names=names
    )
    forecasts = (
        make_shard(interval_minutes=15, measures=measures).process_records(records).forecasts
    )
    assert forecasts.actual.tolist() == [234, 58.5, 58.5, 70]


@pytest.mark.parametrize("rollup", ["sum", "mean"])
def test_hourly_history_warm_starts_quarter_hour_feed(rollup):
    table, _ = make_daily_traffic(HOURS_PER_WEEK + HOURS_PER_DAY, 3)
    quarters = np.repeat(table[HOURS_PER_WEEK - 2 :], 4, axis=0) / (4 if rollup == "sum" else 1)
    warm_started, hourly = make_shard(interval_minutes=15, rollup=rollup), make_shard()
    warm_started.process_records(replace(records_from_matrix(table[:HOURS_PER_WEEK]), hourly=True))
    result = warm_started.process_records(
        records_from_matrix(quarters, MONDAY + (HOURS_PER_WEEK - 2) * SECONDS_PER_HOUR + 7, 900)
    )
    hourly.process_records(records_from_matrix(table))
    assert (len(result.forecasts), result.rejections) == (3 * HOURS_PER_DAY, [])
    np.testing.assert_allclose(
        warm_started.forecast_latest().forecast, hourly.forecast_latest().forecast, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("sent", "expected"),
    [([2, 2, 3], [2, 3]), ([2, 3, 2], [2, 3]), ([2, 2, 3, 3], [2, 3]), ([2, 2], [2, 2])],
)
@pytest.mark.parametrize("parts", [1, 4])
def test_duplicates_in_repeated_dst_hour_are_counted_once(sent, expected, parts):
    marks = [(-1, 1), *((0, value) for value in sent), (2, 4)]
    triples = [("a", hour + part / parts, value) for hour, value in marks for part in range(parts)]
    records = records_from_tuples(*triples, start=to_epoch_seconds(2024, 10, 27))
    records = replace(
        records, repeat_shift=np.array([SECONDS_PER_HOUR * (0 <= h < 1) for _, h, _ in triples])
    )
    shard = make_shard(timezone="Europe/Rome", interval_minutes=60 // parts, rollup="mean")
    assert shard.process_records(records).forecasts.actual.tolist() == [1, *expected, 4]


def make_counter_readings(step, bits, size):
    """Return a counter's timestamps, its exact readings, and each hour's expected traffic."""
    parts = SECONDS_PER_HOUR // step
    increases = (np.repeat(make_daily_traffic(2 * HOURS_PER_DAY)[0], parts) * size / 100).astype(
        np.int64
    )
    totals = np.array([2**bits - 30 * size, *increases.tolist()], object).cumsum() % 2**bits
    return np.arange(len(totals)) * step, totals, increases.reshape(-1, parts).sum(axis=1)


@pytest.mark.parametrize(
    ("step", "bits", "size"), [(300, 32, 10**9), (3600, 32, 10**8), (60, 64, 10**9)]
)
def test_counter_is_differenced_across_wraparounds(step, bits, size):
    times, totals, traffic = make_counter_readings(step, bits, size)
    times = times + np.random.default_rng(0).uniform(-3, 3, len(times))
    hours, reasons = aggregate_hours(
        make_poll_records(times, totals), interval_minutes=step // 60, counter=bits
    )
    assert (hours, reasons) == (pytest.approx(dict(enumerate(traffic)), rel=1e-6), [])


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("fault", ["reset", "misread", "missed", "swapped"])
def test_counter_fault_does_not_change_hourly_values(bits, fault):
    times, totals, traffic = make_counter_readings(300, bits, 10**6)
    order = list(range(len(times)))
    if fault == "reset":
        totals[305:] -= totals[305]
    elif fault == "misread":
        totals[305] = 0
    elif fault == "missed":
        del order[303:308]
    else:
        order[305:307] = 306, 305
    hours, reasons = aggregate_hours(
        make_poll_records(times[order], totals[order]), interval_minutes=5, counter=bits
    )
    assert (hours, reasons) == (pytest.approx(dict(enumerate(traffic)), rel=1e-3), [])


@pytest.mark.parametrize(("step", "bits", "size"), [(3600, 64, 10**4), (300, 32, 10**8)])
def test_undeclared_counter_is_rejected_until_declared(step, bits, size):
    times, totals, traffic = make_counter_readings(step, bits, size)
    totals = (totals + 10**6) % 2**bits
    shard = make_shard(interval_minutes=step // 60)
    result = shard.process_records(
        make_poll_records(times[:-30], totals[:-30])
        if step < SECONDS_PER_HOUR
        else make_poll_records(times[:40], totals[:40])
    )
    assert {rejection.reason for rejection in result.rejections} == {Reason.CUMULATIVE}
    assert len(result.forecasts) <= HOURS_PER_DAY
    assert not len(shard.forecast_latest())
    declared = load(
        dump_shard(shard), ModelSettings(interval_minutes=step // 60, counter=bits)
    ).shard
    assert declared.process_records(
        make_poll_records(times, totals)
    ).forecasts.actual == pytest.approx(traffic)


@pytest.mark.parametrize(
    "values",
    [1 + np.arange(99), 1.03 ** (np.arange(99) / HOURS_PER_DAY), np.arange(99) // 7, np.zeros(99)],
)
def test_smooth_growth_is_not_detected_as_counter(values):
    assert aggregate_hours(make_poll_records(np.arange(99) * SECONDS_PER_HOUR, values))[1] == []


def test_gap_spanning_night_is_not_detected_as_counter():
    table = make_daily_traffic(3 * HOURS_PER_DAY)[1]
    table[14 : 14 + HOURS_PER_DAY] = np.nan
    assert aggregate_hours(records_from_matrix(table))[1] == []


def test_quarantined_hourly_record_stays_hourly_when_quarter_hours_release_it():
    shard, table = make_shard(interval_minutes=15), np.full((HOURS_PER_DAY + 9, 1), 40.0)
    table[HOURS_PER_DAY : HOURS_PER_DAY + 8] = np.nan
    shard.process_records(replace(records_from_matrix(table), hourly=True), NEVER)
    assert shard.quarantined_record_count == 1
    quarters = records_from_matrix(
        np.full((16, 1), 10.0), MONDAY + len(table) * SECONDS_PER_HOUR, SECONDS_PER_HOUR // 4
    )
    assert shard.process_records(quarters).forecasts.actual.tolist() == [40] * 5


@pytest.mark.parametrize(
    ("name", "rollup"),
    [("GB/site", "sum"), ("calls/subscriber", "sum"), ("req/sec", "mean"), ("dl (B/s)", "mean")],
)
def test_only_per_second_units_infer_mean_rollup(name, rollup):
    assert make_shard(measures={name: {}}).settings.resolve_measure(name).rollup == rollup
