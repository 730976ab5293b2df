"""Aligns a series' records to a grid with one mark per step, starting on the hour.

A poller reports at an offset from each mark, with jitter. The offset is tracked per series, and a
record is assigned to the nearest mark after subtracting it.
"""

from busyhour.algorithms.kernels.array_types import StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_inline_helper
from busyhour.stream.time.hours import SECONDS_PER_HOUR

MAX_JITTER_SECONDS = 120  # the deviation from the grid that is tolerated at any record spacing
OFFSET_RATE = 1 / 8


@jit_helper
def _get_early_tolerance(cursor: StructuredRow) -> float:
    """Return the seconds by which a record may precede its mark."""
    return float(max(cursor.step / 30, min(5, cursor.step / 4)))


@jit_helper
def _get_min_offset(cursor: StructuredRow) -> float:
    """Return the lowest offset. A counter reading is assigned to about the nearest mark."""
    return -0.4 * cursor.step if cursor.counter else -_get_early_tolerance(cursor)


@jit_helper
def _compute_offset(cursor: StructuredRow, time: int, min_offset: float) -> float:
    return float((time - min_offset) % cursor.step + min_offset)


@jit_inline_helper
def get_phase(cursor: StructuredRow, calendar: StructuredArray, time: int) -> int:
    """Return the seconds past the UTC hour at which the series' hours start at `time`.

    Args:
        cursor: The series' `CURSOR` row.
        calendar: The `CALENDAR_HOUR` table, indexed by hour number.
        time: The record's timestamp, in seconds since `EPOCH`.
    """
    return 0 if cursor.on_utc else int(calendar[time // SECONDS_PER_HOUR].phase) * 60


@jit_helper
def init_grid(cursor: StructuredRow, calendar: StructuredArray, time: int, seconds: int) -> None:
    """Initialize the series' grid from one record.

    In a zone with a fractional UTC offset, the first record selects local or UTC hours.

    Args:
        cursor: The series' `CURSOR` row.
        calendar: The `CALENDAR_HOUR` table, indexed by hour number.
        time: The record's timestamp, in seconds since `EPOCH`.
        seconds: The grid's step.
    """
    is_new, cursor.step = not cursor.step, seconds
    if is_new:
        tolerance = _get_early_tolerance(cursor)
        local = time - int(calendar[time // SECONDS_PER_HOUR].phase) * 60
        utc_offset = _compute_offset(cursor, time, -tolerance)
        cursor.on_utc = utc_offset <= tolerance < _compute_offset(cursor, local, -tolerance)
    cursor.offset = _compute_offset(
        cursor, time - get_phase(cursor, calendar, time), _get_min_offset(cursor)
    )
    cursor.seen_time = cursor.accepted_time = cursor.accepted_mark = 0
    cursor.off_grid = False


@jit_helper
def compute_mark(cursor: StructuredRow, time: int) -> int:
    """Return the grid mark of `cursor` nearest to `time`. Both times exclude the phase."""
    return int(int((time - cursor.offset) / cursor.step + 0.5) * cursor.step)


@jit_helper
def align_to_grid(cursor: StructuredRow, time: int, is_latest: bool) -> int:
    """Return the record's mark, or 0 if it is off the grid, as with a shorter step.

    Two consecutive off-grid records about one step apart reset the grid's offset.

    Args:
        cursor: The series' `CURSOR` row.
        time: The record's timestamp, in seconds since `EPOCH`, minus the phase.
        is_latest: Whether the record is the series' latest.
    """
    mark, spacing = compute_mark(cursor, time), abs(time - cursor.seen_time)
    deviation, is_too_close = time - cursor.offset - mark, 0 < 2 * spacing <= cursor.step
    off_grid = abs(deviation) > max(MAX_JITTER_SECONDS, 0 if is_too_close else cursor.step / 4)
    if off_grid and cursor.off_grid and is_latest and not is_too_close:
        cursor.offset = _compute_offset(cursor, time, _get_min_offset(cursor))
        mark, deviation, off_grid = compute_mark(cursor, time), 0.0, False
    cursor.seen_time, cursor.off_grid = time, off_grid
    if off_grid or (mark == cursor.accepted_mark and time != cursor.accepted_time):
        return 0
    cursor.accepted_time, cursor.accepted_mark = time, mark
    if is_latest and deviation:
        cursor.offset += OFFSET_RATE * deviation
        # An offset that has drifted by a full step wraps to the next mark.
        if abs(cursor.offset - _get_min_offset(cursor) - cursor.step / 2) > 0.6 * cursor.step:
            cursor.offset = _compute_offset(cursor, time, _get_min_offset(cursor))
    return mark
