import pytest

from busyhour.consumers.sources.read_report import format_timestamp
from busyhour.stream.errors import InputError
from tests.support.datasets import REAL_DATA_DIRECTORY, needs_real_traffic

pytestmark = needs_real_traffic
EXPORTS = REAL_DATA_DIRECTORY / "exports"


def test_export_with_four_time_columns_needs_no_settings(read):
    traffic = read(EXPORTS / "lte_mixed_dates.csv")
    assert (len(traffic.names), len(traffic)) == (1, 3033)
    assert format_timestamp(traffic.time[-1]) == "2018-02-26T23:00Z"
    assert traffic.value.sum() == pytest.approx(418_725.87, abs=0.005)


def test_chinese_export_requires_encoding_and_value_column(read):
    with pytest.raises(InputError, match="encoding"):
        read(EXPORTS / "cell_gbk.csv")
    with pytest.raises(InputError, match="'upload', 'download': choose with value_column"):
        read(EXPORTS / "cell_gbk.csv", encoding="gbk")
    traffic = read(EXPORTS / "cell_gbk.csv", value_column="download", encoding="gbk")
    assert (traffic.names, len(traffic)) == (["186"], 1169)
    assert format_timestamp(traffic.time[-1]) == "2018-04-19T23:00Z"
    assert traffic.value.sum() == pytest.approx(174.175, abs=0.0005)


def test_headerless_export_errors_name_each_required_setting(read):
    options = {}
    for name, value in {
        "id_column": 1,
        "value_column": 8,
        "repeats": "sum",
        "measure_type": "volume",
    }.items():
        with pytest.raises(InputError, match=name):
            read(EXPORTS / "milan_headerless.txt", **options)
        options[name] = value
    traffic = read(EXPORTS / "milan_headerless.txt", **options)
    assert (len(traffic.names), traffic.model.interval_minutes) == (4, 10)
    assert traffic.value.sum() == pytest.approx(8992.52, abs=0.005)


@pytest.mark.parametrize(
    ("name", "options", "series", "records", "total"),
    [
        ("busiest-column-dropped.csv", {}, 3, 216, pytest.approx(187_335, rel=1e-4)),
        ("div0-column.csv", {}, 2, 96, 60_053),
        ("undefined-refused.csv", {}, 2, 113, 77_881),
        ("grafana-units.csv", {}, 2, 144, 107_881),
        ("prometheus-query-range.json", {}, 2, 144, 107_881),
        ("rrd-fetch.txt", {}, 2, 144, 107_881),
        ("cloudwatch-cli.json", {}, 1, 72, 36_122),
        ("date-time-range.csv", {}, 1, 72, 36_122),
        ("hourly-few-seconds-late.csv", {}, 1, 72, 36_122),
        ("utc-hours.csv", {"timezone": "Asia/Kolkata"}, 1, 72, 36_122),
        ("every-minute.csv", {}, 1, 360, 4674),
        ("local-cell-id.csv", {}, 4, 288, 216_194),
        ("sheet-per-year.xlsx", {"sheet": ["2024", "2025"]}, 1, 96, 5904),
    ],
)
def test_export_formats_give_expected_counts_and_totals(
    read, name, options, series, records, total
):
    traffic = read(REAL_DATA_DIRECTORY / "invented" / name, **options)
    assert (len(traffic.names), len(traffic)) == (series, records)
    assert round(traffic.value.sum(), 6) == total


@pytest.mark.parametrize(
    ("name", "cause"), [("two-hourly.csv", "every 2 hours"), ("call-log.csv", "one call")]
)
def test_non_hourly_export_error_names_cause(read, name, cause):
    with pytest.raises(InputError, match=cause):
        read(REAL_DATA_DIRECTORY / "invented" / name)
