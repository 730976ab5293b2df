"""The ingest stage's state: series names, and tables with one row per series.

A series with a slot uses about 12 KB. Once `MAX_SINGLE_RECORD_SERIES` series have sent only one
record, as when each record has a unique id, a new series is stored as a pending row of a few bytes
until its second record.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import StructuredArray
from busyhour.algorithms.kernels.pages import move_arrays, resize_array
from busyhour.stream.ingest.cursor import CURSOR
from busyhour.stream.ingest.rollup import ROLLUPS, Parts, build_part_dtypes
from busyhour.stream.ingest.series_index import SeriesIndex
from busyhour.stream.ingest.tables import (
    COUNTS,
    LIMITS,
    MEASURE,
    NAME_LOOKUP,
    PENDING_SERIES,
    PROGRESS,
    IngestTables,
)
from busyhour.stream.ingest.times.watermark import WATERMARK
from busyhour.stream.measures import UNNAMED_MEASURE
from busyhour.stream.settings import ModelSettings
from busyhour.stream.tables import (
    Compaction,
    NamedArrays,
    get_field_views,
    pack_bytes,
    unpack_bytes,
)
from busyhour.stream.time.hours import HOURS_PER_DAY

MAX_SINGLE_RECORD_SERIES = 10_000


class IngestState:
    """Owns and resizes the ingest tables, and maps series names to their rows.

    Args:
        settings: The shard's model settings.
        calendar: The `CALENDAR_HOUR` table, indexed by hour number.
    """

    def __init__(self, settings: ModelSettings, calendar: StructuredArray) -> None:
        self._settings = settings
        self._measures = {
            name: row for row, name in enumerate([UNNAMED_MEASURE, *settings.measures])
        }
        self.series_index, self.pending_index = SeriesIndex(), SeriesIndex()
        self._parts = [
            np.zeros(1, layout) for layout in build_part_dtypes(settings.interval_seconds)
        ]
        rules = (
            settings.interval_seconds,
            settings.max_series,
            settings.retire_after_days * HOURS_PER_DAY,
        )
        measures = [
            (
                ROLLUPS.index(measure.rollup),
                measure.counter or 0,
                measure.maximum or np.inf,
                measure.missing == "zero",
            )
            for measure in map(settings.resolve_measure, self._measures)
        ]
        self.tables = IngestTables(
            rules=np.array([(*rules, MAX_SINGLE_RECORD_SERIES)], LIMITS),
            measures=np.array(measures, MEASURE),
            counts=np.zeros(1, COUNTS),
            watermark=np.zeros(1, WATERMARK),
            calendar=calendar,
            progress=np.zeros(1, PROGRESS),
            cursors=np.zeros(1, CURSOR),
            reports=np.zeros(1, np.int32),
            parts=Parts(*(table["parts"] for table in self._parts)),
            pending_series=np.zeros(1, PENDING_SERIES),
        )
        self.counts = self.tables.counts[0]
        self._cached_names: Sequence[str] = ()
        self._cached_lookup = np.zeros(0, NAME_LOOKUP)

    @property
    def cursors(self) -> StructuredArray:
        """The `CURSOR` rows in use, indexed by slot."""
        return self.tables.cursors[: len(self.series_index)]

    @property
    def pending_series(self) -> StructuredArray:
        """The `PENDING_SERIES` rows in use."""
        return self.tables.pending_series[: len(self.pending_index)]

    def look_up_names(self, names: Sequence[str]) -> StructuredArray:
        """Return the `NAME_LOOKUP` row of each of `names`, cached for the same sequence.

        The admission kernel writes new slots and pending indices into the result. Call
        `register_series` after it.
        """
        if names is not self._cached_names or len(names) != len(self._cached_lookup):
            self._cached_names, self._cached_lookup = names, np.zeros(len(names), NAME_LOOKUP)
            lookup = self._cached_lookup
            slots = np.array(self.series_index.get_slots(names), np.intp)
            has_slot = slots >= 0
            lookup["slot"], lookup["pending_index"] = slots, -1
            lookup["measure"][has_slot] = self.tables.cursors["measure"][slots[has_slot]]
            if not has_slot.all():
                new_names = [names[index] for index in np.flatnonzero(~has_slot).tolist()]
                lookup["pending_index"][~has_slot] = self.pending_index.get_slots(new_names)
                lookup["measure"][~has_slot] = self._get_measure_indices(new_names)
        return self._cached_lookup

    def register_series(self, names: Sequence[str], new_series: NDArray[np.int32]) -> None:
        """Index the `names` that the admission kernel listed in `new_series`, of shape (2, n)."""
        for code in new_series[0, : self.counts["series"] - len(self.series_index)].tolist():
            self.series_index.add_series(names[code])
        new_pending_count = self.counts["pending_series"] - len(self.pending_index)
        for code in new_series[1, :new_pending_count].tolist():
            self.pending_index.add_series(names[code])

    def reserve_rows(self, new_count: int) -> None:
        """Resize the tables, if necessary, to hold `new_count` more series."""
        tables, slot_count = self.tables, len(self.series_index) + new_count + 1
        if slot_count > len(tables.cursors):
            self._parts = [resize_array(table, slot_count) for table in self._parts]
            self.tables = tables = tables._replace(
                cursors=resize_array(tables.cursors, slot_count),
                reports=resize_array(tables.reports, slot_count),
                parts=Parts(*(table["parts"] for table in self._parts)),
            )
        if (pending_count := len(self.pending_index) + new_count) > len(tables.pending_series):
            self.tables = tables._replace(
                pending_series=resize_array(tables.pending_series, pending_count)
            )

    def remove_series(self, remove_mask: NDArray[np.bool_]) -> Compaction:
        """Remove the slots selected by `remove_mask`, and return the applied compaction."""
        self.counts["single_record"] -= self.cursors["single_record"][remove_mask].sum()
        compaction, self._cached_names = self.series_index.remove_series(remove_mask), ()
        for table in self.tables.cursors, *self._parts:
            compaction.compact_table(table)
        self.counts["series"] = compaction.new_count
        self.counts["retired"] += compaction.old_count - compaction.new_count
        return compaction

    def evict_pending_series(self, seen_before: int) -> None:
        """Free the pending rows that have a slot, or predate the elapsed hour `seen_before`."""
        is_expired = self.pending_series["last_seen_at"] < seen_before
        remove_mask = self.pending_series["left"] | is_expired
        if remove_mask.any():
            self.counts["retired"] += remove_mask.sum() - self.pending_series["left"].sum()
            self.pending_index.remove_series(remove_mask).compact_table(self.tables.pending_series)
            self.counts["pending_series"] = self.counts["unassigned"] = len(self.pending_index)
            self._cached_names = ()

    def rename_series(self, map_name: Callable[[str], str]) -> None:
        """Rename each series with `map_name`, and update its measure."""
        self.series_index.rename_series(map_name)
        self.set_measures()

    def set_names(self, names: Sequence[str], pending_names: Sequence[str] = ()) -> None:
        """Replace the series index with `names`, and the pending index with `pending_names`."""
        self.series_index, self.pending_index = SeriesIndex(names), SeriesIndex(pending_names)
        self.counts["series"], self.counts["pending_series"] = len(names), len(pending_names)
        self._cached_names = ()
        self.reserve_rows(0)

    def set_measures(self) -> None:
        """Derive each series' measure from its name. Restart it if it became or was a counter."""
        cursors, self._cached_names = self.cursors, ()
        measures = self._get_measure_indices(self.series_index.names)
        counters = self.tables.measures["counter"][measures]
        changed = (cursors["counter"] > 0) != (counters > 0)
        for field in "hour", "open_hour", "observed", "last_time", "step", "cumulative":
            cursors[field][changed] = 0
        cursors["measure"], cursors["counter"] = measures, counters
        self.pending_series["measure"] = self._get_measure_indices(self.pending_index.names)

    def export_state(self) -> NamedArrays:
        """Return the series names and views of the tables as named arrays."""
        return {
            **pack_bytes("names", [name.encode() for name in self.series_index.names]),
            **pack_bytes("unassigned", [name.encode() for name in self.pending_index.names]),
            **self._get_views(),
        }

    def restore_state(self, arrays: NamedArrays) -> None:
        """Restore the names and tables from `arrays`, which are consumed."""
        names = (
            [name.decode() for name in unpack_bytes(key, arrays)] for key in ("names", "unassigned")
        )
        self.set_names(*names)
        self.reserve_rows(len(arrays["reports"]))
        self.tables.watermark["reporting"] = len(arrays["reports"])
        views = self._get_views()
        if "parts.coded" not in arrays:  # a migration does not know the interval
            exact = views.pop("parts.exact")
            exact[:] = arrays["parts.exact"][:, :, : exact.shape[2]]
            del views["parts.coded"]
        move_arrays(arrays, views)
        self.set_measures()

    def _get_views(self) -> NamedArrays:
        tables, (exact, coded) = self.tables, self.tables.parts
        return {
            "reports": tables.reports[: tables.watermark[0]["reporting"]],
            "parts.exact": exact[: len(self.series_index)],
            "parts.coded": coded[: len(self.series_index)],
            **get_field_views(cursors=self.cursors, pending_series=self.pending_series),
            **get_field_views(counts=tables.counts, watermark=tables.watermark),
        }

    def _get_measure_indices(self, names: Sequence[str]) -> NDArray[np.intp]:
        if not self._settings.measures:
            return np.zeros(len(names), np.intp)
        return np.array([self._measures[self._settings.split_id(n)[1]] for n in names], np.intp)
