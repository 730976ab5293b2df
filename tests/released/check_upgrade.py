"""Checks that this version resumes from the state directories, saved forecasters and Kafka groups
of each release. Run by `make upgrade`. Each release compiles its kernels on the first run.
"""

import shutil
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest

from busyhour import Forecaster
from tests.support.cli import run_cli
from tests.support.datasets import needs_real_traffic, read_dataset
from tests.support.kafka_harness import KafkaHarness
from tests.support.releases import RELEASE_COMMITS, run_in_release

HOLIDAYS = "NZ-AUK"
UPGRADE_TIME = datetime(2025, 12, 10, tzinfo=UTC)
CHRISTMAS_ORIGINS = datetime(2025, 12, 23, 23, tzinfo=UTC), datetime(2025, 12, 26, 23, tzinfo=UTC)
MAX_ERROR_RATIO = 1.02

OUTAGE_START = UPGRADE_TIME - timedelta(hours=10)
OUTAGE_END = UPGRADE_TIME + timedelta(hours=4)
ALARM_COLUMNS = "series_id", "kind", "start", "end"
OPEN_ALARMS = [("down", "drop", OUTAGE_START, None), ("silent", "silent", OUTAGE_START, None)]
CLOSED_ALARMS = [(*alarm[:3], OUTAGE_END) for alarm in OPEN_ALARMS]
# 0.1.0 has no alarms, so this version must detect the outage again from the stored history.
STORES_ALARMS = {"0.1.0": False, "0.2.0": True}


@pytest.fixture(scope="module", params=RELEASE_COMMITS)
def release(request):
    return request.param


def split_at_upgrade(traffic, directory):
    """Write `traffic` to before.parquet and after.parquet in `directory`, and return that."""
    is_before = pl.col("timestamp") < UPGRADE_TIME
    traffic.filter(is_before).write_parquet(directory / "before.parquet")
    traffic.filter(~is_before).write_parquet(directory / "after.parquet")
    return directory


def save_forecaster_in_release(release, directory, **settings):
    """Return the path of a forecaster with `settings` that `release` trained on before.parquet."""
    source, target = directory / "before.parquet", directory / "forecaster.snapshot"
    program = f"""
from busyhour import Forecaster
Forecaster(**{settings!r}).update({str(source)!r}).save({str(target)!r})"""
    run_in_release(release, "-c", program)
    return target


def run_worker_in_release(release, harness, **model_settings):
    """Run a worker of `release` with `model_settings` on the topics of `harness` until idle."""
    # The program runs in the release's source tree, and so uses that tree's test harness.
    program = f"""
from types import SimpleNamespace
from tests.fleet import ThreadWorker
ThreadWorker(SimpleNamespace(settings={harness.settings!r}), {model_settings!r}).run(True)"""
    run_in_release(release, "-c", program)


def publish_file(harness, path):
    """Send the records in the file `path` to the input topic of `harness`."""
    flags = "--brokers", harness.broker.address, "--client", harness.client
    run_cli("publish", path, "--topic", harness.topic, *flags)


# Holiday effects: two years of real traffic before the upgrade, and Christmas after it.


@cache
def read_auckland():
    return read_dataset("auckland").cast({"series_id": pl.String}).sort("timestamp")


def compute_christmas_error(forecasts):
    """Return the WAPE of those `forecasts` that cover 24 to 27 December from midnight."""
    origin, traffic = pl.col("origin"), read_auckland()
    rows = forecasts.filter(origin.is_between(*CHRISTMAS_ORIGINS), origin.dt.hour() == 23)
    rows = rows.join(traffic, on=["series_id", "timestamp"])
    assert len(rows) == 4 * 24 * traffic["series_id"].n_unique()
    return (rows["forecast"] - rows["value"]).abs().sum() / rows["value"].sum()


def build_forecast_arguments(directory, input_name, state_name):
    """Return a `forecast` command line whose input, state and output are in `directory`."""
    paths = "--state", directory / state_name, "--out", directory / "out.parquet"
    flags = "--holidays", HOLIDAYS, "--since", "2025-12-09"
    return "forecast", directory / input_name, *paths, *flags


@pytest.fixture(scope="module")
def auckland_directory(release, tmp_path_factory):
    """The traffic before and after the upgrade, and the release's state directory at that time."""
    directory = split_at_upgrade(read_auckland(), tmp_path_factory.mktemp("auckland"))
    arguments = build_forecast_arguments(directory, "before.parquet", "state")
    run_in_release(release, "-m", "busyhour", *arguments)
    return directory


@pytest.fixture(scope="module")
def max_error(release, auckland_directory):
    """The limit on the Christmas error, from the release's own error with no upgrade."""
    shutil.copytree(auckland_directory / "state", auckland_directory / "reference")
    arguments = build_forecast_arguments(auckland_directory, "after.parquet", "reference")
    run_in_release(release, "-m", "busyhour", *arguments)
    forecasts = pl.read_parquet(auckland_directory / "out.parquet")
    return MAX_ERROR_RATIO * compute_christmas_error(forecasts)


@needs_real_traffic
def test_state_directory_keeps_holiday_accuracy(auckland_directory, max_error):
    shutil.copytree(auckland_directory / "state", auckland_directory / "upgraded")
    run_cli(*build_forecast_arguments(auckland_directory, "after.parquet", "upgraded"))
    assert compute_christmas_error(pl.read_parquet(auckland_directory / "out.parquet")) < max_error


@needs_real_traffic
def test_saved_forecaster_keeps_holiday_accuracy(release, auckland_directory, max_error):
    path = save_forecaster_in_release(release, auckland_directory, holidays=HOLIDAYS)
    forecaster = Forecaster.load(path)
    days = pl.read_parquet(auckland_directory / "after.parquet").group_by(
        pl.col("timestamp").dt.date().alias("day"), maintain_order=True
    )
    forecasts = [forecaster.update(day).forecast() for _, day in days]
    assert compute_christmas_error(pl.concat(forecasts)) < max_error


@needs_real_traffic
def test_kafka_group_keeps_holiday_accuracy(release, auckland_directory, max_error, broker):
    harness = KafkaHarness(broker, "librdkafka", emit_since="2025-12-20")
    publish_file(harness, auckland_directory / "before.parquet")
    run_worker_in_release(release, harness, holidays=HOLIDAYS)
    publish_file(harness, new_input := auckland_directory / "after.parquet")
    worker = harness.run(model={"holidays": HOLIDAYS})

    assert worker.read_metric("records_total") == len(pl.read_parquet(new_input))
    origin = pl.col("origin").str.to_datetime(time_zone="UTC")
    messages = pl.DataFrame(harness.read_forecast_messages(), infer_schema_length=None)
    rows = messages.select("series_id", origin, "forecast", horizon=list(range(1, 25)))
    rows = rows.explode("forecast", "horizon")
    rows = rows.with_columns(timestamp=pl.col("origin") + pl.duration(hours="horizon"))
    assert compute_christmas_error(rows) < max_error


# Open alarms: the upgrade happens during an outage of two series.


@pytest.fixture
def outage_directory(tmp_path):
    """Four series. During the outage, `down` reports zero and `silent` reports nothing."""
    hours = np.arange(-538, 24)
    times = pl.Series([UPGRADE_TIME + timedelta(hours=hour) for hour in hours.tolist()])
    load = 100 + 60 * np.sin((hours + 538) * np.pi / 12) + 3 * np.sin((hours + 538) * 1.7)
    traffic = pl.concat(
        pl.DataFrame({"series_id": name, "timestamp": times, "value": scale * load})
        for scale, name in enumerate(["small", "large", "down", "silent"], 1)
    )
    in_outage = pl.col("timestamp").is_between(OUTAGE_START, OUTAGE_END, closed="left")
    is_zero = in_outage & (pl.col("series_id") == "down")
    is_missing = in_outage & (pl.col("series_id") == "silent")
    traffic = traffic.with_columns(value=pl.when(is_zero).then(0.0).otherwise("value"))
    return split_at_upgrade(traffic.remove(is_missing).sort("timestamp", "series_id"), tmp_path)


def list_alarms(table):
    """Return the ALARM_COLUMNS of each row of `table`, ordered by series."""
    return table.sort("series_id", maintain_order=True).select(ALARM_COLUMNS).rows()


def read_alarm_messages(harness):
    """Return the openings and the closings in the alarms topic of `harness`, as `list_alarms`."""
    messages = harness.broker.read_json(harness.kafka.alarms_topic)
    table = pl.DataFrame(messages, dict.fromkeys(ALARM_COLUMNS, pl.String))
    times = pl.col("start", "end").str.to_datetime("%Y-%m-%dT%H:%M:%SZ", time_zone="UTC")
    table, is_open = table.with_columns(times), pl.col("end").is_null()
    return list_alarms(table.filter(is_open)), list_alarms(table.filter(~is_open))


def test_state_directory_closes_open_alarms_once(release, outage_directory):
    output = outage_directory / "out.parquet"
    flags = "--state", outage_directory / "state", "--out", output
    command = "alarms" if STORES_ALARMS[release] else "forecast"
    run_in_release(release, "-m", "busyhour", command, outage_directory / "before.parquet", *flags)
    if STORES_ALARMS[release]:
        assert list_alarms(pl.read_parquet(output)) == OPEN_ALARMS

    run_cli("alarms", outage_directory / "after.parquet", *flags)
    assert list_alarms(pl.read_parquet(output)) == CLOSED_ALARMS


def test_saved_forecaster_closes_open_alarms_once(release, outage_directory):
    forecaster = Forecaster.load(save_forecaster_in_release(release, outage_directory))
    assert list_alarms(forecaster.alarms()) == OPEN_ALARMS
    forecaster.update(outage_directory / "after.parquet")
    assert list_alarms(forecaster.alarms()) == CLOSED_ALARMS


def test_kafka_group_opens_and_closes_each_alarm_once(release, outage_directory, broker):
    harness = KafkaHarness(broker, "librdkafka")
    publish_file(harness, outage_directory / "before.parquet")
    run_worker_in_release(release, harness)
    if STORES_ALARMS[release]:
        assert read_alarm_messages(harness) == (OPEN_ALARMS, [])

    publish_file(harness, new_input := outage_directory / "after.parquet")
    worker = harness.run()
    assert worker.read_metric("records_total") == len(pl.read_parquet(new_input))
    assert read_alarm_messages(harness) == (OPEN_ALARMS, CLOSED_ALARMS)
