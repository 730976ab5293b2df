"""The Python functions return the commands' tables, in the caller's frame type."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import busyhour as library
from busyhour import Forecaster, InputError
from tests.support.cli import run_cli
from tests.support.datasets import simulate_frame

NIXTLA = {"series_id": "unique_id", "timestamp": "ds", "value": "y"}


@pytest.mark.parametrize(("name", "days"), [("plan", 63), ("backtest", 10), ("cluster", 7)])
def test_function_returns_the_table_of_its_command(name, days, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = simulate_frame(10, days).with_columns(pl.col("series_id").rank("dense").cast(pl.Int64))
    rows.write_parquet("in.parquet")
    run_cli(name, "in.parquet", "--out", "out.parquet", "--timezone", "Asia/Tokyo")
    written = pl.read_parquet("out.parquet").cast({"series_id": pl.Int64})

    frame = rows.rename(NIXTLA).to_pandas()
    returned = getattr(library, name)(frame, timezone="Asia/Tokyo", report="report.html")
    assert isinstance(returned, pd.DataFrame)
    assert returned["unique_id"].dtype == frame["unique_id"].dtype
    returned = pl.from_pandas(returned).rename({"unique_id": "series_id"})
    assert_frame_equal(returned.cast(written.schema), written)
    assert "<figure>" in (tmp_path / "report.html").read_text()


def test_plan_takes_capacities_in_any_unit_of_the_traffics_kind():
    rows = simulate_frame(2, 63)
    forecaster, name = Forecaster(unit="Mb/s").update(rows), rows["series_id"][0]
    asked = {"capacities": {name: "2 Gb/s"}, "ranking": True, "level": 95}
    ranking = library.plan(rows, unit="Mb/s", **asked)
    assert ranking["series_id", "capacity"].row(0) == (name, 2000)
    assert_frame_equal(forecaster.plan(**asked), ranking, rel_tol=1e-4)


def test_backtests_report_scores_groups_and_overloads(tmp_path):
    rows, report = simulate_frame(3, 10), tmp_path / "report.html"
    cells = rows.group_by("series_id").agg(capacity=pl.col("value").quantile(0.99), site=1)
    library.backtest(rows, capacities=cells, groups=cells, sample=1, report=report)
    assert all(words in report.read_text() for words in ("by site", "overloaded"))


def test_plot_shows_the_last_hours_and_the_forecast_in_local_time():
    rows = simulate_frame(2, 3)
    series_rows = rows.filter(series_id=rows["series_id"][-1]).with_columns(series_id=pl.lit("<b>"))
    forecaster = Forecaster(timezone="Asia/Tokyo").update(pl.concat([rows, series_rows]))
    figure, table = forecaster.plot("<b>", level=95), forecaster.forecast("<b>", level=95)
    traffic, forecast, band = figure.data
    np.testing.assert_allclose(traffic.y, series_rows["value"], rtol=1e-5)
    np.testing.assert_allclose(forecast.y, table["forecast"], rtol=1e-6)
    assert max(band.y) == pytest.approx(table["upper"].max())
    local = pl.concat([series_rows["timestamp"], table["timestamp"]]).dt.convert_time_zone(
        "Asia/Tokyo"
    )
    assert [*traffic.x, *forecast.x] == local.dt.strftime("%F %R").to_list()
    assert figure.layout.title.text == "&lt;b&gt;"
    assert len(forecaster.plot("<b>", hours=5).data[0].y) == 5


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: Forecaster().plot("a"), "unknown series 'a'"),
        (lambda: Forecaster().plot("a", level=[80, 95]), "a single number"),
        (lambda: Forecaster().plan(), "too little history"),
        (lambda: Forecaster().plan(200), "^weeks must be"),
        (lambda: library.plan(simulate_frame(1, 3), week=5), "week"),
        (lambda: library.cluster(simulate_frame(1, 3), log=True), "log=True requires table=True"),
    ],
)
def test_invalid_argument_error_names_the_cause(mistake, cause):
    with pytest.raises(InputError, match=cause):
        mistake()


def test_cross_validation_equals_forecasts_from_truncated_traffic():
    frame = simulate_frame(3, 10).rename(NIXTLA).to_pandas()
    table = library.cross_validate(frame, windows=3, step=7, horizon=5)
    assert [*table] == ["unique_id", "ds", "cutoff", "y", "forecast", "lower", "upper"]
    assert (len(table), table["ds"].max()) == (3 * 3 * 5, frame["ds"].max())
    assert len(table.merge(frame, on=["unique_id", "ds", "y"])) == len(table)
    for cutoff, rows in table.groupby("cutoff"):
        expected = Forecaster(horizon=5).update(frame[frame["ds"] <= cutoff]).forecast()
        assert rows["forecast"].tolist() == expected["forecast"].tolist()
    with pytest.raises(InputError, match="need over 2,400 hours"):
        library.cross_validate(frame, windows=100)
