"""A script that converts a workbook's sheets to CSV, within limits of memory and output size.

Calamine allocates a sheet's whole bounding box and copies a shared string for each use, so a tiny
file can need gigabytes, and a failed allocation aborts the process. The script imports nothing
from Busyhour, so that it starts quickly.
"""

import csv
import json
import sys
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

_BASE_MEMORY_BYTES = 192 * 2**20
_BASE_OUTPUT_BYTES = 32 * 2**20
_BYTES_PER_FILE_BYTE = 100
_MAX_CELL_LENGTH = 1024


def convert_sheets(
    path: Path, sheet_names: list[str] | None, decimal: str | None, output_directory: Path
) -> dict[str, Any]:
    """Write sheets as `0.csv`, `1.csv` and so on.

    Args:
        path: The workbook.
        sheet_names: The sheets to convert; None for the visible ones.
        decimal: The decimal mark with which numeric cells are formatted.
        output_directory: Receives the files.

    Returns:
        `names`, of all sheets; and `sheets`, with the fields of a `Sheet` for each converted one.
    """
    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
    visible = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sheets = []
    for index, name in enumerate(visible if sheet_names is None else sheet_names):
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        padding = [""] * (sheet.start or (0, 0))[1]  # `iter_rows` omits the leading empty columns
        target = output_directory / f"{index}.csv"
        max_cell_count = 0
        with target.open("w", encoding="utf-8", newline="") as output:
            writer = csv.writer(output, lineterminator="\n")
            for row in sheet.iter_rows(preserve_errors=True):
                cell_count = len(row) - row.count("")
                max_cell_count = max(max_cell_count, cell_count)
                cells = [_format_cell(cell, decimal) for cell in row] if cell_count else []
                writer.writerow(cells and padding + cells)
        is_table = sheet.height > 1 and sheet.width > 1
        sheets.append((name, str(target), len(padding) + sheet.width, max_cell_count, is_table))
        del sheet
    return {"names": workbook.sheet_names, "sheets": sheets}


def _format_cell(cell: Any, decimal: str | None) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return text.replace(".", ",") if decimal == "comma" else text
    if isinstance(cell, timedelta):
        return "{}:{:02}".format(*divmod(round(cell.total_seconds() / 60), 60))
    return cell.value if isinstance(cell, CellError) else str(cell)[:_MAX_CELL_LENGTH]


def _limit_resources(file_size: int) -> None:
    with suppress(ImportError, ValueError):  # the system has no limits, or lower ones
        import resource

        allowance = _BYTES_PER_FILE_BYTE * file_size
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (_BASE_MEMORY_BYTES + allowance,) * 2)
        resource.setrlimit(resource.RLIMIT_FSIZE, (_BASE_OUTPUT_BYTES + allowance,) * 2)


def _main() -> None:
    path, sheet_names, decimal, output_directory = json.load(sys.stdin)
    _limit_resources(Path(path).stat().st_size)
    try:
        result = convert_sheets(Path(path), sheet_names, decimal, Path(output_directory))
    except CalamineError as error:
        result = {"error": str(error)}
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    _main()
