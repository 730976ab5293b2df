"""The backtest's scores of means, peaks and totals, against joins on the commands' own tables."""

import re
from datetime import timedelta

import polars as pl

from tests.support.cli import run_cli
from tests.support.datasets import simulate_frame

VALUE, TIME, ID = pl.col("value"), pl.col("timestamp"), pl.col("series_id")


def format_expected_metrics(rows, forecast):
    signed_error = pl.col(forecast) - VALUE
    cases, *shares = rows.select(
        cases=pl.len(),
        wape=signed_error.abs().sum() / VALUE.sum(),
        bias=signed_error.sum() / VALUE.sum(),
        higher=(signed_error < 0).mean(),
        inside=VALUE.is_between("lower", "upper").mean(),
    ).row(0)
    return [f"{cases:,}", *map(format, shares, (".1%", "+z.1%", ".1%", ".1%"), strict=True)]


def test_derived_scores_match_command_outputs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    traffic = simulate_frame(cells=6, days=20)
    traffic.write_parquet("in.parquet")
    inventory = traffic.group_by(ID).agg(capacity=VALUE.quantile(0.99).round()).sort(ID)
    inventory = inventory.with_columns(site=pl.Series([*"AAABBB"]))
    inventory.write_csv("cells.csv")
    since = "--since", (traffic["timestamp"].max() - timedelta(days=4)).isoformat()
    groups, capacities = ("--groups", "cells.csv"), ("--capacity-file", "cells.csv")

    def run_and_read_output(command, *options):
        run_cli(command, "in.parquet", "--out", "out.parquet", *since, *options)
        return pl.read_parquet("out.parquet")

    hours = run_and_read_output("forecast").join(traffic, ["series_id", "timestamp"])
    days = hours.group_by(ID, "origin").agg(VALUE.max(), pl.len()).filter(len=24)
    peaks = run_and_read_output("peaks", *capacities).join(days, ["series_id", "origin"])
    sites = traffic.join(inventory, "series_id").with_columns(group="site=" + pl.col("site"))
    sums = sites.group_by("group", TIME).agg(VALUE.sum())
    totals = run_and_read_output("totals", *groups).join(sums, ["group", "timestamp"])
    capsys.readouterr()

    run_and_read_output("backtest", "--sample", 1, *groups, *capacities)
    lines = (re.split(r"\s{2,}", line) for line in capsys.readouterr().out.splitlines())
    printed = {label: cells for label, *cells in lines}
    assert printed["hourly mean"] == format_expected_metrics(hours, "mean")
    assert printed["next day's peak"] == format_expected_metrics(peaks, "peak")
    assert printed["totals by site"] == format_expected_metrics(totals, "mean")
    low_risk_peaks = peaks.filter(pl.col("exceed_chance") < 0.1)
    overloaded = (low_risk_peaks["value"] > low_risk_peaks["capacity"]).mean()
    assert printed["0% to 10%"][::2] == [f"{len(low_risk_peaks):,}", f"{overloaded:.1%}"]
    assert "totals by site" in (tmp_path / "in.backtest.html").read_text()
