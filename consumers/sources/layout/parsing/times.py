"""Conversion of a column of times to Unix seconds. Each distinct time is parsed once."""

import re
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from busyhour.consumers.schema.time_text import DATE_AND_TIME
from busyhour.consumers.schema.times import COMPACT, epoch_to_seconds, from_wall_clocks, parse_time
from busyhour.consumers.sources.formats.cells import normalize_text
from busyhour.consumers.sources.layout.parsing.dates import read_dates
from busyhour.consumers.sources.layout.parsing.time_of_day import (
    compute_label_offset,
    parse_abbreviated_zones,
    parse_hour_cell,
    parse_times_of_day,
)
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.records import EARLIEST_TIME, LATEST_TIME
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.hours import SECONDS_PER_DAY
from busyhour.stream.zones import load_zone

_SERIAL_OF_1970 = 25_569
# ISO 8601 whose meaning cannot depend on the other rows: it has seconds, and no hour 24.
_PLAIN_ISO = re.compile(r"[0-9-]{10}[T ](?!24)\d\d:\d\d:\d\d(\.0+)?(Z|[-+]\d\d:\d\d)?")
_MAX_SCALAR_TIMES = 1000
"""Up to this many times, `parse_time` on each costs less than the polars calls on all."""


class ParsedTimes(NamedTuple):
    """Parsed times. Each array has shape (time_count,)."""

    is_readable: NDArray[np.bool_]
    is_valid: NDArray[np.bool_]
    """False for an unreadable time, and for a nonexistent local time."""
    time: NDArray[np.int64]
    """Unix seconds; 0 where invalid."""
    shift: NDArray[np.int32]
    """The repeat shift, as `parse_time` returns it."""
    label_offset: int = 0
    """The seconds by which each label follows the start of its interval."""


def read_plain_times(
    texts: list[str], files: FileSettings, model: ModelSettings
) -> ParsedTimes | None:
    """Return `texts` parsed one at a time, or None if they need `read_times`.

    Args:
        texts: Distinct times.
        files: Reader settings; a time format or a label offset needs `read_times`.
        model: Supplies the time zone.
    """
    if files.time_format or files.first_hour or not 0 < len(texts) <= _MAX_SCALAR_TIMES:
        return None
    if not all(map(_PLAIN_ISO.fullmatch, texts)):
        return None
    zone = load_zone(model.timezone)
    try:
        time, shift = np.array([parse_time(text, zone) for text in texts], np.int64).T
    except ValueError:
        return None
    is_valid = np.ones(len(texts), bool)
    return ParsedTimes(is_valid, is_valid, time, shift.astype(np.int32))


def split_times(text: pl.Series, pattern: str | None = None) -> pl.DataFrame:
    """Split `text` into the columns `date` and `clock` (time of day), null where absent.

    `pattern` is a `strptime` format; without it, the format is detected.
    """
    text = normalize_text(text).str.normalize("NFKC").str.replace_all(r"\s+", " ")
    text = _parse_with_format(text, pattern) if pattern else _numeric_times_to_iso(text)
    return text.str.extract_groups(DATE_AND_TIME).struct.unnest()


def read_times(
    times: pl.Series, hours: pl.Series, in_utc: pl.Series, files: FileSettings, model: ModelSettings
) -> ParsedTimes:
    """Parse a column of distinct times, with the inferences that need the whole column.

    Args:
        times: Dates, with or without a time of day.
        hours: For each time, the cell of a separate hour column, or null.
        in_utc: For each time, whether its header declares UTC.
        files: Supplies the time format, date order and first hour.
        model: Supplies the interval, and the time zone of times that have no UTC offset.
    """
    date, time_of_day = split_times(times, files.time_format)
    dates = read_dates(date.drop_nulls().unique(maintain_order=True).to_list(), files.date_order)
    time_of_day = time_of_day.fill_null("00:00")
    times_of_day = parse_times_of_day(time_of_day.unique().to_list())
    unparsed = [text for text, parsed in times_of_day.items() if not parsed]
    times_of_day |= parse_abbreviated_zones(unparsed, model.timezone, dates.values())
    has_hour_cell = hours.is_not_null()
    if not any(
        (embedded := times_of_day[text]) and round(embedded.seconds)
        for text in time_of_day.filter(has_hour_cell).unique()
    ):
        hours = normalize_text(hours)
        times_of_day |= {f"@{text}": parse_hour_cell(text) for text in hours.drop_nulls().unique()}
        time_of_day = ("@" + hours).zip_with(has_hour_cell, time_of_day)
    elif files.hour_column:
        raise InputError(t"the time column has times of day already: omit {Setting('hour_column')}")
    valid_times = {text: parsed for text, parsed in times_of_day.items() if parsed}
    dated = set(time_of_day.filter(date.is_in(list(dates))).unique())
    label_offset = compute_label_offset(
        [parsed for text, parsed in valid_times.items() if text in dated],
        files.first_hour,
        model.interval_seconds,
    )

    def map_to_integers(text: pl.Series, numbers: dict[str, int | None]) -> pl.Series:
        return text.replace_strict(numbers, default=None, return_dtype=pl.Int64)

    epoch = datetime(1970, 1, 1).date()
    wall_time = map_to_integers(
        date, {text: (day - epoch).days * SECONDS_PER_DAY for text, day in dates.items()}
    )
    wall_time += map_to_integers(
        time_of_day,
        {text: round(parsed.seconds) - label_offset for text, parsed in valid_times.items()},
    )
    wall_time = wall_time.set(
        (wall_time < EARLIEST_TIME + SECONDS_PER_DAY)
        | (wall_time >= LATEST_TIME - SECONDS_PER_DAY),
        None,
    )
    utc_offset = map_to_integers(
        time_of_day, {text: parsed.utc_offset for text, parsed in valid_times.items()}
    )
    utc_offset = utc_offset.set(utc_offset.is_null() & in_utc, 0)
    zone = load_zone(model.timezone)
    wall_seconds = wall_time.fill_null(0).to_numpy()
    local, shift = from_wall_clocks(wall_seconds, zone)
    is_readable = wall_time.is_not_null().to_numpy(writable=True)
    is_local = utc_offset.is_null().to_numpy()
    is_valid = is_readable & ~(is_local & (shift < 0))
    time = np.where(is_local, local, wall_seconds - utc_offset.fill_null(0).to_numpy()) * is_valid
    shift = (shift * (is_local & is_valid)).astype(np.int32)
    if not files.time_format:
        # `parse_time` also reads the rarer forms of ISO 8601, such as week dates.
        for index in np.flatnonzero(~is_readable & ~has_hour_cell.to_numpy()).tolist():
            with suppress(ValueError):
                row_zone = load_zone("UTC") if in_utc[index] else zone
                seconds, shift[index] = parse_time(times[index], row_zone)
                time[index] = seconds - label_offset
                is_readable[index] = is_valid[index] = True
    return ParsedTimes(is_readable, is_valid, time, shift, label_offset)


def _parse_with_format(text: pl.Series, pattern: str) -> pl.Series:
    def parse_cell(cell: str | None) -> str | None:
        try:
            return datetime.strptime(cell or "", pattern).isoformat()
        except ValueError, re.error:
            return None

    return pl.Series([*map(parse_cell, text)], dtype=pl.String)


def _numeric_times_to_iso(text: pl.Series) -> pl.Series:
    """Convert epoch counts in any unit, and spreadsheet serial dates, to ISO 8601."""
    epoch_value = (
        text.str.strip_suffix(":")
        .str.replace(",", ".", literal=True)
        .cast(pl.Float64, strict=False)
    )
    if not epoch_value.count():
        return text
    digits = text.str.replace(r"\.0$", "")
    if digits.str.contains(COMPACT).sum() > 0.9 * epoch_value.count():
        digits = digits.str.replace(r"^\d{10}$", "${0}00")  # append minutes: not an hour number
        return digits.zip_with(epoch_value.is_not_null(), text)
    number = pl.lit(epoch_value)
    seconds = pl.lit(pl.Series(epoch_to_seconds(epoch_value.to_numpy())))

    def format_iso(seconds: pl.Expr, zone: str) -> pl.Expr:
        return pl.from_epoch(seconds.cast(pl.Int64, strict=False)).dt.strftime("%F %T" + zone)

    return pl.select(
        pl.when(number.is_between(1e8, 1e19))
        .then(format_iso(seconds.round(), "Z"))
        .when(number.is_between(_SERIAL_OF_1970, 80_000))
        .then(format_iso(((number - _SERIAL_OF_1970) * 1440).round().clip(0, 1e8) * 60, ""))
        .when(number.is_null())
        .then(text)
    ).to_series()
