"""A file, Python, a topic and the viewer give the same peaks and totals."""

from contextlib import closing

import polars as pl
import pytest
from fastapi.testclient import TestClient
from polars.testing import assert_frame_equal

from busyhour import Forecaster
from busyhour.consumers.inventory.groups import read_groups
from busyhour.consumers.kafka.tail import Tail
from busyhour.consumers.viewer.kafka_feed import poll_into_view
from busyhour.web.app import create_app
from tests.support.broker import wait_until
from tests.support.cli import run_cli
from tests.support.kafka_harness import KafkaHarness, format_hour, simulate_messages
from tests.support.viewer import get_validated_json, make_view

HOURS = 16 * 24
SENT = sorted(
    simulate_messages(8, 0, HOURS), key=lambda pair: (pair[1]["timestamp"], pair[0])
)  # as a file
TRAFFIC = pl.DataFrame([message for _, message in SENT])
CELLS = (
    TRAFFIC.group_by("series_id")
    .agg(capacity=pl.col("value").quantile(0.98).round())
    .sort("series_id")
    .with_columns(site=pl.Series([*"AAABBBBB"]))
)
PEAK = ["series_id", "peak", "peak_lower", "peak_upper", "exceed_chance", "hours_to_exceed"]
TOTAL = ["group", "mean", "lower", "upper"]


@pytest.fixture
def run_through_kafka(broker, tmp_path, monkeypatch):
    """Gives the last hour's forecast messages, and a client of the viewer that followed them."""
    monkeypatch.chdir(tmp_path)
    CELLS.write_csv("cells.csv")

    def run(sent, partitions):
        harness = KafkaHarness(broker, "librdkafka", partitions, capacity_file="cells.csv")
        harness.send(sent)
        harness.run()
        view = make_view(groups=read_groups(CELLS))
        with closing(Tail(harness.kafka)) as tail:
            wait_until(
                lambda: poll_into_view(tail, view) or (len(view.store) and not view.feed.loading)
            )
        messages = pl.DataFrame(harness.read_forecast_messages(), infer_schema_length=None)
        last = messages.filter(pl.col("origin") == pl.col("origin").max())
        return last, TestClient(create_app(view), "http://127.0.0.1:8050")

    return run


def fetch_totals(client):
    return pl.DataFrame(
        hour | {"group": group}
        for group in ("all", "site=A", "site=B")
        for hour in get_validated_json(client, "totals", group=group, past_hours=0)["hours"]
    )


def assert_columns_equal(left, right, columns, tolerance=1e-5):
    actual, expected = (
        side.select(columns).sort(columns[0], maintain_order=True) for side in (left, right)
    )
    assert_frame_equal(actual, expected, check_dtypes=False, rel_tol=tolerance)


def test_file_python_topic_and_api_give_equal_peaks_and_totals(run_through_kafka):
    silent_id, last_timestamp = SENT[0][0], format_hour(HOURS - 6)
    sent = [(key, m) for key, m in SENT if key != silent_id or m["timestamp"] <= last_timestamp]
    pl.DataFrame([message for _, message in sent]).write_parquet("in.parquet")
    run_cli("peaks", "in.parquet", "--capacity-file", "cells.csv", "--out", "peaks.parquet")
    run_cli("totals", "in.parquet", "--groups", "cells.csv", "--out", "totals.parquet")
    forecaster = Forecaster().update("in.parquet")
    messages, client = run_through_kafka(sent, partitions=1)

    def select_reporting_series(peaks):
        names = {"lower": "peak_lower", "upper": "peak_upper"} if "peak_lower" not in peaks else {}
        return peaks.filter(pl.col("series_id") != silent_id).rename(names)

    served = pl.DataFrame(get_validated_json(client, "series", order="load")["series"])
    for peaks in pl.read_parquet("peaks.parquet"), forecaster.peaks(CELLS), served:
        assert_columns_equal(select_reporting_series(peaks), messages, PEAK)
    for totals in forecaster.totals(CELLS), fetch_totals(client):
        assert_columns_equal(totals, pl.read_parquet("totals.parquet"), TOTAL, 1e-4)


def test_viewer_totals_span_all_shards(run_through_kafka):
    messages, client = run_through_kafka(SENT, partitions=3)
    assert messages["shard"].n_unique() > 1
    hours = messages.select("mean", step=pl.int_ranges(24)).explode("mean", "step")
    sums = hours.group_by("step").agg(pl.col("mean").sum(), group=pl.lit("all")).sort("step")
    assert_columns_equal(fetch_totals(client).filter(group="all"), sums, TOTAL[:2])
