"""Each shard's progress through event time, which decides when one of its hours is complete.

An hour is complete once every series that reported the previous hour has reported it, or once the
shard's watermark has passed it. Rows that follow are late. Both depend only on the row sequence.
"""

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_kernel_no_alloc
from busyhour.stream.records import EvidenceStatus

REWIND_HOURS = 48  # a watermark that falls back further than this follows a corrected clock

SHARD_CURSOR = np.dtype(
    [
        ("open_hour", "i8"),  # the first incomplete hour
        ("awaited_count", "i8"),  # series whose newest hour is `open_hour - 1`
        ("newest_hour", "i8"),
        ("watermark", "i8"),
        ("last_record_time", "i8"),
        ("is_lagging", "?"),  # it had no row for a forced hour, and has not caught up
    ],
    align=True,
)
SERIES_CURSOR = np.dtype([("shard", "i4"), ("newest_hour", "i4")])


@jit_helper
def _set_open_hour(cursor: StructuredRow, series: StructuredArray, shard: int, hour: int) -> None:
    awaited_count = 0
    for index in range(len(series)):
        awaited_count += series[index].shard == shard and series[index].newest_hour == hour - 1
    cursor.open_hour, cursor.awaited_count = hour, awaited_count


@jit_kernel_no_alloc
def complete_hours(cursors: StructuredArray, series: StructuredArray, open_hour: int) -> None:
    """Complete the hours before `open_hour` in all `cursors`, given the SERIES_CURSOR `series`."""
    for shard in range(len(cursors)):
        if cursors[shard].open_hour < open_hour:
            _set_open_hour(cursors[shard], series, shard, open_hour)


@jit_kernel_no_alloc
def admit_rows(
    cursors: StructuredArray,
    series: StructuredArray,
    shard: int,
    min_open_hour: int,
    rows: StructuredArray,
    series_indices: NDArray[np.int32],
    admitted: StructuredArray,
    open_hours: NDArray[np.int32],
) -> int:
    """Advance a shard's cursor over its evidence rows, and return how many are not late.

    Args:
        cursors: A SHARD_CURSOR for each shard.
        series: A SERIES_CURSOR for each series of the network.
        shard: The shard's index.
        min_open_hour: The earliest hour that the cursor may rewind to.
        rows: The evidence rows.
        series_indices: The index in `series` of each of the evidence's names.
        admitted: Output: the rows that are not late, with indices into `series`.
        open_hours: Output, (rows + 1,): the open hour at each row, and after the last one.
    """
    cursor, admitted_count = cursors[shard], 0
    for row_index in range(len(rows)):
        row = rows[row_index]
        is_newest = row.status != EvidenceStatus.IGNORED.value
        rewinds = 0 < row.watermark < cursor.open_hour - REWIND_HOURS
        if row.watermark > cursor.open_hour or (rewinds and cursor.open_hour > min_open_hour):
            _set_open_hour(cursor, series, shard, max(row.watermark, min_open_hour))
        cursor.watermark, open_hours[row_index] = row.watermark, cursor.open_hour
        if not is_newest:
            continue
        if row.hour >= cursor.open_hour:
            admitted[admitted_count] = row
            admitted[admitted_count].series = series_indices[row.series]
            admitted_count += 1
        state = series[series_indices[row.series]]
        was_awaited = state.shard == shard and state.newest_hour == cursor.open_hour - 1
        state.shard, state.newest_hour, cursor.newest_hour = shard, row.hour, row.hour
        cursor.awaited_count += int(row.hour == cursor.open_hour - 1) - int(was_awaited)
        cursor.is_lagging = cursor.is_lagging and row.hour < cursor.open_hour - 1
        # A series that is hours ahead of the watermark must not make all the others late.
        if was_awaited and cursor.awaited_count <= 0 and cursor.open_hour <= row.watermark + 1:
            _set_open_hour(cursor, series, shard, cursor.open_hour + 1)
    open_hours[len(rows)] = cursor.open_hour
    return admitted_count
