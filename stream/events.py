"""User-defined calendar events: network-wide special days, and planned work."""

from datetime import date, datetime, time, timedelta
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _parse_date_or_datetime(value: object) -> object:
    """Parse a string `value`. Pydantic would convert midnight to a date, meaning a full day."""
    if isinstance(value, str) and ":" in value:
        return datetime.fromisoformat(value)
    return date.fromisoformat(value) if isinstance(value, str) else value


def _to_string_list(value: object) -> object:
    names = [value] if isinstance(value, str | int) else value
    return [*map(str, names)] if isinstance(names, list | tuple) else names


DateOrDatetime = Annotated[datetime | date, BeforeValidator(_parse_date_or_datetime)]


class Event(BaseModel):
    """A calendar event. Dates and naive times are local, and an `end` date is inclusive."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(min_length=1)
    start: DateOrDatetime
    end: DateOrDatetime | None = None
    kind: Literal["event", "holiday", "workday", "maintenance"] = "event"
    series: Annotated[tuple[str, ...], BeforeValidator(_to_string_list)] = ()
    """Series ids, or cell names for all of their measures. If empty, it applies to all series."""
    factor: float | None = Field(None, ge=0, le=1000)
    """The expected traffic, as a multiple of typical traffic."""
    repeat: Literal["daily", "weekly"] | None = None
    """Makes the window from `start` to `end` recur at the same local time."""
    until: date | None = None
    """The last day on which a recurring window starts. By default it never ends."""

    @property
    def period(self) -> timedelta | None:
        """The local time from one window to the next, or None if it does not recur."""
        return timedelta(days=7 if self.repeat == "weekly" else 1) if self.repeat else None

    @property
    def is_planned_work(self) -> bool:
        """Whether it is planned work. Otherwise it defines special days, learned by name."""
        return self.kind == "maintenance" or bool(self.series) or self.factor is not None

    @property
    def days(self) -> tuple[date, date]:
        """The first and the last date, inclusive."""
        first, last = self.start, self.end or self.start
        return date(first.year, first.month, first.day), date(last.year, last.month, last.day)

    @property
    def span(self) -> tuple[datetime, datetime]:
        """The start time and the exclusive end time."""
        start, end = self.start, self.end or self.start
        return (
            start if isinstance(start, datetime) else datetime.combine(start, time()),
            end if isinstance(end, datetime) else datetime.combine(end, time()) + timedelta(1),
        )

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.is_planned_work and self.kind in ("holiday", "workday"):
            raise ValueError(f"a {self.kind} applies to every series: remove 'series' and 'factor'")
        if not self.days[0].year >= 1900 or not self.days[1].year < 9999:
            raise ValueError(
                "'start' and 'end' must be within the years 1900 to 9998, not "
                f"{self.days[0].year} and {self.days[1].year}"
            )
        start, end = self.span
        zone = start.tzinfo or end.tzinfo
        if start.replace(tzinfo=zone) > end.replace(tzinfo=end.tzinfo or zone):
            raise ValueError(
                f"the event ends before it starts: start is {self.start}, end is {self.end}"
            )
        if self.until and not self.repeat:
            raise ValueError("'until' needs 'repeat', which is daily or weekly")
        if self.until and not self.days[0] <= self.until < date(9999, 1, 1):
            raise ValueError(
                f"'until' is {self.until}, expected a date from 'start' to the year 9998"
            )
        if self.period and not self.is_planned_work:
            raise ValueError("'repeat' needs the kind maintenance, a series or a factor")
        if self.period and end.replace(tzinfo=None) - start.replace(tzinfo=None) >= self.period:
            raise ValueError(
                f"the window from {self.start} to {self.end or self.start} is too long to repeat "
                f"{self.repeat}: 'end' ends the first window, and 'until' is the last day"
            )
        return self
