"""The kernel that scores a batch of closed hours, and writes alarm openings and closings."""

import numpy as np

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_inline_helper, jit_kernel_no_alloc
from busyhour.stream.alarms.detector import (
    add_alarm_hour,
    close_alarm,
    convert_detector,
    is_suppressed,
    reset_detector,
    score_hour,
    skip_hour,
)
from busyhour.stream.alarms.early.drops import merge_hourly_events
from busyhour.stream.alarms.early.records import record_new_hour, scan_records
from busyhour.stream.alarms.feed import (
    add_feed_hour,
    clear_feed_alarm,
    find_close_reason,
    is_stuck,
    open_feed_alarm,
    remove_feed_hour,
)
from busyhour.stream.alarms.peers import PEER_HOURS, add_peer_residual, clear_peer_contribution
from busyhour.stream.alarms.profile import (
    reset_profile,
    update_profile_entry,
    update_profile_level,
)
from busyhour.stream.alarms.ratios import estimate_normal_ratio, score_ratio
from busyhour.stream.alarms.recording import write_event, write_expectations, write_row_header
from busyhour.stream.alarms.reference import adjust_baseline, estimate_fault_free_level
from busyhour.stream.alarms.silence import (
    close_silent_alarm,
    find_overdue,
    is_restarting,
    postpone_timeouts,
    record_arrival,
)
from busyhour.stream.alarms.state import (
    CORRECTION,
    ESCALATION,
    OPEN,
    RECOVERY,
    RESCALED,
    RETIREMENT,
    AlarmTables,
)
from busyhour.stream.ingest.closed_hours import Change
from busyhour.stream.regimes.clustering import compute_memberships
from busyhour.stream.series.feed.status import FeedStatus
from busyhour.stream.series.prefetching import prefetch_descriptor
from busyhour.stream.time.hours import HOURS_PER_DAY, SECONDS_PER_HOUR

NO_PEERS, SHARD_PEERS, REGIME_PEERS = range(3)
# A silent alarm closes, a feed alarm replaces another, and a deferred alarm is raised and replaced.
# An early drop can close too.
MAX_EVENTS_PER_HOUR = 7
EITHER_KIND = -1

PROGRESS = np.dtype([(name, "i8") for name in ("watermark", "steps", "muted_until")])


@jit_kernel_no_alloc
def score_rows(
    tables: AlarmTables,
    rows: StructuredArray,
    features: StructuredArray,
    planned_shares: Float32Array,
    records: StructuredArray,
    record_shares: Float32Array,
    scores: Float32Array,
    evidence: StructuredArray,
    alarm_events: StructuredArray,
    row_index: int,
    record_index: int,
) -> tuple[int, int, int, int, bool]:
    """Score closed hours and the short records among them, until any series times out.

    Args:
        tables: The stage's state.
        rows: The closed hours.
        features: A FEATURE_ROW for each row.
        planned_shares: Each row's planned fraction of normal traffic, or NaN.
        records: The SHORT_RECORD rows.
        record_shares: The same fraction for each record.
        scores: Output, (rows, 2): the anomaly score and the expected traffic.
        evidence: Output, an EVIDENCE_ROW for each row.
        alarm_events: Output, with capacity for each row's and record's events, and one spare.
        row_index: The first row to score.
        record_index: The first record to process.

    Returns:
        The next row's and the next record's index, the event count, the count of slots in
        `tables.overdue`, and whether they timed out at the last record and not at the next row.
    """
    progress, event_count = tables.progress[0], 0
    while True:
        if record_index < len(records):
            record_index, event_count, overdue_count = scan_records(
                tables, records, record_shares, record_index, row_index, alarm_events, event_count
            )
            if overdue_count:
                return row_index, record_index, event_count, overdue_count, True
        if row_index == len(rows):
            return row_index, record_index, event_count, 0, False
        row = rows[row_index]
        prefetch_descriptor(features, row_index)
        if row.counts and row.watermark != progress.watermark:
            progress.steps += row.watermark > progress.watermark
            progress.watermark = row.watermark
            postpone_timeouts(tables.liveness_states, progress.steps, row.watermark)
            overdue_count = find_overdue(tables.liveness_states, progress.steps, tables.overdue)
            if overdue_count:
                return row_index, record_index, event_count, overdue_count, False
        first_event = event_count
        write_row_header(evidence[row_index], row, progress.muted_until > 0)
        if row.change == Change.NEW_HOUR.value:
            event_count = _update_liveness(
                tables, row, features[row_index].expectation, alarm_events, event_count
            )
        if row.change == Change.NEW_HOUR.value or row.change == Change.CORRECTION.value:
            event_count = _score_row(
                tables,
                row,
                features[row_index],
                planned_shares[row_index],
                evidence[row_index],
                alarm_events,
                event_count,
            )
        # The entry after the last is for the closing of an early drop.
        for event_index in range(first_event, event_count + 1):
            alarm_events[event_index].row_index = row_index
            alarm_events[event_index].hour = row.hour
        if len(tables.early_states) and row.change != Change.LATE.value:
            event_count = merge_hourly_events(tables, row, alarm_events, first_event, event_count)
            if row.counts:
                is_traffic = tables.bad_kinds[row.measure] == EITHER_KIND
                record_new_hour(tables, row, features[row_index].expectation, is_traffic)
        state = tables.detector_states[row.slot]
        scores[row_index, 0], scores[row_index, 1] = state.anomaly, state.expected
        row_index += 1


@jit_inline_helper
def _update_liveness(
    tables: AlarmTables,
    row: StructuredRow,
    expectation: StructuredRow,
    alarm_events: StructuredArray,
    event_count: int,
) -> int:
    state, is_traffic = (
        tables.liveness_states[row.slot],
        tables.bad_kinds[row.measure] == EITHER_KIND,
    )
    if state.alarm.raised and not (is_traffic and is_restarting(state, row, expectation)):
        end = int(row.hour) * SECONDS_PER_HOUR
        event_count += close_silent_alarm(tables, row.slot, end, alarm_events[event_count])
    record_arrival(state, row, tables.progress[0].steps)
    return event_count


@jit_inline_helper
def _score_row(
    tables: AlarmTables,
    row: StructuredRow,
    features: StructuredRow,
    planned_share: float,
    evidence_row: StructuredRow,
    alarm_events: StructuredArray,
    event_count: int,
) -> int:
    slot = row.slot
    detector_states = tables.detector_states
    previous_states = tables.previous_states
    state, alarm = detector_states[slot], detector_states[slot].alarm
    liveness_state = tables.liveness_states[slot]
    if row.observed == 1:
        if alarm.raised:
            alarm.expected += state.recovery_expected
            alarm.actual += state.recovery_actual
            alarm.hour_count += state.recovery_hours
            event_count += write_event(
                alarm_events[event_count], detector_states, slot, RETIREMENT, state.hour + 1
            )
        reset_detector(detector_states, slot)
        reset_profile(liveness_state)
    may_retract = (
        row.change == Change.CORRECTION.value
        and alarm.raised == row.hour != previous_states[slot].alarm.raised
    )
    if may_retract:  # in the last entry, until the hour has been scored again
        write_event(alarm_events[-1], detector_states, slot, CORRECTION, row.hour)
    if row.change == Change.CORRECTION.value and row.observed > 1:
        detector_states[slot] = previous_states[slot]
    else:
        _advance_detector(tables, state, row.hour, features.descriptor)
        previous_states[slot] = detector_states[slot]

    check, bad_kind = features.feed, tables.bad_kinds[row.measure]
    if check.status != FeedStatus.NORMAL.value or state.is_deferred:
        event_count = _apply_feed_check(tables, row, check, alarm_events, event_count)
    expectation, was_open = features.expectation, alarm.raised
    peers = tables.peers[row.measure * PEER_HOURS : (row.measure + 1) * PEER_HOURS]
    traffic = float(np.float32(row.value))
    normal = adjust_baseline(state, expectation)
    if bad_kind != EITHER_KIND:
        normal = estimate_normal_ratio(state, expectation)
    elif was_open or state.hour < state.cooldown_end:
        normal = estimate_fault_free_level(state, expectation, normal)
    close_reason = OPEN
    is_skipped = features.age < 2 or is_suppressed(state, expectation, planned_share)
    is_skipped = is_skipped or is_stuck(check) or state.is_deferred
    is_skipped = is_skipped or liveness_state.alarm.raised > 0  # that alarm covers the hour
    is_unit_suspect = check.status == FeedStatus.MAYBE_RESCALED.value and not was_open
    write_expectations(evidence_row, state, features, normal, is_skipped or is_unit_suspect)
    if is_skipped:
        skip_hour(state)
    else:
        close_reason = _score_measure(tables, state, features, peers, bad_kind, traffic)
    if state.is_deferred:
        add_alarm_hour(state, normal**3, traffic)
    elif is_unit_suspect and alarm.raised:
        alarm.raised, state.is_deferred, state.expected = 0, True, np.nan
        skip_hour(state)
    if close_reason != OPEN:  # a correction cannot undo a closing
        event_count += write_event(
            alarm_events[event_count], detector_states, slot, close_reason, state.recovery_start
        )
        close_alarm(previous_states[slot], close_reason)
        detector_states[slot], was_open = previous_states[slot], 0
        _score_measure(tables, state, features, peers, bad_kind, traffic)
    if row.counts and tables.peer_group != NO_PEERS:
        add_peer_residual(peers, state, row)
    if row.change == Change.NEW_HOUR.value:
        update_profile_level(liveness_state, expectation, normal)
    is_normal_hour = (
        not alarm.raised and np.isnan(planned_share) and check.status == FeedStatus.NORMAL.value
    )
    update_profile_entry(liveness_state, row, expectation, normal, is_normal_hour)

    event_count = _update_feed_alarm(
        tables, row, check, normal**3, planned_share == 0, alarm_events, event_count
    )
    if may_retract:
        announced = alarm_events[-1].alarm
        if alarm.raised and alarm.kind == announced.kind:
            alarm.start, alarm.start_offset = announced.start, announced.start_offset
            alarm.raised_offset = announced.raised_offset
            return event_count
        alarm_events[event_count] = alarm_events[-1]
        event_count += 1
    if alarm.raised and not was_open:
        event_count += write_event(alarm_events[event_count], detector_states, slot, OPEN, 0)
    return event_count


@jit_inline_helper
def _score_measure(
    tables: AlarmTables,
    state: StructuredRow,
    features: StructuredRow,
    peers: StructuredArray,
    bad_kind: int,
    value: float,
) -> int:
    expectation, multiplier = features.expectation, tables.threshold_multiplier
    if bad_kind == EITHER_KIND:
        return score_hour(state, expectation, features.age, peers, multiplier, value)
    return score_ratio(state, expectation, features.age, bad_kind, multiplier, value)


@jit_inline_helper
def _apply_feed_check(
    tables: AlarmTables,
    row: StructuredRow,
    check: StructuredRow,
    alarm_events: StructuredArray,
    event_count: int,
) -> int:
    """Withdraw a drop or a rise that `check` explains, or raise a deferred one that it does not."""
    states, slot = tables.detector_states, row.slot
    state, alarm = states[slot], states[slot].alarm
    is_rescaled = check.status == FeedStatus.RESCALED.value
    if alarm.raised and (
        is_rescaled or (check.status == FeedStatus.STUCK.value and alarm.raised >= check.start)
    ):
        event_count += write_event(alarm_events[event_count], states, slot, ESCALATION, row.hour)
        close_alarm(state, CORRECTION)
        state.expected = np.nan
    if is_rescaled:
        convert_detector(state, check.root_factor)
        tables.liveness_states[slot].log_level += np.log(check.root_factor)
        state.is_deferred = False
    elif state.is_deferred and check.status != FeedStatus.MAYBE_RESCALED.value:
        alarm.raised, state.is_deferred = row.hour, False
        event_count += write_event(alarm_events[event_count], states, slot, OPEN, 0)
    tables.previous_states[slot] = states[slot]  # a correction cannot undo any of this
    return event_count


@jit_inline_helper
def _update_feed_alarm(
    tables: AlarmTables,
    row: StructuredRow,
    check: StructuredRow,
    expected: float,
    in_maintenance: bool,
    alarm_events: StructuredArray,
    event_count: int,
) -> int:
    states, slot = tables.feed_states, row.slot
    state, alarm = states[slot], states[slot].alarm
    remove_feed_hour(state, row.hour)
    close_reason = find_close_reason(state, check, row) if alarm.raised else OPEN
    if close_reason != OPEN:
        is_reversal = close_reason == RECOVERY and alarm.kind == RESCALED
        end = check.start if is_reversal else row.hour
        event_count += write_event(alarm_events[event_count], states, slot, close_reason, end)
        clear_feed_alarm(state)
        if is_reversal:
            return event_count
    is_new = not (alarm.raised or in_maintenance) and open_feed_alarm(state, check, row.hour)
    if alarm.raised or check.repeat_count:
        add_feed_hour(state, row.hour, expected, float(np.float32(row.value)))
    elif alarm.hour_count:
        clear_feed_alarm(state)
    if is_new:
        event_count += write_event(alarm_events[event_count], states, slot, OPEN, 0)
    return event_count


@jit_inline_helper
def _advance_detector(
    tables: AlarmTables, state: StructuredRow, hour: int, descriptor: Float32Array
) -> None:
    if hour != state.hour + 1:
        clear_peer_contribution(state)
    if hour // HOURS_PER_DAY != state.hour // HOURS_PER_DAY and tables.peer_group == REGIME_PEERS:
        compute_memberships(tables.scratch[0], tables.clustering[0], descriptor)
        state.regime = tables.scratch[0].regime[0]
    state.hour = hour
