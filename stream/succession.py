"""Applies the declared changes to a shard, at fixed points of its sequence of closed hours.

Records arrive with current ids (see lineage.py), so a rename needs no action unless it is declared
after the state was stored. Nothing here is stored: it all follows from the stages' state.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Int64Array, StructuredArray
from busyhour.stream.alarms.stage import AlarmStage
from busyhour.stream.ingest.closed_hours import Change, ClosedHours
from busyhour.stream.ingest.selection import select_records
from busyhour.stream.ingest.stage import IngestStage
from busyhour.stream.inheritance import MIN_FITTED_HOURS, HistoryTransfer, Succession
from busyhour.stream.lineage import Split, get_lineage
from busyhour.stream.records import NEVER, Records
from busyhour.stream.series.stage import SeriesStage
from busyhour.stream.settings import ModelSettings
from busyhour.stream.time.calendar import Calendar
from busyhour.stream.time.hours import (
    EPOCH,
    HISTORY_HOURS,
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    SECONDS_PER_HOUR,
)

# A successor's level is fitted in each hour of its first day, and at these ages in hours.
_REFIT_AGES = (2 * HOURS_PER_DAY, 4 * HOURS_PER_DAY, HOURS_PER_WEEK)
# For this long after a split, the successor's history holds a full week of its parent's.
_INHERITANCE_HOURS = HISTORY_HOURS - HOURS_PER_WEEK


class UnscoredHours(ClosedHours):
    """Hours that are learned but raise no alarm, because their series' level is being fitted."""


class ChangeScheduler:
    """Ends the retired series of a shard, and starts its successors from their parents.

    Args:
        settings: The shard's settings.
        calendar: The shard's calendar.
        ingest: The shard's first stage.
        series: Its series stage.
        alarms: Its alarm stage.
    """

    def __init__(
        self,
        settings: ModelSettings,
        calendar: Calendar,
        ingest: IngestStage,
        series: SeriesStage,
        alarms: AlarmStage,
    ) -> None:
        self._settings, self._lineage = settings, get_lineage(settings)
        self._ingest, self._series, self._alarms = ingest, series, alarms
        self._transfer = HistoryTransfer(series, alarms, calendar)
        self._end_hours = np.unique([*map(_to_hour, self._lineage.end_times.values())])
        self._watermark: int | None = None
        self._seeded: set[tuple[str, Split]] = set()
        """A cache of the successors whose history is known to reach back before their split."""
        self._cached_names: Sequence[str] = ()
        self._cached_lookup = np.zeros((2, 0), np.int64)

    def drop_ended_records(self, records: Records) -> Records:
        """Return `records` without those of series that had ended by their time."""
        if not self._lineage.end_times:
            return records
        end_times, _ = self._look_up_names(records.names)
        if (is_live := records.time < end_times[records.series]).all():
            return records
        return select_records(records, np.flatnonzero(is_live))

    def find_ended_series(self) -> set[str]:
        """Return the series that the watermark has seen retired, or replaced in a split."""
        names = self._ingest.series_index.names
        return {
            names[slot] for slot in np.flatnonzero(self._get_ended_mask(self._ingest.watermark))
        }

    def iter_batches(self, batches: Iterable[ClosedHours]) -> Iterator[ClosedHours]:
        """Yield `batches`, divided where a change takes effect, and apply it in between.

        Process each batch before requesting the next.
        """
        for hours in batches:
            if hours.has_slots and (self._lineage.end_times or self._lineage.splits):
                yield from self._split_batch(hours)
            else:
                yield hours

    def _split_batch(self, hours: ClosedHours) -> Iterator[ClosedHours]:
        rows, records, start = hours.rows, hours.short_records, 0
        end_times, is_successor = self._look_up_names(hours.names)[:, rows["series"]]
        is_crossing = self._find_crossing_rows(rows)
        is_lagging = end_times <= EPOCH + SECONDS_PER_HOUR * rows["watermark"].astype(np.int64)

        def pop_records(last_row: int) -> StructuredArray:
            """Remove the short records that precede `last_row`, and index them from `start`."""
            nonlocal records
            count = records["row_index"].searchsorted(last_row, "right")
            popped, records = records[:count].copy(), records[count:]
            popped["row_index"] -= start
            return popped

        def flush_rows(stop: int, kind: type[ClosedHours] = ClosedHours) -> Iterator[ClosedHours]:
            nonlocal start
            if len(popped := pop_records(index)) or start < stop:
                yield kind(hours.names, rows[start:stop], short_records=popped)
            start = stop
            self._reserve_rows()

        for index in np.flatnonzero(is_crossing | is_lagging | (is_successor > 0)).tolist():
            row = rows[index]
            if is_crossing[index]:
                yield from flush_rows(index)
                self._close_ended_alarms(int(row["watermark"]))
            name = hours.names[row["series"]]
            if is_successor[index] and (split := self._find_recent_split(name, int(row["hour"]))):
                age = min(int(row["hour"]) - _to_hour(split.time) + 1, int(row["observed"]))
                is_first_day = age <= HOURS_PER_DAY + MIN_FITTED_HOURS * self._is_own_parent(
                    name, split
                )
                is_due = is_first_day or age in _REFIT_AGES
                if is_due or (name, split) not in self._seeded:
                    yield from flush_rows(index)
                    self._update_successor(name, split, row, is_first_day, is_due)
                if (name, split) in self._seeded:
                    row["observed"] += HISTORY_HOURS  # or the stages would treat it as new
                    if is_first_day:
                        yield from flush_rows(index + 1, UnscoredHours)
            if is_lagging[index]:  # the row has set its series' timeout again
                yield from flush_rows(index + 1)
                self._close_ended_alarms(int(row["watermark"]))
        yield replace(hours, rows=rows[start:], short_records=pop_records(len(rows)))

    def _find_crossing_rows(self, rows: NDArray[np.void]) -> NDArray[np.bool_]:
        """Return a mask of the `rows` at which the watermark reaches the end of some series."""
        if self._watermark is None:
            self._watermark = self._alarms.watermark
        watermarks = np.r_[self._watermark, rows["watermark"][rows["counts"]]]
        self._watermark = int(watermarks[-1])
        is_crossing = np.zeros(len(rows), np.bool_)
        is_crossing[rows["counts"]] = np.diff(self._end_hours.searchsorted(watermarks, "right")) > 0
        return is_crossing

    def _is_own_parent(self, name: str, split: Split) -> bool:
        """Return whether `name` continues, so that its id does not show the hour of `split`."""
        return self._lineage.split_id(name)[0] == split.parent

    def _find_recent_split(self, name: str, hour: int) -> Split | None:
        splits = self._lineage.splits[self._lineage.split_id(name)[0]]
        recent = [
            split for split in splits if 0 <= hour - _to_hour(split.time) < _INHERITANCE_HOURS
        ]
        return recent[-1] if recent else None

    def _update_successor(
        self, name: str, split: Split, row: np.void, is_first_day: bool, is_due: bool
    ) -> None:
        """Before the successor `name` learns `row`: inherit its parent's history, or refit it."""
        slot, first_hour = int(row["slot"]), _to_hour(split.time)
        self._seeded.discard((name, split))
        is_new_hour = row["change"] == Change.NEW_HOUR
        if is_new_hour and row["observed"] == 1 and self._series.histories[slot]["hour"]:
            return  # the series restarts
        is_seeded = self._transfer.has_traffic_in_prior_week(slot, first_hour)
        if (
            is_new_hour
            and (is_due or not is_seeded)
            # A fault must not become the level.
            and (is_first_day or all(a.series_id != name for a in self._alarms.get_open_alarms()))
        ):
            self._inherit_from_parent(name, split, row)
        if self._transfer.has_traffic_in_prior_week(slot, first_hour):
            self._seeded.add((name, split))

    def _inherit_from_parent(self, name: str, split: Split, row: np.void) -> None:
        source_slot, first_hour = int(row["slot"]), _to_hour(split.time)
        if not self._transfer.has_traffic_in_prior_week(source_slot, first_hour):
            parent = split.parent + self._lineage.split_id(name)[1]
            (source_slot,) = self._ingest.series_index.get_slots([parent])
        measure = self._settings.resolve_measure(self._settings.split_id(name)[1])
        is_traffic = measure.measure_type not in ("quality", "error")
        if source_slot >= 0:
            uncertain_hours = HOURS_PER_DAY * self._is_own_parent(name, split)
            succession = Succession(name, row, source_slot, first_hour, is_traffic, uncertain_hours)
            self._transfer.inherit_history(succession)

    def _has_new_changes(self, previous: ModelSettings) -> bool:
        has_changes = bool(previous.changes or self._settings.changes)
        return has_changes and get_lineage(previous) is not self._lineage

    def find_renamed_ids(self, previous: ModelSettings) -> dict[str, str]:
        """Return the new id of each series that is renamed since the `previous` settings."""
        if not self._has_new_changes(previous):
            return {}
        old_lineage, last_times = get_lineage(previous), self._ingest.get_last_times().tolist()
        new_ids = {
            name: self._lineage.get_current_id(old_lineage.get_past_id(name, time), time)
            for name, time in zip(self._ingest.series_index.names, last_times, strict=True)
        }
        return {old: new for old, new in new_ids.items() if old != new}

    def migrate_state(
        self,
        previous: ModelSettings,
        merge_slots: Callable[[dict[int, int]], None],
        reopen_alarms: bool,
    ) -> dict[str, str]:
        """Apply the changes that are new since the state was stored. Return the renamed ids.

        Args:
            previous: The settings under which it was stored.
            merge_slots: Removes each slot that is a key, whose series continues in the value.
            reopen_alarms: As in `Shard.migrate_changes`.
        """
        if not self._has_new_changes(previous):
            return {}
        old_lineage, renamed_ids = get_lineage(previous), self.find_renamed_ids(previous)
        if renamed_ids:
            new_ids = [renamed_ids.get(name, name) for name in self._ingest.series_index.names]
            merge_slots(self._merge_histories(new_ids, self._ingest.get_last_times()))
            is_renamed = np.array([name in renamed_ids for name in self._ingest.series_index.names])
            self._alarms.retire_series(is_renamed & reopen_alarms)
            # In two steps, so that two cells can swap their ids.
            self._ingest.rename_series(lambda name: "\0" * (name in renamed_ids) + name)
            self._ingest.rename_series(lambda n: renamed_ids[n[1:]] if n[0] == "\0" else n)
            self._alarms.reopen_alarms(is_renamed & reopen_alarms)
        for name in self._ingest.series_index.names if self._lineage.splits else ():
            cell = self._lineage.split_id(name)[0]
            for split in self._lineage.splits.get(cell, [])[-1:]:
                if split not in old_lineage.splits.get(cell, ()):
                    for hours in self._ingest.iter_newest_hours(
                        self._ingest.find_closed_slots([name])
                    ):
                        if hours.times[0] >= split.time:
                            self._inherit_from_parent(name, split, self._get_row(hours))
        self._close_ended_alarms(self._alarms.watermark)
        return renamed_ids

    def _merge_histories(self, new_ids: list[str], last_times: Int64Array) -> dict[int, int]:
        """Where slots share one of `new_ids`, give the newest the others' history. Return those."""
        newest_slots: dict[str, int] = {}
        merged_slots = []
        for slot in np.argsort(last_times, kind="stable").tolist():
            if (older_slot := newest_slots.get(name := new_ids[slot])) is not None:
                merged_slots.append(older_slot)
                (hours,) = self._ingest.iter_newest_hours(np.array([slot]))
                succession = Succession(name, self._get_row(hours), older_slot, NEVER, False)
                self._transfer.inherit_history(succession)
                self._ingest.inherit_cursor(slot, older_slot)
            newest_slots[name] = slot
        return {slot: newest_slots[new_ids[slot]] for slot in merged_slots}

    def _get_row(self, hours: ClosedHours) -> np.void:
        row: np.void = hours.rows[0]
        row["watermark"], row["active"] = self._alarms.watermark, 1
        return row

    def _get_ended_mask(self, hour: int) -> NDArray[np.bool_]:
        end_times = self._lineage.get_end_times(self._ingest.series_index.names)
        return end_times <= EPOCH + hour * SECONDS_PER_HOUR

    def _close_ended_alarms(self, watermark: int) -> None:
        if (is_ended := self._get_ended_mask(watermark)).any():
            self._alarms.close_alarms(is_ended)

    def _reserve_rows(self) -> None:
        self._series.reserve_rows(len(self._ingest.series_index))
        self._alarms.reserve_rows(len(self._ingest.series_index))

    def _look_up_names(self, names: Sequence[str]) -> Int64Array:
        """Return (2, names): each series' end time, and whether it is a successor in a split."""
        if names is not self._cached_names or len(names) != self._cached_lookup.shape[1]:
            lineage = self._lineage
            is_successor = [lineage.split_id(name)[0] in lineage.splits for name in names]
            lookup = np.array([lineage.get_end_times(names), is_successor], np.int64)
            self._cached_names, self._cached_lookup = names, lookup
        return self._cached_lookup


def _to_hour(timestamp: int) -> int:
    return (timestamp - EPOCH) // SECONDS_PER_HOUR
