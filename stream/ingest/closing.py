"""Aggregates a series' accepted records into closed hours."""

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_inline_helper, jit_kernel_no_alloc
from busyhour.stream.ingest.closed_hours import Change
from busyhour.stream.ingest.counters import MAX_SPAN_SECONDS, diff_counter
from busyhour.stream.ingest.cursor import advance_cursor
from busyhour.stream.ingest.rollup import (
    SUM,
    aggregate_parts,
    clear_ring_rows,
    get_newest_hour,
    store_part,
)
from busyhour.stream.ingest.tables import IngestTables
from busyhour.stream.ingest.times.watermark import count_hour, is_refresh_due
from busyhour.stream.time.hours import SECONDS_PER_HOUR

MAX_ROWS_PER_RECORD = 2 * (MAX_SPAN_SECONDS // SECONDS_PER_HOUR + 2)
"""The maximum number of hours closed by one record and its series' pending record."""


@jit_inline_helper
def _close_hour(
    tables: IngestTables, rows: StructuredArray, slot: int, hour: int, value: float
) -> None:
    cursor, watermark, progress = tables.cursors[slot], tables.watermark[0], tables.progress[0]
    if hour == cursor.open_hour:
        cursor.open_hour = 0
    change = advance_cursor(cursor, hour, value, tables.rules[0].longest_gap)
    if change == Change.NONE:
        return
    row = rows[progress.written]
    progress.written += 1
    row.slot, row.change, row.counts = slot, change.value, change == Change.NEW_HOUR
    row.hour, row.value, row.phase, row.watermark = hour, value, cursor.phase, watermark.hour
    row.observed, row.revision, row.is_forecast = cursor.observed, cursor.revision, False
    row.measure, row.maximum = cursor.measure, tables.measures[cursor.measure].maximum
    tables.counts[0].hours_closed += row.counts
    if row.counts and count_hour(watermark, tables.reports, cursor, hour):
        progress.refresh_due = is_refresh_due(watermark)
    row.active = watermark.active


@jit_helper
def _aggregate_and_close(tables: IngestTables, rows: StructuredArray, slot: int, hour: int) -> None:
    cursor = tables.cursors[slot]
    measure, seconds = tables.measures[cursor.measure], tables.rules[0].interval
    value = aggregate_parts(tables.parts, slot, cursor, hour, measure, seconds)
    _close_hour(tables, rows, slot, hour, value)


@jit_inline_helper
def _open_hour(tables: IngestTables, rows: StructuredArray, slot: int, hour: int) -> None:
    """Open `hour` if it is later than the series' newest hour, closing the open hour first."""
    cursor = tables.cursors[slot]
    if hour > get_newest_hour(cursor):
        if cursor.open_hour:
            _aggregate_and_close(tables, rows, slot, cursor.open_hour)
        clear_ring_rows(tables.parts, slot, cursor, hour)
        cursor.open_hour = hour


@jit_inline_helper
def add_part(
    tables: IngestTables, rows: StructuredArray, slot: int, mark: int, value: float, may_close: bool
) -> None:
    """Store one sub-hourly record, and close its hour if that is due.

    The open hour closes on its last part. Any other hour is aggregated again if the part changed.

    Args:
        tables: The shard's ingest tables.
        rows: The output `CLOSED_HOUR` rows; `progress.written` indexes the next free one.
        slot: The series' row index in the per-series tables.
        mark: The record's grid mark, in seconds since `EPOCH`, minus the phase.
        value: The record's value.
        may_close: Whether this record may close its hour.
    """
    cursor, seconds = tables.cursors[slot], tables.rules[0].interval
    hour, offset = divmod(mark, SECONDS_PER_HOUR)
    _open_hour(tables, rows, slot, hour)
    changed = store_part(tables.parts, slot, cursor, hour, offset // seconds, value)
    is_last_part = offset + seconds >= SECONDS_PER_HOUR
    if may_close and (is_last_part if hour == cursor.open_hour else changed):
        if seconds == SECONDS_PER_HOUR:
            _close_hour(tables, rows, slot, hour, value)
        else:
            _aggregate_and_close(tables, rows, slot, hour)


@jit_helper
def add_full_hour(
    tables: IngestTables, rows: StructuredArray, slot: int, hour: int, value: float
) -> None:
    """Store a full hour as equal parts, which shorter records may later replace, and close it.

    Args:
        tables: The shard's ingest tables.
        rows: The output `CLOSED_HOUR` rows; `progress.written` indexes the next free one.
        slot: The series' row index in the per-series tables.
        hour: An hour number.
        value: The value of the full hour.
    """
    cursor = tables.cursors[slot]
    is_summed = tables.measures[cursor.measure].rollup == SUM
    part_value = value * tables.rules[0].interval / SECONDS_PER_HOUR if is_summed else value
    _open_hour(tables, rows, slot, hour)
    for part in range(tables.parts.exact.shape[2]):
        store_part(tables.parts, slot, cursor, hour, part, part_value)
    _close_hour(tables, rows, slot, hour, value)


@jit_helper
def add_counter_reading(
    tables: IngestTables, rows: StructuredArray, slot: int, mark: int, reading: float
) -> None:
    """Distribute a counter's increase evenly over the steps since its previous reading.

    Args:
        tables: The shard's ingest tables.
        rows: The output `CLOSED_HOUR` rows; `progress.written` indexes the next free one.
        slot: The series' row index in the per-series tables.
        mark: The record's grid mark, in seconds since `EPOCH`, minus the phase.
        reading: The counter's cumulative value.
    """
    cursor, seconds = tables.cursors[slot], tables.rules[0].interval
    previous_mark, increase = diff_counter(cursor, mark, reading)
    for start in range(previous_mark or mark, mark, seconds):
        ends_hour = (
            start % SECONDS_PER_HOUR + seconds >= SECONDS_PER_HOUR or start + seconds == mark
        )
        add_part(tables, rows, slot, start, increase, ends_hour)


@jit_helper
def get_part_value(tables: IngestTables, slot: int, mark: int) -> float:
    """Return the stored part at `mark`, or NaN if it is missing or outside the exact buffer.

    Args:
        tables: The shard's ingest tables.
        slot: The series' row index in the per-series tables.
        mark: The record's grid mark, in seconds since `EPOCH`, minus the phase.
    """
    exact, (hour, offset) = tables.parts.exact, divmod(mark, SECONDS_PER_HOUR)
    if 0 <= get_newest_hour(tables.cursors[slot]) - hour < exact.shape[1] - 1:
        return float(exact[slot, hour % (exact.shape[1] - 1), offset // tables.rules[0].interval])
    return np.nan


@jit_inline_helper
def write_short_record(
    tables: IngestTables, slot: int, value: float, output: StructuredRow
) -> None:
    """Write the record with `value` that `slot` in `tables` has just accepted to `output`."""
    cursor, seconds = tables.cursors[slot], tables.rules[0].interval
    delay = seconds if cursor.counter else 0
    start = cursor.accepted_mark - delay
    if cursor.counter:
        value = get_part_value(tables, slot, start)
    is_summed = tables.measures[cursor.measure].rollup == SUM
    output.value = value * SECONDS_PER_HOUR / seconds if is_summed else value
    output.hour, output.offset = divmod(start, SECONDS_PER_HOUR)
    output.slot, output.phase, output.delay = slot, cursor.phase, delay


@jit_kernel_no_alloc
def close_open_hours(tables: IngestTables, rows: StructuredArray) -> None:
    """Close the open hour of each row's slot, stopping early when a refresh is due.

    Args:
        tables: The shard's ingest tables.
        rows: `CLOSED_HOUR` rows with `slot` set. They are filled in place.
    """
    progress: StructuredRow = tables.progress[0]
    while progress.written < len(rows) and not progress.refresh_due:
        slot = rows[progress.written].slot
        _aggregate_and_close(tables, rows, slot, tables.cursors[slot].open_hour)
