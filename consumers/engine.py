"""The engine: source -> shards -> results -> sink, for every front end but a Kafka worker."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl

from busyhour.consumers.closed_alarms import MAX_STORED_ALARMS, ClosedAlarms
from busyhour.consumers.latest_results import FORECAST_HOURS_PER_BATCH
from busyhour.consumers.schema.id_matching import match_groups
from busyhour.consumers.schema.units import check_units, get_units
from busyhour.consumers.sinks.interface import Sink
from busyhour.consumers.sinks.latest import LastForecastSink
from busyhour.consumers.sources.rejections import RejectionSummary, reject_undeclared_counters
from busyhour.consumers.sources.traffic import Traffic
from busyhour.stream import snapshot
from busyhour.stream.changes import NetworkChange
from busyhour.stream.errors import InputError
from busyhour.stream.lineage import advance_renames, get_lineage
from busyhour.stream.records import (
    NEVER,
    Alarm,
    Incident,
    ProcessResult,
    Records,
)
from busyhour.stream.results.alarms import build_alarm_table
from busyhour.stream.results.groups import Groups
from busyhour.stream.results.incidents.history import IncidentHistory
from busyhour.stream.results.incidents.ranking import build_incident_table
from busyhour.stream.settings import ModelSettings
from busyhour.stream.shard import EmitSince
from busyhour.stream.sharding.shard_set import ShardSet
from busyhour.stream.time.hours import HOURS_PER_DAY, SECONDS_PER_HOUR

# In event time. After it, incidents no longer wait for a shard whose measure has stopped.
_SHARD_TIMEOUT_SECONDS = HOURS_PER_DAY * SECONDS_PER_HOUR

_NO_RECORDS = Records((), np.zeros(0, np.int32), np.zeros(0, np.int64), np.zeros(0))


class Engine:
    """Runs traffic through a set of shards, and gives the results over all of their series.

    Incidents are computed only after `track_incidents` or `load_snapshot`.

    Args:
        model: The model's settings.
        max_closed_alarms: How many closed alarms, and closed incidents, to retain; None for all.

    Attributes:
        shard: The model's state.
        rejections: What the shards have rejected since `pop_rejections`.
        notes: JSON values of the front end, which are stored with the state.
    """

    def __init__(
        self, model: ModelSettings, max_closed_alarms: int | None = MAX_STORED_ALARMS
    ) -> None:
        self.shard = ShardSet(model, retire=False)
        self.rejections = RejectionSummary()
        self.notes: dict[str, Any] = {}
        self._closed_alarms = ClosedAlarms(max_closed_alarms)
        self._incidents: IncidentHistory | None = None
        self._matched_groups: Groups = {}
        self._input_time = -NEVER

    @property
    def settings(self) -> ModelSettings:
        """The model's settings, with the step and measures that the traffic has shown."""
        return self.shard.settings

    @property
    def groups(self) -> Groups:
        """The groups that incidents are named for."""
        return self._incidents.groups if self._incidents else {}

    def track_incidents(self, groups: Groups | None = None) -> None:
        """Compute incidents from now on, with `groups` or, if None, with the current ones.

        A sink then receives the incidents' changes. It receives each alarm event, with its
        `incident`, once the event's hour is complete.
        """
        if self._incidents is None:
            self._incidents = IncidentHistory(
                self.settings, groups or {}, self._closed_alarms.max_count
            )
            for listing in self.shard.list_open_alarms():
                self._incidents.monitor.add_evidence(listing)
        elif groups is not None and groups != self.groups:
            self._incidents = self._incidents.copy(self.settings, groups)
            self.notes["has_source_groups"] = False

    def process_traffic(
        self,
        traffic: Traffic,
        sink: Sink | None = None,
        emit_since: EmitSince = NEVER,
        on_progress: Callable[[float], None] = lambda _: None,
        reject_counters: bool = True,
    ) -> None:
        """Learn from what a source has read.

        Args:
            traffic: The records, with the settings to learn them under.
            sink: Receives each batch's result.
            emit_since: The earliest origin to forecast from; None for every origin.
            on_progress: Called with the record count of each batch.
            reject_counters: Whether to raise InputError, after learning, if most series of a
                measure look like undeclared counters.
        """
        self.apply_settings(traffic.model)
        self.shard.set_partition_counts(traffic.names, traffic.series)
        self._match_groups(traffic)
        # Threads idle at the end of each batch, so one with few forecasts to hold is larger.
        is_sparse = emit_since == NEVER or isinstance(sink, LastForecastSink)
        batch_size = FORECAST_HOURS_PER_BATCH // (2 if is_sparse else self.settings.horizon)
        for records in traffic.iter_batches(batch_size):
            self.process_records(records, sink, emit_since)
            on_progress(len(records))
        if reject_counters:
            counters = self.shard.find_undeclared_counters()
            reject_undeclared_counters(counters, self.shard.names, self.settings)

    def _match_groups(self, traffic: Traffic) -> None:
        """Add the groups that `traffic` has, and spell the groups' ids as its series do."""
        if not self._incidents or not (traffic.groups or self.groups):
            return
        names = {*traffic.names, *self.shard.names}
        if (
            len(names) > len(self.shard)
            or traffic.groups
            or self.groups is not self._matched_groups
        ):
            groups = self.groups
            # Groups that the source declares follow its labels, unless the caller has set others.
            if traffic.groups and (not groups or self.notes.get("has_source_groups")):
                groups = {**groups, **traffic.groups}
            is_from_source = groups is not self.groups or self.notes.get("has_source_groups")
            groups = get_lineage(self.settings).extend_groups(groups)
            with suppress(InputError):  # a later batch may have those ids
                self.track_incidents(match_groups(groups, names, self.settings.measures, "")[0])
            self._matched_groups = self.groups
            self.notes["has_source_groups"] = bool(is_from_source)

    def process_records(
        self, records: Records, sink: Sink | None = None, emit_since: EmitSince = NEVER
    ) -> ProcessResult:
        """Learn from `records`. `sink` and `emit_since` are as in `process_traffic`."""
        self.shard.thread_count = pl.thread_pool_size()
        result, force_until = self.shard.process_records(records, emit_since), -NEVER
        if len(records):
            self._input_time = int(records.time.max())
            if len(self.shard.shards) > 1 and (watermark := self.shard.watermark):
                force_until = min(int(records.time.min()), watermark) - _SHARD_TIMEOUT_SECONDS
        return self._deliver_result(result, sink, self._input_time, force_until)

    def retire_idle_series(self, sink: Sink | None = None) -> None:
        """Remove the series that have long been idle. `sink` receives what that closes."""
        series_count = len(self.shard)
        self.shard.retire_idle_series()
        self.process_records(_NO_RECORDS, sink)
        if len(self.shard) < series_count and self.notes.get("has_source_groups"):
            cells = {self.settings.split_id(name)[0] for name in self.shard.names}
            self.track_incidents({cell: self.groups[cell] for cell in cells & self.groups.keys()})
            self.notes["has_source_groups"] = True

    @property
    def pending_time(self) -> int | None:
        """The end of the first hour or record whose incidents wait for further records, if any."""
        return self._incidents.monitor.pending_time if self._incidents else None

    def force_incidents(self, until: int, sink: Sink | None = None) -> None:
        """Stop waiting for the records that end by the time `until`, and give `sink` the result."""
        result = self.shard.process_records(_NO_RECORDS, NEVER)
        self._deliver_result(result, sink, self._input_time, until)

    def finish_input(self, sink: Sink | None = None, emit_since: EmitSince = NEVER) -> None:
        """Resolve quarantined records and close open hours, as at the end of a file.

        `sink` and `emit_since` are as in `process_traffic`.
        """
        self._deliver_result(self.shard.finish_input(emit_since), sink, NEVER, force_until=NEVER)

    def preview_finished(self, close_hours: bool = True) -> Self:
        """Return the engine as `finish_input` would leave it: a copy, if that changes anything.

        With `close_hours` false, open hours alone need no copy: `forecast_latest` previews them.
        Such a preview is for forecasts, and not for alarms or incidents.
        """
        has_open_hours = close_hours and self.settings.interval_minutes < 60
        changes_shard = has_open_hours or self.shard.quarantined_record_count > 0
        if not changes_shard and not (close_hours and self.pending_time is not None):
            return self
        engine = copy(self)
        engine.rejections, engine._closed_alarms = RejectionSummary(), self._closed_alarms.copy()
        engine._incidents = (
            self._incidents.copy(self.settings) if self._incidents and close_hours else None
        )
        if changes_shard:
            engine.shard = self.shard.copy()
            engine.finish_input()
        else:
            engine.force_incidents(NEVER)
        return engine

    def apply_settings(self, model: ModelSettings) -> None:
        """Continue under `model`. Raise InputError if the state cannot."""
        if model == self.settings:
            return
        if len(self.shard):
            self._adopt_shard(snapshot.load(snapshot.dump_shard(self.shard), model, retire=False))
        else:
            self.shard = ShardSet(model, retire=False)
        if self._incidents:
            self._incidents = self._incidents.copy(self.settings)

    def replace_changes(self, changes: tuple[NetworkChange, ...]) -> None:
        """Continue under `changes`, and apply those that are due to the stored series."""
        model = self.settings.model_copy(update={"changes": changes})
        self.apply_settings(advance_renames(model, self.shard.watermark or -NEVER))
        self.process_records(_NO_RECORDS)

    def _adopt_shard(self, restored: snapshot.RestoredSnapshot) -> None:
        """Continue with the `restored` shard, and follow the ids that it has renamed."""
        self.shard, new_ids = restored.shard, restored.renamed_ids
        if not new_ids:
            return
        if self._incidents:
            self._incidents.monitor.rename_series(lambda name: new_ids.get(name, name))
        self._closed_alarms.rename_series(new_ids)

    def pop_rejections(self) -> RejectionSummary:
        """Return `rejections`, and start a new summary."""
        rejections, self.rejections = self.rejections, RejectionSummary()
        return rejections

    def _deliver_result(
        self, result: ProcessResult, sink: Sink | None, time: int, force_until: int = -NEVER
    ) -> ProcessResult:
        self.rejections.add_rejections(result.rejections)
        self._closed_alarms.add_alarms(result.alarms, time)
        if self._incidents:
            update = self._incidents.process_evidence(result.evidence, time, force_until)
            result = replace(result, alarms=update.alarms, incidents=update.incidents)
            self._closed_alarms.update_alarms(update.alarms)
        if sink is not None:
            sink.add_result(result)
        return result

    def find_reporting_series(self) -> list[str]:
        """Return the ids that get a latest forecast, sorted. Add the stale ones to `rejections`."""
        self.rejections.stale_series = self.shard.find_stale_series()
        excluded = {*self.rejections.stale_series, *self.shard.find_undeclared_counters()}
        excluded |= self.shard.find_ended_series()
        return sorted(name for name in self.shard.names if name not in excluded)

    def build_alarm_table(
        self, since: int | None = None, input_start: int = -NEVER
    ) -> pl.DataFrame:
        """Return the closed and the open alarms.

        Args:
            since: Omit the alarms that were raised before this time.
            input_start: Omit the alarms that were closed by input from before this time.
        """
        alarms = [*self.get_closed_alarms(input_start), *self.get_open_alarms()]
        return build_alarm_table(alarms, since)

    def get_closed_alarms(self, input_start: int = -NEVER) -> list[Alarm]:
        """Return the retained alarms that were closed by input from `input_start` on."""
        return self._closed_alarms.get_alarms(input_start)

    def get_open_alarms(self) -> list[Alarm]:
        """Return the open alarms, with their current incidents and traffic.

        While incidents are computed, an alarm is listed once its hour is complete.
        """
        alarms = self.shard.get_open_alarms()
        if not self._incidents:
            return alarms
        get_incident = self._incidents.monitor.get_alarm_incident
        return [replace(a, incident=incident) for a in alarms if (incident := get_incident(a))]

    def get_open_incidents(self) -> list[Incident]:
        """Return the open incidents, with their traffic so far."""
        return self._incidents.monitor.get_open_incidents() if self._incidents else []

    def build_incident_table(
        self, since: int | None = None, input_start: int = -NEVER
    ) -> pl.DataFrame:
        """Return the incidents. `since` and `input_start` are as in `build_alarm_table`."""
        return build_incident_table(self.get_incidents(input_start), since)

    def get_incidents(self, input_start: int = -NEVER) -> list[Incident]:
        """Return the open incidents, and those closed by input from `input_start` on."""
        return self._incidents.get_incidents(input_start) if self._incidents else []

    def dump_snapshot(self) -> Iterator[bytes]:
        """Yield the chunks of a snapshot. Process nothing until the last one is out."""
        notes = self.notes | {
            "units": self.notes.get("units", {}) | get_units(self.settings),
            "alarms": self._closed_alarms.export_state(),
        }
        parts = {"incidents": self._incidents.export_state()} if self._incidents else {}
        return snapshot.dump_shard(self.shard, notes, parts)

    @classmethod
    def load_snapshot(
        cls,
        chunks: Iterable[bytes],
        model: ModelSettings | None = None,
        relearn: bool = False,
        max_closed_alarms: int | None = MAX_STORED_ALARMS,
    ) -> Self:
        """Return the engine that a snapshot of this or an earlier release holds.

        Args:
            chunks: The snapshot.
            model: The settings to continue under; by default, the snapshot's.
            relearn: Whether a change of settings may have the model learned again from history.
            max_closed_alarms: How many closed alarms to retain; None for all.
        """
        restored = snapshot.load(chunks, model, relearn, retire=False)
        engine = cls(restored.shard.settings, max_closed_alarms)
        engine.shard, engine.notes = restored.shard, restored.notes
        engine._closed_alarms.restore_state(engine.notes.pop("alarms", ()))
        if (arrays := restored.extra_parts.get("incidents")) is not None:
            engine._incidents = IncidentHistory.restore_state(
                engine.settings, arrays, max_closed_alarms
            )
        engine._adopt_shard(restored)
        engine.track_incidents()
        if model is not None:
            check_units(engine.notes.get("units", {}), get_units(model))
        return engine
