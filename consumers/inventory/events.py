"""The reader of event calendars: special days and planned maintenance."""

import re
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta, timezone
from pathlib import Path

import polars as pl
from pydantic import ValidationError

from busyhour.consumers.schema.ids import normalize_id
from busyhour.consumers.schema.time_text import DATE, TimeOfDay, parse_time_of_day
from busyhour.consumers.sources.formats.cells import Kind, classify_cells
from busyhour.consumers.sources.formats.names import NOTES, format_list
from busyhour.consumers.sources.formats.side_tables import find_column, read_side_table
from busyhour.consumers.sources.formats.table import add_error_context
from busyhour.consumers.sources.layout.parsing.dates import read_dates
from busyhour.consumers.sources.layout.parsing.numbers import parse_numbers
from busyhour.consumers.sources.layout.parsing.times import split_times
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.events import Event
from busyhour.stream.results.groups import NETWORK_GROUP, Groups

_COLUMNS = {
    "name": ("name", "event", "event name", "title", "holiday", "subject", "description"),
    "start": ("start", "start date", "date", "from", "first day", "day", "ds", "start time"),
    "end": ("end", "end date", "to", "until", "last day"),
    "start_time": ("start time",),
    "end_time": ("end time",),
    "kind": ("kind", "type"),
    "repeat": ("repeat", "repeats", "recurrence"),
    "until": ("until", "repeat until"),
    "group": ("group",),
    "factor": ("factor", "expected factor"),
    "series": ("series_id", "series", "unique_id", "cell", "cell_id", "cell name", "link", "trunk"),
}
_NOTES = (*NOTES, "description", "ticket", "reason", "details")
# A spreadsheet error such as #REF! is not empty: an event with no series applies to all of them.
_EMPTY = r"(?i)^(|-+|\u2013|\u2014|\\N|n\.?/?a\.?|nan|nat|null|none|nil)$"
_SPREADSHEET_ERROR = r"^(#(DIV/0|N/A|[A-Z_]+[!?])!?|Err:\d+)$"
_UNIT_LABEL = re.compile(r"(?i)^[(\[]|yy|^(date(time)?|text|string|utc|local)$")
Row = Mapping[str, str | None]


def read_events(
    path: Path, date_order: str | None = None, groups: Groups | None = None
) -> tuple[Event, ...]:
    """Return an event for each row of a calendar file.

    Args:
        path: The file.
        date_order: `dmy`, `mdy` or `ymd`; None to infer it.
        groups: Resolves the `group` column to series ids.
    """
    table = read_side_table(path)
    with add_error_context(str(path)):
        rows = _select_event_columns(table)
        _check_cells(rows)
        rows = _parse_factors(rows)
        days = _parse_dates(
            pl.concat(rows.select("^(start|end|until)$").get_columns()).drop_nulls(), date_order
        )
        members: dict[str, list[str]] = {}
        for series, group_names in (groups or {}).items():
            for group in group_names:
                members.setdefault(group, []).append(series)
        return tuple(_build_event(row, days, members) for row in rows.iter_rows(named=True))


def _select_event_columns(table: pl.DataFrame) -> pl.DataFrame:
    """Return the columns under their canonical names.

    An unknown column is an error: ignoring it could apply an event to the wrong days or series.
    """
    columns_by_role, remaining = {}, table
    for role, names in _COLUMNS.items():
        if role == "end" and find_column(table, *_COLUMNS["repeat"]):
            names = tuple(name for name in names if name != "until")
        if column := find_column(remaining, *names):
            columns_by_role[role], remaining = table[column].cast(pl.String), remaining.drop(column)
    if not columns_by_role.keys() >= {"name", "start"}:
        raise InputError(
            "events need the columns name and start, but the table has "
            f"{format_list(table.columns)}"
        )
    for other in remaining:
        if other.count() and not find_column(other.to_frame(), *_NOTES):
            if (
                "end" not in columns_by_role
                and (classify_cells(other.to_frame()) == Kind.DATE).any()
            ):
                raise InputError(
                    f"{other.name!r} contains dates: rename it to end if they are end dates, or "
                    "remove it"
                )
            raise InputError(
                f"the column {other.name!r} is not recognised: use name, start, end, kind, "
                "series_id, group, factor, repeat, until and note, and remove any other"
            )
    optional = pl.exclude("name", "start")
    rows = pl.DataFrame(columns_by_role).with_columns(
        pl.when(~optional.str.contains(_EMPTY)).then(optional)
    )
    if "end_time" in rows and "end" not in rows and split_times(rows["end_time"])["date"].count():
        rows = rows.rename({"end_time": "end"})
    return rows


def _check_cells(rows: pl.DataFrame) -> None:
    """Raise InputError for a row of units, a spreadsheet error or an empty name in `rows`."""
    if len(rows) > 1:
        first_cells = [cell for cell in rows.row(0) if cell]
        if not re.search(r"\d", rows["start"][0] or "") and (
            not rows["name"][0] or any(map(_UNIT_LABEL.search, first_cells))
        ):
            raise InputError(
                "the row below the header has no date: "
                "if it is a row of units or formats, remove it"
            )
    for column in rows:
        if len(indices := column.str.contains(_SPREADSHEET_ERROR).arg_true()):
            raise InputError(
                f"event {indices[0] + 1}: column {column.name!r} contains the spreadsheet error "
                f"{column[indices[0]]!r}"
            )
    if len(indices := (rows["name"].fill_null("") == "").arg_true()):
        raise InputError(f"event {indices[0] + 1} has no name: column 'name' is empty")


def _parse_factors(rows: pl.DataFrame) -> pl.DataFrame:
    if "factor" in rows:
        numbers = parse_numbers(rows.select("factor")).to_series().fill_nan(None)
        unparsed = numbers.is_null() | rows["factor"].str.contains(r"[^\d.,eE+-]")
        if len(invalid := rows["factor"].filter(unparsed).drop_nulls()):
            raise InputError(f"the factor {invalid[0]!r} is not a plain number, such as 0.5 or 3")
        rows = rows.with_columns(factor=numbers)
    return rows


def _parse_dates(texts: pl.Series, order: str | None) -> dict[str, tuple[date, str | None]]:
    """Return the date in each of `texts`, and the text that follows the date."""
    date_texts, suffixes = split_times(texts)
    if len(spans := texts.filter(suffixes.str.contains(f"(?i){DATE}"))):
        raise InputError(
            f"{spans[0]!r} contains two dates: move the end date to a column named end"
        )
    dates = read_dates(date_texts.drop_nulls().to_list(), order, daily=False)
    parts = zip(texts, date_texts, suffixes, strict=True)
    return {text: (dates[day], suffix) for text, day, suffix in parts if day in dates}


def _build_event(
    row: Row, days: Mapping[str, tuple[date, str | None]], members: Mapping[str, list[str]]
) -> Event:
    name = row["name"]
    start, end = _parse_time_range(row, days)
    fields: dict[str, object] = {
        "name": name,
        "start": start,
        "end": end,
        "factor": row.get("factor"),
    }
    fields |= {"kind": _get_event_kind(row), "series": _resolve_series(row, members)}
    if repeat := row.get("repeat"):
        fields["repeat"] = repeat.lower()
    if until := row.get("until"):
        if until not in days:
            raise InputError(f"the event {name!r} has an invalid date {until!r} in column 'until'")
        fields["until"] = days[until][0]
    try:
        return Event.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")])
        raise InputError(f"the event {name!r}: {cause}") from None


def _get_event_kind(row: Row) -> str:
    return (row.get("kind") or "event").lower()


def _parse_time_range(row: Row, days: Mapping[str, tuple[date, str | None]]) -> tuple[date, date]:
    dates, times_of_day = [], []
    for edge in "start", "end":
        if (text := row.get(edge) or row["start"] or "") not in days:
            raise InputError(f"the event {row['name']!r} has an invalid date {text!r}")
        day, suffix = days[text]
        time_text = row.get(f"{edge}_time") or (suffix if row.get(edge) else None)
        time_of_day = parse_time_of_day(time_text) if time_text else None
        # In 02:00-05:00, the second part may be the end or an offset from UTC.
        if time_text and (not time_of_day or (not row.get("end") and "-" in time_text)):
            raise InputError(
                f"the event {row['name']!r} has an invalid time of day {time_text!r}: specify one "
                "in start, and one in end"
            )
        dates.append(day)
        times_of_day.append(time_of_day)
    # Exports append 00:00 to dates, so it is ignored, except at the end of maintenance, which must
    # not suppress the alarms of one more day.
    start_time, end_time = times_of_day
    is_maintenance = _get_event_kind(row) == "maintenance"
    has_maintenance_end = is_maintenance and end_time and dates[1] > dates[0]
    has_explicit_time = any(
        parsed and (parsed.seconds or parsed.utc_offset is not None) for parsed in times_of_day
    )
    if not (has_maintenance_end or has_explicit_time):
        return dates[0], dates[1]
    start, end = map(_combine_date_and_time, dates, times_of_day, strict=True)
    if row.get("end"):
        return start, end
    if not end_time:
        return start, start
    ends_next_day = bool(start_time and end_time.seconds <= start_time.seconds)
    return start, end + timedelta(days=ends_next_day)


def _combine_date_and_time(day: date, time_of_day: TimeOfDay | None) -> date:
    if time_of_day is None:
        return day
    offset = time_of_day.utc_offset
    zone = None if offset is None else timezone(timedelta(seconds=offset))
    return datetime.combine(day, time(), zone) + timedelta(seconds=time_of_day.seconds)


def _resolve_series(row: Row, members: Mapping[str, list[str]]) -> list[str]:
    named, group = [normalize_id(cell) for cell in [row.get("series")] if cell], row.get("group")
    if not group or group == NETWORK_GROUP:
        return [] if group else named
    if not members:
        raise InputError(
            t"the event {row['name']!r} names a group: list its series with {Setting('groups')}"
        )
    matches = [name for name in members if group in (name, name.partition("=")[2])]
    if len(matches) != 1:
        raise InputError(
            f"the event {row['name']!r} has the unknown group {group!r}: use a name from the "
            f"groups file, such as {(matches or [*members])[0]}"
        )
    return named + members[matches[0]]
