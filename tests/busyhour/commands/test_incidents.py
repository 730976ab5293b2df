"""`busyhour incidents`, `alarms --groups` and `Forecaster.incidents`."""

import pickle
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from busyhour import Forecaster
from busyhour.consumers.engine import Engine
from busyhour.stream import snapshot
from busyhour.stream.errors import InputError
from busyhour.stream.records import NEVER
from busyhour.stream.settings import ModelSettings
from tests.support.cli import run_cli
from tests.support.datasets import simulate_frame
from tests.support.incidents import FAULT_HOUR, GROUPS, make_network_traffic, to_time
from tests.support.traffic import make_shard, records_from_matrix

COLUMNS = "incident scope kind severity start raised end series_count expected actual parent"
GROUP_TABLE = pl.DataFrame(
    [(name, *(group.partition("=")[2] for group in groups)) for name, groups in GROUPS.items()],
    ["series_id", "site", "hub", "band"],
    orient="row",
)


def to_datetime(hours):
    return datetime.fromtimestamp(to_time(hours), UTC)


@pytest.fixture(scope="module")
def matrix():
    matrix = make_network_traffic()
    matrix[FAULT_HOUR : FAULT_HOUR + 4, :3] = 0
    matrix[FAULT_HOUR + 2 : FAULT_HOUR + 8, 12:15] *= [2, 0, 2]
    matrix[FAULT_HOUR + 10 :, 27:30] = np.nan
    return matrix


@pytest.fixture(scope="module")
def traffic(matrix):
    records = records_from_matrix(matrix)
    return pl.DataFrame(
        {
            "series_id": np.array(records.names)[records.series],
            "timestamp": pl.Series(records.time * 10**6).cast(pl.Datetime("us", "UTC")),
            "value": records.value,
        }
    )


@pytest.fixture
def run_command(tmp_path):
    GROUP_TABLE.write_csv(tmp_path / "groups.csv")

    def run(command, frame, *options, groups=True):
        frame.write_parquet(tmp_path / "in.parquet")
        options += ("--groups", tmp_path / "groups.csv") * groups
        run_cli(command, tmp_path / "in.parquet", "--out", tmp_path / "out.parquet", *options)
        return pl.read_parquet(tmp_path / "out.parquet")

    return run


def test_incidents_command_writes_a_table_and_prints_a_summary(traffic, run_command, capsys):
    table = run_command("incidents", traffic)
    assert table.columns == COLUMNS.split()
    assert table.select("scope", "kind", "severity", "start", "end").rows() == [
        ("site=0", "drop", "critical", to_datetime(0), to_datetime(4)),
        ("s13", "drop", "minor", to_datetime(2), to_datetime(8)),
        ("site=9", "silent", "major", to_datetime(10), None),
    ]
    title, still_open, closed = capsys.readouterr().out.split("\n\n")
    assert title == "3 incidents (1 critical, 1 major, 1 minor)."
    assert still_open.splitlines()[2].split()[:4] == ["major", "silent", "site=9", "3"]
    assert closed.splitlines()[2].startswith("critical")
    assert closed.endswith("2 neighbours took its traffic\n")
    since = run_command("incidents", traffic, "--since", to_datetime(1).isoformat())
    assert_frame_equal(since, table[1:])


def test_no_incidents_is_an_empty_table(traffic, run_command, capsys):
    table = run_command("incidents", traffic.filter(pl.col("timestamp") < to_datetime(0)))
    assert (table.shape, capsys.readouterr().out) == ((0, 11), "No incidents.\n")


def test_alarms_refer_to_the_incidents(traffic, run_command):
    scopes = run_command("incidents", traffic).select("incident", "scope")
    alarms = run_command("alarms", traffic).join(scopes, on="incident", how="left")
    assert dict(alarms.select("series_id", "scope").rows()) == {
        f"s{first + offset}": scope
        for first, scope in {0: "site=0", 12: "s13", 27: "site=9"}.items()
        for offset in range(3)
    }


def test_state_directory_continues_incidents_and_keeps_the_groups(traffic, run_command, tmp_path):
    state, time = ("--state", tmp_path / "state"), pl.col("timestamp")
    run_command("incidents", traffic.filter(time < to_datetime(-1)), *state)
    middle = traffic.filter(time.is_between(to_datetime(-1), to_datetime(1)))
    run_command("forecast", middle, *state, groups=False)
    rest = run_command("incidents", traffic.filter(time > to_datetime(1)), *state, groups=False)
    assert_frame_equal(rest, run_command("incidents", traffic))


def test_forecaster_matches_the_command_and_saves_its_groups(traffic, run_command):
    early = pl.col("timestamp") <= to_datetime(10)
    forecaster = Forecaster(groups=GROUP_TABLE).update(traffic.filter(early))
    assert forecaster.incidents()["scope"].to_list() == ["site=0", "s13"]
    forecaster = pickle.loads(pickle.dumps(forecaster)).update(traffic.filter(~early))
    assert_frame_equal(forecaster.incidents(groups=GROUP_TABLE), run_command("incidents", traffic))
    assert len(forecaster.incidents(since=to_datetime(1))) == 2
    assert Forecaster().incidents().columns == COLUMNS.split()


def test_groups_are_given_before_the_traffic_or_on_loading(traffic, tmp_path):
    early = pl.col("timestamp") < to_datetime(0)
    forecaster = Forecaster().update(traffic.filter(early))
    with pytest.raises(InputError, match=r"Forecaster\(groups=\.\.\.\)"):
        forecaster.incidents(groups=GROUP_TABLE)
    forecaster.save(tmp_path / "saved")
    forecaster = Forecaster.load(tmp_path / "saved", groups=GROUP_TABLE)
    scopes = forecaster.update(traffic.filter(~early)).incidents()["scope"]
    assert scopes.to_list() == ["site=0", "s13", "site=9"]


def test_open_alarms_of_a_snapshot_without_incidents_get_incidents(matrix):
    shard = make_shard()
    shard.process_records(records_from_matrix(matrix), NEVER)
    engine = Engine.load_snapshot(snapshot.dump_shard(shard)).preview_finished()
    incidents = engine.build_incident_table()
    assert incidents["scope"].to_list() == ["s27", "s28", "s29"]
    assert engine.build_alarm_table()["incident"].to_list() == incidents["incident"].to_list()


def test_sink_receives_incident_changes_and_alarms_with_their_incidents(matrix):
    class ListSink(list):
        add_result = list.append

    engine, sink = Engine(ModelSettings()), ListSink()
    engine.track_incidents(GROUPS)
    engine.process_records(records_from_matrix(matrix[: FAULT_HOUR + 1]), sink)
    ((incident,),) = [result.incidents for result in sink]
    assert engine.get_open_incidents() == [incident]
    for alarms in sink[0].alarms, engine.get_open_alarms():
        assert [alarm.incident for alarm in alarms] == [incident.incident] * 3


def test_cell_that_is_silent_on_a_monday_loses_a_mondays_traffic():
    traffic = simulate_frame(cells=6, days=22)  # from a Monday to a Monday
    is_office = (
        pl.col("series_id")
        == traffic["series_id"].filter(traffic["series_id"].str.starts_with("office")).first()
    )
    is_silent = is_office & (pl.col("timestamp") > pl.col("timestamp").max() - timedelta(hours=16))
    forecaster = Forecaster().update(traffic.filter(~is_silent))
    for table in forecaster.incidents(), forecaster.alarms():
        expected = traffic.filter(is_silent)["value"].sum()
        assert table.filter(kind="silent")["expected"].item() == pytest.approx(expected, rel=0.2)
