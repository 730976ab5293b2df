"""`peaks` and `totals`, from the command line and from Python."""

from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from busyhour import Forecaster, InputError
from busyhour.stream.results.peaks import compute_erlang_b_channels
from tests.support.cli import run_cli
from tests.support.datasets import simulate_frame

TIME, ORIGIN, ID = pl.col("timestamp"), pl.col("origin"), pl.col("series_id")
TRAFFIC = simulate_frame(cells=9, days=16).head(-9 * 5)
END, HOUR = TRAFFIC["timestamp"].max(), timedelta(hours=1)
NAMES = TRAFFIC["series_id"].unique().sort()
GROUPS = pl.DataFrame({"series_id": NAMES, "site": [*"AAABBBCCC"], "region": [*"nnnnnnsss"]})
CAPACITIES = (
    TRAFFIC.group_by(ID).agg(capacity=pl.col("value").quantile(0.97).round(1)).sort(ID).head(8)
)


@pytest.fixture
def run_on_frame(tmp_path, monkeypatch):
    """Run a command on a frame. Return its table, or the expected error message."""
    monkeypatch.chdir(tmp_path)
    GROUPS.write_csv("groups.csv")
    CAPACITIES.write_csv("capacities.csv")

    def run_on_frame(command, traffic, *options, exits=0):
        traffic.write_parquet("in.parquet")
        stderr = run_cli(command, "in.parquet", "--out", "out.parquet", *options, exits=exits)
        return stderr if exits else pl.read_parquet("out.parquet")

    return run_on_frame


@pytest.fixture(scope="module")
def forecaster():
    return Forecaster().update(TRAFFIC)


def test_peaks_are_written_and_the_riskiest_are_printed(run_on_frame, capsys):
    rows = run_on_frame(
        "peaks", TRAFFIC, "--capacity-file", "capacities.csv", "--grade-of-service", 0.02
    )
    assert rows.columns == [
        *("series_id", "origin", "busy_hour", "peak", "lower", "upper", "capacity"),
        *("exceed_chance", "hours_to_exceed", "channels"),
    ]
    assert rows["exceed_chance"].is_null().to_list() == [False] * 8 + [True]
    busiest = run_on_frame("forecast", TRAFFIC).sort("forecast").group_by(ID).last().sort(ID)
    assert rows["busy_hour"].equals(busiest["timestamp"])
    assert rows["channels"].to_list() == [
        compute_erlang_b_channels(x, 0.02) for x in busiest["forecast"]
    ]
    title, _, _, first, *others = capsys.readouterr().out.splitlines()
    assert title.startswith(f"{(rows['exceed_chance'] >= 0.25).sum()} of 8 cells")
    assert first.startswith(rows["series_id"][rows["exceed_chance"].arg_max()])
    assert len(others) == 7


def test_means_add_up_from_cell_to_site_to_network(run_on_frame):
    since = "--since", (END - 30 * HOUR).isoformat()
    totals = run_on_frame("totals", TRAFFIC, "--groups", "groups.csv", *since)
    assert totals.columns == ["group", "origin", "timestamp", "horizon", "mean", "lower", "upper"]
    assert (
        totals.select((pl.col("lower") < pl.col("mean")) & (pl.col("mean") < pl.col("upper")))
        .to_series()
        .all()
    )
    cells = run_on_frame("forecast", TRAFFIC, *since).join(GROUPS, on="series_id")
    sums = pl.concat(
        cells.group_by(group.alias("group"), ORIGIN, TIME).agg(
            pl.col("mean").cast(pl.Float64).sum()
        )
        for group in (pl.lit("all"), "site=" + pl.col("site"), "region=" + pl.col("region"))
    )
    assert_frame_equal(totals.select(sums.columns), sums, check_row_order=False, rel_tol=1e-12)


@pytest.mark.parametrize("command", ["peaks", "totals"])
def test_since_and_state_do_not_change_results(run_on_frame, command):
    cut = END - 50 * HOUR
    then, now = (
        run_on_frame(command, TRAFFIC.filter(cut >= TIME), "--state", "state"),
        run_on_frame(command, TRAFFIC),
    )
    every = run_on_frame(command, TRAFFIC, "--since", cut.isoformat())
    assert_frame_equal(every.filter(ORIGIN.is_in([cut, END])), pl.concat([then, now]))
    later = run_on_frame(
        command, TRAFFIC.filter(cut < TIME), "--state", "state", "--since", cut.isoformat()
    )
    assert_frame_equal(later, every.filter(cut < ORIGIN))


def test_python_gives_the_commands_tables_at_any_levels(run_on_frame, forecaster):
    flags, levels = ("--level", 95, "--level", 50), {"level": [95, 50]}
    forecasts = forecaster.forecast(horizon=12, **levels)
    assert forecasts.columns[-3:] == ["mean", "lower_50", "upper_50"]
    assert_frame_equal(forecasts, run_on_frame("forecast", TRAFFIC, "--horizon", 12, *flags))
    peaks = run_on_frame("peaks", TRAFFIC, "--capacity-file", "capacities.csv", *flags)
    for capacities in CAPACITIES, CAPACITIES.to_pandas(), "capacities.csv", dict(CAPACITIES.rows()):
        assert_frame_equal(forecaster.peaks(capacities, **levels), peaks)
    totals = run_on_frame("totals", TRAFFIC, "--groups", "groups.csv", *flags)
    assert_frame_equal(forecaster.totals(GROUPS, **levels), totals)


def test_results_use_the_callers_frame_type():
    frame = TRAFFIC.select(
        unique_id=ID.rank("dense"), ds=TIME.dt.replace_time_zone(None), y="value"
    )
    forecaster = Forecaster().update(frame.to_pandas())
    peaks, totals = forecaster.peaks({1: 5.0}), forecaster.totals()
    assert peaks["unique_id"].tolist() == [*range(1, 10)]
    assert peaks["capacity"].count() == 1
    assert peaks["busy_hour"].dt.tz is totals["ds"].dt.tz is None


@pytest.mark.parametrize("hours", [1, 5, 60, 120])
def test_silent_member_does_not_lower_the_total(run_on_frame, forecaster, hours):
    biggest = TRAFFIC.group_by(ID).agg(pl.col("value").sum()).sort("value")["series_id"][-1]
    traffic = TRAFFIC.filter(ID.ne(biggest) | TIME.le(END - hours * HOUR))
    complete = forecaster.totals()["mean"].sum()
    for totals in run_on_frame("totals", traffic), Forecaster().update(traffic).totals():
        assert totals["origin"].unique().to_list() == [END]
        assert totals["mean"].sum() == pytest.approx(complete, rel=0.05)
    assert (
        len(run_on_frame("peaks", traffic))
        == len(Forecaster().update(traffic).peaks())
        == 9 - (hours > 96)
    )


def test_each_measure_has_separate_totals(run_on_frame, capsys):
    traffic = TRAFFIC.select(ID, TIME, dl="value", ul=pl.col("value") / 10)
    both = "--value-column", "dl", "--value-column", "ul"
    totals = run_on_frame("totals", traffic, "--groups", "groups.csv", *both)
    sums = dict(totals.group_by("group").agg(pl.col("mean").sum()).rows())
    assert len(sums) == 12
    assert sums["all/dl"] == pytest.approx(10 * sums["all/ul"], rel=0.01)
    assert sums["site=A/dl"] == pytest.approx(10 * sums["site=A/ul"], rel=0.01)
    limits = pl.DataFrame({"series_id": [f"{NAMES[0]}/DL", f"{NAMES[0]}/UL"], "capacity": 0})
    limits.write_csv("limits.csv")
    run_on_frame("peaks", traffic, "--capacity-file", "limits.csv", *both)
    assert capsys.readouterr().out.startswith("1 of 1 cells")


def test_invalid_options_are_rejected_with_their_cause(run_on_frame, forecaster):
    strangers = (
        TRAFFIC.with_columns("x" + ID).rename({"literal": "cell"}).drop("series_id").head(500)
    )
    assert "no id in groups.csv" in run_on_frame(
        "totals", strangers, "--groups", "groups.csv", exits=2
    )
    assert "no id in" in run_on_frame(
        "peaks", strangers, "--capacity-file", "capacities.csv", exits=2
    )
    assert "percentage" in run_on_frame("peaks", strangers, "--level", 0.8, exits=2)
    with pytest.raises(InputError, match="1 to 24"):
        forecaster.forecast(horizon=25)
    with pytest.warns(UserWarning, match="'typo'"):
        forecaster.peaks({NAMES[0]: 5, "typo": 5})
    assert Forecaster().peaks().is_empty()
    assert Forecaster().totals().is_empty()
