"""Early drops: a run of low records opens an alarm, which the hourly detector then adopts.

The hourly detector scores each hour as if there were no early alarm. If it opens a drop, that drop
takes the early alarm's identity. Otherwise the early alarm closes with the hour in which its run
ended. Functions that take `alarm_events` and `event_count` append events, and return the new count.
"""

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_inline_helper
from busyhour.stream.alarms import tuning
from busyhour.stream.alarms.detector import close_alarm
from busyhour.stream.alarms.early.state import (
    LOW_RUNS,
    compute_required_length,
    count_episode,
    get_record_time,
)
from busyhour.stream.alarms.profile import compute_expected_traffic
from busyhour.stream.alarms.recording import set_event_end, write_event
from busyhour.stream.alarms.state import DROP, ESCALATION, OPEN, RECOVERY, RETIREMENT, AlarmTables
from busyhour.stream.time.hours import SECONDS_PER_HOUR


@jit_inline_helper
def track_low_run(tables: AlarmTables, record: StructuredRow, planned_share: float) -> bool:
    """Add a record to its series' run of low records, and return whether an alarm is due.

    Args:
        tables: The stage's state.
        record: A SHORT_RECORD row.
        planned_share: The planned fraction of normal traffic in its hour, or NaN.
    """
    state, time = tables.early_states[record.slot], get_record_time(record)
    if state.hour != record.hour:
        _load_expectation(state, tables.liveness_states[record.slot], tables.calendar, record.hour)
    ratio = tuning.LOW_RECORD_RATIO
    if planned_share >= 0:
        ratio = min(ratio, tuning.PLANNED_MARGIN * planned_share)
    reference = state.expected if state.is_alarmed else state.reference
    is_low = record.value < ratio * min(reference, state.previous_traffic)
    if state.run_length:
        if state.is_alarmed and np.isnan(record.value):
            return False
        if not is_low or (time != state.last_time + tables.interval and not state.is_alarmed):
            _end_run(state, time, tables.interval)
    if not is_low:
        return False
    hour_fraction = tables.interval / SECONDS_PER_HOUR
    state.run_length += 1
    state.run_expected += hour_fraction * state.expected
    state.run_actual += hour_fraction * record.value
    if state.alarm.raised:
        state.alarm.expected += hour_fraction * state.expected
        state.alarm.actual += hour_fraction * record.value
        state.is_alarmed = True
    return not state.is_alarmed and _is_run_significant(state, tables.interval, 0)


@jit_helper
def _load_expectation(
    state: StructuredRow, liveness_state: StructuredRow, calendar: StructuredArray, hour: int
) -> None:
    state.hour, state.expected = hour, compute_expected_traffic(liveness_state, calendar, hour)
    # A scheduled shutdown can begin within the hour.
    reference = min(state.expected, compute_expected_traffic(liveness_state, calendar, hour + 1))
    state.reference = reference if reference > state.min_busy_traffic else 0


@jit_helper
def _get_min_run_length(interval: int) -> int:
    return tuning.MIN_LOW_RECORDS * max(tuning.MIN_TICK_SECONDS // interval, 1)


@jit_helper
def _is_run_significant(state: StructuredRow, interval: int, extra_length: int) -> bool:
    """Return whether `state`'s run would raise an alarm with `extra_length` more records."""
    required_length = compute_required_length(state, LOW_RUNS, _get_min_run_length(interval))
    may_be_rescaled = 0 < state.run_actual < tuning.MAX_RESCALED_RATIO * state.run_expected
    return 0 < required_length <= state.run_length + extra_length and not may_be_rescaled


@jit_helper
def _end_run(state: StructuredRow, time: int, interval: int) -> None:
    if state.is_alarmed:
        state.recovered_at = time
    else:
        count_episode(state, LOW_RUNS, state.run_length < _get_min_run_length(interval), False)
    state.run_length, state.run_expected, state.run_actual, state.is_alarmed = 0, 0, 0, False


@jit_helper
def raise_early_drop(
    tables: AlarmTables, slot: int, alarm_events: StructuredArray, event_count: int
) -> int:
    """Open an alarm for a series' run, unless an open drop already covers it.

    Args:
        tables: The stage's state.
        slot: The series' row index.
        alarm_events: The output.
        event_count: The number of events in it.
    """
    state, detector_state = tables.early_states[slot], tables.detector_states[slot]
    state.is_alarmed = True
    if detector_state.alarm.raised and detector_state.alarm.kind == DROP:
        is_near_zero = state.run_actual < tuning.NEAR_ZERO_RATIO**3 * state.run_expected
        if not (is_near_zero and detector_state.depth > tuning.MIN_ESCALATION_RATIO):
            return event_count
        closing = alarm_events[event_count]
        event_count += write_event(closing, tables.detector_states, slot, ESCALATION, 0)
        set_event_end(closing, state.last_time + state.delay)
        close_alarm(detector_state, ESCALATION)
        close_alarm(tables.previous_states[slot], ESCALATION)
    _open_alarm(tables, state)
    return event_count + write_event(alarm_events[event_count], tables.early_states, slot, OPEN, 0)


@jit_helper
def _open_alarm(tables: AlarmTables, state: StructuredRow) -> None:
    alarm, start = state.alarm, state.last_time - (state.run_length - 1) * tables.interval
    alarm.kind, alarm.expected, alarm.actual = DROP, state.run_expected, state.run_actual
    alarm.start, alarm.start_offset = divmod(start, SECONDS_PER_HOUR)
    alarm.raised, alarm.raised_offset = divmod(state.last_time + state.delay, SECONDS_PER_HOUR)


@jit_inline_helper
def merge_hourly_events(
    tables: AlarmTables,
    row: StructuredRow,
    alarm_events: StructuredArray,
    first_event: int,
    event_count: int,
) -> int:
    """Reconcile a series' early drop with the hourly detector's result for one closed hour.

    Args:
        tables: The stage's state.
        row: The closed hour.
        alarm_events: The output. An opening is removed if the early alarm has announced it.
        first_event: The index of the first event that `row` caused.
        event_count: The number of events in the output.
    """
    slot, state = row.slot, tables.early_states[row.slot]
    detector_state, alarm = tables.detector_states[slot], tables.detector_states[slot].alarm
    has_drop, opening_index, closing_index = alarm.raised > 0 and alarm.kind == DROP, -1, -1
    hour_end = (row.hour + 1) * SECONDS_PER_HOUR
    for index in range(first_event, event_count):
        alarm_event = alarm_events[index]
        if alarm_event.alarm.kind != DROP:
            continue
        if alarm_event.close_reason == OPEN and has_drop:
            opening_index = index
        elif alarm_event.close_reason == RECOVERY:
            end = np.int64(alarm_event.end) * SECONDS_PER_HOUR
            if state.recovered_at > end and alarm_event.end == row.hour == state.hour:
                alarm_event.alarm.expected += state.expected  # its last, partial hour
                alarm_event.alarm.actual += row.value
            if abs(state.recovered_at - end) < SECONDS_PER_HOUR:
                set_event_end(alarm_event, state.recovered_at)
                closing_index = index
    has_just_recovered = 0 <= hour_end - state.recovered_at < SECONDS_PER_HOUR
    if opening_index >= 0 and state.alarm.raised:
        event_count = _remove_event(alarm_events, opening_index, event_count)
        _adopt_alarm(tables, slot)
    elif opening_index > closing_index >= 0 and has_just_recovered and not state.run_length:
        # The last, partial hour of a loss is no new drop.
        event_count = _remove_event(alarm_events, opening_index, event_count)
        close_alarm(detector_state, RECOVERY)
    elif opening_index >= 0 and state.run_length and _is_run_significant(state, tables.interval, 1):
        # The hour confirms a run that lacks one record, and which would otherwise escalate it.
        _open_alarm(tables, state)
        write_event(alarm_events[opening_index], tables.early_states, slot, OPEN, 0)
        alarm_events[opening_index].hour = state.hour - 1
        state.is_alarmed = True
        _adopt_alarm(tables, slot)
    if has_drop and state.is_alarmed:  # an hour that began normally understates the loss
        depth = (state.run_actual / state.run_expected) ** (1 / 3)
        detector_state.depth = min(detector_state.depth, depth)
    is_unconfirmed = not state.is_alarmed and state.recovered_at <= hour_end
    if state.alarm.raised and (is_unconfirmed or row.observed == 1):
        closing, reason = alarm_events[event_count], RECOVERY if is_unconfirmed else RETIREMENT
        event_count += write_event(closing, tables.early_states, slot, reason, 0)
        set_event_end(closing, state.recovered_at if is_unconfirmed else hour_end)
        count_episode(state, LOW_RUNS, False, True)
        state.alarm.raised = 0
    return event_count


@jit_helper
def _remove_event(alarm_events: StructuredArray, removed_index: int, event_count: int) -> int:
    for index in range(removed_index, event_count - 1):
        alarm_events[index] = alarm_events[index + 1]
    return event_count - 1


@jit_helper
def _adopt_alarm(tables: AlarmTables, slot: int) -> None:
    """Give the hourly detector's new alarm the times of the early one, and discard that."""
    early = tables.early_states[slot].alarm
    # The previous state has the same alarm if it was deferred.
    for alarm in tables.detector_states[slot].alarm, tables.previous_states[slot].alarm:
        if alarm.raised == tables.detector_states[slot].alarm.raised:
            alarm.start_offset = early.start_offset + (early.start - alarm.start) * SECONDS_PER_HOUR
            alarm.raised_offset = (
                early.raised_offset + (early.raised - alarm.raised) * SECONDS_PER_HOUR
            )
    early.raised = 0
