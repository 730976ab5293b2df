import io
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from filelock import FileLock
from polars.testing import assert_frame_equal

from tests.support.cli import run_cli
from tests.support.datasets import REAL_DATA_DIRECTORY, needs_real_traffic, simulate_frame

TRAFFIC = simulate_frame(cells=12, days=21)
START, END = TRAFFIC["timestamp"][[0, -1]]
TIME, ORIGIN, ID = pl.col("timestamp"), pl.col("origin"), pl.col("series_id")
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


@pytest.fixture
def forecast(tmp_path, monkeypatch):
    """Run the command on a frame. Return the forecasts, or the expected error message."""
    monkeypatch.chdir(tmp_path)

    def forecast(traffic, *options, exits=0):
        traffic.write_parquet("in.parquet")
        out = () if "--out" in options else ("--out", "out.parquet")
        stderr = run_cli("forecast", "in.parquet", *out, *options, exits=exits)
        return stderr if exits else pl.read_parquet("out.parquet").sort("origin", ID, "horizon")

    return forecast


def assert_tables_equal(actual, expected):
    assert len(actual)
    assert_frame_equal(actual, expected, check_exact=True)


def test_table_has_a_row_for_each_series_and_hour_ahead(forecast):
    rows = forecast(TRAFFIC, "--horizon", 48)
    assert rows.columns == [
        *("series_id", "origin", "timestamp", "horizon", "forecast", "lower", "upper"),
        *("regime", "source", "mean"),
    ]
    assert rows["horizon"].to_list() == [*range(1, 49)] * 12
    assert rows.select(
        pl.all_horizontal(
            ORIGIN.eq(END),
            TIME.eq(ORIGIN + pl.duration(hours="horizon")),
            pl.col("forecast").is_between(pl.col("lower").clip(0), "upper"),
            pl.col("source") == "model",
        ).all()
    ).item()
    truth = rows.join(simulate_frame(cells=12, days=23), on=["series_id", "timestamp"])
    assert (truth["forecast"] - truth["value"]).abs().sum() < 0.15 * truth["value"].sum()


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=needs_real_traffic)])
def test_cutting_a_file_off_leaves_that_origins_forecasts_unchanged(forecast, real):
    traffic = pl.read_parquet(REAL_DATA_DIRECTORY / "milan_cells.parquet") if real else TRAFFIC
    traffic = traffic.with_columns(TIME.dt.replace_time_zone("UTC")).sort(ID, TIME)
    first = traffic["timestamp"].min()
    complete = forecast(traffic, "--since", first.isoformat())
    for origin in first + 5 * HOUR, first + 9 * DAY, first + 16 * DAY + 13 * HOUR:
        cut = forecast(traffic.filter(TIME.le(origin)))
        assert_tables_equal(cut.filter(ORIGIN.eq(origin)), complete.filter(ORIGIN.eq(origin)))


def test_each_series_is_forecast_from_its_own_last_hour(forecast):
    ragged = TRAFFIC.filter(ID.ne("home-0000") | TIME.lt(END - 3 * DAY))
    every_hour = forecast(ragged, "--since", "2025-04-20")
    assert_tables_equal(forecast(ragged), every_hour.filter(ORIGIN.eq(ORIGIN.max().over(ID))))


def test_order_of_the_rows_changes_nothing(forecast):
    assert_tables_equal(
        forecast(TRAFFIC.sample(fraction=1, shuffle=True, seed=0)), forecast(TRAFFIC)
    )


def test_since_is_in_the_networks_zone(forecast):
    rows = forecast(TRAFFIC, "--since", "2025-04-27 20:00", "--timezone", "Europe/Rome")
    assert rows["origin"].min() == datetime(2025, 4, 27, 18, tzinfo=UTC)


def test_invalid_timestamp_does_not_change_its_series_forecast(forecast):
    wrong = TRAFFIC.head(1).with_columns(TIME.dt.offset_by("70y"))
    rows = forecast(pl.concat([TRAFFIC, wrong]))
    assert rows.group_by(ORIGIN).len().rows() == [(END, 12 * 24)]


def test_event_changes_the_forecast_for_its_day_only(forecast, tmp_path):
    (tmp_path / "events.csv").write_text("Name;Date;Kind\nPatron saint;30.04.2025;holiday\n")
    baseline = forecast(TRAFFIC, "--horizon", 72)
    special = forecast(TRAFFIC, "--horizon", 72, "--events", "events.csv")
    ratio = baseline.with_columns(special["forecast"] / baseline["forecast"])
    offices = ratio.filter(ID.str.starts_with("office"), TIME.dt.hour() == 11)
    assert offices.filter(TIME.dt.day() == 30)["forecast"].max() < 0.7
    assert offices.filter(TIME.dt.day() == 28)["forecast"].min() > 0.85


def test_standard_input_matches_file_input(forecast):
    command = [sys.executable, "-m", "busyhour", "forecast", "-", "--out", "-"]
    piped = subprocess.run(command, input=TRAFFIC.write_csv().encode(), capture_output=True)
    assert b"6,048 records of 12 series" in piped.stderr
    rows = forecast(TRAFFIC)
    assert_tables_equal(pl.read_csv(io.BytesIO(piped.stdout), schema=rows.schema), rows)


def test_id_never_becomes_a_formula(forecast, tmp_path):
    forecast(TRAFFIC.head(1).with_columns(series_id=pl.lit("=1+1")))
    run_cli("forecast", "in.parquet", "--out", "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("'=1+1,")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--horizon", 169], "horizon.*168"),
        (["--timezone", "Rome"], "unknown time zone"),
        (["--holidays", "XX"], "XX"),
        (["--since", "last week"], "--since"),
        (["--since", "2031-01-01"], "later than every record"),
        (["--out", "out.xlsx"], r"\.csv or \.parquet"),
        (["--out", "nowhere/out.csv"], "directory"),
        (["--out", "in.parquet"], "also an input"),
        (["--value-column", "load"], "the columns are 'series_id'"),
    ],
)
def test_bad_options_exit_with_2_and_write_nothing(forecast, tmp_path, options, cause):
    assert re.search(cause, forecast(TRAFFIC.head(24), *options, exits=2))
    assert [path.name for path in tmp_path.iterdir()] == ["in.parquet"]


class TestState:
    def test_runs_over_overlapping_files_equal_one_run(self, forecast):
        for first, last in (0, 9), (8, 15), (15, 21):
            part = TRAFFIC.filter(TIME.is_between(START + first * DAY, START + last * DAY))
            rows = forecast(part, "--state", "state")
        assert_tables_equal(rows, forecast(TRAFFIC))

    def test_next_file_completes_an_open_hour(self, forecast):
        quarters = pl.concat(TRAFFIC.with_columns(TIME + n * HOUR / 4) for n in range(4))
        options = "--interval-minutes", 15
        for part in TIME.le(END - HOUR / 2), TIME.gt(END - HOUR / 2):
            rows = forecast(quarters.filter(part), *options, "--state", "state")
        assert_tables_equal(rows, forecast(quarters, *options))

    def test_hourly_files_cross_the_repeated_hour(self, forecast):
        for hour in 1, 2, 2:
            row = pl.DataFrame({"time": f"2024-10-27 0{hour}:00", "value": 5})
            rows = forecast(row, "--timezone", "Europe/Rome", "--state", "state")
        assert rows["origin"][0] == datetime(2024, 10, 27, 1, tzinfo=UTC)

    def test_repeated_file_and_a_silent_series_still_get_forecasts(self, forecast):
        first = forecast(TRAFFIC, "--state", "state")
        again = forecast(TRAFFIC.tail(30).filter(ID != "home-0000"), "--state", "state")
        assert_frame_equal(again, first, rel_tol=0.02)

    def test_failed_run_leaves_state_and_output_unchanged(self, forecast, tmp_path, monkeypatch):
        def read_stored_bytes():
            files = [*tmp_path.glob("*out.*"), *tmp_path.glob("state/*snapshot*")]
            return {path: path.read_bytes() for path in files}

        def raise_disk_full(*_):
            raise OSError("No space left on device")

        forecast(TRAFFIC.head(1000), "--state", "state")
        before = read_stored_bytes()
        monkeypatch.setattr(
            "busyhour.stream.results.forecasts.build_forecast_table", raise_disk_full
        )
        assert "No space left" in forecast(TRAFFIC, "--state", "state", exits=1)
        assert read_stored_bytes() == before

    def test_incompatible_state_is_rejected_with_a_remedy(self, forecast, tmp_path):
        few, state = TRAFFIC.head(1000), ("--state", "state")
        forecast(few, *state)
        with FileLock(tmp_path / "state" / "lock"):
            assert "another run" in forecast(few, *state, exits=2)
        assert "--relearn" in forecast(few, *state, "--horizon", 48, exits=2)
        assert len(forecast(few, *state, "--horizon", 48, "--relearn")) == 12 * 48
        snapshot = tmp_path / "state" / "shard.snapshot"
        snapshot.write_bytes(snapshot.read_bytes()[:-1])
        assert "move or delete that file" in forecast(few, *state, "--horizon", 48, exits=2)
