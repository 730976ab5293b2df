import copy
import pickle
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from busyhour import Forecaster, InputError
from tests.support.cli import run_cli
from tests.support.datasets import simulate_frame

TRAFFIC = simulate_frame(cells=6, days=16)
END = TRAFFIC["timestamp"].max()


def assert_tables_equal(actual, expected):
    assert len(actual)
    assert_frame_equal(actual, expected, check_exact=True)


@pytest.fixture(scope="module")
def expected():
    return Forecaster().update(TRAFFIC).forecast()


def test_frames_records_and_files_give_equal_forecasts(expected, tmp_path):
    TRAFFIC[:1000].write_csv(tmp_path / "first.csv")
    forecaster = Forecaster().update(tmp_path / "first.csv")
    forecaster.update(TRAFFIC[1000:2000].reverse().lazy()).update(TRAFFIC.clear())
    for row in TRAFFIC[2000:2100].iter_rows(named=True):
        forecaster.update(row).forecast()
    for row in TRAFFIC[2100:].iter_rows():
        forecaster.update_one(*row)
    assert_tables_equal(forecaster.forecast(), expected)


def test_forecaster_matches_the_command_and_loads_its_state(expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRAFFIC.write_parquet("in.parquet")
    run_cli("forecast", "in.parquet", "--out", "out.parquet", "--state", "state")
    assert_tables_equal(pl.read_parquet("out.parquet"), expected)
    assert_tables_equal(Forecaster.load("state").forecast(), expected)


def test_loaded_forecaster_matches_an_uninterrupted_one(tmp_path):
    unbroken = Forecaster(horizon=30, holidays="IT").update(TRAFFIC[:1500].to_pandas())
    unbroken.save(tmp_path / "saved")
    loaded = Forecaster.load(tmp_path / "saved")
    pd.testing.assert_frame_equal(loaded.forecast(), unbroken.forecast(), check_exact=True)
    assert_tables_equal(
        loaded.update(TRAFFIC[1500:]).forecast(), unbroken.update(TRAFFIC[1500:]).forecast()
    )


def test_copy_is_independent_of_its_original(expected):
    original = Forecaster().update(TRAFFIC[:1500])
    before = original.forecast()
    assert_tables_equal(copy.deepcopy(original).update(TRAFFIC[1500:]).forecast(), expected)
    assert_tables_equal(original.forecast(), before)


def test_nixtla_frames_get_forecasts_that_join_with_them():
    frame = pd.DataFrame(
        {"unique_id": 7, "ds": pd.date_range("2025-01-06", periods=72, freq="h"), "y": 5.0}
    )
    forecasts = Forecaster(timezone="Asia/Tokyo").update(frame[:48]).forecast(7)
    joined = forecasts.merge(frame, on=["unique_id", "ds"])
    assert joined["ds"].tolist() == frame["ds"][48:].tolist()
    assert np.allclose(joined["forecast"], 5)


@pytest.mark.parametrize(
    "change",
    [
        lambda rows, times: rows.set_index("timestamp", drop=False),
        lambda rows, times: rows.assign(timestamp=times.tz_localize(None).dt.to_period("h")),
        lambda rows, times: rows.assign(timestamp=times.tz_convert("+05:30")),
    ],
    ids=["index and column", "periods", "half-hour offset"],
)
def test_pandas_index_period_and_offset_times_are_read(expected, change):
    rows = TRAFFIC.to_pandas()
    forecaster = Forecaster().update(rows[:0]).update(change(rows, rows["timestamp"].dt))
    assert forecaster.forecast()["forecast"].tolist() == expected["forecast"].to_list()


def test_id_that_pandas_made_a_float_is_the_same_series():
    forecaster = Forecaster().update(pd.DataFrame({"cell": [7], "ds": [END], "y": [5.0]}))
    forecaster.update_one(7.0, END + timedelta(hours=1), 5.0)
    assert set(forecaster.forecast()["unique_id"]) == {7}


def test_header_that_says_utc_gets_forecasts_in_utc():
    rows = TRAFFIC.with_columns(pl.col("timestamp").dt.replace_time_zone(None))
    forecaster = Forecaster(timezone="Asia/Tokyo").update(rows.rename({"timestamp": "time_utc"}))
    assert forecaster.forecast()["origin"].max() == END


def test_time_index_with_a_column_for_each_series(expected):
    wide = TRAFFIC.to_pandas().pivot(index="timestamp", columns="series_id", values="value")
    assert_tables_equal(pl.from_pandas(Forecaster().update(wide).forecast()), expected)
    assert set(Forecaster().update(wide["home-0000"]).forecast()["series_id"]) == {"home-0000"}


def test_forecast_selects_series_by_id(expected):
    forecaster = Forecaster().update(TRAFFIC)
    assert_tables_equal(forecaster.forecast("venue-0002"), expected.filter(series_id="venue-0002"))
    with pytest.raises(InputError, match="'nowhere'"):
        forecaster.forecast(["venue-0002", "nowhere"])
    assert Forecaster().forecast().schema == expected.schema


def test_open_hour_is_forecast_from_and_can_still_be_completed():
    forecaster = Forecaster(interval_minutes=30, rollup="max")
    for minute, value in (0, 4), (30, 9):
        forecaster.update_one("a", datetime(2025, 1, 1, 8, minute), value)
        assert forecaster.forecast()["forecast"][0] == pytest.approx(value, rel=1e-4)


def test_first_record_after_a_long_gap_is_forecast_from():
    forecaster = Forecaster().update(TRAFFIC.filter(series_id="home-0000"))
    forecaster.update_one("home-0000", END + timedelta(days=20), 30)
    assert forecaster.forecast()["origin"][0] == END + timedelta(days=20)


def test_rejected_rows_give_a_warning():
    frame = TRAFFIC.to_pandas().astype({"value": object})
    frame.loc[3, "value"] = "lots"
    with pytest.warns(UserWarning, match="not a number, such as 'lots'"):
        forecaster = Forecaster().update(frame)
    assert forecaster.reading.record_count == len(frame) - 1


@pytest.mark.parametrize(
    "record",
    [
        ("", END, 1),
        (None, END, 1),
        ("a", "soon", 1),
        ("a", None, 1),
        ("a", float("nan"), 1),
        ("a", END, -1),
        ("a", END, float("nan")),
        ("a", END, True),
        ("a", END, None),
    ],
)
def test_invalid_record_raises_and_changes_no_state(record):
    forecaster = Forecaster()
    with pytest.raises(InputError):
        forecaster.update_one(*record)
    assert forecaster.forecast().is_empty()


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: Forecaster(horizn=3), "horizn: no such setting"),
        (lambda: Forecaster().update([1, 2]), "pandas or polars"),
        (lambda: Forecaster().update({"cell": "a"}), "series_id, timestamp and value"),
        (lambda: Forecaster().update(TRAFFIC, value_column="load"), "^value_column load"),
        (lambda: Forecaster.load(__file__), "not a Busyhour snapshot"),
    ],
)
def test_invalid_argument_error_names_the_cause(mistake, cause):
    with pytest.raises(InputError, match=cause):
        mistake()


@pytest.mark.parametrize("learned_row_count", [0, 1500])
def test_update_that_raises_leaves_the_forecaster_unchanged(learned_row_count):
    forecaster = Forecaster().update(TRAFFIC[:learned_row_count])
    snapshot = pickle.dumps(forecaster)
    counters = TRAFFIC[1500:].with_columns(pl.col("value").cum_sum().over("series_id") + 1e9)
    with pytest.raises(InputError, match=r"cumulative counter.*counter=64"):
        forecaster.update(counters)
    assert pickle.dumps(forecaster) == snapshot


def test_error_message_keeps_an_id_that_looks_like_a_flag():
    with pytest.raises(InputError, match=r"^a --b-c at soon"):
        Forecaster().update_one("a --b-c", "soon", 1)
    with pytest.raises(InputError, match=r"^value_column.* a --b-c"):
        Forecaster().update(TRAFFIC, value_column="a --b-c")


def test_pyarrow_table_gives_a_pyarrow_table(expected):
    forecasts = Forecaster().update(TRAFFIC.to_arrow()).forecast()
    assert isinstance(forecasts, pa.Table)
    assert forecasts["forecast"].to_pylist() == expected["forecast"].to_list()
