"""The life cycle of `stuck` and `rescaled` alarms, whose faults the series stage detects.

Throughout, `state` is a FEED_STATE row and `check` is the hour's FEED_CHECK row.
"""

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.alarms import tuning
from busyhour.stream.alarms.state import (
    ALARM,
    CORRECTION,
    ESCALATION,
    NEW_NORMAL,
    OPEN,
    RECOVERY,
    RESCALED,
    RETIREMENT,
    STUCK,
)
from busyhour.stream.ingest.closed_hours import Change
from busyhour.stream.series.feed.status import FeedStatus

FEED_STATE = np.dtype(
    [
        # While it is not raised, its sums are those of the current run of repeated values.
        ("alarm", ALARM),
        ("factor", "f8"),  # of a rescaled alarm: the new unit's values over the old unit's
        ("last_expected", "f8"),  # the newest hour's part of the sums
        ("last_actual", "f8"),
        ("last_hour", "i4"),  # that hour; 0 if it is not in the sums
    ],
    align=True,
)


@jit_helper
def is_stuck(check: StructuredRow) -> bool:
    """Return whether `check` suspects or confirms a stuck value."""
    return bool(
        check.status == FeedStatus.STUCK.value or check.status == FeedStatus.MAYBE_STUCK.value
    )


@jit_helper
def remove_feed_hour(state: StructuredRow, hour: int) -> None:
    """Subtract `hour` from the sums of `state`, if it was the last to be added."""
    if state.last_hour == hour:
        state.alarm.expected -= state.last_expected
        state.alarm.actual -= state.last_actual
        state.alarm.hour_count -= 1
        state.last_hour = 0


@jit_helper
def find_close_reason(state: StructuredRow, check: StructuredRow, row: StructuredRow) -> int:
    """Return why the closed hour `row`, with `check`, ends the open alarm of `state`; or OPEN."""
    alarm = state.alarm
    if row.observed == 1:
        return RETIREMENT
    if alarm.kind == STUCK:
        if is_stuck(check):
            return OPEN
        if check.repeat_count:
            return NEW_NORMAL if row.hour - alarm.start >= tuning.NEW_NORMAL_HOURS else OPEN
        is_retracted = row.change == Change.CORRECTION.value and alarm.raised == row.hour
        return CORRECTION if is_retracted else RECOVERY
    if check.status == FeedStatus.RESCALED.value:
        return RECOVERY if abs(state.factor * check.root_factor**3 - 1) < 0.01 else ESCALATION
    if check.status == FeedStatus.STUCK.value:
        return ESCALATION
    return NEW_NORMAL if row.hour - alarm.raised >= tuning.RESCALED_HOURS else OPEN


@jit_helper
def open_feed_alarm(state: StructuredRow, check: StructuredRow, hour: int) -> bool:
    """Open an alarm in `state` at `hour` if `check` confirms a fault, and return whether it did."""
    alarm = state.alarm
    if check.status == FeedStatus.RESCALED.value:
        alarm.kind, state.factor = RESCALED, float(check.root_factor) ** 3
        alarm.actual, alarm.expected = check.run_traffic, check.run_traffic / state.factor
    elif check.status == FeedStatus.STUCK.value:
        alarm.kind = STUCK
    else:
        return False
    alarm.start, alarm.raised = check.start, hour
    return True


@jit_helper
def clear_feed_alarm(state: StructuredRow) -> None:
    """Reset the alarm of `state` and its sums."""
    state.alarm.raised = state.alarm.hour_count = state.last_hour = 0
    state.alarm.expected = state.alarm.actual = 0


@jit_helper
def add_feed_hour(state: StructuredRow, hour: int, expected: float, actual: float) -> None:
    """Add an hour to the sums.

    Args:
        state: The feed state to update.
        hour: The hour number.
        expected: Its expected traffic. A rescaled alarm expects `actual` in the old unit instead.
        actual: Its actual traffic.
    """
    alarm = state.alarm
    if alarm.raised and alarm.kind == RESCALED:
        expected = actual / state.factor
    state.last_hour, state.last_expected, state.last_actual = hour, expected, actual
    alarm.expected += expected
    alarm.actual += actual
    alarm.hour_count += 1
