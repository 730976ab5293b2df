"""The holiday effects that each series has learned, and the calendar as one series sees it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import StructuredArray
from busyhour.algorithms.kernels.pages import allocate_paged_zeros
from busyhour.stream.tables import Compaction, NamedArrays
from busyhour.stream.time.hours import HOURS_PER_DAY

MAX_HOLIDAYS = 64
HOLIDAY = np.dtype(
    [
        ("holiday_key", "u4"),  # 0 in an unused entry. A series' used entries come first
        ("holiday_day", "u2"),  # when it was last seen
        ("holiday_effects", "i1", HOURS_PER_DAY),
    ],
    align=True,
)


class SeriesCalendar(NamedTuple):
    """The shard's calendar, with the effects of its special days on one series."""

    hours: StructuredArray
    """The `CALENDAR_HOUR` table, indexed by hour number."""
    holidays: StructuredArray
    """The series' MAX_HOLIDAYS `HOLIDAY` entries."""


class HolidayTable:
    """The `HOLIDAY` table `entries`, of shape (MAX_HOLIDAYS, slots), with `slot_count` slots.

    A row uses no memory until it is written, and most calendars need half of the rows or fewer.
    """

    def __init__(self, slot_count: int = 0) -> None:
        self.entries = allocate_paged_zeros([MAX_HOLIDAYS, slot_count], HOLIDAY)

    def _get_used_rows(self) -> StructuredArray:
        keys = self.entries["holiday_key"]
        row_count = next((row for row in range(MAX_HOLIDAYS) if not keys[row].any()), MAX_HOLIDAYS)
        return self.entries[:row_count]

    def copy_slots(self, slots: NDArray[np.integer], slot_count: int) -> HolidayTable:
        """Return a table of `slot_count` slots, of which the first are copies of `slots`."""
        table, used_rows = HolidayTable(slot_count), self._get_used_rows()
        table.entries[: len(used_rows), : len(slots)] = used_rows[:, slots]
        return table

    def compact_slots(self, compaction: Compaction) -> None:
        """Apply `compaction` in place."""
        for row in self._get_used_rows():
            compaction.compact_table(row)

    def get_state_views(self, series_count: int) -> NamedArrays:
        """Return a view of each field of the first `series_count` slots, indexed by slot."""
        return {name: self.entries.T[:series_count][name] for name in HOLIDAY.names or ()}

    def restore_state(self, arrays: NamedArrays) -> None:
        """Copy the used entries from `arrays`, which are as from `get_state_views`."""
        row_count = arrays["holiday_key"].any(axis=0).sum()
        for name, view in self.get_state_views(len(arrays["holiday_key"])).items():
            view[:, :row_count] = arrays[name][:, :row_count]
