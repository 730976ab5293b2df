"""Column inference: every column gets a role, or is reported as unused."""

from datetime import timedelta

import pytest
import xlsxwriter

from busyhour.stream.errors import InputError
from tests.consumers.sources.samples import (
    HOURS,
    build_csv,
    get_hourly_load,
    get_timestamps,
    group_values_by_series,
)

LOADS = [*map(get_hourly_load, range(48))]


def build_wide_csv(header, cells):
    return build_csv(f"time,{header}", lambda timestamp, n: f"{timestamp:%F %R},{cells(n)}")


@pytest.mark.parametrize("word", ["undefined", "/0", "-nan", "No data", "down", "*"])
def test_column_of_mostly_null_markers_is_numeric(read, word):
    traffic = read(
        build_wide_csv(
            "a,b", lambda n: f"{get_hourly_load(n)},{word if n < 40 else get_hourly_load(n)}"
        )
    )
    assert group_values_by_series(traffic) == {"a": LOADS, "b": LOADS[40:]}
    assert "Rejected 40 " in traffic.report.describe()


@pytest.mark.parametrize("header", ["X,Y", "Target,Mall", "Node,Edge"])
def test_wide_table_gives_one_series_per_column(read, header):
    traffic = read(
        build_wide_csv(header, lambda n: f"{get_hourly_load(n)},{2 * get_hourly_load(n)}")
    )
    assert traffic.names == sorted(header.split(","))


@pytest.mark.parametrize("constant", [0, 17])
def test_constant_first_column_is_read_as_series(read, constant):
    assert read(build_wide_csv("a,b", lambda n: f"{constant},{get_hourly_load(n)}")).names == [
        "a",
        "b",
    ]


@pytest.mark.parametrize("weather", ["temp,rain", "Air (°C),windSpeed", "temperature_2m,snow_mm"])
def test_covariate_columns_require_value_column(read, weather):
    content = build_wide_csv(f"{weather},calls", lambda n: f"{n / 4},0.5,{get_hourly_load(n)}")
    with pytest.raises(InputError, match=r"may not be traffic.*value_column"):
        read(content)
    assert group_values_by_series(read(content, value_column="calls")) == {"calls": LOADS}


def test_report_lists_unused_columns(read):
    traffic = read(
        build_wide_csv("calls,Humidity,note", lambda n: f"{get_hourly_load(n)},{n},checked")
    )
    assert traffic.names == ["calls"]
    assert "not read: 'Humidity', 'note'" in traffic.report.describe()


def test_non_unique_cell_id_falls_back_to_cell_name(read):
    def format_row(timestamp, n):
        return "\n".join(
            f"{timestamp},{s},{c},{s}-{c},4G,{get_hourly_load(n)}" for s in "AB" for c in (1, 2)
        )

    traffic = read(build_csv("time,Site,Cell ID,Cell Name,tech,GB", format_row))
    assert traffic.names == ["A-1", "A-2", "B-1", "B-2"]


@pytest.mark.parametrize(
    "pattern",
    [
        "{0:%d.%m.%Y %H:%M} - {1:%d.%m.%Y %H:%M}",
        "{0:%d/%m/%Y %T} - {1:%T}",
        "{0:%m/%d/%Y %I:%M:%S %p} - {1:%I:%M:%S %p}",
        "{0:%m/%d/%Y %I:%M} - {1:%I:%M %p}",
        "{0:%F %R}-{1:%F %R}",
        "{0:%F %T}-{1:%T}",
        "{0:%F %R} to {1:%F %R}",
        "{0:%F %R}~{1:%R}",
        "{0:%F %R} \u2013 {1:%R} UTC",
        "{0:%FT%TZ}/{1:%FT%TZ}",
        "{0:%FT%T%z}/PT1H",
        "{0:%F},{0:%T} - {1:%T}",
    ],
)
def test_time_range_is_read_as_its_start(read, pattern):
    header = "date,time,value" if "," in pattern else "period,value"
    content = build_csv(
        header,
        lambda timestamp, n: f"{pattern.format(timestamp, timestamp + timedelta(hours=1))},{n}",
    )
    assert get_timestamps(read(content)) == HOURS


@pytest.mark.parametrize(
    "content",
    [
        build_csv(
            "      in     out\n",
            lambda timestamp, n: f"{timestamp.timestamp():.0f}: {get_hourly_load(n):e} {n:e}",
        ),
        build_csv(
            "      in     out\n",
            lambda timestamp, n: f"{timestamp.timestamp():.0f}: {get_hourly_load(n)},0 {n},5",
        ),
        build_csv(
            "time                 in   out",
            lambda timestamp, n: f"{timestamp:%F %T} {get_hourly_load(n):5} {n:5}",
        ),
    ],
    ids=["no name for the time", "decimal commas", "dates and times"],
)
def test_whitespace_aligned_columns_are_parsed(read, content):
    traffic = read(content)
    assert (traffic.names, group_values_by_series(traffic)["in"]) == (["in", "out"], LOADS)
    assert get_timestamps(traffic) == HOURS


def test_multiple_sheets_are_concatenated_or_keyed_by_sheet(read, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "days.xlsx") as book:
        for day, name in enumerate(["Tue", "Wed"]):
            sheet = book.add_worksheet(name)
            sheet.write_row(day, 0, ["time", "value"])
            for n in range(24):
                sheet.write_row(
                    day + n + 1, 0, [f"{HOURS[24 * day + n]:%F %R}", get_hourly_load(24 * day + n)]
                )
    assert group_values_by_series(read(path, sheet=["wed", "tue"])) == {"value": LOADS}
    by_sheet = read(path, sheet="all", id_column="@sheet")
    assert group_values_by_series(by_sheet) == {"Tue": LOADS[:24], "Wed": LOADS[24:]}


def test_history_ids_use_feed_measure_names(read):
    feed = {"measures_of_feed": ["kpi.dl", "kpi.ul"]}
    ids = ["a/kpi.dl", "a/kpi.ul"]
    assert read(build_wide_csv("cell,DL (Mb/s),UL,users", lambda n: "a,1,2,3"), **feed).names == ids
    long = build_csv(
        "time,series_id,value", lambda timestamp, _: f"{timestamp},a/dl,1\n{timestamp},a/UL,2"
    )
    assert read(long, **feed).names == ids
    renamed = build_wide_csv("cell,Down,Up", lambda n: "a,1,2")
    assert read(renamed, value_column=["kpi.dl=Down", "kpi.ul=Up"]).names == ids


@pytest.mark.parametrize("header", ["Site,Cell ID", "host,_field"])
def test_non_unique_id_column_gives_compound_id(read, header):
    def format_row(timestamp, n):
        return "\n".join(
            f"{timestamp},{first},{second},{get_hourly_load(n)}"
            for first in "AB"
            for second in "12"
        )

    assert read(build_csv(f"time,{header},value", format_row)).names == ["A/1", "A/2", "B/1", "B/2"]


def test_report_lists_series_without_values(read):
    traffic = read(build_wide_csv("a,b", lambda n: f"{get_hourly_load(n)},undefined"))
    assert "No record is left of 'b'" in traffic.report.format_problems()
