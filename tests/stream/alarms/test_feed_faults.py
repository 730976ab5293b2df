"""Faults of the feed itself: a collector that repeats its last value, and a change of unit."""

import numpy as np
import pytest

from busyhour.stream.records import NEVER, EvidenceStatus
from busyhour.stream.snapshot import dump_shard, load
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    MONDAY,
    SECONDS_PER_HOUR,
    assert_forecasts_equal,
    compute_relative_error,
    detect_alarms,
    forecast_matrix,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
    records_from_tuples,
    slice_records,
    to_hour_offsets,
)

ONSET = 3 * HOURS_PER_WEEK + 13
SERIES_COUNT = 6


def make_traffic():
    return make_daily_traffic(5 * HOURS_PER_WEEK, SERIES_COUNT)


def repeat_last_value(matrix, start, stop, series_count=1):
    matrix[start:stop, :series_count] = matrix[start - 1, :series_count]
    return matrix


@pytest.mark.parametrize("series_count", [1, SERIES_COUNT])
@pytest.mark.parametrize("duration", [8, 10 * HOURS_PER_DAY])
def test_repeated_value_is_one_stuck_alarm_and_is_not_learned(series_count, duration):
    matrix, noiseless = make_traffic()
    end = ONSET + duration
    alarms = detect_alarms(repeat_last_value(matrix, ONSET, end, series_count))
    assert [(a.series_id, a.kind, a.start, a.end, a.closed_by) for a in alarms] == [
        (f"s{index}", "stuck", ONSET, end, "recovery") for index in range(series_count)
    ]
    assert max(alarm.raised for alarm in alarms) <= ONSET + 3
    assert alarms[0].actual == pytest.approx(matrix[ONSET:end, 0].sum())
    assert alarms[0].expected == pytest.approx(noiseless[ONSET:end, 0].sum(), rel=0.05)
    assert compute_relative_error(forecast_matrix(matrix), noiseless, range(ONSET, end + 24)) < 0.04


def test_repeated_quarter_hours_raise_stuck_alarm():
    matrix = make_traffic()[0].repeat(4, axis=0) / 4
    repeat_last_value(matrix, 4 * ONSET + 2, 4 * (ONSET + HOURS_PER_DAY))
    result = make_shard(interval_minutes=15).process_records(records_from_matrix(matrix, step=900))
    closed = [alarm for alarm in to_hour_offsets(result.alarms) if alarm.end]
    assert [(alarm.kind, alarm.start, alarm.end) for alarm in closed] == [
        ("stuck", ONSET + 1, ONSET + HOURS_PER_DAY)
    ]


def test_constant_saturated_and_idle_series_raise_no_stuck_alarm():
    matrix, _ = make_traffic()
    matrix[:, 0] = np.where(np.arange(len(matrix)) % 100, 7, 9)
    matrix[:, 1] = matrix[:, 1].clip(np.quantile(matrix[:, 1], 0.4))
    matrix[:, 2] = np.random.default_rng(0).poisson(matrix[:, 2] / 50)
    matrix[:, 3] *= 850 / matrix[:, 3].max()
    matrix[ONSET : ONSET + 48, 3:] = 900, 0, 0.5
    assert "stuck" not in {alarm.kind for alarm in detect_alarms(matrix)}


def test_correction_withdraws_stuck_alarm():
    matrix = repeat_last_value(make_traffic()[0], ONSET, None)
    (alarm,) = detect_alarms(matrix[: ONSET + 9])
    shard = make_shard()
    shard.process_records(records_from_matrix(matrix[: alarm.raised + 1]), NEVER)
    correction = records_from_tuples(("s0", alarm.raised, make_traffic()[0][alarm.raised, 0]))
    alarms = shard.process_records(correction).alarms
    assert [(alarm.kind, alarm.closed_by) for alarm in alarms] == [("stuck", "correction")]


def test_resent_stuck_hours_stay_out_of_history():
    records = records_from_matrix(repeat_last_value(make_traffic()[0], ONSET, ONSET + 20))
    shard = make_shard()
    shard.process_records(records, NEVER)
    shard.process_records(slice_records(records, ONSET * SERIES_COUNT, len(records)), NEVER)
    times = MONDAY + SECONDS_PER_HOUR * np.arange(ONSET, ONSET + 20)
    assert np.isnan(shard.get_traffic(times)[:, 0]).all()


@pytest.mark.parametrize("factor", [1e-6, 1e-3, 8e-6, 1e6])
def test_unit_change_is_one_rescaled_alarm_with_its_factor(factor):
    matrix, noiseless = make_traffic()
    matrix[ONSET:] *= factor
    alarms = detect_alarms(matrix)
    assert [(a.kind, a.start, a.closed_by) for a in alarms] == [
        ("rescaled", ONSET, "new_normal")
    ] * SERIES_COUNT
    assert [alarm.actual / alarm.expected for alarm in alarms] == pytest.approx(
        [factor] * SERIES_COUNT, rel=1e-5
    )
    origins = range(ONSET + 12, ONSET + HOURS_PER_WEEK)
    assert compute_relative_error(forecast_matrix(matrix), noiseless * factor, origins) < 0.04


def test_weekly_loads_are_converted_to_new_unit():
    matrix = make_daily_traffic(8 * HOURS_PER_WEEK)[0]
    mixed = matrix.copy()
    mixed[: -HOURS_PER_WEEK + 13] *= 1e6
    loads = []
    for traffic in mixed, matrix:
        shard = make_shard()
        shard.process_records(records_from_matrix(traffic), NEVER)
        loads.append(shard.get_weekly_loads().loads)
    np.testing.assert_allclose(*loads, rtol=1e-4)


def test_return_to_old_unit_closes_rescaled_alarm():
    matrix, _ = make_traffic()
    matrix[ONSET : ONSET + 16, 0] *= 1e-6
    (alarm,) = detect_alarms(matrix)
    assert (alarm.kind, alarm.end, alarm.closed_by) == ("rescaled", ONSET + 16, "recovery")


@pytest.mark.parametrize("fault", ["zero", "hundredth", "constant", "flat", "one hour"])
def test_deep_outage_stays_drop(fault):
    matrix, _ = make_traffic()
    hours = matrix[ONSET : ONSET + (1 if fault == "one hour" else 48), 0]
    noise = np.random.default_rng(0).lognormal(0, 0.1, len(hours))
    hours[:] = {
        "zero": 0,
        "hundredth": hours / 100,
        "constant": hours[0] / 1000,
        "flat": hours[0] / 1000 * noise,
        "one hour": hours / 1000,
    }[fault]
    (alarm,) = detect_alarms(matrix)
    assert (alarm.kind, alarm.start, alarm.end) == ("drop", ONSET, ONSET + len(hours))
    assert alarm.raised <= ONSET + {"zero": 0, "hundredth": 0, "flat": 4}.get(fault, 1)


def test_feed_faults_are_excluded_from_evidence_and_survive_restores():
    matrix = repeat_last_value(make_traffic()[0][: ONSET + 50], ONSET, ONSET + 30)
    matrix[ONSET:, 1] *= 1e-6
    records = records_from_matrix(matrix)
    expected = make_shard().process_records(records)
    rows = np.concatenate([chunk.rows for chunk in expected.evidence])
    is_excluded = (rows["status"] == EvidenceStatus.EXCLUDED).reshape(matrix.shape)[ONSET:]
    assert is_excluded[:30, 0].all()
    assert is_excluded[:3, 1].all()
    assert not is_excluded[30:].any()

    shard, results = make_shard(), []
    stops = [*range(ONSET * SERIES_COUNT, len(records), 17), len(records)]
    for start, stop in zip([0, *stops], stops, strict=False):
        results.append(shard.process_records(slice_records(records, start, stop)))
        shard = load(dump_shard(shard)).shard
    assert [alarm for result in results for alarm in result.alarms] == expected.alarms
    assert_forecasts_equal([result.forecasts for result in results], expected.forecasts)
