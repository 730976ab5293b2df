"""`busyhour alarms` and `Forecaster.alarms`."""

import pickle
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from busyhour import Forecaster
from tests.support.cli import run_cli
from tests.support.traffic import (
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    MONDAY,
    make_daily_traffic,
    records_from_matrix,
)

AT = 3 * HOURS_PER_WEEK + 16
COLUMNS = ["series_id", "kind", "start", "raised", "end", "expected", "actual", "incident"]


def to_datetime(hour):
    return datetime.fromtimestamp(MONDAY, UTC) + timedelta(hours=hour)


@pytest.fixture(scope="module")
def traffic():
    table = make_daily_traffic(4 * HOURS_PER_WEEK, 6)[0]
    table[AT : AT + 3, :2] = 0
    table[AT + HOURS_PER_DAY, 2] *= 5
    table[AT + 2 * HOURS_PER_DAY : AT + 3 * HOURS_PER_DAY, 3] = np.nan
    table[AT + 3 * HOURS_PER_DAY :, 4] *= 0.1
    forecasts = records_from_matrix(table)
    times = pl.Series(forecasts.time * 10**6).cast(pl.Datetime("us", "UTC"))
    return pl.DataFrame(
        {"series_id": forecasts.series + 100, "timestamp": times, "value": forecasts.value}
    )


@pytest.fixture
def alarms(tmp_path):
    def select_series(frame, *options):
        frame.write_parquet(tmp_path / "in.parquet")
        run_cli("alarms", tmp_path / "in.parquet", "--out", tmp_path / "out.parquet", *options)
        return pl.read_parquet(tmp_path / "out.parquet")

    return select_series


def test_alarms_command_writes_a_table_and_prints_a_summary(traffic, alarms, capsys):
    table = alarms(traffic)
    assert table.columns == COLUMNS
    assert table.select("series_id", "kind", "start", "end").rows() == [
        ("100", "drop", to_datetime(AT), to_datetime(AT + 3)),
        ("101", "drop", to_datetime(AT), to_datetime(AT + 3)),
        ("102", "rise", to_datetime(AT + HOURS_PER_DAY), to_datetime(AT + HOURS_PER_DAY + 1)),
        ("103", "silent", to_datetime(AT + 2 * HOURS_PER_DAY), to_datetime(AT + 3 * HOURS_PER_DAY)),
        ("104", "drop", to_datetime(AT + 3 * HOURS_PER_DAY), None),
    ]
    title, still_open, closed = capsys.readouterr().out.split("\n\n")
    assert title == "5 alarms (3 drop, 1 rise, 1 silent) in 5 incidents."
    assert "104" in still_open
    assert "-90%" in still_open
    assert closed.splitlines()[-1].split()[:3] == ["minor", "rise", "102"]
    assert_frame_equal(
        alarms(traffic, "--since", to_datetime(AT + HOURS_PER_DAY).isoformat()), table[2:]
    )


def test_no_alarms_is_an_empty_table(traffic, alarms, capsys):
    table = alarms(traffic.filter(pl.col("timestamp") < to_datetime(AT)))
    assert (table.columns, len(table), capsys.readouterr().out) == (COLUMNS, 0, "No alarms.\n")


def test_open_alarm_persists_in_the_state_directory(traffic, alarms, tmp_path):
    early, state = pl.col("timestamp") <= to_datetime(AT + 1), ("--state", tmp_path / "state")
    first, complete = alarms(traffic.filter(early), *state), alarms(traffic)
    assert first["end"].to_list() == [None, None]
    assert_frame_equal(*(t.drop("end", "expected") for t in (first, complete[:2])))
    assert_frame_equal(alarms(traffic.filter(~early), *state), complete)


def test_forecaster_alarms_match_the_command_and_survive_saving(traffic, alarms):
    early = pl.col("timestamp") <= to_datetime(AT + 30)
    forecaster = pickle.loads(pickle.dumps(Forecaster().update(traffic.filter(early))))
    matches = forecaster.update(traffic.filter(~early).to_pandas()).alarms()
    expected = alarms(traffic).cast({"series_id": pl.Int32})
    assert_frame_equal(pl.from_pandas(matches), expected)
    assert len(forecaster.alarms(since=to_datetime(AT + HOURS_PER_DAY))) == 3
    assert Forecaster().alarms().columns == COLUMNS


def test_planned_work_on_an_unknown_series_is_named(traffic, tmp_path):
    events = tmp_path / "events.csv"
    events.write_text("name,start,series_id\nswap,2024-01-09,100\nswap,2024-01-09,1O1\n")
    traffic.write_parquet(tmp_path / "in.parquet")
    stderr = run_cli("alarms", tmp_path / "in.parquet", "--events", events)
    assert "ids with no traffic: 1, such as '1O1'" in stderr


def test_group_maintenance_suppresses_alarms(traffic, alarms, tmp_path):
    events, groups = tmp_path / "events.csv", tmp_path / "groups.csv"
    groups.write_text("series_id,site\n100,A\n101,A\n102,B\n")
    events.write_text(
        "name,start,end,kind,group\n"
        f"swap,{to_datetime(AT)},{to_datetime(AT + 3)},maintenance,site=A\n"
    )
    assert alarms(traffic, "--events", events, "--groups", groups)["series_id"].min() == "102"
    assert Forecaster(events=events, groups=groups).update(traffic).alarms()["series_id"][0] == 102
    assert "--groups" in run_cli("alarms", tmp_path / "in.parquet", "--events", events, exits=2)
