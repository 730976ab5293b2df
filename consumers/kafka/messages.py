"""Encodes the messages that Busyhour writes, as keys and JSON values."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import batched
from typing import Any, cast

import numpy as np
import orjson
from msgspec import json, msgpack
from numpy.typing import NDArray

from busyhour.consumers.kafka.json_rows import encode_json_rows
from busyhour.consumers.schema.alarm_message import AlarmMessage, Kind
from busyhour.consumers.schema.evidence_message import TimeoutMessage
from busyhour.consumers.schema.forecast_message import FORECAST_FIELDS, to_datetime
from busyhour.consumers.schema.history_message import (
    AlarmIncident,
    AlarmUpdate,
    HistoryMessage,
    IncidentUpdate,
)
from busyhour.consumers.schema.incident_message import IncidentMessage
from busyhour.consumers.schema.times import format_iso_times
from busyhour.stream.records import Alarm, Forecasts, Incident, LateHour, Records
from busyhour.stream.results.peaks import compute_forecast_columns
from busyhour.stream.summary import RegimeSummary, ShardSummary

KeyedMessages = tuple[list[bytes], list[bytes]]

_ITEMS_PER_MESSAGE = 400  # under 1 MB with the longest ids
_INCIDENTS_PER_MESSAGE = 100  # each has several ids and group names
_INCIDENTS_KEY = b"incidents"


def encode_forecasts(
    forecasts: Forecasts,
    shard: str,
    level: float,
    capacity: NDArray[np.float64] | None = None,
    grade_of_service: float | None = None,
    provisional: bool = False,
    prefix: str = "",
) -> KeyedMessages:
    """Return a message for each forecast row, keyed by series.

    Args:
        forecasts: The rows.
        shard: The shard's name.
        level: The band's level, in percent.
        capacity: Each row's capacity, with NaN where unknown.
        grade_of_service: The blocking probability from which to compute `channels`.
        provisional: Whether the origins' hours are still open.
        prefix: The prefix of the series ids.
    """
    if not len(forecasts):
        return [], []
    columns = compute_forecast_columns(forecasts, level, capacity, grade_of_service)
    names = [prefix + name for name in columns["series_id"]]
    columns |= {"series_id": names, "shard": [shard] * len(names)}
    columns["provisional"][:] = provisional
    encoded_columns = {
        # `iter` converts nothing, and would cost a NumPy scalar for each value.
        name: columns[name] if field_type.encode is iter else field_type.encode(columns[name])
        for name, field_type, *_ in FORECAST_FIELDS
    }
    return [name.encode() for name in names], encode_json_rows(encoded_columns, len(names))


def encode_alarms(alarms: Sequence[Alarm], shard: str, prefix: str = "") -> KeyedMessages:
    """Return a message for each of the `alarms` of `shard`, with `prefix` before its series id."""
    messages = [AlarmMessage.from_alarm(alarm, shard, prefix) for alarm in alarms]
    return [message.series_id.encode() for message in messages], list(map(json.encode, messages))


def encode_alarm_update(
    alarms: Sequence[Alarm], shard: str, prefix: str, open_count: int | None
) -> KeyedMessages:
    """Return history messages, keyed by shard.

    Args:
        alarms: Closed alarms, then open ones with their current figures.
        shard: The shard's name.
        prefix: The prefix of its series ids.
        open_count: The number of open alarms if `alarms` has them all; otherwise None.
    """
    messages = (AlarmMessage.from_alarm(alarm, shard, prefix) for alarm in alarms)
    chunks = batched(messages, _ITEMS_PER_MESSAGE, strict=False)
    updates = [AlarmUpdate(shard, list(chunk)) for chunk in chunks]
    if open_count is not None:
        updates = updates or [AlarmUpdate(shard, [])]
        updates[-1].open_count = open_count
    values = [json.encode(HistoryMessage(alarm_update=update)) for update in updates]
    return [shard.encode()] * len(values), values


def encode_incidents(incidents: Sequence[Incident]) -> KeyedMessages:
    """Return a message for each of `incidents`, keyed by its id."""
    values = [json.encode(IncidentMessage.from_incident(incident)) for incident in incidents]
    return [incident.incident.encode() for incident in incidents], values


def encode_incident_update(
    incidents: Sequence[Incident], shard: str, open_count: int | None
) -> KeyedMessages:
    """Return history messages with `incidents`, of the group whose first shard is `shard`.

    A full listing has an `open_count`.
    """
    messages = map(IncidentMessage.from_incident, incidents)
    chunks = batched(messages, _INCIDENTS_PER_MESSAGE, strict=False)
    updates = [IncidentUpdate(list(chunk), shard=shard) for chunk in chunks]
    if open_count is not None:
        updates = updates or [IncidentUpdate([], shard=shard)]
        updates[-1].open_count = open_count
    values = [json.encode(HistoryMessage(incident_update=update)) for update in updates]
    return [_INCIDENTS_KEY] * len(values), values


def encode_alarm_incidents(alarms: Sequence[Alarm]) -> KeyedMessages:
    """Return history messages with the incident of each of `alarms`."""
    rows = (
        AlarmIncident(
            to_datetime(alarm.raised), alarm.series_id, cast(Kind, alarm.kind), alarm.incident
        )
        for alarm in alarms
    )
    chunks = batched(rows, _ITEMS_PER_MESSAGE, strict=False)
    values = [json.encode(HistoryMessage(alarm_incidents=list(chunk))) for chunk in chunks]
    return [_INCIDENTS_KEY] * len(values), values


def encode_timeout(message: TimeoutMessage) -> KeyedMessages:
    """Return `message` as the evidence topic stores it."""
    return [b"timeout"], [msgpack.encode(message)]


def encode_late_hours(late_hours: Sequence[LateHour], shard: str, prefix: str) -> KeyedMessages:
    """Return history messages with the `late_hours` of `shard`, and `prefix` before each id."""
    rows = ((prefix + name, to_datetime(time), value) for name, time, value in late_hours)
    chunks = batched(rows, _ITEMS_PER_MESSAGE, strict=False)
    values = [json.encode(HistoryMessage(late_hours=list(chunk))) for chunk in chunks]
    return [shard.encode()] * len(values), values


def encode_records(records: Records, capacity: NDArray[np.float64] | None = None) -> KeyedMessages:
    """Return `records` as input messages, with each series' `capacity` if given."""
    names = [records.names[series] for series in records.series.tolist()]
    messages: list[dict[str, Any]] = [
        {"series_id": name, "timestamp": time, "value": value}
        for name, time, value in zip(
            names, format_iso_times(records.time), records.value.tolist(), strict=True
        )
    ]
    if capacity is not None:
        for message, limit in zip(messages, capacity[records.series].tolist(), strict=True):
            message["capacity"] = limit
    return [name.encode() for name in names], list(map(orjson.dumps, messages))


def encode_summary(shard: str, summary: ShardSummary, regimes: list[RegimeSummary]) -> bytes:
    """Return the regimes topic's message with the `summary` and the `regimes` of `shard`."""
    message = {"shard": shard, "summary": asdict(summary), "regimes": list(map(asdict, regimes))}
    return orjson.dumps(message, option=orjson.OPT_SERIALIZE_NUMPY)
