"""The admission kernel: validates each record, assigns its slot and adds it to its hour."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_inline_helper, jit_kernel_no_alloc
from busyhour.stream.ingest.closing import (
    MAX_ROWS_PER_RECORD,
    add_counter_reading,
    add_full_hour,
    add_part,
    get_part_value,
    write_short_record,
)
from busyhour.stream.ingest.counters import MAX_SPAN_SECONDS, detect_cumulative
from busyhour.stream.ingest.cursor import reset_cursor
from busyhour.stream.ingest.rollup import get_newest_hour, is_retained
from busyhour.stream.ingest.tables import (
    ACCEPTED,
    PENDING,
    QUARANTINED,
    Batch,
    IngestTables,
    StopReason,
)
from busyhour.stream.ingest.times import jumps
from busyhour.stream.ingest.times.grid import align_to_grid, compute_mark, get_phase, init_grid
from busyhour.stream.ingest.times.jumps import TimestampVerdict
from busyhour.stream.records import EARLIEST_TIME, LATEST_TIME, MAX_VALUE, Reason
from busyhour.stream.time.hours import EPOCH, HISTORY_HOURS, HOURS_PER_DAY, SECONDS_PER_HOUR

HOURS_PER_YEAR = 365 * HOURS_PER_DAY


class _Record(NamedTuple):
    time: int
    sent: int
    value: float
    hourly: bool
    trusted: bool
    may_close: bool


@jit_inline_helper
def _request_stop(tables: IngestTables, reason: StopReason, hour: int, count: int) -> None:
    progress = tables.progress[0]
    progress.stop, progress.stop_hour, progress.stop_count = reason.value, hour, count


@jit_helper
def _resolve_repeated_hour(
    tables: IngestTables, slot: int, time: int, shift: int, value: float
) -> tuple[int, bool]:
    """Disambiguate a naive `time` in the repeated DST hour that the series has already reached.

    Return the resolved time, or 0 for a duplicate, and whether the record may close its hour. A
    value equal to the first hour's may also be a duplicate, so it leaves the second hour open.
    """
    cursor = tables.cursors[slot]
    if cursor.counter:
        return 0 if value == cursor.readings[0] else time + shift, True
    mark = compute_mark(cursor, time - cursor.phase) if cursor.step else time
    if get_part_value(tables, slot, mark) != np.float32(value):
        return time + shift, True
    is_duplicate = (
        mark // SECONDS_PER_HOUR == cursor.open_hour
        or get_part_value(tables, slot, mark + shift) >= 0
    )
    return 0 if is_duplicate else time + shift, False


@jit_helper
def _handle_late_record(tables: IngestTables, cursor: StructuredRow, time: int, sent: int) -> None:
    """Count a record far behind its series, and reset `cursor` if its `last_time` was invalid."""
    if not jumps.count_late_hour(cursor, time):
        return
    if jumps.is_last_time_invalid(cursor, time, sent):
        hour_count = max(cursor.observed, 1)
        _request_stop(tables, StopReason.HOURS_ABANDONED, get_newest_hour(cursor), hour_count)
        reset_cursor(cursor)
    elif jumps.has_stalled(cursor, time):
        _request_stop(tables, StopReason.STALLED, get_newest_hour(cursor), 0)


@jit_inline_helper
def _advance_event_time(tables: IngestTables, cursor: StructuredRow, time: int, sent: int) -> None:
    watermark, gap = tables.watermark[0], (time - cursor.last_time) // SECONDS_PER_HOUR
    if cursor.quarantined_record_count:
        cursor.quarantined_record_count = 0
        _request_stop(tables, StopReason.JUMP_DISPROVED, 0, 0)
    elif (
        gap > max(tables.rules[0].longest_gap, HOURS_PER_YEAR)
        and 0 < cursor.observed < HISTORY_HOURS
    ):
        _request_stop(tables, StopReason.HOURS_ABANDONED, get_newest_hour(cursor), cursor.observed)
    jumps.advance_last_time(cursor, time, sent, watermark.max_event_hour)
    if cursor.observed > jumps.WARMUP_HOURS:
        watermark.max_event_hour = cursor.last_max_event_hour
    cursor.last_seen_at = watermark.elapsed


@jit_inline_helper
def _accept_record(tables: IngestTables, rows: StructuredArray, slot: int, record: _Record) -> int:
    """Add a `record` with a validated timestamp to its hour. Return `ACCEPTED` or a `Reason`."""
    cursor, time, sent, value = tables.cursors[slot], record.time, record.sent, record.value
    seconds = SECONDS_PER_HOUR if record.hourly else tables.rules[0].interval
    is_reading = cursor.counter > 0 and not record.hourly
    if time < cursor.last_time - jumps.MAX_SKEW:
        _handle_late_record(tables, cursor, time, sent)
    if cursor.step != seconds:
        init_grid(cursor, tables.calendar, time, seconds)
    phase, is_latest = get_phase(cursor, tables.calendar, time), time > cursor.last_time
    earliest = compute_mark(cursor, time - phase) - is_reading * MAX_SPAN_SECONDS
    if not is_latest and not is_retained(tables.parts, cursor, earliest // SECONDS_PER_HOUR):
        jumps.count_rejected_hour(cursor, time)
        return Reason.TOO_LATE.value
    mark = align_to_grid(cursor, time - phase, is_latest)
    if not mark:
        return Reason.OFF_INTERVAL.value
    if is_latest:
        if not is_reading:
            detect_cumulative(cursor, time, value)
        _advance_event_time(tables, cursor, time, sent)
    if cursor.cumulative and not is_reading and not record.trusted:
        return Reason.CUMULATIVE.value
    cursor.phase = phase
    if record.hourly:
        add_full_hour(tables, rows, slot, mark // SECONDS_PER_HOUR, value)
    elif is_reading:
        add_counter_reading(tables, rows, slot, mark, value)
    else:
        add_part(tables, rows, slot, mark, value, record.may_close)
    tables.counts[0].records += 1
    tables.progress[0].is_short_record = is_latest and seconds < SECONDS_PER_HOUR
    return ACCEPTED


@jit_helper
def _add_pending_series(
    tables: IngestTables, batch: Batch, index: int, name_row: StructuredRow, sent: int
) -> int:
    """Store a new series' first record in `tables.pending_series`, without assigning a slot."""
    counts, scratch_cursor = tables.counts[0], tables.cursors[tables.counts[0].series]
    name_row.pending_index = counts.pending_series
    counts.pending_series += 1
    counts.unassigned += 1
    pending, time = tables.pending_series[name_row.pending_index], batch.time[index] - EPOCH
    pending.time, pending.sent, pending.value = batch.time[index], sent, batch.value[index]
    pending.measure, pending.last_seen_at = name_row.measure, tables.watermark[0].elapsed
    is_counter = tables.measures[name_row.measure].counter > 0
    if batch.hourly or (tables.rules[0].interval == SECONDS_PER_HOUR and not is_counter):
        init_grid(scratch_cursor, tables.calendar, time, SECONDS_PER_HOUR)
        pending.phase = get_phase(scratch_cursor, tables.calendar, time)
        pending.hour = compute_mark(scratch_cursor, time - pending.phase) // SECONDS_PER_HOUR
        scratch_cursor.step = 0
    return PENDING


@jit_helper
def _assign_slot(tables: IngestTables, rows: StructuredArray, name_row: StructuredRow) -> None:
    """Assign the next slot to the series of `name_row`, and ingest its pending record, if any."""
    counts, progress = tables.counts[0], tables.progress[0]
    name_row.slot, cursor = counts.series, tables.cursors[counts.series]
    cursor.measure, cursor.counter = name_row.measure, tables.measures[name_row.measure].counter
    counts.series += 1
    if name_row.pending_index >= 0:
        pending, first_row = tables.pending_series[name_row.pending_index], progress.written
        pending.left, counts.unassigned = True, counts.unassigned - 1
        record = _Record(
            pending.time - EPOCH, pending.sent, pending.value, pending.hour > 0, False, True
        )
        _accept_record(tables, rows, name_row.slot, record)
        rows[first_row].is_forecast, progress.is_short_record = pending.hour > 0, False


@jit_inline_helper
def _admit_record(
    tables: IngestTables, rows: StructuredArray, batch: Batch, index: int, name_row: StructuredRow
) -> int:
    rules, counts, value = tables.rules[0], tables.counts[0], batch.value[index]
    bits = 0 if batch.hourly else tables.measures[name_row.measure].counter
    if not 0 <= value <= MAX_VALUE or (bits and value > 2.0**bits):
        return Reason.BAD_VALUE.value
    if not EARLIEST_TIME <= batch.time[index] < LATEST_TIME:
        return Reason.BAD_TIME.value
    time, may_close = batch.time[index] - EPOCH, True
    sent = batch.sent[index] - EPOCH if len(batch.sent) and batch.sent[index] > 0 else 0
    if name_row.slot < 0:
        new_pending_count = counts.unassigned if name_row.pending_index < 0 else 0
        if counts.series + new_pending_count >= rules.max_series:
            return Reason.TOO_MANY_SERIES.value
        if name_row.pending_index >= 0:
            pending = tables.pending_series[name_row.pending_index]
            if pending.time == batch.time[index] and pending.value == value:
                return ACCEPTED
        elif counts.single_record >= rules.max_single_record_series:
            return _add_pending_series(tables, batch, index, name_row, sent)
        _assign_slot(tables, rows, name_row)
    cursor = tables.cursors[name_row.slot]
    if cursor.single_record != (not cursor.last_time):
        cursor.single_record = not cursor.single_record
        counts.single_record += 1 if cursor.single_record else -1
    if len(batch.repeat_shift) and batch.repeat_shift[index] and cursor.last_time >= time:
        time, may_close = _resolve_repeated_hour(
            tables, name_row.slot, time, batch.repeat_shift[index], value
        )
        if not time:
            return ACCEPTED
    if not batch.trusted:
        max_quarantined = 4 * jumps.MAX_RUN_HOURS * tables.parts.exact.shape[2]
        timing = jumps.validate_timestamp(
            cursor, time, sent, tables.watermark[0].max_event_hour, max_quarantined
        )
        if timing == TimestampVerdict.INVALID:
            jumps.count_rejected_hour(cursor, time)
            return Reason.AHEAD_OF_CLOCK.value
        if timing == TimestampVerdict.CONFIRMED:
            cursor.quarantined_record_count = 0
            _request_stop(tables, StopReason.JUMP_CONFIRMED, 0, 0)
        if timing != TimestampVerdict.ACCEPTED:
            return QUARANTINED
    record = _Record(time, sent, value, batch.hourly, batch.trusted, may_close)
    return _accept_record(tables, rows, name_row.slot, record)


@jit_kernel_no_alloc
def admit_records(
    tables: IngestTables,
    batch: Batch,
    names: StructuredArray,
    new_series: NDArray[np.int32],
    rows: StructuredArray,
    short_records: StructuredArray,
) -> None:
    """Admit records from index `progress.next_record`, and append the hours that they close.

    Returns early when an output is full, a refresh is due, or a `StopReason` is set.

    Args:
        tables: The shard's ingest tables.
        batch: The records. Their verdicts are written to `batch.verdicts`.
        names: The `NAME_LOOKUP` row of each series name in the batch.
        new_series: Output of shape (2, n): the name indices that were assigned a slot (row 0) or a
            pending index (row 1).
        rows: The output `CLOSED_HOUR` rows; `progress.written` indexes the next free one.
        short_records: The output `SHORT_RECORD` rows, up to `progress.short_record_count`.
    """
    progress, counts = tables.progress[0], tables.counts[0]
    slot_count, pending_count = counts.series, counts.pending_series
    while (
        progress.next_record < len(batch.series)
        and progress.written + MAX_ROWS_PER_RECORD <= len(rows)
        and progress.short_record_count < len(short_records)
        and counts.series - slot_count + counts.pending_series - pending_count < new_series.shape[1]
        and not (progress.stop or progress.refresh_due)
    ):
        index, first_row = progress.next_record, progress.written
        name_row = names[batch.series[index]]
        progress.is_short_record = False
        batch.verdicts[index] = _admit_record(tables, rows, batch, index, name_row)
        if progress.is_short_record:
            short_record = short_records[progress.short_record_count]
            write_short_record(tables, name_row.slot, batch.value[index], short_record)
            short_record.series, short_record.row_index = batch.series[index], first_row
            progress.short_record_count += 1
        for row in range(first_row, progress.written):
            rows[row].series = batch.series[index]
        if name_row.slot >= slot_count:
            new_series[0, name_row.slot - slot_count] = batch.series[index]
        if name_row.pending_index >= pending_count:
            new_series[1, name_row.pending_index - pending_count] = batch.series[index]
        progress.next_record += 1
