"""A declared rename changes nothing but the id. The oracle is the traffic with no rename."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import busyhour
from busyhour import Forecaster
from tests.support.changes import (
    get_time,
    make_changes,
    make_frame,
    rename_cell,
    scale_hours,
    select_hours,
)
from tests.support.cli import run_cli

DAYS, MEASURES = 66, ["dl_gb", "ul_gb"]
GROUPS = pl.DataFrame({"series_id": [f"c{n}" for n in range(8)], "site": [*"AABBCCDD"]})


def make_renamed_traffic(seed, measures=MEASURES):
    """Return traffic with an outage across a rename, the same with chained renames, and those."""
    rng = np.random.default_rng(seed)
    original, rows, final_ids = make_frame(DAYS, seed=seed, measures=measures), [], {}
    cells = [f"c{number}" for number in rng.choice(8, 3, replace=False)]
    days = {cell: np.sort(rng.choice(range(40, DAYS - 1, 2), 2, replace=False)) for cell in cells}
    first_day = int(days[cells[0]][0])
    renamed = original = scale_hours(
        original, select_hours(cells[0], first_day - 0.5, first_day + 0.7), 0
    )
    for cell in cells:
        for step, day in enumerate(days[cell].tolist()):
            # The ids keep their order, which decides the order of an hour's records.
            old_id, final_ids[cell] = final_ids.get(cell, cell), f"{cell}-v{step}"
            renamed = rename_cell(renamed, old_id, final_ids[cell], day + rng.integers(24) / 24)
            rows.append((day, "rename", old_id, final_ids[cell]))
    return original, renamed, make_changes(*rows), final_ids


def strip_versions(table):
    return table.with_columns(pl.col(pl.String).str.replace_all(r"-v\d", ""))


def get_results(forecaster):
    capacities = {f"c{number}/dl_gb": 150 for number in range(8)}
    return {
        "forecast": forecaster.forecast(),
        "alarms": forecaster.alarms(),
        "incidents": forecaster.incidents(),
        "peaks": forecaster.peaks(capacities),
        "totals": forecaster.totals(GROUPS),
        "plan": forecaster.plan(8, groups=GROUPS, capacities=capacities),
    }


@pytest.mark.parametrize(("seed", "update_days"), [(0, []), (1, [45.5]), (2, [30, 45.5, 52, 60])])
def test_declared_renames_change_only_the_id(seed, update_days):
    original, renamed, changes, final_ids = make_renamed_traffic(seed)
    expected = get_results(Forecaster(groups=GROUPS).update(original, value_column=MEASURES))
    forecaster = Forecaster(changes=changes, groups=GROUPS)
    for start, end in zip([0, *update_days], [*update_days, DAYS], strict=True):
        in_period = pl.col("timestamp").is_between(get_time(start), get_time(end), "left")
        forecaster.update(renamed.filter(in_period), value_column=MEASURES).save("state")
        forecaster = Forecaster.load("state")
    actual = get_results(forecaster)
    assert len(expected["alarms"])
    assert {f"{name}/ul_gb" for name in final_ids.values()} < {*actual["forecast"]["series_id"]}
    assert not {f"{name}/dl_gb" for name in final_ids} & {*actual["alarms"]["series_id"]}
    for name, table in actual.items():
        assert_frame_equal(strip_versions(table), expected[name])


@pytest.mark.parametrize("command", ["plan", "cluster", "totals"])
def test_commands_follow_renames(command):
    original, renamed, changes, _ = make_renamed_traffic(3, ["dl_gb"])
    for name, table in ("original", original), ("renamed", renamed), ("changes", changes):
        table.write_csv(f"{name}.csv")
    run_cli(command, "original.csv", "--out", "expected.csv")
    run_cli(command, "renamed.csv", "--changes", "changes.csv", "--out", "actual.csv")
    assert_frame_equal(strip_versions(pl.read_csv("actual.csv")), pl.read_csv("expected.csv"))


def test_rename_declared_between_two_runs_changes_only_the_id():
    original = make_frame(20)
    renamed, is_early = rename_cell(original, "c1", "c1-v0", 15), pl.col("timestamp") < get_time(15)
    make_changes((15, "rename", "c1", "c1-v0")).write_csv("changes.csv")
    original.write_csv("all.csv")
    renamed.filter(is_early).write_csv("early.csv")
    renamed.filter(~is_early).write_csv("late.csv")
    run_cli("forecast", "all.csv", "--out", "expected.csv")
    run_cli("forecast", "early.csv", "--state", "state", "--out", "first.csv")
    run_cli(
        "forecast",
        "late.csv",
        "--state",
        "state",
        "--changes",
        "changes.csv",
        "--out",
        "actual.csv",
    )
    assert_frame_equal(strip_versions(pl.read_csv("actual.csv")), pl.read_csv("expected.csv"))


@pytest.mark.parametrize("days_late", [0.3, 3, 35])
def test_rename_declared_after_the_new_id_was_stored_joins_both_histories(days_late):
    original = make_frame(70 + days_late)
    Forecaster().update(rename_cell(original, "c1", "c1-v0", 70)).save("state")
    actual = Forecaster.load("state", changes=make_changes((70, "rename", "c1", "c1-v0")))
    expected = Forecaster().update(original)
    for get_table in Forecaster.forecast, Forecaster.plan:
        tables = strip_versions(get_table(actual)), get_table(expected)
        assert_frame_equal(*(table.select("series_id") for table in tables))
        np.testing.assert_allclose(tables[0]["forecast"], tables[1]["forecast"], rtol=0.1)
    assert actual.alarms()["end"].null_count() == 0
    weeks = (f._engine.shard.get_weekly_loads().loads for f in (actual, expected))
    np.testing.assert_allclose(*weeks, rtol=1e-5)


def test_rename_after_the_traffic_has_no_effect_yet():
    forecaster = Forecaster(changes=make_changes((3, "rename", "c0", "new"))).update(
        make_frame(3, 1)
    )
    assert {*forecaster.forecast()["series_id"]} == {"c0"}
    forecaster.update_one("new", get_time(3), 20)
    assert {*forecaster.forecast()["series_id"]} == {"new"}


def test_swapped_and_reused_ids_keep_their_own_cells():
    original = make_frame(70, 3)
    swapped = rename_cell(rename_cell(original, "c0", "swap", 65), "c1", "c0", 65)
    renamed = rename_cell(rename_cell(swapped, "swap", "c1", 65), "c2", "d", 30)
    reused = original.filter(select_hours("c2", 40)).with_columns(dl_gb=1000.0)
    changes = make_changes(
        (65, "rename", "c0", "c1"), (65, "rename", "c1", "c0"), (30, "rename", "c2", "d")
    )
    actual = busyhour.plan(pl.concat([renamed, reused]), 1, changes=changes)
    loads = dict(actual.select("series_id", "forecast").iter_rows())
    expected = busyhour.plan(original, 1)["forecast"].to_list()
    assert [loads[name] for name in ("c1", "c0", "d", "c2")] == pytest.approx(
        [*expected, 1000], rel=0.03
    )
