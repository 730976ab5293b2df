from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

from busyhour.analysis import weeks
from busyhour.analysis.tables import build_table_features, read_tables
from busyhour.consumers.sources.reader import read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.simulator import CellKind, Network
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.columns import to_utc_times
from tests.support.cli import run_cli
from tests.support.datasets import REAL_DATA_DIRECTORY, needs_real_traffic, simulate_frame

VALUE, TIME, ID = pl.col("value"), pl.col("timestamp"), pl.col("series_id")


def run_cluster(rows, *options):
    rows.write_parquet("in.parquet")
    run_cli("cluster", "in.parquet", *options)
    return pl.read_csv("in.clusters.csv")


def compute_week_features(rows, **settings):
    rows.write_parquet("in.parquet")
    model = ModelSettings(**settings)
    return weeks.compute_typical_weeks(
        read_traffic([Path("in.parquet")], FileSettings(), model), model
    )


@pytest.mark.parametrize("method", ["birch", "fcm"])
@pytest.mark.parametrize(
    ("cells", "outlier_count", "days"), [(10, 0, 28), (60, 3, 28), (3000, 40, 7)]
)
def test_cluster_recovers_cell_kinds_and_outliers(method, cells, outlier_count, days):
    network = Network(cells, outlier_count=outlier_count, seed=cells)
    records = network.generate_records(0, 24 * days)
    names = pl.Series(network.names)
    columns = names.gather(records.series), to_utc_times(records.time), pl.Series(records.value)
    result = run_cluster(
        pl.DataFrame(columns, ["series_id", "timestamp", "value"]), "--method", method
    )
    result = names.to_frame("series_id").join(result, "series_id", maintain_order="left")

    expected_outliers, outlier = network.kind == CellKind.ODD, result["outlier"].to_numpy()
    assert adjusted_rand_score(network.kind, result["cluster"].fill_null(0)) >= 0.95
    assert outlier[expected_outliers].all()
    assert outlier[~expected_outliers].mean() < 0.002
    np.testing.assert_allclose(result.select("^membership_.*$").sum_horizontal(), 1, atol=1e-3)


def test_typical_weeks_are_local_medians_excluding_special_days(monkeypatch):
    monkeypatch.setattr(weeks, "CHUNK_RECORDS", 2000)
    rows = simulate_frame(7, 35).sample(fraction=0.95, seed=0)
    holiday = {"name": "a", "start": "2025-04-12", "kind": "event"}
    result = compute_week_features(rows, timezone="America/Bogota", events=[holiday])

    local = TIME.dt.convert_time_zone("America/Bogota")
    medians = (
        rows.filter(local.dt.date() != pl.date(2025, 4, 12))
        .group_by(ID, day=local.dt.weekday(), hour=local.dt.hour())
        .agg(VALUE.median())
        .sort("series_id", "day", "hour")
        .select(VALUE / VALUE.mean().over(ID))
    )
    np.testing.assert_allclose(
        result.invert_scale(result.values).ravel(), medians["value"], rtol=1e-5
    )


def test_missing_day_is_filled_from_same_day_type():
    rows = simulate_frame(5, 7)
    incomplete_rows = rows.filter((ID != "office-0001") | (TIME.dt.weekday() != 6))
    assert (
        np.abs(
            compute_week_features(incomplete_rows).values - compute_week_features(rows).values
        ).max()
        < 0.2
    )


def test_quarter_hour_input_matches_hourly_typical_weeks():
    rows = simulate_frame(5, 7)
    quarters = pl.concat(rows.with_columns(TIME + pl.duration(minutes=m)) for m in (0, 15, 30, 45))
    np.testing.assert_allclose(
        compute_week_features(quarters, interval_minutes=15).values,
        compute_week_features(rows).values,
    )


def test_short_and_zero_series_are_excluded_with_reason(capsys):
    rows = simulate_frame(20, 7)
    first = rows.filter(ID == "home-0000")
    extras = (
        first[:30].with_columns(series_id=pl.lit("new")),
        first.with_columns(series_id=pl.lit("dead"), value=0.0),
    )
    result = run_cluster(pl.concat([rows, *extras]))
    assert result.drop_nulls("set_aside").select("series_id", "cluster", "set_aside").rows() == [
        ("dead", None, "no traffic in a typical week"),
        ("new", None, "under half of the week's hours"),
    ]
    assert "Excluded 1 of the series: no traffic" in capsys.readouterr().out
    assert result["cluster"].drop_nulls().equals(run_cluster(rows)["cluster"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["birch", "fcm"])
def test_identical_series_form_one_cluster(method, capsys):
    result = run_cluster(simulate_frame(6, 7).with_columns(value=3.0), "--method", method)
    assert result["cluster"].to_list() == [1] * 6
    assert "do not differ" in capsys.readouterr().out


def test_table_features_exclude_id_columns():
    rows = [
        f"{n},{4700 + n},10.0.0.{n},0{n}.03.2020,{n}.5%,{n if n < 4 else 'n/a'}"
        for n in range(1, 9)
    ]
    Path("cells.csv").write_text("\n".join([",Cell,address,built,load,drops", *rows]))
    table = read_tables([Path("cells.csv")], FileSettings())
    result = build_table_features(table, FileSettings(), log=False)
    assert result.ids.columns == ["column 1", "Cell", "address", "built"]
    assert result.values.tolist() == [[1.5, 1], [2.5, 2], [3.5, 3]]
    assert build_table_features(table, FileSettings(value_column=5), False).columns == ["load"]


def test_table_with_semicolons_and_decimal_commas_is_clustered(tmp_path):
    wine = load_wine()
    table = pl.DataFrame(wine.data, wine.feature_names, orient="row")
    table = table.insert_column(0, pl.Series("Wine ID", [f"{n:03}" for n in range(178)]))
    table[5, "ash"] = None
    (tmp_path / "wine.csv").write_text(table.write_csv(separator=";", decimal_comma=True))
    stderr = run_cli("cluster", "wine.csv", "--table", "--out", "labels.parquet")

    result = pl.read_parquet("labels.parquet")
    assert "named by 'Wine ID'" in stderr
    assert result["Wine ID"].equals(table["Wine ID"])
    assert result["set_aside"].drop_nulls().to_list() == ["no number in column ash"]
    assert adjusted_rand_score(wine.target, result["nearest_cluster"].fill_null(0)) > 0.8
    assert (tmp_path / "labels.html").exists()


def test_anomaly_in_otherwise_constant_column_is_outlier():
    table = pl.DataFrame(load_wine().data[:, :4], orient="row").with_columns(alarms=0.0)
    table[9, "alarms"] = 1
    assert run_cluster(table, "--table", "--variance", 100)["outlier"][9]


def test_mortality_rates_cluster_on_log_scale():
    ages, family = np.arange(0, 90, 5), np.arange(60) % 3
    child, slope = np.array([[0.005, 0.10], [0.08, 0.08], [0.02, 0.06]])[family].T[..., None]
    rates = child * np.exp(-ages / 3) + 1e-4 * np.exp(slope * ages)
    rates *= np.random.default_rng(0).lognormal(0, 0.08, rates.shape)
    table = pl.DataFrame(rates, [f"age {age}" for age in ages], orient="row")
    assert adjusted_rand_score(family, run_cluster(table, "--table", "--log")["cluster"]) == 1


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (2, [], "found 2 series to cluster, expected at least 3"),
        (5, ["--clusters", "9"], "expected at least 9"),
        (5, ["--clusters", "5-2"], "--clusters must be an integer"),
        (5, ["--fuzziness", "1"], "--fuzziness"),
        (5, ["--log"], "--log requires --table"),
        (5, ["--table", "--id-column", "nope"], "--id-column nope: the columns are"),
        (5, ["--out", "in.parquet"], "also an input"),
        (5, ["--report", "report.pdf"], "must end in .html"),
    ],
)
def test_invalid_options_report_cause(cells, options, message):
    simulate_frame(cells, 7).write_parquet("in.parquet")
    assert message in run_cli("cluster", "in.parquet", *options, exits=2)


@needs_real_traffic
@pytest.mark.filterwarnings("error")
def test_sparse_real_series_are_clustered_or_excluded():
    run_cli("cluster", REAL_DATA_DIRECTORY / "cesnet_sparse.parquet", "--out", "out.parquet")
    result = pl.read_parquet("out.parquet")
    assert len(result) == 200
    assert (
        result["distance"].is_finite().fill_null(False) ^ result["set_aside"].is_not_null()
    ).all()


def generate_life_tables():
    """Return four families, two of which differ only in a factor outside 85% of the variance."""
    random, ages, family = np.random.default_rng(0), np.arange(19), np.arange(60) % 4
    logs = 0.35 * ages - 9 + random.normal(0, 0.03, (60, 19))
    local_peak = 1.6 * np.outer(family == 1, np.isin(ages, (5, 6)))
    logs += np.array([0, 0, 1, 2])[family, None] + local_peak
    return family, pl.DataFrame(np.exp(logs), [f"age {5 * age}" for age in ages], orient="row")


def test_small_discriminating_factor_is_retained_and_written():
    family, table = generate_life_tables()
    assert (
        adjusted_rand_score(family, run_cluster(table, "--table", "--log")["nearest_cluster"]) == 1
    )
    loadings = pl.read_csv("in.clusters.loadings.csv")
    assert {*loadings.top_k(2, by="factor_2")["column"]} == {"age 25", "age 30"}
    truncated_result = run_cluster(table, "--table", "--log", "--variance", 85)
    assert "factor_2" not in truncated_result.columns


def test_zero_rate_does_not_change_cluster():
    family, table = generate_life_tables()
    table[7, "age 10"] = 0
    result = run_cluster(table, "--table", "--log")
    assert result["cluster"][7] == result["cluster"][3]
    assert adjusted_rand_score(family, result["nearest_cluster"]) == 1


def test_report_lists_members_calendar_and_selection_criterion():
    rows = simulate_frame(12, 7)
    zero_series = rows.filter(ID == "home-0000").with_columns(
        series_id=pl.lit("dead-cell"), value=0.0
    )
    run_cluster(
        pl.concat([rows, zero_series]), "--clusters", 3, "--holidays", "EG", "--timezone", "Egypt"
    )
    page = Path("in.clusters.html").read_text()
    members = page.partition("<h2>Members")[2].partition("</section>")[0]
    assert all(name in members for name in [*rows["series_id"].unique(), "dead-cell"])
    assert "in Egypt time, and leave out the public holidays of EG" in page
    assert "Fri-Sat" in page
    assert "silhouette decided" not in page
    run_cluster(rows)
    assert "silhouette decided" in Path("in.clusters.html").read_text()
