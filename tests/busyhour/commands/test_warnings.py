"""Commands warn when a result could mislead."""

from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

from busyhour import InputError, cluster, plan
from tests.support.cli import run_cli
from tests.support.datasets import simulate_frame


@pytest.mark.parametrize(("days", "too_short"), [(2, True), (4, False)])
def test_short_history_warns_that_series_are_not_checked(days, too_short):
    simulate_frame(3, days).write_csv("t.csv")
    assert ("Not checked for drops or rises: 3 series" in run_cli("alarms", "t.csv")) == too_short


def test_peak_that_has_passed_is_not_listed(capsys):
    traffic = simulate_frame(4, 10)
    stopped, time = traffic["series_id"][0], pl.col("timestamp")
    traffic.remove(time > time.max() - timedelta(days=2), series_id=stopped).write_csv("t.csv")
    run_cli("peaks", "t.csv")
    output = capsys.readouterr().out
    assert "Not listed: 1 series" in output
    assert stopped not in output


@pytest.mark.parametrize("answer", [cluster, plan])
def test_undeclared_counter_beside_a_gauge_is_rejected(answer):
    traffic = simulate_frame(6, 60).rename({"value": "load"})
    traffic = traffic.with_columns(octets=pl.col("load").cum_sum().over("series_id"))
    with pytest.raises(InputError, match="the values only rise"):
        answer(traffic, value_column=["load", "octets"])


def test_counter_with_one_reading_is_excluded_from_a_backtest():
    traffic = simulate_frame(2, 21).with_columns(pl.col("value").cum_sum().over("series_id"))
    pl.concat([traffic, traffic.tail(1).with_columns(series_id=pl.lit("z"))]).write_csv("t.csv")
    run_cli("backtest", "t.csv", "--counter", 64, "--out", "scores.csv")
    assert pl.read_csv("scores.csv")["series_id"].n_unique() == 2


def test_groups_may_come_from_the_settings(monkeypatch):
    simulate_frame(2, 2).write_csv("t.csv")
    simulate_frame(2, 1).select("series_id", site=pl.lit("A")).write_csv("sites.csv")
    monkeypatch.setenv("BUSYHOUR_VIEWER__GROUPS", "sites.csv")
    run_cli("totals", "t.csv", "--out", "totals.csv")
    assert set(pl.read_csv("totals.csv")["group"]) == {"all", "site=A"}


def test_publish_prints_required_worker_flags(broker):
    rows = "".join(f"a,2025-01-01 00:{minute:02},{minute}\n" for minute in (0, 15, 30, 45))
    Path("t.csv").write_text(f"cell,time,PRB (%)\n{rows}")
    stderr = run_cli(
        "publish", "t.csv", "--brokers", broker.address, "--topic", broker.create_topic()
    )
    assert "Start the workers with: --interval-minutes 15 --rollup mean" in stderr
