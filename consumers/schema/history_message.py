"""The message on the history topic: what a viewer needs beyond forecasts and events."""

from typing import Annotated, NamedTuple

import msgspec

from busyhour.consumers.schema.alarm_message import AlarmMessage, Kind
from busyhour.consumers.schema.forecast_message import ForecastMessage, Time
from busyhour.consumers.schema.incident_message import Count, IncidentMessage

HISTORY_HOURS = 336
"""A week to display, and the week before it, from which the bands of totals are estimated."""

_Traffic = Annotated[
    list[float | None], msgspec.Meta(min_length=HISTORY_HOURS, max_length=HISTORY_HOURS)
]


class AlarmUpdate(msgspec.Struct, gc=False):
    """The current figures of some of a shard's alarms. See `AlarmLog.add_alarms`.

    A shard does not know an alarm's `incident`: read that from `AlarmIncident`.
    """

    shard: str
    alarms: list[AlarmMessage]
    open_count: Count | None = None


class IncidentUpdate(msgspec.Struct, gc=False):
    """The current figures of some incidents. The topic has every opening and closing, in order.

    All open incidents are repeated at each hour, so that they outlast the topic's retention.
    """

    incidents: list[IncidentMessage]
    open_count: Count | None = None
    """Ends a full listing: the open incidents are the last `open_count` that were sent as open."""
    shard: str = ""
    """The first shard of the consumer group. A listing covers only this group's incidents."""


class AlarmIncident(NamedTuple):
    """The incident of the alarm with this `raised`, `series_id` and `kind`. The newest one holds.

    It is sent at the alarm's opening and closing, after a takeover, and at each hour while the
    alarm is open. It can precede or follow the alarm's `AlarmUpdate`.
    """

    raised: Time
    series_id: str
    kind: Kind
    incident: str


class HistoryMessage(msgspec.Struct, gc=False, omit_defaults=True):
    """Has either `latest` and `actual`, or one of the other fields."""

    latest: ForecastMessage | None = None
    """The forecast from a series' newest hour."""
    actual: _Traffic | None = None
    """The traffic of the hours that end with that forecast's origin."""
    alarm_update: AlarmUpdate | None = None
    late_hours: list[tuple[str, Time, float]] = []
    """The series id, the hour and its traffic."""
    incident_update: IncidentUpdate | None = None
    alarm_incidents: list[AlarmIncident] = []
