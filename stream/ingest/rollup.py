"""Stores the parts of each hour, so that a late or corrected part can update its hour.

A correction needs the other parts of its hour. They are stored as float32 for the newest hours, and
quantized to two bytes (within 0.07%) for four weeks. An hourly feed has no quantized buffer.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper, jit_inline_helper
from busyhour.stream.time.hours import HISTORY_HOURS, HOURS_PER_DAY, SECONDS_PER_HOUR

ROLLUPS = ("sum", "mean", "max")
SUM, MEAN, MAX = range(3)

MAX_PARTS_PER_HOUR = 12  # with more parts, proportionally fewer hours are retained
EXACT_HOURS = 8
MISSING, ZERO = 0, 1
CODES_PER_OCTAVE, MIN_OCTAVE = 512, -40
MIN_GROWTH_EXPONENT = 0.6  # records n times longer hold over n to this power times the traffic


class Parts(NamedTuple):
    """Ring buffers over hours, each of shape (slots, hours, parts per hour)."""

    exact: Float32Array
    """NaN where missing. An extra last row caches the most recently changed older hour."""
    coded: NDArray[np.uint16]


def build_part_dtypes(seconds: int) -> tuple[np.dtype[np.void], np.dtype[np.void]]:
    """Return the row dtypes of `Parts.exact` and `Parts.coded` for a step of `seconds`."""
    part_count = -(-SECONDS_PER_HOUR // seconds)
    exact_hours = EXACT_HOURS if part_count <= MAX_PARTS_PER_HOUR else 2
    coded_hours = min(HISTORY_HOURS, HISTORY_HOURS * MAX_PARTS_PER_HOUR // part_count)
    if part_count == 1:
        coded_hours = 1
    exact_dtype = np.dtype([("parts", "f4", (exact_hours + 1, part_count))])
    coded_dtype = np.dtype([("parts", "u2", (coded_hours, part_count))])
    return exact_dtype, coded_dtype


@jit_helper
def _encode_value(value: float) -> int:
    if not value > 0:
        return ZERO if value == 0 else MISSING
    return int(max(math.log2(value) - MIN_OCTAVE, 0) * CODES_PER_OCTAVE + ZERO + 1.5)


@jit_helper
def _decode_value(code: int) -> float:
    if code <= ZERO:
        return 0.0 if code == ZERO else np.nan
    return float(2.0 ** ((code - ZERO - 1) / CODES_PER_OCTAVE + MIN_OCTAVE))


@jit_helper
def get_newest_hour(cursor: StructuredRow) -> int:
    """Return the newest hour of `cursor`, whether open or closed."""
    return int(max(cursor.hour, cursor.open_hour))


@jit_inline_helper
def is_retained(parts: Parts, cursor: StructuredRow, hour: int) -> bool:
    """Return whether `hour` is recent enough for a late record to update it.

    Args:
        parts: The shard's ring buffers of parts.
        cursor: The series' `CURSOR` row.
        hour: An hour number.
    """
    if parts.coded.shape[2] == 1:
        return hour > get_newest_hour(cursor) - HISTORY_HOURS
    return bool(hour > get_newest_hour(cursor) - parts.coded.shape[1] and hour >= cursor.first_hour)


@jit_inline_helper
def clear_ring_rows(parts: Parts, slot: int, cursor: StructuredRow, hour: int) -> None:
    """Clear the ring buffer rows of the hours after the series' newest, up to `hour`.

    Args:
        parts: The shard's ring buffers of parts.
        slot: The series' row index in the per-series tables.
        cursor: The series' `CURSOR` row.
        hour: An hour number.
    """
    newest, exact, coded = get_newest_hour(cursor), parts.exact.shape[1] - 1, parts.coded.shape[1]
    for next_hour in range(max(newest, hour - exact) + 1, hour + 1):
        for part in range(parts.exact.shape[2]):
            parts.exact[slot, next_hour % exact, part] = np.nan
    for next_hour in range(max(newest, hour - coded) + 1, hour + 1):
        for part in range(parts.coded.shape[2]):
            # Test before writing: a page that is only read uses no physical memory.
            if parts.coded[slot, next_hour % coded, part]:
                parts.coded[slot, next_hour % coded, part] = MISSING


@jit_inline_helper
def load_exact_row(parts: Parts, slot: int, cursor: StructuredRow, hour: int) -> int:
    """Return the row index of `hour` in `parts.exact`, decoding an older hour into the last row.

    Args:
        parts: The shard's ring buffers of parts.
        slot: The series' row index in the per-series tables.
        cursor: The series' `CURSOR` row.
        hour: An hour number.
    """
    last, coded = parts.exact.shape[1] - 1, parts.coded.shape[1]
    if hour > get_newest_hour(cursor) - last:
        return int(hour % last)
    if cursor.late_hour != hour:
        cursor.late_hour = hour
        for part in range(parts.exact.shape[2]):
            code = parts.coded[slot, hour % coded, part] if coded > 1 else MISSING
            parts.exact[slot, last, part] = _decode_value(code)
    return int(last)


@jit_inline_helper
def store_part(
    parts: Parts, slot: int, cursor: StructuredRow, hour: int, part: int, value: float
) -> bool:
    """Store one part of an hour, and return whether the hour changed.

    Args:
        parts: The shard's ring buffers of parts.
        slot: The series' row index in the per-series tables.
        cursor: The series' `CURSOR` row.
        hour: An hour number.
        part: The part's index within the hour.
        value: The part's value.
    """
    row = load_exact_row(parts, slot, cursor, hour)
    changed = parts.exact[slot, row, part] != np.float32(value)
    parts.exact[slot, row, part] = value
    if parts.coded.shape[2] == 1:
        return True
    code = _encode_value(parts.exact[slot, row, part])
    index = (slot, hour % parts.coded.shape[1], part)
    if row == parts.exact.shape[1] - 1:
        changed = parts.coded[index] != code
    parts.coded[index] = code
    return bool(changed)


@jit_helper
def _summarize_hour(parts: Parts, slot: int, hour: int, stride: int) -> tuple[float, bool]:
    """Return the mean part of `hour` (NaN if empty), and whether it has every `stride`th only."""
    total, count, has_stride = 0.0, 0, True
    for part in range(parts.coded.shape[2]):
        code = parts.coded[slot, hour % parts.coded.shape[1], part]
        has_stride &= (code != MISSING) == (part % stride == 0)
        if code != MISSING:
            total, count = total + _decode_value(code), count + 1
    return total / count if count else np.nan, has_stride


@jit_helper
def _has_longer_records(
    parts: Parts, slot: int, cursor: StructuredRow, hour: int, count: int
) -> bool:
    """Return whether the `count` parts of `hour` are longer records that cover all of it.

    They must be evenly spaced. Missed records can be too, so either the two hours before are
    spaced alike, or the values have grown by about the ratio of the steps.
    """
    stride, remainder = divmod(parts.coded.shape[2], count)
    if stride == 1 or remainder:
        return False
    mean, has_stride = _summarize_hour(parts, slot, hour, stride)
    if not has_stride:
        return False
    match_count, oldest = 0, get_newest_hour(cursor) - parts.coded.shape[1]
    for earlier_hour in range(hour - 1, max(hour - HOURS_PER_DAY, oldest), -1):
        earlier_mean, has_stride = _summarize_hour(parts, slot, earlier_hour, stride)
        match_count += has_stride
        if match_count == 2:
            break
        if earlier_mean >= 0 and not has_stride:
            return bool(mean > earlier_mean * stride**MIN_GROWTH_EXPONENT > 0)
    return match_count > 0


@jit_helper
def aggregate_parts(
    parts: Parts, slot: int, cursor: StructuredRow, hour: int, measure: StructuredRow, seconds: int
) -> float:
    """Return the aggregate of an hour's parts. A sum is scaled up for missed records.

    Args:
        parts: The shard's ring buffers of parts.
        slot: The series' row index in the per-series tables.
        cursor: The series' `CURSOR` row.
        hour: An hour number.
        measure: The series' `MEASURE` row.
        seconds: The duration of one part.
    """
    row, total, max_value, count = load_exact_row(parts, slot, cursor, hour), 0.0, 0.0, 0
    for part in range(parts.exact.shape[2]):
        value = parts.exact[slot, row, part]
        if value >= 0:
            total, max_value, count = total + value, max(max_value, value), count + 1
    if measure.rollup == MAX:
        return max_value
    if measure.rollup == MEAN:
        return total / (parts.exact.shape[2] if measure.omits_zeros else count)
    if measure.omits_zeros or (
        not cursor.counter and _has_longer_records(parts, slot, cursor, hour, count)
    ):
        return total
    return total * (SECONDS_PER_HOUR / seconds / count)
