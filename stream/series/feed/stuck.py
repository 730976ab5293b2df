"""Detection of a collector that repeats its last value.

A run of equal values is weighed by its improbability under the series' own history, so a series
of small counts, or one that is usually constant, needs a much longer run than a precise one.

Throughout, `history` and `state` are a series' HISTORY_ROW and STATE rows, and `check` is the
hour's FEED_CHECK row.
"""

import math

import numpy as np

from busyhour.algorithms.kernels.array_types import StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.stream.series.feed.status import FeedStatus
from busyhour.stream.series.learning.level_shifts import is_large_shift, reset_shift
from busyhour.stream.series.patterns.candidates import refill_column
from busyhour.stream.series.state import state as s
from busyhour.stream.series.state.history import get_history_value
from busyhour.stream.series.state.holiday_table import SeriesCalendar
from busyhour.stream.series.state.outlier_mask import is_masked, set_masked
from busyhour.stream.time.hours import HISTORY_HOURS, HOURS_PER_DAY, HOURS_PER_WEEK

# The negative log-probability of a run at which it is suspected, and at which it is confirmed.
SUSPECTED_EVIDENCE = 6.0
CONFIRMED_EVIDENCE = 12.5
CONTINUATION_PRIOR = 0.05  # the probability that a run continues, in a series that has had none
MIN_KNOWN_HOURS = 2 * HOURS_PER_DAY
MAX_STUCK_HOURS = 2 * HOURS_PER_WEEK  # a longer run is learned as the series' traffic
RANGE_MARGIN = 1.3  # a cube root this far outside the history is a fault's level, not a last value


@jit_helper
def check_repetition(
    check: StructuredRow,
    history: StructuredRow,
    state: StructuredRow,
    row: StructuredRow,
    cube_root: float,
) -> None:
    """Set `check.repeat_count`, and its status if the run is improbable. Call after `begin_hour`.

    Args:
        check: The output.
        history: The series' history.
        state: The series' state.
        row: The closed hour's `CLOSED_HOUR` row.
        cube_root: The cube root of its traffic.
    """
    root = float(np.float32(cube_root))
    if root != _get_previous_root(history, row.hour):
        return
    check.repeat_count = state.running[s.TRACKED, s.STEADY_HOURS] + 1
    if not 0 < row.value < row.maximum or check.repeat_count > MAX_STUCK_HOURS:
        return
    first_hour = row.hour
    for hour in range(row.hour - 1, row.hour - HISTORY_HOURS, -1):
        earlier_root = get_history_value(history, hour)
        if earlier_root == root:
            first_hour = hour
        elif earlier_root >= 0:
            break
    evidence = _compute_run_evidence(history, first_hour, root, check.repeat_count, row.value)
    if evidence >= SUSPECTED_EVIDENCE and not is_large_shift(state):
        is_confirmed = evidence >= CONFIRMED_EVIDENCE
        check.status = FeedStatus.STUCK.value if is_confirmed else FeedStatus.MAYBE_STUCK.value
        check.start = first_hour + 1


@jit_helper
def _get_previous_root(history: StructuredRow, hour: int) -> float:
    """Return the newest known cube root before `hour`, or NaN."""
    for earlier_hour in range(hour - 1, history.hour - HISTORY_HOURS, -1):
        cube_root = get_history_value(history, earlier_hour)
        if cube_root >= 0:
            return cube_root
    return np.nan


@jit_helper
def _compute_run_evidence(
    history: StructuredRow, first_hour: int, root: float, repeat_count: int, value: float
) -> float:
    """Return the negative log-probability of a run, under the hours before its `first_hour`."""
    known_count = run_count = repeated_count = 0
    previous, lowest, highest, was_repeat = np.nan, np.inf, 0.0, False
    for hour in range(history.hour - HISTORY_HOURS + 1, first_hour):
        earlier_root = float(history.cube_roots[hour % HISTORY_HOURS])
        if earlier_root > 0:
            is_repeat = earlier_root == previous
            known_count += 1
            repeated_count += is_repeat
            run_count += is_repeat and not was_repeat
            lowest, highest = min(lowest, earlier_root), max(highest, earlier_root)
            previous, was_repeat = earlier_root, is_repeat
    is_saturated = root == highest or (root > 0.999 * highest and _is_round(value))
    is_in_range = lowest / RANGE_MARGIN < root < highest * RANGE_MARGIN
    if known_count < MIN_KNOWN_HOURS or is_saturated or not is_in_range:
        return 0.0
    repeat_probability = (repeated_count + 0.5) / (known_count + 1)
    continuation_probability = max(
        (repeated_count - run_count + CONTINUATION_PRIOR) / (repeated_count + 1),
        repeat_probability,
        CONTINUATION_PRIOR,
    )
    return -math.log(repeat_probability) - (repeat_count - 1) * math.log(continuation_probability)


@jit_helper
def _is_round(value: float) -> bool:
    """Return whether `value` has at most two significant digits, as a configured limit has."""
    digits = value / 10.0 ** (math.floor(math.log10(value)) - 1)
    return bool(abs(digits - round(digits)) < 1e-5)


@jit_helper
def discard_run(
    check: StructuredRow, history: StructuredRow, state: StructuredRow, calendar: SeriesCalendar
) -> None:
    """Remove the hours from `check.start` on from `history` and from the candidates of `state`.

    `calendar` is the series' calendar.
    """
    reset_shift(state.running[s.SCALARS])
    for hour in range(check.start, history.hour + 1):
        if history.cube_roots[hour % HISTORY_HOURS] >= 0:
            history.cube_roots[hour % HISTORY_HOURS] = np.nan
            set_masked(state, hour, True)
            refill_column(history, state, calendar, (hour - history.hour - 1) % HOURS_PER_DAY + 1)


@jit_helper
def is_discarded_repeat(
    history: StructuredRow, state: StructuredRow, hour: int, cube_root: float
) -> bool:
    """Return whether a late record is a duplicate of an hour that `discard_run` removed.

    Args:
        history: The series' history.
        state: The series' state.
        hour: The record's hour number.
        cube_root: The cube root of its traffic.
    """
    return bool(
        is_masked(state, hour)
        and np.isnan(get_history_value(history, hour))
        and np.float32(cube_root) == _get_previous_root(history, hour)
    )
