"""Special local dates, and the prior expectation for each before it has been observed."""

import re
from collections.abc import Iterator
from datetime import date, timedelta
from typing import TYPE_CHECKING, NamedTuple

from busyhour.stream.errors import InputError
from busyhour.stream.events import Event

if TYPE_CHECKING:
    from holidays import HolidayBase

ONE_DAY = timedelta(days=1)
SATURDAY, SUNDAY = 5, 6
WEEKEND_YEAR = range(2026, 2027)  # a fixed year, since a few countries have changed their weekend
SPECIAL_DAY_SHRINKAGE, SEASON_SHRINKAGE, ADJACENT_SHRINKAGE = 0.9, 0.3, 0.1
SEASON_WEIGHT = 0.5
YEAR_END = range(-2, 10)  # days from 25 December
ADJACENT_WEIGHT = 0.35
_LUNAR_NEW_YEAR = re.compile("(Chinese|Lunar|Korean) New Year")
_CHRISTMAS = re.compile("Christmas|Family Day")  # the latter is its secular name
_ESTIMATED = re.compile(r" \(estimated\)|, estimated(?=\))")


class SpecialDay(NamedTuple):
    """The name and the prior of a special day."""

    name: str
    """Days with the same name share one learned effect."""
    similar_weekday: int = 0
    """The weekday that it resembles."""
    day_type_weight: float = 0.0
    """The weight of `similar_weekday` relative to its actual weekday, from 0 to 1."""
    one_off: bool = False
    """If true, the day is not used to predict the following days."""
    shrinkage: float = SPECIAL_DAY_SHRINKAGE
    """The share of the observed effect that is expected at the next occurrence, from 0 to 1."""


def load_public_holidays(code: str, years: range) -> HolidayBase:
    """Return the holidays in `years` for `code`, such as "IT" or "NZ-AUK"."""
    import holidays  # slow to load, and many users have no calendar

    country, _, subdivision = code.upper().partition("-")
    try:
        subdivisions = holidays.country_holidays(country).subdivisions
        subdivision = next(
            (name for name in subdivisions if name.upper() == subdivision), subdivision
        )
        return holidays.country_holidays(country, subdivision or None, years, language="en_US")
    except NotImplementedError:
        raise InputError(
            f"no holiday calendar for {code!r}: use a country code such as IT, "
            "or one with a subdivision such as NZ-AUK"
        ) from None


def normalize_holiday_name(name: str) -> str:
    """Return `name` without the "estimated" suffix, so that it is the same in every year."""
    return _ESTIMATED.sub("", name)


def get_weekend(code: str | None) -> list[int]:
    """Return the sorted weekend days (Monday is 0) of the country `code`, or the default."""
    return sorted(load_public_holidays(code, WEEKEND_YEAR).weekend) if code else [SATURDAY, SUNDAY]


def get_weekday_offset(code: str | None) -> int:
    """Return the days to add to a weekday so that the weekend of the country `code` ends on 6."""
    return SUNDAY - get_weekend(code)[-1]


def build_special_days(
    code: str | None, events: tuple[Event, ...], years: range
) -> dict[date, SpecialDay]:
    """Return the special days by local date.

    In increasing precedence: days adjacent to a holiday, holidays, seasons, make-up working days
    and the user's events.

    Args:
        code: A country code with an optional subdivision, or None.
        events: The user's events. Planned work is ignored.
        years: The years to cover.
    """
    events = tuple(event for event in events if not event.is_planned_work)
    public = load_public_holidays(code, years) if code else None
    weekend = sorted(public.weekend) if public is not None else [SATURDAY, SUNDAY]
    rest_day, midweek = weekend[-1], (weekend[-1] + 3) % 7
    names = {day: normalize_holiday_name(name) for day, name in dict(public or {}).items()}
    for event in events:
        if event.kind == "holiday":
            names.update({day: event.name for _, day in _iter_event_days(event, years)})

    days = dict(_iter_adjacent_days(names, weekend))
    for day, name in names.items():
        day_index = next(
            days_back
            for days_back in range(len(names) + 1)
            if names.get(day - days_back * ONE_DAY) != name
        )
        days[day] = SpecialDay(f"{name} {day_index}", rest_day, 1.0, one_off=True)
    for day, name, day_type_weight in _iter_season_days(dict(public or {}), years):
        if day in names:
            days[day] = days[day]._replace(name=name)
        else:
            days[day] = SpecialDay(
                name,
                weekend[0],
                0.0 if day.weekday() in weekend else day_type_weight,
                shrinkage=SEASON_SHRINKAGE,
            )
    if public is None:
        days = dict(_iter_year_end_days(years)) | days
    for day in getattr(public, "weekend_workdays", ()):
        days[day] = SpecialDay("make-up working day", midweek, 1.0, one_off=True)
    for event in events:
        for day_index, day in _iter_event_days(event, years):
            name = f"event {event.name} {day_index}"
            if event.kind == "event":
                days[day] = days.get(day, SpecialDay(name))._replace(
                    name=name, one_off=day_index == 0, shrinkage=SPECIAL_DAY_SHRINKAGE
                )
            else:
                similar_weekday = rest_day if event.kind == "holiday" else midweek
                days[day] = SpecialDay(name, similar_weekday, 1.0, one_off=True)
    return days


def _iter_event_days(event: Event, years: range) -> Iterator[tuple[int, date]]:
    start, end = event.days
    first, last = max(start, date(years[0], 1, 1)), min(end, date(years[-1], 12, 31))
    for offset in range((last - first).days + 1):
        yield (first - start).days + offset, first + offset * ONE_DAY


def _iter_adjacent_days(
    holidays: dict[date, str], weekend: list[int]
) -> Iterator[tuple[date, SpecialDay]]:
    def is_day_off(day: date) -> bool:
        return day in holidays or day.weekday() in weekend

    last_workday, first_workday = (weekend[0] - 1) % 7, (weekend[-1] + 1) % 7
    adjacent_days = {holiday + step for holiday in holidays for step in (-ONE_DAY, ONE_DAY)}
    for day in adjacent_days - holidays.keys():
        if day.weekday() in weekend:
            special_day = SpecialDay(f"long weekend {day.weekday()}", shrinkage=ADJACENT_SHRINKAGE)
        elif is_day_off(day - ONE_DAY) and is_day_off(day + ONE_DAY):
            special_day = SpecialDay(
                "bridge day", weekend[0], 0.3, one_off=True, shrinkage=SEASON_SHRINKAGE
            )
        elif is_day_off(day + ONE_DAY):
            special_day = SpecialDay(
                "eve of a holiday", last_workday, ADJACENT_WEIGHT, shrinkage=ADJACENT_SHRINKAGE
            )
        else:
            special_day = SpecialDay(
                "day after a holiday", first_workday, ADJACENT_WEIGHT, shrinkage=ADJACENT_SHRINKAGE
            )
        yield day, special_day


def _iter_year_end_days(years: range) -> Iterator[tuple[date, SpecialDay]]:
    """Yield the year-end days used without a holiday calendar: no prior, but a learned effect."""
    for year in years:
        for offset in YEAR_END:
            shrinkage = SPECIAL_DAY_SHRINKAGE if offset in (0, 1, 6, 7) else SEASON_SHRINKAGE
            day = SpecialDay(f"year end {offset:+}", shrinkage=shrinkage)
            yield date(year, 12, 25) + offset * ONE_DAY, day


def _iter_season_days(holidays: dict[date, str], years: range) -> Iterator[tuple[date, str, float]]:
    """Yield the date, name and `day_type_weight` of each day of the long holiday seasons."""
    for year in years:
        if _CHRISTMAS.search(holidays.get(date(year, 12, 25), "")):
            for offset in range(-5, 15):
                day_type_weight = SEASON_WEIGHT * (
                    1 if -1 <= offset <= 6 else 0.5 if -2 <= offset <= 9 else 0
                )
                day = date(year, 12, 25) + offset * ONE_DAY
                yield day, f"Christmas {offset:+}", day_type_weight
    if any(_LUNAR_NEW_YEAR.search(name) for name in holidays.values()):
        # Singapore's break starts on New Year's Day itself; other countries' start at their eve.
        dates = sorted(
            load_public_holidays("SG", years).get_named("Chinese New Year"), reverse=True
        )
        for new_year in {day.year: day for day in dates}.values():
            for offset in range(-7, 15):
                day_type_weight = SEASON_WEIGHT if -2 <= offset <= 6 else 0.0
                yield new_year + offset * ONE_DAY, f"Lunar New Year {offset:+}", day_type_weight
