"""The changes file as people write it, and the errors for bad rows."""

from datetime import date
from pathlib import Path

import pytest

from busyhour.consumers.inventory.changes import read_changes
from busyhour.stream.errors import InputError

HEADER = "date,change,series_id,successor\n"


def read_text(text):
    Path("changes.csv").write_text(text)
    return read_changes(Path("changes.csv"))


def test_spreadsheet_export_is_read():
    changes = read_text(
        "Date;Change;Cell;New ID;Note\n21.03.2025;Rename; 007 ;8;x\n01.04.2025 00:00;RETIRE;9;-;\n"
    )
    assert [tuple(change.model_dump().values()) for change in changes] == [
        (date(2025, 3, 21), "rename", "007", "8"),
        (date(2025, 4, 1), "retire", "9", None),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("soon,rename,x,y", "column 'date' has 'soon'"),
        ("2025-03-04,merge,x,y", "column 'change' has 'merge'"),
        ("2025-03-04,rename,,y", "column 'series_id' is empty"),
        ("2025-03-04,split,x,", "column 'successor' is empty"),
        ("2025-03-04,retire,x,y", "column 'successor' is 'y'"),
        ("2025-03-04,rename,x,x", "column 'successor' is 'x'"),
        ("2025-03-03,rename,a,c", "column 'series_id' has 'a', which row 1"),
        ("2025-03-04,rename,x,b", "column 'successor' has 'b', which row 1"),
    ],
)
def test_error_names_the_row_and_the_column(row, message):
    with pytest.raises(InputError, match=f"changes.csv: row 2: {message}"):
        read_text(f"{HEADER}2025-03-03,rename,a,b\n{row}\n")


def test_rename_to_a_retired_id_is_rejected():
    with pytest.raises(InputError, match="row 2: column 'successor' has 'a', which row 1 ends"):
        read_text(f"{HEADER}2025-03-03,retire,a,\n2025-03-09,rename,b,a\n")


def test_missing_column_is_named():
    with pytest.raises(InputError, match="no column 'change'"):
        read_text("date,series_id\n2025-03-03,a\n")
