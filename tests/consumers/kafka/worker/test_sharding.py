"""A topic equals a file with as many partitions, and its measures do not affect each other."""

import polars as pl
from polars.testing import assert_frame_equal

from busyhour import Forecaster
from tests.consumers.kafka.worker.incident_traffic import (
    CELLS_PER_SITE,
    NAMES,
    PARTITION_COUNT,
    simulate_outages,
)
from tests.support.kafka_harness import KafkaHarness, run_command, write_groups_file

CURVES = ["forecast", "lower", "upper"]
MEASURES = ["dl_gb", "calls"]


def read_forecasts(harness):
    table = pl.DataFrame(harness.read_forecast_messages(), infer_schema_length=None)
    origin = pl.col("origin").str.to_datetime(time_zone="UTC")
    curves = table.select("series_id", origin, *CURVES).explode(CURVES)
    return sort_forecasts(curves.with_columns(pl.col(CURVES).cast(pl.Float32)))


def sort_forecasts(table):
    table = table.select(pl.col("series_id").cast(pl.String), "origin", *CURVES)
    return table.sort("series_id", "origin", maintain_order=True)


def forecast_file(frame, measures, directory):
    frame.write_csv(input_path := directory / "in.csv")
    flags = [f"--value-column={name}" for name in measures]
    flags += ["--since", "2000-01-01", "--out", output_path := directory / "out.parquet"]
    variables = {"BUSYHOUR_MODEL__PARTITIONS": str(PARTITION_COUNT)}
    exit_code, log = run_command("forecast", input_path, *flags, env=variables)
    assert exit_code == 0, log
    return sort_forecasts(pl.read_parquet(output_path))


def test_topic_equals_file_and_each_measure_alone(broker, tmp_path):
    in_file_order = sorted(simulate_outages(), key=lambda item: (item[1]["timestamp"], item[0]))
    messages = [
        (name, {"series_id": name, "timestamp": message["timestamp"]} | values)
        for index, (name, message) in enumerate(in_file_order)
        for values in [{"dl_gb": message["value"], "calls": message["value"] * (9 + index % 5)}]
    ]
    groups = write_groups_file(tmp_path, NAMES, CELLS_PER_SITE)
    harness = KafkaHarness(broker, "librdkafka", PARTITION_COUNT, fields={"value": MEASURES})
    for part in messages[:5000], messages[5000:]:  # the second worker restores snapshots
        harness.send(part)
        harness.run(groups=groups)
    actual = read_forecasts(harness)

    frame = pl.DataFrame([message for _, message in messages])
    assert_frame_equal(actual, forecast_file(frame, MEASURES, tmp_path), check_exact=True)
    alone = forecast_file(frame, MEASURES[:1], tmp_path)
    first_measure = actual.filter(pl.col("series_id").str.ends_with("/dl_gb"))
    assert_frame_equal(first_measure.select(CURVES), alone.select(CURVES), check_exact=True)

    forecaster = Forecaster(groups=groups, partitions=PARTITION_COUNT)
    forecaster.update(frame, value_column=MEASURES)
    for events, table, columns in (
        (harness.read_incidents(), forecaster.incidents(), ["incident", "severity", "actual"]),
        (harness.read_alarms(), forecaster.alarms(), ["series_id", "kind", "incident", "actual"]),
    ):
        closed = {tuple(event[name] for name in columns) for event in events if event["end"]}
        assert closed == {*table.drop_nulls("end").select(columns).rows()} != set()
    partition_names = {f"{harness.topic}/{number}" for number in range(PARTITION_COUNT)}
    assert {alarm["shard"] for alarm in harness.read_alarms()} <= partition_names
