"""The second stage: updates each closed hour's series, and outputs its features."""

import copy
import threading
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import (
    Float32Array,
    Int64Array,
    StructuredArray,
    StructuredRow,
)
from busyhour.algorithms.kernels.jit import jit_inline_helper, jit_kernel_no_alloc
from busyhour.algorithms.kernels.pages import move_arrays, resize_array
from busyhour.stream.ingest.closed_hours import Change, ClosedHours
from busyhour.stream.measures import UNNAMED_MEASURE
from busyhour.stream.series.expectation import write_expectation
from busyhour.stream.series.features import FEATURE_ROW, Features, write_features
from busyhour.stream.series.feed.status import FeedStatus
from busyhour.stream.series.feed.stuck import check_repetition, discard_run, is_discarded_repeat
from busyhour.stream.series.feed.units import check_unit, convert_history
from busyhour.stream.series.learning.common_stats import (
    COMMON_HOUR,
    COMMON_HOURS,
    add_to_common_stats,
)
from busyhour.stream.series.learning.corrections import apply_late_hour
from busyhour.stream.series.learning.timeline import begin_hour, relearn_series
from busyhour.stream.series.learning.update import learn_hour, skip_hour
from busyhour.stream.series.patterns.candidates import refill_column
from busyhour.stream.series.prefetching import prefetch_series, prefetch_window
from busyhour.stream.series.state.history import HISTORY_ROW
from busyhour.stream.series.state.holiday_table import HolidayTable, SeriesCalendar
from busyhour.stream.series.state.outlier_mask import set_masked
from busyhour.stream.series.state.state import (
    AGE,
    CANDIDATE_LANES,
    EVIDENCE,
    SCALARS,
    STATE,
    STEADY_HOURS,
    TRACKED,
    WINDOW_SHAPE,
)
from busyhour.stream.series.state.weekly_loads import WEEKLY_FIELDS, compute_weekly_loads
from busyhour.stream.settings import ModelSettings
from busyhour.stream.tables import Compaction, NamedArrays, StoredState, add_prefix, get_field_views
from busyhour.stream.time.calendar import Calendar
from busyhour.stream.time.hours import HISTORY_HOURS, HOURS_PER_DAY

_thread_local = threading.local()


class SeriesTables(NamedTuple):
    """The arrays passed to the series kernels."""

    calendar: StructuredArray
    common_stats: StructuredArray
    scratch: Float32Array
    is_traffic: NDArray[np.bool_]
    """By measure index: whether it is a volume or a rate, whose unit may change."""
    # These have a row for each slot.
    histories: StructuredArray
    states: StructuredArray
    holidays: StructuredArray
    """The `HolidayTable`'s entries, with a column for each slot."""


@jit_inline_helper
def _get_series_calendar(tables: SeriesTables, slot: int) -> SeriesCalendar:
    return SeriesCalendar(tables.calendar, tables.holidays[:, slot])


@jit_kernel_no_alloc
def _update_series(
    tables: SeriesTables,
    rows: StructuredArray,
    day_masks: NDArray[np.uint8],
    skip_mask: NDArray[np.bool_],
    features: Features,
) -> None:
    for row_index in range(len(rows)):
        row, next_slot = rows[row_index], rows[min(row_index + 1, len(rows) - 1)].slot
        history, state = tables.histories[row.slot], tables.states[row.slot]
        calendar = _get_series_calendar(tables, row.slot)
        cube_root = float(np.float32(row.value)) ** (1 / 3)  # float32 input and its text agree
        check, is_skipped = features.rows[row_index].feed, skip_mask[row_index]
        check.status, check.repeat_count = FeedStatus.NORMAL.value, 0
        if row.change == Change.LATE.value:
            if not (is_skipped or is_discarded_repeat(history, state, row.hour, cube_root)):
                apply_late_hour(history, state, calendar, row, cube_root)
            continue
        if row.change != Change.NONE.value:
            if tables.is_traffic[row.measure] and row.observed > 1 and not is_skipped:
                _follow_unit_change(tables, check, row, cube_root)
            begin_hour(
                history, state, calendar, row, cube_root, tables.common_stats, tables.scratch
            )
            is_skipped |= _exclude_stuck_hour(tables, check, row, cube_root, is_skipped)
            expectation = features.rows[row_index].expectation
            write_expectation(
                expectation, history, state, calendar.hours, cube_root, tables.scratch
            )
        prefetch_window(tables.states[next_slot])  # any earlier would delay this record's loads
        if row.change != Change.NONE.value and is_skipped:
            skip_hour(history, state, calendar)
        elif row.change != Change.NONE.value:
            residual = learn_hour(
                history,
                state,
                calendar,
                cube_root,
                row.observed,
                tables.common_stats,
                tables.scratch,
            )
            if row.counts and state.running[SCALARS, AGE]:
                evidence = state.running[TRACKED, EVIDENCE]
                add_to_common_stats(
                    tables.common_stats, row.hour, row.watermark, residual, evidence
                )
        if row.change != Change.NONE.value and (check.repeat_count or not is_skipped):
            state.running[TRACKED, STEADY_HOURS] = check.repeat_count
        prefetch_series(
            tables.histories,
            tables.states[next_slot],
            next_slot,
            row.hour,
            calendar.hours[row.hour].of_week,
        )
        write_features(features, row_index, row, day_masks[row_index], history, state, calendar)


@jit_inline_helper
def _follow_unit_change(
    tables: SeriesTables, check: StructuredRow, row: StructuredRow, cube_root: float
) -> None:
    """Check `row` for a change of unit and, if it confirms one, relearn in the new unit."""
    history, state = tables.histories[row.slot], tables.states[row.slot]
    check_unit(check, history, state, row.hour, cube_root)
    if check.status != FeedStatus.RESCALED.value:
        return
    if row.change == Change.CORRECTION.value:  # relearning would lose the state that undoes it
        check.status = FeedStatus.MAYBE_RESCALED.value
        return
    convert_history(check, history)
    calendar = _get_series_calendar(tables, row.slot)
    relearn_series(
        history, state, calendar, HISTORY_HOURS, np.inf, tables.common_stats, tables.scratch
    )


@jit_inline_helper
def _exclude_stuck_hour(
    tables: SeriesTables,
    check: StructuredRow,
    row: StructuredRow,
    cube_root: float,
    is_planned: bool,
) -> bool:
    """Check `row` for a stuck value, and return whether it must not be learned."""
    history, state = tables.histories[row.slot], tables.states[row.slot]
    if row.change == Change.CORRECTION.value:
        set_masked(state, row.hour, False)
    check_repetition(check, history, state, row, cube_root)
    if check.status != FeedStatus.STUCK.value and check.status != FeedStatus.MAYBE_STUCK.value:
        return False
    if not is_planned:
        history.cube_roots[row.hour % HISTORY_HOURS] = cube_root
    if check.status == FeedStatus.STUCK.value:
        discard_run(check, history, state, _get_series_calendar(tables, row.slot))
    return True


@jit_kernel_no_alloc
def _refill_windows(tables: SeriesTables, series_count: int) -> None:
    for slot in range(series_count):
        calendar = _get_series_calendar(tables, slot)
        for column in range(1, HOURS_PER_DAY + 1 if tables.histories[slot].hour else 0):
            refill_column(tables.histories[slot], tables.states[slot], calendar, column)


def _get_feature_buffer(row_count: int, days_ahead: int) -> Features:
    """Return a view of a thread-local buffer. Sharing it among shards saves 3 MB per shard."""
    buffers = vars(_thread_local).setdefault("buffers", {})
    if days_ahead not in buffers or row_count > len(buffers[days_ahead].rows):
        windows = np.zeros((row_count, days_ahead, *WINDOW_SHAPE), np.float32)
        buffers[days_ahead] = Features(np.zeros(row_count, FEATURE_ROW), windows)
    return Features(*(array[:row_count] for array in buffers[days_ahead]))


class SeriesStage:
    """Holds and updates the history and learned state of every series.

    Args:
        settings: The shard's model settings.
        calendar: The shard's calendar.
    """

    def __init__(self, settings: ModelSettings, calendar: Calendar) -> None:
        self._weekday_offset, self._series_count = calendar.weekday_offset, 0
        self._holidays = HolidayTable()
        self._tables = SeriesTables(
            calendar=calendar.hours,
            common_stats=np.zeros(COMMON_HOURS, COMMON_HOUR),
            scratch=np.zeros(CANDIDATE_LANES, np.float32),
            is_traffic=np.array(
                [
                    settings.resolve_measure(name).measure_type in ("volume", "rate")
                    for name in (UNNAMED_MEASURE, *settings.measures)
                ]
            ),
            histories=np.zeros(0, HISTORY_ROW),
            states=np.zeros(0, STATE),
            holidays=self._holidays.entries,
        )
        self._days_ahead = settings.days_ahead

    @property
    def histories(self) -> StructuredArray:
        """The `HISTORY_ROW` table, indexed by slot."""
        return self._tables.histories

    @property
    def common_stats(self) -> StructuredArray:
        """The ring buffer of shard-wide `COMMON_HOUR` statistics."""
        return self._tables.common_stats

    @property
    def ages(self) -> Float32Array:
        """The hours that each series has learned after its first day, by slot."""
        return np.asarray(self._tables.states["running"][: self._series_count, SCALARS, AGE])

    def get_weekly_loads(self) -> tuple[Int64Array, Float32Array]:
        """Return each series' newest week number and its loads, as `compute_weekly_loads`."""
        return compute_weekly_loads(self.histories[: self._series_count], self._tables.calendar)

    def reserve_rows(self, series_count: int) -> None:
        """Set the number of series to `series_count`, resizing the tables if necessary."""
        self._series_count = series_count
        if series_count > len(self.histories):
            old_slots = np.arange(len(self.histories))
            histories = resize_array(self.histories, series_count)
            self._replace_tables(
                histories, resize_array(self._tables.states, series_count), old_slots
            )

    def _replace_tables(
        self, histories: StructuredArray, states: StructuredArray, old_slots: Int64Array
    ) -> None:
        """Use `histories` and `states`, whose first rows were in `old_slots`."""
        self._holidays = self._holidays.copy_slots(old_slots, len(histories))
        self._tables = self._tables._replace(
            histories=histories, states=states, holidays=self._holidays.entries
        )

    def update(
        self, hours: ClosedHours, day_masks: NDArray[np.uint8], skip_mask: NDArray[np.bool_]
    ) -> Features:
        """Learn `hours`, and return features that are valid until this thread's next call.

        Args:
            hours: A batch of closed hours.
            day_masks: For each hour, one bit for each day ahead to forecast.
            skip_mask: True for each hour that must not be learned.
        """
        features = _get_feature_buffer(len(hours.rows), self._days_ahead)
        _update_series(self._tables, hours.rows, day_masks, skip_mask, features)
        return features

    def copy_series(self, hours: ClosedHours) -> tuple[Self, ClosedHours]:
        """Return a stage with copies of the series in `hours`, and `hours` with the new slots."""
        stage, rows = copy.copy(self), hours.rows.copy()
        slots, rows["slot"] = hours.rows["slot"], np.arange(len(rows))
        stage._replace_tables(self.histories[slots], self._tables.states[slots], slots)
        return stage, replace(hours, rows=rows)

    def compact_slots(self, compaction: Compaction) -> None:
        """Apply `compaction` to the per-series tables."""
        compaction.compact_table(self.histories)
        compaction.compact_table(self._tables.states)
        self._holidays.compact_slots(compaction)
        self._series_count = compaction.new_count

    def export_state(self) -> StoredState:
        """Return the state, with weekly loads and holiday effects as non-relearnable parts."""
        states = self._tables.states[: self._series_count]
        learned = get_field_views(states=states, common=self.common_stats)
        history = get_field_views(histories=self.histories[: self._series_count])
        weeks = {name: history.pop(f"histories.{name}") for name, *_ in WEEKLY_FIELDS}
        return {
            "history": history,
            "weeks": weeks,
            "holidays": self._holidays.get_state_views(self._series_count),
            "series": learned | {"weekday_offset": np.array([self._weekday_offset])},
        }

    def restore_state(self, stored: StoredState) -> None:
        """Restore this stage's parts from `stored`. Call `reserve_rows` first."""
        sources: NamedArrays = {}
        targets: NamedArrays = {}
        parts = self.export_state()
        del parts["holidays"]
        self._holidays.restore_state(stored["holidays"])
        for part, views in parts.items():
            sources |= add_prefix(part, stored[part])
            targets |= add_prefix(part, views)
        move_arrays(sources, targets)

    def refill_windows(self) -> None:
        """Recompute all candidates, after restored and relearned parts have been combined."""
        _refill_windows(self._tables, self._series_count)
