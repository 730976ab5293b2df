"""The cursor: each series' event-time position and ingest state.

Within ingest, times are seconds since `EPOCH`, so 0 can mean unset.
"""

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.ingest.closed_hours import Change

CURSOR = np.dtype(
    [
        ("hour", "i4"),  # the newest closed hour; 0 if there is none
        ("value", "f8"),  # the value of `hour`
        ("observed", "i4"),
        ("revision", "i4"),
        ("phase", "i4"),
        ("measure", "i4"),  # the row index in the table of measures
        ("counter", "u1"),  # the counter's width in bits; 0 if it is not a counter
        ("single_record", "?"),  # the series has sent exactly one record
        # For watermark.py.
        ("round", "i4"),  # the last round in which the series reported
        ("report", "i4"),  # its index in that round's reports
        ("last_seen_at", "i4"),  # the watermark's elapsed hours at its latest record
        # For jumps.py.
        ("last_time", "i8"),  # the latest accepted timestamp
        ("last_sent", "i8"),  # the send time of that record
        ("paced", "?"),  # its send interval was consistent with its event-time interval
        ("last_max_event_hour", "i4"),
        ("gap", "i4"),  # the hours skipped by the last jump
        ("gap_observed", "i4"),  # `observed` at that jump
        ("typical_gap", "i4"),
        ("left_hour", "i4"),  # an uncorroborated jump went from this hour to `landed_hour`
        ("landed_hour", "i4"),
        ("quarantined_time", "i8"),  # the start of the latest hour of its quarantined records
        ("quarantined_hour_count", "i4"),
        ("quarantined_record_count", "i4"),
        ("behind_hour", "i4"),  # the latest of a run of hours far behind `last_time`
        ("behind_hour_count", "i4"),
        ("rejected_hour", "i4"),
        ("rejected_hour_count", "i4"),  # hours with invalid timestamps since `last_time`
        # For grid.py.
        ("step", "i4"),  # seconds; 0 before the first record
        ("on_utc", "?"),  # aligned to UTC hours, in a zone with a fractional offset
        ("offset", "f4"),  # the mean offset of records from their marks, in seconds
        ("off_grid", "?"),  # the previous record was off the grid
        ("seen_time", "i8"),  # the previous record's timestamp, even if it was rejected
        ("accepted_time", "i8"),  # the previous accepted record's timestamp
        ("accepted_mark", "i8"),
        # For rollup.py.
        ("open_hour", "i4"),  # the hour whose parts are still arriving, or 0
        ("first_hour", "i4"),  # the parts of earlier hours are unknown
        ("late_hour", "i4"),
        # For counters.py.
        ("readings", "f8", 2),
        ("reading_marks", "i8", 2),
        ("peak", "f4"),  # the decaying maximum of the increase per step
        ("was_reset", "?"),
        ("last_value", "f8"),
        ("slope", "f4"),
        ("rising_since", "i8"),
        ("rises", "i4"),
        ("pauses", "i4"),
        ("bends", "u1"),
        ("cumulative", "?"),  # detected as an undeclared counter
    ],
    align=True,
)


@jit_helper
def advance_cursor(cursor: StructuredRow, hour: int, value: float, max_gap: int) -> Change:
    """Update the cursor with a closed hour, and return the resulting `Change`.

    Args:
        cursor: The series' `CURSOR` row.
        hour: An hour number.
        value: The hour's value.
        max_gap: The gap, in hours, beyond which the series restarts.
    """
    if hour < cursor.hour:
        return Change.LATE
    if hour == cursor.hour:
        if value == cursor.value:
            return Change.NONE
        cursor.revision, cursor.value = cursor.revision + 1, value
        return Change.CORRECTION
    cursor.observed = 1 if hour - cursor.hour > max_gap else cursor.observed + 1
    cursor.hour, cursor.revision, cursor.value = hour, 0, value
    return Change.NEW_HOUR


@jit_helper
def reset_cursor(cursor: StructuredRow) -> None:
    """Clear the time fields of `cursor`, so that its next record is treated as the first."""
    cursor.hour = cursor.open_hour = cursor.observed = cursor.first_hour = cursor.late_hour = 0
    cursor.last_time = cursor.left_hour = cursor.step = cursor.behind_hour_count = 0
