"""Detection of series that stop reporting.

Timeouts count watermark steps, not hours, so neither a stop of the whole feed nor a series'
constant delay raises an alarm.
"""

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_kernel_no_alloc
from busyhour.stream.alarms import tuning
from busyhour.stream.alarms.profile import sum_expected_traffic
from busyhour.stream.alarms.recording import set_event_end, write_event
from busyhour.stream.alarms.state import ALARM, RECOVERY, SILENT, AlarmTables
from busyhour.stream.time.hours import HOURS_PER_WEEK, SECONDS_PER_HOUR

LIVENESS_STATE = np.dtype(
    [
        ("alarm", ALARM),
        ("hour", "i4"),  # the newest with a record
        ("phase", "i4"),  # seconds past the UTC hour at which its hours start
        ("last_seen_step", "i4"),  # the watermark step at which that record arrived
        ("due", "i4"),  # the step at which it times out; 0 if no timeout is set
        ("longest_gap", "f4"),  # a decaying maximum, in steps
        ("log_level", "f4"),  # of the profile
        ("profile", "u2", HOURS_PER_WEEK),  # at hour % HOURS_PER_WEEK, encoded as in profile.py
    ],
    align=True,
)


@jit_helper
def record_arrival(state: StructuredRow, row: StructuredRow, steps: int) -> None:
    """Record the closed hour `row` in `state` at watermark step `steps`, and reset the timeout.

    After the first week, a single long gap extends the timeout only slightly.
    """
    last_seen_at = steps + (row.hour > row.watermark)
    gap = float(last_seen_at - state.last_seen_step) if row.observed > 1 else 1.0
    if row.observed > HOURS_PER_WEEK:
        gap = min(gap, compute_silence_timeout(state))
    decayed_gap = state.longest_gap * (1 - tuning.GAP_DECAY) if row.observed > 1 else 0.0
    state.longest_gap = max(decayed_gap, gap, 1.0)
    state.hour = row.hour
    state.phase = row.phase
    state.last_seen_step = last_seen_at
    state.due = (
        last_seen_at + round(compute_silence_timeout(state))
        if row.observed > tuning.MIN_AGE_HOURS and not state.alarm.raised
        else 0
    )


@jit_helper
def is_restarting(state: StructuredRow, row: StructuredRow, expectation: StructuredRow) -> bool:
    """Return whether `row` is the first hour after `state`'s gap, and has no traffic yet.

    A cell that restarts reports before it carries traffic, which is no second fault. The hour must
    be a busy one by its `expectation`.
    """
    is_busy = expectation.blend > tuning.BUSY_LEVELS * expectation.level
    return bool(row.value == 0 and row.hour > state.hour + 1 and row.observed > 1 and is_busy)


@jit_helper
def compute_silence_timeout(state: StructuredRow) -> float:
    """Return the watermark steps after which the series of `state` is silent."""
    return float(tuning.SILENCE_TIMEOUT_FACTOR * (1 + state.longest_gap))


@jit_helper
def postpone_timeouts(states: StructuredArray, steps: int, watermark: int) -> None:
    """Restart at `steps` the timeouts in `states` whose last hour `watermark` has not passed.

    While another feed replays its history, the watermark follows it through earlier hours.
    """
    for slot in range(len(states)):
        state = states[slot]
        if state.due and state.hour >= watermark and state.last_seen_step < steps:
            state.due += steps - state.last_seen_step
            state.last_seen_step = steps


@jit_helper
def find_overdue(states: StructuredArray, steps: int, slots: NDArray[np.int32]) -> int:
    """Write the rows of `states` that time out by `steps` to `slots`, and return their count."""
    overdue_count = 0
    for slot in range(len(states)):
        if 0 < states[slot].due <= steps:
            slots[overdue_count] = slot
            overdue_count += 1
    return overdue_count


@jit_kernel_no_alloc
def open_silent_alarms(
    liveness_states: StructuredArray, slots: NDArray[np.int32], row: StructuredRow
) -> None:
    """Open an alarm in `liveness_states` for each of `slots`, which timed out at `row`."""
    for slot in slots:
        state, alarm = liveness_states[slot], liveness_states[slot].alarm
        alarm.kind, alarm.start, state.due = SILENT, state.hour + 1, 0
        alarm.raised = max(row.hour, row.watermark, alarm.start)
        alarm.actual = alarm.start_offset = alarm.raised_offset = 0


@jit_helper
def close_silent_alarm(tables: AlarmTables, slot: int, end: int, alarm_event: StructuredRow) -> int:
    """Close a series' silent alarm, and return 1, the number of events written.

    Args:
        tables: The stage's state.
        slot: The series' row index.
        end: The time of its new record, in seconds since `EPOCH`.
        alarm_event: The output.
    """
    state = tables.liveness_states[slot]
    sum_expected_traffic(state.alarm, state, tables.calendar, end)
    write_event(alarm_event, tables.liveness_states, slot, RECOVERY, 0)
    set_event_end(alarm_event, end)
    state.alarm.raised = 0
    return 1


@jit_kernel_no_alloc
def fill_expected_traffic(alarm_events: StructuredArray, tables: AlarmTables) -> None:
    """Set the expected traffic of the open silent alarms in `alarm_events`, from `tables`.

    It includes the watermark's hour, and the record that raised the alarm.
    """
    watermark_end = (tables.progress[0].watermark + 1) * SECONDS_PER_HOUR
    for index in range(len(alarm_events)):
        alarm, state = alarm_events[index].alarm, tables.liveness_states[alarm_events[index].slot]
        raised = np.int64(alarm.raised) * SECONDS_PER_HOUR + alarm.raised_offset
        stop_time = max(watermark_end, raised + tables.interval)
        sum_expected_traffic(alarm, state, tables.calendar, stop_time)
