"""Rules for times of day that depend on a whole column."""

import re
from collections.abc import Iterable
from datetime import date

from busyhour.consumers.schema.time_text import (
    TIME_RANGE,
    TimeOfDay,
    get_abbreviation_offsets,
    parse_time_after_date,
    parse_time_of_day,
    parse_time_range,
    split_zone_abbreviation,
)
from busyhour.stream.errors import InputError, Setting
from busyhour.stream.time.hours import SECONDS_PER_DAY
from busyhour.stream.zones import load_zone


def parse_times_of_day(texts: list[str]) -> dict[str, TimeOfDay | None]:
    """Parse the distinct `texts` that follow the dates of a column.

    In `07:00-08:00` the second part is a UTC offset, unless it differs in every text: then the
    texts are ranges.
    """
    ends = [parts[2] for text in texts if (parts := TIME_RANGE.fullmatch(text))]
    parse = parse_hour_cell if len(set(ends)) == len(ends) > 2 else parse_time_after_date
    return {text: parse(text) for text in texts}


def parse_abbreviated_zones(
    texts: list[str], timezone: str, days: Iterable[date]
) -> dict[str, TimeOfDay]:
    """Parse times of day with a zone abbreviation, such as `07:00 CEST`.

    Args:
        texts: Distinct times of day. The result omits those that cannot be parsed.
        timezone: Only this zone's abbreviations are accepted.
        days: The column's dates, in whose years the zone must use the abbreviation.
    """
    matches = {text: parts for text in texts if (parts := split_zone_abbreviation(text))}
    if not matches:
        return {}
    offsets = get_abbreviation_offsets(load_zone(timezone), days)
    resolved = {
        text: TimeOfDay(time_of_day.seconds, offsets[name])
        for text, (time_of_day, name) in matches.items()
        if name in offsets
    }
    if not resolved and len(matches) > 1:  # a single match is reported as an invalid row
        name = min(name for _, name in matches.values())
        raise InputError(
            t"the timestamps are in {name}, which {timezone} does not use on those days: set "
            t"{Setting('timezone')} to a zone that does"
        )
    return resolved


def parse_hour_cell(text: str) -> TimeOfDay | None:
    """Parse `text` from an hour column or header, where `07:00-08:00` is always a range."""
    if TIME_RANGE.fullmatch(text):
        return parse_time_range(text)
    if re.fullmatch(r"0[.,](\d{3,}|5|25|75)", text):  # a spreadsheet's fraction of a day
        return TimeOfDay(round(float(text.replace(",", ".")) * 1440) * 60)
    # Spreadsheets prefix a time of day with their epoch date.
    text = re.sub(r"^1899-12-3[01] |\.0$", "", text)
    return parse_time_of_day("24:00" if text == "1900-01-01" else text)


def compute_label_offset(
    times_of_day: list[TimeOfDay], first_hour: int | None, interval: int
) -> int:
    """Return the seconds from the start of an interval to the time that labels it.

    Args:
        times_of_day: The column's distinct times of day.
        first_hour: 0 if a label is the interval's start, 1 if its end, None to infer it.
        interval: The sampling interval in seconds.
    """
    are_hour_numbers = all(time_of_day.is_hour_number for time_of_day in times_of_day)
    if first_hour is not None:
        return first_hour * (3600 if are_hour_numbers else interval)
    # A spreadsheet's 23:59:59.997 is the next day's hour 0, not hour 24.
    seconds = {
        SECONDS_PER_DAY
        if time_of_day.seconds >= SECONDS_PER_DAY
        else round(time_of_day.seconds) % SECONDS_PER_DAY
        for time_of_day in times_of_day
    }
    if {0, SECONDS_PER_DAY} <= seconds:
        raise InputError(
            t"the input has both hour 0 and hour 24: set {Setting('first_hour', 0)} if 24 is the "
            t"next day's 0, or {Setting('first_hour', 1)} if a time ends its hour"
        )
    if SECONDS_PER_DAY in seconds:
        return interval
    if times_of_day and 0 not in seconds and are_hour_numbers:
        raise InputError(
            t"the input has neither hour 0 nor hour 24, so hour 1 may start at 01:00 or at "
            t"midnight: set {Setting('first_hour', 0)} or {Setting('first_hour', 1)}"
        )
    return 0
