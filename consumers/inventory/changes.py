"""The reader of the network's changes: renamed, split and retired cells."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
from pydantic import ValidationError

from busyhour.consumers.schema.ids import normalize_id
from busyhour.consumers.schema.time_text import parse_time_of_day
from busyhour.consumers.sources.formats.names import format_list
from busyhour.consumers.sources.formats.side_tables import find_column, read_side_table
from busyhour.consumers.sources.formats.table import add_error_context
from busyhour.consumers.sources.layout.parsing.dates import read_dates
from busyhour.consumers.sources.layout.parsing.times import split_times
from busyhour.stream.changes import NetworkChange
from busyhour.stream.errors import InputError

_COLUMNS = {
    "date": ("date", "day", "effective date"),
    "change": ("change", "change type", "action"),
    "series_id": ("series_id", "series", "unique_id", "cell", "cell_id", "cell name", "old id"),
    "successor": ("successor", "new id"),
}
_NO_SUCCESSOR = ("-", "n/a", "na", "null", "none", "nan", "\\n")


def read_changes(
    source: Path | pl.DataFrame, date_order: str | None = None
) -> tuple[NetworkChange, ...]:
    """Return the distinct changes in `source`, a file or frame. Other columns are ignored.

    `date_order` is `dmy`, `mdy` or `ymd`; None infers it. Errors count rows from below the header.
    """
    table = read_side_table(source) if isinstance(source, Path) else source
    with add_error_context(str(source) if isinstance(source, Path) else "changes"):
        columns = {role: find_column(table, *names) for role, names in _COLUMNS.items()}
        if missing := [role for role in ("date", "change", "series_id") if not columns[role]]:
            raise InputError(
                f"the table has no column {missing[0]!r}: expected date, change, series_id and "
                f"successor, found {format_list(table.columns)}"
            )
        rows = pl.DataFrame({role: table[name] for role, name in columns.items() if name})
        texts = rows["date"].cast(pl.String).fill_null("")
        day_texts, suffixes = split_times(texts)
        dates = read_dates(day_texts.drop_nulls().to_list(), date_order, daily=False)
        numbered: dict[NetworkChange, int] = {}
        for index, row in enumerate(rows.iter_rows(named=True)):
            day, suffix = dates.get(day_texts[index]), suffixes[index]
            if day is None or (suffix and not parse_time_of_day(suffix)):
                raise InputError(f"row {index + 1}: column 'date' has {texts[index]!r}, not a date")
            with add_error_context(f"row {index + 1}"):
                numbered.setdefault(_build_change(row | {"date": day}), index + 1)
        _check_conflicts(sorted(numbered.items(), key=lambda item: item[0].date))
        return tuple(numbered)


def _build_change(row: dict[str, object]) -> NetworkChange:
    change, series_id, successor = (
        "" if (cell := row.get(role)) is None else normalize_id(str(cell))
        for role in ("change", "series_id", "successor")
    )
    fields = {"date": row["date"], "change": change.lower(), "series_id": series_id}
    fields["successor"] = None if successor.lower() in ("", *_NO_SUCCESSOR) else successor
    try:
        return NetworkChange.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        if not problem["loc"]:
            raise InputError(problem["msg"].replace("Value error,", "column")) from None
        cause = f"has '{problem['input']}': {problem['msg']}" if problem["input"] else "is empty"
        raise InputError(f"column {problem['loc'][0]!r} {cause}") from None


def _check_conflicts(numbered: Sequence[tuple[NetworkChange, int]]) -> None:
    """Raise InputError if changes, which are sorted by date and have their rows, contradict."""
    latest_from: dict[str, tuple[NetworkChange, int]] = {}
    latest_to: dict[str, tuple[NetworkChange, int]] = {}
    vacated = {(change.series_id, change.date) for change, _ in numbered}

    def reject_row(row: int, column: str, name: str, other_row: int, cause: str) -> InputError:
        return InputError(
            f"row {row}: column {column!r} has {name!r}, which row {other_row} {cause}"
        )

    for change, row in numbered:
        cell, successor = change.series_id, change.successor
        if cell in latest_from:
            earlier, earlier_row = latest_from[cell]
            if earlier.date == change.date and not earlier.change == change.change == "split":
                raise reject_row(row, "series_id", cell, earlier_row, "changes on the same day")
        latest_from[cell] = change, row
        if successor is None:
            continue
        inbound, inbound_row = latest_to.get(successor, (None, 0))
        outbound, outbound_row = latest_from.get(successor, (None, 0))
        is_in_use = inbound and not (outbound and outbound.date > inbound.date)
        if (
            is_in_use
            and inbound
            and (inbound.date == change.date or (successor, change.date) not in vacated)
        ):
            cause = "assigns to another cell: two cells cannot share an id"
            raise reject_row(row, "successor", successor, inbound_row, cause)
        latest_to[successor] = change, row
    for change, row in numbered:
        outbound, outbound_row = latest_from.get(change.successor or "", (None, 0))
        has_ended = outbound and outbound.change != "rename" and outbound.date <= change.date
        if change.change == "rename" and outbound and has_ended:
            cause = f"ends with a {outbound.change}: use another id"
            raise reject_row(row, "successor", outbound.series_id, outbound_row, cause)
