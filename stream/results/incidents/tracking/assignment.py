"""The open alarms, and the assignment of each one to an incident."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from busyhour.stream.records import Alarm
from busyhour.stream.results.incidents.tracking import tuning
from busyhour.stream.results.incidents.tracking.faults import FEED_KINDS, Fault, is_much_deeper
from busyhour.stream.results.incidents.tracking.lifecycle import Lifecycle, TrackedIncident
from busyhour.stream.results.incidents.tracking.network import Network
from busyhour.stream.results.incidents.tracking.pools import KIND_BITS, NO_INCIDENT
from busyhour.stream.time.hours import SECONDS_PER_HOUR


@dataclass(slots=True)
class TrackedAlarm:
    """An alarm's opening, with its series' index and its current incident."""

    series: int
    opening: Alarm
    incident_id: str = ""


class AlarmAssigner:
    """Gives alarms the incidents of `lifecycle`, and opens those of single cells in `network`.

    Attributes:
        open_alarms: By series and kind.
    """

    def __init__(
        self, network: Network, lifecycle: Lifecycle, open_alarms: Iterable[TrackedAlarm] = ()
    ) -> None:
        self._network, self._lifecycle = network, lifecycle
        self.open_alarms = {(alarm.series, alarm.opening.kind): alarm for alarm in open_alarms}

    def apply_event(self, series: int, event: Alarm) -> TrackedAlarm:
        """Record the opening or closing `event` of `series`. A new alarm has no incident yet."""
        key = series, event.kind
        alarm = self.open_alarms.get(key)
        if alarm is None or alarm.opening.raised != event.raised:
            alarm = self.open_alarms[key] = TrackedAlarm(series, event)
        self._network.series["alarms"][series] |= KIND_BITS[event.kind]
        if event.end is not None:
            self.discard_alarm(alarm)
        if event.kind == "silent":
            self._network.set_active(series, event.closed_by != "retirement")
        return alarm

    def discard_alarm(self, alarm: TrackedAlarm) -> None:
        """Remove the open `alarm`."""
        del self.open_alarms[alarm.series, alarm.opening.kind]
        self._network.series["alarms"][alarm.series] ^= KIND_BITS[alarm.opening.kind]

    def assign_alarm(self, alarm: TrackedAlarm, may_open: bool = True) -> None:
        """Give `alarm` the incident that explains it or, with `may_open`, one of its own cell."""
        fault, series = self._build_fault(alarm), alarm.series
        owner = self._lifecycle.get_owner(series)
        if owner and not fault.supersedes(owner.fault):
            if self._network.owners[series] == NO_INCIDENT:
                self._lifecycle.assign_series(owner, np.array([series]))
            alarm.incident_id = owner.incident_id
        elif not owner and (closed_id := self._find_closed_incident(series, fault)):
            alarm.incident_id = closed_id
        elif cause := self._find_faulty_neighbour(series, fault):
            self._add_neighbour(cause, series)
            alarm.incident_id = cause.incident_id
        elif may_open:
            self._open_cell_incident(alarm, fault)

    def reopen_incidents(self) -> None:
        """Give an incident to each harmful alarm that has outlived its own by an hour."""
        network = self._network
        for (series, kind), alarm in self.open_alarms.items():
            if network.owners[series] != NO_INCIDENT:
                continue
            state = network.series[series]
            if network.step_start - state["released_at"] < SECONDS_PER_HOUR:
                continue
            if kind in FEED_KINDS and network.is_recovering(series):  # these close hours apart
                continue
            fault = self._build_fault(alarm)
            z_score = fault.shift * fault.measure.harmful_sign * state["precision"][0] ** 0.5
            if fault.is_harmful and (
                kind not in ("drop", "rise") or z_score > tuning.REOPEN_Z_SCORE
            ):
                fault.start = network.step_start
                fault.expected, fault.actual = (
                    float(state["expected"][0]),
                    float(state["actual"][0]),
                )
                self._open_cell_incident(alarm, fault)

    def follow_takeovers(self, parent_ids: dict[str, str]) -> None:
        """Move the open alarms of each incident in `parent_ids` to its parent."""
        for alarm in self.open_alarms.values():
            while alarm.incident_id in parent_ids:
                alarm.incident_id = parent_ids[alarm.incident_id]

    def _build_fault(self, alarm: TrackedAlarm) -> Fault:
        topology, series, opening = self._network.topology, alarm.series, alarm.opening
        return Fault(
            scope=topology.cells[series],
            size=1,
            is_group=False,
            kind=opening.kind,
            measure=topology.measures[series],
            shift=self._network.get_alarm_shift(series, opening),
            start=opening.start,
            expected=opening.expected,
            actual=opening.actual,
        )

    def _find_closed_incident(self, series: int, fault: Fault) -> str | None:
        """Return the id of an incident that has just ended, if `fault` is that, or its rebound."""
        state = self._network.series[series]
        is_related = (
            self._network.is_recovering(series)
            and (fault.start < state["released_at"] or not fault.is_harmful)
            and not is_much_deeper(fault.shift, 0)
            and fault.kind in ("drop", "rise")
        )
        closed = self._lifecycle.registry.closed.get(int(state["last_owner"]))
        return closed[0] if closed and is_related else None

    def _find_neighbour_incidents(self, series: int) -> list[TrackedIncident]:
        numbers = self._network.owners[self._network.topology.find_neighbours(series)].tolist()
        return [self._lifecycle.registry.open[n] for n in sorted(set(numbers) - {NO_INCIDENT})]

    def _find_faulty_neighbour(self, series: int, fault: Fault) -> TrackedIncident | None:
        """Return the deepest loss among the neighbours of `series`, if `fault` is added traffic."""
        if fault.is_harmful or not fault.measure.is_traffic:
            return None
        losses = [i for i in self._find_neighbour_incidents(series) if i.fault.is_traffic_loss]
        return min(losses, key=lambda incident: incident.fault.shift, default=None)

    def _add_neighbour(self, incident: TrackedIncident, series: int) -> None:
        if (cell := self._network.topology.cells[series]) not in incident.neighbours:
            incident.neighbours.add(cell)
            self._lifecycle.changed[incident.number] = incident

    def _open_cell_incident(self, alarm: TrackedAlarm, fault: Fault) -> None:
        lifecycle, members = self._lifecycle, np.array([alarm.series])
        groups = self._network.topology.find_common_groups(members)
        incident = lifecycle.open_incident(fault, members, groups)
        assert incident  # no incident is narrower than a cell
        alarm.incident_id = incident.incident_id
        if not fault.is_traffic_loss:
            return
        # A neighbour's rise can be raised before the loss that caused it.
        for other in self._find_neighbour_incidents(alarm.series):
            is_rise = not other.fault.is_harmful and other.fault.measure.is_traffic
            is_simultaneous = other.fault.start >= fault.start - SECONDS_PER_HOUR
            if is_rise and is_simultaneous and other.fault.size == 1:
                self._add_neighbour(incident, min(other.members))
                lifecycle.close_incident(other, self._network.step_end, parent=incident)
