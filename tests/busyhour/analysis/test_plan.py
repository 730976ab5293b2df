from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import poisson

from busyhour import Forecaster
from tests.support.cli import run_cli
from tests.support.datasets import simulate_frame

VALUE, TIME, ID = pl.col("value"), pl.col("timestamp"), pl.col("series_id")
FIRST_MONDAY = date(2023, 1, 2)


def generate_daily_traffic(weeks, **yearly):
    """Return daily series that end near 100, with the growth factors per year in `yearly`."""
    random, days = np.random.default_rng(0), np.arange(7 * weeks)
    return pl.concat(
        pl.DataFrame(
            {
                "series_id": name,
                "timestamp": np.datetime64(FIRST_MONDAY) + days,
                "value": random.normal(100, 3, len(days)) * factor ** ((days - days[-1]) / 364),
            }
        )
        for name, factor in yearly.items()
    )


def run_plan(rows, *options):
    rows.write_parquet("in.parquet")
    run_cli("plan", "in.parquet", "--out", "out.parquet", *options)
    return pl.read_parquet("out.parquet")


def read_ranking():
    table = pl.read_csv("out.ranking.csv", try_parse_dates=True)
    return table.rows_by_key("series_id", named=True, unique=True)


def write_inventory(**columns):
    pl.DataFrame(columns).write_csv("inventory.csv")
    return "inventory.csv"


@pytest.mark.parametrize(("weeks", "zone"), [(104, "Europe/Rome"), (10, "Asia/Kolkata")])
def test_hourly_daily_and_state_inputs_give_same_plan(weeks, zone):
    rows = simulate_frame(3, 7 * weeks).with_columns(TIME.dt.replace_time_zone(None))
    rows = rows.with_columns(
        TIME.dt.replace_time_zone(zone, ambiguous="latest", non_existent="null")
    )
    first, day = rows["series_id"][0], TIME.dt.date()
    gap = (first == ID) & (TIME.dt.ordinal_day() % 50 < 9)
    rows = rows.drop_nulls().filter(~gap, pl.int_range(pl.len()) % 11 > 0)
    in_zone = "--timezone", zone
    expected = run_plan(rows, *in_zone)
    assert len(expected) == 3 * 52

    peaks = rows.group_by(ID, day).agg(VALUE.max())
    assert_frame_equal(run_plan(peaks, *in_zone), expected, rel_tol=1e-4)

    for chunk in rows[:-1000], rows[-1000:]:
        chunk.write_parquet("chunk.parquet")
        run_cli("forecast", "chunk.parquet", *in_zone, "--state", "state", "--out", "next.csv")
    run_cli("plan", "--state", "state", "--out", "stored.parquet")
    assert_frame_equal(pl.read_parquet("stored.parquet"), expected, rel_tol=1e-4)
    assert_frame_equal(Forecaster.load("state").plan(), expected, rel_tol=1e-4)


def test_load_is_mean_daily_peak_and_plan_starts_after_history():
    start = datetime(2023, 1, 2, tzinfo=UTC)
    times = pl.datetime_range(start, start + timedelta(weeks=9, days=2), "15m", eager=True)
    rows = times.to_frame("timestamp").with_columns(
        series_id=pl.lit("a"), value=1 + TIME.dt.weekday() * (TIME.dt.hour() == 20)
    )
    plan = run_plan(rows, "--weeks", 2)
    assert plan["week"].to_list() == [FIRST_MONDAY + timedelta(weeks=n) for n in (10, 11)]
    np.testing.assert_allclose(plan["forecast"], 4 * (1 + 4), rtol=1e-4)
    assert_frame_equal(Forecaster().update(rows).plan(2), plan, rel_tol=1e-4)


def test_ranking_orders_by_earliest_exceedance(capsys):
    names = ["underused", "growing", "full"]
    capacities = write_inventory(series_id=names, capacity=[1000, 150, 100])
    rows = generate_daily_traffic(104, underused=1, growing=1.6, full=1, unrated=1)
    plan = run_plan(
        rows, "--capacity-file", capacities, "--threshold", 80, "--grade-of-service", 0.02
    )
    assert "2 of 3 series will stay past 80%" in capsys.readouterr().out
    ranked = read_ranking()
    assert list(ranked) == ["full", "growing", "underused", "unrated"]
    assert ranked["full"]["week_50"] == plan["week"].min()
    assert ranked["underused"]["week_10"] is ranked["unrated"]["exceed_chance"] is None

    growing_row, weeks = ranked["growing"], plan.filter(ID == "growing")
    for percent in 10, 50:
        reached = weeks.filter(pl.col("exceed_chance") >= percent / 100)
        assert growing_row[f"week_{percent}"] == reached["week"][0]
    assert (
        growing_row["week_10"]
        < growing_row["week_50"]
        <= weeks.filter(pl.col("forecast") > 120)["week"][0]
    )
    assert growing_row["must_carry"] == pytest.approx(weeks["upper"].max())
    assert growing_row["needed_capacity"] == pytest.approx(growing_row["must_carry"] / 0.8)
    channels = growing_row["channels"] - np.array([0, 1])
    blocked = poisson.pmf(channels, growing_row["must_carry"]) / poisson.cdf(
        channels, growing_row["must_carry"]
    )
    assert blocked[0] <= 0.02 < blocked[1]


def test_growth_override_uses_smallest_group_and_groups_sum_members():
    groups = write_inventory(series_id=["a", "b", "c"], site=["X", "X", "Y"])
    growths = "--growth", "20", "--growth", "site=X=50%", "--growth", "a=-10"
    plan = run_plan(generate_daily_traffic(30, a=1, b=1, c=1), "--groups", groups, *growths)
    last = dict(plan.filter(pl.col("week") == plan["week"].max())["series_id", "forecast"].rows())
    np.testing.assert_allclose([last[name] for name in "abc"], [90, 150, 120], rtol=0.02)
    assert last["site=X"] == pytest.approx(last["a"] + last["b"])
    assert last["all"] == pytest.approx(last["site=X"] + last["site=Y"])


def test_new_series_has_wider_band_and_stale_series_is_reported(capsys):
    age = pl.lit(FIRST_MONDAY + timedelta(weeks=40)) - TIME
    rows = generate_daily_traffic(40, old=1, new=1, stale=1).filter(
        (ID != "new") | (age <= timedelta(weeks=2)), (ID != "stale") | (age > timedelta(weeks=14))
    )
    widths = run_plan(rows).group_by(ID).agg((pl.col("upper") - pl.col("lower")).mean())
    assert dict(widths.rows()).keys() == {"old", "new"}
    assert dict(widths.rows())["new"] > 1.5 * dict(widths.rows())["old"]
    assert "1 series, such as 'stale'" in capsys.readouterr().out


def test_history_without_recent_full_week_is_rejected():
    rows = generate_daily_traffic(30, a=1, b=1)
    is_early = FIRST_MONDAY + timedelta(weeks=10) > TIME
    rows.filter(is_early | ((ID == "a") == (TIME.dt.weekday() < 4))).write_csv("in.csv")
    assert "no series has a week of 5 days" in run_cli("plan", "in.csv", exits=2)


def test_weekly_records_are_rejected():
    generate_daily_traffic(20, a=1)[::7].write_csv("in.csv")
    assert "at least one a day is required" in run_cli("plan", "in.csv", exits=2)


@pytest.mark.parametrize(
    ("weeks", "options", "message"),
    [
        (7, "", "a plan needs 8 weeks"),
        (8, "--weeks 105", "from 1 to 104"),
        (8, "--threshold 80", "needs capacities"),
        (8, "--threshold 0.8", "write 80"),
        (8, "--growth site=Z=10", "'site=Z', which is neither a series"),
        (8, "--growth 10 --growth 20", "twice"),
        (8, "--state state", "either FILE or --state"),
    ],
)
def test_invalid_options_report_cause(weeks, options, message):
    generate_daily_traffic(weeks, a=1).write_csv("in.csv")
    assert message in run_cli("plan", "in.csv", *options.split(), exits=2)
    assert list(Path().iterdir()) == [Path("in.csv")]
