"""A table of local time and day type, indexed by UTC hour number."""

import logging
import threading
import zlib
from datetime import timedelta
from functools import lru_cache

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredArray
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.events import Event
from busyhour.stream.records import LATEST_TIME
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.hours import (
    EPOCH,
    EPOCH_DATE,
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    SECONDS_PER_HOUR,
)
from busyhour.stream.time.special_days import (
    SpecialDay,
    build_special_days,
    get_weekday_offset,
    load_public_holidays,
)
from busyhour.stream.zones import load_zone

PAGE_HOURS = 26 * HOURS_PER_WEEK

CALENDAR_HOUR = np.dtype(
    [
        ("ready", "?"),
        ("offset", "i1"),  # whole hours east of UTC, rounded up
        ("phase", "u1"),  # minutes past the UTC hour at which the local hour starts
        ("of_week", "u1"),
        ("like", "u1"),  # the hour of the week whose profile it resembles
        ("one_off", "?"),
        ("day_type_weight", "f4"),
        ("shrinkage", "f4"),
        ("name", "u4"),  # a checksum of a special day's name; 0 on an ordinary day
    ],
    align=True,
)


def compute_checksum(name: str) -> int:
    """Return the CRC-32 of `name`, which is a special day's key."""
    return zlib.crc32(name.encode())


@jit_helper
def subtract_local_days(calendar: StructuredArray, hour: int, days: int) -> int:
    """Return the hour number with the same local time as `hour`, `days` earlier in `calendar`."""
    earlier = hour - HOURS_PER_DAY * days
    return int(earlier + calendar[hour].offset - calendar[earlier].offset)


class Calendar:
    """The `CALENDAR_HOUR` table `hours`, filled on demand. Unfilled pages use no memory.

    Args:
        timezone: An IANA time zone name.
        holidays: A country code with an optional subdivision, or None.
        events: The user's special days.
        weekday_offset: The days added to each weekday, so that the weekend is last in the week.
    """

    def __init__(
        self, timezone: str, holidays: str | None, events: tuple[Event, ...], weekday_offset: int
    ) -> None:
        self.weekday_offset = weekday_offset
        self._zone, self._holidays, self._events = load_zone(timezone), holidays, events
        self._lock = threading.Lock()  # shards in different threads share a calendar
        self._checked_years: set[int] = set()
        self.hours: StructuredArray = np.zeros(
            (LATEST_TIME - EPOCH) // SECONDS_PER_HOUR + 3 * PAGE_HOURS, CALENDAR_HOUR
        )

    def ensure_hours(self, hours: StructuredArray) -> None:
        """Fill the pages that contain `hours` and both adjacent pages, for lags and horizons."""
        hours = hours[~self.hours["ready"][hours] & (hours >= PAGE_HOURS)]
        if not len(hours):
            return
        with self._lock:
            for page in np.unique(hours // PAGE_HOURS).tolist():
                for first_hour in range(
                    (page - 1) * PAGE_HOURS, (page + 2) * PAGE_HOURS, PAGE_HOURS
                ):
                    if not self.hours["of_week"][first_hour : first_hour + 2].any():
                        self._fill_page(first_hour)
                self.hours["ready"][page * PAGE_HOURS : (page + 1) * PAGE_HOURS] = True

    def check_holidays(self, hour: int) -> None:
        """Log one warning per year if the country has no holidays in the year of `hour`."""
        if not self._holidays:
            return
        year = (EPOCH_DATE + timedelta(hours=hour)).year
        if year not in self._checked_years:
            self._checked_years.add(year)
            if not len(load_public_holidays(self._holidays, range(year, year + 1))):
                logging.getLogger("busyhour.calendar").warning(
                    f"The calendar of {self._holidays} has no holidays in {year}: "
                    "list any days off in the events setting"
                )

    def _compute_utc_offsets(self, first_hour: int) -> StructuredArray:
        """Return seconds east of UTC, looked up hourly only on days when they change."""

        def get_utc_offset(hour: int) -> int:
            local = (EPOCH_DATE + timedelta(hours=hour)).astimezone(self._zone)
            return int((local.utcoffset() or timedelta()).total_seconds())

        daily = np.array(
            [
                get_utc_offset(hour)
                for hour in range(first_hour, first_hour + PAGE_HOURS + 1, HOURS_PER_DAY)
            ]
        )
        offsets = np.repeat(daily[:-1], HOURS_PER_DAY)
        for start in np.flatnonzero(np.diff(daily)) * HOURS_PER_DAY:
            offsets[start : start + HOURS_PER_DAY] = [
                get_utc_offset(first_hour + int(start) + hour) for hour in range(HOURS_PER_DAY)
            ]
        return offsets

    def _fill_page(self, first_hour: int) -> None:
        page = self.hours[first_hour : first_hour + PAGE_HOURS]
        seconds = self._compute_utc_offsets(first_hour)
        page["offset"] = -(-seconds // SECONDS_PER_HOUR)
        page["phase"] = -seconds % SECONDS_PER_HOUR // 60
        local = np.arange(first_hour, first_hour + PAGE_HOURS) + page["offset"]
        page["of_week"] = (local + self.weekday_offset * HOURS_PER_DAY) % HOURS_PER_WEEK
        day = local // HOURS_PER_DAY
        dates = [EPOCH_DATE.date() + timedelta(days=n) for n in range(day.min(), day.max() + 1)]
        years = range(dates[0].year - 1, dates[-1].year + 2)
        special = build_special_days(self._holidays, self._events, years)
        day_types = [special.get(date, SpecialDay("")) for date in dates]
        day -= day.min()
        page["name"] = np.array([compute_checksum(day_type.name) for day_type in day_types])[day]
        similar_weekdays = np.array([day_type.similar_weekday for day_type in day_types])[day]
        similar_weekdays = (similar_weekdays + self.weekday_offset) % 7
        page["like"] = similar_weekdays * HOURS_PER_DAY + local % HOURS_PER_DAY
        for field in "day_type_weight", "shrinkage", "one_off":
            page[field] = np.array([getattr(day_type, field) for day_type in day_types])[day]


_get_cached_calendar = lru_cache(maxsize=8)(Calendar)


def get_calendar(settings: ModelSettings, weekday_offset: int | None = None) -> Calendar:
    """Return the cached calendar for `settings`. `weekday_offset` defaults to the country's."""
    # An invalid country code raises here, before any record is read.
    default_offset = get_weekday_offset(settings.holidays)
    weekday_offset = default_offset if weekday_offset is None else weekday_offset
    day_events = tuple(event for event in settings.events if not event.is_planned_work)
    return _get_cached_calendar(settings.timezone, settings.holidays, day_events, weekday_offset)
