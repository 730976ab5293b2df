"""Parsing and formatting of timestamps: text, compact digits, and epoch counts."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from busyhour.consumers.schema.time_text import (
    DATE_AND_TIME,
    get_abbreviation_offsets,
    parse_date,
    parse_time_after_date,
    split_zone_abbreviation,
)
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.records import EARLIEST_TIME, LATEST_TIME
from busyhour.stream.time.hours import SECONDS_PER_DAY
from busyhour.stream.zones import load_zone

# Network managers export 2024013113: a date, then any of the hour, minute and second.
COMPACT = r"^((?:19|2[01])\d\d(?:0[1-9]|1[0-2])[0-3]\d)([0-2]\d(?:[0-5]\d){0,2})?$"
_COMPACT = re.compile(COMPACT)
_DATE_AND_TIME = re.compile(DATE_AND_TIME)
_MAX_TEXT_LENGTH = 200
_EPOCH_COUNT = re.compile(r"-?[0-9]{9,19}(\.[0-9]*)?")
_NAIVE_EPOCH = datetime(1970, 1, 1)
_EPOCH = _NAIVE_EPOCH.replace(tzinfo=UTC)


def parse_time(raw_time: str | float, zone: ZoneInfo) -> tuple[int, int]:
    """Return Unix seconds and the repeat shift, or raise ValueError.

    The repeat shift is the number of seconds to the second occurrence of an ambiguous local time at
    the end of daylight saving time; otherwise 0.

    Args:
        raw_time: An epoch count, compact digits, ISO 8601, or any spelling in `time_text`.
        zone: The time zone of a time that has no UTC offset.
    """
    text = str(raw_time).strip()
    digits = text.removesuffix(".0")
    # Ten digits that start with 19 are a count in the 2030s, not an hour of the last century.
    if (compact := _COMPACT.match(digits)) and not (len(digits) == 10 and digits < "20"):
        seconds, shift = _parse_text_time(f"{compact[1]}T{compact[2] or '00'}", zone)
    elif isinstance(raw_time, str) and not _EPOCH_COUNT.fullmatch(text):
        seconds, shift = _parse_text_time(text, zone)
    elif abs(count := float(text)) < 1e20:
        seconds, shift = round(epoch_to_seconds(count)), 0
    else:
        raise ValueError("the time is not a count of seconds, ms, µs or ns since 1970")
    if not EARLIEST_TIME <= seconds < LATEST_TIME:
        raise ValueError("the time must lie between the years 1900 and 2200")
    return seconds, shift


def parse_time_setting(text: str, timezone: str, setting_name: str) -> int:
    """Return the ISO 8601 value of a setting as Unix seconds.

    Args:
        text: The value.
        timezone: The time zone of a value that has no UTC offset.
        setting_name: The setting's name, for the error message.
    """
    try:
        date_time = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise InputError(
            t"{Setting(setting_name)}: write {text!r} like 2024-01-31 or 2024-01-31T13:00Z"
        ) from None
    return int(date_time.replace(tzinfo=date_time.tzinfo or load_zone(timezone)).timestamp())


def get_current_hour_end() -> int:
    """Return the end of the current hour in Unix seconds: the send time of non-Kafka records."""
    return (int(datetime.now(UTC).timestamp()) // 3600 + 1) * 3600


def epoch_to_seconds[Counts: (float, NDArray[np.float64])](count: Counts) -> Counts:
    """Convert an epoch `count` in s, ms, µs or ns to seconds.

    Its magnitude determines the unit: 1e11 seconds is the year 5138, and 1e11 ms is 1973.
    """
    size = abs(count)
    seconds: Counts = count / 1000.0 ** (1 * (size >= 1e11) + (size >= 1e14) + (size >= 1e17))
    return seconds


def from_wall_clock(wall_time: int, zone: ZoneInfo) -> tuple[int, int]:
    """Return Unix seconds and the repeat shift of `wall_time`, local epoch seconds in `zone`.

    The shift is negative for a nonexistent local time.
    """
    date_time = _NAIVE_EPOCH + timedelta(seconds=wall_time)
    first, second = (round(date_time.replace(tzinfo=zone, fold=n).timestamp()) for n in (0, 1))
    return first, second - first


def from_wall_clocks(wall_clock_times: NDArray[np.int64], zone: ZoneInfo) -> NDArray[np.int64]:
    """Apply `from_wall_clock` to `wall_clock_times`, shape (n,), in `zone`; return shape (2, n).

    Only the times on days with an offset transition are converted one at a time.
    """

    def convert_wall_times(wall_times: NDArray[np.int64]) -> NDArray[np.int64]:
        converted = [from_wall_clock(wall_time, zone) for wall_time in wall_times.tolist()]
        return np.array(converted, np.int64).reshape(-1, 2).T

    midnights, day = np.unique(
        wall_clock_times - wall_clock_times % SECONDS_PER_DAY, return_inverse=True
    )
    (start, shift), (end, _) = (
        convert_wall_times(midnights),
        convert_wall_times(midnights + SECONDS_PER_DAY),
    )
    times = np.stack(
        [start[day] + wall_clock_times % SECONDS_PER_DAY, np.zeros_like(wall_clock_times)]
    )
    changing = ((end - start != SECONDS_PER_DAY) | (shift != 0))[day]
    times[:, changing] = convert_wall_times(wall_clock_times[changing])
    return times


def to_wall_clocks(times: NDArray[np.int64], zone: ZoneInfo) -> NDArray[np.int64]:
    """Convert `times`, in Unix seconds, to local epoch seconds in `zone`.

    Use this instead of polars, whose time zone database may differ from Python's.
    """
    distinct, indices = np.unique(times, return_inverse=True)
    date_times = (
        (_EPOCH + timedelta(seconds=timestamp)).astimezone(zone) for timestamp in distinct.tolist()
    )
    offsets = [(date_time.utcoffset() or timedelta()).total_seconds() for date_time in date_times]
    return times + np.array(offsets, np.int64)[indices]


def _parse_text_time(text: str, zone: ZoneInfo) -> tuple[int, int]:
    try:
        date_time = datetime.fromisoformat(text.upper())
    except ValueError:
        date_time = _parse_date_and_time(text, zone)
    if date_time.tzinfo is not None or not 1900 <= date_time.year < 2200:
        return round(date_time.replace(tzinfo=date_time.tzinfo or UTC).timestamp()), 0
    seconds, shift = from_wall_clock(round((date_time - _NAIVE_EPOCH).total_seconds()), zone)
    if shift < 0:
        raise ValueError(f"clocks in {zone.key} skipped {text[:40]!r}")
    return seconds, shift


def _parse_date_and_time(text: str, zone: ZoneInfo) -> datetime:
    """Parse `text` that is not ISO 8601. The result is naive unless `text` has a zone."""
    if text.upper().endswith(" UTC"):  # may follow any ISO 8601 form
        with suppress(ValueError):
            return datetime.fromisoformat(text[:-4].upper() + "Z")
    normalized = " ".join(unicodedata.normalize("NFKC", text[:_MAX_TEXT_LENGTH]).split())
    parts = _DATE_AND_TIME.match(normalized) if len(text) <= _MAX_TEXT_LENGTH else None
    if parts and (day := parse_date(parts["date"])) and 1900 <= day.year < 2200:
        suffix = parts["clock"] or "00:00"
        time_of_day = parse_time_after_date(suffix)
        if not time_of_day and (abbreviated := split_zone_abbreviation(suffix)):
            time_of_day, abbreviation = abbreviated
            offsets = get_abbreviation_offsets(zone, [day])
            if abbreviation not in offsets:
                raise ValueError(f"time zone {zone.key} does not use {abbreviation} in {day.year}")
            time_of_day = time_of_day._replace(utc_offset=offsets[abbreviation])
        if time_of_day:
            midnight = datetime(day.year, day.month, day.day)
            date_time = midnight + timedelta(seconds=round(time_of_day.seconds))
            if time_of_day.utc_offset is None:
                return date_time
            return date_time.replace(tzinfo=UTC) - timedelta(seconds=time_of_day.utc_offset)
    raise ValueError(
        f"{text[:40]!r} is not ISO 8601, such as 2024-01-31T13:00:00Z, or another unambiguous time"
    )


def format_iso_times(seconds: NDArray[np.int64]) -> list[str]:
    """Return Unix `seconds` as ISO 8601 text in UTC, formatting each distinct time once."""
    distinct, indices = np.unique(seconds, return_inverse=True)
    texts = [
        f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%dT%H:%M:%SZ}"
        for timestamp in distinct.tolist()
    ]
    return [texts[index] for index in indices.tolist()]
