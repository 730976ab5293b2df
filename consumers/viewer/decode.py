"""Decodes the workers' messages. Unreadable ones are skipped and counted."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from math import nan
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
import orjson

from busyhour.consumers.schema.alarm_message import AlarmMessage
from busyhour.consumers.schema.forecast_message import (
    LATEST_DTYPE,
    STORED_FIELDS,
    ForecastMessage,
    to_datetime,
)
from busyhour.consumers.schema.history_message import AlarmUpdate, HistoryMessage, IncidentUpdate
from busyhour.consumers.schema.incident_message import IncidentMessage
from busyhour.consumers.viewer.view import ShardReport
from busyhour.stream.records import EARLIEST_TIME, LATEST_TIME, Alarm, Incident, LateHour
from busyhour.stream.results.alarms import AlarmKey
from busyhour.stream.results.store import Updates
from busyhour.stream.results.totals import CURVE_COUNT, CURVE_NAMES

_FORECAST_DECODER = msgspec.json.Decoder(ForecastMessage)
_HISTORY_DECODER = msgspec.json.Decoder(HistoryMessage)
_ALARM_DECODER = msgspec.json.Decoder(AlarmMessage)
_INCIDENT_DECODER = msgspec.json.Decoder(IncidentMessage)
_EARLIEST, _LATEST = to_datetime(EARLIEST_TIME), to_datetime(LATEST_TIME)
_get_stored_values = attrgetter(*(field.name for field in STORED_FIELDS))
_get_curves = attrgetter(*CURVE_NAMES)


class DecodedHistory(NamedTuple):
    """The contents of some messages from the history topic."""

    updates: list[Updates]
    alarm_updates: list[AlarmUpdate]
    incident_updates: list[IncidentUpdate]
    incident_ids: dict[AlarmKey, str]
    late_hours: list[LateHour]
    unreadable_count: int


class _UpdatesBuilder:
    """Collects messages of one shard and horizon. It packs curves while they are in CPU cache."""

    def __init__(self, horizon: int) -> None:
        self.names: list[str] = []
        self.rows: list[tuple[object, ...]] = []
        self.curves = bytearray()
        self.history: list[list[float | None]] = []
        self.pack_curves = struct.Struct(f"{CURVE_COUNT * horizon}d").pack

    def build_updates(self, shard: str) -> Updates:
        latest_fields = np.empty(len(self.rows), LATEST_DTYPE)
        with np.errstate(over="ignore"):
            for field, column in zip(STORED_FIELDS, zip(*self.rows, strict=True), strict=True):
                latest_fields[field.name] = field.type.decode(column)
            values = np.frombuffer(self.curves).astype(np.float32)
            history = np.array(self.history, np.float32) if self.history else None
        curves = values.reshape(len(self.rows), CURVE_COUNT, -1)
        return Updates(shard, self.names, latest_fields, curves, history)


def decode_forecasts(values: Sequence[bytes]) -> tuple[list[Updates], int]:
    """Return each shard's updates in the forecast messages `values`, and the unreadable count."""
    messages = _iter_decoded(_FORECAST_DECODER, values)
    updates = _group_messages(zip(messages, repeat(None), strict=False))
    return updates, len(values) - sum(map(len, updates))


def decode_history(values: Sequence[bytes]) -> DecodedHistory:
    """Decode `values` from the history topic."""
    messages: list[HistoryMessage] = list(_iter_decoded(_HISTORY_DECODER, values))
    updates = _group_messages(
        (message.latest, message.actual)
        for message in messages
        if message.latest and message.actual
    )
    alarm_updates = [message.alarm_update for message in messages if message.alarm_update]
    incident_updates = [message.incident_update for message in messages if message.incident_update]
    incident_ids: dict[AlarmKey, str] = {
        (int(row.raised.timestamp()), row.series_id, row.kind): row.incident
        for message in messages
        for row in message.alarm_incidents
    }
    late_hours = [
        LateHour(series_id, int(time.timestamp()), value)
        for message in messages
        for series_id, time, value in message.late_hours
        if _EARLIEST <= time <= _LATEST
    ]
    read_count = sum(map(len, updates)) + sum(
        any((item.alarm_update, item.incident_update, item.alarm_incidents, item.late_hours))
        for item in messages
    )
    unreadable_count = max(len(values) - read_count, 0)
    return DecodedHistory(
        updates, alarm_updates, incident_updates, incident_ids, late_hours, unreadable_count
    )


def decode_alarms(values: Sequence[bytes]) -> tuple[list[Alarm], int]:
    """Return the alarms in the alarm messages `values`, and the unreadable count."""
    alarms = [message.to_alarm() for message in _iter_decoded(_ALARM_DECODER, values)]
    return alarms, len(values) - len(alarms)


def decode_incidents(values: Sequence[bytes]) -> tuple[list[Incident], int]:
    """Return the incidents in the incident messages `values`, and the unreadable count."""
    incidents = [message.to_incident() for message in _iter_decoded(_INCIDENT_DECODER, values)]
    return incidents, len(values) - len(incidents)


def _iter_decoded(decoder: msgspec.json.Decoder[Any], values: Iterable[bytes]) -> Iterator[Any]:
    for value in values:
        try:
            yield decoder.decode(value)
        except ValueError, TypeError, RecursionError:
            continue


def _group_messages(
    messages: Iterable[tuple[ForecastMessage, list[float | None] | None]],
) -> list[Updates]:
    builders: dict[tuple[str, int], _UpdatesBuilder] = {}
    for message, history in messages:
        forecast, lower, upper, mean = _get_curves(message)
        horizon = len(forecast)
        is_complete = horizon == len(lower) == len(upper) == len(mean)
        if is_complete and _EARLIEST <= message.origin <= _LATEST:
            if (builder := builders.get(key := (message.shard, horizon))) is None:
                builder = builders[key] = _UpdatesBuilder(horizon)
            builder.names.append(message.series_id)
            builder.curves += builder.pack_curves(*forecast, *lower, *upper, *mean)
            builder.rows.append(_get_stored_values(message))
            if history:
                builder.history.append(history)
    return [builder.build_updates(shard) for (shard, _), builder in builders.items()]


def decode_report(value: bytes) -> tuple[str, ShardReport] | None:
    """Return the shard's name and report in `value`, or None if it is unreadable."""
    try:
        message = orjson.loads(value)
        restored = _replace_nulls_with_nan(message)
        if message["summary"]["clock"] is None:
            restored["summary"]["clock"] = None  # type: ignore[index]
        return str(message["shard"]), msgspec.convert(restored, ShardReport)
    except ValueError, TypeError, KeyError, RecursionError:
        return None


def _replace_nulls_with_nan(value: object) -> object:
    if isinstance(value, dict):
        return {key: _replace_nulls_with_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_nulls_with_nan(item) for item in value]
    return nan if value is None else value
