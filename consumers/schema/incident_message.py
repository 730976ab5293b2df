"""The message on the incidents topic: one at an opening, a change of severity and a closing."""

from typing import Annotated, Literal, Self

import msgspec

from busyhour.consumers.schema.alarm_message import Kind, to_message_fields, to_record_fields
from busyhour.consumers.schema.forecast_message import Time
from busyhour.stream.records import Incident

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class IncidentMessage(msgspec.Struct, gc=False):
    """An `Incident`. `incident` identifies it, and is the message's key."""

    incident: str
    scope: str
    kind: Kind
    severity: Literal["critical", "major", "minor"]
    start: Time
    raised: Time
    end: Time | None
    series_count: Count
    expected: float
    actual: float
    parent: str | None
    groups: tuple[str, ...]
    cell_count: Count
    neighbour_count: Count
    measure: str

    @classmethod
    def from_incident(cls, incident: Incident) -> Self:
        """Create the message for `incident`."""
        return cls(**to_message_fields(incident))

    def to_incident(self) -> Incident:
        """Return the incident, with times in seconds since 1970."""
        return Incident(**to_record_fields(self))
