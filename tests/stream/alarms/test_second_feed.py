"""A second feed that replays its history into a shard does not silence the live series."""

from datetime import timedelta

import polars as pl
import pytest

from busyhour import Forecaster
from tests.support.datasets import simulate_frame

TIME, ID = pl.col("timestamp"), pl.col("series_id")


@pytest.mark.parametrize("interval_minutes", [60, 15])
def test_only_the_stopped_series_is_silent_after_a_replay(interval_minutes):
    hourly = simulate_frame(cells=12, days=7)
    traffic = pl.concat(
        hourly.with_columns(TIME + timedelta(minutes=minute))
        for minute in range(0, 60, interval_minutes)
    )
    names = traffic["series_id"].unique().sort().to_list()
    stop_time = traffic["timestamp"].min() + timedelta(days=6)
    history, is_first_feed = traffic.filter(stop_time > TIME), ID.is_in(names[:6])
    forecaster = Forecaster(interval_minutes=interval_minutes, measure_type="rate")
    forecaster.update(history.filter(is_first_feed)).update(history.filter(~is_first_feed))
    forecaster.update(traffic.filter(stop_time <= TIME, names[0] != ID))
    silences = forecaster.alarms().filter(kind="silent")
    assert silences.select("series_id", "start").rows() == [(names[0], stop_time)]
    assert (
        timedelta(0) < silences["raised"][0] - stop_time <= timedelta(minutes=3 * interval_minutes)
    )
