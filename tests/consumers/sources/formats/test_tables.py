"""Tables other than traffic: read for clustering, capacities and events, and written."""

import csv
from datetime import date

import polars as pl
import pytest

from busyhour.consumers.inventory.events import read_events
from busyhour.consumers.sinks.tables import replace_atomically
from busyhour.consumers.sinks.writer import write_table
from busyhour.consumers.sources.formats.side_tables import find_column, read_side_table
from busyhour.consumers.sources.layout.parsing.numbers import parse_numbers
from busyhour.stream.errors import InputError
from busyhour.stream.events import Event


@pytest.fixture
def write_csv(tmp_path):
    def write_text(text):
        (tmp_path / "table.csv").write_text(text)
        return tmp_path / "table.csv"

    return write_text


@pytest.mark.parametrize(
    "text",
    [
        "Country,0,1,5\nItaly,0.5,2,1000.5\nPeru,1.5,3,4\n",
        "Deaths by age\n\nCountry ;0;1;5;\nItaly;0,5;2;1.000,5;\n;;;;\nPeru;1,5;3;4;\n",
        ",0,1,5\nItaly,0.5,2,1000.5\nPeru,1.5,3,4\nTotal:,2,5,1004.5\n",
    ],
)
def test_numeric_header_is_detected(write_csv, text):
    table = read_side_table(write_csv(text))
    assert table[find_column(table, "state", "country", "column 1")].to_list() == ["Italy", "Peru"]
    assert parse_numbers(table.select("0", "1", "5")).rows() == [(0.5, 2, 1000.5), (1.5, 3, 4)]


def test_event_dates_are_parsed(write_csv):
    path = write_csv(
        "Event;From;To;Kind\nFair;14.03.2024;16.03.2024;\nPatron;07.12.2024;-;Holiday\n"
    )
    assert read_events(path) == (
        Event(name="Fair", start=date(2024, 3, 14), end=date(2024, 3, 16)),
        Event(name="Patron", start=date(2024, 12, 7), end=date(2024, 12, 7), kind="holiday"),
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("what,when\nFair,2024-03-14", "need the columns name and start"),
        ("name,start\nFair,2024-03-14\nShow,soon", "'Show' has an invalid date 'soon'"),
        ("name,start\nFair,01/02/2024", "date_order"),
        ("name,start\nFair,01/05/23\nFair,01/05/24", "day first or month first"),
        ("name,date\nFair,2024-03-14 to 2024-03-16", "two dates"),
        ("name,date\nFair,14.03.2024-16.03.2024", "two dates"),
        ("name,start,closes\nFair,2024-03-14,2024-03-16", "'closes' contains dates"),
        ("name,start,end\nFair,2024-03-14,2024-03-01", "ends before"),
        ("name,start,kind\nFair,2024-03-14,party", "kind.*'holiday'"),
    ],
)
def test_invalid_calendar_error_names_cause(write_csv, text, cause):
    with pytest.raises(InputError, match=cause):
        read_events(write_csv(text))


def test_csv_output_escapes_formulas(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "+cmd", "-2+3", "\t=1", "a;=1", "-7", "a-b"]
    write_table(pl.DataFrame({"=name": texts}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == [
        "'=name",
        "'=1+1",
        "'@SUM(A1)",
        "'+cmd",
        "'-2+3",
        "'\t=1",
        "a;'=1",
        "-7",
        "a-b",
    ]


def test_failed_write_keeps_old_file_and_removes_temporary_file(write_csv):
    path = write_csv("old")
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as temporary:
        temporary.write_text("new")
        raise KeyboardInterrupt
    assert [event.read_text() for event in path.parent.iterdir()] == ["old"]
