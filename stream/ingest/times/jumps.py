"""Timestamp validation, based on each series' own records.

A contiguous timestamp is accepted. A forward jump is accepted immediately if the send times show
the same gap, or if the series rejoins others that have advanced as far. Otherwise its records are
quarantined until the series continues either from the new time or from the previous one.
"""

from enum import IntEnum

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.time.hours import (
    HISTORY_HOURS,
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    SECONDS_PER_HOUR,
)

MIN_RUN_HOURS = 3  # consecutive hours that confirm a series' event time
MAX_RUN_HOURS = 12
# A longer jump would erase more history, so it requires more confirming hours.
GAP_HOURS_PER_RUN_HOUR = 2 * HOURS_PER_DAY
# The tolerated timestamp error: a series recovers from it within `MIN_RUN_HOURS`.
MAX_SKEW = MIN_RUN_HOURS * SECONDS_PER_HOUR + SECONDS_PER_HOUR // 12
MAX_CONTIGUOUS_GAP = SECONDS_PER_HOUR + MAX_SKEW
CLOCK_TOLERANCE = SECONDS_PER_HOUR // 12
MAX_LIVE_DELAY = 6 * SECONDS_PER_HOUR
MAX_ZONE_OFFSET = 15 * SECONDS_PER_HOUR
WARMUP_HOURS = 2  # hours observed
MAX_FINAL_GAP_HOURS = 12  # the longest uncorroborated gap accepted at end of input


class TimestampVerdict(IntEnum):
    """The result of validating a record's timestamp."""

    ACCEPTED = 0
    INVALID = 1
    QUARANTINED = 2
    CONFIRMED = 3
    """The record is quarantined, and confirms the jump: the series' quarantine is released."""


@jit_helper
def validate_timestamp(
    cursor: StructuredRow, time: int, sent: int, max_event_hour: int, max_quarantined: int
) -> TimestampVerdict:
    """Return the verdict on a record's timestamp, and update the cursor's quarantine counters.

    Args:
        cursor: The series' `CURSOR` row.
        time: The record's timestamp, in seconds since `EPOCH`.
        sent: The record's send time, in seconds since `EPOCH`; 0 if unknown.
        max_event_hour: The latest event hour of any series in the shard.
        max_quarantined: The maximum number of quarantined records per series.
    """
    gap = time - cursor.last_time
    if not cursor.last_time or gap <= MAX_CONTIGUOUS_GAP:
        return TimestampVerdict.ACCEPTED
    matches_peers = 0 <= max_event_hour + 1 - time // SECONDS_PER_HOUR <= MIN_RUN_HOURS
    gap_elapsed = (
        gap // SECONDS_PER_HOUR <= max_event_hour + 1 - cursor.last_max_event_hour
        or gap > HISTORY_HOURS * SECONDS_PER_HOUR
    )
    corroborated = matches_peers and gap_elapsed
    if not corroborated and sent:
        # A series that has always been far ahead of its send times, such as a simulation, is
        # exempt.
        lead = max(cursor.last_time - cursor.last_sent, 0) if cursor.last_sent else 0
        if lead <= MAX_ZONE_OFFSET and time - sent > lead + CLOCK_TOLERANCE:
            return TimestampVerdict.INVALID
        corroborated = cursor.last_sent > 0 and gap <= sent - cursor.last_sent + MAX_CONTIGUOUS_GAP
        # A live feed that follows a bulk upload of history.
        corroborated |= not cursor.paced and -CLOCK_TOLERANCE <= sent - time <= MAX_LIVE_DELAY
    if corroborated or _is_typical_gap(cursor, gap // SECONDS_PER_HOUR):
        if cursor.quarantined_record_count:
            return TimestampVerdict.CONFIRMED
        return TimestampVerdict.ACCEPTED
    if cursor.quarantined_record_count >= max_quarantined:
        return TimestampVerdict.INVALID
    return _track_quarantined_record(cursor, time)


@jit_helper
def _is_typical_gap(cursor: StructuredRow, gap_hours: int) -> bool:
    """Return whether `gap_hours` matches a recurring gap, as in a daytime-only series."""
    is_recent = cursor.observed - cursor.gap_observed <= HOURS_PER_DAY
    return bool(is_recent and cursor.typical_gap and abs(gap_hours - cursor.typical_gap) <= 1)


@jit_helper
def _track_quarantined_record(cursor: StructuredRow, time: int) -> TimestampVerdict:
    if not cursor.quarantined_record_count or time < cursor.quarantined_time - MAX_SKEW:
        cursor.quarantined_time, cursor.quarantined_hour_count = time, 1
    elif time >= cursor.quarantined_time + SECONDS_PER_HOUR - CLOCK_TOLERANCE:
        cursor.quarantined_time = time
        cursor.quarantined_hour_count = cursor.quarantined_hour_count + 1
    cursor.quarantined_record_count += 1
    skipped = (time - cursor.last_time) // SECONDS_PER_HOUR - cursor.rejected_hour_count
    required_hours = min(skipped // GAP_HOURS_PER_RUN_HOUR, cursor.observed, MAX_RUN_HOURS)
    if cursor.quarantined_hour_count < max(required_hours, MIN_RUN_HOURS):
        return TimestampVerdict.QUARANTINED
    cursor.left_hour = cursor.last_time // SECONDS_PER_HOUR
    cursor.landed_hour = time // SECONDS_PER_HOUR
    return TimestampVerdict.CONFIRMED


@jit_helper
def advance_last_time(cursor: StructuredRow, time: int, sent: int, max_event_hour: int) -> None:
    """Set the cursor's `last_time` to `time`, and update its gap statistics.

    Args:
        cursor: The series' `CURSOR` row.
        time: The record's timestamp, in seconds since `EPOCH`.
        sent: The record's send time, in seconds since `EPOCH`; 0 if unknown.
        max_event_hour: The latest event hour of any series in the shard.
    """
    if not cursor.last_time:
        cursor.landed_hour = time // SECONDS_PER_HOUR
    elif time - cursor.last_time > MAX_CONTIGUOUS_GAP:
        gap = min((time - cursor.last_time) // SECONDS_PER_HOUR, HOURS_PER_WEEK)
        if cursor.observed - cursor.gap_observed > HOURS_PER_DAY or cursor.rejected_hour_count:
            cursor.typical_gap = 0
        elif abs(gap - cursor.gap) <= 1:
            cursor.typical_gap = gap
        cursor.gap, cursor.gap_observed = gap, cursor.observed
    cursor.paced = cursor.last_sent > 0 and 2 * (sent - cursor.last_sent) >= time - cursor.last_time
    cursor.last_time, cursor.last_sent = time, sent
    cursor.last_max_event_hour = max(max_event_hour, time // SECONDS_PER_HOUR)
    cursor.behind_hour_count = cursor.rejected_hour_count = 0


@jit_helper
def count_rejected_hour(cursor: StructuredRow, time: int) -> None:
    """Count the hour of a rejected `time` in `cursor`, so that the resulting gap is not a jump."""
    cursor.rejected_hour_count += time // SECONDS_PER_HOUR != cursor.rejected_hour
    cursor.rejected_hour = time // SECONDS_PER_HOUR


@jit_helper
def count_late_hour(cursor: StructuredRow, time: int) -> bool:
    """Count a `time` far behind `cursor.last_time`. Return whether it starts a new late hour.

    The run length is stored in `cursor`.
    """
    hour, previous_hour = time // SECONDS_PER_HOUR, cursor.behind_hour
    if cursor.behind_hour_count and hour == previous_hour:
        return False
    is_consecutive = 0 < hour - previous_hour <= MIN_RUN_HOURS
    cursor.behind_hour = hour
    cursor.behind_hour_count = cursor.behind_hour_count * is_consecutive + 1
    return True


@jit_helper
def is_last_time_invalid(cursor: StructuredRow, time: int, sent: int) -> bool:
    """Return whether a late record shows that `cursor.last_time` was invalid.

    Args:
        cursor: The series' `CURSOR` row.
        time: The record's timestamp, in seconds since `EPOCH`.
        sent: The record's send time, in seconds since `EPOCH`; 0 if unknown.
    """
    is_far_behind = cursor.last_time - time >= HISTORY_HOURS * SECONDS_PER_HOUR
    if cursor.observed <= WARMUP_HOURS:
        return bool(is_far_behind or cursor.behind_hour_count >= MIN_RUN_HOURS)
    ahead_of_send_time = cursor.last_time - sent > (
        MAX_SKEW if cursor.observed < HOURS_PER_WEEK else MAX_ZONE_OFFSET
    )
    disproved = sent and ahead_of_send_time and time <= sent + CLOCK_TOLERANCE
    resumes_before_jump = is_far_behind and 0 < cursor.left_hour < time // SECONDS_PER_HOUR
    return bool(cursor.behind_hour_count >= MIN_RUN_HOURS and (disproved or resumes_before_jump))


@jit_helper
def has_stalled(cursor: StructuredRow, time: int) -> bool:
    """Return whether `time` completes a run of hours inside the gap of `cursor`'s last jump.

    Such a run is either a backfill or evidence that the jump was invalid.

    Args:
        cursor: The series' `CURSOR` row.
        time: The record's timestamp, in seconds since `EPOCH`.
    """
    gap_start = cursor.left_hour or cursor.last_time // SECONDS_PER_HOUR - HISTORY_HOURS
    is_in_gap = gap_start < time // SECONDS_PER_HOUR < cursor.landed_hour
    return bool(is_in_gap and cursor.behind_hour_count == MIN_RUN_HOURS)
