"""A measure's stored description holds in later runs, and input that contradicts it is rejected."""

import random
from datetime import timedelta
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from busyhour.consumers.state_directory import load_engine
from tests.consumers.sources.samples import START
from tests.support.cli import run_cli
from tests.support.traffic import make_daily_traffic

TRAFFIC = make_daily_traffic(8 * 24, 10)[0].round()


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_frame(matrix, first_hour=0, minutes=60, name="value"):
    """Return `matrix`, of shape (steps, series), as records every `minutes` from `first_hour`."""
    steps, series = np.indices(matrix.shape).reshape(2, -1).tolist()
    times = [START + timedelta(hours=first_hour, minutes=minutes * step) for step in steps]
    return pl.DataFrame({"cell": [f"c{n}" for n in series], "time": times, name: matrix.ravel()})


def split_hours(matrix, minutes):
    return matrix.repeat(60 // minutes, axis=0) * minutes / 60


def run_with_state(frame, *flags, command="forecast", state="state", exits=0):
    """Run `command` on `frame`. Return its table or, if `exits` is nonzero, its error."""
    frame.write_csv("in.csv")
    arguments = "in.csv", "--out", "out.parquet", *(["--state", state] if state else [])
    stderr = run_cli(command, *arguments, *flags, exits=exits)
    return stderr if exits else pl.read_parquet("out.parquet")


def assert_same_forecasts(actual, expected, tolerance=1e-3):
    actual, expected = (table.sort("series_id", "timestamp") for table in (actual, expected))
    assert actual["series_id", "timestamp"].equals(expected["series_id", "timestamp"])
    np.testing.assert_allclose(actual["forecast"], expected["forecast"], rtol=tolerance)


def test_omitted_counter_takes_stored_value():
    readings = 1e9 + TRAFFIC.cumsum(axis=0)
    expected = run_with_state(build_frame(readings), "--counter", 64, state=None)
    run_with_state(build_frame(readings[:-3]), "--counter", 64)
    assert_same_forecasts(run_with_state(build_frame(readings[-3:], len(readings) - 3)), expected)


def test_values_are_converted_to_stored_unit():
    expected = run_with_state(build_frame(TRAFFIC), state=None)
    run_with_state(build_frame(TRAFFIC[:100], name="DL (GB)"))
    run_with_state(build_frame(TRAFFIC[100:150], 100, name="DL"))
    actual = run_with_state(build_frame(1000 * TRAFFIC[150:], 150, name="DL (MB)"))
    assert_same_forecasts(actual, expected)


@pytest.mark.parametrize(
    ("first_name", "minutes", "second_name", "flags", "cause"),
    [
        ("DL (GB)", 60, "DL", ["--unit", "MB"], "in GB, and this run in MB"),
        ("DL (GB)", 60, "DL", ["--unit", "widgets"], "in GB, and this run in widgets"),
        ("DL (GB)", 60, "DL (Mb/s)", [], "do not convert"),
        ("Load (Erl)", 60, "Load (Mb/s)", [], "does not convert to Erl"),
        ("value", 60, "DL (GB)", [], "no stated unit, and this run in GB"),
        ("value", 60, "value", ["--unit", "GB"], "no stated unit, and this run in GB"),
        ("value", 60, "value", ["--counter", 64], "not as a counter"),
        ("bytes", 60, "bitrate", [], "bytes as volume, and 'bitrate' is rate"),
        ("value", 15, "bitrate", [], "rollup = 'sum', not 'mean'"),
        ("value", 15, "value", ["--measure-type", "rate"], "rollup = 'sum', not 'mean'"),
    ],
)
def test_contradiction_is_rejected(tmp_path, first_name, minutes, second_name, flags, cause):
    matrix = split_hours(TRAFFIC[:72, :2], minutes)
    run_with_state(build_frame(matrix, 0, minutes, first_name))
    snapshot = (tmp_path / "state" / "shard.snapshot").read_bytes()
    assert cause in run_with_state(build_frame(matrix, 72, minutes, second_name), *flags, exits=2)
    assert (tmp_path / "state" / "shard.snapshot").read_bytes() == snapshot


def test_relearn_confirms_unit_of_stored_values(tmp_path):
    run_with_state(build_frame(TRAFFIC[:100]))
    actual = run_with_state(
        build_frame(1000 * TRAFFIC[100:], 100, name="DL (MB)"), "--unit", "GB", "--relearn"
    )
    assert_same_forecasts(actual, run_with_state(build_frame(TRAFFIC), state=None))
    assert load_engine(tmp_path / "state").settings.unit == "GB"


def test_shorter_step_completes_open_hour():
    half_hours = split_hours(TRAFFIC, 30)
    run_with_state(build_frame(half_hours[:201], 0, 30))
    rest = build_frame(split_hours(TRAFFIC, 5)[1206:], 100.5, 5)
    assert "--interval-minutes 5" in run_with_state(rest, exits=2)
    actual = run_with_state(rest, "--interval-minutes", 5)
    assert_same_forecasts(actual, run_with_state(build_frame(TRAFFIC), state=None))


def test_unfinished_hour_raises_no_alarm_and_does_not_lower_forecasts():
    quarters = np.vstack([split_hours(TRAFFIC, 15), np.zeros((1, 10))])
    assert run_with_state(build_frame(quarters, 0, 15), command="alarms").is_empty()
    actual = run_with_state(build_frame(quarters, 0, 15), state=None)
    assert_same_forecasts(actual, run_with_state(build_frame(TRAFFIC), state=None), 0.02)


@pytest.mark.parametrize(("minutes", "flags"), [(60, []), (15, []), (15, ["--counter", 64])])
def test_second_read_of_file_gives_same_results(minutes, flags):
    traffic = make_daily_traffic(31 * 24, 4)[0].round()
    traffic[200:206, 1] = traffic[-30:-24, 2] = traffic[-5:, 3] = 0
    matrix = split_hours(traffic, minutes)
    frame = build_frame(1e6 + matrix.cumsum(axis=0) if flags else matrix, 0, minutes)
    expected_alarms = run_with_state(frame, *flags, command="alarms", state=None)
    assert set(expected_alarms["series_id"]) == {"c1", "c2", "c3"}
    first_forecasts = run_with_state(frame, *flags)
    assert run_with_state(frame, command="alarms").equals(expected_alarms)
    assert_same_forecasts(run_with_state(frame), first_forecasts, 1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_mixed_steps_units_and_files_give_hourly_result_or_rejection(tmp_path, seed):
    rng, is_rate = random.Random(seed), seed % 3 == 0
    suffix, traffic = "b/s" if is_rate else "B", TRAFFIC[:, :3]
    expected = run_with_state(build_frame(traffic), state=None)
    snapshot_path = tmp_path / "state" / "shard.snapshot"

    def build_segment(first_hour, stop_hour, factor, name):
        minutes = rng.choice([5, 15, 30, 60])
        matrix = split_hours(traffic[first_hour:stop_hour], minutes)
        return build_frame(
            factor * matrix * (60 / minutes if is_rate else 1), first_hour, minutes, name
        )

    cuts = [0, *sorted(rng.sample([32, 64, 96, 128, 160], 3)), len(traffic)]
    for start, stop in pairwise(cuts):
        factor, name = rng.choice([(1, "value"), (1, f"DL (G{suffix})"), (1000, f"DL (M{suffix})")])
        flags = []
        if not start:
            flags = ["--unit", f"G{suffix}"]
        middle = (start + stop) // 2
        frame = pl.concat(
            build_segment(*hours, factor, name) for hours in ((start, middle), (middle, stop))
        )
        step = frame["time"].unique().sort().diff().min().total_seconds()
        if start and step < load_engine(snapshot_path).settings.interval_seconds:
            snapshot = snapshot_path.read_bytes()
            flags = ["--interval-minutes", round(step / 60)]
            assert f"set --interval-minutes {flags[1]}," in run_with_state(frame, exits=2)
            assert snapshot_path.read_bytes() == snapshot
        actual = run_with_state(frame, *flags)
    assert_same_forecasts(actual, expected)
