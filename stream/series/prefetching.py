"""Prefetches the next record's state, because a large shard does not fit in the CPU cache.

The prefetches are split in two, since a CPU supports only a few dozen outstanding cache misses.
"""

from busyhour.algorithms.kernels.array_types import Float32Array, StructuredArray, StructuredRow
from busyhour.algorithms.kernels.jit import jit_helper
from busyhour.algorithms.kernels.lanes import prefetch_line
from busyhour.stream.series.patterns.profiles import SUNDAY, get_profile_cell
from busyhour.stream.series.state import state as s
from busyhour.stream.time.hours import HISTORY_HOURS, HOURS_PER_DAY, HOURS_PER_WEEK

FLOATS_PER_CACHE_LINE = 16
_ROWS_AHEAD = 4
PREFETCH_DAY_LAGS = (13, 14, 20, 21, 27)  # beyond the past week, which is read in full


@jit_helper
def prefetch_series(
    histories: StructuredArray, state: StructuredRow, slot: int, hour: int, hour_of_week: int
) -> None:
    """Prefetch the history, profiles and running statistics that one hour's update reads.

    Args:
        histories: The `HISTORY_ROW` table, indexed by slot.
        state: The series' `STATE` row.
        slot: The series' row index in the per-series tables.
        hour: An hour number.
        hour_of_week: The local hour of the week, from 0 to 167.
    """
    prefetch_line(histories, slot)
    prefetch_line(histories[slot].weekly_loads, 0)  # the fields before it may span two lines
    for line in range(HOURS_PER_WEEK // FLOATS_PER_CACHE_LINE + 2):
        prefetch_line(
            histories[slot].cube_roots, (hour - FLOATS_PER_CACHE_LINE * line) % HISTORY_HOURS
        )
    for days_back in PREFETCH_DAY_LAGS:
        prefetch_line(
            histories[slot].cube_roots, (hour - HOURS_PER_DAY * days_back) % HISTORY_HOURS
        )
    sunday_cell = get_profile_cell(SUNDAY * HOURS_PER_DAY + hour_of_week % HOURS_PER_DAY, 1)
    prefetch_line(state.profiles, sunday_cell)
    prefetch_line(state.counts, sunday_cell)
    for line in range(s.RUNNING_ROWS * s.CANDIDATE_LANES // FLOATS_PER_CACHE_LINE + 1):
        prefetch_line(state.running, (0, FLOATS_PER_CACHE_LINE * line))
    for end in range(2):
        prefetch_line(state.noise, end * (HOURS_PER_DAY - 1))
        prefetch_line(state.outlier_mask, end * (len(state.outlier_mask) - 1))
    for tier in range(s.TIER_COUNT):
        for day_ahead in range(2):
            cell = get_profile_cell(
                (hour_of_week + day_ahead * HOURS_PER_DAY) % HOURS_PER_WEEK, tier
            )
            prefetch_line(state.profiles, cell)
            prefetch_line(state.counts, cell)


@jit_helper
def prefetch_window(state: StructuredRow) -> None:
    """Prefetch the window and the undo buffer of `state`."""
    for line in range(s.WINDOW_ROWS * (HOURS_PER_DAY + 1) // FLOATS_PER_CACHE_LINE + 1):
        prefetch_line(state.window, (0, FLOATS_PER_CACHE_LINE * line))
    for line in range(s.RUNNING_ROWS * s.CANDIDATE_LANES // FLOATS_PER_CACHE_LINE + 2):
        prefetch_line(state.running_before, (0, FLOATS_PER_CACHE_LINE * line))


@jit_helper
def prefetch_descriptor(rows: StructuredArray, row_index: int) -> None:
    """Prefetch the descriptor and expectation `_ROWS_AHEAD` after `row_index` in `rows`."""
    for line in range(4):
        prefetch_line(
            rows[min(row_index + _ROWS_AHEAD, len(rows) - 1)].descriptor,
            FLOATS_PER_CACHE_LINE * line,
        )


@jit_helper
def prefetch_features(features: StructuredRow, windows: Float32Array, row_index: int) -> None:
    """Prefetch one hour's features for the forecast stage; a batch exceeds a core's cache.

    Args:
        features: The hour's `FEATURE_ROW`.
        windows: The batch's `Features.windows`.
        row_index: The row's index in the batch.
    """
    for line in range(s.RUNNING_ROWS * s.CANDIDATE_LANES // FLOATS_PER_CACHE_LINE + 3):
        prefetch_line(features.running, (0, FLOATS_PER_CACHE_LINE * line))
    for line in range(HOURS_PER_WEEK // FLOATS_PER_CACHE_LINE + 1):
        prefetch_line(features.past_days, (0, FLOATS_PER_CACHE_LINE * line))
    for line in range(4):
        prefetch_line(features.descriptor, FLOATS_PER_CACHE_LINE * line)
    for line in range(s.WINDOW_ROWS * (HOURS_PER_DAY + 1) // FLOATS_PER_CACHE_LINE + 1):
        prefetch_line(windows, (row_index, 0, 0, FLOATS_PER_CACHE_LINE * line))
