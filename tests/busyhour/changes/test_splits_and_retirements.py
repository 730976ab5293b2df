"""Successors start at their own level, and ended cells leave every result."""

import numpy as np
import polars as pl
import pytest

import busyhour
from busyhour import Forecaster
from busyhour.stream.records import concat_forecasts
from tests.support.changes import (
    get_time,
    make_changes,
    make_frame,
    scale_hours,
    select_hours,
    split_cell,
)
from tests.support.traffic import (
    assert_forecasts_equal,
    make_office_traffic,
    make_shard,
    records_from_matrix,
    slice_records,
)

SHARES = [{"a": 0.3, "b": 0.7}, {"c0": 0.4, "b": 0.6}]


def make_split(days, shares, split_day):
    original = make_frame(days)
    changes = make_changes(*((split_day, "split", "c0", name) for name in shares))
    return original, split_cell(original, "c0", shares, split_day), changes


def sum_forecasts(table):
    return dict(table.group_by("series_id").agg(pl.col("forecast").sum()).iter_rows())


@pytest.mark.parametrize("shares", SHARES)
@pytest.mark.parametrize(
    ("split_day", "days"), [(30, 30.25), (30, 32.9), (30.6, 34), (30.9, 33), (30, 40)]
)
def test_successors_have_the_parents_shape_at_their_own_level(shares, split_day, days):
    original, traffic, changes = make_split(days, shares, split_day)
    expected, actual = Forecaster().update(original), Forecaster(changes=changes).update(traffic)
    parent = expected.forecast("c0")["forecast"].to_numpy()
    for name, share in shares.items():
        error = abs(actual.forecast(name)["forecast"].to_numpy() - share * parent).sum()
        assert error < 0.1 * share * parent.sum()
    assert {*actual.forecast()["series_id"]} == {*shares, *(f"c{n}" for n in range(1, 8))}
    assert actual.alarms().is_empty() and actual.incidents().is_empty()
    np.testing.assert_allclose(actual.totals()["mean"], expected.totals()["mean"], rtol=0.03)


def test_successor_raises_an_alarm_on_its_third_day():
    _, traffic, changes = make_split(33, SHARES[0], 30)
    traffic = scale_hours(traffic, select_hours("a", 32.4), 0.1)
    alarms = Forecaster(changes=changes).update(traffic).alarms()
    assert alarms.select("series_id", "kind", "end").rows() == [("a", "drop", None)]


@pytest.mark.parametrize(("shares", "age_days"), [(SHARES[0], 2), (SHARES[1], 18)])
@pytest.mark.parametrize("source", ["file", "state", "declared_late"])
def test_plan_has_the_new_level_at_once(shares, age_days, source):
    original, traffic, changes = make_split(84, shares, 84 - age_days)
    if source == "file":
        plan = busyhour.plan(traffic, 4, changes=changes)
    else:
        Forecaster(changes=changes if source == "state" else None).update(traffic).save("state")
        plan = Forecaster.load("state", changes=changes).plan(4)
    actual, expected = sum_forecasts(plan), sum_forecasts(busyhour.plan(original, 4))
    parent = expected.pop("c0")
    expected |= {name: share * parent for name, share in shares.items()}
    assert actual == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("keeps_reporting", [False, True])
def test_retired_cell_raises_no_alarm_and_leaves_totals_and_plans(keeps_reporting):
    original = make_frame(66)
    traffic = scale_hours(original, select_hours("c0", 63), 0)
    traffic = traffic if keeps_reporting else traffic.filter(pl.col("dl_gb") > 0)
    changes = make_changes((63, "retire", "c0", None))
    actual = Forecaster(changes=changes).update(traffic)
    expected = Forecaster().update(original.filter(pl.col("series_id") != "c0"))
    assert actual.alarms().is_empty() and actual.incidents().is_empty()
    np.testing.assert_allclose(actual.totals()["mean"], expected.totals()["mean"], rtol=0.02)
    for table in actual.forecast(), actual.plan(4), busyhour.plan(traffic, 4, changes=changes):
        assert {*table["series_id"]} == {f"c{number}" for number in range(1, 8)}


@pytest.mark.parametrize("is_declared_late", [False, True])
def test_retirement_closes_an_open_alarm(is_declared_late):
    traffic = make_frame(22).filter(~select_hours("c0", 19))
    changes = make_changes((20, "retire", "c0", None))
    Forecaster(changes=None if is_declared_late else changes).update(traffic).save("state")
    alarms = Forecaster.load("state", changes=changes).alarms()
    assert alarms.select("series_id", "kind").rows() == [("c0", "silent")]
    assert alarms["end"][0] == get_time(22 if is_declared_late else 20)


def test_retired_cells_are_not_silent_members_of_their_site():
    groups = pl.DataFrame({"series_id": [f"c{n}" for n in range(8)], "site": [*"AAAABBBB"]})
    changes = make_changes((22, "retire", "c0", None), (22, "retire", "c1", None))
    traffic = make_frame(25).filter(~select_hours("c2", 24.2))
    incidents = Forecaster(changes=changes, groups=groups).update(traffic).incidents(get_time(22))
    assert incidents.select("scope", "kind", "series_count").rows() == [("c2", "silent", 1)]


def test_output_does_not_depend_on_batches_or_restarts():
    matrix = make_office_traffic(24 * 14, 6)[0]
    matrix[: 24 * 10, 4:], matrix[24 * 9 :, 1] = np.nan, np.nan
    rows = (10, "split", "s0", "s4"), (10, "split", "s0", "s5"), (11, "retire", "s1", None)
    settings, records = {"changes": make_changes(*rows).to_dicts()}, records_from_matrix(matrix)
    expected = make_shard(**settings).process_records(records)
    shard, results = make_shard(**settings), []
    for start in range(0, len(records), 37):
        results.append(shard.process_records(slice_records(records, start, start + 37)))
        shard = type(shard).restore_state(shard.settings, shard.export_state())
    forecasts = concat_forecasts([result.forecasts for result in results], records.names)
    assert_forecasts_equal(forecasts, expected.forecasts)
    assert [alarm for result in results for alarm in result.alarms] == expected.alarms != []
