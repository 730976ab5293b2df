"""Invalid timestamps, silent cells, late quarters and counters, from files and from Python."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from busyhour import Forecaster
from busyhour.analysis.weeks import compute_typical_weeks
from busyhour.consumers.sources.reader import read_frame
from busyhour.consumers.sources.settings import FileSettings
from busyhour.consumers.state_directory import load_engine
from busyhour.stream.errors import InputError
from busyhour.stream.settings import ModelSettings
from tests.support.cli import run_cli

START = datetime(2025, 3, 3, tzinfo=UTC)
YEAR_2000 = -25 * 365 * 24
CELLS = [f"c{number:02}" for number in range(20)]


def to_timestamp(hours):
    return START + timedelta(hours=float(hours))


def build_table(cells, hours, value=lambda hour: 100 + 50 * np.sin(hour * np.pi / 12)):
    rows = [(cell, to_timestamp(hour), float(value(hour))) for hour in hours for cell in cells]
    return pl.DataFrame(rows, ["series_id", "timestamp", "value"], orient="row")


@pytest.fixture
def forecast(tmp_path, monkeypatch):
    """Returns each series' origin, standard error, and the forecasts."""
    monkeypatch.chdir(tmp_path)

    def forecast(tables, *options):
        pl.concat(tables).write_parquet("in.parquet")
        stderr = run_cli("forecast", "in.parquet", "--out", "out.parquet", *options)
        rows = pl.read_parquet("out.parquet")
        origins = dict(rows.select("series_id", "origin").iter_rows())
        assert len(rows) == 24 * len(origins)
        return origins, stderr, rows

    return forecast


@pytest.mark.parametrize("stored", [False, True])
def test_thirty_hours_from_the_year_2000_are_rejected(forecast, stored):
    before = build_table(CELLS, range(100))
    during = [
        build_table(CELLS[1:], range(100, 130)),
        build_table(["c00"], YEAR_2000 + np.arange(30)),
    ]
    if stored:
        forecast([before], "--state", "state")
    files = [*during, build_table(CELLS, range(130, 140))] + [before] * (not stored)
    origins, stderr, _ = forecast(files, "--state", "state")
    assert origins == dict.fromkeys(CELLS, to_timestamp(139))
    assert "Rejected 30 of the records, such as c00 at 2000" in stderr


@pytest.mark.parametrize(
    ("cells", "ahead"), [(12, [14 * 24]), (1, [24]), (12, 70 * 8760 + np.arange(30))]
)
def test_times_ahead_at_the_end_of_a_file_are_rejected(forecast, cells, ahead):
    false = build_table(CELLS[:cells], 99 + np.array(ahead))
    origins, stderr, _ = forecast([build_table(CELLS, range(100)), false], "--state", "state")
    assert origins == dict.fromkeys(CELLS, to_timestamp(99))
    assert f"Rejected {len(false)} of the records" in stderr
    assert forecast([build_table(CELLS, [100])], "--state", "state")[0] == dict.fromkeys(
        CELLS, to_timestamp(100)
    )


def test_stale_series_gets_no_forecast_and_is_retired(forecast, tmp_path):
    (tmp_path / "soon.toml").write_text("[model]\nretire_after_days = 10")
    flags = "--state", "state", "--config", "soon.toml"
    files = [
        build_table(["gone"], range(24)),
        build_table(["late"], range(140)),
        build_table(CELLS[:3], range(200)),
    ]
    for file in files, [build_table(["late", *CELLS[:3]], [200])]:
        origins, stderr, _ = forecast(file, *flags)
        assert origins.keys() == {"late", *CELLS[:3]}
        assert "No forecast for 1 stale series, such as gone" in stderr
    forecaster = Forecaster.load("state")
    with pytest.warns(UserWarning, match="1 stale series"):
        assert set(forecaster.forecast()["series_id"]) == origins.keys()
    assert len(forecaster.forecast("gone")) == 24
    assert "silent" not in forecast([build_table(["late", *CELLS[:3]], range(201, 300))], *flags)[1]
    assert "gone" not in load_engine(tmp_path / "state", None).shard.names


def test_overlapping_files_of_quarter_hours_give_what_one_file_gives(forecast):
    quarters = np.arange(0, 200, 0.25)
    complete = forecast([build_table(CELLS[:2], quarters)])[2]
    for part in quarters[:501], quarters[300:702], quarters[610:]:
        _, stderr, rows = forecast([build_table(CELLS[:2], part)], "--state", "state")
        assert "Rejected" not in stderr
    assert rows.equals(complete)


def test_counter_is_rejected_by_name_and_read_once_it_is_declared(forecast):
    readings = build_table(["port"], range(73), lambda hour: 9e6 + 500 * hour + 300 * np.sin(hour))
    readings.write_csv("counter.csv")
    flags = "counter.csv", "--out", "out.csv", "--since", "2025-01-01"
    assert "cumulative counter" in run_cli("forecast", *flags, exits=2)
    with pytest.raises(InputError, match="cumulative counter"):
        Forecaster().update(readings)
    origins, _, rows = forecast([readings], "--counter", 64)
    assert origins == {"port": to_timestamp(71)}
    assert rows["forecast"].mean() == pytest.approx(500, rel=0.2)


def test_cluster_fills_gaps_by_the_countrys_weekend():
    friday, saturday = 4, 5
    hours = [hour for hour in range(2 * 168) if hour // 24 % 7 != friday]
    rows = build_table(["a"], hours, lambda hour: 1 if hour // 24 % 7 == saturday else 4)
    model = ModelSettings(holidays="SA")
    traffic, _ = read_frame(
        pl.concat([rows, build_table(["b"], range(2 * 168))]), FileSettings(), model
    )
    week = compute_typical_weeks(traffic, model).values[0].reshape(7, 24)
    np.testing.assert_allclose(week[friday], week[saturday])
