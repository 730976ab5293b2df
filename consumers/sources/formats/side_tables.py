"""Small tables that are read fully into memory, such as capacities, groups and events."""

import re
from pathlib import Path

import polars as pl

from busyhour.consumers.sources.formats.cells import normalize_text
from busyhour.consumers.sources.formats.names import (
    TOTAL,
    format_list,
    match_columns,
    normalize_name,
)
from busyhour.consumers.sources.formats.table import Table, open_tables
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import InputError

# The reader settings apply only to the traffic, so a hint to set one would mislead.
_HINT_REPLACEMENTS = {
    r"(choose|name one) with sheet\b.*": "save the one to read as a file of its own",
    r", or set separator$": "",
}


def read_side_table(path: Path, decimal: str | None = None) -> pl.DataFrame:
    """Read the inventory table at `path`, with `decimal` as the only reader setting."""
    try:
        return read_table(path, FileSettings.model_validate({"decimal": decimal}))
    except InputError as error:
        for pattern, replacement in _HINT_REPLACEMENTS.items():
            if re.search(pattern, str(error)):
                raise InputError(re.sub(pattern, replacement, str(error))) from None
        raise


def read_table(path: Path, settings: FileSettings) -> pl.DataFrame:
    """Read `path` with `settings`, dropping empty rows and a final total row.

    CSV and workbook cells are returned as text.
    """
    with open_tables(path, settings) as tables:
        if isinstance(tables, Path):
            raise InputError("the file is XML or VES, expected a table")
        if any(set(table.columns) != set(tables[0].columns) for table in tables):
            raise InputError("the sheets have different columns")
        return pl.concat(map(_collect_table, tables), how="diagonal")


def _collect_table(table: Table) -> pl.DataFrame:
    rows = pl.concat(batch for _, batch in table.iter_batches())
    texts = [
        normalize_text(column).replace("", None) for column in rows if column.dtype == pl.String
    ]
    rows = rows.with_columns(texts).filter(pl.any_horizontal(pl.all().is_not_null()))
    label = next((cell for row in rows.tail(1).rows() for cell in row if cell is not None), "")
    return rows.head(-1) if normalize_name(str(label)) in TOTAL else rows


def find_column(table: pl.DataFrame, *names: str) -> str | None:
    """Return the column of `table` that matches the earliest of `names`, or None.

    Case and punctuation are ignored. Several matches raise InputError.
    """
    exact = [name for name in names[:1] if name in table.columns]
    if len(matches := exact or match_columns(table.columns, [*map(normalize_name, names)])) > 1:
        raise InputError(
            f"{format_list(matches)} could each be the column {names[0]}: remove all but one"
        )
    return next(iter(matches), None)
