from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge

from busyhour.analysis.baselines import DenseSeries, forecast_holt_winters, forecast_with_regressor
from busyhour.analysis.day_curves import allocate_day_curves
from tests.support.cli import run_cli
from tests.support.datasets import simulate_frame

SINCE = datetime(2025, 4, 25, tzinfo=UTC)
VALUE, TIME, ID = pl.col("value"), pl.col("timestamp"), pl.col("series_id")


def run_backtest(rows, *options):
    rows.write_parquet("in.parquet")
    run_cli("backtest", "in.parquet", "--out", "scores.parquet", *options)
    return pl.read_parquet("scores.parquet")


def shift_values(rows, hours, name):
    return rows.select(ID, TIME + pl.duration(hours=hours), VALUE.alias(name))


def compute_expected_metrics(forecasts, rows):
    """Compute the metrics independently, by joining `forecasts` with `rows`."""
    changes = rows.join(shift_values(rows, 24, "before"), ["series_id", "timestamp"]).filter(
        TIME < SINCE
    )
    scales = changes.group_by(ID).agg(scale=(VALUE - pl.col("before")).abs().mean())
    signed_error = pl.col("forecast") - VALUE
    return (
        forecasts.join(rows, ["series_id", "timestamp"])
        .join(scales, "series_id")
        .group_by(ID)
        .agg(
            hours_scored=pl.len(),
            mase=(signed_error.abs() / pl.col("scale")).mean(),
            wape=signed_error.abs().sum() / VALUE.sum(),
            bias=signed_error.sum() / VALUE.sum(),
            coverage=VALUE.is_between("lower", "upper").mean(),
        )
        .sort(ID)
        .drop("series_id")
    )


def get_method_metrics(scores, method):
    return scores.filter(method=method).sort(ID).drop("series_id", "method", "relative_error")


@pytest.mark.parametrize("horizon", [24, 40])
def test_metrics_match_forecast_command_output(horizon):
    rows = simulate_frame(6, 22).sample(fraction=0.9, seed=0)
    options = "--since", SINCE.isoformat(), "--horizon", horizon
    scores = run_backtest(rows, *options)
    run_cli("forecast", "in.parquet", "--out", "forecasts.parquet", *options)
    forecasts = pl.read_parquet("forecasts.parquet").cast({"series_id": pl.String})
    np.testing.assert_allclose(
        get_method_metrics(scores, "busyhour"), compute_expected_metrics(forecasts, rows), atol=1e-4
    )
    assert scores.group_by(ID).agg(pl.col("hours_scored").n_unique())["hours_scored"].max() == 1


@pytest.mark.parametrize(("method", "season"), [("last week", 168), ("yesterday", 24)])
def test_seasonal_baselines_repeat_last_known_season(method, season):
    rows = simulate_frame(4, 22)
    scores = run_backtest(rows, "--since", SINCE.isoformat(), "--horizon", 30)
    curves = []
    for ahead in range(1, 31):
        known = shift_values(rows, season * (1 if ahead <= season else 2), "forecast")
        curves.append(known.filter(TIME - pl.duration(hours=ahead) >= SINCE))
    expected = compute_expected_metrics(pl.concat(curves).with_columns(lower=0, upper=0), rows)
    np.testing.assert_allclose(
        get_method_metrics(scores, method)[:, :4], expected[:, :4], atol=1e-4
    )


@pytest.mark.parametrize(
    "baseline", [forecast_holt_winters, lambda *problem: forecast_with_regressor(Ridge(), *problem)]
)
def test_baselines_use_no_data_after_origin(baseline):
    hours = np.delete(np.arange(900), [100, 101, 705, 800])
    values = 10 + np.sin(hours * np.pi / 12) + np.random.default_rng(0).normal(0, 0.1, len(hours))
    origins = hours[700:]
    original = baseline(DenseSeries(hours, values, origins), 48)
    changed = baseline(DenseSeries(hours, values + 50 * (hours > 750), origins), 48)
    np.testing.assert_array_equal(original[origins <= 750], changed[origins <= 750])
    expected = 10 + np.sin((origins[:, None] + np.arange(1, 49)) * np.pi / 12)
    assert np.abs(original - expected).mean() < 0.1


def test_slow_baselines_are_compared_on_their_sample(capsys):
    scores = run_backtest(simulate_frame(8, 28), "--svr", "--sample", 2)
    assert dict(scores["method"].value_counts().rows()) == {
        **dict.fromkeys(["busyhour", "last week", "yesterday"], 8),
        **dict.fromkeys(["Holt-Winters", "Clustered SVR", "one SVR"], 2),
    }
    sample = scores.filter(ID.is_in(scores.filter(method="one SVR")["series_id"].implode()))
    stdout = capsys.readouterr().out.partition("A random sample of 2 series")[2]
    mase = float(stdout.partition("busyhour")[2].split()[0])
    assert mase == pytest.approx(sample.filter(method="busyhour")["mase"].mean(), abs=0.001)


@pytest.mark.filterwarnings("error")
def test_degenerate_series_do_not_affect_other_scores(capsys):
    rows = simulate_frame(5, 16)
    base_series = rows.filter(ID == "home-0000")
    degenerate_series = [
        base_series.with_columns(series_id=pl.lit("zero"), value=0.0),
        base_series[-3:].with_columns(series_id=pl.lit("new")),
        base_series[:50].with_columns(series_id=pl.lit("gone")),
        base_series[:1].with_columns(TIME.dt.offset_by("70y")),
    ]
    scores = run_backtest(pl.concat([rows, *degenerate_series]), "--svr").filter(method="busyhour")
    assert scores.filter(pl.col("mase").is_null())["series_id"].to_list() == ["new", "zero"]
    assert scores["mase"].max() < 1.5
    stdout = capsys.readouterr().out
    assert "MASE leaves out 1 series with under a day" in stdout
    assert "leave out 1 series that carried no traffic then, such as zero" in stdout


def test_quarter_hours_in_half_hour_zone_match_hourly_scores():
    rows = simulate_frame(3, 12).with_columns(TIME + pl.duration(minutes=30))
    quarters = pl.concat(rows.with_columns(TIME + pl.duration(minutes=m)) for m in (0, 15, 30, 45))
    zone = "--timezone", "Asia/Kolkata"
    rolled_up_scores = run_backtest(quarters, *zone, "--interval-minutes", 15, "--rollup", "mean")
    np.testing.assert_allclose(
        rolled_up_scores["mase"], run_backtest(rows, *zone)["mase"], rtol=0.01
    )


@pytest.mark.parametrize(
    ("hours", "options", "message"),
    [
        (3, [], "too few hours"),
        (99, ["--since", "2030-01-01"], "too few hours"),
        (99, ["--since", "soon"], "--since"),
    ],
)
def test_invalid_options_report_cause(hours, options, message):
    simulate_frame(1, 5)[:hours].write_parquet("in.parquet")
    assert message in run_cli("backtest", "in.parquet", *options, exits=2)


def parse_printed_metrics(capsys):
    return capsys.readouterr().out.partition("\nbusyhour")[2].split()[:4]


def test_totals_exclude_zero_series_and_weight_late_series_equally(capsys):
    rows = simulate_frame(4, 22)
    zeroed_values = (
        pl.when((ID == "home-0000") & (TIME.gt(SINCE - timedelta(days=3)))).then(0).otherwise(VALUE)
    )
    late = (ID == "office-0001") & (TIME.lt(SINCE + timedelta(days=1)))
    scores = run_backtest(
        rows.with_columns(value=zeroed_values).filter(~late), "--since", SINCE.isoformat()
    )
    active_scores = scores.filter(ID != "home-0000", method="busyhour")
    assert active_scores["mase"].count() == 3
    assert active_scores["hours_scored"].min() < 0.8 * active_scores["hours_scored"].max()
    mase, _, _, coverage = parse_printed_metrics(capsys)
    assert float(mase) == pytest.approx(active_scores["mase"].mean(), abs=0.001)
    covered = np.average(active_scores["coverage"], weights=active_scores["hours_scored"])
    assert float(coverage.rstrip("%")) == pytest.approx(100 * covered, abs=0.06)
    assert "office-0001" in Path("in.backtest.html").read_text()


def test_ranking_uses_error_relative_to_naive_baselines(capsys):
    """A high-variance start gives a low MASE, although "yesterday" is exact afterwards."""
    rows, random = simulate_frame(6, 22), np.random.default_rng(0)
    base_series = rows.filter(ID == "home-0000")
    values = np.r_[random.uniform(0, 1e5, 16 * 24), np.tile(random.uniform(1, 99, 24), 6)]
    periodic_series = base_series.with_columns(series_id=pl.lit("trap"), value=values)
    scores = run_backtest(pl.concat([rows, periodic_series]), "--since", SINCE.isoformat())
    assert scores.filter(method="busyhour").sort("relative_error")["series_id"][-1] == "trap"
    headline = capsys.readouterr().out.splitlines()[0]
    assert "of 7 series" in headline
    assert "the worst is trap" in headline
    worst, _, best = Path("in.backtest.html").read_text().partition("<h2>Best series")
    assert ">trap<" in worst.partition("<h2>Worst series")[2]
    assert ">trap<" not in best


def test_day_curves_extend_past_network_wide_gap():
    hours = np.r_[1000:1100, 1200:1250, 900_000]
    curves = allocate_day_curves(3, hours)
    assert (curves.first_hour, curves.first_hour + curves.values.shape[1]) == (1001, 1250)
