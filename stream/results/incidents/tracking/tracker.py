"""The order of work in one step, from alarm events and evidence rows to changed incidents."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from busyhour.algorithms.kernels.array_types import StructuredArray
from busyhour.stream.records import Alarm, Incident
from busyhour.stream.results.groups import Groups
from busyhour.stream.results.incidents.storage import decode_json, encode_json
from busyhour.stream.results.incidents.tracking.assignment import AlarmAssigner, TrackedAlarm
from busyhour.stream.results.incidents.tracking.lifecycle import IncidentRegistry, Lifecycle
from busyhour.stream.results.incidents.tracking.network import Network
from busyhour.stream.results.incidents.tracking.recovery import RecoveryDetector
from busyhour.stream.results.incidents.tracking.scopes import ScopeSelector
from busyhour.stream.results.incidents.tracking.topology import Indices
from busyhour.stream.settings import ModelSettings
from busyhour.stream.tables import NamedArrays

# A faulty feed looks like a loss or a rise, and a loss explains its neighbours' rises.
_KIND_ORDER = ("rescaled", "stuck", "drop", "silent", "rise")

_Event = tuple[Alarm, TrackedAlarm]
StepOutput = tuple[list[Incident], list[Alarm]]
"""The incidents that changed, and the step's alarm events with their incidents."""


class IncidentTracker:
    """Opens, updates and closes incidents.

    Args:
        settings: The model's settings.
        groups: The groups of each cell or series.
        arrays: The result of `export_state`, to continue from.
    """

    def __init__(
        self, settings: ModelSettings, groups: Groups, arrays: NamedArrays | None = None
    ) -> None:
        self._interval_seconds = settings.interval_seconds
        self._network = network = Network(settings, groups)
        registry, open_alarms = IncidentRegistry(), list[TrackedAlarm]()
        if arrays is not None:
            network.restore_state(arrays)
            registry = decode_json(arrays["incidents"], IncidentRegistry)
            open_alarms = decode_json(arrays["alarms"], list[TrackedAlarm])
        self._lifecycle = lifecycle = Lifecycle(network, registry)
        self._recovery = RecoveryDetector(network, lifecycle)
        self._scopes = ScopeSelector(network, lifecycle)
        self._assigner = AlarmAssigner(network, lifecycle, open_alarms)

    @property
    def series_count(self) -> int:
        """The number of known series."""
        return len(self._network.series)

    def add_series(self, names: Sequence[str]) -> NDArray[np.int32]:
        """Return the index of each of `names`, and add the new ones."""
        return self._network.add_series(names)

    def process_hour(
        self,
        hour: int,
        batches: Sequence[StructuredArray],
        alarms: Sequence[Alarm],
        unknown_series: Indices | None,
    ) -> StepOutput:
        """Process one hour.

        Args:
            hour: The hour number.
            batches: Its evidence rows.
            alarms: Its alarm events, and those of earlier hours that arrived late.
            unknown_series: Those of lagging shards, if any shard lags.
        """
        network, events = self._network, self._apply_events(alarms)
        is_muted = network.record_hour(hour, batches, unknown_series)
        self._recovery.update_incidents(_group_closings(events))
        is_triggered = network.score_pools() and not is_muted
        if events or is_triggered:
            self._open_incidents(events, uses_pools=not is_muted)
        self._assigner.reopen_incidents()
        network.calibrate_pools()
        self._lifecycle.evict_closed_incidents()
        return self._finish_step(events)

    def process_early_alarms(self, time: int, alarms: Sequence[Alarm]) -> StepOutput:
        """Process the events `alarms` of the record at `time`, before its hour has closed."""
        events = self._apply_events(alarms)
        self._network.begin_early_step(time, self._interval_seconds)
        self._recovery.close_unalarmed_incidents(_group_closings(events))
        self._open_incidents(events, uses_pools=False)
        return self._finish_step(events)

    def _apply_events(self, alarms: Sequence[Alarm]) -> list[_Event]:
        if not alarms:
            return []
        indices = self.add_series([alarm.series_id for alarm in alarms]).tolist()
        return [
            (alarm, self._assigner.apply_event(series, alarm))
            for series, alarm in zip(indices, alarms, strict=True)
        ]

    def _open_incidents(self, events: list[_Event], uses_pools: bool) -> None:
        """Open the incidents of groups, widest first, and then give each new alarm an incident."""
        measures = self._network.topology.measures
        # The order must not depend on how series are spread over shards.
        new_alarms = sorted(
            (alarm for _, alarm in events if not alarm.incident_id),
            key=lambda alarm: (measures[alarm.series], alarm.opening.series_id),
        )
        has_closed_already = any(e.end is not None and not a.incident_id for e, a in events)
        for kind in _KIND_ORDER:
            alarms = [alarm for alarm in new_alarms if alarm.opening.kind == kind]
            if kind == "rise":  # a rise that a loss explains is no evidence for its groups
                for alarm in alarms:
                    self._assigner.assign_alarm(alarm, may_open=False)
            openings = {alarm.series: alarm.opening for alarm in alarms if not alarm.incident_id}
            if uses_pools and kind in ("drop", "rise"):
                self._scopes.open_pooled_incidents(kind, openings)
            if openings and self._network.has_rows:
                self._scopes.widen_alarms(kind, openings)
            for alarm in alarms:
                if not alarm.incident_id:
                    self._assigner.assign_alarm(alarm)
        if has_closed_already:
            self._recovery.close_unalarmed_incidents(_group_closings(events))

    def _finish_step(self, events: list[_Event]) -> StepOutput:
        changed = self._lifecycle.pop_changed_incidents()
        if parent_ids := {child.incident: child.parent for child in changed if child.parent}:
            self._assigner.follow_takeovers(parent_ids)
        return changed, [replace(event, incident=alarm.incident_id) for event, alarm in events]

    def discard_alarms(self, series: Indices, retained: Sequence[Alarm]) -> None:
        """Discard the open alarms of `series` that have no event in `retained`."""
        series_indices, names = set(series.tolist()), self._network.topology.names
        keys = {(alarm.series_id, alarm.kind) for alarm in retained}
        for (index, kind), alarm in list(self._assigner.open_alarms.items()):
            if index in series_indices and (names[index], kind) not in keys:
                self._assigner.discard_alarm(alarm)

    def get_open_incidents(self) -> list[Incident]:
        """Return the open incidents, in the order raised."""
        return [incident.to_incident() for incident in self._lifecycle.registry.open.values()]

    def get_alarm_incident(self, alarm: Alarm) -> str | None:
        """Return the incident of the open `alarm`, or None if its opening was not processed."""
        series = self._network.topology.get_index(alarm.series_id)
        tracked = self._assigner.open_alarms.get((series, alarm.kind))
        return tracked.incident_id if tracked and tracked.opening.raised == alarm.raised else None

    def export_state(self, map_name: Callable[[str], str] | None = None) -> NamedArrays:
        """Return the state as named arrays, with each series id replaced by `map_name(id)`."""
        return self._network.export_state(map_name) | {
            "incidents": encode_json(self._lifecycle.registry),
            "alarms": encode_json(list(self._assigner.open_alarms.values())),
        }


def _group_closings(events: list[_Event]) -> dict[str, list[Alarm]]:
    """Return the closings among `events`, by incident id."""
    closings: dict[str, list[Alarm]] = {}
    for event, alarm in events:
        if event.end is not None:
            closings.setdefault(alarm.incident_id, []).append(event)
    return closings
