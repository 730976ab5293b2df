"""Forecasts come back in the caller's own types, and join."""

import pickle
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from busyhour import Forecaster

START = datetime(2025, 4, 7, tzinfo=UTC)
ROWS = pl.DataFrame(
    [(cell, START + timedelta(hours=hour), 5.0 + hour) for hour in range(8) for cell in (7, 12)],
    ["series_id", "timestamp", "value"],
    orient="row",
)
KEYS = ["series_id", "timestamp"]
ids, times = map(pl.col, KEYS)


def forecast_first_rows(rows):
    forecaster = Forecaster(horizon=2, timezone="Europe/Rome").update(rows[:12])
    return pickle.loads(pickle.dumps(forecaster)).forecast()


@pytest.mark.parametrize(
    "changes",
    [
        (ids.cast(pl.String).cast(pl.Categorical), times.dt.cast_time_unit("ms")),
        (ids.cast(pl.String).cast(pl.Enum(["12", "9", "7"])), times.dt.cast_time_unit("ns")),
        (ids.cast(pl.Float64), times.dt.epoch("ms")),
        (ids.cast(pl.UInt16), times.dt.replace_time_zone(None).dt.cast_time_unit("ns")),
    ],
)
def test_polars_types(changes):
    rows = ROWS.with_columns(changes)
    forecasts = forecast_first_rows(rows)
    assert forecasts[KEYS].schema == rows[KEYS].schema
    assert len(forecasts.join(rows, on=KEYS)) == 4


@pytest.mark.parametrize(
    "types",
    [
        ("category", "datetime64[s, UTC]"),
        ("float32", "datetime64[ns, UTC+05:30]"),
        ("Int32", "datetime64[ms, Asia/Tokyo]"),
        ("object", "timestamp[us, tz=UTC][pyarrow]"),
    ],
)
def test_pandas_types(types):
    rows = ROWS.to_pandas().astype(dict(zip(KEYS, types, strict=True)))
    forecasts = forecast_first_rows(rows)
    assert forecasts[KEYS].dtypes.tolist() == rows[KEYS].dtypes.tolist()
    assert len(forecasts.merge(rows, on=KEYS)) == 4


def test_later_frame_may_add_a_measure_but_not_change_the_step():
    forecaster = Forecaster(horizon=1)
    rows = ROWS.rename({"value": "dl"}).with_columns(ul=1.0, calls=2.0)
    forecaster.update(rows[:8], value_column=["dl", "ul"])
    forecaster.update(rows[8:], value_column=["dl", "calls"])
    assert set(forecaster.settings.measures) == {"dl", "ul", "calls"}
    quarters = rows.with_columns(timestamp=START + (times - START) / 4 + timedelta(days=1))
    with pytest.raises(ValueError, match="every 15 minutes, not every 60"):
        forecaster.update(quarters, value_column="dl")


def test_value_may_be_text():
    forecaster = Forecaster(horizon=1, unit="Gb/s")
    forecaster.update_one("a", START, "1500 Mb/s")
    assert forecaster.forecast()["forecast"].to_list() == pytest.approx([1.5])


def test_ignored_columns_give_a_warning():
    with pytest.warns(UserWarning, match="Ignored the columns .*price"):
        Forecaster().update(ROWS.with_columns(price=pl.col("value") * 3))


@pytest.mark.filterwarnings("error")
def test_shorter_records_give_a_warning_unless_their_step_is_known():
    quarter_hours = ROWS.with_columns(timestamp=START + (times - START) / 4)
    with pytest.warns(UserWarning, match="every 15 minutes, and are rolled up into hours"):
        forecaster = Forecaster().update(quarter_hours)
    forecaster.update(quarter_hours.with_columns(times + timedelta(hours=2)))
    Forecaster(interval_minutes=15).update(quarter_hours)
