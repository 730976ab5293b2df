"""The schemas of the JSON API's responses, as published at /api/v1/openapi.json."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from busyhour.consumers.schema.alarm_message import Kind
from busyhour.consumers.schema.forecast_message import API_FIELDS


class _ResponseModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


_message_fields: dict[str, Any] = {
    field.name: (field.annotation, Field(description=field.description)) for field in API_FIELDS
}
_MessageFields: Any = create_model("MessageFields", __base__=_ResponseModel, **_message_fields)


class Series(_MessageFields):
    """A series' newest forecast and its flags."""

    series_id: str
    shard: str = Field(description="The input topic and partition.")
    forecast: list[float | None] = Field(description="The 24 hours after the origin.")
    at_risk: bool
    anomaly: float = Field(description="Of the last closed hour. Flagged from 1 in size.")
    worst_anomaly: float = Field(description="The largest score of the last 24 hours.")
    worst_anomaly_hour: datetime
    silent_hours: int = Field(description="Hours behind while a silent alarm is open, else 0.")


class SeriesList(_ResponseModel):
    """One page of series."""

    total: int
    regime_name: str | None = Field(description="Of the `shard` and `regime` asked for.")
    series: list[Series]


class _Fault(_ResponseModel):
    incident: str
    kind: Kind
    start: datetime
    raised: datetime
    end: datetime | None = Field(description="The first hour after it.")
    expected: float = Field(description="Of `measure`, summed from the start if it is traffic.")
    actual: float
    measure: str = Field(description="Empty if the feed has only one.")
    is_traffic: bool = Field(description="Whether `expected` minus `actual` is traffic lost.")


class Alarm(_Fault):
    """An alarm of one series."""

    series_id: str
    closed_by: str | None


class AlarmList(_ResponseModel):
    """One page of alarms."""

    total: int
    alarms: list[Alarm]


class Incident(_Fault):
    """One fault."""

    scope: str = Field(description="A cell's id, a group such as site=A17, or all.")
    severity: Literal["critical", "major", "minor"]
    parent: str | None = Field(description="The wider incident that took this one over.")
    groups: list[str] = Field(description="The groups that contain the whole scope.")
    series_count: int
    neighbour_count: int = Field(description="Neighbouring cells that took the scope's traffic.")
    alarms: int
    open: int = Field(description="The number of its alarms that are open.")
    cells: int
    worst: str = Field(description="The series of its first-ranked alarm, or else its busiest.")
    group: str | None = Field(description="The name of the scope's total; null for a cell.")
    cells_in_group: int


class IncidentList(_ResponseModel):
    """One page of incidents."""

    total: int
    incidents: list[Incident]


class Hour(_ResponseModel):
    """One past or future hour of a series."""

    timestamp: datetime
    actual: float | None
    anomaly: float | None
    expected: float | None = Field(description="During a drop or rise: as if there were none.")
    forecast: float | None = Field(description="Up to the origin: as made an hour earlier.")
    lower: float | None
    upper: float | None
    day_ahead: float | None = Field(description="The forecast made 24 hours earlier.")


class BusyParts(_ResponseModel):
    """The components of `busy_load`, which sum to it."""

    usual_shape: float
    recent_level: float
    calendar: float
    regime: float


class Timeline(Series):
    """A series with its hours, alarms and groups."""

    regime_name: str | None
    groups: list[str]
    other_measures: dict[str, str] = Field(description="The ids of its cell's other series.")
    busy_parts: BusyParts | None
    alarms: list[Alarm]
    incidents: list[Incident] = Field(description="The open ones that include it.")
    hours: list[Hour]


class _Group(_ResponseModel):
    group: str
    tier: str = Field(description="The column of the groups file, such as site.")
    measure: str = Field(description="Empty if the feed has only one.")
    cells: int


class Group(_Group):
    """A group and its mean forecast."""

    mean: list[float | None] = Field(description="The 24 hours after the network's clock.")


class GroupList(_ResponseModel):
    """One page of groups."""

    total: int
    groups: list[Group]


class TotalHour(_ResponseModel):
    """One past or future hour of a total."""

    timestamp: datetime
    actual: float | None = Field(description="A member with no record counts with an estimate.")
    mean: float | None
    lower: float | None
    upper: float | None
    day_ahead: float | None = Field(description="The mean forecast 24 hours earlier.")


class Total(_Group):
    """The total of a group or of the network, with its hours."""

    origin: datetime
    level: float = Field(description="The band's level, in percent.")
    silent: int = Field(description="Members that have stopped reporting.")
    incidents: list[Incident] = Field(description="Those whose scope is this group.")
    hours: list[TotalHour]


class NetworkHour(_ResponseModel):
    """One past or future hour of the network's total."""

    timestamp: datetime
    actual: float | None
    forecast: float | None
    day_ahead: float | None


class Accuracy(_ResponseModel):
    """The running accuracy at one horizon."""

    horizon: int
    error: float | None = Field(description="Running absolute error over traffic (WAPE).")
    baseline_error: float | None = Field(description="The same for last week's value.")
    coverage: float | None


class Network(_ResponseModel):
    """The network's counts, total and accuracy."""

    simulated: bool
    file: str | None = Field(description="The file that is shown, if it is no topic.")
    timezone: str
    horizon: int | None
    history_hours: int
    connected: bool
    connecting: bool = Field(description="The first attempt to connect has not ended yet.")
    loading: bool = Field(description="Older hours are still being read.")
    refused: int = Field(description="Messages of series for which there was no memory.")
    clock: datetime | None = Field(description="The hour that the network has reached.")
    series: int
    cells: int = Field(description="In this and the other counts, a cell's measures count once.")
    with_capacity: int
    at_risk: int
    at_risk_chance: float
    anomalous: int = Field(description="Series flagged in their last closed hour.")
    anomalous_today: int = Field(description="Series flagged in the last 24 hours.")
    silent: int
    incidents: int = Field(description="Open, or ended within `history_hours`.")
    open_incidents: int
    shards: list[str]
    totals: list[str] = Field(
        description="The names of the network's totals, one for each measure."
    )
    groups: int | None = Field(description="Null with no groups file.")
    hours: list[NetworkHour] = Field(description="The first of `totals`. Its forecast is the mean.")
    accuracy: list[Accuracy]


class Regime(_ResponseModel):
    """A cluster of series with similar traffic."""

    regime: int
    name: str
    share: float | None = Field(description="Of the hours that the model has sampled.")
    series: int = Field(description="Those whose strongest regime this is now.")
    cells: int = Field(description="Each counts in the regime of its first measure.")
    typical_day: list[float | None] = Field(description="By local hour, over the day's mean.")
    centre: dict[str, float | None] = Field(description="In standard deviations.")


class Regimes(_ResponseModel):
    """A shard's regimes and feature weights."""

    shard: str
    feature_weights: dict[str, float | None] = Field(description="0 for a feature left out.")
    regimes: list[Regime]
