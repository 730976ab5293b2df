"""Cumulative counters: differencing of declared ones, and detection of undeclared ones."""

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.time.hours import HOURS_PER_DAY, SECONDS_PER_HOUR

# The maximum time between two readings for their increase to be used.
MAX_SPAN_SECONDS = 2 * SECONDS_PER_HOUR
WRAP_LIMIT = 3  # times the recent peak: a decrease that implies more traffic is a reset
RESET_LIMIT = 10  # times the recent peak: a larger increase after a reset implies a bad reading
JUMP_LIMIT = 1000  # times the recent peak: a larger increase may be a bad reading at any time
MIN_JUMP = 1e6  # a smaller increase may be a burst of rare events
PEAK_HALF_LIFE = 2 * HOURS_PER_DAY * SECONDS_PER_HOUR

MIN_RISE_COUNT = 12
STEEPER, FLATTER = 1, 2


@jit_helper
def diff_counter(cursor: StructuredRow, mark: int, reading: float) -> tuple[int, float]:
    """Return the previous reading's mark (0 if none is usable) and the increase per step.

    Two readings are stored, so that a backfill can be interleaved with the live feed.

    Args:
        cursor: The series' `CURSOR` row.
        mark: The record's grid mark, in seconds since `EPOCH`, minus the phase.
        reading: The counter's cumulative value.
    """
    marks, readings = cursor.reading_marks, cursor.readings
    spans = mark - marks[0], mark - marks[1]
    if not spans[0] or not spans[1]:
        readings[1 if spans[0] else 0] = reading
        return 0, 0.0
    index = 0 if 0 < spans[0] <= MAX_SPAN_SECONDS and not 0 < spans[1] < spans[0] else 1
    previous_mark, previous = marks[index], readings[index]
    if index:
        marks[1], readings[1] = marks[0], readings[0]
    marks[0], readings[0] = mark, reading
    if not 0 < mark - previous_mark <= MAX_SPAN_SECONDS:
        return 0, 0.0
    increase = _compute_increase(cursor, previous, reading, (mark - previous_mark) // cursor.step)
    if increase < 0:
        return 0, 0.0
    cursor.peak = max(increase, cursor.peak * 0.5 ** ((mark - previous_mark) / PEAK_HALF_LIFE))
    return int(previous_mark), increase


@jit_helper
def _compute_increase(cursor: StructuredRow, previous: float, reading: float, steps: int) -> float:
    """Return the increase per step from `previous` to `reading`; negative if it is unknown."""
    modulus, expected = 2.0**cursor.counter, cursor.peak * steps
    was_reset, cursor.was_reset = cursor.was_reset, False
    if steps > 1 and expected >= modulus:  # an undetected wraparound is possible
        return -1.0
    if reading == previous and was_reset and not 0 < reading < 0.99 * modulus:
        # An agent that repeats a placeholder may yet return to its count.
        cursor.was_reset, cursor.pauses = True, cursor.pauses + steps
        return -1.0 if cursor.pauses * cursor.step <= MAX_SPAN_SECONDS else 0.0
    cursor.pauses = 0
    if reading >= previous:
        increase = reading - previous
        if was_reset and increase > RESET_LIMIT * expected > 0:
            return -1.0
        limit = JUMP_LIMIT * expected if expected else 2.0**62
        cursor.was_reset = increase > max(limit, previous / 2, MIN_JUMP)
        return -1.0 if cursor.was_reset else increase / steps
    wrapped = modulus - previous + reading
    limit = max(WRAP_LIMIT * expected, min(modulus / (1000 if expected else 4), 2.0**32))
    cursor.was_reset = wrapped > limit
    return -1.0 if cursor.was_reset else float(wrapped / steps)


@jit_helper
def detect_cumulative(cursor: StructuredRow, time: int, value: float) -> None:
    """Set `cursor.cumulative` once values have increased at a varying rate for a day.

    Traffic that is not cumulative decreases at night.

    Args:
        cursor: The series' `CURSOR` row.
        time: The record's timestamp, in seconds since `EPOCH`.
        value: The record's value.
    """
    previous, cursor.last_value = cursor.last_value, value
    is_restart = value < previous / 2 and (cursor.cumulative or 2.0**31 < previous <= 2.0**32)
    # A gap may contain the nightly decrease, so it does not count as time spent rising.
    cursor.rising_since += max(time - cursor.last_time - SECONDS_PER_HOUR, 0)
    if not cursor.last_time or (value < previous and not is_restart):
        cursor.rising_since, cursor.cumulative, cursor.slope = time, False, 0
        cursor.rises = cursor.pauses = cursor.bends = 0
    elif value <= previous:
        cursor.pauses += 1
    else:
        slope = (value - previous) / (time - cursor.last_time)
        if cursor.slope and abs(slope - cursor.slope) > 0.01 * slope:
            cursor.bends |= STEEPER if slope > cursor.slope else FLATTER
        cursor.slope, cursor.rises = slope, cursor.rises + 1
        cursor.cumulative |= (
            time - cursor.rising_since >= (HOURS_PER_DAY - 1) * SECONDS_PER_HOUR
            and cursor.rises >= max(MIN_RISE_COUNT, 3 * cursor.pauses)
            and cursor.bends == STEEPER | FLATTER
        )
    if value == previous and not cursor.cumulative and cursor.pauses > max(cursor.rises, 2):
        cursor.rising_since, cursor.rises, cursor.pauses = time, 0, 0
