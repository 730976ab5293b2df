"""The output of the ingest stage: batches of closed hours."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from busyhour.algorithms.kernels.array_types import Int64Array, StructuredArray
from busyhour.stream.records import Rejection
from busyhour.stream.time.hours import EPOCH, SECONDS_PER_HOUR

BATCH_HOURS = 2048  # small enough for a batch's features to stay in the CPU cache


class Change(IntEnum):
    """How a closed hour changes its series."""

    NONE = 0
    """No change: the series' current newest hour."""
    NEW_HOUR = 1
    CORRECTION = 2
    """A new value for the newest hour."""
    LATE = 3
    """A value for an earlier hour. It updates the history and produces no forecast."""


CLOSED_HOUR = np.dtype(
    [
        ("value", "f8"),
        ("slot", "i4"),  # the series' row in every stage's tables
        ("series", "i4"),  # the series' index in the batch's names
        ("hour", "i4"),
        ("phase", "i4"),  # seconds past the UTC hour at which this hour starts
        ("observed", "i4"),  # hours observed since the series' last start; 1 for the first
        ("revision", "i4"),
        ("watermark", "i4"),  # the shard's watermark before this hour was counted
        ("active", "i4"),  # the number of reporting series
        ("measure", "i4"),  # 0 for the unnamed measure; otherwise 1 + its index in the settings
        ("maximum", "f4"),  # the measure's maximum; infinite if it has none
        ("change", "u1"),
        ("is_forecast", "?"),  # already forecast from while its series was pending
        ("counts", "?"),  # updates shard-wide statistics: a new hour, and not a preview
    ],
    align=True,
)

# A record shorter than an hour that was its series' latest when it arrived.
SHORT_RECORD = np.dtype(
    [
        ("value", "f4"),  # scaled to a full hour; NaN if a counter's increase is unknown
        ("slot", "i4"),
        ("series", "i4"),
        ("hour", "i4"),
        ("row_index", "i4"),  # the number of hours that its batch closed before it
        ("phase", "i2"),
        ("offset", "i2"),  # seconds from the start of `hour` to the start of its interval
        ("delay", "i2"),  # seconds from there to its grid mark: one step for a counter, else 0
    ],
    align=True,
)
NO_SHORT_RECORDS = np.zeros(0, SHORT_RECORD)


@dataclass(frozen=True)
class ClosedHours:
    """A batch of hours in closing order, with the records rejected while they were ingested."""

    names: Sequence[str]
    rows: StructuredArray
    rejections: list[Rejection] = field(default_factory=list)
    days_passed: int = 0
    """The days since the last refresh if one is due after these hours; otherwise 0."""
    has_slots: bool = True
    """If false, each row is a pending series' first hour, which is forecast but not learned."""
    short_records: StructuredArray = field(default_factory=lambda: NO_SHORT_RECORDS)
    """SHORT_RECORD rows, in order of arrival."""

    @property
    def times(self) -> Int64Array:
        """The start of each hour, in seconds since 1970."""
        times: Int64Array = (
            self.rows["hour"] * np.int64(SECONDS_PER_HOUR) + self.rows["phase"] + EPOCH
        )
        return times


NO_HOURS = ClosedHours((), np.zeros(0, CLOSED_HOUR))
