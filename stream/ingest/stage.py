"""The first stage: tracks each series' event time, and converts records to closed hours."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Int64Array
from busyhour.stream.ingest.batch_driver import BatchDriver, build_pending_hours
from busyhour.stream.ingest.closed_hours import BATCH_HOURS, CLOSED_HOUR, NO_HOURS, ClosedHours
from busyhour.stream.ingest.closing import close_open_hours
from busyhour.stream.ingest.rollup import Parts
from busyhour.stream.ingest.series_index import SeriesIndex
from busyhour.stream.ingest.state import IngestState
from busyhour.stream.ingest.tables import COUNTS, PROGRESS, Batch
from busyhour.stream.ingest.times.jumps import MAX_FINAL_GAP_HOURS, MIN_RUN_HOURS
from busyhour.stream.ingest.times.quarantine import Quarantine, QuarantinedRecord, to_record_batches
from busyhour.stream.ingest.times.watermark import WATERMARK
from busyhour.stream.records import EARLIEST_TIME, LATEST_TIME, NEVER, Reason, Records, Rejection
from busyhour.stream.settings import ModelSettings
from busyhour.stream.tables import Compaction, StoredState, add_prefix, select_prefix
from busyhour.stream.time.calendar import Calendar
from busyhour.stream.time.hours import EPOCH, HOURS_PER_DAY, HOURS_PER_WEEK, SECONDS_PER_HOUR

STALE_AFTER_HOURS = 4 * HOURS_PER_DAY
MIN_PREVIEW_FRACTION = 0.5


class IngestStage:
    """Validates records and aggregates them into closed hours.

    Args:
        settings: The shard's model settings.
        calendar: The shard's calendar.
    """

    def __init__(self, settings: ModelSettings, calendar: Calendar) -> None:
        self._calendar, self._trusts_timestamps = calendar, False
        self._state, self.quarantine = IngestState(settings, calendar.hours), Quarantine()
        self._unvalidated = Quarantine()
        """Records quarantined by release 0.1.0. They are validated before the next record."""
        self.counts, self._max_gap = self._state.counts, settings.retire_after_days * HOURS_PER_DAY
        self._watermark = self._state.tables.watermark[0]
        self._watermark["refresh_at"] = HOURS_PER_DAY

    @property
    def series_index(self) -> SeriesIndex:
        """The mapping between series names and slots."""
        return self._state.series_index

    @property
    def watermark(self) -> int:
        """The median hour number that the series have reached; 0 before the first record."""
        return int(self._watermark["hour"])

    @property
    def quarantined_record_count(self) -> int:
        """The number of records in quarantine."""
        return len(self.quarantine) + len(self._unvalidated)

    def close_hours(self, records: Records) -> Iterator[ClosedHours]:
        """Yield the hours that `records` close. Consume each batch before requesting the next."""
        batch = Batch.from_records(records, self._trusts_timestamps)
        if self._unvalidated.by_series and len(records):
            yield from self._ingest_quarantined(self._unvalidated.pop_all_records(), trusted=False)
        yield from self._ingest_batch(records, batch)

    def finish_input(self) -> Iterator[ClosedHours]:
        """Resolve the quarantine at end of input, and close the open hours that have ended.

        An hour that lacks its last part stays open: it is neither learned nor scored for alarms.
        """
        yield from self._ingest_quarantined(self._unvalidated.pop_all_records(), trusted=False)
        rejected: list[QuarantinedRecord] = []
        yield from self._ingest_quarantined(self._resolve_quarantine(rejected), trusted=True)
        progress = self._state.tables.progress[0]
        while len(slots := self._find_finished_slots()):
            for open_hours in self.iter_newest_hours(slots):
                progress["written"], progress["refresh_due"] = 0, False
                close_open_hours(self._state.tables, open_hours.rows)
                hours = ClosedHours(open_hours.names, open_hours.rows[: progress["written"]])
                yield (hours := self._run_scheduled_tasks(hours))
                if hours.days_passed:  # a refresh may have moved series to other slots
                    break
        rejections = [record.to_rejection(Reason.AHEAD_OF_CLOCK) for record in rejected]
        yield replace(NO_HOURS, rejections=rejections + self._reject_single_record_series())

    def find_closed_slots(self, names: Sequence[str] | None = None) -> Int64Array:
        """Return the slots of `names` (default: all) that have a closed hour of valid traffic."""
        slots, cursors = self.series_index.find_slots(names), self._state.cursors
        return np.compress((cursors["observed"][slots] > 0) & ~cursors["cumulative"][slots], slots)

    def find_open_slots(self, names: Sequence[str] | None = None) -> Int64Array:
        """Return the slots of `names` (default: all) with an open hour, sorted by hour and name."""
        slots, cursors = self.series_index.find_slots(names), self._state.cursors
        hours = cursors["open_hour"]
        open_slots = slots[(hours[slots] > 0) & ~cursors["cumulative"][slots]].tolist()
        open_slots.sort(key=lambda slot: (hours[slot], self.series_index.names[slot]))
        return np.array(open_slots, np.int64)

    def iter_newest_hours(self, slots: Int64Array) -> Iterator[ClosedHours]:
        """Yield the newest closed hour of each of `slots`, in batches."""
        names, row_count = [self.series_index.names[slot] for slot in slots.tolist()], len(slots)
        hours = np.zeros(row_count, CLOSED_HOUR)
        hours["slot"], hours["series"] = slots, np.arange(row_count)
        for field in ("hour", "value", "phase", "observed", "revision", "measure"):
            hours[field] = self._state.cursors[field][slots]
        hours["maximum"] = self._state.tables.measures["maximum"][hours["measure"]]
        for start in range(0, row_count, BATCH_HOURS):
            yield ClosedHours(names, hours[start : start + BATCH_HOURS])

    def iter_pending_hours(
        self, requested_names: Sequence[str] | None = None
    ) -> Iterator[ClosedHours]:
        """Yield the single hour of each pending series in `requested_names` (default: all)."""
        indices = self._state.pending_index.find_slots(requested_names)
        indices = indices[~self._state.pending_series["left"][indices]]
        names = [self._state.pending_index.names[index] for index in indices.tolist()]
        rows = build_pending_hours(self._state, indices, np.arange(len(indices)))
        for start in range(0, len(rows), BATCH_HOURS):
            yield ClosedHours(names, rows[start : start + BATCH_HOURS], has_slots=False)

    def preview_open_hours(self, slots: Int64Array) -> Iterator[ClosedHours]:
        """Yield the open hours of `slots` as if they closed now, without changing any state.

        An hour is omitted if its parts so far give a small fraction of the hour before it.
        """
        tables = self._state.tables
        for hours in self.iter_newest_hours(slots):
            rows, batch_slots = hours.rows, hours.rows["slot"].copy()
            copies = tables._replace(
                counts=np.zeros(1, COUNTS),
                watermark=np.zeros(1, WATERMARK),
                progress=np.zeros(1, PROGRESS),
                cursors=tables.cursors[batch_slots],
                reports=np.zeros(2 * len(batch_slots), np.int32),
                parts=Parts(tables.parts.exact[batch_slots], tables.parts.coded[batch_slots]),
            )
            copies.watermark["refresh_at"] = NEVER
            follows_closed_hour = copies.cursors["open_hour"] == rows["hour"] + 1
            min_values = MIN_PREVIEW_FRACTION * rows["value"] * follows_closed_hour
            copies.cursors["round"], rows["slot"] = 0, np.arange(len(batch_slots))
            close_open_hours(copies, rows)
            rows["slot"], rows["counts"] = batch_slots, False
            yield replace(hours, rows=rows[rows["value"] >= min_values])

    def find_stale_series(self) -> set[str]:
        """Return the names of the series that have been inactive for over `STALE_AFTER_HOURS`."""
        (slots,) = self._get_inactive_mask(STALE_AFTER_HOURS).nonzero()
        pending = self._state.pending_series
        is_stale = self._watermark["elapsed"] - pending["last_seen_at"] > STALE_AFTER_HOURS
        pending_indices = np.flatnonzero(is_stale & ~pending["left"])
        names = {self.series_index.names[slot] for slot in slots.tolist()}
        names.update(self._state.pending_index.names[index] for index in pending_indices.tolist())
        return names

    def find_undeclared_counters(self) -> list[str]:
        """Return the names of the series whose records are rejected as undeclared counters."""
        (slots,) = self._state.cursors["cumulative"].nonzero()
        return [self.series_index.names[slot] for slot in slots.tolist()]

    def get_idle_mask(self) -> NDArray[np.bool_]:
        """Return a mask, by slot, of the series that are due for retirement."""
        has_quarantined = self._state.cursors["quarantined_record_count"] > 0
        return self._get_inactive_mask(self._max_gap) & ~has_quarantined

    def remove_series(self, remove_mask: NDArray[np.bool_]) -> Compaction:
        """Remove the slots selected by `remove_mask`, and return the applied compaction."""
        return self._state.remove_series(remove_mask)

    def add_series(self, names: Sequence[str]) -> None:
        """Assign the next slots to `names`."""
        self._state.set_names([*self.series_index.names, *names], self._state.pending_index.names)

    def discard_series(
        self, remove_mask: NDArray[np.bool_], is_discarded: Callable[[str], bool]
    ) -> Compaction:
        """Remove series that continue in another shard, and return the applied compaction.

        Args:
            remove_mask: Selects their slots.
            is_discarded: Selects their ids, also those without a slot.
        """
        for quarantine in self.quarantine, self._unvalidated:
            for name in filter(is_discarded, list(quarantine.by_series)):
                quarantine.pop_records(name)
        state, retired_count = self._state, int(self.counts["retired"])
        state.pending_series["left"] |= np.fromiter(
            map(is_discarded, state.pending_index.names), np.bool_
        )
        state.evict_pending_series(-NEVER)
        retained_share = 1 - remove_mask.sum() / max(len(remove_mask), 1)
        compaction = state.remove_series(remove_mask)
        self.counts["retired"] = retired_count
        for name in "records", "hours_closed":
            self.counts[name] *= retained_share
        self._rebuild_round(retained_share)
        return compaction

    def _rebuild_round(self, retained_share: float) -> None:
        """Limit the watermark's round to the remaining series, which are `retained_share`."""
        watermark, cursors = self._watermark, self._state.cursors
        (slots,) = (cursors["round"] == watermark["round"] + 1).nonzero()
        reports = self._state.tables.reports[cursors["report"][slots]]
        self._state.tables.reports[: len(slots)] = reports
        cursors["report"][slots] = np.arange(len(slots))
        watermark["reporting"], watermark["ahead"] = len(slots), (reports > self.watermark).sum()
        watermark["active"] = max(round(watermark["active"] * retained_share), len(slots), 1)
        watermark["closings"] *= retained_share

    def rename_series(self, map_name: Callable[[str], str]) -> None:
        """Rename each series with `map_name`."""
        self._state.rename_series(map_name)
        for quarantine in self.quarantine, self._unvalidated:
            for name in list(quarantine.by_series):
                for entry in quarantine.pop_records(name) if map_name(name) != name else ():
                    quarantine.add_record(entry._replace(series_id=map_name(name)))

    def get_last_times(self) -> Int64Array:
        """Return, by slot, the time of the latest accepted record."""
        return np.asarray(EPOCH + self._state.cursors["last_time"])

    def inherit_cursor(self, slot: int, older_slot: int) -> None:
        """Count the hours of `older_slot`, which is about to be removed, as those of `slot`."""
        observed = self._state.cursors["observed"]
        observed[slot] += observed[older_slot] * (observed[slot] > 0)
        self.quarantine.pop_records(self.series_index.names[older_slot])

    def register_trusted_series(self, names: Sequence[str]) -> None:
        """Assign slots to `names` now, and disable timestamp validation for this stage."""
        self._state.set_names(names)
        self._state.set_measures()
        self._trusts_timestamps = True

    def export_state(self) -> StoredState:
        """Return the `ingest` part of the shard's state."""
        arrays = self._state.export_state()
        arrays |= add_prefix("quarantine", self.quarantine.export_state())
        arrays |= add_prefix("unvalidated", self._unvalidated.export_state())
        return {"ingest": arrays}

    def restore_state(self, stored: StoredState) -> None:
        """Restore the stage from the `ingest` part of `stored`."""
        arrays = stored["ingest"]
        self._state.restore_state(arrays)
        self.quarantine = Quarantine.restore_state(select_prefix("quarantine", arrays))
        self._unvalidated = Quarantine.restore_state(select_prefix("unvalidated", arrays))
        cursors = self._state.cursors
        for hours in cursors["hour"], cursors["open_hour"], self._state.pending_series["hour"]:
            self._calendar.ensure_hours(hours)

    def _find_finished_slots(self) -> Int64Array:
        """Return the slots whose open hour has its last part, as in the repeated DST hour."""
        slots, exact = self.find_open_slots(), self._state.tables.parts.exact
        rows = self._state.cursors["open_hour"][slots] % (exact.shape[1] - 1)
        return np.compress(exact[slots, rows, -1] >= 0, slots)

    def _ingest_batch(self, records: Records, batch: Batch) -> Iterator[ClosedHours]:
        self._calendar.ensure_hours(
            (batch.time.clip(EARLIEST_TIME, LATEST_TIME) - EPOCH) // SECONDS_PER_HOUR
        )
        for hours in BatchDriver(self._state, self.quarantine, records, batch):
            yield self._run_scheduled_tasks(hours)

    def _ingest_quarantined(
        self, quarantined: list[QuarantinedRecord], trusted: bool
    ) -> Iterator[ClosedHours]:
        codes: dict[str, int] = {}
        series = [codes.setdefault(record.series_id, len(codes)) for record in quarantined]
        for records in to_record_batches(quarantined, list(codes), series):
            yield from self._ingest_batch(records, Batch.from_records(records, trusted))

    def _run_scheduled_tasks(self, hours: ClosedHours) -> ClosedHours:
        """Check the calendar and, if a refresh is due after `hours`, evict expired records."""
        if self.watermark:
            self._calendar.check_holidays(self.watermark)
        if not (hours.has_slots and self._state.tables.progress[0]["refresh_due"]):
            return hours
        elapsed, cursors = self._watermark["elapsed"], self._state.cursors
        overdue_days = int(elapsed - self._watermark["refresh_at"]) // HOURS_PER_DAY
        hours = replace(hours, days_passed=1 + overdue_days)
        self._watermark["refresh_at"] = elapsed + HOURS_PER_DAY
        self._watermark["max_event_hour"] = self.watermark
        self._state.evict_pending_series(elapsed - min(self._max_gap, HOURS_PER_WEEK))
        if not self.quarantine.by_series:
            return hours
        has_quarantined = cursors["quarantined_record_count"] > 0
        (expired_slots,) = (self._get_inactive_mask(self._max_gap) & has_quarantined).nonzero()
        cursors["quarantined_record_count"][expired_slots] = 0
        quarantined = [
            entry
            for slot in expired_slots
            for entry in self.quarantine.pop_records(self.series_index.names[slot])
        ]
        rejections = [record.to_rejection(Reason.AHEAD_OF_CLOCK) for record in quarantined]
        return replace(hours, rejections=hours.rejections + rejections)

    def _get_inactive_mask(self, hours: int) -> NDArray[np.bool_]:
        """Return a mask, by slot, of the series inactive for over `hours`.

        A series that lags but still reports is active, as is one that a watermark jump has passed.
        """
        cursors = self._state.cursors
        is_inactive = self._watermark["elapsed"] - cursors["last_seen_at"] > hours
        return np.asarray(
            is_inactive & (self.watermark - cursors["last_time"] // SECONDS_PER_HOUR > hours)
        )

    def _resolve_quarantine(self, rejected: list[QuarantinedRecord]) -> list[QuarantinedRecord]:
        """Empty the quarantine. Return accepted records, and append the others to `rejected`."""
        accepted, names = [], list(self.quarantine.by_series)
        all_jumped = len(names) >= self._watermark["active"]
        for name, slot in zip(names, self.series_index.get_slots(names), strict=True):
            cursor, quarantined = self._state.cursors[slot], self.quarantine.pop_records(name)
            cursor["quarantined_record_count"] = 0
            max_gap = self._max_gap if all_jumped else max(MAX_FINAL_GAP_HOURS, cursor["gap"])
            is_confirmed = cursor["quarantined_hour_count"] >= MIN_RUN_HOURS
            if is_confirmed:
                max_time = quarantined[-1].time
            else:
                max_time = EPOCH + cursor["last_time"] + max_gap * SECONDS_PER_HOUR
            max_time += MIN_RUN_HOURS * SECONDS_PER_HOUR
            accepted += [record for record in quarantined if record.time <= max_time]
            rejected += [record for record in quarantined if record.time > max_time]
        return sorted(accepted, key=lambda record: record.time)

    def _reject_single_record_series(self) -> list[Rejection]:
        pending = self._state.pending_series
        (indices,) = np.nonzero(~pending["left"] & (pending["hour"] == 0))
        if not len(indices):
            return []
        name, first_pending = self._state.pending_index.names[indices[0]], pending[indices[0]]
        time, value = int(first_pending["time"]), float(first_pending["value"])
        return [Rejection(name, time, value, Reason.SEEN_ONCE, b"", len(indices))]
