"""Plans of exports with several measures, and of cells that are renamed, retired or new."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import busyhour
from tests.busyhour.analysis.test_plan import FIRST_MONDAY, ID, TIME, VALUE, generate_daily_traffic
from tests.support.datasets import needs_real_traffic, read_dataset

pytestmark = pytest.mark.filterwarnings(
    "ignore:Not planned", "ignore:Rejected", "error::RuntimeWarning"
)
CELLS = [f"c{number}" for number in range(8)]
SITES = pl.DataFrame({"series_id": CELLS, "site": [*"AABBCCDD"]})


def generate_cells(weeks=40, yearly=2):
    return generate_daily_traffic(weeks, **dict.fromkeys(CELLS, yearly))


def is_in_last_days(rows, days):
    return rows["timestamp"].max() - timedelta(days=days) < TIME


def add_kpis(rows):
    random = np.random.default_rng(1)
    return rows.rename({"value": "dl_gb"}).with_columns(
        drop_rate=random.uniform(0.1, 0.5, len(rows)),
        rrc_success_rate=random.uniform(99.4, 99.8, len(rows)),
    )


def plan_measures(rows, **options):
    columns = [name for name in rows.columns if name not in ("series_id", "timestamp")]
    return busyhour.plan(rows, value_column=columns, **options)


def select_measure(table, measure):
    suffix = f"/{measure}"
    return table.filter(ID.str.ends_with(suffix)).with_columns(ID.str.strip_suffix(suffix))


def get_rows(ranking):
    return ranking.rows_by_key("series_id", named=True, unique=True)


def generate_hourly_kpis(**busy_throughputs):
    """Return ten weeks in which throughput is lowest at night, and traffic peaks at 20:00."""
    hours = np.arange(70 * 24)
    is_busy, noise = hours % 24 == 20, np.random.default_rng(0).normal(1, 0.01, len(hours))
    return pl.concat(
        pl.DataFrame(
            {
                "series_id": name,
                "timestamp": np.datetime64(FIRST_MONDAY, "us") + hours * np.timedelta64(1, "h"),
                "dl_gb": np.where(is_busy, 50, 10) * noise,
                "user_throughput": np.select([is_busy, hours % 24 == 3], [busy, 1], 90) * noise,
            }
        )
        for name, busy in busy_throughputs.items()
    )


@pytest.mark.parametrize("missing_days", [0, 17])
def test_other_measures_do_not_change_plan(missing_days):
    rows = generate_cells()
    is_missing = is_in_last_days(rows, missing_days)
    expected = busyhour.plan(rows.filter(~is_missing), 30, groups=SITES)
    kpis = add_kpis(rows).with_columns(dl_gb=pl.when(~is_missing).then("dl_gb"))
    actual = select_measure(plan_measures(kpis, weeks=20, groups=SITES), "dl_gb")
    expected = expected.filter(pl.col("week").is_in(actual["week"].implode()))
    assert_frame_equal(actual, expected, rel_tol=1e-4)


@needs_real_traffic
def test_real_volumes_keep_their_growth_beside_kpis():
    rows = read_dataset("lte_cells")
    expected = busyhour.plan(rows, ranking=True)["series_id", "growth", "must_carry"]
    actual = select_measure(plan_measures(add_kpis(rows), ranking=True), "dl_gb")
    assert_frame_equal(actual[expected.columns], expected, rel_tol=1e-4)
    assert expected["growth"].median() > 0.5


def test_utilisation_is_capped_and_averaged():
    rows = generate_cells().select(ID, TIME, (VALUE * 0.8).alias("PRB (%)"))
    plan = busyhour.plan(rows, groups=SITES)
    assert plan["upper"].max() == plan["forecast"].max() == 100
    curves = plan.pivot("series_id", index="week", values="forecast")
    np.testing.assert_allclose(curves["all"], curves[CELLS].mean_horizontal(), 1e-5)
    loads = dict(busyhour.plan(rows, groups=SITES, ranking=True)["series_id", "load"].rows())
    assert loads["site=A"] == pytest.approx((loads["c0"] + loads["c1"]) / 2, 0.01)


def test_needed_increase_of_utilisation_is_not_capped():
    rows = generate_cells()
    options = {"capacities": dict.fromkeys(CELLS, 100), "threshold": 80, "ranking": True}
    capped = busyhour.plan(rows.select(ID, TIME, (VALUE * 0.8).alias("PRB (%)")), **options)
    uncapped = busyhour.plan(rows.with_columns(VALUE * 0.8), **options)
    assert capped["must_carry"].max() == 100
    expected = uncapped.sort(ID)["must_carry"] / 80 - 1
    np.testing.assert_allclose(capped.sort(ID)["needed_increase"], expected, atol=0.002)


def test_state_gives_busy_hour_loads_new_series_and_stopped_series():
    rows = generate_hourly_kpis(old=20, new=8, stopped=4)
    rows = rows.filter(
        (ID != "new") | is_in_last_days(rows, 8), (ID != "stopped") | ~is_in_last_days(rows, 10)
    ).filter(~is_in_last_days(rows, 2), (ID != "new") | (TIME.dt.weekday() != 4))
    floors = {f"{cell}/user_throughput": 10 for cell in ("old", "new", "stopped")}
    records = rows.unpivot(index=["series_id", "timestamp"]).sort(TIME)
    records = records.select(ID + "/" + pl.col("variable"), TIME, VALUE)
    forecaster = busyhour.Forecaster(measures={"dl_gb": {}, "user_throughput": {}}).update(records)
    ranking = forecaster.plan(capacities=floors, ranking=True)
    assert ranking["cell"].to_list() == ["new", "old"]
    np.testing.assert_allclose(ranking["load"], [8, 20], 0.02)


def test_growth_override_applies_to_traffic_only():
    rows = add_kpis(generate_cells(12))
    growth = dict(plan_measures(rows, growth=30, ranking=True)["series_id", "growth"].rows())
    assert growth["c0/dl_gb"] == pytest.approx(0.3)
    assert abs(growth["c0/drop_rate"]) < 0.05
    assert abs(growth["c0/rrc_success_rate"]) < 0.001
    with pytest.raises(ValueError, match="measure type is quality"):
        plan_measures(rows, growth={"c0/rrc_success_rate": -5})


def test_throughput_floor_is_taken_in_busy_hour_and_ranks_slowest_first():
    rows = generate_hourly_kpis(fast=60, slow=8, slowest=4, medium=20)
    floors = {f"{cell}/user_throughput": 10 for cell in rows["series_id"].unique()}
    ranking = plan_measures(rows, capacities=floors, threshold=50, ranking=True)
    assert ranking["cell"].to_list() == ["slowest", "slow", "medium", "fast"]
    np.testing.assert_allclose(ranking["load"], [4, 8, 20, 60], 0.02)
    assert ranking["overload_week"].is_null().to_list() == [False, False, True, True]
    assert (ranking["must_carry"] < ranking["peak"]).all()
    assert ranking["needed_capacity"].is_null().all()


def test_quality_without_traffic_is_taken_at_daily_minimum():
    rows = generate_hourly_kpis(a=60).drop("dl_gb")
    assert busyhour.plan(rows, ranking=True)["load"].item() == pytest.approx(1, 0.02)


@pytest.mark.parametrize("maximum", [1, 100])
def test_success_rate_is_planned_by_its_failures(maximum):
    failures = generate_daily_traffic(104, steady=1, worsening=3)
    rows = failures.select(ID, TIME, success_rate=maximum * (1 - VALUE / 20_000))
    floors = dict.fromkeys(["steady", "worsening"], 0.99 * maximum)
    ranked = get_rows(busyhour.plan(rows, capacities=floors, ranking=True))
    assert ranked["worsening"]["overload_week"]
    assert ranked["worsening"]["growth"] < 0
    assert ranked["steady"]["exceed_chance"] < 0.1
    plan = busyhour.plan(rows)
    assert plan["lower"].le(plan["forecast"]).all()
    assert plan["upper"].is_between(plan["forecast"], maximum).all()


def test_ranking_has_one_row_per_cell_with_its_first_limit():
    rows = generate_hourly_kpis(full=60, slow=8, healthy=60, unrated=60)
    limits = {f"{cell}/user_throughput": 10 for cell in ("full", "slow", "healthy")}
    limits |= {"full/dl_gb": 55, "slow/dl_gb": 500, "healthy/dl_gb": 100}
    ranking = plan_measures(rows, capacities=limits, threshold=80, ranking=True)
    assert ranking["cell"].to_list()[2:] == ["healthy", "unrated"]
    assert {*ranking["series_id", "cell", "measure"].rows()[:2]} == {
        ("full/dl_gb", "full", "dl_gb"),
        ("slow/user_throughput", "slow", "user_throughput"),
    }


@pytest.mark.parametrize("days", [3, 4, 5, 6, 7, 10, 18, 70])
@pytest.mark.parametrize("cut_days", [0, 4])
def test_undeclared_renames_are_counted_once(days, cut_days):
    rows = generate_cells()
    rows = rows.filter(~is_in_last_days(rows, cut_days))
    is_renamed = ID.is_in(CELLS[:4]) & is_in_last_days(rows, days)
    renamed = rows.with_columns(series_id=pl.when(is_renamed).then(ID + "x").otherwise(ID))
    sites = pl.concat([SITES, SITES[:4].with_columns(ID + "x")])
    expected = get_rows(busyhour.plan(rows, groups=SITES, ranking=True))
    actual = get_rows(busyhour.plan(renamed, groups=sites, ranking=True))
    for name in "all", "site=A", "c7":
        assert actual[name]["load"] == pytest.approx(expected[name]["load"], 0.05)
        assert actual[name]["peak"] == pytest.approx(expected[name]["peak"], 0.08)
        assert actual[name]["growth"] == pytest.approx(expected[name]["growth"], 0.05)
    assert ("c0" in actual) == (days < 7)


def test_retired_cell_is_reported_and_affects_nothing():
    rows = generate_cells()
    options = {"groups": SITES, "capacities": dict.fromkeys(CELLS, 90), "ranking": True}
    with pytest.warns(UserWarning, match="no record in the last 7 days: 1 series, such as 'c0'"):
        actual = busyhour.plan(rows.filter((ID != "c0") | ~is_in_last_days(rows, 42)), **options)
    with pytest.warns(UserWarning, match="ids with no traffic"):
        expected = busyhour.plan(rows.filter(ID != "c0"), **options)
    assert_frame_equal(actual, expected, rel_tol=1e-4)


def test_retired_cells_that_report_zeros_do_not_flatten_growth():
    rows = generate_cells()
    is_retired = ID.is_in(CELLS[:4])
    zeroed = rows.with_columns(VALUE * ~(is_retired & is_in_last_days(rows, 70)))
    plan = busyhour.plan(zeroed)
    assert plan.filter(is_retired)["upper"].max() == 0
    assert_frame_equal(plan.filter(~is_retired), busyhour.plan(rows.filter(~is_retired)))


@pytest.mark.parametrize("moved_share", [0, 0.5, 1])
def test_missing_member_is_filled_only_as_far_as_total_fell(moved_share):
    rows = generate_cells(yearly=1)
    is_gap = is_in_last_days(rows, 35) & ~is_in_last_days(rows, 7)
    factor = 1 + moved_share * (is_gap & (ID == "c1"))
    rows = rows.with_columns(VALUE * factor).filter(~is_gap | (ID != "c0"))
    ranked = get_rows(busyhour.plan(rows, groups=SITES, ranking=True))
    assert ranked["site=A"]["load"] == pytest.approx(200, 0.03)


@pytest.mark.parametrize("cut_days", [0, 4])
def test_six_day_old_site_is_planned_from_peers(cut_days):
    rows = generate_cells()
    rows = rows.filter(~is_in_last_days(rows, cut_days))
    rows = rows.filter((ID != "c0") | is_in_last_days(rows, 6))
    ranked = get_rows(busyhour.plan(rows, capacities={"c0": 119}, ranking=True))
    assert ranked["c0"]["load"] == pytest.approx(100, 0.04)
    assert ranked["c0"]["growth"] == pytest.approx(ranked["c1"]["growth"], 0.1)
    assert ranked["c0"]["overload_week"]
