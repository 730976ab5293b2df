"""The scan of short records: it advances the record clock, and tests each one for a fault.

Silence is timed in ticks of that clock, as it is in watermark steps for hours. So neither a stop of
the whole feed nor a series' constant delay raises an alarm.
"""

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_inline_helper, jit_kernel_no_alloc
from busyhour.stream.alarms import tuning
from busyhour.stream.alarms.early.drops import raise_early_drop, track_low_run
from busyhour.stream.alarms.early.state import (
    GAPS,
    compute_required_length,
    count_episode,
    get_record_time,
    update_age,
)
from busyhour.stream.alarms.silence import close_silent_alarm, compute_silence_timeout, find_overdue
from busyhour.stream.alarms.state import SILENT, AlarmTables
from busyhour.stream.time.hours import SECONDS_PER_HOUR

MAX_EVENTS_PER_RECORD = 3  # a silence ends, a drop escalates, and another opens


@jit_inline_helper
def scan_records(
    tables: AlarmTables,
    records: StructuredArray,
    planned_shares: Float32Array,
    record_index: int,
    row_index: int,
    alarm_events: StructuredArray,
    event_count: int,
) -> tuple[int, int, int]:
    """Process the records that precede a closed hour, and stop after one at which series time out.

    Args:
        tables: The stage's state.
        records: The batch's SHORT_RECORD rows.
        planned_shares: Each record's planned fraction of normal traffic, or NaN.
        record_index: The first record to process.
        row_index: The closed hour's index in the batch.
        alarm_events: Output, with MAX_EVENTS_PER_RECORD entries for each record.
        event_count: The number of events in it.

    Returns:
        The next record's index, the event count, and the count of slots in `tables.overdue`.
    """
    clock, overdue_count = tables.record_clock[0], 0
    while record_index < len(records) and records[record_index].row_index <= row_index:
        record, first_event = records[record_index], event_count
        state, time = tables.early_states[record.slot], get_record_time(record)
        was_silent = not state.due and tables.liveness_states[record.slot].alarm.raised > 0
        if was_silent:
            event_count += _end_silence(tables, record, alarm_events[event_count])
        has_ticked = _record_arrival(tables, record, was_silent)
        is_drop = track_low_run(tables, record, planned_shares[record_index])
        state.last_time, state.delay = time, record.delay
        if is_drop:
            event_count = raise_early_drop(tables, record.slot, alarm_events, event_count)
        for index in range(first_event, event_count):
            alarm_event = alarm_events[index]
            # The end of a silence in delayed records is not that record's time.
            is_late = alarm_event.alarm.kind == SILENT and time + record.delay < clock.time
            alarm_event.row_index = record.row_index
            alarm_event.hour = clock.time // SECONDS_PER_HOUR if is_late else record.hour - 1
        record_index += 1
        if has_ticked:
            _postpone_timeouts(tables.early_states, clock)
            overdue_count = find_overdue(tables.early_states, clock.ticks, tables.overdue)
            if overdue_count:
                break
    return record_index, event_count, overdue_count


@jit_helper
def _postpone_timeouts(states: StructuredArray, clock: StructuredRow) -> None:
    """Restart the timeouts of the series whose last record `clock` has not passed."""
    for slot in range(len(states)):
        state = states[slot]
        is_ahead = state.last_time + state.delay >= clock.time
        if state.due and is_ahead and state.last_seen_tick < clock.ticks:
            state.due += clock.ticks - state.last_seen_tick
            state.last_seen_tick = clock.ticks


@jit_helper
def _end_silence(tables: AlarmTables, record: StructuredRow, alarm_event: StructuredRow) -> int:
    liveness_state = tables.liveness_states[record.slot]
    # No hour has closed yet that would restart the hourly timeout.
    timeout = round(compute_silence_timeout(liveness_state))
    liveness_state.due = tables.progress[0].steps + 1 + timeout
    end = get_record_time(record) + record.delay
    return close_silent_alarm(tables, record.slot, end, alarm_event)


@jit_inline_helper
def _record_arrival(tables: AlarmTables, record: StructuredRow, was_silent: bool) -> bool:
    """Reset the timeout of `record`'s series, and return whether the clock has ticked."""
    clock, state = tables.record_clock[0], tables.early_states[record.slot]
    time = get_record_time(record) + record.delay
    if tables.interval < tuning.MIN_TICK_SECONDS:
        time -= time % tuning.MIN_TICK_SECONDS
    tick = clock.ticks + (time > clock.time)
    gap = tick - state.last_seen_tick
    if gap <= 0:
        return False
    if gap > 1 and state.last_time:
        hourly_timeout = compute_silence_timeout(tables.liveness_states[record.slot])
        if gap * max(tables.interval, tuning.MIN_TICK_SECONDS) < hourly_timeout * SECONDS_PER_HOUR:
            count_episode(state, GAPS, gap < tuning.MIN_SILENT_TICKS, was_silent)
            state.timeout = compute_required_length(state, GAPS, tuning.MIN_SILENT_TICKS)
    state.last_seen_tick, state.due = tick, tick + state.timeout if state.timeout else 0
    if tick == clock.ticks:
        return False
    clock.next_time = min(clock.next_time, time) if clock.ahead_count else time
    clock.ahead_count += 1
    if 2 * clock.ahead_count < clock.active_count:
        return False
    clock.ticks, clock.time, clock.ahead_count = tick, clock.next_time, 0
    return True


@jit_inline_helper
def record_new_hour(
    tables: AlarmTables, row: StructuredRow, expectation: StructuredRow, is_traffic: bool
) -> None:
    """Update the record clock and a series' calibration with a newly closed hour.

    Args:
        tables: The stage's state.
        row: The closed hour.
        expectation: Its EXPECTATION row.
        is_traffic: Whether its measure is traffic. Only traffic has early drops.
    """
    clock, state = tables.record_clock[0], tables.early_states[row.slot]
    if row.watermark < clock.watermark:  # the series' clocks have been corrected
        clock.time = 0
    clock.watermark, clock.active_count = row.watermark, row.active
    update_age(state, row.observed == 1)
    state.timeout = compute_required_length(state, GAPS, tuning.MIN_SILENT_TICKS)
    if row.observed == 1:
        state.run_length, state.run_expected, state.run_actual, state.is_alarmed = 0, 0, 0, False
    if not state.run_length:
        state.previous_traffic = row.value * is_traffic
        state.min_busy_traffic = (tuning.BUSY_LEVELS * expectation.level) ** 3
    if row.hour > state.last_time // SECONDS_PER_HOUR:  # a full-hour record
        state.due = 0


@jit_kernel_no_alloc
def open_early_silent_alarms(
    tables: AlarmTables, slots: NDArray[np.int32], record: StructuredRow
) -> None:
    """Open a silent alarm in `tables` for each of `slots`, which timed out at `record`."""
    for slot in slots:
        state, liveness_state = tables.early_states[slot], tables.liveness_states[slot]
        alarm, start = liveness_state.alarm, state.last_time + tables.interval
        raised = max(get_record_time(record) + record.delay, start)
        alarm.kind, alarm.actual, state.due, liveness_state.due = SILENT, 0, 0, 0
        alarm.start, alarm.start_offset = divmod(start, SECONDS_PER_HOUR)
        alarm.raised, alarm.raised_offset = divmod(raised, SECONDS_PER_HOUR)
