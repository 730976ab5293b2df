"""The messages on a group's internal evidence topic, in MessagePack. Times are Unix seconds."""

import msgspec

from busyhour.stream.records import NEVER


class EvidenceMessage(msgspec.Struct, tag="evidence", omit_defaults=True):
    """Some of a shard's evidence. The fields beside `payload` are read without decoding it."""

    shard: str
    prefix: str
    payload: bytes
    """From `encode_evidence`."""
    first_time: int = NEVER
    """The start of the earliest hour that its rows can add to."""
    reached_time: int = -NEVER
    """The end of the hour that most of the shard's series have reported."""
    history_index: int | None = None
    """Numbers the messages of a history file, which are repeated if its reading is interrupted."""
    is_announced: bool = False
    """Whether the openings of its alarms are already on the alarms topic."""
    is_partial: bool = False
    """Whether the same hours of the partition's other measures follow."""


class TimeoutMessage(msgspec.Struct, tag="timeout", omit_defaults=True):
    """A decision of the wall clock, logged so that a replay repeats it.

    With no field set, it only continues the work that earlier messages have left.
    """

    force_until: int = -NEVER
    """Stop awaiting the hours that end by this time, and that any shard has reached."""
    flush_alarms: bool = False
    """Then process the alarm events that still await an hour."""


LogMessage = EvidenceMessage | TimeoutMessage
