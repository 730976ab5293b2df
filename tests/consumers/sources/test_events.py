"""Maintenance windows and scopes in the events table."""

from datetime import UTC, date, datetime

import pytest
import xlsxwriter

from busyhour.consumers.inventory.events import read_events
from busyhour.stream.errors import InputError

GROUPS = {"a1": ("site=A", "region=N"), "a2": ("site=A", "region=N"), "b1": ("site=N",)}
NIGHT = datetime(2025, 3, 14, 22), datetime(2025, 3, 15, 2)


@pytest.fixture
def write_csv(tmp_path):
    def write_text(text):
        (path := tmp_path / "events.csv").write_text(text)
        return path

    return write_text


@pytest.mark.parametrize(
    ("text", "span"),
    [
        ("name,start,end\nx,2025-03-14 22:00,2025-03-15T02:00", NIGHT),
        ("Name;Start Time;End Time\nx;14.03.2025 22:00;15.03.2025 02:00", NIGHT),
        ("name,date,start time,end time\nx,3/14/2025,10:00 PM,2:00 AM", NIGHT),
        (
            "Subject,Start Date,Start Time,End Date,End Time\nx,2025-03-14,22:00,2025-03-15,2:00",
            NIGHT,
        ),
        ("name,start\nx,2025-03-14T22:00Z", (NIGHT[0].replace(tzinfo=UTC),) * 2),
        ("name,start,end\nx,2025-03-14 22:00,2025-03-15", (NIGHT[0], date(2025, 3, 15))),
        ("name,start,Remarks\nx,2025-03-14,why", (date(2025, 3, 14),) * 2),
        ("name,start,note\nx,2025-03-14 00:00:00,why", (date(2025, 3, 14),) * 2),
    ],
)
def test_event_times_of_day_are_parsed(write_csv, text, span):
    (event,) = read_events(write_csv(text))
    assert (event.start, event.end) == span


def test_event_applies_to_series_group_or_network(write_csv):
    text = """name;start;kind;Cell ID;group;factor
swap;2025-03-14;Maintenance;007;;
match;2025-03-14;;;site=A;2,5
cut;2025-03-14;maintenance;;A;0
core;2025-03-14;maintenance;;;"""
    events = read_events(write_csv(text), groups=GROUPS)
    assert [(event.series, event.factor) for event in events] == [
        (("007",), None),
        (("a1", "a2"), 2.5),
        (("a1", "a2"), 0),
        ((), None),
    ]


@pytest.mark.parametrize(
    ("columns", "cells", "cause"),
    [
        ("site", "A", "'site' is not recognised"),
        ("group", "site=Z", "such as site=A"),
        ("group", "N", "such as region=N"),
        ("factor", "50%", "'50%' is not a plain number"),
        ("factor", "#DIV/0!", "'factor' contains the spreadsheet error '#DIV/0!'"),
        ("factor", "error", "'error' is not a plain number"),
        ("series_id", "#REF!", "contains the spreadsheet error"),
        ("factor", "-1", "factor: .* 0"),
        ("kind,series_id", "holiday,a1", "applies to every series"),
        ("end", "2025-03-14 25:00", "invalid time of day '25:00'"),
    ],
)
def test_invalid_event_column_or_value_is_rejected(write_csv, columns, cells, cause):
    with pytest.raises(InputError, match=cause):
        read_events(write_csv(f"name,start,{columns}\nx,2025-03-14,{cells}"), groups=GROUPS)


def test_event_time_range_is_not_parsed_as_utc_offset(write_csv):
    with pytest.raises(InputError, match="one in start, and one in end"):
        read_events(write_csv("name,start,kind\nx,2025-03-14 02:00-05:00,maintenance"))


@pytest.mark.parametrize(
    ("kind", "end"), [("maintenance", datetime(2025, 3, 2)), ("event", date(2025, 3, 2))]
)
def test_midnight_end_time_applies_only_to_maintenance(write_csv, kind, end):
    (event,) = read_events(
        write_csv(f"name,start,end,kind\nx,2025-03-01 00:00,2025-03-02 00:00,{kind}")
    )
    assert event.end == end


@pytest.mark.parametrize("units", [",UTC,x", "text,YYYY-MM-DD,ratio"])
def test_row_of_units_is_named_as_the_cause(write_csv, units):
    with pytest.raises(InputError, match="row of units"):
        read_events(write_csv(f"name,start,factor\n{units}\nx,2025-03-14,2\ny,2025-03-15,3"))


def test_error_cell_in_workbook_is_rejected(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "events.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["name", "start", "factor"])
        sheet.write_row(1, 0, ["x", "2025-03-14"])
        sheet.write_formula(1, 2, "=1/0", None, "#DIV/0!")
    with pytest.raises(InputError, match="spreadsheet error '#DIV/0!'"):
        read_events(path)


def test_recurring_window_is_read(tmp_path):
    path = tmp_path / "events.csv"
    path.write_text(
        "name,start,end,kind,repeat,until\n"
        "Sleep,2025-04-08 01:00,2025-04-08 06:00,maintenance,Daily,2025-06-30\n"
    )
    (event,) = read_events(path)
    assert (event.repeat, str(event.until), event.end.hour) == ("daily", "2025-06-30", 6)
