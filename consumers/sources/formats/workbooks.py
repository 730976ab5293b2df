"""Selection of a workbook's sheets, which a subprocess converts to CSV."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from busyhour.consumers.sources.formats.names import format_list, normalize_name, resolve_column
from busyhour.consumers.sources.formats.parsers import scan_csv_grid
from busyhour.stream.errors import InputError, Setting

ALL_SHEETS = "all"
_MAX_EMPTY_COLUMNS = 500
_STRAY_CELL_HINT = "delete any stray cell far from the table, or save the table as CSV"
_CONVERTER = Path(__file__).with_name("workbook_converter.py")
_LIMIT_EXCEEDED = re.compile(r"memory allocation|MemoryError|capacity overflow|File too large")


class Sheet(NamedTuple):
    """A sheet that has been converted to CSV."""

    name: str
    csv_path: str
    width: int
    max_cell_count: int
    """The number of filled cells in the fullest row."""
    is_table: bool
    """Whether it has several rows and several columns."""


def iter_sheet_grids(
    path: Path, requested: Sequence[str], decimal: str | None, temp_directory: Path
) -> Iterator[tuple[str, pl.LazyFrame]]:
    """Yield each sheet's name and its cells as text, with an extra column as in `scan_csv_grid`.

    Args:
        path: The workbook.
        requested: Sheet names or 1-based indices, or `all`; empty for the only sheet with data.
        decimal: The decimal mark with which numeric cells are formatted.
        temp_directory: Receives the converted sheets.
    """
    names = _run_converter(path, [], decimal, temp_directory)[0] if requested else []
    requests_all = [*map(normalize_name, requested)] == [ALL_SHEETS]
    if requests_all and ALL_SHEETS not in map(normalize_name, names):
        named = []
    else:
        named = [resolve_column(names, name, Setting("sheet"), "sheets") for name in requested]
    _, sheets = _run_converter(path, [*dict.fromkeys(named)] or None, decimal, temp_directory)
    if not named:
        sheets = [sheet for sheet in sheets if sheet.is_table] or sheets[:1]
    if len(sheets) > 1 and not requested:
        raise InputError(
            t"the workbook has the sheets {format_list([sheet.name for sheet in sheets])}: choose "
            t"with {Setting('sheet')} (repeat it for several), or set "
            t"{Setting('sheet', ALL_SHEETS)}"
        )
    if not sheets:
        raise InputError(t"the workbook has no visible sheet: name one with {Setting('sheet')}")
    for sheet in sheets:
        if sheet.width > 2 * sheet.max_cell_count + _MAX_EMPTY_COLUMNS:
            raise InputError(
                f"sheet {sheet.name!r} is over the limit of {_MAX_EMPTY_COLUMNS} empty columns: "
                f"{_STRAY_CELL_HINT}"
            )
        yield sheet.name, scan_csv_grid(Path(sheet.csv_path), ",", sheet.width)


def _run_converter(
    path: Path, sheet_names: list[str] | None, decimal: str | None, output_directory: Path
) -> tuple[list[str], list[Sheet]]:
    """Run `convert_sheets` in a subprocess. Return all sheet names, and the converted sheets."""
    process = subprocess.run(
        [sys.executable, "-P", _CONVERTER],
        input=json.dumps([str(path), sheet_names, decimal, str(output_directory)]),
        capture_output=True,
        text=True,
        check=False,
    )
    if process.returncode and _LIMIT_EXCEEDED.search(process.stderr):
        raise InputError(
            f"the cells exceed the limit on memory for the workbook size: {_STRAY_CELL_HINT}"
        )
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2] or f"exit code {process.returncode}"
        raise InputError(f"the file is not a valid workbook: {cause[:200]}")
    result = json.loads(process.stdout)
    if "error" in result:
        raise InputError(f"the file is not a valid workbook: {result['error']}")
    return result["names"], [Sheet(*fields) for fields in result["sheets"]]
