"""Errors for ambiguous or invalid files name the cause and the setting that resolves it."""

import gzip
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from busyhour.stream.errors import InputError


def build_hourly_csv(header, row, hours=range(24)):
    return "\n".join([header, *(row.format(h=hour, n=hour + 1) for hour in hours)]) + "\n"


CLEAN = build_hourly_csv("cell,time,value", "a,2024-03-01 {h}:00,{n}.5")
MARCH, JANUARY = datetime(2024, 3, 1), datetime(2024, 1, 3)


@pytest.mark.parametrize(
    ("content", "message", "configured", "first"),
    [
        (
            build_hourly_csv("time,value", "01/03/2024 {h}:00,5"),
            "01/03/2024 may be day first or month first.*date_order",
            {"date_order": "mdy"},
            ("value", JANUARY, 5),
        ),
        (
            build_hourly_csv("time;value", "2024-03-01 {h}:00;{n}.250"),
            "1.250 may be.*decimal",
            {"decimal": "comma"},
            ("value", MARCH, 1250),
        ),
        (
            build_hourly_csv("time,value", '2024-03-01 {h}:00,"{n},250"'),
            "1,250 may be.*decimal",
            {"decimal": "comma"},
            ("value", MARCH, 1.25),
        ),
        (
            build_hourly_csv("cell,time,up,down", "a,2024-03-01 {h}:00,1.5,2.5"),
            "'up', 'down'.*value_column",
            {"value_column": ["DOWN", "up"]},
            ("a/down", MARCH, 2.5),
        ),
        (
            build_hourly_csv("opened,closed,value", "2024-03-01 {h}:00,2024-03-01 {h}:59,5"),
            "'opened', 'closed'.*time_column",
            {"time_column": 1},
            ("value", MARCH, 5),
        ),
        (
            build_hourly_csv("End Time,value", "2024-03-01 {n}:00,5", range(20)),
            "'End Time' suggests the end.*first_hour=1",
            {"first_hour": 1},
            ("value", MARCH, 5),
        ),
        (
            build_hourly_csv("date,End Time,value", "2024-03-01,{n}:00,5", range(20)),
            "'End Time' suggests the end.*first_hour=1",
            {"first_hour": 1},
            ("value", MARCH, 5),
        ),
        (
            build_hourly_csv("time;value", "03.01.2024 {h}:00;5\n03.02.2024 {h}:00;5"),
            "03.01.2024 may be day first or month first",
            {"date_order": "mdy"},
            ("value", MARCH, 5),
        ),
        (
            build_hourly_csv(
                "site,cell,time,value",
                "\n".join(f"{s},{s % 20},2024-03-01 {{h}}:00,{s}" for s in range(21)),
            ),
            "such as 0 at.*id_column",
            {"id_column": ["site", "cell"]},
            ("0/0", MARCH, 0),
        ),
        (
            build_hourly_csv("date,hour,value", "2024-03-01,{h},5", range(1, 20)),
            "neither hour 0 nor hour 24.*first_hour",
            {"first_hour": 1},
            ("value", MARCH, 5),
        ),
        (
            build_hourly_csv(
                "site,band,time,value",
                "a,L8,2024-03-01 {h}:00,1\na,L/9,2024-03-01 {h}:00,2\nb,L8,2024-03-01 {h}:00,3",
            ),
            "id_column",
            {"id_column": ["site", "band"]},
            ("a/L%2F9", MARCH, 2),
        ),
        (
            build_hourly_csv("cell,time,value", "a,2024-03-01 {h}:00,1\na,2024-03-01 {h}:00,2"),
            "repeats='sum'",
            {"repeats": "sum"},
            ("a", MARCH, 3),
        ),
    ],
)
def test_ambiguous_input_is_resolved_by_named_setting(read, content, message, configured, first):
    with pytest.raises(InputError, match=message):
        read(content)
    rows = read(content, **configured).to_frame()
    assert rows.with_columns(pl.col("timestamp").dt.replace_time_zone(None)).row(0) == first


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("cell,time,value\n", "no rows"),
        ("cell,value\na,1\n", "contains dates or times"),
        (build_hourly_csv("cell,time", "a,2024-03-01 {h}:00"), "contains numeric traffic"),
        (build_hourly_csv("cell,time,value", "a,2024-03-01 {h}:00,{n},5"), "row 2 has more fields"),
        (
            build_hourly_csv("cell,time,value", "a,2024-03-01 {h}:00,{n} MHz"),
            "'1 MHz' in row 2 of 'value'",
        ),
        (build_hourly_csv("cell,time,value", "a,2024-03-01 {h}:00,-{n}"), "outside 0 to"),
        (build_hourly_csv("cell,time,value", "a,2024-03-01 {h}:00,"), "no usable records"),
        (build_hourly_csv("cell,time,value", "a,2024-03-01 {h}:00 CEST,1"), "in CEST.*timezone"),
        (build_hourly_csv("cell,time,value", "a,2024-03-{n},1"), "one timestamp a day"),
        (build_hourly_csv("cell,time,value", "x" * 257 + ",2024-03-01 {h}:00,1"), "256 characters"),
        ("time,value\n13/03/2024 00:00,1\n14/03/2024 00:00,1\n03/15/2024 01:00,1\n", "mixed"),
        (CLEAN + 'a,"2024-03-02 00:00,1\na,2024-03-02 01:00,1\n', "quotation mark"),
        (
            build_hourly_csv("time,a,b", "2024-03-01 {h}:00,1,2")
            + build_hourly_csv("time,b,a", "2024-03-02 {h}:00,2,1"),
            "row 26 is a second header",
        ),
        (gzip.compress(CLEAN.encode())[:-20], "corrupt"),
        (b"PAR1" + bytes(50), "corrupt"),
        (b"PK\x03\x04" + bytes(50), "corrupt"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not UTF-8"),
        ('{"series_id": "a", "timestamp": 1709251200, "value": NaN}', "null in place of NaN"),
        ('{"series_id": "a", "timestamp": 1709251200, "value": 1}\n{"series', "malformed"),
        ('{"a":' * 100_000 + "1" + "}" * 100_000, "malformed|nested"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_invalid_file_error_names_file_and_cause(read, content, cause):
    with pytest.raises(InputError, match=f"file0.csv: .*({cause})"):
        read(content)


def test_missing_file_or_empty_directory_raises_input_error(read, tmp_path):
    for path, cause in (tmp_path / "absent.csv", "No such file"), (tmp_path, "directory"):
        with pytest.raises(InputError, match=cause):
            read(path)


def test_hourly_records_with_25_minute_interval_are_rejected(read):
    with pytest.raises(InputError, match="every 60 minutes, not every 25"):
        read(CLEAN, interval_minutes=25)


def test_workbook_with_two_tables_requires_sheet(read, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "two.xlsx") as book:
        for name, value in ("4G", 1e-12), ("5G", 5):
            sheet = book.add_worksheet(name)
            sheet.write_row(0, 0, ["cell", "time", "value"])
            sheet.write_row(1, 0, [186, "2024-03-01 00:00", value])
    with pytest.raises(InputError, match=r"'4G', '5G'.*sheet"):
        read(path)
    traffic = read(path, sheet="4g")
    assert (traffic.names, traffic.value.tolist()) == (["186"], [1e-12])


def test_file_id_column_uses_file_stem(read):
    files = [build_hourly_csv("time,value", "2024-03-01 {h}:00," + value) for value in "12"]
    with pytest.raises(InputError, match="@file"):
        read(*files)
    assert read(*files, id_column="@file").names == ["file0", "file1"]


def test_file_id_column_preserves_dots(read, tmp_path):
    (path := tmp_path / "10.0.0.1.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert read(path, id_column="@file").names == ["10.0.0.1"]


def test_consecutive_dotted_dates_are_day_first(read):
    traffic = read(build_hourly_csv("time;value", "01.03.2024 {h}:00;5\n02.03.2024 {h}:00;5"))
    assert traffic.time[-1] - traffic.time[0] == 47 * 3600


def test_format_inference_uses_rows_beyond_sample(read, monkeypatch):
    monkeypatch.setattr("busyhour.consumers.sources.formats.table._CELLS_PER_BATCH", 1)
    monkeypatch.setattr("busyhour.consumers.sources.formats.table._CELLS_IN_SAMPLE", 1)
    rows = [f"{day:02}/03/2024 {hour}:00;1.250" for day in range(1, 13) for hour in range(24)]
    traffic = read("\n".join(["time;value", *rows, "13/03/2024 00:00;1.250,5"]))
    assert traffic.value[[0, -1]].tolist() == [1250, 1250.5]
    assert traffic.time[-1] - traffic.time[0] == 12 * 86_400


def test_decompressed_size_over_limit_is_rejected(read, monkeypatch):
    monkeypatch.setattr("busyhour.consumers.sources.formats.sources.MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(InputError, match="limit"):
        read(gzip.compress(b"0" * 2**22))


def test_report_lists_columns_counts_and_rejections(read):
    bad = "a,2024-03-02 00:00,n/a\na,2024-03-02 01:00,lots\na,2024-03-02 02:00,-1\n,2024-03-02,1\n"
    bad += "a,soon,1\na,2024-03-01 00:00,7\na,2024-03-02 04:00,1\n"
    assert read(CLEAN + bad).report.describe().partition(": ")[2].splitlines() == [
        "series from 'cell'; time from 'time'; traffic from 'value'",
        "25 records of 1 series, every 60 minutes from 2024-03-01T00:00Z to 2024-03-02T04:00Z, "
        "4 missing",
        "Rejected 1 with a word that is not a number, such as 'lots' in row 27 of 'value'",
        "Rejected 1 with a value outside 0 to 1e+24, such as '-1' in row 28 of 'value'",
        "Rejected 1 with no readable time, such as 'soon'",
        "Rejected 1 with no series id, such as ''",
        "Rejected 1 with no value, such as a at 2024-03-02T00:00Z",
        "Rejected 1 with a later value for the same series and time, such as a at "
        "2024-03-01T00:00Z",
    ]


@settings(
    max_examples=100, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
@given(
    st.sampled_from(
        [CLEAN, build_hourly_csv("date;hour;a;b", "13.03.24;{n};1,5;2", range(21, 24))]
    ),
    st.lists(
        st.tuples(
            st.integers(0, 80), st.integers(0, 30), st.text('09,;:."\n\t\0/-+eZ{é', max_size=9)
        ),
        min_size=1,
        max_size=3,
    ),
)
def test_corrupted_input_gives_valid_records_or_input_error(read, content, edits):
    for index, cut, text in edits:
        content = content[:index] + text + content[index + cut :]
    try:
        rows = read(content).to_frame()
    except InputError:
        return
    assert rows.equals(rows.unique(["series_id", "timestamp"]).sort("timestamp", "series_id"))
    assert rows["value"].is_between(0, 1e24).all()
