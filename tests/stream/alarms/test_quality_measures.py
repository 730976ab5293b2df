"""Alarms on `quality` and `error` measures, and the separation of measures."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from busyhour.stream.records import NEVER
from tests.support.datasets import needs_real_traffic, read_dataset
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    detect_alarms,
    make_daily_traffic,
    make_shard,
    records_from_matrix,
)

ONSET = 3 * HOURS_PER_WEEK + 16
END = ONSET + 2 * HOURS_PER_DAY


def make_failure_shares(attempts_per_unit=100):
    """Return the failed share of attempts that follow a daily cycle, at a probability of 0.4%."""
    attempts = (make_daily_traffic(5 * HOURS_PER_WEEK, 4)[0] * attempts_per_unit).astype(int)
    return np.random.default_rng(0).binomial(attempts, 0.004) / attempts


@pytest.mark.parametrize("ceiling", [1, 100])
def test_falling_success_rate_is_one_drop_with_means(ceiling):
    failures = make_failure_shares()
    failures[ONSET:END, 0] += 0.116
    (alarm,) = detect_alarms(ceiling * (1 - failures), measure_type="quality")
    assert (alarm.series_id, alarm.kind, alarm.end) == ("s0", "drop", END)
    assert ONSET - 1 <= alarm.start <= ONSET < alarm.raised <= ONSET + 2
    assert (alarm.expected, alarm.actual) == pytest.approx((0.996 * ceiling, 0.88 * ceiling), 0.003)


def test_rising_drop_rate_is_one_rise_with_means():
    failures = make_failure_shares()
    failures[ONSET:END, 0] *= 5
    (alarm,) = detect_alarms(failures, measure_type="error")
    assert (alarm.kind, alarm.end) == ("rise", END)
    assert (alarm.expected, alarm.actual) == pytest.approx((0.004, 0.02), 0.1)


@pytest.mark.parametrize("measure_type", ["quality", "error"])
def test_improvement_and_return_to_normal_raise_no_alarm(measure_type):
    failures = make_failure_shares()
    failures[ONSET : ONSET + 5 * HOURS_PER_DAY, 0] = 0
    values = failures if measure_type == "error" else 1 - failures
    assert not detect_alarms(values, measure_type=measure_type)


def test_single_hour_with_few_attempts_raises_no_alarm():
    failures = make_failure_shares()
    failures[ONSET, 0] = 1 / 2
    assert not detect_alarms(1 - failures, measure_type="quality")


def test_hour_with_no_errors_does_not_delay_a_severe_rise():
    failures = make_failure_shares()
    failures[ONSET:END, 0] *= 10
    failures[ONSET + 2 : END : 3, 0] = 0
    alarm = detect_alarms(failures, measure_type="error")[0]
    assert (alarm.kind, alarm.raised) == ("rise", ONSET + 1)


def test_silent_quality_measure_expects_its_mean():
    values = 1 - make_failure_shares()
    values[ONSET:END, 0] = np.nan
    (alarm,) = detect_alarms(values, measure_type="quality")
    assert (alarm.kind, alarm.expected) == ("silent", pytest.approx(0.996, 0.005))


def test_peers_of_another_measure_do_not_explain_drop():
    matrix = make_daily_traffic(4 * HOURS_PER_WEEK, 40, noise=0.02)[0]
    matrix[ONSET:END] *= 0.72

    def list_dropped_series(last_measure):
        records = records_from_matrix(matrix)
        records.names[:] = [*(f"{index}/dl" for index in range(39)), f"39/{last_measure}"]
        shard = make_shard(measures={"dl": {}, "ul": {}}, alarm_peers="shard")
        alarms = shard.process_records(records, NEVER).alarms
        return [alarm.series_id for alarm in alarms if alarm.kind == "drop"]

    assert "39/dl" not in list_dropped_series("dl")
    assert "39/ul" in list_dropped_series("ul")


def detect_value_alarms(values, name):
    """Return the alarms of the measure `name` for `values`, other than those for its real gaps."""
    return [alarm for alarm in detect_alarms(values, value_name=name) if alarm.kind != "silent"]


def read_kpi(name):
    """Return a KPI of lte_kpis as (hours, cells), and each cell's twelve busiest hours of day."""
    table = read_dataset("lte_kpis").sort("timestamp", "series_id")
    table = table.filter(pl.col(name).count().over("series_id") > HOURS_PER_WEEK)
    assert table["timestamp"].unique().sort().diff().max() == timedelta(hours=1)
    values, traffic = (
        table[column].to_numpy().reshape(-1, table["series_id"].n_unique())
        for column in (name, "DL_TRAFFIC_VOLUME")
    )
    daily_profiles = np.nanmean(traffic.reshape(-1, HOURS_PER_DAY, traffic.shape[1]), axis=0)
    return values, daily_profiles.argsort(axis=0)[12:]


@needs_real_traffic
def test_each_real_measure_raises_few_alarms():
    for name in read_dataset("lte_kpis").columns[2:]:
        values, _ = read_kpi(name)
        alarms = detect_value_alarms(values, name)
        alarm_count = sum(alarm.raised >= 2 * HOURS_PER_WEEK for alarm in alarms)
        assert alarm_count / values[2 * HOURS_PER_WEEK :].size * 720 <= 1.5, name


def find_detected_faults(values, name, starts, change):
    """Return whether each (cell, hour) of `starts` has an alarm within three hours of `change`."""
    changed = values.copy()
    for cell, start in starts:
        changed[start : start + 8, cell] = change(values[start : start + 8, cell])
    raised = {(alarm.series_id, alarm.raised) for alarm in detect_value_alarms(changed, name)}
    return [
        any((f"s{cell}", start + offset) in raised for offset in range(3)) for cell, start in starts
    ]


@needs_real_traffic
def test_faults_in_real_kpis_are_caught_within_three_hours_and_improvements_are_not():
    faults = {
        "RRC_SR_RATIO": (lambda value: value - 0.03, np.ones_like),
        "E_RAB_DR_RATIO": (lambda value: value * 5, np.zeros_like),
        "DL_THROUGHPUT_RATIO": (lambda value: value / 2, lambda value: value * 2),
    }
    rng, caught = np.random.default_rng(10), []
    for name, (degrade, improve) in faults.items():
        values, busy_hours = read_kpi(name)
        for first_day in range(16, 32):
            starts = [
                (cell, HOURS_PER_DAY * day + rng.choice(busy_hours[:, cell]))
                for cell in range(values.shape[1])
                for day in range(first_day, 68, 18)
            ]
            caught += find_detected_faults(values, name, starts, degrade)
            if first_day % 4 == 0:
                assert not any(find_detected_faults(values, name, starts, improve))
    assert np.mean(caught) >= 0.9
