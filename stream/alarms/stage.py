"""The alarm stage: it scores each closed hour against its expectation and its peers."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import Float32Array, Int64Array, StructuredArray
from busyhour.algorithms.kernels.pages import move_arrays, resize_array
from busyhour.stream.alarms import tuning
from busyhour.stream.alarms.early.records import MAX_EVENTS_PER_RECORD, open_early_silent_alarms
from busyhour.stream.alarms.early.state import EARLY_STATE, RECORD_CLOCK
from busyhour.stream.alarms.feed import FEED_STATE
from busyhour.stream.alarms.loop import EITHER_KIND, MAX_EVENTS_PER_HOUR, PROGRESS, score_rows
from busyhour.stream.alarms.output import (
    EvidenceBuffer,
    build_alarms,
    collect_open_events,
    collect_silent_events,
)
from busyhour.stream.alarms.peers import PEER_HOUR, PEER_HOURS
from busyhour.stream.alarms.planned_work import PlannedWork
from busyhour.stream.alarms.silence import LIVENESS_STATE, open_silent_alarms
from busyhour.stream.alarms.state import (
    ALARM_EVENT,
    DETECTOR_STATE,
    DROP,
    RETIREMENT,
    RISE,
    AlarmTables,
)
from busyhour.stream.ingest.closed_hours import ClosedHours
from busyhour.stream.lineage import get_lineage
from busyhour.stream.measures import UNNAMED_MEASURE
from busyhour.stream.records import EVIDENCE_ROW, Alarm, AlarmPosition, Evidence
from busyhour.stream.regimes.clustering import MEMBERSHIP
from busyhour.stream.series.features import Features
from busyhour.stream.settings import ModelSettings
from busyhour.stream.tables import Compaction, NamedArrays, StoredState, get_field_views
from busyhour.stream.time.calendar import PAGE_HOURS, get_calendar
from busyhour.stream.time.hours import EPOCH, SECONDS_PER_HOUR

_EARLY_TABLES = ("early_states", "record_clock")
_PEER_GROUPS = ("none", "shard", "regime")
_BAD_KINDS: dict[str | None, int] = {"quality": DROP, "error": RISE}


class AlarmStage:
    """Scores closed hours, and holds each series' detector state, liveness and open alarms."""

    def __init__(
        self,
        settings: ModelSettings,
        clustering: StructuredArray,
        planned_work: PlannedWork,
        get_names: Callable[[], Sequence[str]],
    ) -> None:
        """Create a stage with no series.

        Args:
            settings: The model settings.
            clustering: The regime stage's table, shared and not copied.
            planned_work: The maintenance windows, which suppress silent alarms.
            get_names: Returns the series ids by slot.
        """
        self._planned_work, self._get_names, self._series_count = planned_work, get_names, 0
        self._calendar = get_calendar(settings)
        self._event_buffer = np.zeros(0, ALARM_EVENT)
        self._output = EvidenceBuffer(get_names)
        self._settings = settings
        self._has_short_records = settings.interval_seconds < SECONDS_PER_HOUR
        self._bad_kinds = {
            name: _BAD_KINDS.get(settings.resolve_measure(name).measure_type, EITHER_KIND)
            for name in (UNNAMED_MEASURE, *settings.measures)
        }
        self._tables = AlarmTables(
            threshold_multiplier=float(settings.alarm_threshold),
            interval=settings.interval_seconds,
            peer_group=_PEER_GROUPS.index(settings.alarm_peers),
            progress=np.zeros(1, PROGRESS),
            bad_kinds=np.array([*self._bad_kinds.values()], np.int32),
            peers=np.zeros(PEER_HOURS * len(self._bad_kinds), PEER_HOUR),
            calendar=self._calendar.hours,
            clustering=clustering,
            scratch=np.zeros(1, MEMBERSHIP),
            detector_states=np.zeros(0, DETECTOR_STATE),
            previous_states=np.zeros(0, DETECTOR_STATE),
            liveness_states=np.zeros(0, LIVENESS_STATE),
            feed_states=np.zeros(0, FEED_STATE),
            record_clock=np.zeros(1, RECORD_CLOCK),
            early_states=np.zeros(0, EARLY_STATE),
            overdue=np.zeros(0, np.int32),
        )
        self._progress = self._tables.progress[0]

    def reserve_rows(self, series_count: int) -> None:
        """Grow the per-slot tables to hold `series_count` series."""
        self._series_count = series_count
        if series_count > len(self._tables.detector_states):
            tables = self._get_slot_tables() | {"overdue": self._tables.overdue}
            self._tables = self._tables._replace(
                **{name: resize_array(table, series_count) for name, table in tables.items()}  # type: ignore[arg-type]
            )

    def score_hours(
        self, hours: ClosedHours, features: Features, planned_shares: Float32Array
    ) -> Float32Array:
        """Score `hours` against `features`, given each row's planned fraction in `planned_shares`.

        Return (rows, 2): the anomaly score, and the expected traffic or NaN if no alarm is open.
        """
        resync_index, muted_until = None, self._progress["muted_until"]
        if self.muted and (is_unmuted := hours.rows["watermark"] + 1 >= muted_until).any():
            resync_index = int(is_unmuted.argmax())
        return self._score_batch(hours, features, planned_shares, resync_index)

    def _score_batch(
        self,
        hours: ClosedHours,
        features: Features,
        planned_shares: Float32Array,
        resync_index: int | None = None,
    ) -> Float32Array:
        """Score `hours`. Before the row `resync_index`, unmute and emit the open alarms."""
        rows, records = hours.rows, hours.short_records
        scores, evidence = np.empty((len(rows), 2), np.float32), np.empty(len(rows), EVIDENCE_ROW)
        max_events = MAX_EVENTS_PER_HOUR * len(rows) + MAX_EVENTS_PER_RECORD * len(records)
        self._event_buffer = resize_array(self._event_buffer, max_events + 1)
        record_hours = records["hour"].copy()
        if len(records) and (first := record_hours.min()) + PAGE_HOURS > (
            last := record_hours.max()
        ):
            record_hours = np.array([first, last])  # the same pages, without a lookup per record
        for hour_numbers in rows["hour"], record_hours:
            if len(hour_numbers):
                self._calendar.ensure_hours(hour_numbers)
                if watermark := int(self._progress["watermark"]):
                    self._fill_calendar(watermark, int(hour_numbers.max()))
        record_shares = self._planned_work.compute_record_shares(hours)
        row_index = record_index = 0

        def score_until(row_count: int) -> None:
            nonlocal row_index, record_index
            while True:
                row_index, record_index, event_count, overdue_count, is_early = score_rows(
                    self._tables,
                    rows[:row_count],
                    features.rows,
                    planned_shares,
                    records,
                    record_shares,
                    scores,
                    evidence,
                    self._event_buffer,
                    row_index,
                    record_index,
                )
                if event_count:
                    alarm_events = self._event_buffer[:event_count]
                    positions = alarm_events[["row_index", "hour"]].tolist()
                    self._output.add_alarms(self._to_alarms(alarm_events), positions)
                if not overdue_count:
                    return
                slots = self._tables.overdue[:overdue_count]
                if is_early:
                    self._raise_early_silent_alarms(slots, records[record_index - 1], row_index)
                else:
                    self._raise_silent_alarms(slots, rows[row_index], row_index)

        if resync_index is not None:
            score_until(resync_index)
            self._progress["muted_until"] = 0
            self._output.discard_alarms()
            self._emit_alarms(self.get_open_alarms(), row_index)
        score_until(len(rows))
        self._output.add_rows(evidence)
        return scores

    def _emit_alarms(self, alarms: Sequence[Alarm], row_index: int = 0) -> None:
        """Emit `alarms` that no closed hour caused, before `row_index` of the current batch."""
        position = row_index, int(self._progress["watermark"])
        self._output.add_alarms(alarms, [position] * len(alarms))

    def get_latest_scores(self, hours: ClosedHours) -> Float32Array:
        """Return what `score_hours` returned for the newest hour of each series in `hours`."""
        detector_states, slots = self._tables.detector_states, hours.rows["slot"]
        scores = np.tile(np.array([0, np.nan], np.float32), (len(slots), 1))
        if hours.has_slots:
            scored = detector_states["hour"][slots] > 0
            for column, field in enumerate(("anomaly", "expected")):
                scores[scored, column] = detector_states[field][slots[scored]]
        return scores

    def drain_evidence(self, last_record_time: int) -> list[Evidence]:
        """Return and clear the scored hours and alarm events since the last call, in order.

        `last_record_time` is the time of the last record that was read.
        """
        if self.muted:
            self._output.discard_alarms()
        return self._output.drain_evidence(last_record_time)

    def list_open_alarms(self) -> Evidence:
        """Return evidence with no rows that lists the open alarms."""
        alarms = self.get_open_alarms()
        positions = [AlarmPosition(0, int(self._progress["watermark"]))] * len(alarms)
        return Evidence((), np.zeros(0, EVIDENCE_ROW), alarms, positions, resets_alarms=True)

    def detach_names(self) -> None:
        """Keep the current series ids for pending evidence. Call this before an id changes."""
        self._output.detach_names()

    def mute_until(self, until: int | None) -> None:
        """Suppress alarm events until `until` (Unix seconds), or until the next hour if it is None.

        The alarms that are open at that time are then emitted.
        """
        self._progress["muted_until"] = (
            1 if until is None else max((until - EPOCH) // SECONDS_PER_HOUR, 1)
        )

    @property
    def muted(self) -> bool:
        """Whether alarm events are suppressed."""
        return bool(self._progress["muted_until"])

    def get_open_alarms(self) -> list[Alarm]:
        """Return the open alarms, with their traffic summed up to now."""
        return self._to_alarms(collect_open_events(self._tables, np.arange(self._series_count)))

    def retire_series(self, retired_mask: NDArray[np.bool_]) -> None:
        """Close the alarms of the slots in `retired_mask`, before those slots are removed."""
        alarm_events = collect_open_events(self._tables, np.flatnonzero(retired_mask))
        alarm_events["close_reason"] = RETIREMENT
        last_hours = np.maximum(self._progress["watermark"], alarm_events["alarm"]["raised"])
        alarm_events["end"] = last_hours + 1
        self._emit_alarms(self._to_alarms(alarm_events))
        self.detach_names()

    def close_alarms(self, slot_mask: NDArray[np.bool_]) -> None:
        """Close the alarms of the slots in `slot_mask` as retired, and cancel their timeouts."""
        if len(collect_open_events(self._tables, slots := np.flatnonzero(slot_mask))):
            self.retire_series(slot_mask)
        self._clear_alarms(slots)
        self._tables.liveness_states["due"][slots] = 0

    def reopen_alarms(self, slot_mask: NDArray[np.bool_]) -> None:
        """Emit the open alarms of the slots in `slot_mask` again."""
        alarm_events = collect_open_events(self._tables, np.flatnonzero(slot_mask))
        self._emit_alarms(self._to_alarms(alarm_events))

    def relearn_series(self, hours: ClosedHours, features: Features) -> None:
        """Restart one series from its past `hours` and their `features`. They raise no alarm."""
        rows, slots = hours.rows, hours.rows["slot"][:1]
        self.close_alarms(np.arange(self._series_count) == slots[0])
        output, self._output = self._output, EvidenceBuffer(self._get_names)
        self._score_batch(hours, features, np.full(len(rows), np.nan, np.float32))
        self._output = output
        self._clear_alarms(slots)

    def _clear_alarms(self, slots: Int64Array) -> None:
        for table in self._get_slot_tables().values():
            if "alarm" in (table.dtype.names or ()):
                table["alarm"]["raised"][slots] = 0

    @property
    def watermark(self) -> int:
        """The shard's watermark at the last scored hour, as an hour number."""
        return int(self._progress["watermark"])

    def compact_slots(self, compaction: Compaction) -> None:
        """Apply `compaction` to the per-slot tables."""
        for table in self._get_slot_tables().values():
            compaction.compact_table(table)
        self._series_count = compaction.new_count

    def export_state(self) -> StoredState:
        """Return views of the stage's arrays, as the stored part `alarms`."""
        tables = self._tables
        slot_tables = {
            name: table[: self._series_count] for name, table in self._get_slot_tables().items()
        }
        views = get_field_views(log=tables.progress, peers=tables.peers, **slot_tables)
        if self._has_short_records:
            views |= get_field_views(record_clock=tables.record_clock)
        nested = {name: views.pop(name) for name in list(views) if views[name].dtype.names}
        return {"alarms": views | get_field_views(**nested)}

    def restore_state(self, stored: StoredState) -> None:
        """Move the `alarms` part of `stored` into the stage. Call `reserve_rows` first."""
        part, views = stored["alarms"], self.export_state()["alarms"]
        if len(part["peers.hour"]) != len(views["peers.hour"]):  # measures have been appended
            for name in "peers.hour", "peers.sums":
                padded = np.concatenate([part[name], np.zeros_like(views[name])])
                part[name] = padded[: len(views[name])]
        if "record_clock.ticks" not in part:  # it was stored without early alarms
            views = {
                name: view for name, view in views.items() if not name.startswith(_EARLY_TABLES)
            }
        move_arrays(part, views)
        hours = self._tables.liveness_states["hour"]
        if len(hours := hours[hours > 0]):
            self._fill_calendar(int(hours.min()), int(hours.max()))

    def _get_slot_tables(self) -> NamedArrays:
        names = ["detector_states", "previous_states", "liveness_states", "feed_states"]
        names += ["early_states"] * self._has_short_records
        return {name: getattr(self._tables, name) for name in names}

    def _find_in_maintenance(self, slots: NDArray[np.int32], hour: int) -> Int64Array:
        """Return the indices of `slots` with maintenance in `hour`, or in its grace period."""
        stop, names = EPOCH + SECONDS_PER_HOUR * (hour + 1), self._get_names()
        start = stop - SECONDS_PER_HOUR * tuning.MAINTENANCE_GRACE
        return self._planned_work.find_in_maintenance([names[s] for s in slots], start, stop)

    def _raise_silent_alarms(self, slots: NDArray[np.int32], row: np.void, row_index: int) -> None:
        slots = np.delete(slots, self._find_in_maintenance(slots, int(row["watermark"])))
        open_silent_alarms(self._tables.liveness_states, slots, row)
        if self._has_short_records:
            self._tables.early_states["due"][slots] = 0
        self._emit_silent_alarms(slots, row_index, int(max(row["hour"], row["watermark"])))

    def _raise_early_silent_alarms(
        self, slots: NDArray[np.int32], record: np.void, row_index: int
    ) -> None:
        tables, names, hour = self._tables, self._get_names(), int(record["hour"])
        end_times = get_lineage(self._settings).get_end_times([names[slot] for slot in slots])
        has_ended = end_times < EPOCH + (hour + 1) * SECONDS_PER_HOUR
        tables.early_states["due"][slots[has_ended]] = 0
        slots = slots[~has_ended]
        planned = self._find_in_maintenance(slots, hour)
        # A planned gap is no episode.
        tables.early_states["last_seen_tick"][slots[planned]] = tables.record_clock["ticks"] - 1
        if len(slots := np.delete(slots, planned)):
            open_early_silent_alarms(tables, slots, record)
            self._emit_silent_alarms(slots, row_index, hour - 1)

    def _emit_silent_alarms(self, slots: NDArray[np.int32], row_index: int, hour: int) -> None:
        alarms = self._to_alarms(collect_silent_events(self._tables, slots.astype(np.int64)))
        self._output.add_alarms(alarms, [(row_index, hour)] * len(alarms))

    def _fill_calendar(self, first_hour: int, last_hour: int) -> None:
        """Fill the calendar from `first_hour` to `last_hour`, including hours with no record."""
        self._calendar.ensure_hours(np.arange(first_hour, last_hour + 1, PAGE_HOURS))

    def _is_ratio(self, series_id: str) -> bool:
        return self._bad_kinds[self._settings.split_id(series_id)[1]] != EITHER_KIND

    def _to_alarms(self, alarm_events: StructuredArray) -> list[Alarm]:
        return build_alarms(alarm_events, self._tables, self._get_names(), self._is_ratio)
