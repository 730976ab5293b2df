"""The message on the alarms topic: one when an alarm opens, and one when it closes."""

from datetime import datetime
from typing import Any, Literal, Self

import msgspec

from busyhour.consumers.schema.forecast_message import Time, to_datetime
from busyhour.stream.records import Alarm, Incident

Kind = Literal["drop", "rise", "silent", "stuck", "rescaled"]


def to_message_fields(record: Alarm | Incident) -> dict[str, Any]:
    """Return the fields of `record`, with its times as datetimes."""
    fields = dict(vars(record))
    for name in ("start", "raised", "end"):
        if fields[name] is not None:
            fields[name] = to_datetime(fields[name])
    return fields


def to_record_fields(message: msgspec.Struct) -> dict[str, Any]:
    """Return the fields of `message` other than `shard`, with times in seconds since 1970."""
    return {
        name: int(value.timestamp()) if isinstance(value, datetime) else value
        for name, value in msgspec.structs.asdict(message).items()
        if name != "shard"
    }


class AlarmMessage(msgspec.Struct, gc=False):
    """An `Alarm` and its shard. `series_id`, `kind` and `raised` identify it."""

    series_id: str
    kind: Kind
    start: Time
    raised: Time
    end: Time | None
    expected: float
    actual: float
    incident: str
    closed_by: Literal["recovery", "new_normal", "escalation", "correction", "retirement"] | None
    shard: str

    @classmethod
    def from_alarm(cls, alarm: Alarm, shard: str, prefix: str = "") -> Self:
        """Create the message for an `alarm` of `shard`, with `prefix` before its series id."""
        fields = to_message_fields(alarm)
        fields["series_id"] = prefix + alarm.series_id
        return cls(**fields, shard=shard)

    def to_alarm(self) -> Alarm:
        """Return the alarm, with times in seconds since 1970."""
        return Alarm(**to_record_fields(self))
