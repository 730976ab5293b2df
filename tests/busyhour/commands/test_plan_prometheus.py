"""`plan` reads a real Prometheus, with its labels as groups and its capacity query."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support.cli import run_cli
from tests.support.prometheus import PrometheusServer
from tests.support.traffic import MONDAY

TIMES = MONDAY + 1200 * np.arange(3 * 24 * 7 * 9)
LOADS = {("a", "eth0"): 100, ("a", "eth1"): 300, ("b", "eth0"): 50}
UNTIL = datetime.fromtimestamp(TIMES[-1] + 1200, UTC).isoformat()
_NOISE = np.random.default_rng(0).gamma(50, 1, len(TIMES))
GROWING = pl.DataFrame({"timestamp": TIMES, "value": np.linspace(100, 130, len(TIMES)) * _NOISE})
TRAFFIC_BY_METRIC = {"growing": GROWING, "daily": GROWING.gather_every(3 * 24, offset=3)}


def iter_samples():
    for metric, traffic in TRAFFIC_BY_METRIC.items():
        yield from ((metric, time, value) for time, value in traffic.iter_rows())
    for (router, port), load in LOADS.items():
        labels = f'{{instance="{router}",port="{port}"}}'
        yield from ((f"load{labels}", time, load) for time in TIMES)
        yield f"speed{labels}", TIMES[-1] + 1100, 350


@pytest.fixture(scope="module")
def source_flags(tmp_path_factory):
    with PrometheusServer(tmp_path_factory.mktemp("prometheus"), iter_samples()) as server:
        yield "--prometheus", server.url, "--until", UNTIL


@pytest.mark.parametrize("metric", TRAFFIC_BY_METRIC)
def test_plan_equals_the_file(source_flags, metric, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_cli("plan", *source_flags, "--query", metric, "--out", "actual.parquet")
    TRAFFIC_BY_METRIC[metric].with_columns(series_id=pl.lit("total")).write_csv("traffic.csv")
    run_cli("plan", "traffic.csv", "--measure-type", "rate", "--out", "expected.parquet")
    actual, expected = map(pl.read_parquet, ("actual.parquet", "expected.parquet"))
    assert_frame_equal(actual, expected, check_exact=True)


def test_plan_uses_the_groups_and_capacities_of_the_query(source_flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    queries = "--query", "load", "--capacity-query", "speed"
    run_cli("plan", *source_flags, *queries, "--history-days", 63, "--threshold", 80)
    first_week = pl.read_csv("plan.csv").group_by("series_id").first()
    forecasts = dict(first_week.select("series_id", "forecast").iter_rows())
    assert forecasts["instance=a"] == pytest.approx(400, rel=0.02)
    ranking = pl.read_csv("plan.ranking.csv")
    assert ranking.select("series_id", "capacity").row(0) == ("a/eth1", 350)
