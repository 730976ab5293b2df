"""The grammar of dates and times of day, shared by files, Kafka and Python.

Polars compiles the public patterns too, so they use no look-around.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from busyhour.stream.time.hours import SECONDS_PER_DAY

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"\d{1,4}[-/.] ?\d{1,2}[-/.] ?(?:\d{4}|\d{1,2})\.?|\d{4}年\d{1,2}月\d{1,2}日"
    rf"|\d{{1,4}}(?:st|nd|rd|th)?[-/. ]*{_MONTH}[-/., ]*(?:\d{{4}}|\d{{1,2}})"
    rf"|{_MONTH}[-/. ]*\d{{1,2}}(?:st|nd|rd|th)?[-/., ]+(?:\d{{4}}|\d\d)"
)
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
DATE_AND_TIME = rf"(?i)^{WEEKDAY}(?P<date>{DATE}|\d{{8}})(?:(?:[T_,]| at| -)? *(?P<clock>.+))?$"
_UNAMBIGUOUS_FORMATS = (
    "%Y-%m-%d",
    "%Y%m%d",
    "%d-%b-%Y",
    "%b-%d-%Y",
    "%Y-%b-%d",
    "%d-%b-%y",
    "%b-%d-%y",
)
_TIME_OF_DAY = re.compile(
    r"""(?:hour|hr|h)?[ _]?
    (?P<hour>\d{1,2}) (?: [:.h]?(?P<minute>\d\d) (?: [:.]?(?P<second>\d\d(?:[.,]\d+)?) )? )?
    \s* (?: (?P<meridiem>[ap])\.?m\.? | h | uhr )?
    (?: \s* dst )?
    \s* (?P<utc>z|utc|gmt)?
    (?: (?P<sign>[-+]) (?P<offset_hours>\d{1,2}) :? (?P<offset_minutes>\d\d)? )?
    (?(sign) (?: \s*\[?[a-z][\w/]+\]? )? )""",
    re.VERBOSE | re.IGNORECASE,
)
TIME_RANGE = re.compile(r"(\d{1,2}(?::\d\d)?)\s*[-\u2013~]\s*(\d{1,2}(?::\d\d)?)")
_ABBREVIATED = re.compile(r"(?P<clock>.+?) ?(?P<zone>[A-Z]{3,4})")

# A range that cannot be a time with an offset. Its end may have a date, or be an ISO duration.
_UNAMBIGUOUS_RANGE = re.compile(
    rf"(?P<start>\d.*?)(?: - ?| ?[\u2013\u2014\u2212~/] ?| to "
    rf"|-(?=(?:{DATE})[ T]|.*[ap]m$|\d\d?:\d\d:))"
    rf"(?:{WEEKDAY}(?:{DATE})[T,_]? ?)?(?P<end>\d\d?[:.]\d\d.*|\d\d? ?[ap]m|PT\w+|)",
    re.IGNORECASE,
)


class TimeOfDay(NamedTuple):
    """A parsed time of day."""

    seconds: float
    """Since midnight, up to and including 24:00."""
    utc_offset: int | None = None
    """The offset from UTC in seconds, if one was written."""
    is_hour_number: bool = False
    """Whether the text is only an hour number, which may be 0-based or 1-based."""


def parse_time_of_day(text: str) -> TimeOfDay | None:
    """Return the time of day in `text`, or the start of a range, or None if it is neither."""
    if not (parts := _TIME_OF_DAY.fullmatch(text)):
        return _parse_range_start(text) if len(text) < 100 else None
    hour, minute = int(parts["hour"]), int(parts["minute"] or 0)
    second = float((parts["second"] or "0").replace(",", "."))
    if parts["meridiem"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (parts["meridiem"].lower() == "p")
    seconds = 3600 * hour + 60 * minute + second
    if minute > 59 or second >= 61 or round(seconds) > SECONDS_PER_DAY:
        return None
    utc_offset = 0 if parts["utc"] else None
    if parts["sign"]:
        utc_offset = 3600 * int(parts["offset_hours"]) + 60 * int(parts["offset_minutes"] or 0)
        utc_offset *= -1 if parts["sign"] == "-" else 1
    is_hour_number = not (parts["minute"] or parts["meridiem"] or utc_offset is not None)
    return TimeOfDay(seconds, utc_offset, is_hour_number)


def _parse_range_start(text: str) -> TimeOfDay | None:
    """Return the start of a range, which inherits a UTC offset or AM/PM that only the end has."""
    parts = _UNAMBIGUOUS_RANGE.fullmatch(text)
    if not parts or not (start := parse_time_of_day(parts["start"])):
        return None
    if end := parse_time_of_day(parts["end"]):
        if parts["end"].lower().endswith("m") and not parts["start"].lower().endswith("m"):
            duration = (end.seconds - start.seconds) % (SECONDS_PER_DAY // 2)
            start = TimeOfDay((end.seconds - duration) % SECONDS_PER_DAY)
        if start.utc_offset is None:
            start = start._replace(utc_offset=end.utc_offset)
    return start._replace(is_hour_number=False)


def parse_time_range(text: str) -> TimeOfDay | None:
    """Return the start of `text` if it is a range such as `07:00-08:00` or `7-8`, else None."""
    start = (parts := TIME_RANGE.fullmatch(text)) and parse_time_of_day(parts[1])
    return start._replace(is_hour_number=False) if start else None


def parse_time_after_date(text: str) -> TimeOfDay | None:
    """Parse the `text` after a date. `07:00-08:00` has a UTC offset; `7 - 8` is a range."""
    return (parse_time_range(text) if " - " in text else None) or parse_time_of_day(text)


def split_zone_abbreviation(text: str) -> tuple[TimeOfDay, str] | None:
    """Return the time of day and zone abbreviation in `text`, such as `07:00 CEST`, or None."""
    if (parts := _ABBREVIATED.fullmatch(text)) and (time_of_day := parse_time_of_day(parts[1])):
        return time_of_day, parts["zone"]
    return None


def get_abbreviation_offsets(zone: ZoneInfo, days: Iterable[date]) -> dict[str | None, int]:
    """Return the UTC offset, in seconds, of each abbreviation of `zone` in the years of `days`.

    Different zones share abbreviations, so one is unambiguous only within a zone. The whole year
    counts, so that `CET` in July means the same in a single record as in a year's file.
    """
    days = set(days)
    seasons = sorted({date(day.year, month, 15) for day in days for month in (1, 7)})
    bounds = (
        datetime.combine(day, bound, zone)
        for day in (*seasons, *sorted(days))
        for bound in (time.min, time.max)
    )
    return {
        bound.tzname(): int(offset.total_seconds())
        for bound in bounds
        if (offset := bound.utcoffset()) is not None
    }


@lru_cache(maxsize=4096)
def parse_date(text: str, formats: Sequence[str] = _UNAMBIGUOUS_FORMATS) -> date | None:
    """Return the date in `text`, or None.

    Args:
        text: A date with any separators, such as `31st January, 2024`.
        formats: A tuple of `strptime` formats with `-` as the separator. The default has those
            that do not depend on the order of day and month.
    """
    normalized = _normalize_date(text)
    for date_format in formats:
        try:
            return datetime.strptime(normalized, date_format).date()
        except ValueError:
            continue
    return None


def _normalize_date(text: str) -> str:
    """Return `text` with `-` as the separator: `31-jan-2024` for `31st January, 2024`."""
    text = re.sub(r"^(?=0\d\d\b)", "2", text)  # 018-04-01: only a year has three digits
    parts = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)", "", text.lower()))
    return "-".join(part if part.isdigit() else part[:3] for part in parts)
